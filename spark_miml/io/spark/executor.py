"""Runs the readers on Spark, which lists and splits the files and moves the rows; our Python parses them."""

from __future__ import annotations

import pickle
import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.errors import InputError
from spark_miml.io.arrow import to_numpy
from spark_miml.io.formats.detection import InputFiles, is_hidden, load_head
from spark_miml.io.formats.lines import DATA, load_lines
from spark_miml.io.formats.text import decode, encoding_of
from spark_miml.io.frame import FILE, LINE, PART, PLACE, Frame, LineError, LocalFrame, Tables, selected
from spark_miml.io.spark.frames import (
    Batches,
    arrow_schema,
    by_position,
    empty_if_null,
    filtered_rows,
    per_partition,
    spark_schema,
    to_spark,
)
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.parquet import literal_paths, read_parquet_files

T = TypeVar("T")

_FILE_BYTES_A_TASK = 32 << 20
_ERROR = "_error"


@dataclass(frozen=True)
class SparkFrame:
    """A `frame.Frame`: the rows of `source` after `work`. Consecutive steps in Python run as one."""

    source: DataFrame
    schema: pa.Schema
    work: Callable[[Tables], Tables] | None = None

    @staticmethod
    def of(df: DataFrame) -> SparkFrame:
        return SparkFrame(df, arrow_schema(df.schema))

    @property
    def df(self) -> DataFrame:
        if self.work is None:
            return self.source
        source, tables_of = self._input()

        def run(batches: Batches) -> Batches:
            try:
                yield from (batch for table in tables_of(batches) for batch in table.to_batches())
            except LineError as error:
                raise InputError(f"The input changed after it was checked: {error.cause}.") from None

        return source.mapInArrow(run, spark_schema(self.schema))

    def map(self, work: Callable[[Tables], Tables], schema: pa.Schema) -> SparkFrame:
        before, names = self.work or iter, schema.names
        return SparkFrame(self.source, schema, lambda tables: (t.select(names) for t in work(before(tables))))

    def collect(self, work: Callable[[Tables], T]) -> list[T]:
        """A task returns its error, so that Spark does not retry it, and the earliest one can be raised."""
        source, tables_of = self._input()

        def attempt(batches: Batches) -> T | LineError | InputError:
            try:
                return work(tables_of(batches))
            except (LineError, InputError) as error:
                return error

        results = per_partition(source, attempt)
        if errors := [result for result in results if isinstance(result, LineError | InputError)]:
            raise min(errors, key=lambda error: getattr(error, "place", ()))
        return [result for result in results if not isinstance(result, LineError | InputError)]

    def select(self, columns: Collection[tuple[int, str]]) -> SparkFrame:
        if self.work is None:
            return SparkFrame.of(
                by_position(self.source).select([F.col(f"c{at}").alias(name) for at, name in columns])
            )
        schema = pa.schema([self.schema.field(at).with_name(name) for at, name in columns])
        return self.map(lambda tables: (selected(table, columns) for table in tables), schema)

    def head(self, count: int) -> pa.Table:
        parts = [table for part in SparkFrame.of(self.df.limit(count)).collect(list) for table in part]
        return pa.concat_tables(parts) if parts else self.schema.empty_table()

    def numbered(self) -> SparkFrame:
        places = F.lit(""), F.lit(0).cast("long"), F.monotonically_increasing_id()
        return SparkFrame.of(
            self.df.select("*", *(c.alias(name) for c, name in zip(places, PLACE, strict=True)))
        )

    def grouped(self, key: str) -> SparkFrame:
        """An error has a null key, which sorts first."""
        shuffled = SparkFrame.of(self._with_errors().repartition(key).sortWithinPartitions(key, *PLACE))
        return shuffled.map(lambda tables: _whole_groups(_raising(tables), key), self.schema)

    def in_file_order(self) -> SparkFrame:
        return SparkFrame.of(self.df.orderBy(*PLACE))

    def where(self, condition: str) -> SparkFrame | None:
        if self.work is None:
            rows = filtered_rows(self.source, condition)
            return None if rows is None else SparkFrame.of(rows)
        rows = filtered_rows(self._with_errors(), condition, F.col(_ERROR).isNotNull())
        return None if rows is None else SparkFrame.of(rows).map(_raising, self.schema)

    def followed_by(self, other: Frame) -> SparkFrame:
        if isinstance(other, LocalFrame):
            other = SparkFrame.of(to_spark(self.source.sparkSession, other.table)).map(iter, self.schema)
        assert isinstance(other, SparkFrame)
        return SparkFrame.of(self._with_errors().union(other._with_errors())).map(_raising, self.schema)

    def _with_errors(self) -> DataFrame:
        """The rows, for steps in Spark. An error so far passes through those as a row, up to `_raising`."""
        (source, tables_of), schema = self._input(), self.schema

        def with_errors(batches: Batches) -> Batches:
            written = schema  # all batches of a task must have the same types, down to a time zone
            try:
                for table in tables_of(batches):
                    yield from table.append_column(_ERROR, pa.nulls(len(table), pa.binary())).to_batches()
                    written = table.schema
            except LineError as error:
                blanks = [pa.nulls(1, field.type) for field in written]
                yield pa.record_batch(
                    [*blanks, pa.array([pickle.dumps(error)])], names=[*schema.names, _ERROR]
                )

        return source.mapInArrow(with_errors, spark_schema(schema.append(pa.field(_ERROR, pa.binary()))))

    def _input(self) -> tuple[DataFrame, Callable[[Batches], Tables]]:
        """`source` as mapInArrow takes it, and what turns its batches into this frame's."""
        own, work, source = arrow_schema(self.source.schema), self.work or iter, by_position(self.source)
        columns = [F.lit(None) if pa.types.is_null(f.type) else F.col(f"c{at}") for at, f in enumerate(own)]
        # Null lists travel as empty ones, with a flag.
        lists = [at for at, field in enumerate(own) if pa.types.is_list(field.type)]
        flags = [columns[at].isNull() for at in lists]
        for at in lists:
            columns[at] = empty_if_null(columns[at], source.schema[at].dataType)

        def as_table(batch: pa.RecordBatch) -> pa.Table:
            arrays = batch.columns[: len(own)]
            for at, is_null in zip(lists, batch.columns[len(own) :], strict=True):
                if is_null.true_count:
                    arrays[at] = arrays[at].take(pa.array(np.arange(len(batch)), mask=to_numpy(is_null)))
            return pa.table(arrays, names=own.names)

        sent = by_position(source.select(*columns, *flags))
        return sent, lambda batches: work(as_table(batch) for batch in batches if len(batch))


