"""The errors that users are meant to see."""

import difflib
from collections.abc import Callable, Iterable
from contextvars import ContextVar

# Applied to the text of each warning. `local` sets it, since it has other names for the params than Spark.
REWORDING: ContextVar[Callable[[str], str]] = ContextVar("rewording", default=str)


class InputError(ValueError):
    """Data, settings or a saved model that cannot be used. The message is one line that names the cause."""


class EmptyInput(InputError):
    """The data called `name` have no rows, or none that passes the filter."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class CheckFailed(Exception):
    """A command's check on the quality of a model or of scores failed, so nothing was published."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown `word`; empty when no choice is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""
