"""What all multi-label classifiers share: label columns in, scores and predicted labels out."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import ArrayType, DoubleType, StructType

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.selection.decisions import best_first, decide
from spark_miml.io.arrow import lists, matrix_rows
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY
from spark_miml.ml.columns import LabelType, find, label_field, label_sets
from spark_miml.ml.params import ClassifierParams, LabelParams
from spark_miml.ml.stage import BaseEstimator, BaseModel, Output, RowStage, vector_output

DOUBLES = ArrayType(DoubleType())


def label_columns(stage: LabelParams, df: DataFrame, kind: LabelType) -> dict[str, Column]:
    """The stage's `labels` and, if there is one, `unknown` column."""
    columns = {"labels": label_sets(df, stage.getLabelCol(), kind)}
    unknown = stage.getUnknownLabelsCol()
    if unknown and (stage.isSet("unknownLabelsCol") or find(df, unknown)):
        columns["unknown"] = label_sets(df, unknown, kind)
    return columns


class ClassifierStage(ClassifierParams, RowStage):
    def _output_names(self) -> list[str]:
        return [self.getRawPredictionCol(), self.getPredictionCol()]


class ClassifierModel(ClassifierStage, BaseModel):
    """`_learned` also has `labels` and the default `min_labels`."""

    _label_type = LabelType("string")

    @property
    def labels(self) -> list[Any]:
        """The labels, sorted, in the order of the scores."""
        return list(self._learned.labels)

    def _to_state(self) -> dict[str, Any]:
        return {**super()._to_state(), "labelType": self._label_type.name}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._label_type = LabelType(state["labelType"])

    def _decider(self, cuts: Any = 0.0) -> Callable[[np.ndarray], tuple[np.ndarray, list[Any]]]:
        """From scores to the predicted labels' mask, and the arrays for `_decision_fields`."""
        labels = self.labels
        min_labels = self._learned.min_labels if self.getMinLabels() is None else self.getMinLabels()

        def decider(scores: np.ndarray) -> tuple[np.ndarray, list[Any]]:
            chosen = decide(scores, cuts, min_labels)
            positions, offsets = best_first(scores, chosen)
            return chosen, [matrix_rows(scores), lists(pa.array(labels).take(positions), offsets)]

        return decider

    def _decision_fields(self) -> StructType:
        return StructType().add("scores", DOUBLES).add("predicted", ArrayType(self._label_type.carrier))

    def _predicted(self, result: Column) -> Column:
        return result["predicted"].cast(f"array<{self._label_type.name}>")

    def _label_vector(self, name: str, source: str) -> Output:
        return vector_output(name, source, len(self.labels), {LABEL_NAMES_KEY: self.labels})

    def _decision_outputs(self) -> list[Output]:
        return [
            self._label_vector(self.getRawPredictionCol(), "scores"),
            Output(self.getPredictionCol(), self._predicted),
        ]


M = TypeVar("M", bound=ClassifierModel)


class Classifier(ClassifierStage, BaseEstimator[M]):
    def _labelled_data(self, df: DataFrame, **columns: Column) -> AbstractContextManager[Dataset]:
        self._input(df)
        found, kind = label_field(df, self.getLabelCol())
        # Labels that a file declares count even if no row has them, unless the column was since recoded.
        declared = [
            each
            for each in found.metadata.get(LABEL_NAMES_KEY, ())
            if isinstance(each, str) == (kind.name == "string")
        ]
        if isinstance(kind.carrier, DoubleType):
            declared = list(map(float, declared))
        return self._training_data(df, declared, **label_columns(self, df, kind), **columns)

    def _model(self, df: DataFrame, learned: Any, width: int) -> M:
        model = super()._model(df, learned, width)
        model._label_type = label_field(df, self.getLabelCol())[1]
        return model
