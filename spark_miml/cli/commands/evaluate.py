"""`spark-miml evaluate`."""

import argparse
import re
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_miml.cli import inputs, models, pipelines, scoring, session, settings
from spark_miml.cli.record import check_file, model_record, recording, write_file
from spark_miml.cli.report import evaluation_of, headline_of
from spark_miml.cli.tables import aligned
from spark_miml.core.validation.intervals import group_count
from spark_miml.errors import CheckFailed, InputError
from spark_miml.experiment.configuration import (
    CHANGEABLE,
    READER_OPTIONS,
    Configuration,
    with_numeric_weights,
)
from spark_miml.experiment.differences import Difference, differences, direction, finding
from spark_miml.experiment.report.evaluation import evaluation_html
from spark_miml.io.schema.bag_table import CUTOFF, ID, LABELS_COL, SUBJECT, UNKNOWN_COL
from spark_miml.io.schema.labels import numbered
from spark_miml.io.schema.options import listed
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.keys import has_cutoffs, key_columns, time_text
from spark_miml.io.spark.outputs import POSITION
from spark_miml.io.spark.reader import Source
from spark_miml.io.spark.score_writer import PREDICTION, PROBABILITY, label_values
from spark_miml.io.storage.publish import Files
from spark_miml.ml import MIMLEvaluator
from spark_miml.ml.base.columns import field
from spark_miml.ml.evaluation import Measurement, measure
from spark_miml.ml.regression import BagRegressorModel, target_field
from spark_miml.rdd.amounts import Errors, errors_of
from spark_miml.rdd.failures import naming
from spark_miml.rdd.progress import phase
from spark_miml.rdd.resampling import Resampled, resample


@dataclass(frozen=True)
class _Scores:
    """One model's, with the true labels."""

    df: DataFrame
    keys: list[str]  # the columns by which another model's scores of the same bag are found
    good: int
    bad: int
    label_count: int
    targets: list[Any] | None  # their names, if they are numeric


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    models.add_arguments(parser)
    parser.add_argument(
        "--against", metavar="MODEL", help="compare with this model, and exit with 3 if clearly worse than it"
    )
    parser.add_argument(
        "--report", metavar="FILE", help="also write an HTML page here; replaces an earlier one"
    )
    settings.add_arguments(parser, settings.describe([*CHANGEABLE, *READER_OPTIONS, "weightCol"]))
    session.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    given = settings.read(args)
    evaluator = MIMLEvaluator(weightCol=given.values.get("weightCol"))
    with recording(args) as (spark, record), ExitStack() as held:
        if args.report is not None:
            check_file(spark, args, "report", _is_page)
        new, old = _scores(spark, args, given, held), None
        if args.against is not None:
            old = _scores(spark, argparse.Namespace(**vars(args) | {"model": args.against}), given, held)
            if new.targets != old.targets and not len(new.targets or ()) == len(old.targets or ()) == 1:
                raise InputError(f"{args.model} and {args.against} do not predict the same targets.")
            new, old = _on_common_bags(new, old), _on_common_bags(old, new)
        with naming(args.input), phase(spark, "Evaluating"):
            groups = group_count(new.label_count)
            found, resampled = _measured(evaluator, new, groups, args.report is not None)
            metrics, gaps = found.metrics(), {}
            if old:
                before, before_resampled = _measured(evaluator, old, groups, False)
                gaps = differences(metrics, before.metrics(), resampled, before_resampled)
            subjects = resampled.subjects if SUBJECT in new.df.columns or has_cutoffs(new.df) else None
            cutoffs = _cutoffs(new.df)
            if args.report is not None:
                facts: dict[str, object] = {"bags": new.good, "invalid": new.bad, "subjects": subjects}
                facts["cutoffs"] = cutoffs
                facts |= {"model": args.model, "data": args.input, "against": args.against, "gaps": gaps}
                write_file(
                    spark, args.report, evaluation_html(evaluation_of(found, resampled, **facts)), _is_page
                )
        if isinstance(found, Measurement):
            found.sums.warn_of_constants()
        of_subjects = "" if subjects is None else f" of {subjects:,} subjects"
        at_cutoffs = f", at {' to '.join(dict.fromkeys(cutoffs))}" if cutoffs else ""
        print(f"Evaluated {new.good:,} bags ({new.bad:,} invalid){of_subjects}{at_cutoffs}\n")
        _print_figures(found, resampled, gaps)
        record |= {"model": model_record(spark, args.model), "numBags": new.good, "numInvalid": new.bad}
        record |= {"numSubjects": subjects, "cutoffs": cutoffs, **metrics}
        record |= {"intervals": resampled.intervals, "byLabel": found.by_label()}
        if old:
            name = headline_of(found)
            compared = {"comparedBy": name, "differences": {key: asdict(gap) for key, gap in gaps.items()}}
            record["against"] = model_record(spark, args.against) | compared
            if direction(name, gaps[name]) < 0:
                raise CheckFailed(finding(name, gaps[name], args.against))
            print("\n" + finding(name, gaps[name], args.against))


