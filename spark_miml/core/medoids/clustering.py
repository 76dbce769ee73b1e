"""k-medoids as a model of its own."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.medoids.embedding import Embedding, learn_embedding, survey_bags
from spark_miml.core.medoids.refinement import cluster_totals
from spark_miml.core.params import MedoidSettings
from spark_miml.core.views.scaling import Scaler


@dataclass(frozen=True)
class ClusteringSummary:
    trainingCost: float  # the sum of all bags' distances to their medoids
    clusterSizes: list[int]
    sampleSize: int
    numSkipped: int


@dataclass(frozen=True)
class Clustering:
    embedding: Embedding
    summary: ClusteringSummary

    def to_state(self) -> dict[str, Any]:
        return {"embedding": self.embedding.to_state(), "summary": asdict(self.summary)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Clustering:
        return Clustering(Embedding.from_state(state["embedding"]), ClusteringSummary(**state["summary"]))


def cluster_bags(data: Dataset, settings: MedoidSettings, seed: int) -> Clustering:
    """`settings.scaling` must be 'none'."""
    survey = survey_bags(data, settings, seed)
    assert survey.moments
    fit = learn_embedding(data, survey, Scaler.fit("none", survey.moments), settings, seed)
    with data.workers.phase("assignment", "Assigning all bags to medoids"):
        sizes, cost = cluster_totals(data, fit.embedding.medoids, settings.distance)
    return Clustering(fit.embedding, ClusteringSummary(cost, sizes.tolist(), fit.sample_size, data.skipped))
