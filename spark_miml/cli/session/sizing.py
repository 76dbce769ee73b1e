"""Spark's batch sizes and heap, from the size of the input's bags.

Spark counts a batch in rows, and a row is a bag: anything from a hundred bytes to a hundred megabytes.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from joblib import cpu_count
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from spark_miml.core.data.dataset import machine_memory
from spark_miml.errors import InputError
from spark_miml.io.formats.detection import find
from spark_miml.io.formats.table import identify
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.storage.publish import LocalFileSystem

MB = 2**20
# The most rows in a batch. Larger batches are no faster.
BATCH_ROWS = {
    "spark.sql.parquet.columnarReaderBatchSize": 64,
    "spark.sql.inMemoryColumnarStorage.batchSize": 1000,
    "spark.sql.execution.arrow.maxRecordsPerBatch": 1000,
}
_BATCH_BYTES = 32 * MB
_COPIES = 12  # of a batch in the heap: the reader's nesting levels, its growing vectors, rows and Arrow
_MOST_FILES = 200  # whose sizes are looked at
_FILE_A_BAG = (".npy", ".h5", ".hdf5")


@dataclass(frozen=True)
class InputSize:
    """The pieces that Spark reads whole, such as Parquet row groups, each as (stored bytes, bytes a bag)."""

    pieces: list[tuple[float, float]]
    total: float = math.inf  # the bytes of all files, decoded; infinite where that is not known

    @staticmethod
    def on_this_machine(path: str, format: str | None) -> InputSize:
        """From file sizes and Parquet footers. Empty for other input; the reader reports any fault."""
        pieces: list[tuple[float, float]] = []
        total = math.inf
        with suppress(InputError, OSError, pa.ArrowException):
            found = find(LocalFileSystem(), path)
            format = identify(found, format)
            tops = [Path(found.fs.absolute(file)) for file in found.files]  # files, or partition folders
            files = [
                file for top in tops for file in ([top] if top.is_file() else top.rglob("[!._]*.parquet"))
            ]
            for file in sorted(files, key=os.path.getsize)[-_MOST_FILES:]:
                if format == "parquet":
                    pieces += _row_groups(file)
                elif file.suffix in _FILE_A_BAG:
                    pieces.append((os.path.getsize(file), os.path.getsize(file)))
            if 0 < len(files) <= _MOST_FILES and not any(file.suffix == ".gz" for file in files):
                total = sum(map(_decoded_bytes if format == "parquet" else os.path.getsize, files))
        return InputSize(pieces, total)

    @staticmethod
    def through_spark(spark: SparkSession, data: str, format: str | None) -> InputSize:
        """For a table, or Parquet on another file system: from one file's size and its count of rows."""
        with suppress(InputError, OSError, PySparkException, Py4JError):
            if data.startswith("table:"):
                files = [file for file in spark.table(data[6:]).inputFiles() if file.endswith(".parquet")]
            else:
                found = find(FileSystem(spark, data), data)
                format = identify(found, format)
                files = spark.read.parquet(found.files[0]).inputFiles() if format == "parquet" else []
            if files and (size := FileSystem(spark, files[0]).size(unquote(files[0]))) > _BATCH_BYTES / 8:
                return InputSize([(size, size / max(spark.read.parquet(unquote(files[0])).count(), 1))])
        return InputSize([])

    @staticmethod
    def together(sizes: Sequence[InputSize]) -> InputSize:
        pieces = [piece for size in sizes for piece in size.pieces]
        return InputSize(pieces, sum(size.total for size in sizes) if sizes else math.inf)

    def batch_rows(self) -> dict[str, str]:
        rows = max(1, int(_BATCH_BYTES // max([1, *(bag for _, bag in self.pieces)])))
        return {key: str(min(most, rows)) for key, most in BATCH_ROWS.items()}

    def heap_megabytes(self) -> int:
        """A quarter of the memory, from 1 to 8 GB; or up to 60% of it, to read a piece on every core."""
        memory = machine_memory()
        needs = sorted(1.5 * stored + _COPIES * max(bag, _BATCH_BYTES) for stored, bag in self.pieces)
        need = 1024 * MB + sum(needs[-cpu_count() :])
        return int(max(1024 * MB, min(memory / 4, 8192 * MB), min(need, 0.6 * memory)) // MB)


def _decoded_bytes(file: Path) -> float:
    return pq.read_metadata(file).num_rows * max((bag for _, bag in _row_groups(file)), default=0)


def _row_groups(file: Path) -> list[tuple[float, float]]:
    """A bag's size comes from the count of values, since compression can hide any number of them."""
    footer = pq.read_metadata(file)
    pieces = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        columns = [group.column(at) for at in range(group.num_columns)]
        decoded = sum(chunk.num_values * (4 if chunk.physical_type == "FLOAT" else 8) for chunk in columns)
        pieces.append(
            (sum(chunk.total_compressed_size for chunk in columns), decoded / max(group.num_rows, 1))
        )
    return pieces
