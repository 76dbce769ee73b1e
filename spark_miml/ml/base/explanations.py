"""The tables with which a model of bags explains itself: by instance, and by feature."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, DoubleType, StringType, StructType

from spark_miml.core.data.bags import Bags
from spark_miml.core.model import Model
from spark_miml.core.outputs.importance import (
    Feature,
    donor_candidates,
    donor_count,
    importance_rows,
    loss_rises,
    require_few,
)
from spark_miml.errors import InputError
from spark_miml.io.arrow import label_signs, matrix_rows
from spark_miml.io.schema.bag_table import CUTOFF, INFO
from spark_miml.io.spark.frames import column
from spark_miml.io.spark.keys import cutoff_columns
from spark_miml.ml.base.classifier import ClassifierModel, label_columns
from spark_miml.ml.base.columns import field, find, wrong_type
from spark_miml.ml.base.events import is_time
from spark_miml.ml.base.params import OPTIONAL_COLUMN, Setting
from spark_miml.ml.base.stage import OutputColumn, require_batch
from spark_miml.ml.base.supervised import SupervisedModel, SupervisedStage
from spark_miml.rdd.explanations import instance_rows, reason_lists
from spark_miml.rdd.predictions import OUTPUTS
from spark_miml.rdd.training.workers import collect

_WORK = "spark_miml_work"  # a column that never leaves this module


def label_array(model: SupervisedModel) -> Column:
    """The labels, in the type that they had in training."""
    return F.array(*map(F.lit, model.labels)).cast(f"array<{model._label_type.name}>")


class InfoParams(SupervisedStage):
    instanceInfoCol = Setting(
        "an array with a struct for each instance, such as its id, for explanations; used if present",
        INFO,
        OPTIONAL_COLUMN,
    )


class ExplainingModel(InfoParams, SupervisedModel):
    def _info(self, df: DataFrame) -> Column | None:
        name, expected = self.getInstanceInfoCol(), "array<struct>"
        found = field(df, name, expected) if name and self.isSet("instanceInfoCol") else find(df, name)
        if found and not isinstance(getattr(found.dataType, "elementType", None), StructType):
            raise wrong_type(found, expected)
        return None if found is None else column(found.name)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Key instances get their info."""
        scored, name = super()._transform(dataset), self.getKeyInstancesCol()
        if not name or (info := self._info(dataset)) is None:
            return scored
        fits = info.isNull() | (F.size(info) == F.size(column(self.getBagCol())))
        refusal = F.raise_error(
            f"{self.getInstanceInfoCol()} must have one entry for each instance of its bag."
        )

        def with_info(key: Column) -> Column:
            return key.withField("info", F.when(fits, F.get(info, key["instance"])).otherwise(refusal))

        return scored.withColumn(name, F.transform(column(name), with_info))

    def explainInstances(self, df: DataFrame, top: int | None = None) -> DataFrame:
        """A row for each instance and label: id, any `cutoff`, `instance`, the info, `label` and `score`.

        `instance` is a position in the bag, from 0. With `top`, only each bag's `top` best instances for each
        label. It is lazy, like `transform`. An invalid bag that `handleInvalid` lets pass has no rows.
        """
        _check_top(top)
        name, info = field(df, self.getIdCol(), "string or number").name, self._info(df)
        scorer = self.copy().setParams(**{f"{output}Col": "" for output in OUTPUTS})
        bags = (
            scorer.setParams(instanceScoresCol=_WORK)
            .transform(df)
            .select(
                column(name).alias("id"),
                *self._cutoffs(df),
                F.col(_WORK).alias("scores"),
                *([] if info is None else [info.alias("info")]),
            )
        )
        return self._named_rows(instance_rows(bags, self.labels, top), name)

    def _cutoffs(self, df: DataFrame) -> list[Column]:
        """The column `cutoff`, if the bags have cut-offs. Ids then repeat."""
        found = self.getCutoffCol() and find(df, self.getCutoffCol())
        return [column(found.name).alias(CUTOFF)] if found and is_time(found) else []

    def _named_rows(self, rows: DataFrame, id_name: str, *others: str) -> DataFrame:
        """`instance_rows` as users get them. A field whose name is taken gets `instance_` before it."""
        cutoff = cutoff_columns(rows)
        taken = {name.lower() for name in (id_name, *cutoff, "instance", "label", "score")}
        fields = []
        for own in rows.select("info.*").columns if "info" in rows.columns else ():
            name = own
            while name.lower() in taken:
                name = f"instance_{name}"
            taken.add(name.lower())
            fields.append(F.col("info")[own].alias(name))
        label = label_array(self)[F.col("label")].alias("label")
        return rows.select(*others, F.col("id").alias(id_name), *cutoff, "instance", *fields, label, "score")

    def explainFeatures(self, df: DataFrame, top: int | None = None) -> DataFrame:
        """A row for each bag, label and feature: the id, any `cutoff`, `label`, `feature` and `contribution`.

        A contribution is by how much the feature's values raise the logit or amount, beside usual ones. The
        bag's `(size)` and, with cut-offs, its `(recency)` count as features. The rows of a bag and label come
        with the largest in either direction first, and `top` keeps that many. It is lazy, like `transform`,
        and costs five scorings for each feature.
        """
        _check_top(top)
        name = field(df, self.getIdCol(), "string or number").name
        bags = self._with_reasons(self._without_outputs(df), top, _WORK)
        return bags.select(column(name), *self._cutoffs(df), F.inline(F.flatten(_WORK)))

    def _with_reasons(self, df: DataFrame, top: int | None, name: str) -> DataFrame:
        """Adds a column with a list for each label, of structs with `label`, `feature` and `contribution`."""
        model, features = self._learned, self._learned.reasons(self._feature_names)
        fields = StructType().add("feature", ArrayType(ArrayType(StringType())))
        fields.add("contribution", ArrayType(ArrayType(DoubleType())))

        def reasons(result: Column) -> Column:
            def of_label(names: Column, at: Column) -> Column:
                labels = F.array_repeat(label_array(self)[at], F.size(names))
                own = (
                    labels.alias("label"),
                    names.alias("feature"),
                    result["contribution"][at].alias("contribution"),
                )
                return F.arrays_zip(*own)

            return F.transform(result["feature"], of_label)

        compute, values = partial(reason_lists, model, features, top), 4 * len(features) * len(model.labels)
        return self._add_columns(df, compute, fields, values, [OutputColumn(name, reasons)])

    def _without_outputs(self, df: DataFrame) -> DataFrame:
        return df.drop(*(found.name for name in self._output_names() if name and (found := find(df, name))))


