"""MIMLSVM-GLOCAL with a mix of views, and GLOCAL alone on vectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from spark_miml.core.data.blocks import dense
from spark_miml.core.data.schema import Schema
from spark_miml.core.flow.candidates import Candidate, ViewSpec
from spark_miml.core.flow.glocal_head import GlocalCandidate, linear_variant
from spark_miml.core.flow.run import Run
from spark_miml.core.flow.training import train
from spark_miml.core.heads.measures import Mean
from spark_miml.core.heads.view import View
from spark_miml.core.model import Model
from spark_miml.core.params import PARAMS, Settings, spark_name
from spark_miml.errors import InputError


def views_for(
    table: Mapping[str, ViewSpec], grid: Sequence[Settings], schema: Schema | None
) -> dict[str, ViewSpec]:
    """Those that training may try. Refuses a param that was changed, but that no named view uses."""
    if grid[0].views == "auto":
        # A forecast turns on when things happened, of which views that compare sets of events know little.
        is_log = schema and schema.event_time and not schema.embeddings
        return {name: view for name, view in table.items() if view.reads_raw or not is_log}
    views = {name: table[name] for name in grid[0].views.split(",")}
    for param, spec in PARAMS.items():
        users = [name for name, view in table.items() if param in view.params]
        if (
            users
            and views.keys().isdisjoint(users)
            and any(getattr(each, param) != spec.default for each in grid)
        ):
            raise InputError(
                f"{spark_name(param)} has no effect with views={grid[0].views!r}: it is for "
                f"{', '.join(users)}. Leave it unset, or add such a view."
            )
    return views


def train_on_bags(run: Run, views: Mapping[str, ViewSpec]) -> list[Model]:
    return train(run, views, automatic=run.settings.views == "auto")


def train_on_vectors(run: Run, _: Mapping[str, ViewSpec]) -> list[Model]:
    """For bags of one instance, which is then the feature vector."""
    models = train(run, {"features": ViewSpec(_features, cost=lambda _: 0)}, automatic=False, explained=False)
    return [replace(model, summary=replace(model.summary, scaling=None, viewWeights={})) for model in models]


def _features(run: Run) -> Candidate:
    variant = linear_variant(run, View(run.scaler, Mean(run.labelled.width)))
    if run.labelled.medoid_distances:  # a medoid is at distance 0 from itself
        zero = dense(variant.sample.x) == 0
        variant = replace(variant, feature_keys=variant.sample.keys[zero.argmax(axis=0)] * zero.any(axis=0))
    return GlocalCandidate(run, variant)
