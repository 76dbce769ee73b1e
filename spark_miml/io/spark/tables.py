"""Tables with typed columns on Spark: Parquet, JSON Lines and the catalog's tables."""

import posixpath
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import ArrayType, StringType, StructField, StructType

from spark_miml.errors import InputError
from spark_miml.io.formats import jsonl
from spark_miml.io.formats.detection import Found, is_hidden, load_head
from spark_miml.io.formats.text import LineError, encoding_of
from spark_miml.io.local_tables import damaged_parquet
from spark_miml.io.schema.bag_table import (
    BAG,
    FEATURE_NAMES,
    ID,
    LABEL_NAMES_KEY,
    LABELS_COL,
    UNKNOWN_COL,
    Facts,
)
from spark_miml.io.schema.columns import Header
from spark_miml.io.schema.layout import (
    SAMPLE_ROWS,
    BagLayout,
    bag_column,
    bag_layout,
    instance_layout,
    needs_sample,
)
from spark_miml.io.schema.options import ReadOptions, shown
from spark_miml.io.spark import instances as spark_instances
from spark_miml.io.spark.frames import (
    Batches,
    arrow_schema,
    bag_arrays,
    by_position,
    column,
    first_rows,
    literal_path,
    per_partition,
)
from spark_miml.io.spark.lines import Block, blocks, open_lines

# Spark reads a folder's largest files first. Up to this many are read one by one, to keep their order.
_MOST_ORDERED_FILES = 32


def open_parquet(spark: SparkSession, found: Found, in_order: bool) -> DataFrame:
    if is_hidden(posixpath.basename(found.files[0])):
        raise InputError(f"Spark passes over a file whose name starts with _ or a dot. Rename {found.path}.")
    nested = found.fs.is_dir(found.files[0])
    folder = posixpath.dirname(found.files[0])
    whole = len(found.files) > 1 and found.fs.is_dir(found.path)
    paths = [literal_path(found.fs.absolute(path)) for path in ([folder] if nested or whole else found.files)]
    try:
        df = spark.read.parquet(*paths)
    except (Py4JJavaError, PySparkException) as error:
        raise damaged_parquet(found.path, root_cause(error)) from None
    if in_order and not nested and 1 < len(found.files) <= _MOST_ORDERED_FILES:
        reader = spark.read.schema(df.schema)
        return reduce(
            DataFrame.union, (reader.parquet(literal_path(found.fs.absolute(f))) for f in found.files)
        )
    return df


def root_cause(error: Exception) -> str:
    """The first line of the innermost Java exception's message."""
    cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
    while cause is not None and cause.getCause() is not None:
        cause = cause.getCause()
    return str((cause is not None and cause.getMessage()) or error).strip().partition("\n")[0]


def open_jsonl(spark: SparkSession, found: Found, options: ReadOptions) -> tuple[DataFrame, dict[str, Any]]:
    """The records, and the names of features and labels that they declare. One job checks every line."""
    head, _ = load_head(found.fs, found.files[0])
    lines = open_lines(spark, found, encoding_of(head, options.encoding, found.path))
    encoding, path = lines.encoding, found.path

    def check(batches: Batches) -> list[tuple[Block, jsonl.Survey | LineError]]:
        results: list[tuple[Block, jsonl.Survey | LineError]] = []
        for block, text in blocks(batches, encoding):
            try:
                results.append((block, jsonl.survey(text, options)))
            except LineError as error:
                results.append((block, error))
        return results

    results = [result for part in per_partition(lines.frame, check) for result in part]
    in_order = sorted(results, key=lambda result: result[0])
    survey = jsonl.Survey()
    for block, result in in_order:
        if isinstance(result, LineError):
            raise lines.placed(block, result)
        survey.add(result, path)
    schema = survey.schema(path)

    def convert(batches: Batches) -> Batches:
        for _, text in blocks(batches, encoding):
            try:
                for table in jsonl.tables(text, schema, options):
                    yield from table.to_batches()
            except LineError as error:
                raise InputError(f"{path}: {error.cause}.") from None

    frame = lines.frame
    if [block for block, _ in results] != [block for block, _ in in_order]:
        numbered = frame.withColumn("line", F.monotonically_increasing_id())
        frame = numbered.repartitionByRange("file", "block").sortWithinPartitions("file", "block", "line")
    return frame.select("file", "block", "data").mapInArrow(convert, from_arrow_schema(schema)), survey.names


