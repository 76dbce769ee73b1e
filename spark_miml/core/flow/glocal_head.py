"""The way from a view's features to a GLOCAL head."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.hashing import generator
from spark_miml.core.data.sampling import Sample
from spark_miml.core.flow.candidates import Candidate, HeadFit
from spark_miml.core.flow.run import Run, applied
from spark_miml.core.flow.scaling import TRIAL_BAGS
from spark_miml.core.glocal.training import GlocalTrainer, HeadPlan, plan_head
from spark_miml.core.heads.mix import LinearHead
from spark_miml.core.heads.view import Costs, View
from spark_miml.core.numerics.greedy import greedy_order
from spark_miml.core.params import HEAD_PARAMS
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.leave_out import LeaveOut

GLOCAL_PARAMS = (
    "scaling",
    *(name for name in HEAD_PARAMS if name != "n_groups"),
)  # completion has groups too
_FEWEST_REFERENCES = 16
_MIXTURES = 200
_REUSED_SHARE = 0.25  # of all bags, from which sending the sample's features back beats measuring them again


@dataclass(frozen=True)
class Variant:
    """One form of a view, measured on the sample."""

    view: View
    sample: Sample  # x holds the measure's values, before the view's kernel
    feature_keys: np.ndarray | None = None  # as in LeaveOut
    halve: Callable[[], Variant] | None = None  # where `halved` cannot just choose among the references
    facts: dict[str, Any] = field(default_factory=dict)  # fields of the summary that count its references
    is_ranked: bool = False  # whether its references lie with the most useful first

    def features(self) -> Sample:
        return self.sample.with_x(self.view.features(self.sample.x))

    def halved(self, run: Run) -> Variant | None:
        """With the half of its references that can best stand for all."""
        measure, count = self.view.measure, self.view.measure.width // 2
        if count < _FEWEST_REFERENCES or not (self.halve or hasattr(measure, "among")):
            return None
        if self.halve:
            return self.halve()
        # Views that share a measure share its half too.
        if id(measure) not in run.halves:
            kept = (
                np.arange(count)
                if self.is_ranked
                else _spanning(self.features().x, count, run.settings.random_state)
            )
            run.halves[id(measure)] = measure, cast(Any, measure).among(kept), kept
        _, half, kept = run.halves[id(measure)]
        keys = None if self.feature_keys is None else self.feature_keys[kept]
        sample, facts = self.sample.with_x(self.sample.x[:, kept]), dict.fromkeys(self.facts, count)
        return Variant(replace(self.view, measure=half), sample, keys, facts=facts, is_ranked=True)

    def trial_error(self, folds: Folds) -> float:
        """The held-out error on the first rows of the sample."""
        features = replace(self, sample=self.sample[:TRIAL_BAGS]).features()
        return LeaveOut(features, folds, self.feature_keys).lowest_error


def _spanning(x: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The columns from which random mixtures of all are best fitted.

    The labels have no say. Columns that were chosen for them would get held-out scores that are too good.
    """
    return greedy_order(x, x @ generator(seed, 3).normal(size=(x.shape[1], _MIXTURES)), count)[:count]


def plan_heads(run: Run, width: int, advice: str = "") -> list[HeadPlan]:
    """Refuses a GLOCAL head that would not fit. `advice` names settings that make it smaller."""
    return [plan_head(run.labelled, run.counts, width, settings, advice) for settings in run.grid]


def linear_variant(run: Run, view: View) -> Variant:
    """For a view whose features are those of the instances."""
    plan_heads(run, view.measure.width)  # refuses before the work
    return Variant(view, run.measured(view, min(view.measure.width, run.shape.size * run.shape.values)))


def probed(run: Run, variant: Variant) -> np.ndarray:
    """The held-out scores of ridge regression, which stands in for GLOCAL."""
    leave_out = LeaveOut(variant.features(), run.folds, variant.feature_keys)
    return leave_out.scores(leave_out.best_ridge)


class GlocalCandidate(Candidate):
    """The best of a view's variants, with GLOCAL as its head."""

    def __init__(self, run: Run, *variants: Variant) -> None:
        best = variants[0]
        if len(variants) > 1:
            with run.workers.phase("views", "Comparing a view's variants"):
                errors = [variant.trial_error(run.folds) for variant in variants]
                best = variants[int(np.argmin(np.array(errors, np.float32)))]
        self._run, self._variant, self._view = run, best, best.view
        plans = plan_heads(run, best.view.measure.width)
        self._trainer = GlocalTrainer(
            run.workers, run.counts, best.features(), run.folds, plans, best.feature_keys
        )
        self.held_out = self._trainer.held_out

    @property
    def scoring_costs(self) -> Costs:
        return self._view.costs(self._run.shape)

    @cached_property
    def halved(self) -> GlocalCandidate | None:
        is_set = self._variant.facts and self._run.settings.n_medoids  # by the user, whose number stays
        variant = None if is_set else self._variant.halved(self._run)
        return GlocalCandidate(self._run, variant) if variant else None

    def train(self) -> list[HeadFit]:
        fits = self._trainer.train(partial(_all_features, self._run, self._view, self._trainer.sample))
        return [
            HeadFit(
                LinearHead(self._view, f.coefficients, f.intercepts),
                f.held_out,
                f.facts | self._variant.facts,
            )
            for f in fits
        ]


def _all_features(run: Run, view: View, measured: Sample, groups: int) -> Dataset:
    """All labelled bags as `view` sees them, each in its group. `measured` has the sample's features."""
    # Sorted by group, the pieces below make few large Gram matrices instead of many small ones.
    data = run.grouped(run.labelled, groups).map(lambda block: block[np.argsort(block.groups, kind="stable")])
    width = min(view.measure.width, 4096)
    if measured.weights.sum() < _REUSED_SHARE * run.counts.labelled_weight:
        return data.through(partial(applied, view, width))
    x, order = measured.x, np.argsort(measured.keys)
    keys = measured.keys[order]

    def looked_up(blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            sampled = np.isin(block.keys, keys)
            for piece in block.where(sampled).pieces(width):
                yield piece.with_x(x[order[np.searchsorted(keys, piece.keys)]])
            yield from applied(view, width, iter([block.where(~sampled)]))

    return data.through(looked_up)
