"""Sums the metrics over a DataFrame, in one pass."""

import functools
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from spark_miml.core.data.blocks import dense, row_slices
from spark_miml.core.metrics import MetricSums
from spark_miml.errors import InputError
from spark_miml.io.arrow import VectorColumn, label_entries, positions_in, row_name
from spark_miml.rdd.workers import collect


def metric_sums(df: DataFrame, labels: Sequence[Any]) -> MetricSums:
    """`df` has `id`, `scores`, `predicted`, `labels` and perhaps `unknown`."""
    vocabulary = {label: j for j, label in enumerate(labels)}

    def partition_sums(batches: Iterator[Any]) -> Iterator[Any]:
        total = None
        for batch in batches:
            # Not filtered in SQL: a filter would run a deterministic upstream UDF twice.
            batch = batch.filter(batch["scores"].is_valid()) if batch["scores"].null_count else batch
            batch = batch.filter(batch["labels"].is_valid())
            for rows in row_slices(batch.num_rows, 8 * len(vocabulary)):
                sums = _sums(batch[rows], vocabulary)
                total = total.merge(sums) if total else sums
        if total:
            yield pa.RecordBatch.from_arrays([pa.array([pickle.dumps(total)], pa.binary())], ["sums"])

    parts = [pickle.loads(row[0]) for row in collect(df.mapInArrow(partition_sums, "sums binary"))]
    if not parts:
        raise InputError("There is nothing to evaluate: no scored row has a known label.")
    return functools.reduce(MetricSums.merge, parts)


def _sums(batch: Any, vocabulary: dict[Any, int]) -> MetricSums:
    shape = batch.num_rows, len(vocabulary)

    def refuse(faults: dict[int, str]) -> None:
        if faults:
            raise InputError(f"{row_name(batch['id'], min(faults), 'row')} {faults[min(faults)]}.")

    def indicator(name: str) -> tuple[np.ndarray, set[tuple[int, Any]]]:
        """A column's entries in the vocabulary, and its other (row, label) pairs."""
        rows, codes, found, faults = label_entries(batch[name])
        refuse(faults)
        columns, marks = positions_in(found, vocabulary)[codes], np.zeros(shape, bool)
        seen = columns >= 0
        marks[rows[seen], columns[seen]] = True
        return marks, {(row, found[code]) for row, code in zip(rows[~seen], codes[~seen], strict=True)}

    scores = VectorColumn(batch["scores"])
    wrong = np.flatnonzero(scores.widths != shape[1]).tolist()
    refuse({row: f"has {scores.widths[row]} scores for {shape[1]} labels" for row in wrong} | scores.faults)
    true, unseen = indicator("labels")
    unknown = indicator("unknown")[0] if "unknown" in batch.schema.names else False
    y = np.where(true, 1, np.where(unknown, 0, -1))
    counts = np.bincount(np.array([row for row, _ in unseen], np.int64), minlength=shape[0])
    values = dense(scores.take(np.arange(shape[0])))
    return MetricSums.of(y, values, indicator("predicted")[0], counts, [label for _, label in unseen])
