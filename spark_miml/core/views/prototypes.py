"""The `prototypes` view: how close a bag comes to each of some sampled instances."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.distances import SetKernel
from spark_miml.core.medoids.search import reference_budget
from spark_miml.core.state import saved
from spark_miml.core.views.context import Context, GlocalCandidate, Variant
from spark_miml.core.views.view import Distances, View, means_without_each, typical

_FEWEST, _MOST = 500, 2000


@saved("meanKernel")
@dataclass(frozen=True)
class MeanKernel:
    """For each prototype p, the mean of exp(-γ‖x - p‖²) over the bag's instances x."""

    prototypes: Bags  # of one instance each
    gamma: float

    @cached_property
    def _kernel(self) -> SetKernel:
        return SetKernel(self.prototypes, self.gamma)

    @property
    def width(self) -> int:
        return len(self.prototypes)

    def __call__(self, bags: Bags) -> np.ndarray:
        return self._kernel(bags)

    def without_each(self, bags: Bags) -> np.ndarray:
        return means_without_each(bags, self(bags), self(singletons(bags.instances)))


def median_distance(prototypes: Bags) -> float:
    return typical(Distances(prototypes[:300], "min")(prototypes[:300]))


def prototypes(context: Context) -> GlocalCandidate:
    """The bag's largest exp(-γ d²/m²) for γ = 2 or 6, or its mean for γ = 6; m is the median distance."""
    scaler = context.preparation.scalers[:2][-1]  # a close second scaling adds more to the mix than the first
    count = int(np.clip(reference_budget(context.preparation.surveyed), _FEWEST, _MOST))
    points = scaler(singletons(context.instances(count)))
    context.plans(len(points))
    unit = median_distance(points) ** 2
    nearest, mean = View(scaler, Distances(points, "min")), View(scaler, MeanKernel(points, 6 / unit))
    sample = context.measured(nearest, len(points))
    variants = [Variant(replace(nearest, rate=gamma / unit, power=2), sample) for gamma in (2, 6)]
    return GlocalCandidate(context, *variants, Variant(mean, context.measured(mean, len(points))))
