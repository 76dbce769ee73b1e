"""`spark-miml train`."""

import argparse
import logging

from spark_miml.cli import inputs, session, settings
from spark_miml.cli.record import model_record, recording
from spark_miml.core.summary import Summary
from spark_miml.core.validation.metrics import LOSSES
from spark_miml.errors import CheckFailed, InputError
from spark_miml.experiment.configuration import BAG_FEATURES, in_the_row, with_numeric_weights
from spark_miml.io.schema.columns import items_of
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.storage.model_format import is_saved_stage
from spark_miml.io.storage.publish import check_target
from spark_miml.ml.methods import load_model
from spark_miml.rdd.failures import naming
from spark_miml.rdd.progress import phase

log = logging.getLogger("spark_miml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument("--model", metavar="DIR", required=True, help="where to save the model")
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is there")
    parser.add_argument(
        "--force", action="store_true", help="with --overwrite, even if only the old model beats guessing"
    )
    parser.add_argument(
        "--bag-feature-cols",
        metavar="NAMES",
        help="columns of the bag, as in a label file, that are features",
    )
    settings.add_arguments(parser, settings.for_training())
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    given = settings.read(args)
    if args.bag_feature_cols is not None:
        given.values[BAG_FEATURES] = list(map(str, items_of(args.bag_feature_cols)))
        given.origins[BAG_FEATURES] = "--bag-feature-cols"
    estimator = given.estimator(numeric=args.target_cols is not None)
    with recording(args) as (spark, record):
        inputs.refuse_overlap(spark, args, args.model)
        fs = FileSystem(spark, args.model)
        check_target(fs, args.model, args.overwrite, is_saved_stage)
        source = inputs.read(spark, args, in_order=False, **given.reader_defaults())
        inputs.require_labels(source, args.input)
        if BAG_FEATURES in given.values:
            estimator.setParams(bagFeatureCols=in_the_row(source, given.values[BAG_FEATURES]))
        with naming(args.input):
            model = estimator.fit(with_numeric_weights(source, given.values.get("weightCol")).df)
        if model.summary.numSkipped:
            log.warning(f"Invalid bags skipped: {model.summary.numSkipped:,}.")
        record |= {"labels": model.labels, **_facts(model.summary), "model": None}
        if args.overwrite and not args.force:
            _protect_a_better_model(fs.absolute(args.model), args.model, model.summary)
        with phase(spark, f"Saving {args.model}"):
            (model.write().overwrite() if args.overwrite else model.write()).save(fs.absolute(args.model))
        record["model"] = model_record(spark, args.model)
        print(model.summary)
        noun = ("label" if args.target_cols is None else "target") + "s" * (len(model.labels) != 1)
        print(f"Saved a model of {len(model.labels):,} {noun} to {args.model}")


def _facts(summary: Summary) -> dict[str, object]:
    names = "numSubjects", "heldOutMetrics", "heldOutIntervals", "baselineMetrics", "viewWeights", "columns"
    return {
        "numBags": summary.numRows,
        "numInvalid": summary.numSkipped,
        "beatsGuessing": _clear_gain(summary) is not None,
        **{name: getattr(summary, name) for name in (*names, "heldOutSince", "scoringCost")},
    }


def _clear_gain(summary: Summary) -> str | None:
    """The first held-out metric whose whole 95% interval is better than guessing."""
    for name, (low, high) in summary.heldOutIntervals.items():
        if name == "mae":  # guessing is the mean, which any constant near the median beats at this
            continue
        guess = summary.baselineMetrics[name]
        if high < guess if name in LOSSES else low > guess:
            return name
    return None


def _protect_a_better_model(path: str, shown_path: str, new: Summary) -> None:
    if _clear_gain(new):
        return
    try:
        old = load_model(path).summary
    except InputError:  # nothing is there, or nothing that could score
        return
    if name := _clear_gain(old):
        own = name if name in new.heldOutIntervals else next(iter(new.heldOutIntervals), None)
        finding = f"does not ({_figure(new, own)})" if own else "has no held-out figure to show that it does"
        raise CheckFailed(
            f"The model at {shown_path} clearly beats guessing ({_figure(old, name)}), and the new one "
            f"{finding}. The old one stays. To replace it anyway, pass --force."
        )


def _figure(summary: Summary, name: str) -> str:
    low, high = summary.heldOutIntervals[name]
    return (
        f"{name} {summary.heldOutMetrics[name]:.3f}, 95% interval {low:.3f} to {high:.3f}, "
        f"guessing {summary.baselineMetrics[name]:.3f}"
    )
