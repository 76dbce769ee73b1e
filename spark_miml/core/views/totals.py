"""The `totals` view, for numeric targets at cut-offs: ridge regression on fading counts and sums.

Who spent twice as much as anyone in training will spend more than they did, and trees cannot say so.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import BOOLEAN, NUMBER
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import EXP_COST, BagShape
from spark_miml.core.state import saved
from spark_miml.core.views.fading import HALF_LIVES
from spark_miml.core.views.ridge_by_fold import RidgeCandidate
from spark_miml.errors import InputError

_RIDGES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01)  # times the number of bags


@saved("fadingTotals")
@dataclass(frozen=True)
class FadingTotals:
    encoder: Encoder
    factors: np.ndarray | float = 1.0  # that bring each total to a spread of 1

    @property
    def _numbers(self) -> list[int]:
        schema = self.encoder.schema
        return [
            j
            for j in self.encoder.scalars
            if j < schema.instance_columns and schema.kinds[j] in (NUMBER, BOOLEAN)
        ]

    @property
    def width(self) -> int:
        return len(HALF_LIVES) * (1 + len(self._numbers))

    def cost(self, bag: BagShape) -> float:
        return EXP_COST * bag.size * self.width

    def __call__(self, bags: Bags) -> np.ndarray:
        assert isinstance(bags, RawBags)
        weights, allowed = self.encoder.fading(bags, bags.ages(), HALF_LIVES)
        values = [np.ones(len(weights)), *(np.nan_to_num(bags.values(column)) for column in self._numbers)]
        return np.hstack([bags.sums(weights * each[:, None]) / allowed for each in values]) * self.factors


def _has_cutoffs(run: Run) -> bool:
    return bool(run.data.encoder and run.data.encoder.schema.event_time)


def _attempt(run: Run) -> RidgeCandidate:
    if not _has_cutoffs(run):
        raise InputError("The totals view needs bags with cut-offs. Without them, `sums` takes its place.")
    assert run.data.encoder
    totals = FadingTotals(run.data.encoder)
    spreads = totals(run.raw_sample.x).std(axis=0)
    totals = replace(totals, factors=1 / np.where(spreads > 0, spreads, 1))
    return RidgeCandidate(
        run, totals, 8 * totals.width, [ridge * run.counts.labelled_rows for ridge in _RIDGES]
    )


TOTALS = ViewSpec(_attempt, cost=lambda run: 1000 * run.shape.size, suits=_has_cutoffs, reads_raw=True)
