"""Which files a path stands for, and how much of them one machine will load."""

import fnmatch
import gzip
import importlib
import io
import posixpath
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from spark_miml.errors import InputError, suggestion
from spark_miml.io.formats.lakes import refuse_lake_tables
from spark_miml.io.frame import Frame
from spark_miml.io.storage.publish import UNFINISHED, Files, check_finished, locate

MOST_BYTES = 200_000_000
MOST_VALUES = 30_000_000
MOST_DEPTH = 32  # of lists, cells and structs inside each other
HEAD_BYTES = 1 << 20
WILDCARD = re.compile(r"[*?\[{]")

_MOST_VALUES_A_BYTE = 20  # in a compressed file of more than MOST_VALUES
_MOST_GZIP_RATIO = 500  # in a file that unpacks to more than 10 MB
_COMMIT_LOG = "_spark_metadata"
_SCALABLE = "Store larger data as Parquet, or as UTF-8 CSV or JSON Lines, which Spark reads in parallel."


@dataclass(frozen=True)
class InputFiles:
    """The data at `path`: its files (or subfolders) in name order, and the folder that they all lie in."""

    fs: Files
    path: str
    files: Sequence[str]
    base: str
    by_class: bool = False  # whether the files are bags that lie in a folder for each class

    def only_file(self) -> str:
        if len(self.files) > 1:
            raise InputError(f"{self.path} stands for {len(self.files)} files; give one of them.")
        return self.files[0]

    def name_of(self, file: str) -> str:
        """What a message calls one of the files."""
        return self.path if len(self.files) == 1 else re.sub("^file:(//)?", "", file)

    @property
    def has_subfolders(self) -> bool:
        odd = (file for file in self.files if suffix(file) != suffix(self.files[0]))
        return any(map(self.fs.is_dir, [self.files[0], *odd]))


class Executor(Protocol):
    """Opens files as frames."""

    def file_system(self, path: str) -> Files: ...

    def spread(self, table: pa.Table) -> Frame: ...

    def lines(self, inputs: InputFiles, encoding: str | None) -> Frame:
        """Text files, as `formats.lines` describes."""

    def files(self, inputs: InputFiles) -> Frame:
        """Each file's path, and its bytes, which are null if the path can be opened directly."""

    def parquet(self, inputs: InputFiles) -> tuple[Frame, Collection[str]]:
        """The table, and its columns that are no features: those of partition folders, and row numbers."""


def find(fs: Files, path: str) -> InputFiles:
    """`path` is a file, a folder or a pattern."""
    if not path:
        raise InputError("The input path is empty.")
    with readable(path):
        inputs = _find(fs, path)
        folders = {inputs.base, *(posixpath.dirname(file) or "." for file in inputs.files)}
        if suffix(inputs.files[0]) in ("parquet", "pq") or fs.is_dir(inputs.files[0]):
            refuse_lake_folders(fs, folders)
        for folder in folders:
            if fs.exists(posixpath.join(folder, UNFINISHED)):
                check_finished(fs, folder)
    return inputs


def _find(fs: Files, path: str) -> InputFiles:
    place = locate(fs, path)
    if fs.is_dir(place):
        check_finished(fs, place)
        if not (files := data_files(fs, place)):
            raise InputError(f"The folder {path} holds no data files.")
        return InputFiles(fs, path, files, place)
    if fs.exists(place):
        return InputFiles(fs, path, [place], posixpath.dirname(place) or ".")
    if WILDCARD.search(path):
        matches = [match for match in fs.glob(path) if not is_hidden(posixpath.basename(match))]
        if files := [file for one in matches for file in (data_files(fs, one) if fs.is_dir(one) else [one])]:
            return InputFiles(fs, path, files, posixpath.dirname(WILDCARD.split(path)[0]) or ".")
    parent, name = posixpath.split(fs.absolute(path))
    raise InputError(
        f"{path} does not exist.{suggestion(name, fs.list(parent) if fs.is_dir(parent) else [])}"
    )


