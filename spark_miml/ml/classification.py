"""MIMLSVM-GLOCAL on bags, and GLOCAL on any vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, IntegerType

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.distances.explain import key_instances
from spark_miml.core.glocal.head import label_position
from spark_miml.core.glocal.summary import GlocalSummary
from spark_miml.core.learners.glocal import Trained, train_on_bags, train_on_vectors
from spark_miml.core.params import GlocalSettings, MedoidSettings, spark_name
from spark_miml.core.selection.decisions import best_first
from spark_miml.io.arrow import lists, matrix_rows
from spark_miml.ml.classifier import DOUBLES, Classifier, ClassifierModel, ClassifierStage
from spark_miml.ml.columns import Input, as_text, vector_input
from spark_miml.ml.params import COLUMN, OPTIONAL_COLUMN, GlocalParams, MedoidParams, ScalingParams, Setting
from spark_miml.ml.shared_fits import SharedFits
from spark_miml.ml.stage import Output


class _GlocalStage(GlocalParams, ClassifierStage):
    def _key_instances_col(self) -> str:
        return ""

    def _output_names(self) -> list[str]:
        own = [self.getProbabilityCol(), self.getLabelProbabilitiesCol(), self._key_instances_col()]
        return super()._output_names() + own


class _OnBags(MedoidParams, ScalingParams, _GlocalStage):
    keyInstancesCol = Setting("a column for each predicted label's key instance", "", OPTIONAL_COLUMN)

    def _key_instances_col(self) -> str:
        return self.getKeyInstancesCol()


class _OnVectors(_GlocalStage):
    featuresCol = Setting("the column of feature vectors", "features", COLUMN)

    def _input(self, df: DataFrame) -> Input:
        return vector_input(df, self.getFeaturesCol())


class _GlocalModelBase(_GlocalStage, ClassifierModel):
    _learned_class = Trained

    @property
    def hasSummary(self) -> bool:
        return self._state is not None

    @property
    def summary(self) -> GlocalSummary:
        """What training chose and how it went. It survives saving."""
        return self._learned.summary

    def _transform(self, dataset: DataFrame) -> DataFrame:
        embedding, head, labels = self._learned.embedding, self._learned.head, self.labels
        decider = self._decider(head.cuts(labels, self.getThreshold(), self.getLabelThresholds()))
        explain = bool(self._key_instances_col())

        def compute(x: Any) -> list[Any]:
            scores = head.scores(embedding(x) if embedding else x)
            chosen, arrays = decider(scores)
            arrays.append(matrix_rows(head.probabilities(scores)))
            if explain:
                positions, offsets = best_first(scores, chosen)
                cells = np.repeat(np.arange(len(scores)), np.diff(offsets)), positions
                arrays += [
                    lists(pa.array(each[cells]), offsets)
                    for each in key_instances(embedding, head, x, scores, chosen)
                ]
            return arrays

        def by_label(result: Column) -> Column:
            keys = F.array(*map(F.lit, labels)).cast(f"array<{self._label_type.name}>")
            return F.map_from_arrays(keys, result["probabilities"])

        def keys(result: Column) -> Column:
            zipped = F.arrays_zip(self._predicted(result), result["instances"], result["drops"])
            return zipped.cast(f"array<struct<label:{self._label_type.name},instance:int,scoreDrop:double>>")

        returned = self._decision_fields().add("probabilities", DOUBLES)
        if explain:
            returned.add("instances", ArrayType(IntegerType())).add("drops", DOUBLES)
        scores, prediction = self._decision_outputs()
        outputs = [
            scores,
            self._label_vector(self.getProbabilityCol(), "probabilities"),
            prediction,
            Output(self.getLabelProbabilitiesCol(), by_label),
            Output(self._key_instances_col(), keys),
        ]
        features = len(head.coefficients)
        width, held = (embedding.scaler.width, features) if embedding else (features, 0)
        return self._add_columns(dataset, width, compute, returned, held + 4 * len(labels), outputs)


class MIMLGlocalModel(_OnBags, _GlocalModelBase):
    """A model fitted by `MIMLGlocal`. `transform` is lazy and costs one distance for each bag and medoid."""


class GlocalModel(_OnVectors, _GlocalModelBase):
    """A model fitted by `Glocal`."""


M = TypeVar("M", bound=_GlocalModelBase)


class _GlocalEstimator(_GlocalStage, Classifier[M]):
    def _train(self, data: Dataset, grid: Sequence[GlocalSettings]) -> list[Trained]:
        raise NotImplementedError

    def _fit(self, dataset: DataFrame) -> M:
        return self._fit_together(dataset, [self])[0]

    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, M]]:
        """A thread-safe iterator of (index, model). Maps that differ only in GLOCAL's params share work."""
        stages = [self.copy(each) for each in paramMaps]
        return SharedFits(
            stages, lambda stage: stage._shared_work(), lambda batch: batch[0]._fit_together(dataset, batch)
        )

    def _shared_work(self) -> str:
        """The params that decide everything before GLOCAL."""
        own = {spark_name(each.name) for each in fields(GlocalSettings)}
        own |= {"threshold", "labelThresholds", "minLabels"}
        return repr([self.getOrDefault(param) for param in self.params if param.name not in own])

    def _fit_together(self, df: DataFrame, stages: Sequence[Self]) -> list[M]:
        group = {"group": as_text(df, self.getGroupCol(), required=True)} if self.getGroupCol() else {}
        grid = list(dict.fromkeys(stage._gather(GlocalSettings) for stage in stages))
        self._gather(MedoidSettings)  # it refuses params that contradict each other
        with self._labelled_data(df, **group) as data:
            for label in {label for stage in stages for label in stage.getLabelThresholds() or ()}:
                label_position(data.labels, label)
            trained = dict(zip(grid, self._train(data, grid), strict=True))
        return [stage._model(df, trained[stage._gather(GlocalSettings)], data.width) for stage in stages]


class MIMLGlocal(_OnBags, _GlocalEstimator[MIMLGlocalModel]):
    """Multi-instance multi-label classification by MIMLSVM-GLOCAL.

    Each bag becomes its Hausdorff distances to some medoid bags, and GLOCAL learns the labels from those.
    The scaling, the medoids, the rank and the ridge weight are chosen from the data unless they are set.
    Training is linear in the number of bags, and the driver's memory does not depend on it.
    """

    _model_class = MIMLGlocalModel

    def _train(self, data: Dataset, grid: Sequence[GlocalSettings]) -> list[Trained]:
        return train_on_bags(data, self._gather(MedoidSettings), grid, self.getSeed())


class Glocal(_OnVectors, _GlocalEstimator[GlocalModel]):
    """Multi-label classification of vectors, with global and local label correlation and unknown labels."""

    _model_class = GlocalModel

    def _train(self, data: Dataset, grid: Sequence[GlocalSettings]) -> list[Trained]:
        return train_on_vectors(data, grid, self.getSeed())
