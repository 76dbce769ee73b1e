"""Stages that prepare bags."""

from __future__ import annotations

from typing import Any

from pyspark.ml import Transformer
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_miml.core.data.bags import LARGEST_VALUE, Bags
from spark_miml.core.data.survey import take_survey
from spark_miml.core.params import Rule, one_of
from spark_miml.core.views.scaling import SCALINGS, Scaler
from spark_miml.errors import InputError
from spark_miml.io.arrow import lists, matrix_rows
from spark_miml.ml.columns import (
    FEATURE_NAMES,
    Input,
    bag_input,
    column,
    field,
    find,
    require_free,
    wrong_type,
)
from spark_miml.ml.params import COLUMN, OPTIONAL_COLUMN, BagParams, Setting
from spark_miml.ml.persistence import Persistent
from spark_miml.ml.stage import BaseEstimator, BaseModel, Output, RowStage


class _ScalerStage(RowStage):
    inputCol = Setting("the column of bags", "bag", COLUMN)
    outputCol = Setting("the column of scaled bags; the input's own name replaces it", "scaledBag", COLUMN)
    scaling = Setting("how instances are scaled", "standard", one_of(*SCALINGS), for_training=True)

    def _input(self, df: DataFrame) -> Input:
        return bag_input(df, self.getInputCol())

    def _output_names(self) -> list[str]:
        return [] if self.getOutputCol() == self.getInputCol() else [self.getOutputCol()]


class InstanceScalerModel(_ScalerStage, BaseModel):
    """A model fitted by `InstanceScaler`. Its output is an array<array<double>>."""

    _learned_class = Scaler

    def _transform(self, dataset: DataFrame) -> DataFrame:
        scaler = self._learned

        def compute(bags: Bags) -> list[Any]:
            return [lists(matrix_rows(scaler(bags).instances), bags.offsets)]

        returned = T.StructType().add("bag", T.ArrayType(T.ArrayType(T.DoubleType())))
        metadata = {FEATURE_NAMES: self.featureNames} if self.featureNames else {}
        output = Output(self.getOutputCol(), lambda result: result["bag"], metadata)
        return self._add_columns(dataset, scaler.width, compute, returned, 0, [output])


class InstanceScaler(_ScalerStage, BaseEstimator[InstanceScalerModel]):
    """Scales every instance of every bag, by statistics of all training instances."""

    _model_class = InstanceScalerModel

    def _fit(self, dataset: DataFrame) -> InstanceScalerModel:
        with self._training_data(dataset) as data:
            moments = take_survey(data, covariance=self.getScaling() == "whiten").moments
        assert moments
        return self._model(dataset, Scaler.fit(self.getScaling(), moments), data.width)


def _names(value: Any) -> list[str] | None:
    ok = isinstance(value, list | tuple) and value and all(isinstance(each, str) and each for each in value)
    return list(value) if ok else None


class BagAssembler(BagParams, Persistent, Transformer):
    """From one row for each instance to one row for each bag, in one shuffle.

    The output has the id, the bag, and any label columns, on which a bag's rows must agree.
    """

    idCol = Setting("the column that says which bag a row belongs to", "id", COLUMN)
    inputCols = Setting(
        "the feature columns: numbers, arrays or vectors", None, Rule("a list of column names", _names)
    )
    orderCol = Setting(
        "the column that orders a bag's instances; unset, their values do", "", OPTIONAL_COLUMN
    )
    labelCol = Setting("a column of labels to carry over; used if present", "labels", OPTIONAL_COLUMN)
    unknownLabelsCol = Setting(
        "a column of unknown labels to carry over; used if present", "unknownLabels", OPTIONAL_COLUMN
    )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if not self.getInputCols():
            raise InputError("BagAssembler needs inputCols: the names of the feature columns.")
        features = [field(dataset, name, "number, array<number> or vector") for name in self.getInputCols()]
        key = field(dataset, self.getIdCol(), "string or number").name
        carried = [
            field(dataset, name, "array<string> or array<number>")
            for param in ("labelCol", "unknownLabelsCol")
            if (name := self.getOrDefault(param)) and (self.isSet(param) or find(dataset, name))
        ]
        require_free(
            dataset.select(column(key), *(column(each.name) for each in carried)), [self.getBagCol()]
        )
        order = (
            [column(field(dataset, self.getOrderCol(), "number or string").name)]
            if self.getOrderCol()
            else []
        )

        # collect_list skips nulls and keeps no order, so it gathers structs that are then sorted.
        instance = F.concat(*map(_as_numbers, features)).alias("instance")
        aggregates = [
            F.sort_array(F.collect_list(F.struct(*(each.alias("place") for each in order), instance))).alias(
                "rows"
            )
        ]
        aggregates += [
            F.collect_set(F.struct(_as_set(each).alias("value"))).alias(f"carried{i}")
            for i, each in enumerate(carried)
        ]
        grouped = dataset.groupBy(column(key).alias("key")).agg(*aggregates)

        bag = F.col("rows.instance")
        fault = F.when(F.col("key").isNull(), "has rows with a null id")
        fault = fault.when(F.exists(bag, _is_unusable), "holds a NaN, an infinite or a missing value")
        fault = fault.when(
            F.exists(bag, lambda each: F.size(each) != F.size(bag[0])),
            "is ragged: its instances differ in width",
        )
        for i, each in enumerate(carried):
            fault = fault.when(F.size(f"carried{i}") > 1, f"has rows that disagree on {each.name!r}")
        if self.getHandleInvalid() == "skip":
            grouped = grouped.where(fault.isNull())
        name = F.coalesce(F.col("key").cast("string"), F.lit("null"))
        error = F.raise_error(F.concat(F.lit("Bag '"), name, F.lit("' "), fault, F.lit(".")))
        checked = F.when(fault.isNull(), bag).otherwise(error if self.getHandleInvalid() == "error" else None)

        scalars = all(isinstance(each.dataType, T.NumericType | T.BooleanType) for each in features)
        return grouped.select(
            F.col("key").alias(key),
            checked.alias(
                self.getBagCol(),
                metadata={FEATURE_NAMES: [each.name for each in features]} if scalars else {},
            ),
            *(
                F.when(F.size(f"carried{i}") == 1, F.col(f"carried{i}")[0]["value"]).alias(
                    each.name, metadata=each.metadata
                )
                for i, each in enumerate(carried)
            ),
        )


def _as_numbers(found: T.StructField) -> Column:
    kind, values = found.dataType, column(found.name)
    if isinstance(kind, T.NumericType | T.BooleanType):
        return F.array(values.cast("double"))
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType):
        return values.cast("array<double>")
    if isinstance(kind, VectorUDT):
        return F.when(values.isNotNull(), vector_to_array(values))
    raise wrong_type(found, "number, array<number> or vector")


def _as_set(found: T.StructField) -> Column:
    values = column(found.name)
    return F.sort_array(F.array_distinct(values)) if isinstance(found.dataType, T.ArrayType) else values


def _is_unusable(instance: Column) -> Column:
    # In Spark SQL, NaN is larger than any number.
    return instance.isNull() | F.exists(
        instance, lambda value: value.isNull() | (F.abs(value) > LARGEST_VALUE)
    )
