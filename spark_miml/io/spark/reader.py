"""Read bags of any format into a DataFrame."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.errors import InputError
from spark_miml.io.formats.table import FORMATS, check_options, checked_format, suffix_format
from spark_miml.io.frame import LocalFrame
from spark_miml.io.reading import labelled_bags, open_files
from spark_miml.io.schema.assembly import ASSEMBLY
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    FEATURE_NAMES,
    FIRST_INDEX,
    ID,
    INFO,
    LABEL_NAMES_KEY,
    LABELS_COL,
    LABELS_LISTED,
    STANDARD,
    SUBJECT,
    BagMetadata,
    BagTable,
    TypedTable,
)
from spark_miml.io.schema.options import TABLE, ReadOptions, listed, option_name
from spark_miml.io.schema.row_filter import no_rows
from spark_miml.io.schema.subjects import combined
from spark_miml.io.schema.targets import BEFORE_VALUE
from spark_miml.io.spark.executor import SparkExecutor, SparkFrame
from spark_miml.io.spark.frames import column, filtered_rows, is_connect, session_zone
from spark_miml.io.spark.parquet import partition_columns, read_over_connect


@dataclass(frozen=True)
class Source:
    """Bags with all the columns that could be carried along, and what else their file told."""

    df: DataFrame
    metadata: BagMetadata

    @property
    def bags(self) -> DataFrame:
        """What `read_bags` returns."""
        wanted = {*STANDARD, CUTOFF, SUBJECT, INFO, *self.metadata.bag_columns}
        return (
            self.df
            if self.metadata.own_columns
            else self.df.select([column(c) for c in self.df.columns if c in wanted])
        )


def read_bags(
    spark: SparkSession, path: str | os.PathLike[str], format: str | None = None, **options: Any
) -> DataFrame:
    """Read bags as the columns `id`, `bag`, `labels` and maybe `unknownLabels`, `subject` and `instanceInfo`.

    With `target_cols`, `labels` is a number, or an array of several in the order of their sorted names.
    With cut-offs there is a bag for each id and `cutoff`, with the events before it.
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
    return open_tables(spark, [os.fspath(path)], format, ReadOptions.of(options)).bags


def open_tables(
    spark: SparkSession, paths: Sequence[str], format: str | None, options: ReadOptions
) -> Source:
    """Each of the `paths` may also be `table:NAME`.

    The filter goes first if it can, to prune partitions. Otherwise it goes before bags are combined.
    """
    executor, path = SparkExecutor(spark, options.in_order is not False), ", ".join(paths)
    options = replace(options, session_zone=session_zone(spark))
    catalog = SparkFrame.of(catalog_table(spark, str(options.labels))) if options.label_table else None
    bags = labelled_bags(
        {one: partial(_open, executor, one, format) for one in paths}, executor, options, catalog
    )
    named, ids = bags.metadata.filtered_on, bags.metadata.assembly.ids if bags.metadata.assembly else ()
    # A filter on the ids also holds for those that only the label file has.
    if options.where and (named is None or (options.label_file and named and set(named) <= set(ids))):
        rows = _bags_where(_df(bags.rows, executor), bags.metadata, path, options.where)
        bags = replace(bags, rows=SparkFrame.of(rows))
    bags = combined(bags, path, options)
    df = _df(bags.rows, executor)
    if bags.metadata.has_targets:
        df = df.withColumn(LABELS_COL, _targets(len(bags.metadata.label_names or ())))
    return _finish(df, bags.metadata)


def _targets(count: int) -> Column:
    """As `target_matrix`: a double, or an array of several."""
    texts = F.transform(LABELS_COL, lambda entry: F.regexp_replace(entry, BEFORE_VALUE, ""))
    values = F.transform(texts, lambda text: F.when(text != "nan", text).cast("double"))
    values = F.when(F.size(LABELS_COL) == 0, F.array_repeat(F.lit(0.0), count)).otherwise(values)
    return values if count > 1 else F.get(values, 0)


def _open(
    executor: SparkExecutor, path: str, format: str | None, options: ReadOptions
) -> BagTable | TypedTable:
    if path.startswith(TABLE):
        if format:
            raise InputError(f"{option_name('format')} does not apply to {path}.")
        df = catalog_table(executor.spark, path)
    elif is_connect(executor.spark):
        if (checked_format(format, FORMATS) if format else suffix_format(path) or "parquet") != "parquet":
            raise InputError(f"Over Spark Connect only Parquet can be read; {path} needs classic Spark.")
        df = read_over_connect(executor.spark, path)
    else:
        opened = open_files(executor, path, format, options)
        if options.where and isinstance(opened, TypedTable) and isinstance(opened.rows, LocalFrame):
            opened = replace(opened, rows=executor.spread(opened.rows.table))
        return opened
    check_options("parquet", path, options)
    return TypedTable(SparkFrame.of(df), partition_columns(df))


def catalog_table(spark: SparkSession, data: str) -> DataFrame:
    try:
        df = spark.table(data.removeprefix(TABLE))
        df.schema  # noqa: B018 (Spark Connect looks for the table only now)
    except (AnalysisException, ParseException) as error:
        if "TABLE_OR_VIEW_NOT_FOUND" in str(error):
            raise InputError(f"Spark's catalog has no table {data.removeprefix(TABLE)!r}.") from None
        raise InputError(f"Cannot read {data}: {str(error).strip().splitlines()[0]}") from None
    return df


def _df(rows: Any, executor: SparkExecutor) -> DataFrame:
    return (executor.spread(rows.table) if isinstance(rows, LocalFrame) else rows).df


def _bags_where(df: DataFrame, metadata: BagMetadata, path: str, where: str) -> DataFrame:
    names = df.columns
    aliased = ID in names and metadata.id_name.lower() not in map(str.lower, names)
    visible = df.withColumn(metadata.id_name, F.col(ID)) if aliased else df
    if (filtered := filtered_rows(visible, where)) is None:
        hint = (
            ""
            if metadata.own_columns
            else f" To filter on a feature, name it in {option_name('ignore_cols')}."
        )
        raise InputError(
            f"The filter {where!r} does not fit {path}, which has {listed(visible.columns, 20)}.{hint}"
        )
    if filtered.isEmpty():
        raise no_rows(path, where)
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
    about_labels: dict[str, Any] = {
        LABEL_NAMES_KEY: None if metadata.label_names is None else list(metadata.label_names)
    }
    about_labels[LABELS_LISTED] = metadata.labels_listed or None
    for name, entries in {BAG: about_bags, LABELS_COL: about_labels}.items():
        known = {key: value for key, value in entries.items() if value is not None}
        df = df.withMetadata(name, df.schema[name].metadata | known)
    return Source(df, replace(metadata, labelled=labelled))


def _rank(name: str) -> int:
    usual = (*STANDARD, CUTOFF, SUBJECT, INFO)
    return usual.index(name) if name in usual else len(usual)
