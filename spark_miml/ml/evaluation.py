"""Multi-label metrics for Spark ML's tuning, and for people."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from pyspark.ml.evaluation import Evaluator
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_miml.core.data.dataset import log
from spark_miml.core.outputs.task import default_metric
from spark_miml.core.rules import Rule, label_text, one_of
from spark_miml.core.validation.metrics import AREA_INSTEAD, AREAS, LOSSES, METRICS, MetricSums
from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY, LABELS_LISTED
from spark_miml.io.schema.options import listed
from spark_miml.ml.base.classifier import label_columns
from spark_miml.ml.base.columns import (
    LabelType,
    as_text,
    field,
    is_scalar,
    label_field,
    label_sets,
    refuse_indicator_vectors,
    vector_input,
    weights,
)
from spark_miml.ml.base.params import OPTIONAL_COLUMN, IdParams, LabelParams, Setting
from spark_miml.ml.base.persistence import Persistent
from spark_miml.rdd.evaluation import metric_sums
from spark_miml.rdd.predictions import OUTPUTS


def _labels(value: Any) -> list[Any] | None:
    labels = (
        [label.item() if hasattr(label, "item") else label for label in value]
        if isinstance(value, list | tuple)
        else []
    )
    alike = all(isinstance(label, str) for label in labels) or all(
        isinstance(label, Real) for label in labels
    )
    return labels if labels and alike and len(set(labels)) == len(labels) else None


class MIMLEvaluator(IdParams, LabelParams, Persistent, Evaluator):
    """Evaluates scores and predicted labels in one pass, for several labels a row or for one class.

    Unknown entries, unlabelled rows and rows without scores are left out.

    Examples
    --------
    >>> rows = [(["a"], [0.9, 0.2], ["a"]), (["b"], [0.6, 0.4], ["a"])]
    >>> scored = spark.createDataFrame(rows, ["labels", "rawPrediction", "prediction"])
    >>> MIMLEvaluator(labels=["a", "b"]).evaluate(scored)
    0.75
    """

    predictionCol = Setting(OUTPUTS["prediction"].doc, "prediction", OPTIONAL_COLUMN)
    rawPredictionCol = Setting(OUTPUTS["rawPrediction"].doc, "rawPrediction", OPTIONAL_COLUMN)
    metricName = Setting(
        "the metric that evaluate() returns; unset, areaUnderROC takes over for two classes, and where no "
        "row has both a true and a false label, as with a single label",
        "averagePrecision",
        one_of(*METRICS),
    )
    labels = Setting(
        "the labels in the order of the scores, for when the column has lost its metadata",
        None,
        Rule("a list of distinct strings or numbers", _labels),
    )
    weightCol = Setting("a column of weights; 2 counts a row twice", "", OPTIONAL_COLUMN)

    _explained_default = False

    def isLargerBetter(self) -> bool:
        return self.getMetricName() not in LOSSES

    def _evaluate(self, dataset: DataFrame) -> float:
        name, automatic = self.getMetricName(), not self.isSet("metricName")
        count = len(_label_names(self, dataset))
        two_classes = count == 2 and is_scalar(label_field(dataset, self.getPredictionCol())[0])
        sums = measure(self, dataset, areas=name in AREAS or (automatic and (count == 1 or two_classes))).sums
        if automatic and (name := default_metric(sums.ranks_labels, two_classes)) in AREAS:
            sums = measure(self, dataset).sums if sums.areas is None else sums
            if not self._explained_default:  # a tuner asks many times
                log.warning("Two classes are compared by areaUnderROC." if two_classes else AREA_INSTEAD)
                self._explained_default = True
        if name == "accuracy" and not sums.one_class:
            raise InputError("accuracy needs one class in each row. For sets of labels, use subsetAccuracy.")
        sums.warn_of_constants([name])
        return sums.metrics()[name]

    def evaluateAll(self, dataset: DataFrame) -> dict[str, float]:
        """Every metric, by name; `accuracy` only where each row has one class."""
        sums = measure(self, dataset).sums
        sums.warn_of_constants()
        return sums.metrics()

    def evaluateByLabel(self, dataset: DataFrame, areas: bool = False) -> DataFrame:
        """A row for each label: `label`, `support`, `precision`, `recall` and `f1`.

        `areaUnderROC` and `areaUnderPR` follow if `areas` is true, or if `metricName` is one of them.
        """
        found = measure(self, dataset, areas or self.getMetricName() in AREAS)
        rows = found.by_label()
        schema = T.StructType().add("label", found.label_type.carrier)
        for name in list(rows[0])[1:]:
            schema.add(name, "long" if name == "support" and not self.getWeightCol() else "double")
        table = dataset.sparkSession.createDataFrame([tuple(row.values()) for row in rows], schema)
        return table.withColumn("label", F.col("label").cast(found.label_type.name))


@dataclass(frozen=True)
class Measurement:
    """All that one pass over scored rows tells."""

    sums: MetricSums
    calibration: np.ndarray | None  # see `calibration_sums`
    labels: list[Any]
    label_type: LabelType
    rows: DataFrame  # as `metric_sums` read them

    def metrics(self) -> dict[str, float]:
        return self.sums.metrics()

    def by_label(self) -> list[dict[str, Any]]:
        """A record for each label, with None for an area that is not defined."""
        columns = {
            name: np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]
            for name, values in self.sums.by_label().items()
        }
        return [
            {"label": label} | {name: values[j] for name, values in columns.items()}
            for j, label in enumerate([*self.labels, *sorted(self.sums.unseen)])
        ]


def measure(
    evaluator: MIMLEvaluator,
    df: DataFrame,
    areas: bool = True,
    probability_col: str | None = None,
    **others: Column,
) -> Measurement:
    """One pass over the columns that the evaluator names. `others` are carried into its `rows`.

    Labels that the truth says nothing about are left out, which takes a second pass.
    """
    found = _measure(evaluator, df, areas, probability_col, others)
    left_out = labels_left_out(df, evaluator.getLabelCol(), found.labels)
    sums = found.sums
    # Where each row has one class, and gets one, a class that is not named is false in every row.
    are_classes = sums.one_class and np.isclose(sums.confusion[:2].sum(), sums.rows)
    if not left_out or are_classes or len(left_out) == len(found.labels):
        return found
    log.warning(f"The true labels say nothing about {listed(left_out)}, so the figures leave these out.")
    places = [at for at, label in enumerate(found.labels) if label not in left_out]
    labels = [found.labels[at] for at in places]
    rows = found.rows.withColumn("predicted", F.filter("predicted", lambda label: label.isin(labels)))
    for name in {"scores", "probabilities"} & set(rows.columns):
        values = label_scores(rows, name)
        rows = rows.withColumn(name, F.when(values.isNotNull(), F.array(*(values[at] for at in places))))
    return Measurement(*metric_sums(rows, labels, areas), labels, found.label_type, rows)


def labels_left_out(df: DataFrame, label_col: str, labels: Sequence[Any]) -> list[Any]:
    """Those of `labels` that had no column, if `df` was read from a file with a column for each label."""
    metadata = label_field(df, label_col)[0].metadata
    if metadata.get(LABELS_LISTED) or not metadata.get(LABEL_NAMES_KEY):
        return []
    declared = set(map(label_text, metadata[LABEL_NAMES_KEY]))
    return [label for label in labels if label_text(label) not in declared]


def label_scores(rows: DataFrame, name: str) -> Column:
    """The `scores` or `probabilities` of a `Measurement`'s rows, as arrays. A model's vectors are dense."""
    return F.col(name)["values"] if isinstance(rows.schema[name].dataType, T.StructType) else F.col(name)


def _measure(
    evaluator: MIMLEvaluator,
    df: DataFrame,
    areas: bool,
    probability_col: str | None,
    others: dict[str, Column],
) -> Measurement:
    scores, labels = vector_input(df, evaluator.getRawPredictionCol()), _label_names(evaluator, df)
    kind = label_field(df, evaluator.getPredictionCol())[1]
    if isinstance(labels[0], str) != (kind.name == "string"):
        raise InputError(f"The labels are like {labels[0]!r}, but the predictions are of type {kind.name}.")
    if not isinstance(labels[0], str):
        labels = list(map(float if isinstance(kind.carrier, T.DoubleType) else int, labels))
    columns = {
        "id": as_text(df, evaluator.getIdCol(), required=evaluator.isSet("idCol")),
        "scores": scores.values,
        "predicted": label_sets(df, evaluator.getPredictionCol(), kind),
        **label_columns(evaluator, df, kind),
        **others,
    }
    if evaluator.getWeightCol():
        columns["weight"] = weights(df, evaluator.getWeightCol())
    if probability_col:
        columns["probabilities"] = vector_input(df, probability_col).values
    selected = df.select(*(value.alias(name) for name, value in columns.items()))
    sums, calibration = metric_sums(selected, labels, areas)
    used = list(compress([*labels, *sorted(sums.unseen)], sums.by_label()["support"]))
    refuse_indicator_vectors(df, evaluator.getLabelCol(), used)
    if used and set(used).isdisjoint(labels):
        raise InputError(
            f"The model knows none of the true labels, {listed(used)}. Its labels are {listed(labels)}."
            " Write them as they were in training."
        )
    return Measurement(sums, calibration, labels, kind, selected)


def _label_names(evaluator: MIMLEvaluator, df: DataFrame) -> list[Any]:
    name = evaluator.getRawPredictionCol()
    labels = evaluator.getLabels() or field(df, name, "vector").metadata.get(LABEL_NAMES_KEY)
    if not labels:
        raise InputError(
            f"Column {name!r} has lost the names of its labels. Set the evaluator's labels to model.labels."
        )
    return labels
