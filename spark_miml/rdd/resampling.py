"""Sums the metrics for each group of subjects, from which `core.validation.intervals` makes intervals.

The rows are shuffled by group, so that a task holds one group's curves at a time. The curves are then
shuffled by label, and the driver gets a few numbers for each label and group.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_miml.core.validation.intervals import areas_without_each, intervals, metrics_without_each
from spark_miml.core.validation.metrics import MetricSums
from spark_miml.io.spark.pickles import item_of, pickled, unpickled
from spark_miml.rdd.evaluation import PARTS_SCHEMA, SUMS, merged_parts
from spark_miml.rdd.training.workers import collect


@dataclass(frozen=True)
class Resampled:
    subjects: int
    intervals: dict[str, tuple[float, float]]
    curves: list[np.ndarray]  # for each label, its `Curve.points`
    without_each: dict[int, dict[str, float]]  # the metrics without each group


def resample(df: DataFrame, labels: Sequence[Any], whole: MetricSums, groups: int) -> Resampled:
    """`df` is as for `metric_sums`, which gave `whole`, and has a `subject` that is never null.

    A subject falls into the same one of the `groups` in every call.
    """

    def summarise(batches: Iterator[Any]) -> Iterator[Any]:
        for group, runs in groupby(_runs(batches), lambda run: run["group"][0].as_py()):
            for key, part in merged_parts(runs, labels, areas=True).items():
                yield pickled((key, group, part), key=key)

    def finish(batches: Iterator[Any]) -> Iterator[Any]:
        for key, own in groupby(unpickled(batches), lambda item: item[0]):
            parts = {group: part for _, group, part in own}
            if key == SUMS:
                yield pickled((key, parts), key=key)
            else:
                curve, areas = areas_without_each(parts, groups)
                yield pickled((key, (curve.points(), areas)), key=key)

    df = df.drop("probabilities").withColumn("group", subject_group(groups))
    parts = df.repartition("group").sortWithinPartitions("group").mapInArrow(summarise, PARTS_SCHEMA)
    by_label = parts.repartition("key").sortWithinPartitions("key").mapInArrow(finish, PARTS_SCHEMA)
    found = dict(map(item_of, collect(by_label)))
    curves, areas = zip(*(found[label] for label in range(len(labels))), strict=True)
    rated = df.where(F.col("scores").isNotNull() & F.col("labels").isNotNull())
    subjects = rated.select("subject").distinct().count()
    by_group = found[SUMS], np.array(areas)
    return Resampled(
        subjects, intervals(whole, *by_group, subjects), list(curves), metrics_without_each(*by_group)
    )


def subject_group(groups: int) -> Column:
    return F.pmod(F.xxhash64("subject"), F.lit(groups))


def _runs(batches: Iterator[Any]) -> Iterator[Any]:
    """The batches, cut where the group changes."""
    for batch in batches:
        starts = np.flatnonzero(np.diff(batch["group"].to_numpy(), prepend=-1))
        yield from (batch[start:stop] for start, stop in pairwise([*starts.tolist(), batch.num_rows]))
