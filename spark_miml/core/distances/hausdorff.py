"""The three Hausdorff distances between bags.

With p(a) the Euclidean distance from a ∈ A to its nearest instance in B, and q(b) likewise:
`max` is the largest p or q, `min` the smallest, and `average` is (Σp + Σq) / (|A| + |B|).
"""

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.distances.reference import Reference

DISTANCES = ("average", "max", "min")


class Hausdorff:
    """Distances from any bags to the `reference`. Safe to share between threads.

    Each is right to about a millionth of itself (1e-5 at worst), or with `float64` to float64's rounding.

    >>> hausdorff = Hausdorff(Bags.of([[[0.0], [1.0]]]), "max")
    >>> hausdorff(Bags.of([[[1.0], [5.0]]]))
    array([[4.]])
    """

    def __init__(self, reference: Bags, distance: str, float64: bool = False) -> None:
        self.distance = distance
        self._reference = Reference(reference, float64)

    def __call__(self, bags: Bags) -> np.ndarray:
        """The len(bags) × len(reference) matrix."""
        return self._reference.matrix(bags, self.distance)


def pair_cost(bags_size: float, width: float) -> float:
    """The work for one pair of bags of this size, in multiply-adds; the minima cost about 20 more."""
    return bags_size**2 * (width + 20)
