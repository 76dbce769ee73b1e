"""The `trees` view: boosted trees score single instances, for labels that one event among many can cause."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CATEGORY
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.state import saved
from spark_miml.core.views.boosting import (
    FOLDS,
    MOST_ROUNDS,
    USUAL_ROUNDS,
    BoostedCandidate,
    is_table,
    table_encoder,
)

_PARAMS = {"num_leaves": 31, "feature_fraction": 0.5}
_WORK = 4e7  # the sample's instances times the rounds
_FEWEST_ROUNDS = 30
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

    @cached_property
    def width(self) -> int:
        return self(RawBags.example(self.encoder.schema)).width

    def __call__(self, bags: RawBags) -> Bags:
        encoder, kinds, columns = self.encoder, self.encoder.schema.kinds, self.encoder.schema.scalars
        bags = bags.padded()
        features = [encoder.codes(bags, j) for j in columns if kinds[j] == CATEGORY]
        features += [x for j in columns if kinds[j] != CATEGORY for x in encoder.measures(bags, j)]
        return Bags(np.column_stack([*features, encoder.embedded(bags)]).astype(np.float32), bags.offsets)


def _rows(run: Run) -> InstanceRows:
    return InstanceRows(run.shared(table_encoder))


def _values_per_bag(run: Run) -> float:
    return len(run.counts.varying) * run.counts.bag_size * _rows(run).width


def _attempt(run: Run) -> BoostedCandidate:
    """Every tree reads every instance, in scoring too. So large bags get fewer rounds, and longer steps."""
    rounds = int(np.clip(_WORK / run.chosen.instances(), _FEWEST_ROUNDS, MOST_ROUNDS))
    rate = max(0.1, 0.5 * _FEWEST_ROUNDS / rounds)
    return BoostedCandidate(run, _rows(run), _PARAMS | {"rounds": rounds, "learning_rate": rate})


TREES = ViewSpec(
    _attempt,
    cost=lambda run: FOLDS * USUAL_ROUNDS * _values_per_bag(run),
    suits=lambda run: is_table(run) and len(run.chosen) * _values_per_bag(run) <= _AUTO_VALUES,
    reads_raw=True,
    needs_many_bags=True,
)
