"""How each column of an event table is taken, and the numbers that raw bags become."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix, offsets_of, stored
from spark_miml.core.data.blocks import Block, dense
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CASE_BITS, CATEGORY, EMBEDDING, TIME, Schema
from spark_miml.core.state import saved

COMPONENTS = 32  # wider embeddings reach the trees as this many principal components
_NEW_SHARE = 1 / 200_000  # of the rows, which a new category is taken to hold
_DENSE_UP_TO_WIDTH = 1000
_DAY = 86_400


@saved("encoder")
@dataclass(frozen=True)
class Encoder:
    """The arrays have an entry for each column, unless they say otherwise."""

    schema: Schema
    medians: np.ndarray
    spreads: np.ndarray
    has_nulls: np.ndarray
    varying: np.ndarray  # the share of the bags within which the column has several values
    level_counts: np.ndarray  # how many categories, or distinct whole numbers, are listed
    levels: np.ndarray  # their raw values, column after column, the most frequent first
    level_shares: np.ndarray  # for each of those, its share of the rows that are not null
    components: Matrix | None  # the embeddings' numbers × principal components
    ignored: np.ndarray  # running numbers, which tell when a row was written and nothing else
    standardises: bool  # a table of nothing but numbers is left to the model's scaling
    period: np.ndarray  # the first and the last value of the time column
    horizon: float  # the age, in seconds, that nine in ten events stay under
    reads_dates: bool = False  # in place of ages; true for models of format 3, whose scores must not move

    @property
    def is_plain(self) -> bool:
        """Whether training saw only sets of numbers, which stay as if they had come in arrays."""
        return self.schema.is_numeric and not (
            self.schema.ordered or self.has_nulls.any() or self.ignored.any()
        )

    @cached_property
    def scalars(self) -> list[int]:
        """The features that are no embeddings."""
        return [column for column in self.schema.scalars if not self.ignored[column]]

    @property
    def has_calendar(self) -> bool:
        """Whether trees may read dates, for bags within `period`. With cut-offs, new bags lie past it."""
        return self.schema.time_column is not None and not (self.schema.event_time or self.reads_dates)

    @property
    def bag_columns(self) -> list[str]:
        """The columns that have one value a bag."""
        return [name for name, varying in zip(self.schema.names, self.varying, strict=True) if not varying]

    @cached_property
    def width(self) -> int:
        """Of the encoded instances."""
        return self(RawBags.example(self.schema)).width

    def description(self) -> dict[str, str]:
        """For each column, how it is taken."""

        def words(column: int, kind: str) -> Iterator[str]:
            if self.ignored[column]:
                yield "a running number, left out"
                return
            yield kind
            if kind == CATEGORY:
                yield f"{self.level_counts[column]:,} values"
                if (pooled := 1 - self.shares(column).sum()) >= 0.005:
                    yield f"{pooled:.0%} of the rows pooled as rare"
            if kind == EMBEDDING:
                yield f"{self.schema.widths[column]:,} wide"
            if self.has_nulls[column]:
                yield "with nulls"
            if not self.varying[column]:
                yield "one value a bag"
            if self.schema.names[column] == self.schema.event_time:
                yield "as ages at the cut-off"

        kinds = self.schema.kinds
        return {name: ", ".join(words(j, kinds[j])) for j, name in enumerate(self.schema.names)}

    def shares(self, column: int) -> np.ndarray:
        return self.level_shares[self._listed(column)]

    def levels_of(self, column: int) -> np.ndarray:
        return self.levels[self._listed(column)]

    def _listed(self, column: int) -> slice:
        return slice(*offsets_of(self.level_counts)[column : column + 2])

    def codes(self, bags: RawBags, column: int) -> np.ndarray:
        """Each row's place among the column's k levels; k for a rare or new value, and k + 1 for a null."""
        values, levels = bags.values(column), self.levels_of(column)
        codes = _places(levels, values)
        if self.schema.caseless and self.schema.kinds[column] == CATEGORY:
            # A new value that differs from just one known value in case or outer spaces alone is that value.
            new, folded = np.flatnonzero(codes == len(levels)), levels // 2**CASE_BITS
            _, which, counts = np.unique(folded, return_inverse=True, return_counts=True)
            codes[new] = _places(np.where(counts[which] == 1, folded, -1), values[new] // 2**CASE_BITS)
        return codes + np.isnan(values)

    def measures(self, bags: RawBags, column: int) -> list[np.ndarray]:
        """What trees read of a column that is no category, with NaN for nulls.

        Values are taken from their median, so that float32 keeps their differences. A time gives its age
        at the bag's time, its hour and its weekday, none of which wears out as the calendar moves on.
        """
        values = bags.values(column)
        if self.schema.kinds[column] != TIME:
            return [values - self.medians[column]]
        days = np.floor(values / _DAY)
        when = values if self.reads_dates else bags.times[bags.owners] - values
        return [when - self.medians[column], (values - days * _DAY) / 3600, (days + 3) % 7]

    def dates(self, bags: RawBags) -> np.ndarray:
        """Each event's days since `period` began."""
        assert self.schema.time_column is not None
        return (bags.values(self.schema.time_column) - self.period[0]) / _DAY

    def fading(
        self, bags: RawBags, ages: np.ndarray, half_lives: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For half-lives that are shares of `horizon`: the weight of each age, and for each bag the share of
        an endless history's weight that lies within the log and the window."""
        length = np.minimum(bags.times - self.period[0], self.schema.window or np.inf)
        rates = -1 / (half_lives * self.horizon)
        return np.exp2(np.outer(ages, rates)), 1 - np.exp2(
            np.outer(np.where(length > 0, length, np.inf), rates)
        )

    def embedded(self, bags: RawBags) -> np.ndarray:
        """What trees read of the embeddings: their numbers, or their principal components."""
        x = bags.matrix(self.schema.embeddings)
        return dense(x if self.components is None else without_nulls(x) @ self.components)

    def __call__(self, bags: RawBags) -> Bags:
        """Categories become one-hot, numbers are standardised, and a null is the median and a flag."""
        bags = bags.padded()
        if self.is_plain:
            fill = np.repeat(self.medians, self.schema.widths)
            return Bags(without_nulls(bags.matrix(), fill), bags.offsets)
        parts = [
            part for column in np.flatnonzero(~self.ignored).tolist() for part in self._encoded(bags, column)
        ]
        if bags.is_sparse or sum(part.shape[1] for part in parts) > _DENSE_UP_TO_WIDTH:
            x = sparse.hstack([sparse.csr_array(part) for part in parts], format="csr", dtype=np.float64)
        else:
            x = np.hstack([dense(part) for part in parts], dtype=np.float64)
        return Bags(x, bags.offsets)

    def _encoded(self, bags: RawBags, column: int) -> Iterator[Matrix]:
        kind = self.schema.kinds[column]
        if kind == CATEGORY:
            yield one_hot(self.codes(bags, column), self.level_counts[column] + 2)
            return
        if kind == EMBEDDING:
            x = bags.matrix([column])
            yield without_nulls(x)
            values = dense(x[:, :1])[:, 0]
        else:
            values, *clock = self.measures(bags, column)
            reach = 2 if clock else 1e6  # histories grow longer than any in training: no trend may run on
            if self.standardises:
                yield np.nan_to_num(values / self.spreads[column]).clip(-reach, reach)[:, None]
            else:
                yield (np.nan_to_num(values) + self.medians[column])[:, None]
            if clock:
                angles = clock[0] * (2 * np.pi / 24)
                yield np.nan_to_num(np.column_stack([np.sin(angles), np.cos(angles)]))
                yield clock[1][:, None] == np.arange(7)
        if self.has_nulls[column]:
            yield np.isnan(values)[:, None]

    def watched(self, bags: RawBags, is_wide: bool) -> Bags:
        """What novelty compares, in place of each raw value.

        A category gives how rare it is. A time gives its hour, since new data are always later.
        """
        bags = bags.padded()
        if is_wide:  # only the size of the whole instance is compared
            return Bags(sparse.csr_array(bags.matrix(self.schema.embeddings)), bags.offsets)
        x = dense(bags.matrix()).astype(np.float64)
        for column, kind in enumerate(self.schema.kinds):
            if kind == CATEGORY:
                shares = np.append(self.shares(column), [_NEW_SHARE, np.nan])
                x[:, self.schema.span(column).start] = 1 - np.log(shares[self.codes(bags, column)])
            elif self.ignored[column]:
                x[:, self.schema.span(column).start] = 1
            elif kind == TIME:
                x[:, self.schema.span(column).start] = 1 + self.measures(bags, column)[1]
        return Bags(x, bags.offsets)

    def blocks(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """A step for a Dataset. Blocks are cut before they grow."""
        for block in blocks:
            wide = block.x.is_sparse or self.width > _DENSE_UP_TO_WIDTH
            values = 4 * block.x.stored_values if wide else block.x.sizes * self.width
            yield from (piece.with_x(self(piece.x)) for piece in block.pieces(4 * values))


def _places(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of the values among the levels; their number for one that is not there."""
    order = np.append(np.argsort(levels), len(levels))
    found = order[np.searchsorted(levels[order[:-1]], values)]
    return np.where(np.append(levels, np.nan)[found] == values, found, len(levels))


def one_hot(codes: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), width))


def without_nulls(x: Matrix, fill: float | np.ndarray = 0.0) -> Matrix:
    """`fill` is one number, or one for each of the matrix's columns."""
    nulls = np.isnan(stored(x))
    if not nulls.any():
        return x
    x, fill = x.copy(), np.broadcast_to(fill, x.shape[1])
    stored(x)[nulls] = fill[x.indices[nulls] if sparse.issparse(x) else np.nonzero(nulls)[1]]
    return x


def encoded(data: Dataset, encoder: Encoder) -> Dataset:
    return replace(data.through(encoder.blocks), width=encoder.width, schema=None)
