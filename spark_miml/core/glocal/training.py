"""Trains GLOCAL on one set of features, for one setting or a grid of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spark_miml.core.data.dataset import Dataset, Workers, warn
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.survey import Counts
from spark_miml.core.glocal.descent import Descent, descend
from spark_miml.core.glocal.objective import Penalties, Problem
from spark_miml.core.glocal.sums import (
    SKETCH_BYTES,
    SKETCH_RANK,
    LabelScale,
    Sums,
    gram_bytes,
    label_sum_bytes,
)
from spark_miml.core.numerics.linear import plus_identity
from spark_miml.core.params import Settings
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.leave_out import LeaveOut

MAX_RANK = 320
_CAPPED_TOL_FACTOR = 20
_PRODUCTS = 100  # with the covariances, in a typical descent
_JOB = 4e9  # the multiply-adds that one core does while a cluster starts a pass
_BASE_BYTES = 2**29  # that training holds with either solver


@dataclass(frozen=True)
class HeadPlan:
    settings: Settings
    groups: int
    rank: int
    solver: str


def _stored_bytes(width: int, groups: int) -> int:
    """What the gram solver holds on the driver: the groups' covariances, and one eigen-decomposition."""
    return 4 * gram_bytes(width, groups) + 32 * width**2


def cheaper_solver(rows: int, width: int, values: float, groups: int, rank: int) -> str:
    """The one with the lower product of time and memory, for rows that each store `values` numbers.

    Time is counted in multiply-adds. A pass counts as a job on one machine too, so that all hosts agree.
    """
    columns = max(rank, 8)  # a product with fewer takes as long, since it waits for memory
    gram = rows * values**2 / 2 + 4 * width**3 + _PRODUCTS * (groups + 2) * width**2 * columns
    product = 2 * (rows * values + width * SKETCH_RANK) * columns
    iterative = 4 * rows * values * SKETCH_RANK + _PRODUCTS * (_JOB + product)
    costs = {
        "gram": gram * (_BASE_BYTES + _stored_bytes(width, groups)),
        "iterative": iterative * (_BASE_BYTES + 4 * SKETCH_BYTES + 8 * rows * values),
    }
    return min(costs, key=costs.__getitem__)


def group_count(data: Dataset, counts: Counts, settings: Settings) -> int:
    return len(data.groups) or min(settings.n_groups, counts.labelled_rows)


def plan_head(data: Dataset, counts: Counts, width: int, settings: Settings, advice: str) -> HeadPlan:
    """Choose the rank and the solver for `width` features, and refuse what cannot fit."""
    limits, labels = data.workers.limits, len(counts.varying)
    groups = group_count(data, counts, settings)
    rank = min(settings.rank or MAX_RANK, labels)
    common, factors = label_sum_bytes(width, labels), 8 * groups * (width + labels) * rank
    limits.require(
        f"GLOCAL on {width:,} features, {labels:,} labels and {groups:,} groups",
        f"Lower {advice}rank or numGroups, train on fewer labels at a time, or raise the limit.",
        driver=6 * common + 10 * factors + 4 * SKETCH_BYTES, worker=3 * common, result=common,
    )  # fmt: skip
    grams = gram_bytes(width, groups)
    needs = {
        "gram": {
            "driver": _stored_bytes(width, groups) + 6 * common + 10 * factors,
            "worker": 4 * grams + 3 * common,
            "result": grams + common,
        },
        "iterative": {"worker": 3 * factors, "result": factors},
    }
    solver = settings.solver
    if solver == "auto":
        # A view as wide as the instances is their sum or mean, and has their non-zeros.
        values = min(width, counts.nonzeros / counts.weight) if width == data.width else width
        cheaper = cheaper_solver(counts.labelled_rows, width, values, groups, rank)
        solver = "iterative" if limits.shortage(**needs["gram"]) else cheaper
    other = "Set solver to 'iterative', lower" if solver == "gram" else "Lower"
    limits.require(
        f"The {solver} solver on {width:,} features and {groups:,} groups",
        f"{other} {advice}rank or numGroups, or raise the limit.",
        **needs[solver],
    )
    return HeadPlan(settings, groups, rank, solver)


@dataclass(frozen=True)
class GlocalFit:
    coefficients: np.ndarray  # features × labels
    intercepts: np.ndarray
    held_out: np.ndarray  # the sample's scores, each as if its row had been left out
    facts: dict[str, Any]  # fields of the summary


