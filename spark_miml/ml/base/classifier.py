"""What is a classifier's own: sets of labels, classes, thresholds and completion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DoubleType,
    StringType,
    StructField,
)

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.params import Settings
from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY
from spark_miml.ml.base import columns
from spark_miml.ml.base.columns import LabelType, as_text, find, label_field, label_sets
from spark_miml.ml.base.params import LabelParams
from spark_miml.ml.base.supervised import Supervised, SupervisedModel
from spark_miml.rdd.predictions import OUTPUTS

_MOST_FRACTIONS = 20  # among classes; more are amounts


def label_columns(stage: LabelParams, df: DataFrame, kind: LabelType) -> dict[str, Column]:
    """The stage's `labels` and `unknown` columns. The second is empty if there is none."""
    name = stage.getUnknownLabelsCol()
    present = name and (stage.isSet("unknownLabelsCol") or find(df, name))
    unknown = label_sets(df, name, kind) if present else F.array().cast(ArrayType(kind.carrier))
    return {"labels": label_sets(df, stage.getLabelCol(), kind), "unknown": unknown}


class ClassifierModel(LabelParams, SupervisedModel):
    @property
    def oneClass(self) -> bool:
        """Whether it was trained on one class a bag, so that `prediction` is one class too."""
        return self._learned.one_class and not self._gives_sets

    @property
    def _is_scalar(self) -> bool:
        return self.oneClass

    def _known(
        self, df: DataFrame, settings: Settings, outputs: Sequence[str]
    ) -> list[tuple[Column, DataType]]:
        model, kind = self._learned, self._label_type
        model.task.probability_thresholds(settings)  # a mistake is refused here, and not on a worker
        known = super()._known(df, settings, outputs)
        if any(OUTPUTS[name].flag == "complete" for name in outputs):
            model.require_completion()
            known += [(labels, ArrayType(kind.carrier)) for labels in label_columns(self, df, kind).values()]
            known.append((as_text(df, self.getGroupCol(), required=False), StringType()))
        return known


M = TypeVar("M", bound=ClassifierModel)


class Classifier(LabelParams, Supervised[M]):
    def _label_field(self, df: DataFrame) -> StructField:
        return label_field(df, self.getLabelCol())[0]

    def _type_of_labels(self, df: DataFrame, labels: Sequence[Any]) -> LabelType:
        return label_field(df, self.getLabelCol())[1]

    def _truth(self, df: DataFrame) -> tuple[list[Any], dict[str, Column]]:
        found, kind = label_field(df, self.getLabelCol())
        # Labels that a file declares count even if no row has them, unless the column was since recoded.
        declared = [
            label
            for label in found.metadata.get(LABEL_NAMES_KEY, ())
            if isinstance(label, str) == (kind.name == "string")
        ]
        if isinstance(kind.carrier, DoubleType):
            declared = list(map(float, declared))
        return declared, label_columns(self, df, kind)

    def _checked_task(self, df: DataFrame, data: Dataset) -> bool | None:
        found = self._label_field(df)
        columns.refuse_indicator_vectors(df, found.name, data.labels)
        if (
            sum(isinstance(label, float) and not label.is_integer() for label in data.labels)
            > _MOST_FRACTIONS
        ):
            raise InputError(
                f"Column {found.name!r} holds a continuous target, and no classes. Use BagRegressor."
            )
        # For label sets the data tell whether each bag has one label, unless minLabels says otherwise.
        return columns.is_scalar(found) or (None if self.getMinLabels() is None else False)
