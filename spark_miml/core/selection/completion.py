"""Fills in a bag's unknown labels from its known ones.

What a bag tells about its labels is already in their probabilities p. What is left, the residuals y - p,
is correlated between labels. Let C be the covariance of the held-out residuals, k the known labels and u
the unknown ones. The best linear guess at the unknown residuals is

    correction[u] = C[u,k] C[k,k]⁻¹ (y[k] - p[k]).

C is kept as F Fᵀ + diag(noise), with F of bounded rank, so thousands of labels stay cheap. A group's C is
a blend of the overall one and the group's own. How much noise is added, how much the groups count and how
far the correction is trusted are all chosen by hiding known labels of bags that C was not estimated from.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg
from scipy.special import expit, logit

from spark_miml.core.data.hashing import generator
from spark_miml.core.data.sampling import Sample
from spark_miml.core.glocal.linear import conjugate_gradients, plus_identity
from spark_miml.core.state import saved

_MAX_RANK = 160
_SHRINKAGES = (0.05, 0.2, 1.0, 5.0)  # noise added to each label, in units of the labels' mean variance
_GROUP_SHARES = (0.2, 0.5)
_FOLDS = 5
_ENOUGH_ENTRIES = 40_000  # of held-out rows, after which no further fold is tried
_PRIOR_ROWS = 5  # a pair of labels that few rows know together is drawn toward no covariance
_EDGE = 0.02  # keeps the logit of a corrected probability finite


@saved("labelCorrelations")
@dataclass(frozen=True)
class LabelCorrelations:
    """The correlations among what the bags leave unexplained of their labels, in the order of the labels."""

    factors: np.ndarray = field(repr=False)  # (1 + groups) × labels × rank: F overall, then in each group
    variances: np.ndarray = field(repr=False)  # (1 + groups) × labels: the diagonal of each covariance
    shrinkage: float = _SHRINKAGES[0]
    groupShare: float = 0.0  # of a group's own covariance in its blend with the overall one

    @property
    def overall(self) -> np.ndarray:
        """Labels × labels."""
        return self._correlations(-1)

    @property
    def byGroup(self) -> np.ndarray:
        """Groups × labels × labels, in the order of `summary.groupNames`."""
        return np.array([self._correlations(group) for group in range(len(self.factors) - 1)])

    def _correlations(self, group: int) -> np.ndarray:
        factor, noise = replace(self, shrinkage=0.0).covariance(group)
        covariance = factor @ factor.T + np.diag(noise)
        deviations = np.sqrt(np.diag(covariance))
        return covariance / np.outer(deviations, deviations)

    def covariance(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        """F and the noise of one group; for -1, the overall ones."""
        factor, variances, share = self.factors[0], self.variances[0], self.groupShare
        if group >= 0 and share:
            factor = np.hstack([(1 - share) ** 0.5 * factor, share**0.5 * self.factors[1 + group]])
            variances = (1 - share) * variances + share * self.variances[1 + group]
        unexplained = np.maximum(variances - np.einsum("ij,ij->i", factor, factor), 0)
        return factor, unexplained + self.shrinkage * variances.mean() + 1e-12

    def corrections(
        self, residuals: np.ndarray, known: np.ndarray, groups: np.ndarray, accuracy: float
    ) -> np.ndarray:
        out = np.zeros(residuals.shape)
        groups = groups if self.groupShare else np.full(len(groups), -1)
        for group in np.unique(groups):
            rows = groups == group
            out[rows] = _conditional_mean(*self.covariance(group), residuals[rows], known[rows], accuracy)
        return out


def _conditional_mean(
    factor: np.ndarray, noise: np.ndarray, residuals: np.ndarray, known: np.ndarray, accuracy: float
) -> np.ndarray:
    """By Woodbury's identity it is F z, where (I + Fᵀ P F) z = Fᵀ P residuals and P = diag(known / noise)."""
    precisions = known / noise
    typical = np.linalg.inv(plus_identity((factor.T / noise) @ factor / 2, 1))
    z = conjugate_gradients(
        lambda z: z + ((z @ factor.T) * precisions) @ factor,
        (residuals * precisions) @ factor,
        lambda r: r @ typical,
        reduction=accuracy,
        max_steps=500,
        by_row=True,
    )
    return z @ factor.T


