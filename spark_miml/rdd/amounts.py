"""The errors of predicted numbers, from sums for each target and group of subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_miml.core.validation.intervals import symmetric_interval
from spark_miml.errors import InputError
from spark_miml.rdd.resampling import Resampled, subject_group

_METRICS = ("r2", "rmse", "mae")
_POINTS = 500  # of a plot


@dataclass(frozen=True)
class Errors:
    """Each metric is a mean over the targets that have known values."""

    names: list[Any]  # of those targets
    sums: np.ndarray  # terms × targets: weight, deviation, its square and size, the error's square and size
    entries: DataFrame  # a row for each known value
    places: list[int]  # the targets' numbers there

    def metrics(self) -> dict[str, float]:
        return _means(self.sums)

    def guessing(self) -> dict[str, float]:
        """The metrics if every bag got the targets' means."""
        return _means(self.sums[[0, 1, 2, 3, 2, 3]])

    def by_label(self) -> list[dict[str, Any]]:
        weights = self.sums[0]
        support = (weights if np.any(weights % 1) else weights.astype(int)).tolist()
        return [
            {"label": name, "support": support[at], **_means(self.sums[:, [at]])}
            for at, name in enumerate(self.names)
        ]

    def points(self, at: int) -> np.ndarray:
        """The true and the predicted value of a target, for a sample of the bags."""
        own = self.entries.where(F.col("target") == self.places[at])
        drawn = own.orderBy(F.xxhash64("subject", "true", "predicted")).select("true", "predicted")
        return np.array(drawn.take(_POINTS))


def errors_of(df: DataFrame, names: Sequence[Any], groups: int) -> tuple[Errors, Resampled]:
    """`df` has `subject`, `weight`, and the arrays `true` and `predicted`, with an entry for each name."""
    pairs = F.posexplode(F.arrays_zip("true", "predicted")).alias("target", "pair")
    entries = df.select("subject", "weight", pairs).select("subject", "weight", "target", "pair.*")
    entries = entries.dropna(subset=["true", "predicted"])
    weight, true = F.col("weight"), F.col("true")
    is_usable = F.coalesce((weight >= 0) & (weight + F.abs(true) < np.inf), F.lit(False))
    if not entries.where(~is_usable).isEmpty():
        raise InputError("A bag has an infinite target, or a weight that is null, negative or not finite.")
    entries = entries.where(weight > 0)
    # Rounding must give a constant target no spread.
    mean = F.when(F.min(true) == F.max(true), F.min(true)).otherwise(F.sum(weight * true) / F.sum(weight))
    means = {row[0]: row[1] for row in entries.groupBy("target").agg(mean).collect()}
    if not means:
        raise InputError("There is nothing to evaluate: no scored row has a known target.")
    deviation = true - F.array(*(F.lit(means.get(at, 0.0)) for at in range(len(names))))[F.col("target")]
    error, places = F.col("predicted") - true, sorted(means)
    terms = F.lit(1), deviation, deviation**2, F.abs(deviation), error**2, F.abs(error)
    sums = np.zeros((groups, len(terms), len(places)))
    grouped = entries.groupBy(subject_group(groups), "target").agg(*(F.sum(weight * term) for term in terms))
    for group, target, *own in grouped.collect():
        sums[group, :, places.index(target)] = own
    found = Errors([names[at] for at in places], sums.sum(axis=0), entries, places)
    filled = np.flatnonzero(sums[:, 0].any(axis=1)).tolist()
    rests = {group: _means(np.delete(sums, group, 0).sum(axis=0)) for group in filled if len(filled) > 1}
    intervals = {}
    for name, value in found.metrics().items() if rests else ():
        low, high = symmetric_interval(value, [rest[name] for rest in rests.values()])
        intervals[name] = (low, min(high, 1.0)) if name == "r2" else (max(low, 0.0), high)
    return found, Resampled(entries.select("subject").distinct().count(), intervals, [], rests)


def _means(sums: np.ndarray) -> dict[str, float]:
    """R² is 0 for a target that does not vary."""
    sums = sums[:, sums[0] > 0]
    shifts, spreads, _, squared, absolute = sums[1:] / sums[0]
    variances = spreads - shifts**2
    unexplained = np.divide(squared, variances, out=np.ones_like(squared), where=variances > 1e-12 * spreads)
    values = 1 - unexplained, np.sqrt(squared), absolute
    return {name: float(own.mean()) for name, own in zip(_METRICS, values, strict=True)}
