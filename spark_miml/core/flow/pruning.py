"""Makes the mix cheap to score, before its final fit: it drops views, and halves their references.

Each step takes the change that saves most for the held-out loss that it adds. By default all steps together
may add only what the held-out bags cannot tell from nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from spark_miml.core.flow.candidates import Candidate
from spark_miml.core.flow.race import in_each_period
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import total_cost
from spark_miml.core.outputs.mixing import MOST_UNSEEN

_CHEAP = 2e6  # multiply-adds; a bag takes about as long to read and to write out
_UNSEEN = 2.0  # standard errors
_LEAST_SAVING = 0.05  # of the present cost, for a step to be worth trying

Candidates = Mapping[str, Candidate]


def pruned(run: Run, candidates: Candidates) -> dict[str, Candidate]:
    tolerance, sample = run.settings.loss_tolerance, run.labels

    def losses(mix: Candidates) -> np.ndarray:
        """Periods × sampled bags."""
        return np.array([run.mixer(scores).losses() for scores in in_each_period(mix)])

    def is_allowed(added: np.ndarray, before: np.ndarray) -> bool:
        share = added.sum() / before.sum()
        return bool(
            share <= tolerance
            or (share <= MOST_UNSEEN and run.folds.standard_errors(sample, added) < _UNSEEN)
        )

    full = now = losses(candidates)
    while (cost := _cost(candidates)) > (0 if tolerance else _CHEAP):
        steps = []
        for mix in _cheaper(candidates, _LEAST_SAVING * cost):
            found = np.broadcast_to(losses(mix), full.shape)
            if all(map(is_allowed, found - full, full)):
                steps.append(
                    (
                        np.float32((found.sum() - now.sum()) / full.sum() + 1e-3)
                        * cost
                        / (cost - _cost(mix)),
                        mix,
                        found,
                    )
                )
        if not steps:
            break
        _, candidates, now = min(steps, key=lambda step: step[0])
    return dict(candidates)


def _cost(mix: Candidates) -> float:
    return total_cost(candidate.scoring_costs for candidate in mix.values())


def _cheaper(mix: Candidates, least_saving: float) -> Iterator[Candidates]:
    """Without a view, or with half its references. Views that share their dearest part change together."""
    dearest = {
        name: max(costs := candidate.scoring_costs, key=costs.__getitem__) for name, candidate in mix.items()
    }
    groups = [[name for name in mix if dearest[name] == part] for part in dict.fromkeys(dearest.values())]
    for names in [*groups, *([name] for group in groups if len(group) > 1 for name in group)]:
        rest = {name: candidate for name, candidate in mix.items() if name not in names}
        saving = _cost(mix) - _cost(rest)
        if rest and saving >= least_saving:
            yield rest
        if names in groups and saving >= 2 * least_saving:
            halves = {name: mix[name].halved or mix[name] for name in names}
            if _cost(halved := {**mix, **halves}) < _cost(mix):
                yield halved