@saved("completion")
@dataclass(frozen=True)
class Completion:
    correlations: LabelCorrelations
    trust: float  # 0 where known labels told nothing about hidden ones

    def __call__(self, logits: np.ndarray, y: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Probabilities; 0 or 1 where known. `y` is ±1, or 0 for unknown, and a group of -1 is none."""
        p = expit(logits)
        corrections = self.correlations.corrections((y > 0) - p, y != 0, groups, accuracy=1e-10)
        return np.where(y != 0, y > 0, expit(logits + self.trust * _logit_change(p, corrections)))


def _logit_change(p: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    before, after = (logit(_EDGE + (1 - 2 * _EDGE) * np.clip(each, 0, 1)) for each in (p, p + corrections))
    return after - before


def _estimate(
    residuals: np.ndarray, known: np.ndarray, weights: np.ndarray, members: np.ndarray
) -> LabelCorrelations:
    """`members` has a mask of rows for each covariance. A pair of labels uses the rows that know both."""
    count = residuals.shape[1]
    rank = min(count, _MAX_RANK)
    factors, variances = np.zeros((len(members), count, rank)), np.zeros((len(members), count))
    for at, rows in enumerate(members):
        r, k, w = residuals[rows] * known[rows], known[rows].astype(float), weights[rows]
        together = w.sum() if k.all() else (k.T * w) @ k
        covariance = (r.T * w) @ r / (together + _PRIOR_ROWS * weights.mean())
        values, vectors = linalg.eigh(covariance, subset_by_index=(count - rank, count - 1))
        factors[at], variances[at] = vectors * np.sqrt(np.maximum(values, 0)), np.diag(covariance)
    return LabelCorrelations(factors, variances)


def learn_completion(logits: np.ndarray, sample: Sample, group_count: int, seed: int) -> Completion:
    """From the sample's held-out logits. Its groups are numbered as in the summary."""
    p, known, truth = expit(logits), sample.known > 0, (1 + sample.targets) / 2
    residuals = truth - p
    members = np.array(
        [np.ones(len(sample), bool), *(sample.groups == group for group in range(group_count))]
    )

    # Each held-out row is tried twice: a random half of its labels is shown, and then the other half.
    shown, folds = generator(seed, 2).random(known.shape) < 0.5, np.arange(len(sample)) % _FOLDS
    used = min(_FOLDS, int(np.ceil(_FOLDS * _ENOUGH_ENTRIES / known.size)))
    trials = []
    for fold in range(used):
        rows = np.flatnonzero(folds == fold)[: max(100, _ENOUGH_ENTRIES // known.shape[1])]
        estimate = _estimate(residuals, known, sample.weights, members & (folds != fold))
        trials.append((estimate, np.tile(rows, 2), np.vstack([shown[rows], ~shown[rows]])))
    tried = np.concatenate([rows for _, rows, _ in trials])
    hidden_weights = sample.known[tried] * ~np.vstack([mask for _, _, mask in trials])

    def judge(shrinkage: float, share: float) -> tuple[float, float, float, float]:
        """The hidden entries' log loss, and the settings that reach it."""
        corrections = [
            replace(estimate, shrinkage=shrinkage, groupShare=share).corrections(
                residuals[rows], known[rows] & mask, sample.groups[rows], accuracy=1e-8
            )
            for estimate, rows, mask in trials
        ]
        hidden = hidden_weights > 0
        change = _logit_change(p[tried], np.vstack(corrections))[hidden]
        base, target, weights = logits[tried][hidden], truth[tried][hidden], hidden_weights[hidden]

        def loss(trust: float) -> float:
            moved = base + trust * change
            return weights @ (np.logaddexp(0, moved) - target * moved) / max(weights.sum(), 1e-300)

        trusts = np.arange(0, 3.01, 0.125)
        losses = np.array([loss(each) for each in trusts], np.float32)
        return float(losses.min()), share, shrinkage, float(trusts[losses.argmin()])

    best = min(judge(shrinkage, 0.0) for shrinkage in _SHRINKAGES)
    if group_count > 1:
        best = min(best, *(judge(best[2], share) for share in _GROUP_SHARES))
    _, share, shrinkage, trust = best
    estimate = _estimate(residuals, known, sample.weights, members)
    return Completion(replace(estimate, shrinkage=shrinkage, groupShare=share), trust)
