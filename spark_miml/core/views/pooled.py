"""The `pooled` view: each feature summed up over the bag, which forgets what occurred together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from spark_miml.core.data.bags import Bags, Matrix, singletons
from spark_miml.core.data.scaling import QuantileScaler, Scaler, unit_rows
from spark_miml.core.distances import Manhattan
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.glocal_head import (
    GLOCAL_PARAMS,
    GlocalCandidate,
    Variant,
    linear_variant,
    plan_heads,
)
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.measures import Mean
from spark_miml.core.heads.view import EXP_COST, BagShape, View, typical
from spark_miml.core.medoids.centres import centres
from spark_miml.core.state import saved

_MOST_LANDMARKS = 2000
_LANDMARK_VALUES = 4e6  # each costs one subtraction for every bag
_WIDEST = 2048  # instances for which the statistics are tried beside the mean


@saved("document")
@dataclass(frozen=True)
class Document:
    """A sparse bag's instances added up, and only then scaled, to length 1: with `tfidf`, a text's TF-IDF."""

    width: int
    scaler: Scaler

    def cost(self, bag: BagShape) -> float:
        return EXP_COST * bag.size * bag.values

    def __call__(self, bags: Bags) -> Matrix:
        return unit_rows(self.scaler(singletons(bags.sums(bags.instances))).instances)


@saved("pooledDistances")
@dataclass(frozen=True)
class PooledDistances:
    """The Manhattan distances from the ranks of a bag's `statistics` to those of some landmark bags."""

    ranks: QuantileScaler
    landmarks: np.ndarray  # as ranks
    holds_bags: bool = True  # or else each landmark is a mean of several bags' ranks

    @cached_property
    def _kernel(self) -> Manhattan:
        return Manhattan(self.landmarks)

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def among(self, references: np.ndarray) -> PooledDistances:
        return replace(self, landmarks=self.landmarks[references])

    def cost(self, bag: BagShape) -> float:
        return 2 * self.landmarks.size + EXP_COST * bag.values * (bag.size + 16)

    def __call__(self, bags: Bags) -> np.ndarray:
        return self.of_statistics(statistics(bags))

    def of_statistics(self, values: np.ndarray) -> np.ndarray:
        return self._kernel(self.ranks.rows(values))


def statistics(bags: Bags) -> np.ndarray:
    """Each feature's mean, minimum, maximum and standard deviation over each bag."""
    x = bags.instances
    low, high = _extreme(np.minimum, bags, x), _extreme(np.maximum, bags, x)
    above = np.subtract(x, low[bags.owners], dtype=np.float64)  # exactly 0 for a constant feature
    mean = bags.means(above)
    variance = bags.means(np.square(above, out=above)) - mean**2
    # In float32, values that differ only by the order of summation tie, and so get the same rank.
    return np.hstack([low + mean, low, high, np.sqrt(np.maximum(variance, 0))], dtype=np.float32)


def _extreme(which: np.ufunc, bags: Bags, x: np.ndarray) -> np.ndarray:
    if x.size < 2000 * len(bags):
        return which.reduceat(x, bags.offsets[:-1])
    return np.array(
        [which.reduce(x[start:stop]) for start, stop in pairwise(bags.offsets)]
    )  # faster if large


def _attempt(run: Run) -> GlocalCandidate:
    """Sparse bags as documents; dense ones as their mean, or as their statistics under a Laplacian kernel."""
    form, scaler, width = run.data.form, run.scaler, run.labelled.width
    if form.sparse:
        return GlocalCandidate(run, linear_variant(run, View(Scaler("none"), Document(width, scaler))))
    mean = View(scaler, Mean(width))
    if width > _WIDEST:
        return GlocalCandidate(run, linear_variant(run, mean))
    plan_heads(run, width)  # refuses before the work
    both = run.measured(partial(_mean_and_statistics, scaler), 5 * width)
    values = both.x[:, width:].astype(np.float32)
    ranks = QuantileScaler.of(values, both.weights)
    count = int(min(_MOST_LANDMARKS, _LANDMARK_VALUES // (4 * width)))
    if run.hides_rows:
        ranks = ranks.smoothed()
        measure, own = (
            PooledDistances(ranks, centres(ranks.rows(values).astype(np.float32), count), False),
            None,
        )
    else:
        measure, own = (
            PooledDistances(ranks, ranks.rows(values[:count]).astype(np.float32)),
            both.keys[:count],
        )
    sample = both.with_x(measure.of_statistics(values))
    median = typical(sample.x)
    return GlocalCandidate(
        run,
        Variant(mean, both.with_x(both.x[:, :width].copy())),
        *(Variant(View(scaler, measure, gamma / median), sample, own) for gamma in (1, 3)),
    )


def _mean_and_statistics(scaler: Scaler, bags: Bags) -> np.ndarray:
    bags = scaler(bags)
    return np.hstack([Mean(bags.width)(bags), statistics(bags)])


POOLED = ViewSpec(
    _attempt,
    lambda run: min(4 * run.labelled.width * _MOST_LANDMARKS, _LANDMARK_VALUES),
    params=GLOCAL_PARAMS,
)
