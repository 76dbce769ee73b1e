"""The data that a command reads: a path or `table:NAME`, the reader flags, and `--where`."""

import argparse
import logging
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from spark_miml.core.data.schema import BOOLEAN, CATEGORY, NUMBER, TIME
from spark_miml.errors import InputError
from spark_miml.io.formats.detection import WILDCARD
from spark_miml.io.formats.table import FORMATS
from spark_miml.io.schema.assembly import Assembly
from spark_miml.io.schema.fields import type_word
from spark_miml.io.schema.options import TABLE, ReadOptions, flag, public_fields
from spark_miml.io.spark.frames import arrow_schema, record_fields
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.reader import Source, catalog_table, open_tables
from spark_miml.rdd.progress import phase

log = logging.getLogger("spark_miml")

_TYPE_WORDS = {NUMBER: "number", BOOLEAN: "boolean", CATEGORY: "text", TIME: "timestamp"}
_MOST_NAMES = 40
_UNREADABLE = re.compile(
    r"(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER)[^\n]*? file:? (\S+?)\.?\s|(\S+) is not a Parquet file"
    r"|Checksum error: (\S+) at "
    r"|error while reading file (\S+?)\.?\s|cannot be converted in file (\S+?)\.?\s"
)


class _Inputs(argparse.Action):
    """`inputs` lists the paths, and `input` names them all, for messages."""

    def __call__(self, parser: object, args: argparse.Namespace, path: object, flag: object = None) -> None:
        earlier = getattr(args, "inputs", [])
        if path in earlier:
            raise argparse.ArgumentError(self, f"{path} is given twice")
        args.inputs = [*earlier, path]
        args.input = ", ".join(args.inputs)


def paths_of(args: argparse.Namespace) -> list[str]:
    return list(getattr(args, "inputs", None) or [args.input])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        metavar="DATA",
        required=True,
        action=_Inputs,
        help="a file, folder or pattern, or table:NAME; the rows of several are joined by column name",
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
                "DATA"
                if name == "labels"
                else "TIME"
                if name == "cutoff"
                else name.rpartition("_")[2].upper()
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
    paths = paths_of(args) if data is None else [data]
    given = {option.name: getattr(args, option.name) for option in public_fields()}
    given = {name: value for name, value in given.items() if value is not None}
    if "target_cols" in given and defaults.get("model_has_targets") is False:
        raise InputError("The model predicts labels, so --target-cols does not apply.")
    # The order of a subject's bags becomes that of its instances.
    options = ReadOptions(**defaults | given, where=args.where, in_order=in_order or "combine" in given)
    with phase(spark, f"Reading {', '.join(paths)}"):
        source = open_tables(spark, paths, args.format, options)
    features = source.metadata.feature_names
    if records := record_fields(source.df):
        features = [f"{field.name} ({type_word(field.type)})" for field in arrow_schema(StructType(records))]
    truth = "Targets" if source.metadata.has_targets else "Labels"
    for kind, names in (("Features", features), (truth, source.metadata.label_names)):
        if names:
            log.info(f"{kind} ({len(names):,}): {abridged(names)}")
    return source


def model_hints(model: Any, first_stage: Any = None) -> dict[str, Any]:
    """Reader options by which a model settles which columns are features and labels, and their types."""
    taker, has_targets = first_stage or model, model._learned.floors is not None
    assembly = taker._assembly or Assembly()
    names = taker.featureNames or list(assembly.features)
    hints = {
        "assembly": taker._assembly,
        "model_features": names,
        "model_types": dict.fromkeys(taker.featureNames or (), "number") if len(names) > 1 else {},
        "model_formats": assembly.formats,
        "model_width": taker.numFeatures,
        "model_first_index": taker.firstIndex,
        "numbers_only": True,
        "empty_bags": False,
        "model_labels": [str(label) for label in model.labels],
        "model_has_classes": not has_targets and model.oneClass,
        "model_has_targets": has_targets,
    }
    if encoder := taker._learned.form.encoder:
        schema, own = encoder.schema, encoder.bag_columns
        words = {
            name: _TYPE_WORDS[kind]
            for name, kind in zip(schema.names, schema.kinds, strict=True)
            if kind in _TYPE_WORDS
        }
        hints |= {
            "model_features": [name for name in schema.names if name not in own],
            "bag_features": own,
            "model_texts": [name for name, word in words.items() if word == "text"],
            "model_types": words
            | {name: "date" for name, word in assembly.features.items() if word == "date"},
            "model_width": sum(schema.widths[: schema.instance_columns]),
            # A gap among numbers that had none in training is a fault of the file.
            "numbers_only": assembly.has_columns_of_numbers
            and not (encoder.has_nulls.any() or schema.bag_columns),
            "empty_bags": taker._assembly is not None,
        }
    return hints


def abridged(names: Sequence[Any]) -> str:
    """Both ends of a long list, since a column taken by mistake is usually at one of them."""
    half = _MOST_NAMES // 2
    return ", ".join(map(str, names if len(names) <= _MOST_NAMES else [*names[:half], "...", *names[-half:]]))


def require_labels(source: Source, data: str) -> None:
    if not source.metadata.labelled:
        raise InputError(
            f"{data} has no labels. Name their columns with --label-cols, or their file with --labels."
            " Name numeric targets with --target-cols."
        )


def refuse_targets(args: argparse.Namespace) -> None:
    if args.target_cols is not None:
        raise InputError("This command takes labels, and no numeric targets (--target-cols).")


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
    for pattern in paths_of(args):
        if WILDCARD.search(pattern) and not pattern.startswith(TABLE) and _matches(real(pattern), target):
            raise InputError(
                f"The output {output} would match {pattern}, which this command reads. Choose another."
            )
    read = [path for data in (*paths_of(args), args.labels) if data for path in _input_paths(spark, data)]
    for path in filter(None, (*read, *also_read, written)):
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
