"""The figures that training reports: each metric on held-out scores, its interval, and what guessing gets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_miml.core.data.sampling import Sample
from spark_miml.core.validation.areas import label_curves
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.metrics import row_precisions

_Z = 1.96  # of a 95% interval
# Every bag is also a training bag for the others. Where two bags look alike by chance, each so helps or harms
# the other's score, which up to doubles the variance that independent test bags would give.
_VARIANCE_FACTOR = 2.0


@dataclass(frozen=True)
class Figure:
    value: float
    guessing: float  # the value for scores that follow the labels' frequencies alone
    variance: float
    units: int  # on which it rests
    terms: Any = 0.0  # a part of the value for each row, by which two figures can be compared row by row
    is_share: bool = True  # it lies from 0 to 1

    @property
    def interval(self) -> tuple[float, float]:
        """For a share it is Wilson's, for as many trials as would give that variance."""
        if not self.is_share:
            return self.value - _Z * self.variance**0.5, self.value + _Z * self.variance**0.5
        spread = self.value * (1 - self.value)
        trials = spread / self.variance if min(spread, self.variance) > 1e-12 else self.units
        pull = _Z**2 / trials
        centre, reach = self.value + pull / 2, np.sqrt(pull * max(spread, 0) + pull**2 / 4)
        return max(float((centre - reach) / (1 + pull)), 0.0), min(float((centre + reach) / (1 + pull)), 1.0)

    @property
    def trust(self) -> float:
        """From 0 for a gain over guessing that chance could give, toward 1 for one far beyond that."""
        gain = self.value - self.guessing
        return max(0.0, 1 - _Z**2 * self.variance / gain**2) if gain > 0 else 0.0


def _figure(value: float, guessing: float, influence: np.ndarray, units: np.ndarray, fewest: int) -> Figure:
    """`influence` is by how much each row moves the value. Units are independent, and their rows are not."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], influence)
    variance = _VARIANCE_FACTOR * totals @ totals * fewest / max(fewest - 1, 1)
    return Figure(float(value), float(guessing), float(variance), fewest, influence + value / len(influence))


def area_under_roc(scores: np.ndarray, sample: Sample, folds: Folds) -> Figure:
    """The mean over the labels that vary. A row's influence is DeLong's."""
    y, units, scores = sample.signs, folds.units(sample), scores.astype(np.float32)
    areas, influence, fewest = [], np.zeros(len(sample)), 1
    for signs, values, curve in zip(y.T, scores.T, label_curves(y, scores, sample.weights), strict=True):
        area = curve.areas()[0]
        if not np.isnan(area):
            areas.append(area)
            fewest = max(fewest, min(len(np.unique(units[signs == sign])) for sign in (1, -1)))
            for sign, others in ((1, curve.negatives), (-1, curve.positives)):
                rows = signs == sign
                above = (
                    sum(others.above(values[rows], ties) for ties in (True, False)) / 2 / others.weights.sum()
                )
                in_order = 1 - above if sign > 0 else above
                influence[rows] += (in_order - area) * sample.weights[rows] / sample.weights[rows].sum()
    return _figure(
        float(np.mean(areas)) if areas else 0.5, 0.5, influence / max(len(areas), 1), units, fewest
    )


def _mean(values: np.ndarray, guessed: np.ndarray, weights: np.ndarray, units: np.ndarray) -> Figure:
    shares = weights / weights.sum()
    value, count = shares @ values, len(np.unique(units[weights > 0]))
    return _figure(value, shares @ guessed, shares * (values - value), units, count)


def average_precision(scores: np.ndarray, guessed: np.ndarray, sample: Sample, folds: Folds) -> Figure:
    """Over the rows that have a true and a false label, of which there must be some."""
    y = sample.signs
    ranked = (y > 0).any(axis=1) & (y < 0).any(axis=1)
    values = row_precisions(y, scores), row_precisions(y, np.broadcast_to(guessed, y.shape))
    return _mean(*values, sample.weights * ranked, folds.units(sample))


def accuracy(chosen: np.ndarray, guessed: np.ndarray, sample: Sample, folds: Folds) -> Figure:
    """`chosen` and `guessed` are masks of predicted labels."""
    y = sample.signs
    right, by_guess = (np.where(mask, y < 0, y > 0).sum(axis=1) == 0 for mask in (chosen, guessed))
    return _mean(right, by_guess, sample.weights, folds.units(sample))


def errors_of_amounts(
    predicted: np.ndarray, truth: np.ndarray, guessed: np.ndarray, sample: Sample, folds: Folds
) -> dict[str, Figure]:
    """R², the root mean squared error and the mean absolute error, each as a mean over the targets."""
    used, units = sample.known.any(axis=0), folds.units(sample)
    shares = sample.known[:, used] / sample.known[:, used].sum(axis=0)
    truth, errors, by_guess = truth[:, used], (predicted - truth)[:, used], (guessed - truth)[:, used]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.maximum((shares * values).sum(axis=0), 1e-300)

    def figure(values: np.ndarray, guessing: np.ndarray, slopes: np.ndarray) -> Figure:
        found = _figure(
            values.mean(), guessing.mean(), (shares * slopes).mean(axis=1), units, len(np.unique(units))
        )
        return replace(found, is_share=False)

    spreads = (truth - (shares * truth).sum(axis=0)) ** 2
    squared, absolute, variances = mean(errors**2), mean(np.abs(errors)), mean(spreads)
    return {
        "r2": figure(
            1 - squared / variances,
            1 - mean(by_guess**2) / variances,
            (squared / variances * spreads - errors**2) / variances,
        ),
        "rmse": figure(
            np.sqrt(squared), np.sqrt(mean(by_guess**2)), (errors**2 - squared) / 2 / np.sqrt(squared)
        ),
        "mae": figure(absolute, mean(np.abs(by_guess)), np.abs(errors) - absolute),
    }
