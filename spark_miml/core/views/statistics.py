"""The `statistics` view: boosted trees read the aggregates that one would write in SQL.

They are the bag's size; each number's mean, extremes, deviation, sum, count, and how it began and ended; how
often each category occurs; those aggregates again within each category; and the bag's own columns. With
cut-offs, fading.py adds its statistics.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.hashing import mix
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CATEGORY, TIME
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import EXP_COST, BagShape
from spark_miml.core.state import saved
from spark_miml.core.views import pooled
from spark_miml.core.views.booster import FOLDS
from spark_miml.core.views.boosting import USUAL_ROUNDS, boosted
from spark_miml.core.views.fading import fading_statistics
from spark_miml.core.views.tables import is_table, table_encoder

# Random thresholds (extra_trees) suit many weak features that are much alike.
_PARAMS = {
    "num_leaves": 8,
    "learning_rate": 0.05,
    "feature_fraction": 0.3,
    "max_bin": 63,
    "extra_trees": True,
}
_AUTO_VALUES = 1e8  # the sample's features times the labels, up to which `auto` tries this view
_COUNTED = 250  # categories of a column that get a count each; of more, only the common ones do
_COMMON = 0.01  # the share of the rows that a common value holds
_WITHIN_FEATURES = 1500  # the most aggregates within categories
_VARYING = 0.1  # the share of bags with several categories, below which "within" repeats the whole bag
_COVERED = 0.8  # the share of rows that a column's categories must hold, if not all of them fit
_FADING = 4.0  # in a recent mean or count, a bag's last event weighs about e⁴ times as much as its first
MEAN, LOW, HIGH, DEVIATION, SUM, COUNT, FIRST, LAST, CHANGE, RECENT, DRIFT = _OF_THE_BAG = range(11)
_WITHIN = [MEAN, LOW, HIGH, DEVIATION, FIRST, LAST, CHANGE, RECENT, DRIFT]
_OF_TIMES = [LOW, HIGH]
_OF_NOTHING = np.where(np.isin(_OF_THE_BAG, [SUM, COUNT]), 0, np.nan).astype(np.float32)


def _aggregates(runs: Bags, recency: np.ndarray) -> np.ndarray:
    """For runs of single numbers, a row of MEAN to DRIFT for each run."""
    x, first, last = runs.instances, runs.offsets[:-1], runs.offsets[1:] - 1
    rises = x - x[first][runs.owners]  # exactly 0 where a number stays the same
    recent = runs.sums(rises * recency) / runs.sums(recency)
    in_order = x[first], x[last], rises[last], x[first] + recent, recent - runs.means(rises)
    return np.hstack(
        [pooled.statistics(runs), runs.sums(x), runs.sizes[:, None], *in_order], dtype=np.float32
    )


class _Cells:
    """Each bag's rows, divided among `count` cells by their codes. A row with a higher code is in none."""

    def __init__(self, bags: Bags, codes: np.ndarray, count: int) -> None:
        self._shape, owners = (len(bags), count), bags.owners
        cells, inside = owners * count + codes, np.flatnonzero(codes < count)
        self._rows = inside[np.argsort(cells[inside], kind="stable")]
        self._cells, owners = cells[self._rows], owners[self._rows]
        self._recency = np.exp(_FADING * (self._rows + 1 - bags.offsets[owners + 1]) / bags.sizes[owners])

    def counts(self, recent: bool = False) -> np.ndarray:
        weights = self._recency if recent else None
        return np.bincount(self._cells, weights, math.prod(self._shape)).reshape(self._shape)

    def aggregates(self, values: np.ndarray, which: list[int]) -> np.ndarray:
        """Of the values that are not null."""
        present = ~np.isnan(values[self._rows])
        rows, cells = self._rows[present], self._cells[present]
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        runs = Bags(values[rows, None].astype(np.float64), np.append(starts, len(rows)))
        found = np.tile(_OF_NOTHING[which], (math.prod(self._shape), 1))
        if len(rows):
            found[cells[starts]] = _aggregates(runs, self._recency[present, None])[:, which]
        return found.reshape(self._shape[0], -1)


def _distinct(bags: Bags, values: np.ndarray) -> np.ndarray:
    """How many different values each bag has."""
    half = np.uint64(32)
    pairs = np.sort(
        bags.owners.astype(np.uint64) << half | mix(values.view(np.uint64) + np.uint64(1)) >> half
    )
    return np.add.reduceat(np.append(True, pairs[1:] != pairs[:-1]), bags.offsets[:-1], dtype=np.int64)[
        :, None
    ]


