"""MIMLSVM-GLOCAL, and GLOCAL alone, from checked data to models."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.blocks import dense
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.hashing import generator
from spark_miml.core.data.sampling import Sample, draw_features, draw_labelled
from spark_miml.core.data.survey import check_labels, take_survey
from spark_miml.core.glocal.head import Head
from spark_miml.core.glocal.summary import GlocalSummary
from spark_miml.core.glocal.training import plan_head, train_heads
from spark_miml.core.medoids.embedding import (
    Embedding,
    choose_scaler,
    learn_embedding,
    plan_medoids,
    ridge_trial,
    survey_bags,
)
from spark_miml.core.medoids.fasterpam import choose_medoids, nearest
from spark_miml.core.params import GlocalSettings, MedoidSettings


@dataclass(frozen=True)
class Trained:
    labels: list[Any]
    min_labels: int  # the default
    embedding: Embedding | None  # None for GLOCAL on plain vectors
    head: Head
    summary: GlocalSummary

    def to_state(self) -> dict[str, Any]:
        return {
            "labels": self.labels,
            "minLabels": self.min_labels,
            "embedding": self.embedding and self.embedding.to_state(),
            "head": self.head.to_state(),
            "summary": self.summary.to_state(),
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> Trained:
        embedding = state["embedding"] and Embedding.from_state(state["embedding"])
        head, summary = Head.from_state(state["head"]), GlocalSummary.from_state(state["summary"])
        return Trained(state["labels"], state["minLabels"], embedding, head, summary)


def train_on_bags(
    data: Dataset, settings: MedoidSettings, grid: Sequence[GlocalSettings], seed: int
) -> list[Trained]:
    """A model for each of `grid`, all on the same medoids."""
    survey = survey_bags(data, settings, seed)
    check_labels(data, survey)
    count, _ = plan_medoids(data, survey, settings)
    plans = [plan_head(data, survey, count, each, "numMedoids, ") for each in grid]

    trial = None
    if settings.scaling == "auto":
        trial = ridge_trial(draw_labelled(data, survey.labelled_lottery), settings.distance, count)
    scaler, errors = choose_scaler(data.workers, settings.scaling, survey, trial)
    fit = learn_embedding(data, survey, scaler, settings, seed)
    embedding = fit.embedding
    sample = draw_features(data, survey.labelled_lottery, embedding.of_labelled, count)

    def grouper(groups: int) -> Callable[[np.ndarray], np.ndarray]:
        centres = choose_medoids(fit.between, np.ones(count), groups, seed)
        group_of_medoid = nearest(fit.between[:, centres])
        return lambda features: group_of_medoid[nearest(features)]

    heads = train_heads(data.through(embedding.of_labelled), survey, sample, grouper, plans, seed)
    chosen: dict[str, Any] = {"scaling": scaler.scaling, "scalingScores": errors}
    chosen |= {"numMedoids": count, "sampleSize": fit.sample_size}
    return [
        Trained(list(data.labels), survey.min_labels, embedding, head, replace(summary, **chosen))
        for head, summary in heads
    ]


def train_on_vectors(data: Dataset, grid: Sequence[GlocalSettings], seed: int) -> list[Trained]:
    survey = take_survey(data, seed)
    check_labels(data, survey)
    plans = [plan_head(data, survey, data.width, each, "") for each in grid]
    sample = draw_labelled(data, survey.labelled_lottery)
    # One form for the same numbers, so that sparse and dense input give the same model.
    small = len(sample) * data.width <= 2**24
    sample = replace(sample, x=dense(sample.x) if small else sparse.csr_array(sample.x))

    labelled = data.through(lambda blocks: filter(len, (block.labelled() for block in blocks)))
    heads = train_heads(labelled, survey, sample, partial(_k_means, sample, seed), plans, seed)
    return [Trained(list(data.labels), survey.min_labels, None, *each) for each in heads]


def _k_means(sample: Sample, seed: int, groups: int) -> Callable[[np.ndarray], np.ndarray]:
    from sklearn.cluster import KMeans  # slow to import, and workers never need it
    from sklearn.exceptions import ConvergenceWarning

    x = sample.x
    if sparse.issparse(x):
        x = sparse.csr_array((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an empty group is simply dropped
        k_means = KMeans(
            min(groups, len(sample)), n_init=1, random_state=int(generator(seed).integers(2**31))
        )
        centres = k_means.fit(x, sample_weight=sample.copies / sample.copies.sum()).cluster_centers_
    middle = centres.mean(axis=0)
    moves = centres - middle
    offsets = np.einsum("ij,ij->i", moves, moves) + 2 * moves @ middle
    return lambda features: nearest(offsets - 2 * (features @ moves.T))
