"""Finds our own error inside the exception that Spark wraps round a failed task."""

import re

from spark_miml.errors import InputError

_RAISED = re.compile(rf"^{re.escape(InputError.__module__)}\.{InputError.__name__}: (.*)$", re.MULTILINE)


def input_error_in(exception: BaseException) -> InputError | None:
    if isinstance(exception, InputError):
        return exception
    found = _RAISED.search(str(exception))
    return InputError(found[1].strip()) if found else None
