"""The `sums` view, for numeric targets to which each instance adds a part, such as a count or a total."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix, singletons
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.glocal_head import (
    GLOCAL_PARAMS,
    GlocalCandidate,
    Variant,
    linear_variant,
    plan_heads,
)
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.measures import Mean, MeanKernel, median_distance
from spark_miml.core.heads.view import BagShape, Measure, View
from spark_miml.core.medoids.search import reference_work
from spark_miml.core.state import saved

_PROTOTYPES = 1000
_GAMMAS = (0.5, 2.0)  # over the squared median distance between prototypes


@saved("summed")
@dataclass(frozen=True)
class Summed:
    """A mean over the bag's instances, times their number."""

    mean: Measure

    @property
    def width(self) -> int:
        return self.mean.width

    def cost(self, bag: BagShape) -> float:
        return self.mean.cost(bag)

    def __call__(self, bags: Bags) -> Matrix:
        sums = self.mean(bags) * bags.sizes[:, None]
        return sparse.csr_array(sums) if sparse.issparse(sums) else sums


def _attempt(run: Run) -> GlocalCandidate:
    """The sum of the instances, or the sum or the mean of a smooth kernel to some prototypes."""
    variants = [linear_variant(run, View(run.scaler, Summed(Mean(run.labelled.width))))]
    # Each instance's own part must be told, so the instances themselves serve best where a model may hold
    # them.
    points = (
        run.prototypes(run.scaler, _PROTOTYPES)
        if run.hides_rows
        else run.scaler(singletons(run.instances(_PROTOTYPES)))
    )
    plan_heads(run, len(points))  # refuses before the work
    sizes = run.measured(lambda bags: bags.sizes[:, None].astype(np.float64), 1).x
    for gamma in _GAMMAS:
        mean = View(run.scaler, MeanKernel(points, gamma / median_distance(points) ** 2))
        measured = run.measured(mean, len(points))
        variants.append(Variant(mean, measured))
        if np.ptp(sizes):
            variants.append(
                Variant(replace(mean, measure=Summed(mean.measure)), measured.with_x(measured.x * sizes))
            )
    return GlocalCandidate(run, *variants)


SUMS = ViewSpec(_attempt, cost=lambda run: 2 * reference_work(run.data, _PROTOTYPES), params=GLOCAL_PARAMS)