def to_bags(
    df: DataFrame, path: str, options: ReadOptions, declared: dict[str, Any]
) -> tuple[DataFrame, Facts]:
    """A table of either layout as one row a bag."""
    header, schema = Header(df.columns, path), arrow_schema(df.schema)
    bag = bag_column(header, schema, options)
    if bag is None:
        sample = _sample(df, schema, path)
        by_instance = instance_layout(header, sample, options, partitions=_partition_columns(df))
        return spark_instances.from_columns(df, by_instance, path), by_instance.facts
    sample = _sample(df, schema, path, bag) if needs_sample(header, schema, options) else schema.empty_table()
    layout = bag_layout(header, sample, bag, options)
    for at, name in layout.kept.items():
        if name in (BAG, LABELS_COL):
            declared = declared | df.schema[at].metadata
    label_names = layout.labels.names if layout.labels else declared.get(LABEL_NAMES_KEY)
    facts = Facts(declared.get(FEATURE_NAMES), label_names, layout.id_name, own_columns=True)
    if layout.labels:
        return _with_parsed_labels(df, layout, bag, path), facts
    return by_position(df).select([F.col(f"c{at}").alias(name) for at, name in layout.kept.items()]), facts


def _sample(df: DataFrame, schema: pa.Schema, path: str, bag: int | None = None) -> pa.Table:
    """The first rows, without the bags, and without columns that Arrow cannot carry."""
    blank = [at == bag or pa.types.is_null(field.type) for at, field in enumerate(schema)]
    light = [F.lit(None).cast("string") if skip else F.col(f"c{at}") for at, skip in enumerate(blank)]
    sample = first_rows(by_position(df).select(light), SAMPLE_ROWS)
    if not len(sample):
        raise InputError(f"{path} has no rows.")
    return sample


def _partition_columns(df: DataFrame) -> Sequence[str]:
    """The columns whose values are the names of folders."""
    return [
        name for file in df.inputFiles()[:1] for name in re.findall(r"/([^/=]+)=[^/]*(?=/)", unquote(file))
    ]


def _with_parsed_labels(df: DataFrame, layout: BagLayout, bag: int, path: str) -> DataFrame:
    """One row a bag, with labels in 0/1 columns or in one text. One job checks them."""
    labels, kept = layout.labels, dict(layout.kept)
    assert labels is not None
    id_at = next((at for at, name in kept.items() if name == ID), None)
    plain = by_position(df)
    plain = plain.withColumn(f"c{bag}", bag_arrays(plain, f"c{bag}"))

    def parse(batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
        assert labels is not None
        try:
            return labels.parse(pa.Table.from_batches([batch]), np.arange(len(batch)))
        except LineError as error:
            name = "" if id_at is None else f", bag {shown(batch.column(id_at)[error.line].as_py())}"
            raise InputError(f"{path}{name}: {error.cause}.") from None

    def check(batches: Batches) -> bool | InputError:
        try:
            return sum(len(parse(batch)[1].flatten()) for batch in batches) > 0
        except InputError as error:
            return error

    def convert(batches: Batches) -> Batches:
        for batch in batches:
            arrays = [*(batch.column(at) for at in kept), *parse(batch)]
            yield pa.record_batch(arrays, names=[*kept.values(), LABELS_COL, UNKNOWN_COL])

    results = per_partition(plain.withColumn(f"c{bag}", F.lit(0)), check)
    for result in results:
        if isinstance(result, InputError):
            raise result
    fields = [StructField(name, plain.schema[at].dataType) for at, name in kept.items()]
    fields += [StructField(name, ArrayType(StringType())) for name in (LABELS_COL, UNKNOWN_COL)]
    parsed = plain.mapInArrow(convert, StructType(fields))
    return parsed.select([column(name) for name in parsed.columns if any(results) or name != UNKNOWN_COL])
