"""A table with one row an instance, gathered into bags by Spark.

Reading runs one job that checks every row, so that a fault is reported with its place before any work starts.
"""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import ArrayType, DataType, DoubleType, LongType, StringType, StructField, StructType

from spark_miml.errors import InputError
from spark_miml.io.formats import delimited
from spark_miml.io.formats.detection import Found, load_head
from spark_miml.io.formats.text import LineError
from spark_miml.io.schema import instances
from spark_miml.io.schema.bag_table import BAG, ID, LABELS_COL, ORDER, UNKNOWN_COL, Facts
from spark_miml.io.schema.instances import LINE, RANK
from spark_miml.io.schema.layout import InstanceLayout, text_layout
from spark_miml.io.schema.options import ReadOptions, shown
from spark_miml.io.spark.frames import Batches, by_position, column
from spark_miml.io.spark.lines import Block, Lines, blocks, open_lines, split_on_driver

_FILE, _BLOCK, _FAULT = "_file", "_block", "_fault"

Parsed = Iterator[tuple[Block, pa.Table | LineError]]


def from_text(spark: SparkSession, found: Found, options: ReadOptions) -> tuple[DataFrame, Facts]:
    first = found.files[0]
    name = found.path if len(found.files) == 1 else first
    dialect, layout = text_layout(*load_head(found.fs, first), name, options)
    schema = _schema(layout, lambda _: StringType())

    def parser(lines: Lines) -> Callable[[Batches], Parsed]:
        encoding = lines.encoding

        def parse(batches: Batches) -> Parsed:
            for block, text in blocks(batches, encoding):
                try:
                    for numbers, cells in delimited.batches(text, dialect, from_top=block[1] == 0):
                        yield block, instances.parse(cells, numbers, layout)
                except LineError as error:
                    yield block, error

        return parse

    lines = open_lines(spark, found, dialect.encoding)
    report = _check(_rows(lines.frame, parser(lines), schema))
    if lines.split_by_spark and report.fault and report.fault.cause == delimited.UNCLOSED:
        lines = split_on_driver(spark, found, dialect.encoding)  # Spark may have cut a quoted cell in two
        report = _check(_rows(lines.frame, parser(lines), schema))
    if fault := report.fault:
        raise lines.placed((fault.place[0], fault.place[1]), LineError(fault.place[2], fault.cause))

    def told(place: Row) -> str:
        where = "" if len(found.files) == 1 else f" of {lines.file_name(place[0])}"
        return f"line {lines.line_number((place[0], place[1]), place[2])}{where}"

    _refuse_disagreement(report, found.path, told)
    return _gather(
        _rows(lines.frame, parser(lines), schema, found.path), layout, report.any_unknown
    ), layout.facts


def from_columns(df: DataFrame, layout: InstanceLayout, path: str) -> DataFrame:
    schema = _schema(layout, lambda at: df.schema[at].dataType)
    numbered = by_position(df).withColumn(LINE, F.monotonically_increasing_id())

    def parse(batches: Batches) -> Parsed:
        for batch in batches:
            table, numbers = pa.Table.from_batches([batch]), batch.column(LINE).to_numpy()
            try:
                yield ("", 0), instances.parse(table, numbers, layout)
            except LineError as error:
                bag = shown(table.column(layout.id)[int(numbers.searchsorted(error.line))].as_py())
                named = f"bag {bag}" in error.cause or bag == "None"
                yield ("", 0), error if named else LineError(error.line, f"in bag {bag}, {error.cause}")

    report = _check(_rows(numbered, parse, schema))
    if report.fault:
        raise InputError(f"{path}: {report.fault.cause}.")
    _refuse_disagreement(report, path, lambda _: "a row")
    return _gather(_rows(numbered, parse, schema, path), layout, report.any_unknown)