def _scores(spark: SparkSession, args: argparse.Namespace, given: Configuration, held: ExitStack) -> _Scores:
    model = models.load(spark, args.model, given)
    source = pipelines.read(spark, args, model, False, **given.reader_defaults())
    inputs.require_labels(source, args.input)
    targets = model.labels if isinstance(model, BagRegressorModel) else None
    if targets:
        with naming(args.input):
            source = replace(source, df=source.df.withColumn(LABELS_COL, _true_values(source, targets)))
    truth = [column(name) for name in (LABELS_COL, UNKNOWN_COL, SUBJECT) if name in source.df.columns]
    if weights := given.values.get("weightCol"):
        source = with_numeric_weights(source, weights)
        with naming(args.input):
            truth.append(column(field(source.df, weights, "number").name))
    scored = scoring.score(model, source, truth, args.input)
    counts = held.enter_context(scored.held())
    keys = key_columns(scored.df) if ID in scored.df.columns else [POSITION]
    return _Scores(scoring.with_ids(scored.df), keys, counts.good, counts.bad, len(model.labels), targets)


def _true_values(source: Source, targets: list[Any]) -> Column:
    """An array in the model's order. Targets are matched by name, unless there is one or they are a list."""
    names = list(source.metadata.label_names or targets)
    values = label_values(source.df, target_field(source.df, LABELS_COL).name, len(names))
    if len(names) == len(targets) and (len(names) == 1 or names == numbered(len(names))):
        names = targets
    if missing := [name for name in targets if name not in names]:
        raise InputError(f"The model's targets {listed(missing)} are not among {listed(names)}.")
    return F.array(*(F.get(values, names.index(name)).cast("double") for name in targets))


def _on_common_bags(own: _Scores, other: _Scores) -> _Scores:
    """Without the bags that the other model could not score."""
    if not other.bad:
        return own
    scored_by_other = other.df.where(F.col(PREDICTION).isNotNull()).select(
        F.struct(*other.keys).alias("_key")
    )
    df = own.df.join(scored_by_other, F.struct(*own.keys) == F.col("_key"), "left_semi")
    good = df.where(F.col(PREDICTION).isNotNull()).count()
    return replace(own, df=df, good=good, bad=own.good + own.bad - good)


def _measured(
    evaluator: MIMLEvaluator, scores: _Scores, groups: int, for_report: bool
) -> tuple[Measurement | Errors, Resampled]:
    df = scores.df
    if scores.targets:
        rows = df.select(
            _subjects(df).alias("subject"),
            (column(name) if (name := evaluator.getWeightCol()) else F.lit(1)).cast("double").alias("weight"),
            F.col(LABELS_COL).alias("true"),
            label_values(df, PREDICTION, scores.label_count).alias("predicted"),
        )
        return errors_of(rows, scores.targets, groups)
    others = {"subject": _subjects(df)} | ({CUTOFF: time_text(F.col(CUTOFF))} if has_cutoffs(df) else {})
    probability_col = PROBABILITY if for_report and PROBABILITY in df.columns else None
    found = measure(evaluator, df, True, probability_col, **others)
    return found, resample(found.rows, found.labels, found.sums, groups)


def _cutoffs(df: DataFrame) -> list[str] | None:
    """The first and the last."""
    if not has_cutoffs(df):
        return None
    return list(df.select(time_text(F.min(CUTOFF)), time_text(F.max(CUTOFF))).collect()[0])


def _print_figures(found: Measurement | Errors, resampled: Resampled, gaps: dict[str, Difference]) -> None:
    def span(interval: tuple[float, float] | None) -> str | None:
        return None if interval is None else "{:z.4f} to {:z.4f}".format(*interval)

    header = [
        "metric",
        "value",
        "95% interval",
        *(["old model", "difference", "95% interval"] if gaps else []),
    ]
    table = []
    for name, value in found.metrics().items():
        gap = gaps.get(name)
        compared = [gap.old, gap.difference, span(gap.interval)] if gap else []
        table.append([name, value, span(resampled.intervals.get(name)), *compared])
    rows = found.by_label()
    print(aligned(header, table) + "\n")
    print(aligned(list(rows[0]), [list(row.values()) for row in rows]))


def _subjects(df: DataFrame) -> Column:
    """Where no subject is named, it is the id: the bag's own, or that of all cut-offs of one history."""
    names = [name for name in (SUBJECT, ID, POSITION) if name in df.columns]
    return F.coalesce(*(F.concat(F.lit(f"{name}:"), F.col(name).cast("string")) for name in names))


def _is_page(fs: Files, path: str) -> bool:
    return not fs.is_dir(path) and bool(
        re.search(rb'content="spark-miml evaluate"|\A\Z', fs.read_bytes(path, 200))
    )
