"""Read bags of any format into a DataFrame."""

import os
from dataclasses import dataclass, replace
from typing import Any

import pyarrow.compute as pc
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.errors import InputError
from spark_miml.io.formats import research_files
from spark_miml.io.formats.detection import find
from spark_miml.io.schema.bag_table import (
    BAG,
    FEATURE_NAMES,
    ID,
    LABEL_NAMES_KEY,
    LABELS_COL,
    STANDARD,
    UNKNOWN_COL,
    Facts,
)
from spark_miml.io.schema.label_file import EXAMPLES, needs_ids, read_label_file, report_mismatch
from spark_miml.io.schema.options import ReadOptions, listed, spelled
from spark_miml.io.spark import instances as spark_instances
from spark_miml.io.spark import tables as spark_tables
from spark_miml.io.spark.frames import column, is_connect, literal_path, to_spark, with_names
from spark_miml.io.spark.hadoop import FileSystem

_KEY = "_labelKey"


@dataclass(frozen=True)
class Source:
    """Bags with all the columns that could be carried along, and what else their file told."""

    df: DataFrame
    facts: Facts

    @property
    def bags(self) -> DataFrame:
        """What `read_bags` returns."""
        return (
            self.df
            if self.facts.own_columns
            else self.df.select([c for c in STANDARD if c in self.df.columns])
        )


def read_bags(
    spark: SparkSession, path: str | os.PathLike[str], format: str | None = None, **options: Any
) -> DataFrame:
    """Read ARFF, MATLAB, CSV, TSV, JSON Lines or Parquet as `id`, `bag`, `labels` and maybe `unknownLabels`.

    `path` is a file, a folder or a pattern that Hadoop can open; its suffix gives the format unless `format`
    does. A table with one row a bag keeps its other columns and its types. Feature names ride in the metadata
    of `bag`, and declared label names in that of `labels`.

    The options are `id_col`, `bag_col`, `order_col`, `feature_cols`, `ignore_cols`, `label_cols`,
    `label_sep`, `labels`, `unlisted`, `bags_var`, `labels_var`, `sep`, `decimal`, `header`, `encoding` and
    `bad_bags`.

    Parquet with one row a bag is read lazily. Everything else is checked here, in one pass, and a fault
    raises InputError with the file, the line or bag, and the cause.
    """
    return open_path(spark, os.fspath(path), format, ReadOptions.of(options)).bags


def open_path(
    spark: SparkSession,
    path: str,
    format: str | None,
    options: ReadOptions,
    where: str | None = None,
    in_order: bool = True,
) -> Source:
    """Without `in_order`, a folder of Parquet files is read in whatever order Spark likes."""
    if is_connect(spark):
        return _open_over_connect(spark, path, format, options, where)
    found = find(FileSystem(spark, path), path, format)
    options.check_apply_to(found.format, path)
    research_files.check_label_options(found.format, path, options)
    if found.format == "parquet":
        return open_frame(spark_tables.open_parquet(spark, found, in_order), path, options, where)
    if found.format == "jsonl":
        records, declared = spark_tables.open_jsonl(spark, found, options)
        return open_frame(records, path, options, where, declared)
    if found.format in research_files.FORMATS:
        parsed = research_files.parse(found, options, lambda other: FileSystem(spark, other))
        return _finish(to_spark(spark, parsed.table), parsed.facts, path, where)
    df, facts = spark_instances.from_text(spark, found, options)
    return _finish(*_with_label_file(df, facts, path, options), path, where)


def open_frame(
    df: DataFrame,
    name: str,
    options: ReadOptions,
    where: str | None = None,
    declared: dict[str, Any] | None = None,
) -> Source:
    """The bags of a table with typed columns. `where` goes first if it can, to prune partitions."""
    if where and (filtered := _filtered(df, where, name)) is not None:
        df, where = filtered, None
    df, facts = spark_tables.to_bags(df, name, options, declared or {})
    return _finish(*_with_label_file(df, facts, name, options), name, where)


