"""The k nearest bags, exactly, from one bounded block of distances at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.distances.hausdorff import Hausdorff

_BLOCK_BAGS = 2000  # on each side
_BLOCK_VALUES = 2**22  # of the bags that are laid out together


@dataclass(frozen=True)
class Nearest:
    """For each query, its nearest bags so far: `k` of them, or all that were seen.

    Rows ascend by distance and then by name, so the order of searching and merging does not matter.
    """

    k: int
    names: np.ndarray  # queries × neighbours: positions, or ids of any type that sorts
    distances: np.ndarray

    def merge(self, other: Nearest) -> Nearest:
        """The nearest of both, which must have seen different bags."""
        rows, columns = np.indices(other.names.shape).reshape(2, -1)
        return self._with(rows, other.names[rows, columns], other.distances.ravel(), other.names.shape[1])

    def including(self, names: np.ndarray, distances: np.ndarray) -> Nearest:
        """With some more bags, given the queries × len(names) distances to them."""
        if self.names.shape[1] == self.k:
            bounds = self.distances[:, -1]
        else:
            last = min(self.k, len(names)) - 1
            bounds = np.partition(distances, last)[:, last]
        rows, columns = np.divmod(np.flatnonzero(distances <= bounds[:, None]), len(names))
        return self._with(rows, names[columns], distances[rows, columns], len(names))

    def without(self, own: np.ndarray) -> Nearest:
        """One neighbour fewer: not the query itself, whose name is in `own`, or else not the farthest."""
        kept = self.names != own[:, None]
        kept[kept.all(axis=1), -1] = False
        shape = (len(kept), kept.shape[1] - 1)
        return Nearest(self.k - 1, self.names[kept].reshape(shape), self.distances[kept].reshape(shape))

    def _with(self, rows: np.ndarray, names: np.ndarray, distances: np.ndarray, seen: int) -> Nearest:
        """With candidates, one for each entry of `rows`, that were chosen among `seen` new bags."""
        queries, held = self.names.shape
        rows = np.concatenate([np.repeat(np.arange(queries), held), rows])
        names = np.concatenate([self.names.ravel(), names])
        distances = np.concatenate([self.distances.ravel(), distances])
        order = np.argsort(distances)  # two sorts are several times faster than one lexsort
        order = order[np.argsort(rows[order].astype(np.min_scalar_type(queries)), kind="stable")]
        # Comparing names is slow if they are text, so only those in a tie are ranked.
        equal = (np.diff(distances[order]) == 0) & (np.diff(rows[order]) == 0)
        places = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
        tied = order[places]
        ranks = np.unique(names[tied], return_inverse=True)[1]
        order[places] = tied[np.lexsort([ranks, distances[tied], rows[tied]])]
        starts = np.searchsorted(rows[order], np.arange(queries))
        best = order[starts[:, None] + np.arange(min(self.k, held + seen))]
        return Nearest(self.k, names[best], distances[best])


def nearest(
    queries: Bags, pieces: Iterable[tuple[np.ndarray, Bags]], k: int, distance: str
) -> Nearest | None:
    """Each query's k nearest among the bags of all pieces, which come with their names. None without bags.

    >>> queries, bags = Bags.of([[[2.0]]]), Bags.of([[[0.0]], [[3.0]], [[1.0]]])
    >>> nearest(queries, [(np.array(["a", "c", "b"]), bags)], 2, "average").names.tolist()
    [['b', 'c']]
    """
    blocks = list(slices_within(np.ones(len(queries)), _BLOCK_BAGS))
    found: dict[int, Nearest] = {}
    for names, bags in pieces:
        for columns in slices_within(np.maximum(bags.stored_values / _BLOCK_VALUES, 1 / _BLOCK_BAGS), 1):
            hausdorff = Hausdorff(bags[columns], distance)
            for i, rows in enumerate(blocks):
                shape = (rows.stop - rows.start, 0)
                so_far = found.get(i) or Nearest(k, np.empty(shape, names.dtype), np.empty(shape))
                found[i] = so_far.including(names[columns], hausdorff(queries[rows]))
    if not found:
        return None
    parts = found.values()
    return Nearest(
        k, np.vstack([each.names for each in parts]), np.vstack([each.distances for each in parts])
    )
