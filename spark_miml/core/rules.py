"""Rules that check a param's value and turn it into a plain Python one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from spark_miml.errors import InputError, suggestion


@dataclass(frozen=True)
class Rule:
    """`convert` returns a plain Python value, or None for one that breaks the rule."""

    wanted: str
    convert: Callable[[Any], Any]
    choices: Sequence[str] = ()

    def check(self, name: str, value: Any) -> Any:
        converted = self.convert(value)
        if converted is None:
            hint = suggestion(value, self.choices) if isinstance(value, str) else ""
            raise InputError(f"{name} must be {self.wanted}, not {value!r}.{hint}")
        return converted


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def one_of(*choices: str) -> Rule:
    wanted = "one of " + ", ".join(map(repr, choices))
    return Rule(wanted, lambda v: str(v) if isinstance(v, str) and v in choices else None, choices)


def auto_or_some_of(*choices: str) -> Rule:
    """Takes a list, or one text with commas, and gives the text, in the order of `choices`."""

    def convert(value: Any) -> str | None:
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list | tuple) or not all(isinstance(each, str) for each in items):
            return None
        names = {each.strip() for each in items}
        if names == {"auto"}:
            return "auto"
        return ",".join(each for each in choices if each in names) if names and names <= {*choices} else None

    return Rule("'auto', or some of " + ", ".join(map(repr, choices)), convert, ("auto", *choices))


def whole(least: float = -math.inf, most: float = math.inf) -> Rule:
    wanted = "a whole number" + (f" of at least {least}" if least > -math.inf else "")
    wanted = wanted if most == math.inf else f"a whole number from {least} to {most:,}"
    return Rule(wanted, lambda v: int(v) if _is_number(v) and v == int(v) and least <= v <= most else None)


def number(wanted: str, allowed: Callable[[float], bool]) -> Rule:
    return Rule(f"a number {wanted}", lambda v: float(v) if _is_number(v) and allowed(v) else None)


def label_text(label: Any) -> str:
    """A label as it is written in settings and saved params, where 3 and 3.0 are the same."""
    is_float = isinstance(label, float | np.floating)
    if isinstance(label, Integral | np.bool_) or (is_float and float(label).is_integer()):
        return str(int(label))
    return str(label)


def _thresholds(value: Any) -> dict[str, float] | None:
    if not isinstance(value, Mapping):
        return None
    converted = {label_text(label): PROBABILITY.convert(p) for label, p in value.items()}
    return None if None in converted.values() else converted


def _options(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, Mapping):
        return None
    plain = {name: each.item() if isinstance(each, np.generic) else each for name, each in value.items()}
    fits = all(isinstance(name, str) and isinstance(each, str | int | float) for name, each in plain.items())
    return plain if fits else None


OPTIONS = Rule("a map from names to numbers, texts or booleans", _options)
TEXT = Rule("a text", lambda v: v if isinstance(v, str) else None)
POSITIVE = number("above 0", lambda v: v > 0)
NOT_NEGATIVE = number("of at least 0", lambda v: v >= 0)
PROBABILITY = number("from 0 to 1", lambda v: 0 <= v <= 1)
THRESHOLDS = Rule("a map from labels to numbers from 0 to 1", _thresholds)