def _open_over_connect(
    spark: SparkSession, path: str, format: str | None, options: ReadOptions, where: str | None
) -> Source:
    if (format or os.path.splitext(path.rstrip("/"))[1][1:] or "parquet").lower() != "parquet":
        raise InputError(f"Over Spark Connect only Parquet can be read; {path} needs classic Spark.")
    return open_frame(spark.read.parquet(literal_path(path)), path, options, where)


def _finish(df: DataFrame, facts: Facts, path: str, where: str | None) -> Source:
    labelled = LABELS_COL in df.columns and facts.labelled
    if LABELS_COL not in df.columns:
        df = df.withColumn(LABELS_COL, F.lit(None).cast("array<string>"))
    if where:
        names = df.columns
        aliased = ID in names and facts.id_name.lower() not in map(str.lower, names)
        visible = df.withColumn(facts.id_name, F.col(ID)) if aliased else df
        if (filtered := _filtered(visible, where, path)) is None:
            hint = (
                "" if facts.own_columns else f" To filter on a feature, name it in {spelled('ignore_cols')}."
            )
            raise InputError(
                f"The filter {where!r} does not fit {path}, which has {listed(visible.columns, 20)}.{hint}"
            )
        df = filtered.select([column(name) for name in names])
    df = df.select([column(name) for name in sorted(df.columns, key=_rank)])
    declared = {BAG: (FEATURE_NAMES, facts.feature_names), LABELS_COL: (LABEL_NAMES_KEY, facts.label_names)}
    return Source(with_names(df, declared), replace(facts, labelled=labelled))


def _rank(name: str) -> int:
    return STANDARD.index(name) if name in STANDARD else len(STANDARD)


def _filtered(df: DataFrame, where: str, path: str) -> DataFrame | None:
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


def _with_label_file(df: DataFrame, facts: Facts, path: str, options: ReadOptions) -> tuple[DataFrame, Facts]:
    """Join the labels of a second file, which is read on the driver. One job compares the ids."""
    if not options.labels:
        return df, facts
    if ID not in df.columns:
        raise needs_ids(path)
    spark, key = df.sparkSession, F.coalesce(F.trim(F.col(ID).cast("string")), F.lit(""))
    found = find(FileSystem(spark, options.labels), options.labels, None)
    file = read_label_file(found, options, facts.id_name, lambda text: not df.where(key == text).isEmpty())
    labels = to_spark(spark, file.table).withColumnRenamed(ID, _KEY)

    bag_ids = df.select(key.alias("bag")).distinct()
    pairs = bag_ids.join(labels.select(_KEY), F.col("bag") == F.col(_KEY), "full")
    counts = pairs.agg(F.count("*") - F.count(_KEY), F.count("*") - F.count("bag")).collect()[0]

    def side(count: int, own: str, other: str) -> tuple[int, list[str]]:
        alone = pairs.where(F.col(other).isNull()).select(own).orderBy(own)
        return count, [row[0] for row in alone.take(EXAMPLES)] if count else []

    report_mismatch(path, file, options, side(counts[0], "bag", _KEY), side(counts[1], _KEY, "bag"))
    # A broadcast join keeps the bags' order, but Spark drops a sort that lies below a join unless something
    # nondeterministic stands between them.
    ordered = df.drop(LABELS_COL, UNKNOWN_COL).where(F.monotonically_increasing_id() >= 0)
    joined = ordered.join(F.broadcast(labels), key == F.col(_KEY), "left")
    empty = F.array().cast("array<string>")
    if options.unlisted == "none":
        joined = joined.withColumn(
            LABELS_COL, F.when(F.col(_KEY).isNull(), empty).otherwise(F.col(LABELS_COL))
        )
    joined = joined.withColumn(UNKNOWN_COL, F.coalesce(UNKNOWN_COL, empty)).drop(_KEY)
    any_unknown = len(pc.list_flatten(file.table[UNKNOWN_COL])) > 0
    return joined if any_unknown else joined.drop(UNKNOWN_COL), replace(
        facts, label_names=file.names, labelled=True
    )