class GlocalTrainer:
    """Chooses the ridge weight on the sample at once, and leaves the passes over all data to `train`.

    `sample.x` holds the features. `feature_keys` is as in `LeaveOut`.
    """

    def __init__(
        self,
        workers: Workers,
        counts: Counts,
        sample: Sample,
        folds: Folds,
        plans: Sequence[HeadPlan],
        feature_keys: np.ndarray | None = None,
    ) -> None:
        self._workers, self._counts, self.sample, self._plans = workers, counts, sample, plans
        self._labels = LabelScale.of(counts)
        with workers.phase("regParam", "Fitting leave-one-out ridge regression"):
            leave_out = LeaveOut(sample, folds, feature_keys)
            self._errors, self._best_ridge = leave_out.errors, leave_out.best_ridge
            self.held_out = leave_out.scores(self._best_ridge)
            # These stand for GLOCAL's held-out scores, also where it is then fitted to more bags. That fit's
            # own scores of the sample would not do: the sampled bags are its medoids and landmarks, whose
            # labels it can learn by heart however many other bags there are.
            ridges = {self._ridge(plan.settings) for plan in plans}
            self._held_out = {ridge: leave_out.scores(ridge) for ridge in ridges}

    def _alpha_per_ridge(self, settings: Settings) -> float:
        """The ridge weight chosen on the sample is divided by the training size, and α/λ acts as it does."""
        return settings.latent_param / self._counts.labelled_weight

    def _ridge(self, settings: Settings) -> float:
        if settings.reg_param is None:
            return self._best_ridge
        return max(settings.reg_param, 1e-12) / self._alpha_per_ridge(settings)

    def train(self, features: Callable[[int], Dataset]) -> list[GlocalFit]:
        """A fit for each plan. `features(g)` gives the labelled rows' features, in g groups.

        With complete labels and the gram solver that is one fused pass, and they are never stored.
        """
        fits, guess, seed = {}, self.sample.shares @ self.sample.x, self._plans[0].settings.random_state
        for groups, solver in sorted({(plan.groups, plan.solver) for plan in self._plans}):
            once = solver == "gram" and not self._counts.unknown_entries
            with nullcontext(features(groups)) if once else features(groups).cached() as data:
                text = f"Summing the features of {self._counts.labelled_rows:,} rows by group"
                with self._workers.phase("sums", text):
                    sums = Sums(data, groups, self._labels, guess, solver == "gram", seed)
                names = [str((data.groups or range(groups))[m]) for m in sums.used_groups.tolist()]
                for i, plan in enumerate(self._plans):
                    if (plan.groups, plan.solver) == (groups, solver):
                        fits[i] = self._fit(sums, plan, names)
        return [fits[i] for i in range(len(self._plans))]

    def _fit(self, sums: Sums, plan: HeadPlan, group_names: list[str]) -> GlocalFit:
        s, labels, varying = plan.settings, self._labels, self._labels.varying
        ridge, per_ridge = self._ridge(s), self._alpha_per_ridge(s)
        penalties = Penalties(
            s.latent_param, s.global_param, s.local_param, s.factor_reg_param, ridge * per_ridge
        )
        capped = s.rank is None and plan.rank < len(varying)

        coefficients = np.zeros((len(sums.mean), len(labels.means)))
        z = np.zeros((len(sums.group_sizes), len(labels.means), plan.rank))
        span, history, reason = None, [], "constantLabels"
        if plan.rank:
            problem = Problem(sums.covariances, penalties)
            # With a capped rank, later rounds only trade directions between U and the ridge fit below.
            descent = self._descend(problem, sums, plan, s.tol * (_CAPPED_TOL_FACTOR if capped else 1))
            history, reason = descent.history, "converged" if descent.converged else "maxIter"
            f = descent.end.factors
            standard = f.w @ f.u.T
            if plan.rank < len(varying):
                span = f.u @ np.linalg.solve(plus_identity(f.u.T @ f.u, 1e-3), f.u.T)
                if capped:  # the user asked for no low rank, so the directions beyond it must not be lost
                    plain = problem.ridge_fit(descent.end.labels)
                    standard += plain - plain @ span
                    span = None
            coefficients[:, varying] = standard * labels.spreads / sums.scale
            z[:, varying] = f.z

        intercepts = labels.means - sums.mean @ coefficients
        fitted = self.sample.x @ coefficients + intercepts - labels.means
        # An unknown entry was never in the fit, so its fitted score is held out already.
        part = np.where(self.sample.known > 0, self._held_out[ridge] - labels.means, fitted)
        if span is not None:  # ridge's scores, brought down to the user's rank
            part[:, varying] = part[:, varying] / labels.spreads @ span * labels.spreads
        held_out = labels.means + part * self._spread_ratio(sums, coefficients, fitted, part)
        chosen = s.reg_param is None
        facts = {
            "regParam": penalties.ridge if chosen else s.reg_param,
            "regParamScores": [(each * per_ridge, error) for each, error in self._errors.items() if chosen],
            "rank": plan.rank,
            "rankCapped": capped,
            "solver": plan.solver,
            "objectiveHistory": history,
            "stopReason": reason,
            "groupSizes": sums.group_sizes.tolist(),
            "groupNames": group_names,
            "correlationFactors": z,
        }
        return GlocalFit(coefficients, intercepts, held_out, facts)

    def _spread_ratio(self, sums: Sums, w: np.ndarray, fitted: np.ndarray, held_out: np.ndarray) -> Any:
        """For each label, how many times wider the scores of new bags spread than the held-out ones.

        A fit to more bags than the sample is shrunk less, and a rare label's probabilities are very sensitive
        to that. Its variance is taken over all bags, with held-out scores in place of the sampled bags' own.
        """
        sample = self.sample
        share = sample.weights.sum() / self._counts.labelled_weight
        if share > 1 - 1e-9:
            return 1.0
        own, unseen = sample.shares @ fitted**2, sample.shares @ held_out**2
        variances = sums.variances(w) + share * (unseen - own)
        return np.sqrt(np.maximum(variances / (unseen + 1e-30), 1))

    def _descend(self, problem: Problem, sums: Sums, plan: HeadPlan, tol: float) -> Descent:
        s = plan.settings
        fill = self._counts.unknown_entries > 0
        label_sums = partial(sums.filled, penalties=problem.p) if fill else lambda _: sums.known
        with self._workers.phase("glocal", f"Optimising GLOCAL with the {plan.solver} solver"):
            start = problem.start(sums.known, plan.rank, s.random_state)
            descent = descend(problem, start, label_sums, s.max_iter, tol, self._workers.progress)
        if not descent.converged:
            warn(
                f"GLOCAL stopped at maxIter={s.max_iter} while its objective was still improving. "
                "Raise maxIter or tol."
            )
        return descent
