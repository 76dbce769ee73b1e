"""Boosts on more rows than one task can hold, by steps of several trees. Each step is one pass.

Shards take turns to propose a tree, which LightGBM grows on that shard's bags alone. In the next pass all
shards sum the loss's derivatives by leaf, so the leaves' values come from all bags. Tasks share nothing but
the forest so far: they need not run at the same time, and one that is lost just runs again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_miml.core.data.hashing import generator
from spark_miml.core.data.sampling import Sample
from spark_miml.core.flow.run import Run
from spark_miml.core.forest import Forest
from spark_miml.core.validation.folds import Folds
from spark_miml.core.views.boosted_head import soft_maximum
from spark_miml.core.views.booster import FOLDS, PATIENCE, Boosting, Stage, Target, is_better, row_derivatives
from spark_miml.core.views.shards import OnShards, Shards

_LONGER = 2  # times the trees of plain boosting, since each is shaped by fewer bags
_LARGEST_LEAF = 2.0  # on a log scale, where Newton's step for a rare label overshoots by far


@dataclass
class _Fit:
    """The steps so far for one label, without one fold or on all bags."""

    target: Target
    fold: int | None
    earlier: list[Forest] = field(default_factory=list)  # of the stages that have ended
    steps: list[Forest] = field(default_factory=list)
    proposed: list[Forest] = field(default_factory=list)  # single trees, whose leaves hold their own numbers
    best: int = 0  # the number of steps with the lowest held-out loss
    lowest: float = np.inf

    def end_stage(self, steps: int) -> Forest:
        """Keeps so many steps, and gives their trees."""
        self.earlier.append(Forest.join(self.steps[:steps]))
        self.steps, self.proposed, self.best, self.lowest = [], [], 0, np.inf
        return self.earlier[-1]


class _Task(NamedTuple):
    """A fit, as it travels to the shards."""

    target: Target
    fold: int | None
    forest: Forest
    proposed: list[Forest]


class _Sums(NamedTuple):
    """One shard's answer to a task."""

    held_out: np.ndarray  # the summed loss, and its weight
    by_leaf: list[np.ndarray]  # for each proposed tree, 2 × leaves: the first and the second derivatives
    proposed: list[Forest]  # for the next step


