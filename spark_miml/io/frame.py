"""A table in Arrow batches, so that each reader is written once for Spark and for one machine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from spark_miml.errors import InputError

T = TypeVar("T")
Tables = Iterator[pa.Table]

# Where a row was read: its file, where in the file its part of lines starts, and its line in that part.
PLACE = FILE, PART, LINE = "_file", "_part", "_line"
PLACE_FIELDS = [pa.field(FILE, pa.string()), pa.field(PART, pa.int64()), pa.field(LINE, pa.int64())]
Place = tuple[str, int, int]
Locate = Callable[[Place], tuple[str, str]]  # the file's name, and words such as "line 7", if known


class LineError(Exception):
    """A fault at a line (or row), counted from 1. Whoever knows the file turns it into an InputError."""

    def __init__(self, line: int, cause: str, part: tuple[str, int] = ("", 0)) -> None:
        super().__init__(line, cause)
        self.line, self.cause, self.part = line, cause, part

    @property
    def place(self) -> Place:
        return *self.part, self.line

    def within(self, path: str, unit: str = "line") -> InputError:
        return self.located(path, lambda place: (path, f"{unit} {place[2]}"))

    def located(self, path: str, locate: Locate) -> InputError:
        return InputError(f"{', '.join(filter(None, locate(self.place)))}: {self.cause}.")


class Frame(Protocol):
    """A table that comes in Arrow batches. An error in some `work` is raised by `collect` at the latest."""

    @property
    def schema(self) -> pa.Schema: ...

    def map(self, work: Callable[[Tables], Tables], schema: pa.Schema) -> Frame:
        """Turn each partition's batches into others, which have at least the columns of `schema`."""

    def collect(self, work: Callable[[Tables], T]) -> list[T]:
        """A small result for each partition, in order."""

    def select(self, columns: Collection[tuple[int, str]]) -> Frame:
        """For each position and name, that column under that name."""

    def head(self, count: int) -> pa.Table: ...

    def numbered(self) -> Frame:
        """With the PLACE columns added at the end, rising from row to row."""

    def grouped(self, key: str) -> Frame:
        """With the rows that share a key in one batch, in the order of PLACE."""

    def in_file_order(self) -> Frame: ...

    def where(self, condition: str) -> Frame | None:
        """The rows that pass a condition in SQL; None if it names a column that they lack."""

    def followed_by(self, other: Frame) -> Frame:
        """With the rows of a frame that has the same schema. It may be in memory even if this is not."""


@dataclass(frozen=True)
class LocalFrame:
    """A `Frame` in memory: one partition of one batch, which is always in file order."""

    table: pa.Table

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    def map(self, work: Callable[[Tables], Tables], schema: pa.Schema) -> LocalFrame:
        parts = [part.select(schema.names) for part in work(iter([self.table]))]
        return LocalFrame(pa.concat_tables(parts) if parts else schema.empty_table())

    def collect(self, work: Callable[[Tables], T]) -> list[T]:
        return [work(iter([self.table]))]

    def select(self, columns: Collection[tuple[int, str]]) -> LocalFrame:
        return LocalFrame(selected(self.table, columns))

    def head(self, count: int) -> pa.Table:
        return self.table.slice(0, count)

    def numbered(self) -> LocalFrame:
        return LocalFrame(with_place(self.table, ("", 0), np.arange(1, len(self.table) + 1)))

    def grouped(self, key: str) -> LocalFrame:
        return self

    def in_file_order(self) -> LocalFrame:
        return self

    def where(self, condition: str) -> None:
        """Only Spark knows SQL."""

    def followed_by(self, other: Frame) -> LocalFrame:
        assert isinstance(other, LocalFrame)
        return LocalFrame(pa.concat_tables([self.table, other.table.cast(self.schema)]))


def with_place(table: pa.Table, part: tuple[str, int], lines: np.ndarray) -> pa.Table:
    for name, value in zip((FILE, PART), part, strict=True):
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table.append_column(LINE, pa.array(lines, pa.int64()))


def fault_at(table: pa.Table, row: int, cause: str) -> LineError:
    """For a table that ends in the PLACE columns."""
    file, part, line = (column[row].as_py() for column in table.columns[-len(PLACE) :])
    return LineError(line, cause, (file, part))


def widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table's columns as in `schema`, with nulls for those that it lacks."""
    names = table.column_names
    columns = [
        table[f.name].cast(f.type) if f.name in names else pa.nulls(len(table), f.type) for f in schema
    ]
    return pa.table(columns, names=schema.names)


def selected(table: pa.Table, columns: Collection[tuple[int, str]]) -> pa.Table:
    return table.select([at for at, _ in columns]).rename_columns([name for _, name in columns])


def only(frame: Frame, names: Collection[str]) -> Frame:
    return frame.select([(at, name) for at, name in enumerate(frame.schema.names) if name in names])
