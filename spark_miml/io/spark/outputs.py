"""Write a DataFrame as a Parquet folder or as one text file, and recognise what we wrote."""

import codecs
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StringType, StructType

from spark_miml.io.arrow import lists
from spark_miml.io.formats.detection import HEAD_BYTES, is_hidden
from spark_miml.io.schema.cells import write_text
from spark_miml.io.spark.csv_cells import joined_cells
from spark_miml.io.spark.frames import Batches, by_position
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.storage import publish
from spark_miml.io.storage.publish import Files

POSITION = "_position"
OUR_OPENING = "{ \t"  # white space that JSON ignores, by which we know a file of bags as one that we wrote
_SPARK_PART = re.compile(r"part-\d{5}-[\w.-]{36,}\.parquet")


@dataclass(frozen=True)
class Kind:
    """A kind of output: the file that marks its Parquet folders, and how its text files begin."""

    marker: str
    csv_header: bytes
    jsonl_line: bytes

    def is_ours(self, fs: Files, path: str) -> bool:
        if fs.is_dir(path):
            return self._is_our_folder(fs, path)
        start = fs.read_bytes(path, HEAD_BYTES)
        is_csv = start.startswith(codecs.BOM_UTF8)
        return not start or bool(re.match(self.csv_header if is_csv else self.jsonl_line, start))

    def _is_our_folder(self, fs: Files, path: str) -> bool:
        markers = {self.marker, publish.UNFINISHED}
        present = markers & set(fs.list(path))
        if not present:
            return False
        # An unfinished folder has no list of its files, and an old folder's marker may be empty.
        listed = present == {self.marker} and publish.marked_files(fs, posixpath.join(path, self.marker))
        for name in publish.walk(fs, path):
            is_data = name in listed if listed else _SPARK_PART.fullmatch(name)
            if not (is_data or name in markers or publish.is_side_file(name)):
                raise publish.not_ours(path, name)
        return True

    def check_target(self, fs: Files, path: str, overwrite: bool) -> None:
        publish.check_target(fs, path, overwrite, self.is_ours)


BAGS = Kind(
    "_spark_miml_bags", rb'.{3}"id"[,\t].*[,\t]"label(:|s"\r\n.*[,\t]\??\r)', re.escape(OUR_OPENING.encode())
)
SCORES = Kind(
    "_spark_miml_scores",
    rb'.*"(prediction"[^\n]"(probability|score):|label"[^\n]"(probability|score)"[^\n]"rank"[^\n]"model")',
    rb'\{.*("rawPrediction":|"label":.*"rank":\w+,"model":"[0-9a-f]{12}")',
)


@contextmanager
def writing(df: DataFrame, path: str, overwrite: bool, kind: Kind) -> Iterator["Output"]:
    """Whatever the block writes to the output appears at `path` whole, or not at all."""
    fs = FileSystem(df.sparkSession, path)
    with publish.publishing(fs, path, overwrite, kind.is_ours) as staging:
        yield Output(fs, staging, kind)


