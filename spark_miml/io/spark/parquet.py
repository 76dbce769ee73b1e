"""Parquet through Spark's own reader, on classic Spark and over Connect."""

import base64
import logging
import posixpath
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial, reduce
from urllib.parse import unquote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.errors import InputError
from spark_miml.io.formats.detection import InputFiles, is_hidden, refuse_lake_folders
from spark_miml.io.formats.lakes import refuse_lake_tables
from spark_miml.io.formats.parquet import (
    SPARK_SCHEMA,
    damaged_parquet,
    refuse_other_features,
    row_number_columns,
)
from spark_miml.io.schema.bag_table import TIME_ZONE
from spark_miml.io.schema.options import listed
from spark_miml.io.spark.frames import column, literal_path, with_vector_types
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.storage.publish import UNFINISHED

log = logging.getLogger("spark_miml")

# Spark reads a folder's largest files first. Up to this many are read one by one, to keep their order.
_MOST_ORDERED_FILES = 32
_MOST_FOOTERS = 32  # that the driver compares
_NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"


def read_parquet_files(
    spark: SparkSession, inputs: InputFiles, in_order: bool
) -> tuple[DataFrame, list[str]]:
    """As `Executor.parquet`. Without `in_order`, a folder's files are read in any order."""
    fs, nested = FileSystem(spark, inputs.path), inputs.has_subfolders
    if is_hidden(posixpath.basename(inputs.files[0])):
        raise InputError(f"Spark passes over a file whose name starts with _ or a dot. Rename {inputs.path}.")
    paths = [inputs.base] if fs.is_dir(inputs.path) else inputs.files
    base, last = fs.absolute(inputs.base), fs.absolute(inputs.files[-1])
    folders = last.removeprefix(base + "/").split("/")[: None if nested else -1]
    partitioned = bool(folders) and all("=" in name for name in folders)
    options = {"basePath": base} if partitioned else {"recursiveFileLookup": str(nested)}
    read = partial(_read, spark, literal_paths(inputs, paths), inputs.path)

    zones: dict[str, str] = {}

    def open_all() -> tuple[DataFrame, list[str]]:
        df = None
        if nested or len(inputs.files) > 1:
            # Some file may have a column that the first lacks. If types clash, the first file's must serve.
            with suppress(InputError):
                df = read(options | {"mergeSchema": "true"})
        df = read(options) if df is None else df
        files = sorted(map(unquote, df.inputFiles()))
        if nested:
            refuse_lake_folders(fs, _table_folders(files))
        # The files of one Spark job share a name but for their numbers, and have the same footer.
        jobs = list({re.sub(r"^part-\d+", "", posixpath.basename(file)): file for file in files}.values())
        notes = {
            file: fs.parquet_footer(file).getKeyValueMetaData()
            for file in jobs[:: len(jobs) // _MOST_FOOTERS + 1]
        }
        refuse_other_features({file: own.get(SPARK_SCHEMA) for file, own in notes.items()})
        for own in notes.values():
            zones.update(_zones_in(own.get("ARROW:schema")))
        aside = partition_columns(df) + [
            name for own in notes.values() for name in row_number_columns(own.get("pandas"))
        ]
        if in_order and not nested and 1 < len(inputs.files) <= _MOST_ORDERED_FILES:
            reader = spark.read.options(**options).schema(df.schema)
            df = reduce(DataFrame.union, map(reader.parquet, literal_paths(inputs, inputs.files)))
        return df, aside

    try:
        df, aside = open_all()
    except InputError as error:
        if "NANOS" not in str(error):
            raise
        df, aside = _with_microseconds(spark, open_all, inputs.path)
    for name, zone in zones.items():
        if name in df.columns:
            df = df.withMetadata(name, df.schema[name].metadata | {TIME_ZONE: zone})
    return df, aside


def _zones_in(arrow_note: str | None) -> dict[str, str]:
    """Spark does not read the zones that pandas and Arrow note for their timestamps."""
    with suppress(ValueError, pa.ArrowException, OSError):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(arrow_note or "")))
        return {field.name: field.type.tz for field in schema if getattr(field.type, "tz", None)}
    return {}


