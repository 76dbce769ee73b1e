"""Bridges between Arrow tables and DataFrames."""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import BAG, SPARK_FIELD
from spark_miml.io.spark.pickles import ITEM, item_of, pickled

T = TypeVar("T")
Batches = Iterator[pa.RecordBatch]

CHUNK_BYTES = 2 << 20
_PARTITION_BYTES = 16 << 20
_VECTOR_STRUCT = "struct<type:tinyint,size:int,indices:array<int>,values:array<double>>"
_TIME_ZONE: dict[str, Any] = (
    {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_schema).parameters else {}
)


def is_connect(spark: SparkSession) -> bool:
    return ".connect." in type(spark).__module__


def column(name: str) -> Column:
    """A column whose name may hold dots and backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def by_position(df: DataFrame) -> DataFrame:
    """`df` with plain column names, which mapInArrow needs."""
    return df.toDF(*(f"c{position}" for position in range(len(df.columns))))


def empty_if_null(lists: Column, kind: DataType) -> Column:
    """For a column on its way to Python. Spark 4 takes quadratic time over a run of null lists."""
    return F.coalesce(lists, F.array().cast(kind))


def literal_path(path: str) -> str:
    """A path that Spark will not take for a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def arrow_schema(schema: StructType) -> pa.Schema:
    """Each field notes the Spark field that it stands for. Null stands for a type that Arrow lacks."""

    def converted(field: StructField) -> pa.Field:
        try:
            kind = to_arrow_schema(StructType([field]), **_TIME_ZONE)[0].type
        except TypeError:
            return pa.field(field.name, pa.null())
        return pa.field(field.name, kind, metadata={SPARK_FIELD: field.json()})

    return pa.schema(map(converted, schema))


def spark_schema(schema: pa.Schema) -> StructType:
    def converted(field: pa.Field) -> StructField:
        if noted := (field.metadata or {}).get(SPARK_FIELD):
            before = StructField.fromJson(json.loads(noted))
            return StructField(field.name, before.dataType, metadata=before.metadata)
        return StructField(field.name, from_arrow_type(field.type, prefer_timestamp_ntz=True))

    return with_vector_types(StructType(list(map(converted, schema))))


def with_vector_types(schema: StructType) -> StructType:
    """With Spark's vector type for a bag's structs that are vectors, as other programs write them."""

    def converted(field: StructField) -> StructField:
        instance = field.dataType.elementType if isinstance(field.dataType, ArrayType) else None
        if not isinstance(instance, StructType) or instance.simpleString() != _VECTOR_STRUCT:
            return field
        # Workers import this module too, and pyspark.ml would cost each of them a second or two.
        from pyspark.ml.linalg import VectorUDT

        return StructField(field.name, ArrayType(VectorUDT()), metadata=field.metadata)

    return StructType(list(map(converted, schema)))


def record_fields(df: DataFrame) -> list[StructField]:
    """The fields of the instances if the bags are arrays of structs; otherwise none."""
    instance = getattr(df.schema[BAG].dataType, "elementType", None)
    return instance.fields if isinstance(instance, StructType) else []


def holds_vectors(df: DataFrame) -> bool:
    """Whether the bags are array<vector>. Anything but that and arrays of arrays is refused."""
    kind = df.schema[BAG].dataType
    instance = kind.elementType if isinstance(kind, ArrayType) else None
    if not isinstance(instance, ArrayType) and kind.simpleString() != "array<vector>":
        raise InputError(f"The column {BAG!r} must be array<array<number>>, not {kind.simpleString()}.")
    return not isinstance(instance, ArrayType)


def stored_bags(df: DataFrame) -> Column:
    """The bags as vectors, floats or doubles, whichever needs no copy."""
    as_they_are = holds_vectors(df) or df.schema[BAG].dataType.simpleString() == "array<array<float>>"
    return F.col(BAG) if as_they_are else F.col(BAG).cast("array<array<double>>")


def dense_bags(df: DataFrame) -> Column:
    """The bags as array<array<double>>."""
    from pyspark.ml.functions import vector_to_array

    if holds_vectors(df):
        return F.transform(BAG, lambda vector: F.when(vector.isNotNull(), vector_to_array(vector)))
    return F.col(BAG).cast("array<array<double>>")


def filtered_rows(df: DataFrame, condition: str, anyway: Column | None = None) -> DataFrame | None:
    """The rows that pass the condition, or `anyway`. None when it names a column that `df` lacks."""
    try:
        passing = df.where(condition)
        passing.schema  # noqa: B018 (Spark Connect resolves it only now)
    except (AnalysisException, ParseException) as error:
        if "UNRESOLVED_COLUMN" in str(error):
            return None
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The filter {condition!r} is not a valid SQL condition: {cause}") from None
    return passing if anyway is None else df.where(F.expr(condition) | anyway)


def session_zone(spark: SparkSession) -> str:
    return str(spark.conf.get("spark.sql.session.timeZone"))


def per_partition(df: DataFrame, work: Callable[[Batches], T]) -> list[T]:
    """Run one job that gives a small result for each partition, in order."""

    def pack(batches: Batches) -> Batches:
        yield pickled(work(batches))

    return list(map(item_of, df.mapInArrow(pack, ITEM).collect()))


def to_spark(spark: SparkSession, table: pa.Table) -> DataFrame:
    """A table's rows in order. They travel as compressed Arrow chunks, which spares the JVM's heap."""

    def unpack(batches: Batches) -> Batches:
        for batch in batches:
            for chunk in batch.column(0):
                yield from pa.ipc.open_stream(chunk.as_buffer())

    cores = spark.sparkContext.defaultParallelism
    count = min(len(table), cores * -(-table.nbytes // (cores * CHUNK_BYTES)))
    pieces = np.array_split(np.arange(len(table)), max(count, 1))
    chunks = [(_serialized(table.take(rows)),) for rows in pieces]
    tasks = min(len(chunks), max(cores, -(-table.nbytes // _PARTITION_BYTES)))
    frame = spark.createDataFrame(
        spark.sparkContext.parallelize(chunks, tasks), "chunk binary", verifySchema=False
    )
    return frame.mapInArrow(unpack, spark_schema(table.schema))


def _serialized(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
