"""The mean Gaussian kernel between bags: k(A, B) = Σ_a Σ_b exp(-γ‖a - b‖²) / (|A| |B|).

On bags of one instance it is the plain Gaussian kernel, so it serves vectors too.
"""

from functools import partial

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Workers
from spark_miml.core.distances.pairwise import pairwise_matrix
from spark_miml.core.distances.tiles import Panel, Reference, TileShape


class SetKernel:
    """The kernel from any bags to a fixed set. Beside the result it needs one tile of memory."""

    def __init__(self, bags: Bags, gamma: float, tile: TileShape | None = None) -> None:
        self.gamma = gamma
        self.reference = Reference(bags, tile)

    def __call__(self, bags: Bags) -> np.ndarray:
        """The len(bags) × len(reference) matrix."""
        return self.reference.matrix(bags, self._mean)

    def _mean(self, a: Panel, b: Panel, buffer: np.ndarray) -> np.ndarray:
        count = len(a.sizes)
        sums = None
        for _, columns, tile in self.reference.products(a, b, buffer):
            np.maximum(tile, 0.0, out=tile)
            np.exp(np.multiply(tile, -self.gamma, out=tile), out=tile)
            if a.slots == b.slots == 1:
                return tile
            if sums is None:
                sums = np.zeros((count, len(b.points)))
            if a.real is not None:  # only a panel of several bags is padded, and that is a single tile
                tile *= a.real.reshape(-1, 1)
            sums[:, columns] += tile.reshape(-1, count, tile.shape[1]).sum(axis=0)
        assert sums is not None
        by_slot = b.by_slot(sums)
        return (by_slot if b.real is None else by_slot * b.real).sum(axis=1) / np.outer(a.sizes, b.sizes)


def kernel_matrix(workers: Workers, bags: Bags, gamma: float) -> np.ndarray:
    """The kernel among `bags`, in the float32 that libsvm rounds it to anyway."""
    return pairwise_matrix(workers, partial(SetKernel, gamma=gamma), bags, dtype=np.float32)


def usual_gamma(vectors: np.ndarray) -> float:
    """1 / the total variance, so that two typical vectors have a kernel near e⁻², whatever their unit."""
    variance = float((vectors - vectors[0]).var(axis=0).sum())
    return 1 / variance if variance > 1e-300 else 1.0
