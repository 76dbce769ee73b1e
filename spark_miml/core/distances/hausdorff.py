"""The three Hausdorff distances between bags.

With p(a) the Euclidean distance from a ∈ A to its nearest instance in B, and q(b) likewise:
`max` is the largest p or q, `min` the smallest, and `average` is (Σp + Σq) / (|A| + |B|).
"""

import numpy as np

from spark_miml.core.data.bags import Bags, singletons, slices_within
from spark_miml.core.distances.reference import Reference
from spark_miml.core.distances.twin import POOLING

DISTANCES = ("average", "max", "min")

_CELLS = 2**20  # distances between instances that `without_each` holds at a time


class Hausdorff:
    """Distances from any bags to the `reference`. Safe to share between threads.

    Each is right to about a millionth of itself (1e-5 at worst), or with `float64` to float64's rounding.

    >>> hausdorff = Hausdorff(Bags.of([[[0.0], [1.0]]]), "max")
    >>> hausdorff(Bags.of([[[1.0], [5.0]]]))
    array([[4.]])
    >>> hausdorff.without_each(Bags.of([[[1.0], [5.0]]]))
    array([[5.],
           [1.]])
    """

    def __init__(self, reference: Bags, distance: str, float64: bool = False) -> None:
        self.distance = distance
        self._reference = Reference(reference, float64)

    def __call__(self, bags: Bags) -> np.ndarray:
        """The len(bags) × len(reference) matrix."""
        return self._reference.matrix(bags, self.distance)

    def without_each(self, bags: Bags) -> np.ndarray:
        """Instances × len(reference): the distances from each instance's bag once that instance has left it.

        A bag of one instance keeps it. No bag is measured again: removing instance i drops p(i), and turns
        q(b) into the distance from b to its second nearest instance wherever i was the nearest.
        """
        reference, pooling = self._reference.bags, POOLING[self.distance]
        owners = np.repeat(np.arange(len(reference)), reference.sizes)
        out = self._reference.matrix(singletons(bags.instances), "min")
        alone = bags.sizes == 1
        out[bags.offsets[:-1][alone]] = self(bags[np.flatnonzero(alone)])
        for bag in np.flatnonzero(~alone):
            start, stop = bags.offsets[bag : bag + 2]
            pooled = _pool_others(pooling, out[start:stop])
            if self.distance != "min":  # the smallest p is also the smallest q
                nearest, first, second = self._two_nearest(bags.instances[start:stop])
                pooling(pooled, pooling.reduceat(first, reference.offsets[:-1]), out=pooled)
                change = second - first if self.distance == "average" else second
                pooling.at(pooled.reshape(-1), nearest * len(reference) + owners, change)
            if self.distance == "average":
                pooled /= stop - start - 1 + reference.sizes
            out[start:stop] = pooled
        return out

    def _two_nearest(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each reference instance: which of `instances` is nearest, its distance, and the next one's."""
        columns = self._reference.instances
        count = len(columns.bags)
        nearest, (first, second) = np.zeros(count, np.intp), np.full((2, count), np.inf)
        for rows in slices_within(np.ones(instances.shape[0]), max(24, _CELLS / count)):
            for i, row in enumerate(columns.matrix(singletons(instances[rows]), "min"), rows.start):
                np.maximum(nearest, (row < first) * i, out=nearest)
                np.minimum(second, np.maximum(first, row), out=second)
                np.minimum(first, row, out=first)
        return nearest, first, second


def _pool_others(pooling: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Row i pools all rows but i. Nothing is subtracted from a total, which an outlier would swamp."""
    before, after = pooling.accumulate(values), pooling.accumulate(values[::-1])[::-1]
    return np.concatenate([after[1:2], pooling(before[:-2], after[2:]), before[-2:-1]])


def pair_cost(bags_size: float, width: int) -> float:
    """The work for one pair of bags of this size, in multiply-adds; the minima cost about 20 more."""
    return bags_size**2 * (width + 20)
