"""Bytes to lines of text, whatever the encoding and the line ends."""

import codecs
import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator

from spark_miml.errors import InputError
from spark_miml.io.schema.options import spelled

log = logging.getLogger("spark_miml")

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Western words have an accent here and there; a run of such bytes is another script in a legacy encoding.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{3}")


class LineError(Exception):
    """A fault at a line (or row), counted from 1. Whoever knows the file turns it into an InputError."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line, self.cause = line, cause

    def within(self, path: str, unit: str = "line") -> InputError:
        return InputError(f"{path}, {unit} {self.line}: {self.cause}.")


# Bytes that are not UTF-8, as Python's `surrogateescape` keeps them. Western words have an accent here and
# there; three such bytes in a row, or a word of two, are another script in a legacy encoding.
_STRAY_BYTES = re.compile("[\udc80-\udcff]+")
_NOT_WESTERN = re.compile(
    "[\udc80-\udcff]{3}|(?<![A-Za-z])[\udca1-\udcfe]{2}(?![A-Za-z])|[\udc81\udc8d\udc8f\udc90\udc9d]"
)


def decode(data: bytes, path: str, encoding: str | None = None, complete: bool = True) -> str:
    """UTF-8, UTF-16 or Windows-1252 (with a warning) as text, with every line end as a line feed.

    Any other `encoding` must be named. Unless the data is `complete`, its last line is left out.
    """
    name = encoding or json.detect_encoding(data)
    try:
        text = codecs.getincrementaldecoder(name)("surrogateescape").decode(data, final=complete)
    except UnicodeError:
        raise InputError(f"{path} is not {name} text, or is damaged or cut short.") from None
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii() and (stray := _STRAY_BYTES.search(text)):
        if bad := (_NOT_WESTERN.search(text) if name == "utf-8" and not encoding else stray):
            cause = f"this is not {encoding or 'UTF-8'} text; save it as UTF-8, or give {spelled('encoding')}"
            raise LineError(text.count("\n", 0, bad.start()) + 1, cause).within(path)
        log.warning(f"{path} is not UTF-8; reading it as Windows-1252. If wrong, give {spelled('encoding')}.")
        text = _STRAY_BYTES.sub(lambda run: run[0].encode(errors="surrogateescape").decode("cp1252"), text)
    return text if complete else text[: text.rfind("\n") + 1]


def encoding_of(head: bytes, given: str | None, path: str) -> str | None:
    """The encoding to use; None stands for UTF-8, with Windows-1252 for the lines that are not."""
    if given:
        return given
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    start = head[:400]
    if start.count(0) > len(start) / 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        if not _OTHER_SCRIPT.search(head):
            log.warning(
                f"{path} is not UTF-8; reading it as Windows-1252. If wrong, give {spelled('encoding')}."
            )
    return None


def is_wide(encoding: str | None) -> bool:
    """Whether line ends take more than a byte, so that the bytes cannot be split into lines."""
    return encoding is not None and encoding.startswith(("utf-16", "utf-32"))


def split_lines(data: bytes, encoding: str | None, complete: bool = True) -> Iterator[str]:
    """The lines of a file, or the whole lines of its first bytes."""
    if encoding and is_wide(encoding):
        try:
            data = codecs.getincrementaldecoder(encoding)().decode(data, final=complete).encode()
        except UnicodeError:
            raise LineError(data.count(b"\n") + 1, f"the {encoding} text is damaged or cut short") from None
        encoding = "utf-8"
    lines = data.splitlines()
    yield from decode_lines(lines if complete else lines[:-1], encoding)


def decode_lines(lines: Iterable[bytes], encoding: str | None) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        try:
            text = _decode(line.removeprefix(codecs.BOM_UTF8), encoding)
        except UnicodeError:
            cause = f"this is not {encoding or 'UTF-8'} text; save it as UTF-8, or give {spelled('encoding')}"
            raise LineError(number, cause) from None
        yield text


def _decode(line: bytes, encoding: str | None) -> str:
    try:
        return line.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        if encoding or _OTHER_SCRIPT.search(line):
            raise
        return line.decode("cp1252")


def clean(text: str) -> str:
    """A name without the differences that nobody can see: outer spaces, no-break spaces, split accents."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\0")
