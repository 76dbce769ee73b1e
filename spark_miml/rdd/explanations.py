"""What the workers do for explanations: rows for each bag's instances, and lists of its reasons."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from spark_miml.core.data.bags import Bags
from spark_miml.core.model import Model
from spark_miml.errors import InputError
from spark_miml.io.arrow import lists, row_name, to_numpy, unpack_lists

_ROWS = 2**16  # of an output batch


def reason_lists(model: Model, features: Sequence[str], top: int | None, bags: Bags) -> list[pa.Array]:
    """The `top` features' names and contributions, each as bags × labels × features, strongest first."""
    found = model.contributions(bags).swapaxes(1, 2)
    order = np.argsort(-np.abs(found), kind="stable")[:, :, :top]
    count, labels, kept = order.shape
    values = pa.array(features).take(order.ravel()), pa.array(np.take_along_axis(found, order, 2).ravel())
    by_label, by_bag = np.arange(count * labels + 1) * kept, np.arange(count + 1) * labels
    return [lists(lists(own, by_label), by_bag) for own in values]


def score_matrix(batch: Any, labels: int) -> tuple[np.ndarray, np.ndarray]:
    """A batch's `scores` as instances × labels, and each bag's offsets. Its `info` must be as long."""
    instances, offsets = unpack_lists(batch["scores"])
    if "info" in batch.schema.names:
        sizes, described = np.diff(offsets), np.diff(unpack_lists(batch["info"])[1])
        for row in np.flatnonzero((sizes != described) & (sizes > 0) & to_numpy(batch["info"].is_valid()))[
            :1
        ]:
            raise InputError(
                f"{row_name(batch['id'], row, 'bag')} has {sizes[row]:,} instances, but its instance info "
                f"has {described[row]:,} entries."
            )
    return to_numpy(instances.flatten()).reshape(-1, labels), offsets


def instance_rows(df: DataFrame, labels: Sequence[Any], top: int | None) -> DataFrame:
    """`df` has `id` and `scores`, and perhaps `info` and other columns of the bag.

    Those other columns come out first, then `id`, `instance`, `info` (one entry), `label` (its position) and
    `score`. A bag's rows go label by label: the `top` instances, best first, or all in their order. An
    instance whose scores are null has no rows.
    """
    carried = [name for name in df.columns if name not in ("id", "scores", "info")] + ["id"]
    schema = StructType([StructField(name, df.schema[name].dataType) for name in carried])
    schema.add("instance", "integer")
    if "info" in df.columns:
        schema.add("info", df.schema["info"].dataType.elementType)  # type: ignore[attr-defined]
    names, count = schema.add("label", "integer").add("score", "double").names, len(labels)

    def rows(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            scores, offsets = score_matrix(batch, count)
            owners = np.repeat(np.arange(batch.num_rows), np.diff(offsets))
            for instances, label in _cells(scores, offsets, top):
                bags = owners[instances]
                slots = instances - offsets[bags]
                columns = [batch[name].take(bags) for name in carried] + [pa.array(slots, pa.int32())]
                if "info" in names:
                    entries, starts = unpack_lists(batch["info"])
                    lacking = (np.diff(starts) == 0)[bags]
                    columns.append(entries.take(pa.array(starts[bags] + slots, mask=lacking)))
                yield pa.record_batch(
                    [*columns, pa.array(label, pa.int32()), scores[instances, label]], names
                )

    return df.mapInArrow(rows, schema)


def _cells(scores: np.ndarray, offsets: np.ndarray, top: int | None) -> Iterator[np.ndarray]:
    """The rows and the columns of the wanted scores, in pieces of a bounded size."""
    waiting: list[np.ndarray] = []
    held = 0
    for bag in np.flatnonzero(np.diff(offsets)):
        read = offsets[bag] + np.flatnonzero(~np.isnan(scores[offsets[bag] : offsets[bag + 1], 0]))
        own = scores[read]
        step = max(_ROWS // max(len(own), 1), 1)
        for first in range(0, own.shape[1], step):
            part = own[:, first : first + step].T
            slots = np.argsort(-part, kind="stable")[:, :top] if top else np.indices(part.shape)[1]
            labels = np.repeat(first + np.arange(len(part)), slots.shape[1])
            waiting.append(np.array([read[slots.ravel()], labels]))
            held += slots.size
            if held >= _ROWS:
                yield np.hstack(waiting)
                waiting, held = [], 0
    if waiting:
        yield np.hstack(waiting)