@saved("statistics")
@dataclass(frozen=True)
class Statistics:
    """From raw bags to a row of aggregates for each. Those that are categories come first."""

    encoder: Encoder
    within: np.ndarray  # for each column, how many of its levels have aggregates of their own
    counted: np.ndarray  # and how many are counted, with the pooled rare ones and the nulls as two more
    per_instance = False

    @staticmethod
    def of(encoder: Encoder) -> Statistics:
        kinds, levels = encoder.schema.kinds, encoder.level_counts
        common = np.array([np.sum(encoder.shares(column) >= _COMMON) for column in range(len(kinds))])
        is_count = np.array(
            [kinds[j] != CATEGORY and _is_a_count(encoder, j, common[j]) for j in range(len(kinds))]
        )
        counted = np.where(is_count | (levels + 2 > _COUNTED), common, levels + 2)
        within, room = np.zeros(len(kinds), np.int64), _WITHIN_FEATURES
        grouping = np.flatnonzero((levels > 0) & (encoder.varying >= _VARYING) & ~encoder.ignored & ~is_count)
        for column in sorted(grouping.tolist(), key=lambda j: (kinds[j] != CATEGORY, levels[j])):
            per_level = sum(map(len, _aggregated_within(encoder, column).values()))
            count = min(levels[column], room // per_level) if per_level else 0
            if encoder.shares(column)[:count].sum() >= _COVERED * encoder.shares(column).sum():
                within[column], room = count, room - count * per_level
        return Statistics(encoder, within, counted)

    @cached_property
    def categorical(self) -> int:
        """How many of the features are categories."""
        kinds, varying = self.encoder.schema.kinds, self.encoder.varying
        return sum(2 if varying[j] else 1 for j, kind in enumerate(kinds) if kind == CATEGORY)

    @property
    def dates(self) -> int:
        return 2 * self.encoder.has_calendar

    def cost(self, bag: BagShape) -> float:
        return EXP_COST * (self.width + 60 * bag.size * len(self.encoder.scalars))

    @cached_property
    def width(self) -> int:
        return self(RawBags.example(self.encoder.schema)).width

    def __call__(self, bags: RawBags) -> Bags:
        """Bags of one instance."""
        return singletons(np.hstack(list(self._features(bags)), dtype=np.float32))

    def _features(self, bags: RawBags) -> Iterator[np.ndarray]:
        encoder, kinds = self.encoder, self.encoder.schema.kinds
        given, bags = bags, bags.padded()
        whole = _Cells(bags, np.zeros(bags.offsets[-1], np.int64), 1)
        codes = {
            j: encoder.codes(bags, j)
            for j in encoder.scalars
            if encoder.level_counts[j] or kinds[j] == CATEGORY
        }
        measures = {j: encoder.measures(bags, j) for j in encoder.scalars if kinds[j] != CATEGORY}
        of_the_bag = _usable(encoder, _OF_THE_BAG)
        ends = [FIRST, LAST] if encoder.schema.ordered else [LOW, HIGH]
        for column in (j for j in codes if kinds[j] == CATEGORY):
            yield whole.aggregates(codes[column], ends if encoder.varying[column] else [LOW])
        # Totals grow from one cut-off to the next, so there means and fading statistics take their place.
        has_cutoffs = bool(encoder.schema.event_time)
        if not has_cutoffs:
            yield given.sizes[:, None]
        for column, parts in measures.items():
            yield from (whole.aggregates(x, of_the_bag if encoder.varying[column] else [MEAN]) for x in parts)
            if kinds[column] == TIME and encoder.varying[column]:
                yield np.diff(whole.aggregates(parts[0], [LOW, HIGH]))
        yield from (whole.aggregates(x, [MEAN, LOW, HIGH]) for x in encoder.embedded(bags).T)
        for column in (j for j in codes if encoder.varying[j]):
            counted = _Cells(bags, codes[column], self.counted[column])
            yield counted.counts() / (bags.sizes[:, None] if has_cutoffs else 1)
            if encoder.schema.ordered and not has_cutoffs:
                yield counted.counts(recent=True)
            yield _distinct(bags, bags.values(column) + 0.0)  # which turns -0 into 0
            if self.within[column]:
                cells = _Cells(bags, codes[column], self.within[column])
                for number, which in _aggregated_within(encoder, column).items():
                    yield cells.aggregates(measures[number][0], which)
        if has_cutoffs:
            yield from fading_statistics(encoder, given)
        if self.dates:
            yield whole.aggregates(encoder.dates(bags), [LOW, HIGH])


def _is_a_count(encoder: Encoder, column: int, common: int) -> bool:
    """Whether each of several common values is rarer than the one below it, as codes hardly would be."""
    return bool(common > 3 and np.all(np.diff(encoder.levels_of(column)[:common]) > 0))


def _aggregated_within(encoder: Encoder, grouping: int) -> dict[int, list[int]]:
    """The columns that are aggregated within the levels of another, each with its aggregates."""
    kinds = encoder.schema.kinds
    return {
        column: _OF_TIMES if kinds[column] == TIME else _usable(encoder, _WITHIN)
        for column in encoder.scalars
        if kinds[column] != CATEGORY and encoder.varying[column] and column != grouping
    }


def _usable(encoder: Encoder, aggregates: Sequence[int]) -> list[int]:
    """A model of sets does not depend on the order of a bag's instances."""
    totals = (SUM, COUNT) if encoder.schema.event_time else ()
    return [
        which for which in aggregates if (which < FIRST or encoder.schema.ordered) and which not in totals
    ]


def _rows(run: Run) -> Statistics:
    return Statistics.of(run.shared(table_encoder))


def _values_per_bag(run: Run) -> float:
    return len(run.counts.varying) * _rows(run).width


STATISTICS = ViewSpec(
    lambda run: boosted(run, _rows(run), _PARAMS),
    cost=lambda run: FOLDS * USUAL_ROUNDS * _values_per_bag(run),
    suits=lambda run: (
        is_table(run) and min(len(run.chosen), SAMPLED_BAGS) * _values_per_bag(run) <= _AUTO_VALUES
    ),
    reads_raw=True,
    needs_many_bags=True,
    params=("tree_params",),
)
