"""One pass over an event table, and the encoder that follows from it.

Which columns have nulls, and which vary within bags, is counted exactly. Medians and categories come from the
rows with the lowest hashes, so they take bounded memory however many categories there are, and do not depend
on the partitions.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Matrix, stack_rows
from spark_miml.core.data.blocks import Block, dense
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.encoder import COMPONENTS, Encoder, one_hot, without_nulls
from spark_miml.core.data.hashing import content_keys, mix, priorities
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CATEGORY, NUMBER, TIME, Schema
from spark_miml.errors import InputError

_SAMPLED_VALUES = 2**21  # of the scalar columns, and as many of the embeddings
_SAMPLED_ROWS = 200_000
_MOST_CATEGORIES = 10_000  # of a column; rarer ones are pooled
_MOST_LEVELS = 50  # a column of so few whole numbers may hold codes, so its values are listed like categories
_EXPECTED_REPEATS = 10  # where chance would give so many repeats and there is none, values were handed out


@dataclass(frozen=True)
class Rows:
    """The distinct rows with the lowest priorities, ascending."""

    capacity: int
    priorities: np.ndarray
    weights: np.ndarray  # of all copies together
    x: Matrix

    @staticmethod
    def lowest(capacity: int, seen: np.ndarray, weights: np.ndarray, x: Matrix) -> Rows:
        distinct, first, which = np.unique(seen, return_index=True, return_inverse=True)
        return Rows(
            capacity, distinct[:capacity], np.bincount(which, weights)[:capacity], x[first[:capacity]]
        )

    def merge(self, other: Rows) -> Rows:
        seen, weights = np.append(self.priorities, other.priorities), np.append(self.weights, other.weights)
        return Rows.lowest(self.capacity, seen, weights, stack_rows([self.x, other.x]))


@dataclass(frozen=True)
class Profile:
    bags: int
    weight: float
    events: float  # by weight
    varying_weight: np.ndarray  # by column
    has_nulls: np.ndarray
    period: np.ndarray  # the first and the last value of the time column
    scalars: Rows  # of events: their scalar columns, then their bag's time, then a number for their owner
    embeddings: Rows
    firsts: Rows  # of bags: the scalar columns of their first event

    @staticmethod
    def of(schema: Schema, seed: int, block: Block) -> Profile:
        bags = block.x if isinstance(block.x, RawBags) else RawBags.of_numbers(schema, block.x)
        events, bags, columns = block.weights @ bags.sizes, bags.padded(), schema.scalars
        scalars, embeddings, owners = dense(bags.matrix(columns)), bags.matrix(schema.embeddings), bags.owners
        firsts = scalars[bags.offsets[:-1]]
        differs = (scalars != firsts[owners]) & ~(np.isnan(scalars) & np.isnan(firsts)[owners])
        varying = block.weights.sum() * (np.arange(len(schema.names)) < schema.instance_columns)
        varying[columns] = block.weights @ np.logical_or.reduceat(differs, bags.offsets[:-1])
        x = bags.matrix()
        nulls = x.indices[np.isnan(x.data)] if sparse.issparse(x) else np.flatnonzero(np.isnan(x).any(axis=0))
        has_nulls = np.zeros(len(schema.names), bool)
        has_nulls[schema.columns_at(nulls)] = True
        times = np.full(1, np.nan) if schema.time_column is None else bags.values(schema.time_column)
        # With cut-offs an event lies in many bags, so its time takes the bag's place as its owner.
        owner_numbers = times if schema.event_time else (block.keys >> np.uint64(11))[owners]
        seen, weights = priorities(content_keys(x) + mix(block.keys)[owners], seed), block.weights[owners]
        capacity = min(_SAMPLED_ROWS, _SAMPLED_VALUES // max(len(columns), 1))
        return Profile(
            len(block),
            block.weights.sum(),
            events,
            varying,
            has_nulls,
            np.array([np.fmin.reduce(times), np.fmax.reduce(times)]),
            Rows.lowest(
                capacity, seen, weights, np.column_stack([scalars, bags.times[owners], owner_numbers])
            ),
            Rows.lowest(_embedding_rows(embeddings.shape[1]), seen, weights, embeddings),
            Rows.lowest(capacity // 4, priorities(block.keys, seed), block.weights, firsts),
        )

    def merge(self, other: Profile) -> Profile:
        return Profile(
            self.bags + other.bags,
            self.weight + other.weight,
            self.events + other.events,
            self.varying_weight + other.varying_weight,
            self.has_nulls | other.has_nulls,
            np.array([np.fmin(self.period, other.period)[0], np.fmax(self.period, other.period)[1]]),
            self.scalars.merge(other.scalars),
            self.embeddings.merge(other.embeddings),
            self.firsts.merge(other.firsts),
        )


def _embedding_rows(width: int) -> int:
    return max(_SAMPLED_VALUES // width, 16 * COMPONENTS) if width > COMPONENTS else 1


def take_profile(data: Dataset, schema: Schema, seed: int) -> Profile:
    """One pass over raw bags."""
    with data.workers.phase("columns", "Looking at the columns"):
        return data.fold(partial(Profile.of, schema, seed), Profile.merge, 24 * _SAMPLED_VALUES)


def require_events(count: float, has_cutoffs: bool) -> None:
    if not count:
        when = " before its cut-off" * has_cutoffs
        raise InputError(f"There is nothing to learn from: no bag has an event{when}.")


def encoder_of(profile: Profile, schema: Schema) -> Encoder:
    require_events(profile.events, bool(schema.event_time))
    count, (*columns, bag_times, owners) = len(schema.names), profile.scalars.x.T
    medians, spreads, ignored, horizon = np.zeros(count), np.ones(count), np.zeros(count, bool), 1.0
    levels, shares = [np.zeros(0)] * count, [np.zeros(0)] * count
    for column, values in zip(schema.scalars, columns, strict=True):
        kind = schema.kinds[column]
        values = bag_times - values if kind == TIME else values
        present = ~np.isnan(values)
        if not len(values := values[present]):
            continue
        distinct, which = np.unique(values, return_inverse=True)
        are_whole = not (distinct % 1).any()
        if kind != CATEGORY:
            medians[column], spreads[column] = np.median(values), values.std() if len(distinct) > 1 else 1
        if column == schema.time_column:
            horizon = max(float(np.quantile(values, 0.9)), 1.0)
        if kind == NUMBER and are_whole and not schema.listed:
            ignored[column] = _is_running_number(distinct, which, owners[present])
        if kind == CATEGORY or (kind != TIME and len(distinct) <= _MOST_LEVELS and are_whole):
            weights = np.bincount(which, profile.scalars.weights[present]).astype(np.float32)
            # A category that was seen once teaches nothing, but pooled they teach what a new one means.
            repeated = np.sum(weights > 1.001 * min(profile.weight / profile.bags, 1))
            is_short = kind == CATEGORY and len(distinct) <= _MOST_LEVELS
            listed = np.argsort(-weights, kind="stable")[
                : None if is_short else min(_MOST_CATEGORIES, repeated)
            ]
            levels[column], shares[column] = distinct[listed], weights[listed] / weights.sum(dtype=np.float64)
    if ignored.all():
        raise InputError(
            f"There is nothing to learn from: {schema.names[0]!r} is a running number, and there is no other "
            "feature. To use it all the same, list it as a feature."
        )
    return Encoder(
        schema,
        medians,
        spreads,
        profile.has_nulls & ~ignored,
        (profile.varying_weight / profile.weight).astype(np.float32),
        np.array([len(listed) for listed in levels]),
        np.concatenate(levels),
        np.concatenate(shares),
        _principal_components(without_nulls(profile.embeddings.x)),
        ignored,
        not schema.is_numeric,
        np.nan_to_num(profile.period),
        horizon,
    )


def _is_running_number(distinct: np.ndarray, which: np.ndarray, owners: np.ndarray) -> bool:
    """Whether no value has two owners, though they lie so densely that chance would repeat many."""
    some_owner = np.empty(len(distinct))
    some_owner[which] = owners
    # The usual gap between neighbours stands for the range, since a counter may jump or start anew.
    gap = np.median(np.diff(distinct)) if len(distinct) > 1 else np.inf
    return bool(len(distinct) / (3 * gap) >= _EXPECTED_REPEATS and np.all(some_owner[which] == owners))


def _principal_components(x: Matrix) -> Matrix | None:
    if x.shape[1] <= COMPONENTS:
        return None
    from sklearn.utils.extmath import randomized_svd  # slow to import, and scoring never needs it

    x = sparse.csr_array(x, dtype=np.float64)
    used = np.unique(np.append(x.indices[x.data != 0], 0))
    vectors = randomized_svd(x[:, used], COMPONENTS, random_state=0)[2].T.astype(np.float32)
    if len(used) == x.shape[1]:
        return vectors
    return sparse.csr_array(one_hot(used, x.shape[1]).T @ sparse.csr_array(vectors))
