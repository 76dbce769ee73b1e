"""An experiment's data. The bags stay cached in Spark; the driver holds their ids and labels."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_miml.core.data.bags import offsets_of
from spark_miml.core.data.hashing import subject_keys
from spark_miml.errors import InputError
from spark_miml.experiment.splits import TEST, TRAIN
from spark_miml.io.arrow import label_entries, label_signs, lists, row_name
from spark_miml.io.schema.bag_table import BAG, CUTOFF, ID, LABEL_NAMES_KEY, LABELS_COL, SUBJECT, UNKNOWN_COL
from spark_miml.io.spark.frames import per_partition, to_spark
from spark_miml.io.spark.keys import cutoff_columns, has_cutoffs, time_text
from spark_miml.io.spark.outputs import POSITION, with_position
from spark_miml.io.spark.reader import Source
from spark_miml.ml.base.classifier import label_columns
from spark_miml.ml.base.columns import LabelType, as_text, column, field, label_field, subjects
from spark_miml.ml.base.params import LabelParams
from spark_miml.ml.evaluation import labels_left_out
from spark_miml.rdd.failures import naming

MAX_BAGS = 2_000_000
MAX_ENTRIES = 200_000_000  # bags × labels
_ADVICE = "Select fewer bags with --where, or use `train` and `evaluate`."
_DIGEST = "digest"


@dataclass(frozen=True)
class Corpus:
    """The bags of `--input` in file order, then those of `--test`."""

    frames: list[
        DataFrame
    ]  # cached: POSITION, the bag, and perhaps an id, a cut-off, subjects, groups and weights
    counts: list[int]
    positions: np.ndarray
    ids: list[str | None]
    subjects: np.ndarray  # their keys; 0 for none
    cutoffs: np.ndarray | None  # as texts, which sort as the times do
    labels: list[Any]  # sorted
    y: np.ndarray  # bags × labels: ±1, or 0 for unknown
    digest: str  # of all that a result depends on
    weight_col: str  # weighs the test bags in the metrics; '' for none

    @contextmanager
    def split(self, roles: np.ndarray, training_y: np.ndarray) -> Iterator[tuple[DataFrame, DataFrame]]:
        """The training bags with the labels of `training_y`, and the test bags with their own."""
        train = self._select(self.frames[0], roles == TRAIN, training_y)
        test = self._select(self.frames[-1], roles == TEST, self.y)
        with _cached(train), _cached(test):
            train.count(), test.count()  # so that the first method's time does not include this
            yield train, test

    def _select(self, frame: DataFrame, chosen: np.ndarray, y: np.ndarray) -> DataFrame:
        spark, y, names = frame.sparkSession, y[chosen], pa.array(self.labels)
        columns = {POSITION: pa.array(self.positions[chosen])}
        for name, marks in ((LABELS_COL, y > 0), (UNKNOWN_COL, y == 0)):
            columns[name] = lists(names.take(np.nonzero(marks)[1]), offsets_of(marks.sum(axis=1)))
        joined = frame.join(F.broadcast(to_spark(spark, pa.table(columns))), POSITION)
        if joined.rdd.getNumPartitions() < spark.sparkContext.defaultParallelism:
            joined = joined.repartition(spark.sparkContext.defaultParallelism)
        # Every split declares every label, so that all runs are measured on the same ones.
        return joined.drop(POSITION).withMetadata(LABELS_COL, {LABEL_NAMES_KEY: self.labels})


@contextmanager
def _cached(df: DataFrame) -> Iterator[DataFrame]:
    try:
        yield df.persist(StorageLevel.MEMORY_AND_DISK)
    finally:
        df.unpersist()


@contextmanager
def open_corpus(
    sources: Sequence[tuple[str, Source]],
    carried: Sequence[str],
    weight_col: str,
    bag_features: Sequence[str] = (),
) -> Iterator[Corpus]:
    """`sources` are the input and perhaps the test set, each with its name for messages.

    `carried` are the columns that training needs beside the bag and its labels. Testing needs the
    `bag_features` too.
    """
    kind = label_field(sources[0][1].df, LABELS_COL)[1]
    with ExitStack() as stack:
        frames: list[DataFrame] = []
        tables = []
        for data, source in sources:
            with naming(data):
                needed = [*bag_features, *(filter(None, [weight_col]) if frames else carried)]
                own = [BAG, *(field(source.df, name, "string or number").name for name in needed)]
                own += cutoff_columns(source.df)
                labels = label_columns(LabelParams(), source.df, kind)
                rows = with_position(source.df).select(
                    POSITION,
                    *map(column, dict.fromkeys([*own, *sorted({ID, SUBJECT} & set(source.df.columns))])),
                    *(value.alias(f"_{name}") for name, value in labels.items()),
                )
                frames.append(stack.enter_context(_cached(rows)))
                tables.append(_index(rows, own))
        yield _corpus(sources, frames, tables, kind, weight_col)


def _index(rows: DataFrame, hashed: list[str]) -> pa.Table:
    """All but the bags, in file order."""
    count = rows.count()
    if not 0 < count <= MAX_BAGS:
        raise InputError(f"An experiment takes 1 to {MAX_BAGS:,} bags, and there are {count:,}. {_ADVICE}")
    digest = F.xxhash64(*map(column, hashed)).alias(_DIGEST)
    named = [name for name in (SUBJECT, *[ID] * has_cutoffs(rows)) if name in rows.columns]
    subject = subjects(rows, named[0]) if named else F.lit("")
    cutoff = time_text(F.col(CUTOFF)) if has_cutoffs(rows) else F.lit(None)
    parts = per_partition(
        rows.select(
            POSITION,
            as_text(rows, ID, False).alias(ID),
            subject.alias(SUBJECT),
            cutoff.cast("string").alias(CUTOFF),
            digest,
            "_labels",
            "_unknown",
        ),
        list,
    )
    return pa.Table.from_batches([batch for part in parts for batch in part]).sort_by(POSITION)


def _corpus(
    sources: Sequence[tuple[str, Source]],
    frames: list[DataFrame],
    tables: list[pa.Table],
    kind: LabelType,
    weight_col: str,
) -> Corpus:
    counts = [len(table) for table in tables]
    names = {
        name
        for _, source in sources
        for name in source.metadata.label_names or ()
        if isinstance(name, str) == (kind.name == "string")
    }
    for (data, _), table in zip(sources, tables, strict=True):
        for name in ("_unknown", "_labels"):
            _, _, found, faults = label_entries(table[name].combine_chunks())
            if faults:
                raise InputError(f"{data}: {row_name(table[ID], min(faults), 'bag')} {faults[min(faults)]}.")
            names |= set(found)
    labels = sorted(names)
    if not labels:
        raise InputError(f"No bag of {sources[0][0]} has a label.")
    if sum(counts) * len(labels) > MAX_ENTRIES:
        raise InputError(
            f"An experiment takes at most {MAX_ENTRIES:,} label entries, and there are {sum(counts):,} bags "
            f"× {len(labels):,} labels. {_ADVICE}"
        )

    keys = np.concatenate([subject_keys(table[SUBJECT].to_pylist()) for table in tables])
    rows = (
        pa.concat_tables([table.drop_columns(SUBJECT) for table in tables], promote_options="permissive")
        .combine_chunks()
        .to_batches()[0]
    )
    y = label_signs(rows["_labels"], rows["_unknown"], {name: j for j, name in enumerate(labels)})
    for (_, source), own in zip(sources[1:], np.split(y, counts[:1])[1:], strict=False):
        left_out = labels_left_out(source.df, LABELS_COL, labels)
        if not ((own > 0).sum(axis=1) == 1).all():  # otherwise they are classes that no test bag has
            own[:, [labels.index(label) for label in left_out]] = 0
    features = [source.metadata.feature_names for _, source in sources]
    digest = hashlib.sha256(json.dumps([counts, labels, features], default=list).encode())
    digest.update(rows[_DIGEST].to_numpy().tobytes())
    digest.update(y.tobytes())
    ids, positions = rows[ID].to_pylist(), rows[POSITION].to_numpy()
    bare = [frame.drop("_labels", "_unknown") for frame in frames]
    cutoffs = None if rows[CUTOFF].null_count else np.array(rows[CUTOFF].to_pylist(), object)
    return Corpus(bare, counts, positions, ids, keys, cutoffs, labels, y, digest.hexdigest(), weight_col)
