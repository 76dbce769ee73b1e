"""Bridges between Arrow tables and DataFrames."""

import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
from pyspark.sql.types import ArrayType, StructType, UserDefinedType

from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import BAG

T = TypeVar("T")
Batches = Iterator[pa.RecordBatch]

CHUNK_BYTES = 2 << 20
_PARTITION_BYTES = 16 << 20


def is_connect(spark: SparkSession) -> bool:
    return ".connect." in type(spark).__module__


def column(name: str) -> Column:
    """A column whose name may hold dots and backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def by_position(df: DataFrame) -> DataFrame:
    """`df` with plain column names, which mapInArrow needs."""
    return df.toDF(*(f"c{position}" for position in range(len(df.columns))))


def literal_path(path: str) -> str:
    """A path that Spark will not take for a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def arrow_schema(schema: StructType) -> pa.Schema:
    """Null stands for a type that Arrow lacks."""

    def converted(kind: Any) -> pa.DataType:
        if isinstance(kind, ArrayType):
            return pa.list_(converted(kind.elementType))
        try:
            return to_arrow_type(kind.sqlType() if isinstance(kind, UserDefinedType) else kind)
        except TypeError:
            return pa.null()

    return pa.schema([(field.name, converted(field.dataType)) for field in schema])


def bag_arrays(df: DataFrame, name: str = BAG) -> Column:
    """A column of bags as array<array<double>>, whatever holds its instances."""
    # Workers import this module too, and pyspark.ml would cost each of them a second or two.
    from pyspark.ml.functions import vector_to_array
    from pyspark.ml.linalg import VectorUDT

    kind = df.schema[name].dataType
    if isinstance(kind, ArrayType) and isinstance(kind.elementType, VectorUDT):
        return F.transform(column(name), lambda vector: F.when(vector.isNotNull(), vector_to_array(vector)))
    if not (isinstance(kind, ArrayType) and isinstance(kind.elementType, ArrayType)):
        raise InputError(f"The column {name!r} must be array<array<number>>, not {kind.simpleString()}.")
    return column(name).cast("array<array<double>>")


def with_names(df: DataFrame, names: Mapping[str, tuple[str, Any]]) -> DataFrame:
    """`df` with a metadata entry, given as key and value, on some columns. None adds nothing."""
    chosen = []
    for field in df.schema:
        key, value = names.get(field.name, ("", None))
        metadata = field.metadata if value is None else field.metadata | {key: list(value)}
        chosen.append(column(field.name).alias(field.name, metadata=metadata))
    return df.select(chosen)


def per_partition(df: DataFrame, work: Callable[[Batches], T]) -> list[T]:
    """Run one job that gives a small result for each partition, in order."""

    def pack(batches: Batches) -> Batches:
        yield pa.record_batch([pa.array([pickle.dumps(work(batches))], pa.binary())], names=["result"])

    return [pickle.loads(row[0]) for row in df.mapInArrow(pack, "result binary").collect()]


def first_rows(df: DataFrame, count: int) -> pa.Table:
    """The first rows, with columns by position."""

    def gather(batches: Batches) -> list[bytes]:
        return [_serialized(pa.Table.from_batches([batch])) for batch in batches]

    parts = [part for found in per_partition(by_position(df.limit(count)), gather) for part in found]
    tables = [pa.ipc.open_stream(part).read_all() for part in parts]
    return pa.concat_tables(tables) if tables else arrow_schema(by_position(df).schema).empty_table()


def parallelized(spark: SparkSession, rows: list[tuple[Any, ...]], size: int, schema: str) -> DataFrame:
    """Rows of `size` bytes in all, spread in order over the cores, and so that no task is large."""
    context = spark.sparkContext
    count = min(len(rows), max(context.defaultParallelism, -(-size // _PARTITION_BYTES)))
    return spark.createDataFrame(context.parallelize(rows, count), schema, verifySchema=False)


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
    frame = parallelized(spark, chunks, table.nbytes, "chunk binary")
    return frame.mapInArrow(unpack, from_arrow_schema(table.schema))


def _serialized(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
