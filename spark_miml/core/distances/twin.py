"""The numpy twin of the C kernel, in float64, for processes that cannot load the library.

A tile of squared distances is one matrix product: ‖x - y‖² = ‖x‖² + ‖y‖² - 2 x·y. That form cancels where
x and y are far closer to each other than to the origin; those entries are computed again from differences.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from spark_miml.core.data.bags import Bags

POOLING: dict[str, np.ufunc] = {"average": np.add, "max": np.maximum, "min": np.minimum}
TILE = (256, 2048)  # the most instances on each side of one product
CANCELLED = 1e-5  # a squared distance below this share of ‖x‖² has lost too many digits


def manhattan(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return cdist(rows, columns, "cityblock")


@dataclass(frozen=True)
class _Piece:
    """Some slots of a panel: instances `rows`, and the same as one side of the product."""

    slots: slice
    rows: np.ndarray
    points: Any
    norms: np.ndarray


def _panels(bags: Bags, limit: int) -> Iterator[tuple[np.ndarray, int]]:
    """The positions of bags of one size, with that size: as many as hold `limit` instances, or one."""
    sizes = bags.sizes
    for size in np.unique(sizes):
        members, count = np.flatnonzero(sizes == size), max(1, limit // size)
        for start in range(0, len(members), count):
            yield members[start : start + count], size


def squared_norms(points: Any) -> np.ndarray:
    if sparse.issparse(points):
        return points.multiply(points).sum(axis=1)
    return np.einsum("ij,ij->i", points, points)


class Panels:
    """Reference bags in panels of equal size, stored slot by slot (every first instance, every second...).

    A minimum over each bag's instances then runs along long contiguous axes.
    """

    def __init__(self, bags: Bags, is_sparse: bool) -> None:
        self._bags, self._sparse = bags, is_sparse
        if is_sparse:
            self._used = np.unique(sparse.csr_array(bags.instances).indices)
        else:
            self._centre = np.median(bags.instances[:: 1 + len(bags.instances) // 100], axis=0)
        self._panels = [
            (members, size, list(self._pieces(bags, members, size, columns=True)))
            for members, size in _panels(bags, TILE[1])
        ]

    def matrix(self, bags: Bags, measure: str, gamma: float) -> np.ndarray:
        out = np.empty((len(bags), len(self._bags)))
        for members, size in _panels(bags, TILE[0]):
            # Only a panel of one large bag has several pieces. They are not kept, to bound the memory.
            whole = list(self._pieces(bags, members, size)) if size <= TILE[0] else None
            for others, other_size, columns in self._panels:
                shape = (size, len(members), other_size, len(others))
                tiles = (
                    (a.slots, b.slots, self._squared(bags, a, b))
                    for a in whole or self._pieces(bags, members, size)
                    for b in columns
                )
                out[np.ix_(members, others)] = (
                    _mean_gaussian(tiles, shape, gamma)
                    if measure == "gaussian"
                    else _hausdorff(tiles, shape, measure)
                )
        return out

    def _take(self, bags: Bags, rows: np.ndarray) -> Any:
        taken = bags.instances[rows].astype(np.float64, copy=False)
        return sparse.csr_array(taken) if self._sparse else taken

    def _pieces(self, bags: Bags, members: np.ndarray, size: int, columns: bool = False) -> Iterator[_Piece]:
        step = TILE[columns]
        for start in range(0, size, step):
            slots = slice(start, min(start + step, size))
            rows = (np.arange(slots.start, slots.stop)[:, None] + bags.offsets[members]).ravel()
            points = self._take(bags, rows) if self._sparse else self._take(bags, rows) - self._centre
            norms = squared_norms(points)
            # With (x, ‖x‖², 1) on one side and (-2y, 1, ‖y‖²) on the other, a product gives the whole sum.
            ends = np.column_stack([norms, np.ones(len(rows))][:: -1 if columns else 1])
            if self._sparse:
                points = self._compact(points)
                points = (-2 * points).T.tocsr() if columns else points
            else:
                points = np.hstack([-2 * points, ends]).T if columns else np.hstack([points, ends])
            yield _Piece(slots, rows, points, norms)

    def _compact(self, points: Any) -> Any:
        """Only the features that the reference uses, so that nothing costs by the width."""
        places = np.searchsorted(self._used, points.indices)
        data = points.data * np.isin(points.indices, self._used, kind="sort")
        return sparse.csr_array((data, places, points.indptr), shape=(points.shape[0], len(self._used) + 1))

    def _squared(self, bags: Bags, a: _Piece, b: _Piece) -> np.ndarray:
        tile = a.points @ b.points
        if self._sparse:
            tile = tile.toarray()
            tile += a.norms[:, None]
            tile += b.norms
        bound = CANCELLED * a.norms
        rows = np.flatnonzero(tile.min(axis=1) < bound)
        i, j = np.nonzero(tile[rows] < bound[rows, None])
        for start in range(0, len(i), 4096):
            left, right = rows[i[start : start + 4096]], j[start : start + 4096]
            differences = self._take(bags, a.rows[left]) - self._take(self._bags, b.rows[right])
            tile[left, right] = squared_norms(differences)
        return tile


Tiles = Iterator[tuple[slice, slice, np.ndarray]]


def _hausdorff(tiles: Tiles, shape: tuple[int, int, int, int], distance: str) -> np.ndarray:
    size, count, other_size, others = shape
    p, q = np.full((size, count, others), np.inf), np.full((count, other_size, others), np.inf)
    for rows, columns, tile in tiles:
        tile = tile.reshape(rows.stop - rows.start, count, -1, others)
        np.minimum(p[rows], tile.min(axis=2), out=p[rows])
        np.minimum(q[:, columns], tile.min(axis=0), out=q[:, columns])
    pooling = POOLING[distance]
    pooled = pooling(pooling.reduce(np.sqrt(p), axis=0), pooling.reduce(np.sqrt(q), axis=1))
    return pooled / (size + other_size) if distance == "average" else pooled


def _mean_gaussian(tiles: Tiles, shape: tuple[int, int, int, int], gamma: float) -> np.ndarray:
    size, count, other_size, others = shape
    total = np.zeros((count, others))
    for rows, _, tile in tiles:
        np.exp(np.multiply(tile, -gamma, out=tile), out=tile)
        total += tile.reshape(rows.stop - rows.start, count, -1, others).sum(axis=0).sum(axis=1)
    return total / (size * other_size)
