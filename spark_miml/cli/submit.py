"""Under spark-submit, gets messages to standard error.

The launcher joins Python's two streams and copies them to its own standard output. Its standard error can be
reached only through its JVM.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO


def submitted() -> bool:
    """Whether spark-submit started this process, and so the JVM too."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


class _JvmStandardError(io.TextIOBase):
    def __init__(self, own: TextIO) -> None:
        from pyspark import SparkContext

        SparkContext._ensure_initialized()
        java: Any = SparkContext._jvm
        self._stream, self._own = java.java.lang.System.err, own

    def write(self, text: str) -> int:
        from py4j.protocol import Py4JError

        data = text.encode(self._own.encoding, "backslashreplace")
        try:
            self._stream.write(data, 0, len(data))
        except (Py4JError, ConnectionError):  # the JVM has died
            self._own.write(text)
        return len(text)


@contextmanager
def messages_on_standard_error() -> Iterator[None]:
    own = sys.stderr
    if submitted() and sys.stderr is sys.__stderr__ and os.path.sameopenfile(1, 2):
        with redirect_stderr(_JvmStandardError(own)):
            yield
    else:
        yield