def refuse_lake_folders(fs: Files, folders: Iterable[str]) -> None:
    def exists(folder: str, mark: str) -> bool:
        parent, pattern = posixpath.split(posixpath.join(folder, mark))
        with suppress(OSError):  # a folder above the data may be closed to us
            if "*" not in pattern:
                return fs.exists(posixpath.join(folder, mark))
            return fs.is_dir(parent) and bool(fnmatch.filter(fs.list(parent), pattern))
        return False

    refuse_lake_tables(sorted(map(fs.absolute, folders)), exists)


def data_files(fs: Files, folder: str) -> list[str]:
    """The children of a folder that Spark would read."""
    names = fs.list(folder)
    committed = committed_names(fs, folder)
    wanted = (name for name in names if committed is None or name in committed or "=" in name)
    return [posixpath.join(folder, name) for name in wanted if not is_hidden(name)]


def committed_names(fs: Files, folder: str) -> set[str] | None:
    """The names of the files that a streaming job has finished writing here; None for any other folder."""
    logs = posixpath.join(folder, _COMMIT_LOG)
    if not fs.is_dir(logs):
        return None
    entries = b"".join(load(fs, f"{logs}/{name}") for name in fs.list(logs) if not is_hidden(name))
    return set(re.findall(r'"path": ?"[^"]*/([^"/]+)"', entries.decode(errors="replace")))


def is_hidden(name: str) -> bool:
    """Whether Spark passes over a file or folder of this name. `_day=1` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def suffix(path: str) -> str:
    """In lower case, without the dot and without `.gz`."""
    return posixpath.splitext(path.rstrip("/").lower().removesuffix(".gz"))[1].lstrip(".")


def load(fs: Files, path: str) -> bytes:
    """A whole file, unpacked if it is gzipped."""
    with readable(path):
        _check_bytes(fs.size(path), path)
        return unpack(fs.read_bytes(path, MOST_BYTES), path)


def load_head(fs: Files, path: str) -> tuple[bytes, bool]:
    """The start of a file, and whether that is all of it."""
    with readable(path):
        data = fs.read_bytes(path, HEAD_BYTES)
    head = _gunzip(data, path, HEAD_BYTES, len(data) < HEAD_BYTES)
    return head, max(len(data), len(head)) < HEAD_BYTES


def unpack(data: bytes, path: str) -> bytes:
    data = _gunzip(data, path, MOST_BYTES + 1, True)
    _check_bytes(len(data), path)
    return data


def _gunzip(data: bytes, path: str, limit: int, complete: bool) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit if complete else len(data) // 2)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a gzip file that is damaged or cut short.") from None
    size = int.from_bytes(data[-4:], "little")  # a gzip file ends with its unpacked size
    if complete and len(unpacked) >= HEAD_BYTES and size > max(10**7, _MOST_GZIP_RATIO * len(data)):
        raise InputError(
            f"{path} is past the limit of unpacking to {_MOST_GZIP_RATIO} times its size. Unpack it first."
        )
    return unpacked


def _check_bytes(size: int, path: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} is past the limit of {MOST_BYTES // 10**6} MB for reading on one machine. {_SCALABLE}"
        )


def check_values(count: int, path: str) -> None:
    if count > MOST_VALUES:
        raise InputError(
            f"{path} is past the limit of {MOST_VALUES:,} values for reading on one machine. {_SCALABLE}"
        )


def check_expansion(values: int, size: int, path: str) -> None:
    """A binary file may be of any size, but a small one must not fill the memory."""
    if values > max(MOST_VALUES, _MOST_VALUES_A_BYTE * size):
        raise InputError(
            f"{path} unpacks to {values:,} values, past the limit of {MOST_VALUES:,}, or"
            f" {_MOST_VALUES_A_BYTE} for each of its bytes. If most are zeros, store sparse vectors."
        )


def import_extra(module: str, extra: str, path: str) -> Any:
    """A library that only some formats need."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"Reading {path} needs {module}: pip install 'spark-miml[{extra}]'.") from None


@contextmanager
def readable(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
