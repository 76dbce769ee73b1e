"""Numeric targets: the squared error, and predictions on the targets' own scale.

Training sees each target standardised, so that several count alike and GLOCAL can share what they have in
common. The mix's factors and shifts turn its scores back.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spark_miml.core.data.bags import LARGEST_VALUE
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.survey import Counts
from spark_miml.core.heads.mix import Mix
from spark_miml.core.model import Model
from spark_miml.core.numerics.losses import SQUARED_ERROR, Loss, Tweedie
from spark_miml.core.objectives.objective import HeldOut
from spark_miml.core.validation.figures import errors_of_amounts
from spark_miml.errors import InputError

_NEGATIVE_SHARE = 0.1  # of a target's total, up to which it is taken for an amount with a few refunds


@dataclass(frozen=True)
class _Moments:
    """By target, over its known entries."""

    weights: np.ndarray
    means: np.ndarray
    squares: np.ndarray  # about the means
    negatives: np.ndarray  # the size of the sum of the values below 0
    lowest: np.ndarray
    highest: np.ndarray

    @staticmethod
    def of(block: Block) -> _Moments:
        weights, y = (
            block.weights[:, None] * block.known,
            block.targets.clip(-2 * LARGEST_VALUE, 2 * LARGEST_VALUE),
        )
        totals = weights.sum(axis=0)
        means = (weights * y).sum(axis=0) / np.maximum(totals, 1e-300)
        squares, negatives = (
            (weights * values).sum(axis=0) for values in ((y - means) ** 2, np.maximum(-y, 0))
        )
        return _Moments(totals, means, squares, negatives, np.fmin.reduce(block.y), np.fmax.reduce(block.y))

    def merge(self, other: _Moments) -> _Moments:
        weights, gaps = self.weights + other.weights, other.means - self.means
        share = other.weights / np.maximum(weights, 1e-300)
        return _Moments(
            weights,
            self.means + share * gaps,
            self.squares + other.squares + self.weights * share * gaps**2,
            self.negatives + other.negatives,
            np.fmin(self.lowest, other.lowest),
            np.fmax(self.highest, other.highest),
        )

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt(self.squares / self.weights)


@dataclass(frozen=True)
class Amounts:
    moments: _Moments | None = None  # None until the targets have been seen

    loss = SQUARED_ERROR
    one_class = False

    @property
    def _seen(self) -> _Moments:
        assert self.moments
        return self.moments

    def standardised(self, bags: Dataset) -> tuple[Amounts, Dataset]:
        """One pass."""
        with bags.workers.phase("targets", "Looking at the targets"):
            moments = bags.fold(_Moments.of, _Moments.merge)
        for name, low, high in zip(bags.labels, moments.lowest, moments.highest, strict=True):
            if np.isnan(low):
                raise InputError(
                    f"There is nothing to learn from: no training row has a known target {name!r}."
                )
            if max(-low, high) > LARGEST_VALUE:
                raise InputError(
                    f"The target {name!r} has an infinite value, or one past {LARGEST_VALUE:g}. A null "
                    "marks an unknown one."
                )
            if low == high:
                raise InputError(
                    f"The target {name!r} is {low:g} in every training row, so there is nothing to learn."
                )
        # Rounded, so that the order in which they were summed changes no model.
        means, deviations = (
            np.float32(moments.means - moments.lowest) + moments.lowest,
            np.float32(moments.deviations),
        )
        moments = replace(moments, means=means, squares=moments.weights * deviations.astype(np.float64) ** 2)
        return Amounts(moments), bags.map(lambda block: replace(block, y=(block.y - means) / deviations))

    def checked(self, data: Dataset, counts: Counts) -> Amounts:
        return self

    def tree_losses(self, count: int) -> list[list[Loss]]:
        """Amounts that are mostly 0, with a long tail, are often learned better on a log scale."""
        seen = self._seen
        losses: list[list[Loss]] = [[SQUARED_ERROR] * count]
        if np.all(seen.negatives <= _NEGATIVE_SHARE * seen.weights * seen.means):
            losses.append([Tweedie(spread) for spread in seen.deviations / seen.means])
        return losses

    def may_be_chance(self, held_out: HeldOut) -> bool:
        return False

    def calibrated(self, model: Model, held_out: HeldOut, counts: Counts) -> Model:
        mix = self._turned_back(model.mix, held_out.scores, held_out.sample)
        if mix.dated and held_out.dated is not None:
            dated = self._turned_back(mix.dated.mix, held_out.dated, held_out.sample)
            mix = replace(mix, dated=replace(mix.dated, mix=dated))
        return replace(model, scorer=mix, floors=np.where(self._seen.lowest >= 0, 0.0, -np.inf))

    def _turned_back(self, mix: Mix, scores: np.ndarray, sample: Sample) -> Mix:
        """By a line through the held-out scores, which moves them only as far as the evidence is clear."""
        shares = sample.known / np.maximum(sample.known.sum(axis=0), 1e-300)
        slopes = 1 + _clear_part(shares * scores * (sample.targets - scores)) / np.maximum(
            (shares * scores**2).sum(axis=0), 1e-12
        )
        slopes = np.maximum(slopes, 0.01)
        offsets = _clear_part(shares * (sample.targets - slopes * scores))
        seen = self._seen
        return replace(mix, factors=slopes * seen.deviations, shifts=seen.means + offsets * seen.deviations)

    def with_figures(self, model: Model, held_out: HeldOut) -> Model:
        sample, seen = held_out.sample, self._seen
        predicted = model.predictions(held_out.for_figures * model.mix.factors + model.mix.shifts)
        truth = seen.means + seen.deviations * sample.targets
        figures = errors_of_amounts(predicted, truth, seen.means, sample, held_out.folds)
        return replace(model, summary=model.summary.with_figures(figures))


def _clear_part(terms: np.ndarray) -> np.ndarray:
    """Each column's sum, drawn toward 0 by its own noise, of which a few huge targets make much."""
    sums, variances = terms.sum(axis=0), 4 * len(terms) * terms.var(axis=0)
    return sums * np.maximum(1 - variances / np.maximum(sums**2, 1e-300), 0)
