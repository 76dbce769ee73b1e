"""95% intervals for the metrics of a test set, by the jackknife over groups of whole subjects.

The subjects are dealt into g groups, and each metric is computed g times, each time without one group. Its
variance is (g - 1) times the variance of those values. The metrics' sums merge, so all of this costs one pass
over the rows, however many there are.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate

import numpy as np
from scipy.special import ndtri, stdtrit

from spark_miml.core.validation.areas import Curve, ScoreWeights
from spark_miml.core.validation.figures import Figure
from spark_miml.core.validation.metrics import AREAS, RANKING, MetricSums

_GROUPS = 30, 100  # the fewest and the most
_CURVES = 20_000  # one for each group and label, within those bounds


def group_count(labels: int) -> int:
    return int(np.clip(_CURVES // labels, *_GROUPS))


def areas_without_each(curves: Mapping[int, Curve], groups: int) -> tuple[Curve, np.ndarray]:
    """From one label's curves by group: the curve of all rows, and groups × AREAS without each group."""
    present = list(curves.values())
    whole = reduce(Curve.merge, present)
    areas = np.tile(whole.areas(), (groups, 1))
    positives = _without_each(whole.positives, [curve.positives for curve in present])
    negatives = _without_each(whole.negatives, [curve.negatives for curve in present])
    areas[list(curves)] = [Curve(*rest).areas() for rest in zip(positives, negatives, strict=True)]
    return whole, areas


def _without_each(whole: ScoreWeights, parts: Sequence[ScoreWeights]) -> Iterator[ScoreWeights]:
    """Where `whole` has pooled its scores, a part's weight goes to the next pool."""
    count = len(whole.scores)
    places = (np.searchsorted(-whole.scores, -part.scores).clip(max=count - 1) for part in parts)
    weights = np.array([np.bincount(at, part.weights, count) for at, part in zip(places, parts, strict=True)])
    for rest in weights.sum(axis=0) - weights:
        yield ScoreWeights(whole.scores[rest > 0], rest[rest > 0])


def intervals(
    whole: MetricSums, sums: Mapping[int, MetricSums], areas: np.ndarray, subjects: int
) -> dict[str, tuple[float, float]]:
    """For each metric that depends on the model; none if all rows are in one group.

    `whole` has the sums of all rows, and `sums` those of each group. `areas` is labels × groups × AREAS, from
    `areas_without_each`.
    """
    rests = list(metrics_without_each(sums, areas).values())
    if not rests:
        return {}
    by_label = whole.by_label()
    shares = by_label["support"] / whole.rows
    constant = RANKING * (not whole.ranks_labels) + AREAS * bool(np.isnan(by_label[AREAS[0]]).all())
    found = {}
    for name, value in whole.metrics().items():
        if name not in constant:
            most = max(len(shares) - 1, 1) if name == "coverage" else 1
            variance = _variance([rest[name] / most for rest in rests])
            # A perfect area has no variance, and rests on the subjects of the smaller class alone.
            units = subjects * (np.minimum(shares, 1 - shares).max() if name in AREAS else 1)
            low, high = Figure(value / most, np.nan, variance, max(round(units), 1)).interval
            found[name] = low * most, high * most
    return found


def metrics_without_each(sums: Mapping[int, MetricSums], areas: np.ndarray) -> dict[int, dict[str, float]]:
    """For each group that has rows, the metrics of all other rows; nothing if there is only one."""
    groups = [group for group in sorted(sums) if sums[group].rows]
    if len(groups) < 2:
        return {}
    others = zip(groups, _merged_without_each([sums[group] for group in groups]), strict=True)
    return {group: replace(rest, areas=areas[:, group]).metrics() for group, rest in others}


def symmetric_interval(value: float, without_each: Sequence[float]) -> tuple[float, float]:
    """For a figure that is no share, such as one model's metric less another's on the same rows."""
    reach = float(ndtri(0.975) * np.sqrt(_variance(without_each)))
    return value - reach, value + reach


def _variance(without_each: Sequence[float]) -> float:
    """The jackknife's, widened as Student's t is, since few groups tell the variance only roughly."""
    degrees = len(without_each) - 1
    return float(degrees * np.var(without_each) * (stdtrit(degrees, 0.975) / ndtri(0.975)) ** 2)


def _merged_without_each(parts: Sequence[MetricSums]) -> list[MetricSums]:
    before = list(accumulate(parts[:-1], MetricSums.merge))
    after = list(accumulate(parts[:0:-1], MetricSums.merge))[::-1]
    return [after[0], *map(MetricSums.merge, before, after[1:]), before[-1]]
