"""k-medoids of bags."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, DoubleType, IntegerType, StructType

from spark_miml.core.data.bags import Bags
from spark_miml.core.medoids.clustering import Clustering, ClusteringSummary, cluster_bags
from spark_miml.core.medoids.fasterpam import nearest
from spark_miml.core.params import MedoidSettings
from spark_miml.io.arrow import matrix_rows
from spark_miml.ml.params import OPTIONAL_COLUMN, MedoidParams, Setting
from spark_miml.ml.stage import BaseEstimator, BaseModel, Output, RowStage, vector_output


class _KMedoidsStage(MedoidParams, RowStage):
    clusterCol = Setting("the column for the nearest medoid's position", "cluster", OPTIONAL_COLUMN)
    featuresCol = Setting("the column for the distances to all medoids", "features", OPTIONAL_COLUMN)

    def _output_names(self) -> list[str]:
        return [self.getClusterCol(), self.getFeaturesCol()]


class BagKMedoidsModel(_KMedoidsStage, BaseModel):
    """A model fitted by `BagKMedoids`."""

    _learned_class = Clustering

    @property
    def medoids(self) -> list[np.ndarray]:
        """The medoid bags, each instances × features."""
        return self._learned.embedding.medoids.to_list()

    @property
    def hasSummary(self) -> bool:
        return self._state is not None

    @property
    def summary(self) -> ClusteringSummary:
        return self._learned.summary

    def _transform(self, dataset: DataFrame) -> DataFrame:
        embedding, count = self._learned.embedding, len(self._learned.embedding.medoids)
        wanted = slice(None if self.getFeaturesCol() else 0)

        def compute(bags: Bags) -> list[Any]:
            distances = embedding(bags)
            return [pa.array(nearest(distances)), matrix_rows(distances[:, wanted])]

        returned = StructType().add("cluster", IntegerType()).add("features", ArrayType(DoubleType()))
        outputs = [
            Output(self.getClusterCol(), lambda result: result["cluster"]),
            vector_output(self.getFeaturesCol(), "features", count),
        ]
        return self._add_columns(dataset, embedding.scaler.width, compute, returned, 2 * count, outputs)


class BagKMedoids(_KMedoidsStage, BaseEstimator[BagKMedoidsModel]):
    """Clusters bags by Hausdorff distance: eager swaps on a sample, then refinement on all bags.

    Medoids are distinct training bags, so there are fewer than `numMedoids` if there are fewer such bags.
    """

    _model_class = BagKMedoidsModel

    def _fit(self, dataset: DataFrame) -> BagKMedoidsModel:
        settings = replace(self._gather(MedoidSettings), scaling="none")
        with self._training_data(dataset) as data:
            clustering = cluster_bags(data, settings, self.getSeed())
        return self._model(dataset, clustering, data.width)
