"""k-medoids on a distance matrix by eager swaps (FasterPAM; Schubert and Rousseeuw 2021)."""

import numpy as np

from spark_miml.core.data.blocks import row_slices
from spark_miml.core.data.hashing import generator

_MAX_SWEEPS = 30


class _Assignment:
    """Medoids, with each point's nearest and second nearest of them."""

    def __init__(self, distances: np.ndarray, weights: np.ndarray, medoids: np.ndarray) -> None:
        self.distances, self.weights, self.medoids = distances, weights, medoids
        self.to_medoids = distances.take(medoids, axis=1)  # a copy, whose rows are quick to read
        n = len(distances)
        self.nearest, self.runner_up = np.empty(n, np.int64), np.empty(n, np.int64)
        self.first, self.second = np.empty(n), np.empty(n)
        self._reassign(np.arange(n))

    @property
    def cost(self) -> float:
        return float(self.weights @ self.first)

    def _reassign(self, changed: np.ndarray) -> None:
        for rows in row_slices(len(changed), len(self.medoids)):
            points = changed[rows]
            to_medoids = self.to_medoids[points]
            each = np.arange(len(points))
            for which, distance in ((self.nearest, self.first), (self.runner_up, self.second)):
                best = to_medoids.argmin(axis=1)
                which[points], distance[points] = best, to_medoids[each, best]
                to_medoids[each, best] = np.inf
        # What the cost would rise by if a medoid left and none came.
        self.loss = np.bincount(self.nearest, self.weights * (self.second - self.first), len(self.medoids))

    def try_swap(self, candidate: int, least_gain: float) -> bool:
        """Put the candidate in the place of the medoid for which that gains most, if it gains."""
        close = np.flatnonzero(self.distances[candidate] < self.second)  # no other point would notice it
        new, first, weights = self.distances[candidate, close], self.first[close], self.weights[close]
        gain_anyway = weights @ np.maximum(first - new, 0)
        loss_spared = weights * (self.second[close] - np.maximum(first, new))
        loss = self.loss - np.bincount(self.nearest[close], loss_spared, len(self.medoids))
        leaving = loss.argmin()
        if gain_anyway - loss[leaving] <= least_gain:
            return False
        self.medoids[leaving], self.to_medoids[:, leaving] = candidate, self.distances[candidate]
        changed = (self.nearest == leaving) | (self.runner_up == leaving)
        changed[close] = True
        self._reassign(np.flatnonzero(changed))
        return True

    def improve(self) -> None:
        n = len(self.distances)
        least_gain = 1e-9 * self.cost / n
        is_medoid = set(self.medoids.tolist())
        since_swap = 0
        for step in range(_MAX_SWEEPS * n):
            since_swap += 1
            if step % n not in is_medoid and self.try_swap(step % n, least_gain):
                is_medoid, since_swap = set(self.medoids.tolist()), 0
            if since_swap >= n:
                return


def fasterpam(distances: np.ndarray, weights: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The ascending positions of `count` points that minimise Σ weight · distance to the nearest of them.

    `distances` is symmetric and float32: rounding noise is gone, and sums in float64 are exact.
    """
    n = len(distances)
    if count >= n:
        return np.arange(n)
    weights = weights.astype(float)
    if count == 1:
        return np.array([np.argmin([row @ weights for row in distances])])
    # With few medoids the local optima differ by a few percent; with many they average out.
    starts = 4 if count <= 200 and n <= 4000 else 1
    best = None
    for start in range(starts):
        clustering = _Assignment(distances, weights, generator(seed, start).permutation(n)[:count])
        clustering.improve()
        if best is None or clustering.cost < best.cost:
            best = clustering
    assert best
    return np.sort(best.medoids)


def nearest(distances: np.ndarray) -> np.ndarray:
    """Each row's nearest column. Distances that agree to float32 tie, and the first wins."""
    return distances.astype(np.float32).argmin(axis=1)
