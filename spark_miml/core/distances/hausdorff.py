"""The three Hausdorff distances between bags.

With p(a) the Euclidean distance from a ∈ A to its nearest instance in B, and q(b) likewise:
`max` is the largest p or q, `min` the smallest, and `average` is (Σp + Σq) / (|A| + |B|).
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.distances.reference import Reference
from spark_miml.core.distances.twin import POOLING

DISTANCES = ("average", "max", "min")

_CELLS = 2**19  # distances between instances that `without_each` holds at a time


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
        owners, alone = reference.owners, bags.sizes == 1
        out = self._reference.matrix(singletons(bags.instances), "min")
        out[bags.offsets[:-1][alone]] = self(bags[np.flatnonzero(alone)])
        rows = self._instance_distances(bags, np.flatnonzero(~alone[bags.owners]))
        for start, size in zip(bags.offsets[:-1][~alone], bags.sizes[~alone], strict=True):
            pooled = out[start : start + size]
            _pool_others(pooling, pooled)
            if self.distance != "min":  # the smallest p is also the smallest q
                nearest, first, second = _two_nearest(islice(rows, size))
                pooling(pooled, pooling.reduceat(first, reference.offsets[:-1]), out=pooled)
                change = second - first if self.distance == "average" else second
                pooling.at(pooled.reshape(-1), nearest * np.intp(len(reference)) + owners, change)
            if self.distance == "average":
                pooled /= size - 1 + reference.sizes
        return out

    def _instance_distances(self, bags: Bags, instances: np.ndarray) -> Iterator[np.ndarray]:
        """For each of these instances, its distances to all instances of the reference."""
        columns = self._reference.instances
        step = 48 * max(1, _CELLS // 48 // len(columns.bags))  # whole tiles of the kernel
        for start in range(0, len(instances), step):
            yield from columns.matrix(singletons(bags.instances[instances[start : start + step]]), "min")


def _two_nearest(rows: Iterator[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: the row of its smallest value, that value, and the next smallest."""
    first = next(rows).copy()
    nearest, second = np.zeros(len(first), np.int32), np.full(len(first), np.inf)
    for i, row in enumerate(rows, 1):
        np.maximum(nearest, np.multiply(row < first, i, dtype=np.int32), out=nearest)
        np.minimum(second, np.maximum(first, row), out=second)
        np.minimum(first, row, out=first)
    return nearest, first, second


def _pool_others(pooling: np.ufunc, values: np.ndarray) -> None:
    """Make row i pool all rows but i. Nothing is subtracted from a total, which an outlier would swamp."""
    after = values.copy()
    for i in range(len(values) - 2, 0, -1):  # several times faster than `accumulate` along this axis
        pooling(after[i], after[i + 1], out=after[i])
    before, values[0] = values[0].copy(), after[1]
    for i in range(1, len(values) - 1):
        before, values[i] = pooling(before, values[i]), pooling(before, after[i + 1])
    values[-1] = before


def pair_cost(bags_size: float, width: float) -> float:
    """The work for one pair of bags of this size, in multiply-adds; the minima cost about 20 more."""
    return bags_size**2 * (width + 20)
