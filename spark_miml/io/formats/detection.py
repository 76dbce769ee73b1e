"""Which files a path stands for, their format, and how much of them one machine will load."""

import posixpath
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from spark_miml.errors import InputError, suggestion
from spark_miml.io.schema.options import listed, spelled
from spark_miml.io.storage.publish import Files, locate

FORMATS = ("arff", "mat", "csv", "tsv", "jsonl", "parquet")
WRITABLE = ("parquet", "csv", "tsv", "jsonl")
MOST_BYTES = 200_000_000
MOST_VALUES = 30_000_000
HEAD_BYTES = 1 << 20

_ALIASES = {"json": "jsonl", "ndjson": "jsonl", "pq": "parquet", "tab": "tsv", "txt": "csv", "data": "csv"}
_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers")
_SCALABLE = "Store larger data as Parquet, or as UTF-8 CSV or JSON Lines, which Spark reads in parallel."


@dataclass(frozen=True)
class Found:
    """The data at `path`: its format, and its files (or partition folders) in name order."""

    fs: Files
    path: str
    format: str
    files: Sequence[str]

    def only_file(self) -> str:
        if len(self.files) > 1:
            raise InputError(f"{self.path} stands for {len(self.files)} files; give one of them.")
        return self.files[0]


def find(fs: Files, path: str, format: str | None) -> Found:
    try:
        files = _files_at(fs, path)
        kinds = {suffix_format(file) for file in files}
        if not format and len(kinds) > 1:
            names = listed(map(posixpath.basename, files))
            raise InputError(
                f"{path} holds files of several kinds ({names}). Give one, or a pattern like *.csv."
            )
        nested = fs.is_dir(files[0])
        magic = b"PAR1" if nested else fs.read_bytes(files[0], 8)
    except OSError as error:
        raise _unreadable(path, error) from None
    if _suffix(files[0]) in _WORKBOOKS or magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        if _suffix(files[0]) == "zip":
            raise InputError(f"{path} is a zip archive. Unpack it first.")
        raise InputError(f"{path} is a workbook. Save each of its sheets as CSV, and give those files.")
    chosen = checked_format(format, FORMATS) if format else suffix_format(path) or kinds.pop()
    chosen = chosen or ("parquet" if magic.startswith(b"PAR1") else None)
    if chosen is None:
        raise InputError(
            f"The format of {path} is not clear. Give {spelled('format')}: {', '.join(FORMATS)}."
        )
    if nested and chosen != "parquet":
        raise InputError(f"{path} holds subfolders. Give one of them, or a pattern that matches the files.")
    if len(files) > 1 and chosen != "parquet":
        files = [file for file in files if fs.size(file)] or files[:1]
    return Found(fs, path, chosen, files)


def _files_at(fs: Files, path: str) -> list[str]:
    if not path:
        raise InputError("The input path is empty.")
    place = locate(fs, path)
    if fs.is_dir(place):
        names = fs.list(place)
        if "_delta_log" in names or ".hoodie" in names:  # such a folder also holds deleted rows
            raise InputError(
                f"{path} is a Delta or Hudi table. Read it through Spark's catalog, as table:NAME."
            )
        files = [posixpath.join(place, name) for name in names if not is_hidden(name)]
        if not files:
            raise InputError(f"The folder {path} holds no data files.")
        return files
    if fs.exists(place):
        return [place]
    if any(mark in path for mark in "*?[{"):
        files = [file for file in fs.glob(path) if not is_hidden(posixpath.basename(file))]
        files = [inner for file in files for inner in (_files_at(fs, file) if fs.is_dir(file) else [file])]
        if files:
            return files
    parent, name = posixpath.split(fs.absolute(path))
    raise InputError(
        f"{path} does not exist.{suggestion(name, fs.list(parent) if fs.is_dir(parent) else [])}"
    )


def is_hidden(name: str) -> bool:
    """Whether Spark passes over a file of this name."""
    return name.startswith((".", "_"))


def _suffix(path: str) -> str:
    return posixpath.splitext(path.rstrip("/").lower().removesuffix(".gz"))[1].lstrip(".")


def suffix_format(path: str) -> str | None:
    name = _ALIASES.get(_suffix(path), _suffix(path))
    return name if name in FORMATS else None


def checked_format(format: str, choices: Sequence[str]) -> str:
    name = _ALIASES.get(format.lower(), format.lower())
    if name not in choices:
        raise InputError(f"The format must be one of {', '.join(choices)}, not {format!r}.")
    return name


def output_format(path: str, format: str | None) -> str:
    """The format given, else that of the suffix, else Parquet."""
    if path.lower().endswith(".gz") or _suffix(path) in _WORKBOOKS:
        raise InputError(f"{path} cannot be written as its suffix says. Use one of {', '.join(WRITABLE)}.")
    return checked_format(format or suffix_format(path) or "parquet", WRITABLE)


def load(fs: Files, path: str) -> bytes:
    """A whole file, unpacked if it is gzipped."""
    try:
        check_bytes(fs.size(path), path)
        return unpack(fs.read_bytes(path, MOST_BYTES), path)
    except OSError as error:
        raise _unreadable(path, error) from None


def load_head(fs: Files, path: str) -> tuple[bytes, bool]:
    """The start of a file, and whether that is all of it."""
    try:
        data = fs.read_bytes(path, HEAD_BYTES)
    except OSError as error:
        raise _unreadable(path, error) from None
    complete = len(data) < HEAD_BYTES
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, path, HEAD_BYTES, complete)
    return data, complete and len(data) < HEAD_BYTES


def unpack(data: bytes, path: str) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, path, MOST_BYTES + 1, True)
        check_bytes(len(data), path)
    return data


def _gunzip(data: bytes, path: str, limit: int, complete: bool) -> bytes:
    result = bytearray()
    try:
        while data and len(result) < limit:
            member = zlib.decompressobj(wbits=31)
            result += member.decompress(data, limit - len(result))
            if complete and not member.eof and len(result) < limit:
                raise zlib.error
            data = member.unused_data
    except zlib.error:
        raise InputError(f"{path} is a gzip file that is damaged or cut short.") from None
    return bytes(result)


def check_bytes(size: int, path: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} is past the limit of {MOST_BYTES // 10**6} MB for reading on one machine. {_SCALABLE}"
        )


def check_values(count: int, path: str) -> None:
    if count > MOST_VALUES:
        raise InputError(
            f"{path} is past the limit of {MOST_VALUES:,} values for reading on one machine. {_SCALABLE}"
        )


def _unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}.")