class InSteps:
    """As `InOneTask`, with steps for rounds. `boosting` has the rows of the sampled bags."""

    stride = 1

    def __init__(self, run: Run, boosting: Boosting, shards: Shards) -> None:
        self._run, self.boosting, self._shards = run, boosting, shards
        # The trees of a step meet the same derivatives, so their rates must not add up to more than 1.
        self._rate = boosting.params["learning_rate"]
        self._trees = max(math.floor(1 / self._rate), 1)
        self.most_rounds = math.ceil(_LONGER * boosting.params["num_iterations"] / self._trees)

    def try_folds(self, targets: Sequence[Target]) -> list[list[Stage]]:
        fits = [_Fit(target, fold) for target in targets for fold in range(FOLDS)]
        stages: list[list[Stage]] = [[] for _ in fits]
        with self._shards.dealt() as on_shards:
            for dated in self.boosting.stages:
                while running := [fit for fit in fits if self._goes_on(fit)]:
                    self._step(on_shards, running, dated)
                for fit, own in zip(fits, stages, strict=True):
                    own.append(Stage(fit.best, self._margins(fit), fit.end_stage(fit.best)))
        return stages

    def fit(self, targets: Sequence[Target], rounds: np.ndarray) -> list[list[Forest]]:
        fits = [_Fit(target, None) for target in targets]
        with self._shards.dealt() as on_shards:
            for dated, counts in zip(self.boosting.stages, rounds.T, strict=True):
                for step in range(counts.max(initial=0)):
                    self._step(on_shards, [fits[at] for at in np.flatnonzero(counts > step)], dated)
                for fit in fits:
                    fit.end_stage(len(fit.steps))
        return [fit.earlier for fit in fits]

    def _goes_on(self, fit: _Fit) -> bool:
        return len(fit.steps) <= min(fit.best + _LONGER * PATIENCE, self.most_rounds)

    def _step(self, on_shards: OnShards, fits: Sequence[_Fit], dated: bool) -> None:
        """Judges each forest as it stands, and adds the trees that the last pass proposed."""
        run, count, step = self._run, self._shards.count, len(fits[0].steps)
        run.workers.progress(f"Boosting trees on {count} shards, step {step + 1}")
        tasks = [
            _Task(fit.target, fit.fold, Forest.join(fit.earlier + fit.steps), fit.proposed) for fit in fits
        ]
        new = np.arange(step * self._trees, (step + 1) * self._trees)
        like = replace(self.boosting, data=self.boosting.data[:0])
        by_shard = on_shards(partial(_on_a_shard, like, run.folds, tasks, dated, new, new % count))
        for fit, found in zip(fits, zip(*by_shard, strict=True), strict=True):
            loss, weight = np.sum([sums.held_out for sums in found], axis=0)
            if is_better(mean := loss / max(weight, 1e-300), fit.lowest):
                fit.best, fit.lowest = step, mean
            by_tree = zip(fit.proposed, *(sums.by_leaf for sums in found), strict=True)
            fit.steps.append(Forest.join([self._with_values(fit, tree, parts) for tree, *parts in by_tree]))
            fit.proposed = [tree for sums in found for tree in sums.proposed]

    def _with_values(self, fit: _Fit, tree: Forest, by_shard: Sequence[np.ndarray]) -> Forest:
        """Newton's step in each leaf, as LightGBM takes it."""
        counts = self._run.counts
        # The weights of each shard add up to those of all bags.
        first, second = (
            np.sum(by_shard, axis=0) * counts.labelled_rows / counts.labelled_weight / self._shards.count
        )
        values = -first / (second + self.boosting.params["lambda_l2"] + 1e-12)
        most = np.inf if fit.target.loss.link == "identity" else _LARGEST_LEAF
        # In float32, so that the order of summation changes nothing.
        return replace(
            tree, leaves=self._rate * values.clip(-most, most).astype(np.float32).astype(np.float64)
        )

    def _margins(self, fit: _Fit) -> np.ndarray:
        """Those of the fold's sampled bags: before any step, and after each."""
        data = self.boosting.data
        rows = data.x[np.flatnonzero(self._run.folds.masks(data, FOLDS)[1][:, fit.fold])]
        scores = np.cumsum(
            [forest(rows.instances) for forest in (Forest.join(fit.earlier), *fit.steps)], axis=0
        )
        return soft_maximum(rows, fit.target.offset + scores.T)[0].T.astype(np.float32)


def _on_a_shard(
    like: Boosting,
    folds: Folds,
    tasks: Sequence[_Task],
    dated: bool,
    new: np.ndarray,
    proposers: np.ndarray,
    number: int,
    shard: Sample,
) -> list[_Sums]:
    """`new` numbers the trees that are to be proposed, and `proposers` has the shard of each."""
    boosting, x, (trains, judged) = replace(like, data=shard), shard.x, folds.masks(shard, FOLDS)
    seeds = [int(generator(like.params["seed"], tree).integers(2**31)) for tree in new[proposers == number]]
    found = []
    for target, fold, forest, proposed in tasks:
        scores = target.offset + forest(x.instances)
        known, truth = shard.known[:, target.label], shard.targets[:, target.label]
        fitted, held = (known > 0, 0 * known) if fold is None else (trains[:, fold], known * judged[:, fold])
        held_out = np.array([held @ target.loss.values(soft_maximum(x, scores)[0], truth), held.sum()])
        derivatives, by_leaf = row_derivatives(target.loss, x, scores, truth, known * fitted), []
        for tree in proposed:
            leaves = tree(x.instances).astype(np.int64)
            by_leaf.append(np.array([np.bincount(leaves, each, len(tree.leaves)) for each in derivatives]))
        trees = [boosting.one_tree(target, scores, fitted, dated, seed) for seed in seeds]
        numbered = [replace(tree, leaves=np.arange(len(tree.leaves), dtype=float)) for tree in trees]
        found.append(_Sums(held_out, by_leaf, [tree for tree in numbered if len(tree.leaves)]))
    return found
