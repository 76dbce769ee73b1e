"""Fills in a bag's unknown labels from its known ones.

What a bag tells about its labels is already in their scores s. What is left, the residuals y - s, is
correlated between labels. Let C be the covariance of the held-out residuals, k the known labels and u the
unknown ones. The best linear guess at the unknown residuals is

    correction[u] = C[u,k] C[k,k]⁻¹ (y[k] - s[k]).

C is kept as F Fᵀ + diag(noise), with F of bounded rank, so thousands of labels stay cheap. A group's C is
a blend of the overall one and the group's own. How much noise is added, how much the groups count and how
far the correction moves a logit are all chosen by hiding known labels of bags that C was not estimated from.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy import linalg
from scipy.special import expit, log_expit, logit

from spark_miml.core.data.hashing import generator
from spark_miml.core.data.sampling import Sample
from spark_miml.core.numerics.linear import conjugate_gradients, plus_identity
from spark_miml.core.numerics.losses import LOG_LOSS, non_negative_fit
from spark_miml.core.outputs.calibration import Calibration
from spark_miml.core.state import saved
from spark_miml.core.validation.folds import Folds

_MAX_RANK = 160
_SHRINKAGES = (0.05, 0.2, 1.0, 5.0)  # noise added to each label, in units of the labels' mean variance
_GROUP_SHARES = (0.0, 0.2, 0.5)
_FOLDS = 5
_ENOUGH_ENTRIES = 40_000  # of held-out rows, after which no further fold is tried
_PRIOR_ROWS = 5  # a pair of labels that few rows know together is drawn toward no covariance
_TRUST_PENALTY = 4.0  # against the log loss summed over the hidden entries
# Saved models' completed probabilities depend on these two.
_NO_LABEL = 0.02  # the least chance that a bag without any label is given
_EDGE = 0.1  # keeps the logit of a corrected probability finite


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

    def among(self, labels: np.ndarray) -> LabelCorrelations:
        """Those of the labels at these positions, in that order."""
        return replace(self, factors=self.factors[:, labels], variances=self.variances[:, labels])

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

    def corrections(self, residuals: np.ndarray, known: np.ndarray, groups: np.ndarray) -> np.ndarray:
        out = np.zeros(residuals.shape)
        groups = groups if self.groupShare else np.full(len(groups), -1)
        for group in np.unique(groups):
            rows = groups == group
            out[rows] = _conditional_mean(*self.covariance(group), residuals[rows], known[rows])
        return out


def _conditional_mean(
    factor: np.ndarray, noise: np.ndarray, residuals: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """By Woodbury's identity it is F z, where (I + Fᵀ P F) z = Fᵀ P residuals and P = diag(known / noise)."""
    precisions = known / noise
    typical = np.linalg.inv(plus_identity((factor.T / noise) @ factor / 2, 1))
    z = conjugate_gradients(
        lambda z: z + ((z @ factor.T) * precisions) @ factor,
        (residuals * precisions) @ factor,
        lambda r: r @ typical,
        reduction=1e-10,
        max_steps=500,
        by_row=True,
    )
    return z @ factor.T


