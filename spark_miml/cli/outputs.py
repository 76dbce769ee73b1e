"""The file or folder that `score` and `convert` write."""

import argparse

from pyspark.sql import SparkSession

from spark_miml.cli import inputs
from spark_miml.errors import InputError
from spark_miml.io.formats.table import WRITABLE, output_format
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.outputs import Kind
from spark_miml.io.spark.tables import TABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="PATH", required=True, help="a Parquet folder, or one text file")
    parser.add_argument(
        "--output-format", metavar="F", help=f"{', '.join(WRITABLE)} (default: by the suffix, else parquet)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output of this command")


def format_of(args: argparse.Namespace) -> str:
    if args.output.startswith(TABLE):
        if args.command != "score":
            raise InputError(f"{args.command} writes files, so --output cannot be {args.output}.")
        if args.output_format:
            raise InputError(f"--output-format does not apply to {args.output}.")
        return "parquet"
    return output_format(args.output, args.output_format)


def check(spark: SparkSession, args: argparse.Namespace, kind: Kind, *also_read: str) -> None:
    """Refuse an output path before the work, not after it."""
    inputs.refuse_overlap(spark, args, args.output, *also_read)
    kind.check_target(FileSystem(spark, args.output), args.output, args.overwrite)
