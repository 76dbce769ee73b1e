"""Multi-label metrics for Spark ML's tuning, and for people."""

from __future__ import annotations

from numbers import Real
from typing import Any

from pyspark.ml.evaluation import Evaluator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_miml.core.metrics import LOSSES, METRICS, MetricSums
from spark_miml.core.params import Rule, one_of
from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY
from spark_miml.ml.classifier import label_columns
from spark_miml.ml.columns import (
    LabelType,
    as_text,
    field,
    label_field,
    label_sets,
    vector_input,
)
from spark_miml.ml.params import IdParams, LabelParams, Setting
from spark_miml.ml.persistence import Persistent
from spark_miml.rdd.evaluation import metric_sums


def _labels(value: Any) -> list[Any] | None:
    labels = (
        [each.item() if hasattr(each, "item") else each for each in value]
        if isinstance(value, list | tuple)
        else []
    )
    alike = all(isinstance(each, str) for each in labels) or all(isinstance(each, Real) for each in labels)
    return labels if labels and alike and len(set(labels)) == len(labels) else None


class MIMLEvaluator(IdParams, LabelParams, Persistent, Evaluator):
    """Evaluates scores and predicted labels in one pass.

    Unknown entries, unlabelled rows and rows without scores are left out. A tie counts against the model.
    """

    metricName = Setting("the metric that evaluate() returns", "averagePrecision", one_of(*METRICS))
    labels = Setting(
        "the labels in the order of the scores, for when the column has lost its metadata",
        None,
        Rule("a list of distinct strings or numbers", _labels),
    )

    def isLargerBetter(self) -> bool:
        return self.getMetricName() not in LOSSES

    def _evaluate(self, dataset: DataFrame) -> float:
        return self.evaluateAll(dataset)[self.getMetricName()]

    def evaluateAll(self, dataset: DataFrame) -> dict[str, float]:
        """Every metric, by name."""
        return self._sums(dataset)[0].metrics()

    def evaluateByLabel(self, dataset: DataFrame) -> DataFrame:
        """A row for each label: `label`, `support`, `precision`, `recall` and `f1`."""
        sums, labels, kind = self._sums(dataset)
        rates = sums.by_label()
        schema = T.StructType().add("label", kind.carrier)
        for name in rates:
            schema.add(name, "long" if name == "support" else "double")
        rows = zip(
            [*labels, *sorted(sums.unseen)], *(values.tolist() for values in rates.values()), strict=True
        )
        table = dataset.sparkSession.createDataFrame(list(rows), schema)
        return table.withColumn("label", F.col("label").cast(kind.name))

    def _sums(self, df: DataFrame) -> tuple[MetricSums, list[Any], LabelType]:
        scores = vector_input(df, self.getRawPredictionCol())
        labels = self.getLabels() or field(df, self.getRawPredictionCol(), "vector").metadata.get(
            LABEL_NAMES_KEY
        )
        if not labels:
            raise InputError(
                f"Column {self.getRawPredictionCol()!r} has lost the names of its labels. "
                "Set the evaluator's labels to model.labels."
            )
        kind = label_field(df, self.getPredictionCol())[1]
        if isinstance(labels[0], str) != (kind.name == "string"):
            raise InputError(
                f"The labels are like {labels[0]!r}, but the predictions are of type array<{kind.name}>."
            )
        if not isinstance(labels[0], str):
            labels = list(map(float if isinstance(kind.carrier, T.DoubleType) else int, labels))
        columns = {
            "id": as_text(df, self.getIdCol(), required=self.isSet("idCol")),
            "scores": scores.values,
            "predicted": label_sets(df, self.getPredictionCol(), kind),
            **label_columns(self, df, kind),
        }
        return (
            metric_sums(df.select(*(value.alias(name) for name, value in columns.items())), labels),
            labels,
            kind,
        )
