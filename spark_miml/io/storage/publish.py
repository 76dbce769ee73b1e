"""Replace a result so that a kill at any moment leaves the old one or the new one whole.

A run writes to a hidden sibling of NAME, then renames NAME to NAME.spark-miml-previous and the sibling to
NAME. Whatever is deleted is first renamed to a hidden name, so no visible name ever holds half a result.
This needs a file system whose rename is atomic.
"""

import glob
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from spark_miml.errors import InputError

PREVIOUS = ".spark-miml-previous"
_CLAIM = ".claim"


class Files(Protocol):
    """What the readers and writers ask of a file system. A failed operation raises OSError."""

    def absolute(self, path: str) -> str: ...
    def exists(self, path: str) -> bool: ...
    def is_dir(self, path: str) -> bool: ...
    def size(self, path: str) -> int: ...
    def list(self, path: str) -> Sequence[str]: ...
    def glob(self, pattern: str) -> Sequence[str]: ...
    def make_dir(self, path: str) -> None: ...
    def delete(self, path: str) -> None: ...
    def rename(self, source: str, target: str) -> None: ...
    def upload(self, local: str, path: str) -> None: ...
    def download(self, path: str, local: str) -> None: ...
    def read_bytes(self, path: str, limit: int) -> bytes: ...


IsOurs = Callable[[Files, str], bool]


class LocalFileSystem:
    """This machine's files, without a JVM."""

    def absolute(self, path: str) -> str:
        return os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_dir(self, path: str) -> bool:
        return os.path.isdir(path)

    def size(self, path: str) -> int:
        return os.path.getsize(path)

    def list(self, path: str) -> Sequence[str]:
        return sorted(os.listdir(path))

    def glob(self, pattern: str) -> Sequence[str]:
        return sorted(glob.glob(pattern))

    def make_dir(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def delete(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif self.exists(path):
            os.remove(path)

    def rename(self, source: str, target: str) -> None:
        if self.exists(target):
            raise FileExistsError(f"{target} already exists")
        os.rename(source, target)

    def upload(self, local: str, path: str) -> None:
        (shutil.copytree if os.path.isdir(local) else shutil.copyfile)(local, path)

    def download(self, path: str, local: str) -> None:
        self.upload(path, local)

    def read_bytes(self, path: str, limit: int) -> bytes:
        """The first `limit` bytes."""
        size = self.size(path)
        with open(path, "rb") as file:
            return file.read(min(limit, size))


def locate(fs: Files, path: str) -> str:
    """Where the result called `path` is: there, or beside it if a run was killed between its two renames."""
    previous = fs.absolute(path) + PREVIOUS
    return previous if not fs.exists(path) and fs.exists(previous) else path


def check_target(fs: Files, path: str, overwrite: bool, is_ours: IsOurs) -> None:
    """Raise InputError unless a result may be published at `path`. Leaves nothing behind."""
    if not path:
        raise InputError("The output path is empty.")
    target = fs.absolute(path)
    try:
        _check_replaceable(fs, path, locate(fs, target), overwrite, is_ours)
        while not fs.exists(posixpath.dirname(target)) and "/" in posixpath.dirname(target).strip("/"):
            target = posixpath.dirname(target)
        probe = _hidden_sibling(target)
        fs.make_dir(probe)
        fs.delete(probe)
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from None


@contextmanager
def publishing(fs: Files, path: str, overwrite: bool, is_ours: IsOurs) -> Iterator[str]:
    """Yield a new path to write a file or folder to; it becomes `path` if the block succeeds.

    Work files named as that path plus a suffix such as `.parts` are cleared away after a kill, too.
    """
    check_target(fs, path, overwrite, is_ours)
    target = fs.absolute(path)
    previous = target + PREVIOUS
    _recover(fs, target)
    staging = _hidden_sibling(target)
    fs.make_dir(staging + _CLAIM)
    try:
        yield staging
        # A later run takes our files for a killed run's and removes them, the claim first.
        if not fs.exists(staging + _CLAIM):
            raise InputError(f"Another run is writing to {path}, so this run's result was not published.")
        _check_replaceable(fs, path, target, overwrite, is_ours)
        if fs.exists(target):
            fs.rename(target, previous)
        try:
            fs.rename(staging, target)
        except OSError:
            if fs.exists(previous):
                fs.rename(previous, target)
            raise
        _discard(fs, previous, target)
    finally:
        with suppress(OSError):  # the next run tries again
            fs.delete(staging)
            fs.delete(staging + _CLAIM)


def _check_replaceable(fs: Files, path: str, found: str, overwrite: bool, is_ours: IsOurs) -> None:
    if not fs.exists(found) or (fs.is_dir(found) and not fs.list(found)):
        return
    if not is_ours(fs, found):
        raise InputError(
            f"{path} already exists and is not an earlier result of this kind, so it will not be replaced."
            " Choose another path, or remove it yourself."
        )
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another path, or overwrite it (--overwrite).")


def _recover(fs: Files, target: str) -> None:
    """Undo what killed runs left: put back a result that was moved aside, and remove hidden leftovers."""
    if locate(fs, target) != target:
        fs.rename(target + PREVIOUS, target)
    _discard(fs, target + PREVIOUS, target)
    parent, name = posixpath.split(target)
    leftover = re.compile(rf"\.{re.escape(name)}\.spark-miml-[0-9a-f]{{12}}(\.[a-z]+)?")
    names = fs.list(parent) if fs.exists(parent) else []
    for child in sorted(filter(leftover.fullmatch, names), key=lambda child: not child.endswith(_CLAIM)):
        with suppress(OSError):
            fs.delete(posixpath.join(parent, child))


def _discard(fs: Files, path: str, target: str) -> None:
    if fs.exists(path):
        trash = _hidden_sibling(target)
        fs.rename(path, trash)
        with suppress(OSError):
            fs.delete(trash)


def _hidden_sibling(target: str) -> str:
    parent, name = posixpath.split(target)
    return posixpath.join(parent, f".{name}.spark-miml-{uuid.uuid4().hex[:12]}")
