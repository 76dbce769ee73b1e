"""Gathers from scored bags what `evaluate --report` shows besides the metrics."""

from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_miml.core.outputs.decisions import decide
from spark_miml.core.outputs.task import default_metric
from spark_miml.core.validation.metrics import AREAS, RANKING, MetricSums
from spark_miml.experiment.report.evaluation import COLOURS, Evaluation, Mistake
from spark_miml.io.schema.bag_table import CUTOFF
from spark_miml.ml.evaluation import Measurement, label_scores
from spark_miml.rdd.amounts import Errors
from spark_miml.rdd.evaluation import metric_sums
from spark_miml.rdd.resampling import Resampled

_MISTAKES = 20
_MOST_CLASSES = 50  # in a confusion matrix


def evaluation_of(found: Measurement | Errors, resampled: Resampled, **facts: Any) -> Evaluation:
    """`facts` are the fields that the rows cannot tell."""
    facts |= {"headline": headline_of(found), "metrics": found.metrics(), "by_label": found.by_label()}
    facts |= {"intervals": resampled.intervals, "curves": resampled.curves}
    if isinstance(found, Errors):
        points = [found.points(at) for at in range(len(found.names))[: len(COLOURS)]]
        return Evaluation(shown=list(found.metrics()), guessing=found.guessing(), points=points, **facts)
    sums, rows = found.sums, found.rows.where(F.col("scores").isNotNull() & F.col("labels").isNotNull())
    labels = F.array(*map(F.lit, found.labels)).cast(rows.schema["labels"].dataType)
    rows = rows.withColumn("unknown", F.coalesce("unknown", F.slice(labels, 1, 0)))
    return Evaluation(
        shown=_suitable_metrics(sums),
        guessing=_guessing(found, rows, labels),
        calibration=found.calibration,
        confusion=_confusion(rows, labels) if sums.one_class and _label_count(sums) <= _MOST_CLASSES else {},
        mistakes=_mistakes(rows, labels),
        **facts,
    )


def headline_of(found: Measurement | Errors) -> str:
    if isinstance(found, Errors):
        return "r2"
    sums = found.sums
    return default_metric(sums.ranks_labels, sums.one_class and _label_count(sums) == 2)


def _label_count(sums: MetricSums) -> int:
    return sums.confusion.shape[1] + len(sums.unseen)


def _suitable_metrics(sums: MetricSums) -> list[str]:
    """Without those that are the same for any model, or that only restate accuracy."""
    if not sums.one_class:
        return [name for name in sums.metrics() if sums.ranks_labels or name not in RANKING]
    ranking = ["averagePrecision"] if _label_count(sums) > 2 else []
    return [*ranking, *AREAS, "accuracy", "macroF1Measure"]


def _guessing(found: Measurement, rows: DataFrame, labels: Column) -> dict[str, float]:
    """The metrics if every bag got the labels' frequencies as its probabilities."""

    def sums_of(scores: np.ndarray, chosen: np.ndarray, areas: bool) -> MetricSums:
        predicted = F.array(*(labels[at] for at in np.flatnonzero(chosen).tolist()))
        guesses = {
            "scores": F.array(*map(F.lit, scores.tolist())),
            "predicted": predicted.cast(rows.schema["labels"].dataType),
        }
        return metric_sums(rows.withColumns(guesses).drop("probabilities"), found.labels, areas)[0]

    # If a label is always predicted, its precision is its frequency among the bags for which it is known.
    count = len(found.labels)
    shares = sums_of(np.zeros(count), np.ones(count), False).by_label()["precision"][:count]
    # The metrics count a tie against the model, but a guesser would put one of two equal labels first.
    ranks = np.argsort(np.argsort(shares, kind="stable")).astype(float)
    always_a_label = count > 1 and all(seen + unseen for seen, _, unseen in found.sums.ranking)
    cut = np.inf if found.sums.one_class and count > 1 else 0.5
    return sums_of(ranks, decide(shares[None], cut, int(always_a_label), ranks[None])[0], True).metrics()


def _confusion(rows: DataFrame, labels: Column) -> dict[tuple[Any, Any], float]:
    """None stands for no label."""
    known = rows.where((F.size("labels") > 0) | (F.size(F.array_except(labels, "unknown")) > 0))
    classes = (F.get(name, 0).alias(name) for name in ("labels", "predicted"))
    counts = known.groupBy(*classes).agg(F.sum("weight" if "weight" in rows.columns else F.lit(1)))
    return {(true, predicted): count for true, predicted, count in counts.collect()}


def _mistakes(rows: DataFrame, labels: Column) -> list[Mistake]:
    calibrated = "probabilities" in rows.columns
    values = label_scores(rows, "probabilities" if calibrated else "scores")
    border = 0.5 if calibrated else 0.0

    def mistake(label: Column, sign: int) -> Column:
        value = F.element_at(values, F.call_function("array_position", labels, label).cast("int"))
        return F.struct((sign * (value - border)).alias("error"), label.alias("label"), value.alias("value"))

    missed = F.array_except(F.array_intersect("labels", labels), "predicted")
    false = F.array_except("predicted", F.concat("labels", "unknown"))
    both = F.concat(
        F.transform(missed, lambda label: mistake(label, -1)),
        F.transform(false, lambda label: mistake(label, 1)),
    )
    name = F.concat_ws(" at ", "id", *({CUTOFF} & set(rows.columns))).alias("id")
    wrong = rows.select(name, "labels", "predicted", F.array_max(both).alias("worst")).dropna(subset="worst")
    worst = wrong.orderBy(F.desc("worst.error"), "id").take(_MISTAKES)
    return [Mistake(row.id, row.labels, row.predicted, row.worst.label, row.worst.value) for row in worst]
