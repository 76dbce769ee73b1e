"""Closed-form leave-one-out fits of ridge regression on a labelled sample.

GLOCAL's scores are close to those of ridge regression with the same n·α, so these fits choose the
scaling and the ridge weight, and turn training scores into held-out ones for calibration. Copies of an
object are one weighted row, so they are left out together. A medoid takes its feature with it: no new
object lies at distance 0 from a medoid, and rows that do would make small weights look worse than they are.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.blocks import dense
from spark_miml.core.data.sampling import Sample
from spark_miml.core.metrics import MetricSums

_GRID = 10 ** np.arange(-4, 3.01, 0.25)  # n·α, for features with a mean squared norm of 1
_EXACT_WORK = 3e10  # Σ rows · rank² up to which each pattern of known labels gets a fit of its own
_EXACT_VALUES = 3e7  # and Σ rows · rank, which is kept in memory
_BATCHES = 20  # of rows, whose spread tells a gain in average precision from noise


@dataclass(frozen=True)
class _Fit:
    """Some labels on some rows, with the eigen-decomposition of those rows' weighted, centred kernel."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    share: float  # of these entries, the share that is known
    values: np.ndarray
    vectors: np.ndarray
    means: np.ndarray
    centred: np.ndarray  # rows × labels; 0 where unknown
    projected: np.ndarray
    medoids: np.ndarray  # positions in `rows`
    own: np.ndarray  # medoids × rank: each one's own feature, in the basis of `vectors`

    def residuals(self, ridge: float) -> np.ndarray:
        """Each entry's leave-one-out residual."""
        kept, hat, leverage = self._hat(ridge)
        # The Sherman-Morrison formula takes one feature out of the fit.
        missed = self.own * (1 - kept)
        at_row = np.einsum("ij,ij->i", missed, self.vectors[self.medoids])
        sway = at_row / (ridge / self.share - np.einsum("ij,ij->i", missed, self.own))
        hat[self.medoids] -= sway[:, None] * missed
        leverage[self.medoids] -= sway * at_row
        return self._left_out(hat, leverage)

    def optimism(self, ridge: float) -> np.ndarray:
        """Each entry's score in the fit, less its score when it is left out."""
        _, hat, leverage = self._hat(ridge)
        rest = self._rest(leverage)
        return self.residuals(ridge) - (rest / (rest + leverage))[:, None] * self._left_out(hat, leverage)

    def _hat(self, ridge: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The share kept of each direction, the map from `projected` to fitted values, and the leverages."""
        # Unknown entries in a shared fit count as the mean; dividing by the known share makes up for it.
        kept = self.values / (self.values + ridge / self.share)
        hat = self.vectors * kept
        leverage = np.einsum("ij,ij->i", hat, self.vectors) + self.weights / self.weights.sum()
        return kept, hat, np.minimum(leverage, 1 - 1e-9)

    def _rest(self, leverage: np.ndarray) -> np.ndarray:
        """Left out, an entry scores (fitted - leverage · centred) / rest."""
        return (1 - leverage) * self.share

    def _left_out(self, hat: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        rest = self._rest(leverage)
        residuals = hat @ self.projected
        residuals /= -(rest * np.sqrt(self.weights))[:, None]
        residuals += (1 + leverage / rest)[:, None] * self.centred
        return residuals


class LeaveOut:
    """Costs one eigen-decomposition of size min(rows, features), or one for each pattern of known labels."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._copies = sample.copies.astype(float)
        rows, width = sample.x.shape
        x = dense(sample.x) if width <= rows else sample.x
        self._own = _own_features(x)
        share = self._copies / self._copies.sum()
        if not sparse.issparse(x):
            x = x - x[0]  # so that constant features are exactly 0
            x -= share @ x
        self._x = x
        if width >= rows:
            self._kernel = _centred_kernel(dense(x @ x.T), share)
            spread = share @ np.diag(self._kernel)
        else:
            spread = share @ np.einsum("ij,ij->i", x, x)
        self._spread = spread if spread > 0 else 1.0

        varying = np.flatnonzero(sample.positives.any(axis=0) & (sample.positives < sample.known).any(axis=0))
        patterns: dict[bytes, list[int]] = {}
        for j in varying.tolist():
            patterns.setdefault(sample.known[:, j].tobytes(), []).append(j)
        counts = np.array([np.count_nonzero(sample.known[:, same[0]]) for same in patterns.values()], float)
        ranks = np.minimum(counts, width)
        if len(patterns) <= 1 or (counts @ ranks**2 <= _EXACT_WORK and counts @ ranks <= _EXACT_VALUES):
            self._fits = [self._fit(np.array(same), sample.known[:, same[0]]) for same in patterns.values()]
        else:
            self._fits = [self._fit(varying, sample.copies)]

    def _fit(self, labels: np.ndarray, weights: np.ndarray) -> _Fit:
        rows = np.flatnonzero(weights)
        weights = weights[rows].astype(float)
        share, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
        if self._x.shape[1] >= len(rows):
            if self._x.shape[1] >= self._x.shape[0]:
                kernel = self._kernel[np.ix_(rows, rows)]
            else:
                kernel = self._x[rows] @ self._x[rows].T
            values, vectors = np.linalg.eigh(_centred_kernel(kernel, share) * roots * roots.T)
        else:
            x = self._x[rows]
            x = (x - share @ x) * roots
            values, vectors = np.linalg.eigh(x.T @ x)
            vectors = x @ (vectors / np.sqrt(np.maximum(values, 1e-300)))
        real = values > max(values[-1], 0) * 1e-13
        values, vectors = values[real] / self._spread, vectors[:, real]

        known = self._sample.known[np.ix_(rows, labels)]
        totals = 2.0 * self._sample.positives[np.ix_(rows, labels)] - known
        means = totals.sum(axis=0) / known.sum(axis=0)
        centred = (totals - known * means) / weights[:, None]
        known_share, projected = known.mean() / weights.mean(), vectors.T @ (centred * roots)
        medoids = np.flatnonzero(self._own[rows] >= 0)
        own = dense(self._x[np.ix_(rows, self._own[rows[medoids]])])
        own = ((own - share @ own) * roots).T @ vectors / np.sqrt(self._spread)
        return _Fit(
            rows, labels, weights, known_share, values, vectors, means, centred, projected, medoids, own
        )

    def errors(self) -> dict[float, float]:
        """For each candidate n·α, the mean squared leave-one-out error of the known ±1 labels."""
        # Repeating the data multiplies the best n·α by as much.
        ridges = _GRID * self._copies.mean()
        sums = np.zeros(len(ridges))
        for fit in self._fits:
            known = self._sample.known[np.ix_(fit.rows, fit.labels)].astype(float)
            for i, ridge in enumerate(ridges):
                residuals = fit.residuals(ridge)
                sums[i] += np.einsum("ij,ij,ij", known, residuals, residuals)
        return dict(zip(ridges.tolist(), (sums / self._sample.known.sum()).tolist(), strict=True))

    def best_ridge(self, errors: dict[float, float]) -> float:
        """The n·α with the lowest error (the largest, on a tie), unless another ranks labels clearly better.

        With many rare labels, squared error is lowest at a weight that buries the scores under the labels'
        frequencies. Average precision shows that, but is too noisy to choose by where the two nearly agree.
        """
        ridges, lowest = list(errors), min(errors.values())
        start = best = max(i for i, ridge in enumerate(ridges) if errors[ridge] <= lowest * (1 + 1e-9))
        signs = np.sign(2 * self._sample.positives - self._sample.known).astype(np.int8)
        ranked = np.flatnonzero((signs > 0).any(axis=1) & (signs < 0).any(axis=1))
        if len(ranked) < _BATCHES:
            return ridges[start]

        @cache
        def precisions(i: int) -> np.ndarray:
            scores = self._held_out_scores(ridges[i]).astype(np.float32)  # so that rounding breaks no tie
            batches = np.array_split(ranked, _BATCHES)
            sums = (MetricSums.of(signs[rows], scores[rows], scores[rows] > 0) for rows in batches)
            return np.array([each.metrics()["averagePrecision"] for each in sums])

        for step in (-2, 2):
            while 0 <= best + step < len(ridges) and precisions(best + step).mean() > precisions(best).mean():
                best += step
        gains = precisions(best) - precisions(start)
        return ridges[best if gains.mean() > 3 * gains.std(ddof=1) / np.sqrt(_BATCHES) else start]

    def _held_out_scores(self, ridge: float) -> np.ndarray:
        scores = np.tile(np.where(self._sample.positives.any(axis=0), 1.0, -1.0), (len(self._sample), 1))
        for fit in self._fits:
            scores[np.ix_(fit.rows, fit.labels)] = fit.means + fit.centred - fit.residuals(ridge)
        return scores

    def optimism(self, ridge: float) -> np.ndarray:
        """Rows × labels: how much higher a row scores when it is in the fit than when it is left out."""
        out = np.zeros(self._sample.known.shape)
        for fit in self._fits:
            out[np.ix_(fit.rows, fit.labels)] = fit.optimism(ridge)
        return out * (self._sample.known > 0)


def _own_features(x: Any) -> np.ndarray:
    """For each row, the feature that is the distance to that very row, or -1.

    They are known by their symmetry round a diagonal of zeros, so that `Glocal` finds them too.
    """
    own = np.full(x.shape[0], -1)
    if not sparse.issparse(x):
        zero = x == 0
        zero &= zero.sum(axis=0) == 1
        rows, features = np.nonzero(zero & (zero.sum(axis=1) == 1)[:, None])
        between = x[np.ix_(rows, features)]
        if len(rows) > 2 and np.allclose(between, between.T, rtol=0, atol=1e-5 * between.max()):
            own[rows] = features
    return own


def _centred_kernel(kernel: np.ndarray, share: np.ndarray) -> np.ndarray:
    means = kernel @ share
    return kernel - means - means[:, None] + share @ means
