"""The same method for numeric targets."""

from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType, StructField

from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY
from spark_miml.ml.base.columns import column, field, is_scalar, wrong_type
from spark_miml.ml.base.explanations import ExplainingModel, InfoParams
from spark_miml.ml.base.params import COLUMN, Setting
from spark_miml.ml.base.supervised import OnBags, Supervised
from spark_miml.rdd.training.workers import collect


def target_field(df: DataFrame, name: str) -> StructField:
    expected = "number or array<number>"
    found = field(df, name, expected)
    if not isinstance(getattr(found.dataType, "elementType", found.dataType), NumericType):
        raise wrong_type(found, expected)
    return found


class _RegressorStage(OnBags):
    labelCol = Setting(
        "the column of the number to predict, or of an array; null if unknown", "labels", COLUMN
    )


class BagRegressorModel(_RegressorStage, ExplainingModel, method="regressor"):
    """A model fitted by `BagRegressor`, which has an example. `transform` is lazy."""


class BagRegressor(_RegressorStage, InfoParams, Supervised[BagRegressorModel], method="regressor"):
    """Predicts a number for each bag, or an array of several, by the views and the training of `MIMLGlocal`.

    `prediction` has the shape of `labelCol`. Where no training value is negative, no prediction is.

    Examples
    --------
    >>> rows = [([[1.0, i / 50]] * (1 + i % 4), 10.0 * (1 + i % 4)) for i in range(40)]
    >>> bags = spark.createDataFrame(rows, "bag array<array<double>>, labels double")
    >>> model = BagRegressor(views="sums", scaling="none").fit(bags)
    >>> [round(row.prediction, -1) for row in model.transform(bags).take(2)]
    [10.0, 20.0]
    """

    def _label_field(self, df: DataFrame) -> StructField:
        return target_field(df, self.getLabelCol())

    def _truth(self, df: DataFrame) -> tuple[list[Any], dict[str, Column]]:
        """Targets are named by the column's metadata, or else after the column or by their positions."""
        found = self._label_field(df)
        values, names = column(found.name), list(found.metadata.get(LABEL_NAMES_KEY, ()))
        if is_scalar(found):
            values, names = F.array(values), names if len(names) == 1 else [found.name]
        elif not (first := collect(df.select(F.size(values).alias("size")).where("size > 0").limit(1))):
            raise InputError("There is nothing to learn from: no training row has a known target.")
        elif first[0][0] != len(names):
            names = list(range(first[0][0]))
        numbers = [F.get(values, at).cast("double") for at in range(len(names))]
        return names, {"targets": F.struct(*numbers, values.isNull() | (F.size(values) == len(names)))}