@dataclass(frozen=True)
class Output:
    """The text formats take their order from the column POSITION, which may be a struct."""

    fs: FileSystem
    path: str
    kind: Kind

    def parquet(self, df: DataFrame) -> None:
        # Scores do not repeat, and looking for repeats is a fifth of the JVM's work in scoring small bags.
        vectors = (field.name for field in df.schema if field.dataType.simpleString() == "vector")
        options = {f"parquet.enable.dictionary#{name}.values.list.element": "false" for name in vectors}
        df.write.options(**options).parquet(self.path)
        self.mark()

    def mark(self) -> None:
        """Lists the folder's files in its marker, by which a later run knows that it may replace them."""
        names = "".join(f"{name}\n" for name in self.fs.list(self.path) if not is_hidden(name))
        self.fs.write_bytes(posixpath.join(self.path, self.kind.marker), names.encode())

    def jsonl(
        self, df: DataFrame, fields: Sequence[Column], first_line: Callable[[Column], Column] | None = None
    ) -> None:
        """`first_line` changes the text of the first object."""
        record = F.to_json(F.struct(*fields), {"ignoreNullFields": "false"})
        lines = _in_one_partition(df.select(POSITION, record.alias("line")))
        line = F.col("line")
        if first_line:
            line = F.when(F.col("row") == 0, first_line(line)).otherwise(line)
        self._text(lines.select(line), "\n")

    def csv(
        self,
        df: DataFrame,
        ids: Column | None,
        fields: Sequence[Column],
        header: Sequence[str],
        sep: str,
        rows_of: Callable[..., list[list[str]]],
    ) -> None:
        """`rows_of` makes, from the values of a record's `fields`, the cells that follow the id in its rows.

        Without `ids`, the records are numbered from 1.
        """

        def lines_of(columns: list[pa.Array]) -> pa.Array:
            records = zip(*(column.to_pylist() for column in columns), strict=True)
            rows = [[sep.join(cells) for cells in rows_of(*record)] for record in records]
            return pa.array(rows, pa.list_(pa.string()))

        self._csv(df, ids, fields, header, sep, lines_of)

    def table(
        self,
        df: DataFrame,
        ids: Column | None,
        fields: Sequence[Column],
        header: Sequence[str],
        sep: str,
        decimal: str,
    ) -> None:
        """As `csv`, with one row for each record, whose cells are the `joined_cells` of `fields`."""

        def lines_of(columns: list[pa.Array]) -> pa.Array:
            return lists(joined_cells(columns, sep, decimal), np.arange(len(columns[0]) + 1))

        self._csv(df, ids, fields, header, sep, lines_of)

    def _csv(
        self,
        df: DataFrame,
        ids: Column | None,
        fields: Sequence[Column],
        header: Sequence[str],
        sep: str,
        lines_of: Callable[[list[pa.Array]], pa.Array],
    ) -> None:
        """Every task formats its own records. One task then sorts the finished lines and writes them."""

        def format_rows(batches: Batches) -> Batches:
            for batch in batches:
                position, ids, *values = batch.columns
                keys = [None if name is None else write_text(name) for name in ids.to_pylist()]
                arrays = [position, pa.array(keys, pa.string()), lines_of(values)]
                yield pa.record_batch(arrays, names=[POSITION, "key", "rows"])

        source = by_position(
            df.select(POSITION, (F.lit(None) if ids is None else ids).cast("string"), *fields)
        )
        order = df.schema[POSITION].dataType
        schema = StructType().add(POSITION, order).add("key", "string").add("rows", ArrayType(StringType()))
        body = source.mapInArrow(format_rows, schema)
        first, *rest = map(write_text, header)
        top = df.sparkSession.range(1, numPartitions=1).select(
            F.lit(None).cast(order), F.lit("\ufeff" + first), F.array(F.lit(sep.join(rest)))
        )  # a null sorts first
        key = F.coalesce("key", F.col("row").cast("string") if ids is None else F.lit(""))
        rows = F.transform("rows", lambda row: F.concat(key, F.lit(sep), row))
        self._text(_in_one_partition(body.union(top)).select(F.array_join(rows, "\r\n")), "\r\n")

    def _text(self, lines: DataFrame, line_end: str) -> None:
        folder = self.path + ".parts"
        try:
            lines.write.options(lineSep=line_end, compression="none", maxRecordsPerFile=0).text(folder)
            [part] = (name for name in self.fs.list(folder) if not is_hidden(name))
            self.fs.rename(posixpath.join(folder, part), self.path)
        finally:
            self.fs.delete(folder)


def with_position(df: DataFrame) -> DataFrame:
    return df.withColumn(POSITION, F.monotonically_increasing_id())


def _in_one_partition(df: DataFrame) -> DataFrame:
    """Sorted, with `row` counting from 0. A global sort would compute `df` twice, once to sample it."""
    return df.repartition(1).sortWithinPartitions(POSITION).withColumn("row", F.monotonically_increasing_id())
