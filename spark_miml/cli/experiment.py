"""Reads the data, makes the runs that are still missing, and writes the results."""

import argparse
import hashlib
import logging
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from spark_miml.cli import inputs, session, settings
from spark_miml.core.params import label_text
from spark_miml.experiment import correlation
from spark_miml.experiment.corpus import Corpus, open_corpus
from spark_miml.experiment.folder import CSV, JSON, REPORT, SPLITS, Folder, as_json
from spark_miml.experiment.plan import Plan
from spark_miml.experiment.report import report_html
from spark_miml.experiment.results import HEADLINE, Results
from spark_miml.experiment.runs import Run, measure
from spark_miml.experiment.split_file import read_splits, splits_text
from spark_miml.experiment.splits import TEST, TRAIN, Splits, held_out, hide_labels, make_splits
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.reader import Source

log = logging.getLogger("spark_miml")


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
    settings.add_arguments(parser)
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    own_splits = next((f"--{flag}" for flag in ("test", "splits") if getattr(args, flag) is not None), None)
    plan = Plan.of(settings.Settings.of(args), own_splits)
    with session.spark_session(args) as spark:
        inputs.refuse_overlap(spark, args, args.output, args.splits)
        if args.test:
            inputs.refuse_overlap(spark, argparse.Namespace(input=args.test, labels=None), args.output)
        folder = Folder(FileSystem(spark, args.output), args.output)
        sources = _read(spark, args, plan)
        with open_corpus(sources, plan.group_columns) as corpus:
            if args.splits is not None:
                id_name = sources[0][1].facts.id_name
                splits = read_splits(FileSystem(spark, args.splits), args.splits, corpus.ids, id_name)
            else:
                splits = (
                    make_splits(plan.protocol, corpus.y) if args.test is None else held_out(*corpus.counts)
                )
            splits.check(corpus.y)
            results = _compare(args, plan, corpus, splits, folder)
        count = len(splits.names)
        print(f"Mean ± standard deviation over {count} splits" if count > 1 else "One split")
        print(results.table())
        print(f"\nThe report is {posixpath.join(args.output, REPORT)}")


def _read(spark: SparkSession, args: argparse.Namespace, plan: Plan) -> list[tuple[str, Source]]:
    sources = [(args.input, inputs.read(spark, args, **plan.reader_defaults))]
    if args.test is not None:
        facts = sources[0][1].facts
        hints: dict[str, Any] = {
            "model_features": facts.feature_names or (),
            "model_labels": list(map(str, facts.label_names or ())),
        }
        sources.append((args.test, inputs.read(spark, args, args.test, **plan.reader_defaults | hints)))
    for data, source in sources:
        inputs.require_labels(source, data)
    return sources


def _compare(args: argparse.Namespace, plan: Plan, corpus: Corpus, splits: Splits, folder: Folder) -> Results:
    """Split by split, so that the results so far always compare all entries on the same bags."""
    protocol, count = plan.protocol, len(splits.names)
    identity = {
        "data set": corpus.digest,
        "set of splits": hashlib.sha256(repr(splits.names).encode() + splits.roles.tobytes()).hexdigest(),
        "knownRatio or splitSeed": [protocol.knownRatio, protocol.splitSeed]
        if protocol.knownRatio < 1
        else None,
    }
    folder.begin(identity, args.overwrite)
    done = {entry.name: folder.finished(entry, count) for entry in plan.entries}
    folder.write(SPLITS, splits_text(splits, corpus.ids))
    facts, total = _facts(args, plan, corpus, splits), count * len(done)
    if earlier := sum(map(len, done.values())):
        log.info(f"Continuing: {earlier} of {total} runs are finished")

    def publish(finished: int) -> Results:
        results = Results(facts, {name: [runs[at] for at in range(finished)] for name, runs in done.items()})
        folder.write(JSON, as_json(results.document()))
        folder.write(CSV, results.csv())
        folder.write(REPORT, report_html(results))
        return results

    for at, (split, roles) in enumerate(zip(splits.names, splits.roles, strict=True)):
        missing = [entry for entry in plan.entries if at not in done[entry.name]]
        if not missing:
            continue
        sizes = {"numTrain": int((roles == TRAIN).sum()), "numTest": int((roles == TEST).sum())}
        log.info(f"{split}: training on {sizes['numTrain']:,} bags, testing on {sizes['numTest']:,}")
        with corpus.split(roles, hide_labels(corpus.y, protocol, at)) as (train, test):
            for entry in missing:
                with _quiet(not args.verbose), inputs.naming(f"{entry.name} on {split} of {args.input}"):
                    measured = measure(entry, train, test, corpus)
                made: Run = {"name": entry.name, "method": entry.method, "split": split, **sizes, **measured}
                folder.keep(entry, at, made)
                done[entry.name][at] = made
                log.info(
                    f"[{sum(map(len, done.values()))}/{total}] {entry.name}: average precision "
                    f"{made['metrics'][HEADLINE]:.4f} in {made['trainSeconds'] + made['testSeconds']:.1f} s"
                )
        if at + 1 < count:
            publish(at + 1)
    return publish(count)


def _facts(args: argparse.Namespace, plan: Plan, corpus: Corpus, splits: Splits) -> dict[str, Any]:
    labels, shown, protocol = (
        list(map(label_text, corpus.labels)),
        correlation.commonest(corpus.y),
        plan.protocol,
    )
    return {
        "data": {
            "input": args.input,
            "test": args.test,
            "where": args.where,
            "numBags": len(corpus.y),
            "labels": labels,
            "labelCounts": (corpus.y > 0).sum(axis=0).tolist(),
            "correlatedLabels": [labels[j] for j in shown],
            "labelCorrelation": correlation.observed(corpus.y[:, shown]),
            "digest": corpus.digest,
        },
        "protocol": {
            "kind": splits.kind,
            "file": args.splits,
            "numSplits": len(splits.names),
            "trainRatio": protocol.trainRatio if splits.kind == "random" else None,
            "knownRatio": protocol.knownRatio,
            "splitSeed": protocol.splitSeed,
        },
    }


@contextmanager
def _quiet(wanted: bool) -> Iterator[None]:
    """Leaves out the phases of a fit, which would bury the results."""
    level = log.level
    log.setLevel(logging.WARNING if wanted else level)
    try:
        yield
    finally:
        log.setLevel(level)