def _with_microseconds(
    spark: SparkSession, open_all: Callable[[], tuple[DataFrame, list[str]]], name: str
) -> tuple[DataFrame, list[str]]:
    """Spark reads timestamps in nanoseconds, which pandas writes, only as numbers and under a setting."""
    spark.conf.set(_NANOS_AS_LONG, "true")
    try:
        df, aside = open_all()
        file = unquote(df.inputFiles()[0])
        types = {
            own.getName(): own.toString()
            for own in FileSystem(spark, file).parquet_footer(file).getSchema().getFields()
        }
        nested = [own for own, kind in types.items() if "TIMESTAMP(NANOS" in kind and "{" in kind]
        if nested:
            log.warning(
                f"{name}: Spark cannot read nanoseconds in lists or structs, so it leaves out"
                f" {listed(nested)}."
            )
        for own, kind in types.items():
            if "TIMESTAMP(NANOS" in kind and own not in nested:
                micros = ((column(own) - F.pmod(column(own), F.lit(1000))).cast("decimal(19)") / 1000).cast(
                    "long"
                )
                local_time = F.expr("timestamp_ntz'1970-01-01'") + F.make_dt_interval(
                    secs=(micros.cast("decimal(18)") / 10**6)
                )
                df = df.withColumn(own, F.timestamp_micros(micros) if "NANOS,true" in kind else local_time)
        df = df.drop(*nested)
        # Making the RDD plans the scan now, while the setting holds.
        return DataFrame(spark._jsparkSession.createDataFrame(df._jdf.rdd(), df._jdf.schema()), spark), aside
    finally:
        spark.conf.unset(_NANOS_AS_LONG)


def read_over_connect(spark: SparkSession, path: str) -> DataFrame:
    """Only DataFrames reach the server's files, so it is asked for each marker by name."""

    def exists(folder: str, mark: str) -> bool:
        try:
            return bool(spark.read.format("binaryFile").load(f"{literal_path(folder)}/{mark}").columns)
        except AnalysisException:
            return False

    def refuse_unfinished(folder: str) -> None:
        if exists(folder, UNFINISHED):
            raise InputError(
                f"{folder} is half-written: the run that writes it has not finished. Run it again."
            )

    if "*" not in path:  # the files of these may not even be readable as one table
        refuse_unfinished(path.rstrip("/"))
        refuse_lake_tables([path.rstrip("/")] if "/" in path else [], exists)
    df = _read(spark, [path if "*" in path else literal_path(path)], path, {})
    folders = _table_folders(list(map(unquote, df.inputFiles())))
    refuse_lake_tables(sorted(folders), exists)
    for folder in folders:
        refuse_unfinished(folder)
    return df


def _table_folders(files: Collection[str]) -> set[str]:
    """The folders of these files, above any partitions."""
    return {re.sub(r"(/[^/=]+=[^/]*)+$", "", posixpath.dirname(file)) for file in files}


def literal_paths(inputs: InputFiles, paths: Collection[str]) -> list[str]:
    return [literal_path(inputs.fs.absolute(path)) for path in paths]


def _read(spark: SparkSession, paths: list[str], name: str, options: dict[str, str]) -> DataFrame:
    try:
        df = spark.read.options(**options).parquet(*paths)
        schema = with_vector_types(df.schema)
    except (Py4JJavaError, PySparkException) as error:
        cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
        while cause is not None and cause.getCause() is not None:
            cause = cause.getCause()
        raise damaged_parquet(name, (cause is not None and cause.getMessage()) or error) from None
    return df if schema == df.schema else spark.read.options(**options).schema(schema).parquet(*paths)


def partition_columns(df: DataFrame) -> list[str]:
    """The columns whose values are the names of folders."""
    return re.findall(r"/([^/=]+)=[^/]*(?=/)", unquote("".join(df.inputFiles()[:1])))
