"""The `trees` view: boosted trees score single instances, for labels that one event among many can cause."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CATEGORY
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.core.flow.candidates import Candidate, ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.flow.scaling import TRIAL_BAGS
from spark_miml.core.heads.view import EXP_COST, BagShape
from spark_miml.core.state import saved
from spark_miml.core.views.booster import FOLDS
from spark_miml.core.views.boosting import USUAL_ROUNDS, boosted
from spark_miml.core.views.tables import is_table, table_encoder

_PARAMS = {"num_leaves": 31, "feature_fraction": 0.5}
_WORK = 4e7  # the sample's instances times the rounds
_FEWEST_ROUNDS, _MOST_ROUNDS = 30, 1000
_PROBED_INSTANCES = 50_000
_AUTO_VALUES = 5e7  # the sample's values times the labels, up to which `auto` tries this view


@saved("instanceRows")
@dataclass(frozen=True)
class InstanceRows:
    """Each instance's own columns, the categories first."""

    encoder: Encoder
    per_instance = True

    @property
    def categorical(self) -> int:
        return self.encoder.schema.kinds.count(CATEGORY)

    @property
    def dates(self) -> int:
        return int(self.encoder.has_calendar)

    @cached_property
    def width(self) -> int:
        return self(RawBags.example(self.encoder.schema)).width

    def cost(self, bag: BagShape) -> float:
        return 2 * EXP_COST * bag.size * self.width

    def __call__(self, bags: RawBags) -> Bags:
        encoder, kinds, columns = self.encoder, self.encoder.schema.kinds, self.encoder.scalars
        bags = self._as_long_as_in_training(bags.padded()) if encoder.schema.event_time else bags.padded()
        features = [encoder.codes(bags, j) for j in columns if kinds[j] == CATEGORY]
        features += [x for j in columns if kinds[j] != CATEGORY for x in encoder.measures(bags, j)]
        features += [encoder.embedded(bags), *([encoder.dates(bags)] if self.dates else [])]
        return Bags(np.column_stack(features).astype(np.float32), bags.offsets)

    def _as_long_as_in_training(self, bags: RawBags) -> RawBags:
        """Every event adds to a bag's odds, so a longer log would raise them all. The latest event stays."""
        oldest = np.maximum(np.ptp(self.encoder.period), bags.times - bags.last_times())
        kept = ~(bags.ages() > oldest[bags.owners])
        return bags.regrouped(np.flatnonzero(kept), np.diff(offsets_of(kept)[bags.offsets]))


def _rows(run: Run) -> InstanceRows:
    return InstanceRows(run.shared(table_encoder))


def _values_per_bag(run: Run) -> float:
    return len(run.counts.varying) * run.counts.bag_size * _rows(run).width


def _attempt(run: Run, bags: int | None = None) -> Candidate:
    """Every tree reads every instance, in scoring too. So large bags get fewer rounds, and longer steps."""
    rounds = int(np.clip(_WORK / run.chosen.instances(), _FEWEST_ROUNDS, _MOST_ROUNDS))
    rate = max(0.1, 0.5 * _FEWEST_ROUNDS / rounds)
    return boosted(run, _rows(run), _PARAMS | {"num_iterations": rounds, "learning_rate": rate}, bags)


def _probe(run: Run) -> np.ndarray:
    return _attempt(run, int(np.clip(_PROBED_INSTANCES / run.shape.size, TRIAL_BAGS, SAMPLED_BAGS))).held_out


TREES = ViewSpec(
    _attempt,
    cost=lambda run: FOLDS * USUAL_ROUNDS * _values_per_bag(run),
    suits=lambda run: (
        is_table(run) and min(len(run.chosen), SAMPLED_BAGS) * _values_per_bag(run) <= _AUTO_VALUES
    ),
    probe=_probe,
    reads_raw=True,
    needs_many_bags=True,
    params=("tree_params",),
)
