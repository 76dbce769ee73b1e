"""The three Hausdorff distances between bags.

With p(a) the Euclidean distance from a ∈ A to its nearest instance in B, and q(b) likewise:
`max` is the largest p or q, `min` the smallest, and `average` is (Σp + Σq) / (|A| + |B|).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.distances.tiles import Panel, Reference, TileShape

DISTANCES = ("average", "max", "min")


def root(squared: np.ndarray) -> np.ndarray:
    """Distances from a product's squared distances, in place."""
    return np.sqrt(squared.clip(0, np.inf, out=squared), out=squared)  # clip is faster than maximum


def pool(distance: str, values: np.ndarray, axis: int) -> np.ndarray:
    """Reduce some p or q over `axis`: their sum, maximum or minimum."""
    return POOLING[distance].reduce(values, axis=axis)


def join(distance: str, pooled_p: np.ndarray, pooled_q: np.ndarray, count: Any) -> np.ndarray:
    """The distance from both sides' pooled values; `count` is |A| + |B|."""
    both = POOLING[distance](pooled_p, pooled_q)
    return both / count if distance == "average" else both


POOLING: dict[str, np.ufunc] = {"average": np.add, "max": np.maximum, "min": np.minimum}


class Hausdorff:
    """Distances from any bags to a fixed set. Beside the result it needs one tile of memory."""

    def __init__(self, bags: Bags, distance: str, tile: TileShape | None = None) -> None:
        self.distance = distance
        self.reference = Reference(bags, tile)

    def __call__(self, bags: Bags) -> np.ndarray:
        """The len(bags) × len(reference) matrix."""
        if self.distance == "average":
            return self.reference.matrix(bags, self._average)
        return root(self.reference.matrix(bags, self._squared_extreme))

    def _nearest(self, a: Panel, b: Panel, buffer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Squared p as a.slots × a.bags × b.bags, and squared q as a.bags × b.slots × b.bags."""
        count = len(a.sizes)
        p: Any = None
        q: Any = None
        for rows, columns, tile in self.reference.products(a, b, buffer):
            tile_p = np.minimum.reduce(b.by_slot(tile), axis=1)
            tile_q = np.minimum.reduce(tile.reshape(-1, count, tile.shape[1]), axis=0)
            if tile.shape == (len(a.points), len(b.points)):
                p, q = tile_p, tile_q
                break
            if p is None:
                p, q = np.full((len(a.points), len(b.sizes)), np.inf), np.full((count, len(b.points)), np.inf)
            np.minimum(p[rows], tile_p, out=p[rows])
            np.minimum(q[:, columns], tile_q, out=q[:, columns])
        return p.reshape(a.slots, count, -1), b.by_slot(q)

    def _squared_extreme(self, a: Panel, b: Panel, buffer: np.ndarray) -> np.ndarray:
        p, q = self._nearest(a, b, buffer)
        return join(self.distance, pool(self.distance, p, 0), pool(self.distance, q, 1), None)

    def _average(self, a: Panel, b: Panel, buffer: np.ndarray) -> np.ndarray:
        p, q = map(root, self._nearest(a, b, buffer))
        if a.real is not None:
            p *= a.real[:, :, None]
        if b.real is not None:
            q *= b.real
        return join("average", pool("average", p, 0), pool("average", q, 1), a.sizes[:, None] + b.sizes)


def pair_cost(bags_size: float, width: int) -> float:
    """The work for one pair of bags of this size, in multiply-adds; the minima cost about 20 more."""
    return bags_size**2 * (width + 20)
