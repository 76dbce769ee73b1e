"""Text files as blocks of lines on Spark's workers.

Spark splits the files and finds the line ends; our own parsers, the same as without Spark, read the lines.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.io.formats.detection import Found, is_hidden, load
from spark_miml.io.formats.text import LineError, decode_lines, is_wide, split_lines
from spark_miml.io.spark.frames import CHUNK_BYTES, Batches, literal_path, parallelized

Block = tuple[str, int]  # a file, and where in it the block starts; 0 at the top


@dataclass(frozen=True)
class Lines:
    """`frame` has `file`, `block` and `data`. Unless `split_by_spark`, a block starts at a line number."""

    frame: DataFrame
    encoding: str | None
    found: Found
    split_by_spark: bool

    def file_name(self, file: str) -> str:
        return self.found.path if len(self.found.files) == 1 else unquote(file).removeprefix("file://")

    def line_number(self, block: Block, line: int) -> int:
        """The number in its file of a block's line. Costs a pass over the earlier blocks."""
        file, start = block
        if start and self.split_by_spark:
            return line + self.frame.where((F.col("file") == file) & (F.col("block") < start)).count()
        return line + start

    def placed(self, block: Block, error: LineError) -> Exception:
        return LineError(self.line_number(block, error.line), error.cause).within(self.file_name(block[0]))


def open_lines(spark: SparkSession, found: Found, encoding: str | None) -> Lines:
    names = [posixpath.basename(file) for file in found.files]
    if is_wide(encoding) or any(is_hidden(name) or ":" in name or name.endswith(".GZ") for name in names):
        return split_on_driver(spark, found, encoding)
    text = spark.read.text([literal_path(found.fs.absolute(file)) for file in found.files])
    frame = text.select(
        F.col("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("block"),
        F.col("value").cast("binary").alias("data"),
    )
    return Lines(frame, encoding, found, True)


def split_on_driver(spark: SparkSession, found: Found, encoding: str | None) -> Lines:
    """For files that Spark cannot split: UTF-16, a line break in a quoted cell, or a name it ignores."""
    rows = []
    for file in found.files:
        start, size, quotes, lines = 0, 0, 0, []
        try:
            for line in split_lines(load(found.fs, file), encoding):
                lines.append(line)
                size, quotes = size + len(line), quotes + line.count('"')
                if size > CHUNK_BYTES and (quotes % 2 == 0 or found.format == "jsonl"):
                    rows.append((file, start, "\n".join(lines).encode()))
                    start, size, lines = start + len(lines), 0, []
        except LineError as error:
            raise error.within(file) from None
        rows.append((file, start, "\n".join(lines).encode()))
    frame = parallelized(
        spark, rows, sum(len(row[2]) for row in rows), "file string, block long, data binary"
    )
    return Lines(frame, "utf-8", found, False)


def blocks(batches: Batches, encoding: str | None) -> Iterator[tuple[Block, Iterator[str]]]:
    """On a worker: the blocks of a partition of `Lines.frame`."""
    rows = (
        row for batch in batches for row in zip(*(part.to_pylist() for part in batch.columns), strict=True)
    )
    for block, own in groupby(rows, itemgetter(0, 1)):
        yield block, decode_lines((line for row in own for line in row[2].split(b"\n")), encoding)