@saved("completion")
@dataclass(frozen=True)
class Completion:
    correlations: LabelCorrelations
    trust: np.ndarray  # the weight of each of `_evidence`'s terms; 0 where it told nothing

    def __call__(
        self, scores: np.ndarray, calibration: Calibration, y: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """Probabilities; 0 or 1 where known. `y` is ±1, or 0 for unknown, and a group of -1 is none."""
        change = np.tensordot(self.trust, _evidence(self.correlations, scores, calibration, y, groups), 1)
        return np.where(y != 0, y > 0, expit(calibration.logits(scores) + change))


def _evidence(
    correlations: LabelCorrelations,
    scores: np.ndarray,
    calibration: Calibration,
    y: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """3 × bags × labels: three guesses at how the known labels change a logit, all 0 where none is known."""
    corrections = correlations.corrections(y - scores, y != 0, groups)
    logits = calibration.logits(scores)
    # The correction as a change of score, and as one of probability, which suits rare labels better.
    by_score = calibration.slopes * corrections
    before, after = (np.clip(expit(logits) + each, 0, 1) for each in (0, corrections / 2))
    by_probability = logit(_EDGE + (1 - 2 * _EDGE) * after) - logit(_EDGE + (1 - 2 * _EDGE) * before)

    # Where bags tend to have some label, the unknown ones must supply it if no known one does.
    def log_any(among: np.ndarray) -> np.ndarray:
        return np.log(1 + _NO_LABEL - np.exp((log_expit(-logits) * among).sum(axis=1, keepdims=True)))

    by_count = log_any(np.ones(y.shape)) - np.where((y > 0).any(axis=1, keepdims=True), 0, log_any(y == 0))
    return np.array(np.broadcast_arrays(by_score, by_probability, by_count))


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


def learn_completion(
    scores: np.ndarray, calibration: Calibration, sample: Sample, group_count: int, folds: Folds
) -> Completion:
    """From the sample's held-out scores. Its groups are numbered as in the summary."""
    known, targets = sample.known > 0, sample.targets
    residuals = targets - scores
    members = np.array(
        [np.ones(len(sample), bool), *(sample.groups == group for group in range(group_count))]
    )

    # Each held-out row is tried twice: a random half of its labels is shown, and then the other half.
    shown, numbers = generator(folds.seed, 2).random(known.shape) < 0.5, folds.numbers(sample, _FOLDS)
    used = min(_FOLDS, int(np.ceil(_FOLDS * _ENOUGH_ENTRIES / known.size)))
    trials = []
    for fold in range(used):
        rows = np.flatnonzero(numbers == fold)[: max(100, _ENOUGH_ENTRIES // known.shape[1])]
        estimate = _estimate(residuals, known, sample.weights, members & (numbers != fold))
        trials.append((estimate, np.tile(rows, 2), np.vstack([shown[rows], ~shown[rows]])))
    tried = np.concatenate([rows for _, rows, _ in trials])
    weights = sample.known[tried] * ~np.vstack([mask for _, _, mask in trials])
    hidden, total = weights > 0, max(weights.sum(), sample.weights.mean())
    logits, truth = calibration.logits(scores[tried])[hidden], targets[tried][hidden]
    penalty = _TRUST_PENALTY * sample.weights.mean() / total

    @cache
    def judge(shrinkage: float, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The best `trust`, and by how much it lowers each row's log loss on its hidden entries."""
        evidence = [
            _evidence(
                replace(estimate, shrinkage=shrinkage, groupShare=share),
                scores[rows],
                calibration,
                targets[rows] * mask,
                sample.groups[rows],
            )
            for estimate, rows, mask in trials
        ]
        x = np.concatenate(evidence, axis=1)[:, hidden]
        trust, losses = non_negative_fit(LOG_LOSS, x, truth, weights[hidden] / total, penalty, logits)
        gains = weights[hidden] * (LOG_LOSS.values(logits, truth) - losses)
        return trust, np.bincount(tried[np.nonzero(hidden)[0]], gains, len(sample))

    def gain(shrinkage: float, share: float) -> float:
        return round(judge(shrinkage, share)[1].sum() / total, 8)

    shrinkage = max(_SHRINKAGES, key=lambda shrinkage: gain(shrinkage, 0.0))
    share = max(_GROUP_SHARES if group_count > 1 else [0.0], key=lambda share: gain(shrinkage, share))
    trust, gains = judge(shrinkage, share)
    clear = folds.is_clear_gain(sample, gains)
    estimate = _estimate(residuals, known, sample.weights, members)
    return Completion(replace(estimate, shrinkage=shrinkage, groupShare=share * clear), trust * clear)
