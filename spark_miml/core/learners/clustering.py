"""k-medoids as a model of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.form import Form, TrainingData
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.data.survey import take_survey
from spark_miml.core.heads.view import Distances
from spark_miml.core.medoids.refinement import cluster_totals
from spark_miml.core.medoids.search import find_medoids, plan_medoids, sample_capacity
from spark_miml.core.params import Settings
from spark_miml.core.state import saved


@saved("clusteringSummary")
@dataclass(frozen=True)
class ClusteringSummary:
    trainingCost: float  # the sum of all bags' distances to their medoids
    clusterSizes: list[int]
    sampleSize: int
    numSkipped: int


@saved("clustering")
@dataclass(frozen=True)
class Clustering:
    form: Form
    medoids: Distances
    summary: ClusteringSummary
    ids: list[Any] | None = None  # of the medoids, where the bags had ids

    def __call__(self, bags: Bags) -> np.ndarray:
        """Each bag's distances to the medoids."""
        return self.form.in_pieces(self.medoids, bags, self.medoids.width)


def cluster_bags(data: Dataset, settings: Settings) -> tuple[Clustering, np.ndarray]:
    """The clustering, and its medoids' content keys."""
    survey = take_survey(data, settings.random_state, sample_capacity(settings))
    surveyed = TrainingData.of(data, survey, Form.of(survey, data.width, drop_unused=False))
    plan = plan_medoids(surveyed, settings)
    medoids, keys = find_medoids(surveyed, Scaler("none"), plan, settings)
    with data.workers.phase("assignment", "Assigning all bags to medoids"):
        sizes, cost = cluster_totals(surveyed.bags, medoids, settings.distance)
    summary = ClusteringSummary(cost, sizes.tolist(), plan.sample_size, data.skipped)
    return Clustering(surveyed.form, Distances(medoids, settings.distance), summary), keys
