"""A table as Spark's own readers give it, for the stages of a pipeline that take rows."""

from collections import Counter
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from spark_miml.errors import InputError
from spark_miml.io.formats import delimited
from spark_miml.io.formats.detection import InputFiles, find, load_head
from spark_miml.io.formats.table import identify
from spark_miml.io.formats.text import decode
from spark_miml.io.frame import LineError, Tables
from spark_miml.io.schema.cells import is_missing, is_text
from spark_miml.io.schema.columns import Header
from spark_miml.io.schema.labels import distinct
from spark_miml.io.schema.layout import SAMPLE_ROWS
from spark_miml.io.schema.options import TABLE, ReadOptions
from spark_miml.io.schema.table_sample import TableSample
from spark_miml.io.schema.typed_columns import column_parser, parsed
from spark_miml.io.spark.executor import SparkFrame
from spark_miml.io.spark.frames import literal_path
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.parquet import read_parquet_files
from spark_miml.io.spark.reader import catalog_table


def read_rows(spark: SparkSession, path: str, format: str | None, options: ReadOptions) -> DataFrame:
    """The columns in `options.model_types` get those types, so that 007 stays text and a date is a date."""
    if path.startswith(TABLE):
        return _in_models_types(catalog_table(spark, path), path, options)
    found = find(FileSystem(spark, path), path)
    format, files = identify(found, format), [literal_path(found.fs.absolute(file)) for file in found.files]
    if format == "parquet":
        df = read_parquet_files(spark, found, in_order=False)[0]
    elif format == "jsonl":
        df = spark.read.json(files, mode="FAILFAST")
    elif format in ("csv", "tsv"):
        reader = spark.read.options(**_csv_options(found))
        texts = {name for name, kind in options.model_types.items() if kind in ("text", "date", "timestamp")}
        inferred = reader.csv(files, inferSchema=True).schema
        fields = [
            StructField(field.name, StringType()) if field.name in texts else field for field in inferred
        ]
        df = reader.csv(files, StructType(fields))
    else:
        raise InputError(f"This model reads a table, and {path} is {format}.")
    return _in_models_types(df, path, options)


def _csv_options(found: InputFiles) -> dict[str, Any]:
    head, complete = load_head(found.fs, found.files[0])
    dialect, first = delimited.sniff(
        decode(head, found.path, None, complete), complete, found.path, ReadOptions()
    )
    cells = (cell for at in range(first.num_columns) for cell in distinct(first, at))
    gaps = Counter(cell for cell in cells if cell and is_missing(cell))
    options = {"header": True, "multiLine": True, "escape": '"', "mode": "FAILFAST", "sep": dialect.sep}
    return options | ({"nullValue": max(gaps, key=gaps.__getitem__)} if gaps else {})


def _in_models_types(df: DataFrame, path: str, options: ReadOptions) -> DataFrame:
    rows = SparkFrame.of(df)
    typed = [
        at
        for at, field in enumerate(rows.schema)
        if is_text(field.type) and options.model_types.get(field.name, "text") != "text"
    ]
    if not typed:
        return df
    sample = TableSample(Header(df.columns, path), rows.head(SAMPLE_ROWS), None, options, rows)
    parsers, schema = {at: column_parser(sample, at) for at in typed}, rows.schema
    for at, parser in parsers.items():
        schema = schema.set(at, parser.type.field(0))

    def convert(tables: Tables) -> Tables:
        for table in tables:
            columns = [
                parsed(parsers[at], table) if at in parsers else table[at] for at in range(len(schema))
            ]
            yield pa.table(columns, names=schema.names)

    converted = rows.numbered().map(convert, schema)
    try:
        converted.collect(lambda tables: sum(map(len, tables)))
    except LineError as error:
        raise InputError(f"{path}: {error.cause}.") from None
    return converted.df
