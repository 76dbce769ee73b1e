"""Learns how to take each column of an event table, and turns raw bags into numbers.

It is fitted in one pass. Which columns have nulls, and which vary within bags, is counted exactly. Medians
and categories come from the rows with the lowest hashes, so they take bounded memory however many
categories there are, and do not depend on the partitions.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix, offsets_of, stack_rows, stored
from spark_miml.core.data.blocks import Block, dense
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.hashing import content_keys, mix, priorities
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CATEGORY, EMBEDDING, TIME, Schema
from spark_miml.core.state import saved

_SAMPLED_VALUES = 2**21  # of the scalar columns, and as many of the embeddings
_SAMPLED_ROWS = 200_000
_MOST_CATEGORIES = 10_000  # of a column; rarer ones are pooled
_MOST_LEVELS = 50  # a column of so few whole numbers may hold codes, so its values are listed like categories
_COMPONENTS = 32  # wider embeddings reach the trees as this many principal components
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
    components: Any = None  # the embeddings' numbers × principal components

    @property
    def is_plain(self) -> bool:
        """Whether training saw only sets of numbers, which stay as if they had come in arrays."""
        return self.schema.is_numeric and not self.schema.ordered and not self.has_nulls.any()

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

        kinds = self.schema.kinds
        return {name: ", ".join(words(j, kinds[j])) for j, name in enumerate(self.schema.names)}

    def shares(self, column: int) -> np.ndarray:
        return self.level_shares[self._listed(column)]

    def _listed(self, column: int) -> slice:
        return slice(*offsets_of(self.level_counts)[column : column + 2])

    def codes(self, bags: RawBags, column: int) -> np.ndarray:
        """Each row's place among the column's k levels; k for a rare or new value, and k + 1 for a null."""
        values, levels = bags.values(column), self.levels[self._listed(column)]
        order = np.append(np.argsort(levels), len(levels))
        found = order[np.searchsorted(levels[order[:-1]], values)]
        return np.where(np.append(levels, np.nan)[found] == values, found, len(levels) + np.isnan(values))

    def measures(self, bags: RawBags, column: int) -> list[np.ndarray]:
        """What trees read of a column that is no category, with NaN for nulls.

        Values are taken from their median, so that float32 keeps their differences. A time also gives its
        hour and its weekday.
        """
        values = bags.values(column)
        if self.schema.kinds[column] != TIME:
            return [values - self.medians[column]]
        days = np.floor(values / _DAY)
        return [values - self.medians[column], (values - days * _DAY) / 3600, (days + 3) % 7]

    def embedded(self, bags: RawBags) -> np.ndarray:
        """What trees read of the embeddings: their numbers, or their principal components."""
        x = bags.matrix(self.schema.embeddings)
        return dense(x if self.components is None else _without_nulls(x) @ self.components)

    def __call__(self, bags: RawBags) -> Bags:
        """Categories become one-hot, numbers are standardised, and a null is the median and a flag."""
        bags = bags.padded()
        if self.is_plain:
            fill = np.repeat(self.medians, self.schema.widths)
            return Bags(_without_nulls(bags.matrix(), fill), bags.offsets)
        parts = [part for column in range(len(self.medians)) for part in self._encoded(bags, column)]
        if bags.is_sparse or sum(part.shape[1] for part in parts) > _DENSE_UP_TO_WIDTH:
            x = sparse.hstack([sparse.csr_array(part) for part in parts], format="csr", dtype=np.float64)
        else:
            x = np.hstack([dense(part) for part in parts], dtype=np.float64)
        return Bags(x, bags.offsets)

    def _encoded(self, bags: RawBags, column: int) -> Iterator[Any]:
        kind = self.schema.kinds[column]
        if kind == CATEGORY:
            yield _one_hot(self.codes(bags, column), self.level_counts[column] + 2)
            return
        if kind == EMBEDDING:
            x = bags.matrix([column])
            yield _without_nulls(x)
            values = dense(x[:, :1])[:, 0]
        else:
            values, *clock = self.measures(bags, column)
            reach = 2 if clock else 1e6  # new data are later than all in training: no trend may run on
            yield np.nan_to_num(values / self.spreads[column]).clip(-reach, reach)[:, None]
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
                shares = np.append(self.shares(column), [1 / _SAMPLED_ROWS, np.nan])
                x[:, self.schema.span(column).start] = 1 - np.log(shares[self.codes(bags, column)])
            elif kind == TIME:
                x[:, self.schema.span(column).start] = 1 + self.measures(bags, column)[1]
        return Bags(x, bags.offsets)

    def blocks(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """A step for a Dataset. Blocks are cut before they grow."""
        for block in blocks:
            wide = block.x.is_sparse or self.width > _DENSE_UP_TO_WIDTH
            values = 4 * block.x.stored_values if wide else block.x.sizes * self.width
            yield from (piece.with_x(self(piece.x)) for piece in block.pieces(4 * values))


def _one_hot(codes: np.ndarray, width: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), width))


def _without_nulls(x: Matrix, fill: float | np.ndarray = 0.0) -> Matrix:
    """`fill` is one number, or one for each of the matrix's columns."""
    nulls = np.isnan(stored(x))
    if not nulls.any():
        return x
    x, fill = x.copy(), np.broadcast_to(fill, x.shape[1])
    stored(x)[nulls] = fill[x.indices[nulls] if sparse.issparse(x) else np.nonzero(nulls)[1]]
    return x


