"""Held-out scores of ridge regression on a labelled sample, and the ridge weight that they choose.

GLOCAL's scores are close to those of ridge regression with the same n·α, called `ridge` here. So these fits
choose the scaling, the views and the ridge weight, and give GLOCAL its held-out scores.
"""

from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.blocks import dense
from spark_miml.core.data.sampling import Sample
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.metrics import row_precisions
from spark_miml.core.validation.ridge import RidgeByFold, RidgeFit

_GRID = 10 ** np.arange(-4, 3.01, 0.5)  # n·α, for features with a mean squared norm of 1
_UNJUDGED_RIDGE = 0.1  # where no bag can be held out: it shrinks the fit of a lone bag by a tenth
_EXACT_WORK = 3e10  # Σ rows · rank² up to which each pattern of known labels gets a fit of its own
_EXACT_VALUES = 3e7  # and Σ rows · rank, which is kept in memory
_FOLDS = 3  # where they are no partition, and there is no closed form
_JUDGED_LABELS = 128  # of one fit; the error of so many stands for that of all


class LeaveOut:
    """Costs one eigen-decomposition of size min(rows, features), or one for each pattern of known labels.

    `sample.x` holds the features. If they compare a bag with other bags, `feature_keys` has those bags' keys.
    """

    def __init__(self, sample: Sample, folds: Folds, feature_keys: np.ndarray | None = None) -> None:
        self._sample, self._judged, self._folds = sample, folds.judged_only(sample), folds
        self._feature_keys = sample.keys[:0] if feature_keys is None else feature_keys
        rows, width = sample.x.shape
        x, shares = dense(sample.x) if width <= rows else sample.x, sample.shares
        if not sparse.issparse(x):
            x = x - x[0]  # so that constant features are exactly 0
            x -= shares @ x
        kernel = _centred_kernel(dense(x @ x.T), shares) if width >= rows else None
        spread = shares @ (np.einsum("ij,ij->i", x, x) if kernel is None else np.diag(kernel))
        self._spread = spread if spread > 0 else 1.0

        varying = np.flatnonzero(sample.positives.any(axis=0) & sample.negatives.any(axis=0))
        patterns: dict[bytes, list[int]] = {}
        for j in varying.tolist():
            patterns.setdefault(sample.known[:, j].tobytes(), []).append(j)
        counts = np.array([np.count_nonzero(sample.known[:, same[0]]) for same in patterns.values()], float)
        ranks = np.minimum(counts, width)
        if len(patterns) <= 1 or (counts @ ranks**2 <= _EXACT_WORK and counts @ ranks <= _EXACT_VALUES):
            shared = [(np.array(same), sample.known[:, same[0]]) for same in patterns.values()]
        else:
            shared = [(varying, sample.weights)]
        self._fits = [self._fit(x, kernel, labels, weights) for labels, weights in shared]
        self._scores: dict[float, np.ndarray] = {}

    def _fit(
        self, x: Any, kernel: np.ndarray | None, labels: np.ndarray, weights: np.ndarray
    ) -> RidgeFit | RidgeByFold:
        rows = np.flatnonzero(weights)
        x, weights = x[rows], weights[rows]
        shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
        _, owners, columns = np.intersect1d(self._sample.keys[rows], self._feature_keys, return_indices=True)
        if x.shape[1] >= len(rows):
            kernel = x @ x.T if kernel is None else kernel[np.ix_(rows, rows)]
            values, vectors = _positive_part(_centred_kernel(kernel, shares) * roots * roots.T)
            own = dense(x[:, columns])
            own = ((own - shares @ own) * roots).T @ vectors
        else:
            weighted = (x - shares @ x) * roots
            values, right = _positive_part(weighted.T @ weighted)
            vectors, own = weighted @ (right / np.sqrt(values)), right[columns] * np.sqrt(values)
        values, own = values / self._spread, own / np.sqrt(self._spread)

        known = self._sample.known[np.ix_(rows, labels)]
        totals = (self._sample.positives - self._sample.negatives)[np.ix_(rows, labels)]
        means = totals.sum(axis=0) / known.sum(axis=0)
        centred = (totals - known * means) / weights[:, None]
        known_share, projected = known.mean() / weights.mean(), vectors.T @ (centred * roots)
        if not self._folds.is_partition:
            features = vectors * np.sqrt(values) / roots
            masks = (mask[rows] for mask in self._folds.masks(self._sample, _FOLDS))
            return RidgeByFold.of(rows, labels, means, centred, known_share, features, weights, *masks)
        units = np.unique(self._folds.units(self._sample)[rows], return_inverse=True)[1]
        return RidgeFit(
            rows, labels, weights, units, known_share, values, vectors, means, centred, projected, own,
            units[owners],
        )  # fmt: skip

    @cached_property
    def errors(self) -> dict[float, float]:
        """For each candidate n·α, the mean squared held-out error of the known ±1 labels."""
        # Repeating the data multiplies the best n·α by as much.
        ridges = _GRID * self._sample.weights.mean()
        sums = np.zeros(len(ridges))
        for whole in self._fits:
            fit = whole.every(-(-len(whole.labels) // _JUDGED_LABELS))
            known = self._judged.known[np.ix_(fit.rows, fit.labels)] * (len(whole.labels) / len(fit.labels))
            sums += np.einsum("ij,rij->r", known, (fit.centred - fit.held_out(ridges)) ** 2)
        return dict(zip(ridges.tolist(), (sums / self._judged.known.sum()).tolist(), strict=True))

    @property
    def lowest_error(self) -> float:
        return min(self.errors.values())

    @cached_property
    def best_ridge(self) -> float:
        """The n·α with the lowest error (the largest, on a tie), unless another ranks labels clearly better.

        With many rare labels, squared error is lowest at a weight that buries the scores under the labels'
        frequencies. Average precision shows that, but is too noisy to choose by where the two nearly agree.
        """
        if not self._folds.can_judge:
            return _UNJUDGED_RIDGE * self._sample.weights.mean()
        ridges, lowest, sample = list(self.errors), self.lowest_error, self._judged
        start = best = max(i for i, ridge in enumerate(ridges) if self.errors[ridge] <= lowest * (1 + 1e-9))

        @cache
        def precisions(i: int) -> np.ndarray:
            return sample.weights * row_precisions(sample.signs, self.scores(ridges[i]))

        for step in (-1, 1):
            while 0 <= best + step < len(ridges) and precisions(best + step).sum() > precisions(best).sum():
                best += step
        return ridges[
            best if self._folds.is_clear_gain(sample, precisions(best) - precisions(start)) else start
        ]

    def scores(self, ridge: float) -> np.ndarray:
        """Rows × labels: the held-out scores. Only those of known entries mean something.

        Each fit's intercept leans away from the labels that it has not seen. Left in, that would rank every
        positive below every negative where the features tell nothing.
        """
        if ridge not in self._scores:
            scores = np.tile(np.where(self._sample.positives.any(axis=0), 1.0, -1.0), (len(self._sample), 1))
            for fit in self._fits:
                scores[np.ix_(fit.rows, fit.labels)] = (
                    fit.means + fit.held_out(np.array([ridge]))[0] - fit.intercept_shifts()
                )
            self._scores[ridge] = scores
        return self._scores[ridge]


def _positive_part(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues that are more than rounding, and their vectors."""
    values, vectors = np.linalg.eigh(gram)
    first = np.searchsorted(values, max(values[-1], 0) * 1e-13, side="right")
    return values[first:], vectors[:, first:]


def _centred_kernel(kernel: np.ndarray, shares: np.ndarray) -> np.ndarray:
    means = kernel @ shares
    return kernel - means - means[:, None] + shares @ means
