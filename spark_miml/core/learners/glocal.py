"""MIMLSVM-GLOCAL with a mix of views, and GLOCAL alone on vectors."""

from __future__ import annotations

from dataclasses import replace

from spark_miml.core.data.blocks import dense
from spark_miml.core.flow.candidates import Candidate, ViewSpec
from spark_miml.core.flow.glocal_head import GlocalCandidate, linear_variant
from spark_miml.core.flow.run import Run
from spark_miml.core.flow.training import train
from spark_miml.core.heads.measures import Mean
from spark_miml.core.heads.view import View
from spark_miml.core.model import Model
from spark_miml.core.views.table import VIEWS


def train_on_bags(run: Run) -> list[Model]:
    if run.settings.views == "auto":
        return train(run, VIEWS, automatic=True)
    return train(run, {name: VIEWS[name] for name in run.settings.views.split(",")}, automatic=False)


def train_on_vectors(run: Run) -> list[Model]:
    """For bags of one instance, which is then the feature vector."""
    models = train(run, {"features": ViewSpec(_features, cost=lambda _: 0)}, automatic=False, explained=False)
    return [replace(model, summary=replace(model.summary, scaling=None, viewWeights={})) for model in models]


def _features(run: Run) -> Candidate:
    variant = linear_variant(run, View(run.scaler, Mean(run.labelled.width)))
    if run.labelled.medoid_distances:  # a medoid is at distance 0 from itself
        zero = dense(variant.sample.x) == 0
        variant = replace(variant, feature_keys=variant.sample.keys[zero.argmax(axis=0)] * zero.any(axis=0))
    return GlocalCandidate(run, variant)