def _raising(tables: Tables) -> Tables:
    for table in tables:
        if errors := table[_ERROR].drop_null().to_pylist():
            raise min(map(pickle.loads, errors), key=lambda error: error.place)
        yield table


def _whole_groups(tables: Tables, key: str) -> Tables:
    """Sorted batches, cut again so that no key is in two of them."""
    held: list[pa.Table] = []
    for table in tables:
        last_group = pc.index(table[key], table[key][-1]).as_py()
        if last_group or (held and held[-1][key][-1] != table[key][0]):
            yield pa.concat_tables([*held, table[:last_group]])
            held = []
        held.append(table[last_group:])
    if held:
        yield pa.concat_tables(held)


@dataclass(frozen=True)
class SparkExecutor:
    """A `detection.Executor`. Without `in_order`, a folder of Parquet files is read in any order."""

    spark: SparkSession
    in_order: bool = True

    def file_system(self, path: str) -> FileSystem:
        return FileSystem(self.spark, path)

    def spread(self, table: pa.Table) -> SparkFrame:
        return SparkFrame.of(to_spark(self.spark, table))

    def lines(self, inputs: InputFiles, encoding: str | None) -> SparkFrame:
        head, complete = load_head(inputs.fs, inputs.files[0])
        names = [posixpath.basename(file) for file in inputs.files]
        is_wide = encoding_of(head, encoding).startswith(("utf-16", "utf-32"))
        if is_wide or any(is_hidden(name) or ":" in name or name.endswith(".GZ") for name in names):
            return self.spread(
                load_lines(inputs, encoding, in_parts=True)
            )  # Spark cannot read these as lines
        decode(head, inputs.name_of(inputs.files[0]), encoding, complete)  # for its warning
        lines = self.spark.read.text(literal_paths(inputs, inputs.files)).select(
            F.col("_metadata.file_path").alias(FILE),
            F.col("_metadata.file_block_start").alias(PART),
            F.monotonically_increasing_id().alias(LINE),
            F.col("value").cast("binary").alias(DATA),
        )
        return SparkFrame.of(lines)

    def files(self, inputs: InputFiles) -> SparkFrame:
        fs, count = self.file_system(inputs.path), len(inputs.files)
        tasks = max(
            self.spark.sparkContext.defaultParallelism, sum(map(fs.size, inputs.files)) // _FILE_BYTES_A_TASK
        )
        if fs.is_local:
            paths = self.spark.sparkContext.parallelize(
                [(fs.local_path(f), None) for f in inputs.files], min(tasks, count)
            )
            return SparkFrame.of(self.spark.createDataFrame(paths, "path string, content binary"))
        contents = (
            self.spark.read.format("binaryFile")
            .load(literal_paths(inputs, inputs.files))
            .select("path", "content")
        )
        return SparkFrame.of(
            contents.repartitionByRange(min(tasks, count), "path").sortWithinPartitions("path")
        )

    def parquet(self, inputs: InputFiles) -> tuple[SparkFrame, Collection[str]]:
        df, aside = read_parquet_files(self.spark, inputs, self.in_order)
        return SparkFrame.of(df), aside
