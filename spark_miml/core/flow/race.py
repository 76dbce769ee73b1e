"""Chooses among the views: a little work for each, and more only for those that are still in the running."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from spark_miml.core.data.dataset import LimitError, warn
from spark_miml.core.flow.candidates import Candidate, ViewSpec
from spark_miml.core.flow.run import Run


def race(run: Run, views: Mapping[str, ViewSpec]) -> dict[str, Candidate]:
    """The views that were tried on the whole sample, in the order of `views`.

    Those without a probe are tried at once. One with a probe is tried only if that shows promise beside
    them. A view that does not suit the data is passed over, and so is one that does not fit in memory.
    """
    suited = {name: view for name, view in views.items() if view.suits(run)}
    candidates: dict[str, Candidate] = {}
    refusals: dict[str, LimitError] = {}

    def attempt(name: str) -> None:
        try:
            candidates[name] = try_view(run, name, views[name])
        except LimitError as error:
            refusals[name] = error

    for name in (name for name, view in suited.items() if not view.probe):
        attempt(name)
    _train_early(run, candidates, views)
    probes = {name: view.probe for name, view in suited.items() if view.probe}
    if candidates and probes and run.folds.can_judge:
        with run.workers.phase("views", "Probing the costly views"):
            mixer = run.mixer(held_out(candidates) | {name: probe(run) for name, probe in probes.items()})
            # With more bags than the sample, few views will earn their passes, so the race is stricter.
            costs = {name: views[name].cost(run) for name in probes}
            going_on = mixer.promising(costs, in_turn=run.leaves_bags_out)
            probes = {name: probe for name, probe in probes.items() if name in going_on}
    for name in probes:
        attempt(name)
    for name, refusal in refusals.items():
        if not candidates:
            raise refusal
        warn(f"The {name} view was not tried; name it in views to insist. {refusal}")
    return {name: candidates[name] for name in views if name in candidates}


def _train_early(run: Run, candidates: dict[str, Candidate], views: Mapping[str, ViewSpec]) -> None:
    """Fits the promising views that need many bags on all of them, so that others meet them at their best."""
    hungry = [name for name in candidates if views[name].needs_many_bags]
    if hungry and run.folds.can_judge:
        # They are the last to be dropped, since the sample shows them at their worst.
        order = sorted(candidates, key=lambda name: (name in hungry, -views[name].cost(run)))
        for name in run.mixer(held_out(candidates)).worth_keeping(order):
            if name in hungry:
                candidates[name].train()


def winners(run: Run, candidates: Mapping[str, Candidate], views: Mapping[str, ViewSpec]) -> list[str]:
    """The views that get a final fit."""
    mixer = run.mixer(held_out(candidates))
    if run.leaves_bags_out:  # each view then costs passes, and must earn them
        return mixer.worth_keeping(sorted(candidates, key=lambda name: -views[name].cost(run)))
    return [name for name, weight in mixer.weights().items() if weight > 0]


def try_view(run: Run, name: str, view: ViewSpec) -> Candidate:
    run.workers.report(f"Trying the {name} view")
    return view.attempt(run)


def held_out(candidates: Mapping[str, Candidate]) -> dict[str, np.ndarray]:
    return {name: candidate.held_out for name, candidate in candidates.items()}