class ExplainingClassifierModel(ExplainingModel, ClassifierModel):
    def featureImportances(self, df: DataFrame) -> DataFrame:
        """`feature`, `label` and `importance`: the rise in the label's log loss if that column is shuffled.

        `df` holds labelled bags that training did not see. They are read twice and scored once for each
        feature, so pass a sample of large data. The rows come label by label, the most important first.
        """
        require_batch(df, "featureImportances")
        model, kind = self._learned, self._label_type
        features, sets = model.features(self._feature_names), ArrayType(kind.carrier)
        require_few(features)
        df = self._without_outputs(df)
        known = [(labels, sets) for labels in label_columns(self, df, kind).values()]
        width = model.form.raw_width
        candidates = self._numbers(df, _donor_candidates, width, [])
        donors = collect(candidates.orderBy(F.col(_WORK)[0]).limit(donor_count(width)))
        if not donors:
            raise InputError("There are no bags.")
        compute = partial(_loss_rises, model, features, np.array([row[0][1:] for row in donors], float))
        rises = self._numbers(df, compute, 2 * len(features) * len(model.labels), known)
        cells = rises.select(F.posexplode(_WORK)).where(~F.isnan("col")).groupBy("pos").avg("col")
        means = np.full((len(features), len(model.labels)), np.nan)
        for position, mean in collect(cells):
            means.flat[position] = mean
        schema = StructType().add("feature", "string").add("label", kind.carrier).add("importance", "double")
        table = df.sparkSession.createDataFrame(importance_rows(features, model.labels, means), schema)
        return table.withColumn("label", F.col("label").cast(kind.name))

    def _numbers(
        self, df: DataFrame, compute: Any, values_per_row: int, others: Sequence[tuple[Column, DataType]]
    ) -> DataFrame:
        """One column, with the array of doubles that `compute` gives for each valid bag."""
        fields = StructType().add("numbers", ArrayType(DoubleType()))
        output = OutputColumn(_WORK, lambda result: result["numbers"])
        return self._add_columns(df, compute, fields, values_per_row, [output], others).select(_WORK).dropna()


def _check_top(top: object) -> None:
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 1):
        raise InputError(f"top must be a whole number of at least 1, or None, not {top!r}.")


def _donor_candidates(bags: Bags) -> list[Any]:
    return [matrix_rows(np.column_stack(donor_candidates(bags)))]


def _loss_rises(
    model: Model, features: list[Feature], donors: np.ndarray, bags: Bags, labels: Any, unknown: Any
) -> list[Any]:
    y = label_signs(labels, unknown, {label: j for j, label in enumerate(model.labels)})
    return [matrix_rows(loss_rises(model.probabilities, features, donors, bags, y).reshape(len(bags), -1))]
