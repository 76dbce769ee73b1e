"""Finds our own error inside the exception that Spark wraps round a failed task."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from spark_miml.errors import InputError

_RAISED = re.compile(rf"^{re.escape(InputError.__module__)}\.{InputError.__name__}: (.*)$", re.MULTILINE)


def input_error_in(exception: BaseException) -> InputError | None:
    if isinstance(exception, InputError):
        return exception
    found = _RAISED.search(str(exception))
    return InputError(found[1].strip()) if found else None


@contextmanager
def naming(data: str) -> Iterator[None]:
    """Put `data`, such as a file's name, before the message of an InputError that is raised inside."""
    try:
        yield
    except Exception as error:
        cause = input_error_in(error)
        if cause is None or data in str(cause):
            raise
        raise InputError(f"{data}: {cause}") from None
