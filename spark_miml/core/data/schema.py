"""The columns of an event table, and how their values lie in a matrix of instances.

*Raw* bags hold a table's values before anything is learned about them: a number as itself, a boolean as 0
or 1, a time as the seconds since 1970 on the clock of the model's zone, a text as a hash, an embedding as
its numbers, and a null as NaN.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from spark_miml.core.data.bags import offsets_of, take_runs
from spark_miml.core.state import saved
from spark_miml.errors import InputError

NUMBER, BOOLEAN, CATEGORY, TIME, EMBEDDING = "number", "boolean", "category", "time", "embedding"
CASE_BITS = 12
TYPES = "a number, boolean, text, date, timestamp or array of numbers"  # those that have a kind


@saved("schema")
@dataclass(frozen=True)
class Schema:
    names: list[str]
    kinds: list[str]
    widths: list[int]  # 1, except for an embedding
    bag_columns: int = 0  # how many of them, the last ones, come from the bag's own row
    ordered: bool = False  # whether the order of a bag's events means something
    sorted_by: str | None = None  # the column that decides that order; None if the events come in it
    event_time: str | None = None  # where bags have cut-offs: the column that is compared with them
    window: float | None = None  # the seconds before a cut-off within which events count
    listed: bool = False  # whether the user chose the features, so that even a running number is one
    caseless: bool = True  # as in `text_hashes`; false for models of format 3
    skips_null_events: bool = True  # a row of nulls, as an outer join leaves it, is no event; likewise

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"{count} features are named {name!r}. Rename one, or leave it out.")

    @property
    def instance_columns(self) -> int:
        return len(self.names) - self.bag_columns

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def instance_width(self) -> int:
        return sum(self.widths[: self.instance_columns])

    @property
    def time_column(self) -> int | None:
        """The column that says when an event happened."""
        times = [name for name, kind in zip(self.names, self.kinds, strict=True) if kind == TIME]
        name = next((name for name in (self.event_time, self.sorted_by, *times) if name in times), None)
        return None if name is None else self.names.index(name)

    @property
    def is_numeric(self) -> bool:
        return set(self.kinds) <= {NUMBER, BOOLEAN, EMBEDDING}

    @property
    def scalars(self) -> list[int]:
        """The columns that are no embeddings."""
        return [column for column, kind in enumerate(self.kinds) if kind != EMBEDDING]

    @property
    def embeddings(self) -> list[int]:
        return [column for column, kind in enumerate(self.kinds) if kind == EMBEDDING]

    def positions(self, columns: Sequence[int]) -> np.ndarray:
        """Where these columns' values lie in a raw instance."""
        return take_runs(offsets_of(self.widths), np.array(columns, np.int64))[0]

    def columns_at(self, positions: np.ndarray) -> np.ndarray:
        """The columns that hold these positions of a raw instance."""
        return np.searchsorted(np.cumsum(self.widths), positions, side="right")

    def span(self, column: int) -> slice:
        return slice(*offsets_of(self.widths)[column : column + 2].tolist())


def schema_of_numbers(width: int, as_embedding: bool) -> Schema:
    """For instances that came as arrays."""
    if as_embedding:
        return Schema(["instance"], [EMBEDDING], [width], listed=True)
    return Schema([str(position) for position in range(width)], [NUMBER] * width, [1] * width, listed=True)


def require_kind(name: str, expected: str, found: str | None, type_name: str) -> None:
    """Refuses a column of another kind than in training. One that holds only nulls has no kind, and passes.

    Booleans and numbers may stand for each other, as files do not tell them apart.
    """
    if found not in (None, expected) and {found, expected} != {NUMBER, BOOLEAN}:
        held = {CATEGORY: "texts", TIME: "dates or timestamps"}.get(expected, f"{expected}s")
        raise InputError(f"Column {name!r} held {held} in training, and is now of type {type_name}.")


def text_hashes(texts: Sequence[str], caseless: bool) -> np.ndarray:
    """Whole numbers that a float64 holds exactly. They are part of the model format.

    If `caseless`, only the lowest CASE_BITS depend on a text's case and outer spaces.
    """
    exact = _hashes(texts)
    if not caseless:
        return exact.astype(np.float64)
    folded = _hashes(text.strip().casefold() for text in texts) >> 8
    return (folded << CASE_BITS | exact % 2**CASE_BITS).astype(np.float64)


def _hashes(texts: Iterable[str]) -> np.ndarray:
    """48 bits for each."""
    digests = (blake2b(text.encode(), digest_size=6).digest() for text in texts)
    return np.array([int.from_bytes(digest, "big") for digest in digests], np.int64)
