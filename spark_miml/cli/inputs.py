"""The data that a command reads: a path or `table:NAME`, the reader flags, and `--where`."""

import argparse
import logging
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from spark_miml.core.data.schema import CATEGORY
from spark_miml.errors import InputError
from spark_miml.io.formats.detection import WILDCARD
from spark_miml.io.formats.table import FORMATS
from spark_miml.io.schema.fields import type_word
from spark_miml.io.schema.options import ReadOptions, flag, public_fields
from spark_miml.io.spark.frames import arrow_schema, record_fields
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.reader import Source, open_frame, open_path
from spark_miml.rdd.progress import phase

log = logging.getLogger("spark_miml")

TABLE = "table:"
_MOST_NAMES = 40
_UNREADABLE = re.compile(
    r"(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER)[^\n]*? file:? (\S+?)\.?\s|(\S+) is not a Parquet file"
    r"|Checksum error: (\S+) at "
    r"|error while reading file (\S+?)\.?\s|cannot be converted in file (\S+?)\.?\s"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input", metavar="DATA", required=True, help="a file, folder or pattern, or table:NAME"
    )
    group = parser.add_argument_group(
        "reading",
        "A COL is a name, or a position from 0. COLS take commas; a..c is a run, and f* a pattern.",
    )
    group.add_argument("--where", metavar="SQL", help="read only the rows that pass this condition")
    group.add_argument("--format", type=str.lower, help=f"{', '.join(FORMATS)} (default: by the suffix)")
    for option in public_fields():
        name, choices = option.name, option.metadata["choices"]
        text = option.metadata["help"].replace("%", "%%")  # argparse formats it
        if option.metadata["kind"] is bool:
            group.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=text)
        else:
            kind = "|".join(map(str, choices)) or (
                "FILE" if name == "labels" else name.rpartition("_")[2].upper()
            )
            group.add_argument(flag(name), metavar=kind, type=option.metadata["kind"], help=text)


def read(
    spark: SparkSession,
    args: argparse.Namespace,
    data: str | None = None,
    in_order: bool = True,
    **defaults: Any,
) -> Source:
    """Read `data` (by default `--input`) as the flags say. The flags win over `defaults`."""
    data = args.input if data is None else data
    given = {option.name: getattr(args, option.name) for option in public_fields()}
    given = {name: value for name, value in given.items() if value is not None}
    # The order of a subject's bags becomes that of its instances.
    options = ReadOptions(**defaults | given, where=args.where, in_order=in_order or "combine" in given)
    with phase(spark, f"Reading {data}"):
        if data.startswith(TABLE):
            if args.format:
                raise InputError(f"--format does not apply to {data}.")
            source = open_frame(catalog_table(spark, data), data, options)
        else:
            source = open_path(spark, data, args.format, options)
    features = source.metadata.feature_names
    if records := record_fields(source.df):
        features = [f"{field.name} ({type_word(field.type)})" for field in arrow_schema(StructType(records))]
    for kind, names in (("Features", features), ("Labels", source.metadata.label_names)):
        if names:
            log.info(f"{kind} ({len(names):,}): {abridged(names)}")
    return source


def model_hints(model: Any, first_stage: Any = None) -> dict[str, Any]:
    """Reader options by which a model's own names settle which columns are features and labels."""
    taker = first_stage or model
    hints = {
        "assembly": taker._assembly,
        "model_features": taker.featureNames or list(taker._assembly.features if taker._assembly else ()),
        "model_has_classes": model.oneClass,
        "model_width": taker.numFeatures,
        "model_first_index": taker.firstIndex,
        "numbers_only": True,
        "model_labels": [str(label) for label in model.labels],
    }
    if encoder := taker._learned.form.encoder:
        schema, own = encoder.schema, encoder.bag_columns
        hints |= {
            "model_features": [name for name in schema.names if name not in own],
            "bag_features": own,
            "model_texts": [name for at, name in enumerate(schema.names) if schema.kinds[at] == CATEGORY],
            "model_width": sum(schema.widths[: schema.instance_columns]),
            "numbers_only": False,
        }
    return hints


def abridged(names: Sequence[Any]) -> str:
    """Both ends of a long list, since a column taken by mistake is usually at one of them."""
    half = _MOST_NAMES // 2
    return ", ".join(map(str, names if len(names) <= _MOST_NAMES else [*names[:half], "...", *names[-half:]]))


def catalog_table(spark: SparkSession, data: str) -> DataFrame:
    try:
        df = spark.table(data.removeprefix(TABLE))
        df.schema  # noqa: B018 (Spark Connect looks for the table only now)
    except (AnalysisException, ParseException) as error:
        if "TABLE_OR_VIEW_NOT_FOUND" in str(error):
            raise InputError(f"Spark's catalog has no table {data.removeprefix(TABLE)!r}.") from None
        raise InputError(f"Cannot read {data}: {str(error).strip().splitlines()[0]}") from None
    return df


def require_labels(source: Source, data: str) -> None:
    if not source.metadata.labelled:
        raise InputError(
            f"{data} has no labels. Name their columns with --label-cols, or their file with --labels."
        )


def refuse_overlap(
    spark: SparkSession, args: argparse.Namespace, output: str, *also_read: str, written: str = ""
) -> None:
    """An output may not be, hold or lie within anything that the command reads, or its other output."""

    def real(path: str) -> str:
        fs = FileSystem(spark, path)
        local = fs.local_path(path)
        return (os.path.realpath(local) if local else fs.absolute(path)).rstrip("/") + "/"

    if not output:
        raise InputError("The output path is empty.")
    target = real(output)
    if (
        WILDCARD.search(args.input)
        and not args.input.startswith(TABLE)
        and _matches(real(args.input), target)
    ):
        raise InputError(
            f"The output {output} would match {args.input}, which this command reads. Choose another."
        )
    for path in filter(None, (*_input_paths(spark, args.input), args.labels, *also_read, written)):
        if target.startswith(source := real(path)) or source.startswith(target):
            use = "also writes" if path == written else "reads"
            raise InputError(
                f"The output {output} would change {path}, which this command {use}. Choose another."
            )


def _matches(pattern: str, path: str) -> bool:
    """Whether Hadoop's `pattern` matches `path` or a folder that holds it. Both end in a slash."""
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        before, after = pattern[: choice.start()], pattern[choice.end() :]
        return any(_matches(before + one + after, path) for one in choice[1].split(","))
    wanted, parts = pattern.split("/")[:-1], path.split("/")[:-1]
    return len(parts) >= len(wanted) and all(map(fnmatchcase, parts, wanted))


def _input_paths(spark: SparkSession, data: str) -> Iterable[str]:
    if data.startswith(TABLE):
        folders = {unquote(file).rpartition("/")[0] for file in catalog_table(spark, data).inputFiles()}
        return {re.sub(r"(/[^/=]+=[^/]*)+$", "", folder) for folder in folders}
    fs = FileSystem(spark, data)
    return [data] if not data or fs.exists(data) or not WILDCARD.search(data) else fs.glob(data)


def read_failure_in(error: Exception) -> InputError | None:
    """Parquet is read lazily, so damage deep in a file shows only when a job fails."""
    found = _UNREADABLE.search(str(error))
    if not found or "OutOfMemoryError" in str(error):
        return None
    path = unquote(next(filter(None, found.groups())))
    return InputError(
        f"{path} cannot be read: it is damaged, cut short or gone, or differs from the files beside it."
    )
