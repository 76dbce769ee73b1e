"""Rewrites what older formats saved into today's form."""

from typing import Any


def from_format_1(name: str, defaults: dict[str, Any], state: Any) -> tuple[dict[str, Any], Any]:
    """The default params and the state of the stage called `name`."""
    return defaults, state
