"""Write bags so that `read_bags` gives them back."""

import json
import logging
import os
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from spark_miml.errors import InputError
from spark_miml.io.formats.detection import output_format
from spark_miml.io.schema.bag_table import (
    BAG,
    FEATURE_NAMES,
    ID,
    LABEL_NAMES_KEY,
    LABELS_COL,
    STANDARD,
    UNKNOWN_COL,
)
from spark_miml.io.schema.columns import LABEL_PREFIX
from spark_miml.io.schema.labels import label_set
from spark_miml.io.schema.options import listed, shown
from spark_miml.io.spark.frames import bag_arrays, column
from spark_miml.io.spark.inspection import inspect
from spark_miml.io.spark.outputs import BAGS, Output, with_position, writing

log = logging.getLogger("spark_miml")


def write_bags(
    df: DataFrame, path: str | os.PathLike[str], format: str | None = None, overwrite: bool = False
) -> None:
    """Write bags, as `read_bags` gives them, to a Parquet folder or to one CSV, TSV or JSON Lines file.

    The suffix gives the format unless `format` does; without either it is Parquet. CSV has a row for each
    instance and drops other columns. The result appears whole or not at all, and `overwrite` replaces only an
    earlier result of this function.
    """
    path = os.fspath(path)
    chosen = output_format(path, format)
    if BAG not in df.columns:
        raise InputError(f"There is no column {BAG!r} to write; the columns are {listed(df.columns)}.")
    arrays = bag_arrays(df)
    for name in (LABELS_COL, UNKNOWN_COL):
        if name in df.columns and not isinstance(kind := df.schema[name].dataType, ArrayType):
            raise InputError(f"The column {name!r} must be an array of labels, not {kind.simpleString()}.")
    with writing(df, path, overwrite, BAGS) as output:
        if chosen == "parquet":
            output.parquet(df)
        elif chosen == "jsonl":
            names = [name for name in STANDARD if name in df.columns] + _others(df)
            fields = [arrays.alias(BAG) if name == BAG else column(name) for name in names]
            output.jsonl(with_position(df), fields, json.dumps(_declared(df), ensure_ascii=False)[1:-1])
        else:
            _write_csv(df, output, "\t" if chosen == "tsv" else ",")


def _others(df: DataFrame) -> list[str]:
    return [name for name in df.columns if name not in STANDARD]


def _declared(df: DataFrame) -> dict[str, Any]:
    places = {FEATURE_NAMES: BAG, LABEL_NAMES_KEY: LABELS_COL}
    found = {key: df.schema[name].metadata.get(key) for key, name in places.items() if name in df.columns}
    return {key: names for key, names in found.items() if names}


def _write_csv(df: DataFrame, output: Output, sep: str) -> None:
    """A 0/1 column for each label, which holds any name, and can say `unknown`."""
    inspection = inspect(df)
    inspection.refuse_faults()
    if not inspection.sizes:
        raise InputError("There are no bags to write.")
    if ID in df.columns:
        _refuse_shared_ids(df)
    if others := _others(df):
        log.warning(f"CSV has a row for each instance, so these columns are not written: {listed(others)}.")
    nothing = F.lit(None).cast("array<string>")
    lists = [F.col(name) if name in df.columns else nothing for name in (LABELS_COL, UNKNOWN_COL)]
    declared = _declared(df)
    seen = [
        row[0]
        for name in (LABELS_COL, UNKNOWN_COL)
        if name in df.columns
        for row in df.select(F.explode(name)).distinct().collect()
    ]
    names = label_set([*seen, *declared.get(LABEL_NAMES_KEY, [])])
    features = declared.get(FEATURE_NAMES) or [f"f{number + 1}" for number in range(inspection.width)]

    def rows_of(
        bag: list[list[float]], labels: list[Any] | None, unknown: list[Any] | None
    ) -> list[list[str]]:
        if not names:
            cells = ["?" if labels is None else ""]
        elif labels is None:
            cells = [""] * len(names)
        else:
            marks = dict.fromkeys(label_set(unknown or []), "?") | dict.fromkeys(label_set(labels), "1")
            cells = [marks.get(name, "0") for name in names]
        return [[*map(repr, instance), *cells] for instance in bag]

    header = [ID, *features, *([LABEL_PREFIX + name for name in names] or [LABELS_COL])]
    ids = F.col(ID) if ID in df.columns else None
    output.csv(with_position(df), ids, [bag_arrays(df), *lists], header, sep, rows_of)


def _refuse_shared_ids(df: DataFrame) -> None:
    """In CSV, rows with one id are one bag."""
    key = F.regexp_replace(F.coalesce(F.col(ID).cast("string"), F.lit("")), r"(?U)^\s+|\s+$", "").alias("key")
    for name, count in df.groupBy(key).count().where("count > 1 or key = ''").orderBy("key").take(1):
        cause = f"{count} bags have the id {shown(name)}" if name else "a bag has no id"
        raise InputError(f"CSV needs a different id for each bag, but {cause}. Write Parquet or JSON Lines.")
