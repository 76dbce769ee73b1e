"""Read bags of any format into a DataFrame."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.errors import InputError
from spark_miml.io.formats.table import FORMATS, check_options, checked_format, suffix_format
from spark_miml.io.frame import LocalFrame
from spark_miml.io.reading import Open, labelled_bags, open_files
from spark_miml.io.schema.assembly import ASSEMBLY
from spark_miml.io.schema.bag_table import (
    BAG,
    FEATURE_NAMES,
    FIRST_INDEX,
    ID,
    INFO,
    LABEL_NAMES_KEY,
    LABELS_COL,
    STANDARD,
    SUBJECT,
    BagMetadata,
    BagTable,
    TypedTable,
)
from spark_miml.io.schema.options import ReadOptions, listed, option_name
from spark_miml.io.schema.subjects import combined
from spark_miml.io.spark.executor import SparkExecutor, SparkFrame
from spark_miml.io.spark.frames import column, is_connect
from spark_miml.io.spark.parquet import partition_columns, read_over_connect


@dataclass(frozen=True)
class Source:
    """Bags with all the columns that could be carried along, and what else their file told."""

    df: DataFrame
    metadata: BagMetadata

    @property
    def bags(self) -> DataFrame:
        """What `read_bags` returns."""
        wanted = {*STANDARD, SUBJECT, INFO, *self.metadata.bag_columns}
        return (
            self.df
            if self.metadata.own_columns
            else self.df.select([column(c) for c in self.df.columns if c in wanted])
        )


def read_bags(
    spark: SparkSession, path: str | os.PathLike[str], format: str | None = None, **options: Any
) -> DataFrame:
    """Read bags as the columns `id`, `bag`, `labels` and maybe `unknownLabels`, `subject` and `instanceInfo`.

    The other columns of a label file follow, as do those of a table with one row a bag. Instances that are
    not only numbers are structs. Feature names ride in the metadata of `bag`, and declared label names in
    that of `labels`. Parquet with one row a bag is read lazily. Everything else is checked here, and a fault
    raises InputError with the file, the line or bag, and the cause.

    Parameters
    ----------
    spark : the session.
    path : a file, a folder or a pattern that Hadoop can open.
    format : `parquet`, `csv`, `tsv`, `jsonl`, `arff`, `mat`, `npy`, `npz`, `h5` or `h5ad`; by default the
        suffix tells.
    **options : such as `id_col`, `label_cols`, `labels` and `subject_col`; see docs/data-formats.md.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("calls.csv").write_text("id,pitch,labels\\na,1.5,owl\\na,2.5,owl\\n")
    >>> read_bags(spark, "calls.csv").first()
    Row(id='a', bag=[[1.5], [2.5]], labels=['owl'])
    """
    return open_path(spark, os.fspath(path), format, ReadOptions.of(options)).bags


def open_path(spark: SparkSession, path: str, format: str | None, options: ReadOptions) -> Source:
    executor = SparkExecutor(spark, options.in_order)
    if not is_connect(spark):
        return _bags(partial(open_files, executor, path, format), executor, path, options)
    if (checked_format(format, FORMATS) if format else suffix_format(path) or "parquet") != "parquet":
        raise InputError(f"Over Spark Connect only Parquet can be read; {path} needs classic Spark.")
    return open_frame(read_over_connect(spark, path), path, options)


def open_frame(df: DataFrame, name: str, options: ReadOptions) -> Source:
    """The bags of a table that Spark has opened."""
    check_options("parquet", name, options)
    table = TypedTable(SparkFrame.of(df), partition_columns(df))
    return _bags(lambda _: table, SparkExecutor(df.sparkSession), name, options)


def _bags(open_data: Open, executor: SparkExecutor, path: str, options: ReadOptions) -> Source:
    """The filter goes first if it can, to prune partitions. Otherwise it goes before bags are combined."""
    where = options.where

    def open_filtered(options: ReadOptions) -> BagTable | TypedTable:
        nonlocal where
        opened = open_data(options)
        if where and isinstance(opened, TypedTable):
            rows = filtered_rows(_df(opened.rows, executor), where, path)
            if rows is not None:
                opened, where = replace(opened, rows=SparkFrame.of(rows)), None
        return opened

    bags = labelled_bags(open_filtered, executor, path, options)
    if where:
        bags = replace(
            bags, rows=SparkFrame.of(_bags_where(_df(bags.rows, executor), bags.metadata, path, where))
        )
    bags = combined(bags, path, options)
    return _finish(_df(bags.rows, executor), bags.metadata)


def _df(rows: Any, executor: SparkExecutor) -> DataFrame:
    return (executor.spread(rows.table) if isinstance(rows, LocalFrame) else rows).df


def _bags_where(df: DataFrame, metadata: BagMetadata, path: str, where: str) -> DataFrame:
    names = df.columns
    aliased = ID in names and metadata.id_name.lower() not in map(str.lower, names)
    visible = df.withColumn(metadata.id_name, F.col(ID)) if aliased else df
    if (filtered := filtered_rows(visible, where, path)) is None:
        hint = (
            ""
            if metadata.own_columns
            else f" To filter on a feature, name it in {option_name('ignore_cols')}."
        )
        raise InputError(
            f"The filter {where!r} does not fit {path}, which has {listed(visible.columns, 20)}.{hint}"
        )
    return filtered.select([column(name) for name in names])


def _finish(df: DataFrame, metadata: BagMetadata) -> Source:
    labelled = LABELS_COL in df.columns and metadata.labelled
    if LABELS_COL not in df.columns:
        df = df.withColumn(LABELS_COL, F.lit(None).cast("array<string>"))
    df = df.select([column(name) for name in sorted(df.columns, key=_rank)])
    assembly = metadata.assembly and replace(metadata.assembly, bag_columns=metadata.bag_columns)
    about_bags: dict[str, Any] = {
        FEATURE_NAMES: None if metadata.feature_names is None else list(metadata.feature_names),
        FIRST_INDEX: metadata.first_index,
        ASSEMBLY: assembly and assembly.to_json(),
    }
    about_labels = {LABEL_NAMES_KEY: None if metadata.label_names is None else list(metadata.label_names)}
    for name, entries in {BAG: about_bags, LABELS_COL: about_labels}.items():
        known = {key: value for key, value in entries.items() if value is not None}
        df = df.withMetadata(name, df.schema[name].metadata | known)
    return Source(df, replace(metadata, labelled=labelled))


def _rank(name: str) -> int:
    usual = (*STANDARD, SUBJECT, INFO)
    return usual.index(name) if name in usual else len(usual)


def filtered_rows(df: DataFrame, where: str, path: str) -> DataFrame | None:
    """None when the filter names a column that `df` lacks."""
    try:
        filtered = df.where(where)
    except (AnalysisException, ParseException) as error:
        if "UNRESOLVED_COLUMN" in str(error):
            return None
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The filter {where!r} is not a valid SQL condition: {cause}") from None
    if filtered.isEmpty():
        raise InputError(f"No row of {path} passes the filter {where!r}.")
    return filtered
