"""A head of ridge regression on rows of an event table, for the views whose rows are few numbers or sparse.

It is fitted on all bags at once, as trees are: a sample would hold too few of each category or of the large
amounts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Matrix
from spark_miml.core.data.dataset import warn
from spark_miml.core.data.sampling import Sample
from spark_miml.core.flow.candidates import Candidate, HeadFit
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import BagShape, Batch, Costs, Measure
from spark_miml.core.numerics.linear import conjugate_gradients
from spark_miml.core.state import saved
from spark_miml.core.views.shards import Shards
from spark_miml.core.views.tables import sampled_rows

_FOLDS = 3


@saved("ridgeHead")
@dataclass(frozen=True)
class RidgeHead:
    measure: Measure  # of raw bags
    coefficients: np.ndarray  # features × labels
    intercepts: np.ndarray

    reads_raw = True

    @property
    def values_per_bag(self) -> int:
        return len(self.intercepts)

    def costs(self, bag: BagShape) -> Costs:
        return {id(self.measure): self.measure.cost(bag)}

    def scores(self, batch: Batch) -> np.ndarray:
        return self.measure(batch.raw) @ self.coefficients + self.intercepts


def ridge_regression(
    x: Matrix, targets: np.ndarray, weights: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's coefficients and intercept, with weights of its own. Sparse rows stay sparse."""
    totals = np.maximum(weights.sum(axis=0), 1e-300)

    def centred(values: np.ndarray) -> np.ndarray:
        return weights * (values - (weights * values).sum(axis=0) / totals)

    transposed = x.T.tocsr() if sparse.issparse(x) else x.T
    diagonal = ((transposed * transposed) @ weights + ridge).T
    coefficients = conjugate_gradients(
        lambda w: (transposed @ centred(x @ w.T)).T + ridge * w,
        (transposed @ centred(targets)).T,
        lambda residual: residual / diagonal,
        reduction=0.01 if sparse.issparse(x) else 1e-6,
        max_steps=100,
        by_row=True,
    ).T
    return coefficients, (weights * (targets - x @ coefficients)).sum(axis=0) / totals


class RidgeCandidate(Candidate):
    def __init__(self, run: Run, measure: Measure, bag_bytes: float, ridges: Sequence[float]) -> None:
        """The `ridges` fall, and are tried in turn until the held-out error rises."""
        self._run, self._measure, self._shards = run, measure, Shards(run, measure, bag_bytes)
        takes_more = run.leaves_bags_out and not run.subjects.reach_past_the_sample
        self._data = data = self._shards.first() if takes_more else sampled_rows(run, measure, bag_bytes)
        self._has_all_bags = takes_more or not run.leaves_bags_out
        trains, judged = run.folds.masks(data, _FOLDS)
        with run.workers.phase("ridge", f"Fitting ridge regression to {measure.width:,} features"):
            lowest = np.inf
            for ridge in ridges:
                scores = sum(run.workers.map(partial(_held_out, data, trains, judged, ridge), range(_FOLDS)))
                error = np.sum(data.known * judged.sum(axis=1, keepdims=True) * (scores - data.targets) ** 2)
                if error >= lowest:
                    break
                lowest, self._ridge = error, ridge
                self.held_out = np.asarray(scores)[np.isin(data.keys, run.labels.keys)]

    @property
    def scoring_costs(self) -> Costs:
        return {id(self._measure): self._measure.cost(self._run.shape)}

    def train(self) -> list[HeadFit]:
        data = self._data if self._has_all_bags else self._shards.first()
        if self._run.leaves_bags_out and self._shards.count > 1:
            warn(
                f"Ridge regression is fitted on a random {1 / self._shards.count:.1%} of the bags, and more "
                "with rare labels: one task's memory holds no more."
            )
        fitted = ridge_regression(data.x, data.targets, data.known / data.weights.mean(), self._ridge)
        return [HeadFit(RidgeHead(self._measure, *fitted), self.held_out)] * len(self._run.grid)


def _held_out(data: Sample, trains: np.ndarray, judged: np.ndarray, ridge: float, fold: int) -> np.ndarray:
    """The fold's scores, and 0 for the other bags."""
    part, ever = data[np.flatnonzero(trains[:, fold])], data[np.flatnonzero(trains.any(axis=1))]
    coefficients, intercepts = ridge_regression(part.x, part.targets, part.known / data.weights.mean(), ridge)
    # The part's mean leans away from the targets that it lacks, which would rank them too badly.
    return (data.x @ coefficients + intercepts + ever.means - part.means) * judged[:, fold, None]
