"""Chooses among the views: a little work for each, and more only for those that are still in the running."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from spark_miml.core.data.dataset import LimitError, T, warn
from spark_miml.core.flow.candidates import Candidate, ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import total_cost
from spark_miml.core.outputs.mixing import Mixer


def race(run: Run, views: Mapping[str, ViewSpec]) -> dict[str, Candidate]:
    """The views that were tried on the whole sample, in the order of `views`.

    Those without a probe are tried at once. One with a probe is tried only if that shows promise beside
    them. A view that does not suit the data is passed over, and so is one that does not fit in memory.
    """
    suited = {name: view for name, view in views.items() if view.suits(run)}
    candidates: dict[str, Candidate] = {}
    refusals: dict[str, LimitError] = {}

    def candidate_or_refusal(name: str) -> Candidate | LimitError:
        try:
            return try_view(run, name, views[name])
        except LimitError as error:
            return error

    def attempt(names: Sequence[str]) -> None:
        for name, found in for_each_view(run, names, candidate_or_refusal).items():
            if isinstance(found, LimitError):
                refusals[name] = found
            else:
                candidates[name] = found

    probes = {name: view.probe for name, view in suited.items() if view.probe}
    if not run.has_large_sample:  # a probe says little of a view that needs many bags, so it is a last resort
        probes = {name: probe for name, probe in probes.items() if not views[name].needs_many_bags}
    attempt([name for name in suited if name not in probes])
    _grow(run, candidates, views)
    going_on = list(probes)
    if candidates and probes and run.folds.can_judge:
        with run.workers.phase("views", "Probing the costly views"):
            mixer = run.mixer(
                held_out(candidates) | for_each_view(run, probes, lambda name: probes[name](run))
            )
            # With more bags than the usual sample, few views will earn their passes, so the race is stricter.
            costs = {name: views[name].cost(run) for name in probes}
            going_on = mixer.promising(costs, run.leaves_bags_out, must_add=run.has_large_sample)
    attempt([name for name in probes if name in going_on])
    for name, refusal in refusals.items():
        if not candidates:
            raise refusal
        warn(f"The {name} view was not tried; name it in views to insist. {refusal}")
    return {name: candidates[name] for name in views if name in candidates}


def _grow(run: Run, candidates: dict[str, Candidate], views: Mapping[str, ViewSpec]) -> None:
    """Fits the promising views that need many bags on all of them, so that others meet them at their best."""
    hungry = [name for name in candidates if views[name].needs_many_bags]
    if hungry and run.leaves_bags_out and run.folds.can_judge:
        # They are the last to be dropped, since the sample shows them at their worst.
        costs = {name: views[name].cost(run) for name in candidates}
        order = sorted(candidates, key=lambda name: (name in hungry, -costs[name]))

        def cost(names: Sequence[str]) -> float:
            return sum(costs[name] for name in names)

        for name in _kept(run, candidates, lambda mixer: mixer.worth_keeping(order, cost)):
            candidates[name].grow()


def winners(run: Run, candidates: Mapping[str, Candidate]) -> list[str]:
    """The views that get a final fit."""
    if run.leaves_bags_out or run.has_large_sample:  # each view then costs passes, and must earn them
        costs = {name: candidate.scoring_costs for name, candidate in candidates.items()}

        def cost(names: Sequence[str]) -> float:
            return total_cost(costs[name] for name in names)

        order = sorted(candidates, key=lambda name: -cost([name]))
        return _kept(run, candidates, lambda mixer: mixer.worth_keeping(order, cost))
    return _kept(
        run, candidates, lambda mixer: [name for name, weight in mixer.weights().items() if weight > 0]
    )


def _kept(run: Run, candidates: Mapping[str, Candidate], choose: Callable[[Mixer], list[str]]) -> list[str]:
    """The views that are chosen in either period."""
    chosen = {name for scores in in_each_period(candidates) for name in choose(run.mixer(scores))}
    return [name for name in candidates if name in chosen]


def in_each_period(candidates: Mapping[str, Candidate]) -> list[dict[str, np.ndarray]]:
    """The held-out scores for later bags and, if the calendar helps a view, for dates that training saw."""
    scores = held_out(candidates)
    dated = {name: candidate.dated for name, candidate in candidates.items() if candidate.dated is not None}
    return [scores, scores | dated] if dated else [scores]


def for_each_view(run: Run, names: Iterable[str], function: Callable[[str], T]) -> dict[str, T]:
    """`function` of each name, side by side."""
    calls = {name: partial(function, name) for name in names}
    return dict(zip(calls, run.workers.side_by_side(list(calls.values())), strict=True))


def try_view(run: Run, name: str, view: ViewSpec) -> Candidate:
    run.workers.report(f"Trying the {name} view")
    return view.attempt(run)


def held_out(candidates: Mapping[str, Candidate]) -> dict[str, np.ndarray]:
    return {name: candidate.held_out for name, candidate in candidates.items()}
