"""Finds the labels whose scores only tell when a bag was made.

Where a label's frequency wanders with the calendar, any column that drifts too predicts it in training, and
misleads later. Such a score tells nothing among the bags of one short period.
"""

import numpy as np

from spark_miml.core.data.sampling import Sample
from spark_miml.core.flow.run import Run
from spark_miml.core.numerics.losses import Loss, non_negative_fit

_NEWTON_STEPS = 10


def lasting_labels(run: Run, scores: np.ndarray, sample: Sample, rows: np.ndarray) -> np.ndarray:
    """One pass. False where, given each period's own level, the scores do clear harm and show no clear use.

    `scores` are held out, and read no calendar. `sample` is these `rows` of the run's.
    """
    times = run.gather(run.raw_sampled.map(lambda block: block.with_x(block.x.times)), 1).x[rows]
    periods = np.searchsorted(np.sort(times)[:: int(np.sqrt(len(times)))], times, side="right")
    loss, lasting = run.objective.loss, np.ones(scores.shape[1], bool)
    for label in np.flatnonzero(sample.known.any(axis=0)):
        score, targets, known = scores[:, label], sample.targets[:, label], sample.known[:, label]
        line = np.array([score, np.ones(len(score))])
        slope = non_negative_fit(loss, line, targets, known / known.sum(), 1e-6, free=1)[0][0]
        within = slope * (score - _by_period(periods, known * score, known))
        plain, scored = (_with_levels(loss, own, targets, known, periods) for own in (0 * within, within))
        harm = known * (loss.values(scored, targets) - loss.values(plain, targets))
        use = -known * loss.derivatives(plain, targets)[0] * within
        harms, helps = (run.folds.standard_errors(sample, gains) > 2 for gains in (harm, use))
        lasting[label] = helps or not harms
    return lasting


def _by_period(periods: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """For each bag, the ratio of two sums over its period."""
    return (np.bincount(periods, above) / np.maximum(np.bincount(periods, below), 1e-300))[periods]


def _with_levels(
    loss: Loss, margins: np.ndarray, targets: np.ndarray, known: np.ndarray, periods: np.ndarray
) -> np.ndarray:
    """The margins, plus the best intercept for each period."""
    for _ in range(_NEWTON_STEPS):
        slopes, curvatures = loss.derivatives(margins, targets)
        margins = margins - _by_period(periods, known * slopes, known * curvatures).clip(-2, 2)
    return margins
