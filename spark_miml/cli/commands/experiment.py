"""`spark-miml experiment`."""

import argparse
import posixpath
from typing import Any

from pyspark.sql import SparkSession

from spark_miml.cli import inputs, session, settings
from spark_miml.cli.record import recording
from spark_miml.cli.tables import aligned
from spark_miml.experiment import comparison
from spark_miml.experiment.configuration import BAG_FEATURES, in_the_row, with_numeric_weights
from spark_miml.experiment.corpus import open_corpus
from spark_miml.experiment.folder import REPORT, Folder
from spark_miml.experiment.plan import OWN_SETTINGS, Plan
from spark_miml.experiment.results import Results, plus_minus
from spark_miml.experiment.split_file import read_splits
from spark_miml.experiment.splits import held_out
from spark_miml.experiment.verdict import verdict
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.reader import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument(
        "--output",
        metavar="DIR",
        required=True,
        help="a folder for the results; an unfinished one is continued",
    )
    parser.add_argument("--overwrite", action="store_true", help="discard the runs that are there")
    own = parser.add_mutually_exclusive_group()
    own.add_argument("--test", metavar="DATA", help="train on all of --input, and test on this")
    own.add_argument("--splits", metavar="FILE", help="a CSV file of splits, such as an earlier splits.csv")
    settings.add_arguments(parser, OWN_SETTINGS | settings.for_training())
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    inputs.refuse_targets(args)
    own_splits = next((f"--{flag}" for flag in ("test", "splits") if getattr(args, flag) is not None), None)
    plan = Plan.of(settings.read(args), own_splits)
    with recording(args) as (spark, record):
        inputs.refuse_overlap(spark, args, args.output, args.splits)
        if args.test:
            inputs.refuse_overlap(spark, argparse.Namespace(input=args.test, labels=None), args.output)
        folder = Folder(FileSystem(spark, args.output), args.output, args.overwrite)
        sources = _read(spark, args, plan)
        for entry in (entry for entry in plan.entries if BAG_FEATURES in entry.params):
            entry.estimator.setBagFeatureCols(in_the_row(sources[0][1], entry.params[BAG_FEATURES]))
        own = in_the_row(sources[0][1], plan.reader_defaults["bag_features"])
        with open_corpus(sources, plan.carried_columns, plan.weight_col, own) as corpus:
            if args.splits is not None:
                id_name = sources[0][1].metadata.id_name
                splits = read_splits(FileSystem(spark, args.splits), args.splits, corpus.ids, id_name)
            elif args.test is not None:
                splits = held_out(*corpus.counts)
            else:
                splits = comparison.own_splits(plan.protocol, corpus, folder)
            results = comparison.compare(plan, corpus, splits, folder, vars(args))
        figures = {name: value for name, value in results.document().items() if name != "runs"}
        record |= {"numBags": len(corpus.y), "verdict": verdict(results), **figures}
    print(f"{_table(results)}\n\n{verdict(results)}\n\nThe report is {posixpath.join(args.output, REPORT)}")


def _read(spark: SparkSession, args: argparse.Namespace, plan: Plan) -> list[tuple[str, Source]]:
    sources = [(args.input, inputs.read(spark, args, **plan.reader_defaults))]
    if args.test is not None:
        facts = sources[0][1].metadata
        hints: dict[str, Any] = {
            "model_features": facts.feature_names or (),
            "model_labels": list(map(str, facts.label_names or ())),
        }
        sources.append((args.test, inputs.read(spark, args, args.test, **plan.reader_defaults | hints)))
    for data, source in sources:
        inputs.require_labels(source, data)
    weights = {plan.weight_col, *(entry.params.get("weightCol") for entry in plan.entries)}
    return [(data, with_numeric_weights(source, *weights)) for data, source in sources]


def _table(results: Results) -> str:
    names, count = list(results.runs), len(results.splits)
    rows = [
        [metric, *(plus_minus(**results.spread(name, metric)) for name in names)]
        for metric in results.telling
    ]
    rows.append(["training", *(f"{results.seconds(name, 'trainSeconds'):.1f} s" for name in names)])
    heading = f"Mean ± standard deviation over {count} splits" if count > 1 else "One split"
    return "\n".join(filter(None, [heading, aligned(["", *names], rows), results.headline_note]))
