"""Trains GLOCAL heads on one set of features, for one setting or a grid of them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.survey import Survey
from spark_miml.core.glocal.descent import Descent, descend
from spark_miml.core.glocal.head import Head
from spark_miml.core.glocal.linear import plus_identity
from spark_miml.core.glocal.objective import Penalties, Problem
from spark_miml.core.glocal.summary import GlocalSummary
from spark_miml.core.glocal.sums import SKETCH_BYTES, LabelScale, Sums, gram_bytes, label_sum_bytes
from spark_miml.core.params import GlocalSettings
from spark_miml.core.selection.calibration import calibrate
from spark_miml.core.selection.leave_out import LeaveOut

MAX_RANK = 320
_CAPPED_TOL_FACTOR = 20
_AUTO_GRAM_WIDTH = 8000  # beyond it one eigen-decomposition costs more than the passes that it saves

# For a number of groups, the function that gives each row of a feature matrix its group.
Grouper = Callable[[int], Callable[[np.ndarray], np.ndarray]]


@dataclass(frozen=True)
class Plan:
    settings: GlocalSettings
    groups: int
    rank: int
    solver: str


def plan_head(data: Dataset, survey: Survey, width: int, settings: GlocalSettings, advice: str) -> Plan:
    """Choose the rank and the solver for `width` features, and refuse what cannot fit."""
    limits, labels = data.workers.limits, len(survey.varying)
    groups = len(data.groups) or min(settings.n_groups, survey.labelled)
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
            "driver": 4 * grams + 32 * width**2 + 6 * common + 10 * factors,
            "worker": 4 * grams + 3 * common,
            "result": grams + common,
        },
        "iterative": {"worker": 3 * factors, "result": factors},
    }
    solver = settings.solver
    if solver == "auto":
        solver = "iterative" if width > _AUTO_GRAM_WIDTH or limits.shortage(**needs["gram"]) else "gram"
    other = "Set solver to 'iterative', lower" if solver == "gram" else "Lower"
    limits.require(
        f"The {solver} solver on {width:,} features and {groups:,} groups",
        f"{other} {advice}rank or numGroups, or raise the limit.",
        **needs[solver],
    )
    return Plan(settings, groups, rank, solver)


def train_heads(
    features: Dataset, survey: Survey, sample: Sample, grouper: Grouper, plans: Sequence[Plan], seed: int
) -> list[tuple[Head, GlocalSummary]]:
    """`features` holds the labelled rows, and `sample` some of them. Features are computed once.

    With complete labels and the gram solver that is one fused pass, and they are never stored.
    """
    passes = {(plan.groups, plan.solver) for plan in plans}
    once = survey.complete and len(passes) == 1 and plans[0].solver == "gram"
    with nullcontext(features) if once else features.cached() as data:
        trainer = _Trainer(data, survey, sample, seed)
        fitted = {}
        for groups, solver in sorted(passes):
            grouped = data if data.groups else data.through(partial(_with_groups, grouper(groups)))
            sums = trainer.sums(grouped, groups, solver)
            for i, plan in enumerate(plans):
                if (plan.groups, plan.solver) == (groups, solver):
                    fitted[i] = trainer.fit(sums, plan)
    return [fitted[i] for i in range(len(plans))]


def _with_groups(assign: Callable[[np.ndarray], np.ndarray], blocks: Iterator[Block]) -> Iterator[Block]:
    return (replace(block, groups=assign(block.x)) for block in blocks)


class _Trainer:
    def __init__(self, data: Dataset, survey: Survey, sample: Sample, seed: int) -> None:
        self.data, self.survey, self.sample, self.seed = data, survey, sample, seed
        self.workers, self.labels = data.workers, LabelScale.of(survey)
        with self.workers.phase("regParam", "Fitting leave-one-out ridge regression"):
            self.leave_out = LeaveOut(sample)

    @cached_property
    def ridge_choice(self) -> tuple[float, dict[float, float]]:
        """The best n·α, and each candidate's error."""
        with self.workers.phase("regParam", "Choosing regParam"):
            errors = self.leave_out.errors()
            return self.leave_out.best_ridge(errors), errors

    def sums(self, grouped: Dataset, groups: int, solver: str) -> Sums:
        guess = self.sample.copies / self.sample.copies.sum() @ self.sample.x
        with self.workers.phase("sums", f"Summing the features of {self.survey.labelled:,} rows by group"):
            return Sums(grouped, groups, self.labels, guess, solver == "gram", self.seed)

    def fit(self, sums: Sums, plan: Plan) -> tuple[Head, GlocalSummary]:
        s, labels, n = plan.settings, self.labels, sums.count
        best, errors = self.ridge_choice if s.reg_param is None else (0.0, {})
        # It is n·α, not α, that carries over from the sample; and GLOCAL acts like ridge with α/λ.
        per_ridge = s.latent_param / n
        alpha = best * per_ridge if s.reg_param is None else s.reg_param
        penalties = Penalties(
            s.latent_param, s.global_param, s.local_param, s.factor_reg_param, max(alpha, 1e-12)
        )
        capped = s.rank is None and plan.rank < len(labels.varying)

        coefficients = np.zeros((len(sums.mean), len(labels.means)))
        z = np.zeros((len(sums.group_sizes), len(labels.means), plan.rank))
        share = self.sample.copies.sum() / n
        # A row of the sample has `share` as much sway over the full fit as over the sample's.
        optimism = share * self.leave_out.optimism(share * penalties.ridge / per_ridge)
        history, reason = [], "constantLabels"
        if plan.rank:
            problem = Problem(sums.covariances, penalties)
            # With a capped rank, later rounds only trade directions between U and the ridge fit below.
            descent = self._descend(problem, sums, plan, s.tol * (_CAPPED_TOL_FACTOR if capped else 1))
            history, reason = descent.history, "converged" if descent.converged else "maxIter"
            f = descent.end.factors
            standard = f.w @ f.u.T
            if plan.rank < len(labels.varying):
                span = f.u @ np.linalg.solve(plus_identity(f.u.T @ f.u, 1e-3), f.u.T)
                if capped:  # the user asked for no low rank, so the directions beyond it must not be lost
                    ridge = problem.ridge_fit(descent.end.labels)
                    standard += ridge - ridge @ span
                else:
                    optimism[:, labels.varying] = (
                        optimism[:, labels.varying] / labels.spreads @ span * labels.spreads
                    )
            coefficients[:, labels.varying] = standard * labels.spreads / sums.scale
            z[:, labels.varying] = f.z

        intercepts = labels.means - sums.mean @ coefficients
        with self.workers.phase("calibration", "Calibrating probabilities"):
            held_out = self.sample.x @ coefficients + intercepts - optimism
            head = Head(
                coefficients, intercepts, labels.means, *calibrate(held_out, self.sample, self.survey)
            )
        names = self.data.groups or range(plan.groups)
        return head, GlocalSummary(
            numRows=self.survey.count,
            numLabelledRows=n,
            numSkipped=self.data.skipped,
            regParam=alpha,
            regParamScores=[(ridge * per_ridge, error) for ridge, error in errors.items()],
            rank=plan.rank,
            rankCapped=capped,
            solver=plan.solver,
            objectiveHistory=history,
            stopReason=reason,
            groupSizes=sums.group_sizes.tolist(),
            groupNames=[str(names[m]) for m in sums.used_groups.tolist()],
            correlationFactors=z,
            seconds=dict(self.workers.seconds),
        )

    def _descend(self, problem: Problem, sums: Sums, plan: Plan, tol: float) -> Descent:
        s = plan.settings
        label_sums = (
            (lambda _: sums.known) if self.survey.complete else partial(sums.filled, penalties=problem.p)
        )
        with self.workers.phase("glocal", f"Optimising GLOCAL with the {plan.solver} solver"):
            start = problem.start(sums.known, plan.rank, self.seed)
            descent = descend(problem, start, label_sums, s.max_iter, tol, self.workers.progress)
        if not descent.converged:
            warnings.warn(
                f"GLOCAL stopped at maxIter={s.max_iter} while its objective was still improving. "
                "Raise maxIter or tol.",
                stacklevel=2,
            )
        return descent