@dataclass(frozen=True)
class _Rows:
    """The distinct rows with the lowest priorities, ascending."""

    capacity: int
    priorities: np.ndarray
    x: Any

    @staticmethod
    def lowest(capacity: int, seen: np.ndarray, x: Any) -> _Rows:
        distinct, first = np.unique(seen, return_index=True)
        return _Rows(capacity, distinct[:capacity], x[first[:capacity]])

    def merge(self, other: _Rows) -> _Rows:
        seen = np.append(self.priorities, other.priorities)
        return _Rows.lowest(self.capacity, seen, stack_rows([self.x, other.x]))


@dataclass(frozen=True)
class _Profile:
    """What the pass finds out."""

    weight: float
    varying_weight: np.ndarray  # by column
    has_nulls: np.ndarray
    scalars: _Rows
    embeddings: _Rows

    @staticmethod
    def of(schema: Schema, seed: int, block: Block) -> _Profile:
        bags = block.x if isinstance(block.x, RawBags) else RawBags.of_numbers(schema, block.x)
        bags, columns = bags.padded(), schema.scalars
        scalars, embeddings = dense(bags.matrix(columns)), bags.matrix(schema.embeddings)
        firsts = scalars[bags.offsets[:-1]][bags.owners]
        differs = (scalars != firsts) & ~(np.isnan(scalars) & np.isnan(firsts))
        varying = block.weights.sum() * (np.arange(len(schema.names)) < schema.instance_columns)
        varying[columns] = block.weights @ np.logical_or.reduceat(differs, bags.offsets[:-1])
        x = bags.matrix()
        nulls = x.indices[np.isnan(x.data)] if sparse.issparse(x) else np.flatnonzero(np.isnan(x).any(axis=0))
        has_nulls = np.zeros(len(schema.names), bool)
        has_nulls[schema.columns_at(nulls)] = True
        seen = priorities(content_keys(x) + mix(block.keys)[bags.owners], seed)
        return _Profile(
            block.weights.sum(),
            varying,
            has_nulls,
            _Rows.lowest(min(_SAMPLED_ROWS, _SAMPLED_VALUES // max(len(columns), 1)), seen, scalars),
            _Rows.lowest(_embedding_rows(embeddings.shape[1]), seen, embeddings),
        )

    def merge(self, other: _Profile) -> _Profile:
        return _Profile(
            self.weight + other.weight,
            self.varying_weight + other.varying_weight,
            self.has_nulls | other.has_nulls,
            self.scalars.merge(other.scalars),
            self.embeddings.merge(other.embeddings),
        )


def _embedding_rows(width: int) -> int:
    return max(_SAMPLED_VALUES // width, 16 * _COMPONENTS) if width > _COMPONENTS else 1


def fit_encoder(data: Dataset, schema: Schema, seed: int) -> Encoder:
    """One pass over raw bags."""
    with data.workers.phase("columns", "Looking at the columns"):
        profile = data.fold(partial(_Profile.of, schema, seed), _Profile.merge, 20 * _SAMPLED_VALUES)
    count = len(schema.names)
    medians, spreads = np.zeros(count), np.ones(count)
    levels, shares = [np.zeros(0)] * count, [np.zeros(0)] * count
    for column, sampled in zip(schema.scalars, profile.scalars.x.T, strict=True):
        values, kind = sampled[~np.isnan(sampled)].astype(np.float64), schema.kinds[column]
        distinct, counts = np.unique(values, return_counts=True)
        if kind != CATEGORY and len(values):
            medians[column], spreads[column] = np.median(values), values.std() if len(distinct) > 1 else 1
        if kind == CATEGORY or (kind != TIME and len(distinct) <= _MOST_LEVELS and not (distinct % 1).any()):
            # A category that was seen once teaches nothing, but pooled they teach what a new one means.
            # Copies of a bag count once here, so a short list stays whole.
            is_short = kind == CATEGORY and len(distinct) <= _MOST_LEVELS
            kept = len(distinct) if is_short else min(_MOST_CATEGORIES, np.sum(counts > 1))
            listed = np.argsort(-counts, kind="stable")[:kept]
            levels[column], shares[column] = distinct[listed], counts[listed] / max(len(values), 1)
    return Encoder(
        schema,
        medians,
        spreads,
        profile.has_nulls,
        (profile.varying_weight / profile.weight).astype(np.float32),
        np.array([len(listed) for listed in levels]),
        np.concatenate(levels),
        np.concatenate(shares),
        _principal_components(_without_nulls(profile.embeddings.x)),
    )


def _principal_components(x: Any) -> Any:
    from sklearn.utils.extmath import randomized_svd  # workers that only score need no scikit-learn

    if x.shape[1] <= _COMPONENTS:
        return None
    x = sparse.csr_array(x, dtype=np.float64)
    used = np.unique(np.append(x.indices[x.data != 0], 0))
    vectors = randomized_svd(x[:, used], _COMPONENTS, random_state=0)[2].T.astype(np.float32)
    if len(used) == x.shape[1]:
        return vectors
    return sparse.csr_array(_one_hot(used, x.shape[1]).T @ sparse.csr_array(vectors))


def encoded(data: Dataset, encoder: Encoder) -> Dataset:
    return replace(data.through(encoder.blocks), width=encoder.width, schema=None)
