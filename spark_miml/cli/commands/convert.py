"""`spark-miml convert`."""

import argparse

from spark_miml.cli import inputs, outputs, session
from spark_miml.cli.record import recording
from spark_miml.errors import InputError
from spark_miml.io.spark.inspection import inspect
from spark_miml.io.spark.outputs import BAGS
from spark_miml.io.spark.writer import write_bags
from spark_miml.rdd.progress import phase

_VALUES_IN_ONE_FILE = 30_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    outputs.add_arguments(parser)
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    inputs.refuse_targets(args)
    format = outputs.format_of(args)
    with recording(args) as (spark, record):
        outputs.check(spark, args, BAGS)
        df = inputs.read(spark, args).bags
        with phase(spark, "Checking the bags"):
            found = inspect(df)
        if args.bad_bags != "keep":
            found.refuse_faults(args.input)
        if not found.count:
            raise InputError(f"{args.input} has no bags.")
        if found.stored <= _VALUES_IN_ONE_FILE:
            df = df.coalesce(1)  # every reader then keeps the order
        with phase(spark, f"Writing {args.output}"):
            write_bags(df, args.output, format, args.overwrite)
        record |= {"numBags": found.count - found.bad, "numInvalid": found.bad}
        print(f"Wrote {found.count:,} bags ({found.bad:,} invalid) to {args.output}")
