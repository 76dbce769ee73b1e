"""Outputs that grow night by night: a table of Spark's catalog, and a folder of Parquet partitions.

Spark's own writer replaces partitions. It writes to a hidden folder, and moves each partition into place
once all tasks have succeeded.
"""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.errors import InputError
from spark_miml.io.formats.detection import is_hidden
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY
from spark_miml.io.schema.options import TABLE, listed
from spark_miml.io.spark.frames import column, literal_path
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.parquet import partition_columns
from spark_miml.io.storage import publish

_MARKER = "_spark_miml_partitions"
_ONLY_THESE_PARTITIONS = {
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "hive.exec.dynamic.partition.mode": "nonstrict",
}


@contextmanager
def configured(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """The session has these settings within the block."""
    before = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        with suppress(Py4JError, ConnectionError):  # the JVM may have died, which the block's error tells
            for key, earlier in before.items():
                spark.conf.unset(key) if earlier is None else spark.conf.set(key, earlier)


@dataclass(frozen=True)
class Destination:
    """Rows that replace the partitions in which they fall; without `partition_by`, all earlier rows."""

    spark: SparkSession
    name: str  # as the user gave it
    partition_by: Sequence[str]
    overwrite: bool

    def check(self) -> None:
        """Refuse what can be refused before the input is read."""
        with self._refusals():
            if (earlier := self._earlier()) is None:
                return
            found = self._partition_columns(earlier)
            if _lower(found) != _lower(self.partition_by):
                raise InputError(
                    f"{self.name} is partitioned by {listed(found) or 'nothing'}, and --partition-by names "
                    f"{listed(self.partition_by) or 'nothing'}. They must agree."
                )
            if not (self.overwrite or found or earlier.isEmpty()):
                raise publish.already_exists(self.name)

    def check_columns(self, df: DataFrame) -> None:
        """Other columns are the sign of someone else's table. Vectors must be over the same labels."""
        if (earlier := self._earlier()) is None:
            return
        if sorted(_lower(earlier.columns)) != sorted(_lower(df.columns)):
            raise InputError(
                f"{self.name} has the columns {listed(earlier.columns, 20)}, and this run would write "
                f"{listed(df.columns, 20)}. Choose another output, or remove it yourself."
            )
        labels = {field.name: field.metadata.get(LABEL_NAMES_KEY) for field in earlier.schema}
        for field in df.schema:
            if (theirs := labels.get(field.name)) and theirs != field.metadata.get(LABEL_NAMES_KEY):
                raise InputError(
                    f"The vectors in {self.name} are over the labels {listed(theirs)}, and this model has "
                    "others. Choose another output. With --long, the labels may change."
                )

    def write(self, df: DataFrame) -> None:
        """This reads `df` several times, so it should be held."""
        with self._refusals(), configured(self.spark, _ONLY_THESE_PARTITIONS):
            earlier = self._earlier()
            if df.isEmpty():
                if self.partition_by:
                    return
                df = df if earlier is None else earlier.limit(0)  # the types of no rows may be guesses
            if earlier is not None and not self.overwrite:
                self._refuse_to_replace(earlier, df)
            self._write(df, earlier)

    def _refuse_to_replace(self, earlier: DataFrame, df: DataFrame) -> None:
        def key(rows: DataFrame) -> DataFrame:
            return rows.select(F.struct(*map(column, self.partition_by)).alias("key"))

        if taken := key(earlier).join(F.broadcast(key(df).distinct()), "key", "left_semi").first():
            values = "".join(f", {name}={value}" for name, value in taken.key.asDict().items())
            raise InputError(f"{self.name}{values} already has rows. To replace them, pass --overwrite.")

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        with publish.write_errors(self.name):
            try:
                yield
            except AnalysisException as error:
                cause = str(error).strip().splitlines()[0]
                raise InputError(f"Cannot write to {self.name}: {cause}") from None

    def _earlier(self) -> DataFrame | None:
        """What is there, if anything."""
        raise NotImplementedError

    def _partition_columns(self, earlier: DataFrame) -> list[str]:
        raise NotImplementedError

    def _write(self, df: DataFrame, earlier: DataFrame | None) -> None:
        raise NotImplementedError


class CatalogTable(Destination):
    """It is made in the session's default format. One that exists keeps its format, location and grants."""

    @property
    def _table(self) -> str:
        return self.name.removeprefix(TABLE)

    def _earlier(self) -> DataFrame | None:
        if not self.spark.catalog.tableExists(self._table):
            return None
        self.spark.catalog.refreshTable(self._table)
        return self.spark.table(self._table)

    def _partition_columns(self, earlier: DataFrame) -> list[str]:
        return [found.name for found in self.spark.catalog.listColumns(self._table) if found.isPartition]

    def _write(self, df: DataFrame, earlier: DataFrame | None) -> None:
        if earlier is None:
            df.limit(0).write.partitionBy(*self.partition_by).saveAsTable(self._table)
        df = df.to(self.spark.table(self._table).schema)
        rows = self.spark.sql("DESCRIBE TABLE EXTENDED IDENTIFIER(:name)", {"name": self._table}).collect()
        facts = {row[0]: row[1] for row in rows}
        format = facts.get("Provider", "").lower()
        if self.partition_by or format not in ("parquet", "orc"):
            df.write.insertInto(self._table, overwrite=True)
            return
        # Spark would empty such a table before it writes the first row.
        fs = FileSystem(self.spark, facts["Location"])
        with publish.publishing(fs, facts["Location"], True, lambda *_: True) as staging:
            df.write.format(format).save(staging)
        self.spark.catalog.refreshTable(self._table)


class PartitionedFolder(Destination):
    @property
    def _fs(self) -> FileSystem:
        return FileSystem(self.spark, self.name)

    def check(self) -> None:
        def is_ours(fs: publish.Files, path: str) -> bool:
            return fs.is_dir(path) and _MARKER in fs.list(path)

        publish.check_target(self._fs, self.name, True, is_ours)
        super().check()

    def _earlier(self, like: DataFrame | None = None) -> DataFrame | None:
        fs = self._fs
        if not fs.exists(self.name) or all(map(is_hidden, fs.list(self.name))):
            return None
        reader = self.spark.read if like is None else self.spark.read.schema(like.schema)
        return reader.parquet(literal_path(fs.absolute(self.name)))

    def _partition_columns(self, earlier: DataFrame) -> list[str]:
        above = self._fs.absolute(self.name).count("=")  # the folder may itself lie in a partition
        return partition_columns(earlier)[above:]

    def _refuse_to_replace(self, earlier: DataFrame, df: DataFrame) -> None:
        # Spark guesses a partition's type from the folder's name, which would make 007 a number.
        super()._refuse_to_replace(self._earlier(like=df) or earlier, df)

    def _write(self, df: DataFrame, earlier: DataFrame | None) -> None:
        for field in () if earlier is None else earlier.drop(*self.partition_by).schema:
            theirs, ours = field.dataType, df.select(column(field.name)).schema[0].dataType
            if theirs.simpleString() != ours.simpleString():
                raise InputError(
                    f"In {self.name}, {field.name!r} is of type {theirs.simpleString()}, and this run would "
                    f"write {ours.simpleString()}. Choose another output."
                )
        if earlier is None:
            self._fs.write_bytes(posixpath.join(self.name, _MARKER), b"")
        df.write.partitionBy(*self.partition_by).parquet(self._fs.absolute(self.name), mode="overwrite")


def _lower(names: Sequence[str]) -> list[str]:
    return [name.lower() for name in names]