def _schema(layout: InstanceLayout, type_of: Callable[[int], DataType]) -> StructType:
    labels = ArrayType(StringType())
    types = {ID: type_of(layout.id), BAG: ArrayType(DoubleType()), LABELS_COL: labels, UNKNOWN_COL: labels}
    if layout.order is not None:
        types |= {ORDER: type_of(layout.order), RANK: DoubleType()}
    types |= {name: type_of(at) for at, name in layout.carried.items()}
    types |= {LINE: LongType(), _FILE: StringType(), _BLOCK: LongType(), _FAULT: StringType()}
    return StructType([StructField(name, kind) for name, kind in types.items()])


def _rows(
    source: DataFrame, parse: Callable[[Batches], Parsed], schema: StructType, path: str = ""
) -> DataFrame:
    """The parsed rows. A fault becomes a row too; with `path`, the rows were checked, and it is an error."""

    def rows(batches: Batches) -> Batches:
        arrow = to_arrow_schema(schema)
        for (file, start), result in parse(batches):
            if not isinstance(result, LineError):
                table = result
            elif path:
                raise InputError(f"{path} changed while it was being read: {result.cause}.")
            else:
                table = pa.table({LINE: [result.line], _FAULT: [result.cause]})
            count = len(table)
            columns = dict(zip(table.column_names, table.columns, strict=True))
            columns |= {_FILE: pa.repeat(file, count), _BLOCK: pa.repeat(start, count)}
            filled = [columns.get(field.name, pa.nulls(count, field.type)) for field in arrow]
            yield from pa.table(filled, names=arrow.names).to_batches()

    return source.mapInArrow(rows, schema).withColumn("_place", F.struct(_FILE, _BLOCK, LINE))


def _check(rows: DataFrame) -> Any:
    """The first fault, the first bag whose rows disagree on labels, and whether any label is unknown."""
    place = F.col("_place").alias("place")
    said = F.struct(LABELS_COL, UNKNOWN_COL, place)
    by_bag = rows.groupBy(ID).agg(
        F.min(F.when(F.col(_FAULT).isNotNull(), F.struct(place, F.col(_FAULT).alias("cause")))).alias(
            "fault"
        ),
        F.min(said).alias("one"),
        F.max(said).alias("other"),
    )

    def same(name: str) -> Column:
        return F.col(f"one.{name}").eqNullSafe(F.col(f"other.{name}"))

    clash = F.struct(F.least("one.place", "other.place").alias("place"), ID, "one", "other")
    return by_bag.agg(
        F.min("fault").alias("fault"),
        F.min(F.when(~(same(LABELS_COL) & same(UNKNOWN_COL)), clash)).alias("clash"),
        F.max(F.size(f"one.{UNKNOWN_COL}") > 0).alias("any_unknown"),
    ).collect()[0]


def _refuse_disagreement(report: Any, path: str, told: Callable[[Row], str]) -> None:
    if clash := report.clash:
        sides = sorted((clash.one, clash.other), key=lambda side: side.place)
        first, second = ((told(side.place), side[LABELS_COL], side[UNKNOWN_COL]) for side in sides)
        raise instances.disagreement(path, clash[ID], first, second)


def _gather(rows: DataFrame, layout: InstanceLayout, any_unknown: bool) -> DataFrame:
    """One row a bag, in order of first appearance. Other columns come from a bag's first row."""
    ordered = layout.order is not None
    shared = [LABELS_COL, *([UNKNOWN_COL] if any_unknown else []), *layout.carried.values()]
    instance = F.struct(*([RANK, ORDER] if ordered else []), "_place", BAG)
    bags = rows.groupBy(ID).agg(
        F.sort_array(F.collect_list(instance)).alias("_instances"),
        F.min("_place").alias("_first"),
        *(F.min_by(column(name), "_place").alias(name) for name in shared),
    )
    return bags.orderBy("_first").select(
        ID,
        F.col(f"_instances.{BAG}").alias(BAG),
        *map(column, shared),
        *([F.col(f"_instances.{ORDER}").alias(ORDER)] if ordered else []),
    )
