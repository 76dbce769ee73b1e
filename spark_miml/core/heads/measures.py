"""The measures that several views, and the explanations, share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix
from spark_miml.core.distances import SetKernel
from spark_miml.core.heads.view import BagShape, Distances, typical
from spark_miml.core.state import saved


@saved("mean")
@dataclass(frozen=True)
class Mean:
    """The bag's mean instance, which is sparse if the instances are."""

    width: int

    def cost(self, bag: BagShape) -> float:
        return bag.cost_against(1)

    def __call__(self, bags: Bags) -> Matrix:
        means = bags.means(bags.instances)
        return sparse.csr_array(means) if bags.is_sparse else means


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

    def among(self, references: np.ndarray) -> MeanKernel:
        return replace(self, prototypes=self.prototypes[references])

    def cost(self, bag: BagShape) -> float:
        return bag.cost_against(self.width)

    def __call__(self, bags: Bags) -> np.ndarray:
        return self._kernel(bags)


def median_distance(prototypes: Bags) -> float:
    return typical(Distances(prototypes[:300], "min")(prototypes[:300]))
