"""The candidate of the `statistics` and `trees` views: boosted trees on rows that stand for a bag.

Each label is fitted once without each fold, as independent tasks that all hold the same rows. Its forest is
the mean of those fits, which is more accurate than one more fit on all bags. Only where the folds leave some
bags out of all training, as forward folds do, is that last fit made. Rows that are too many for one task are
divided into shards, and boosting_in_steps.py makes the same fits on those.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from spark_miml.core.data.dataset import LimitError
from spark_miml.core.data.sampling import Sample
from spark_miml.core.flow.candidates import Candidate, HeadFit
from spark_miml.core.flow.run import Run
from spark_miml.core.forest import Forest
from spark_miml.core.heads.view import Costs
from spark_miml.core.numerics.losses import Loss
from spark_miml.core.views.boosted_head import BoostedHead, Rows, rows_of
from spark_miml.core.views.booster import FOLDS, Boosting, Stage, Target, import_problem, lightgbm_params
from spark_miml.core.views.boosting_in_steps import InSteps
from spark_miml.core.views.shards import Shards
from spark_miml.core.views.tables import sampled_rows

USUAL_ROUNDS = 200  # for estimates of cost
_FOREST_BYTES = 8 * 2**20  # at most, about


def boosted(run: Run, rows: Rows, params: Mapping[str, Any], bags: int | None = None) -> Candidate:
    """Trees tried on the sample, or on its first `bags`, by whichever of the objective's losses does best."""
    if problem := run.shared(_missing_library):
        raise LimitError(f"It needs LightGBM on the driver and the workers ({problem}).")
    data = sampled_rows(run, partial(rows_of, rows), _bag_bytes(run, rows), bags)
    tried = [
        BoostedCandidate(run, rows, params, losses, data)
        for losses in run.objective.tree_losses(len(run.counts.means))
    ]
    return (
        min(tried, key=lambda each: run.mixer({"": each.held_out}).losses().sum())
        if len(tried) > 1
        else tried[0]
    )


def _bag_bytes(run: Run, rows: Rows) -> float:
    return 4 * rows.width * (run.shape.size if rows.per_instance else 1)


class InOneTask:
    """Each fit is one task, which holds all the rows."""

    def __init__(self, run: Run, boosting: Boosting) -> None:
        self._run, self.boosting = run, boosting
        self.stride, self.most_rounds = boosting.stride, boosting.params["num_iterations"]

    def try_folds(self, targets: Sequence[Target]) -> list[list[Stage]]:
        """The stages of each target's fit without each fold."""
        run, boosting = self._run, self.boosting
        (trains, judged), sampled = (
            run.folds.masks(boosting.data, FOLDS),
            np.isin(boosting.data.keys, run.labels.keys),
        )

        def try_fold(task: tuple[Target, int]) -> list[Stage]:
            target, fold = task
            return boosting.try_fold(target, trains[:, fold], judged[:, fold], sampled)

        return list(run.workers.map(try_fold, list(product(targets, range(FOLDS))), _FOREST_BYTES))

    def fit(self, targets: Sequence[Target], rounds: np.ndarray) -> list[list[Forest]]:
        """The stages of each target's fit on all bags. `rounds` is targets × stages."""
        fit, tasks = self.boosting.fit, list(zip(targets, rounds.tolist(), strict=True))
        return list(self._run.workers.map(lambda task: fit(*task), tasks, _FOREST_BYTES))


class BoostedCandidate(Candidate):
    def __init__(
        self, run: Run, rows: Rows, params: Mapping[str, Any], losses: Sequence[Loss], data: Sample
    ) -> None:
        """`losses` has one for each label, and `data` the rows of the sample's first bags."""
        self._loss_of = losses
        self._run, self._rows, self._labels = run, rows, run.counts.varying
        seeded = {**params, "seed": run.settings.random_state % 2**31}
        self._params = lightgbm_params(seeded, run.settings.tree_params or {})
        self._two_classes = run.objective.one_class and len(self._labels) == 2
        if self._two_classes and not rows.per_instance:
            self._labels = self._labels[1:]
        self._sample, self._has_all_bags = run.labels[: len(data)], not run.leaves_bags_out
        self._shards = Shards(run, partial(rows_of, rows), _bag_bytes(run, rows), in_steps=True)
        self._try(InOneTask(run, Boosting(data, rows.categorical, rows.dates, self._params)), len(data))

    @property
    def scoring_costs(self) -> Costs:
        return self._dearest.costs(self._run.shape)

    def grow(self) -> None:
        if not self._has_all_bags:
            run, on_the_sample, self._has_all_bags = self._run, (self.held_out, self.dated), True
            boosting, bags = self._booster.boosting, run.counts.labelled_rows
            if self._shards.count > 1:
                self._try(InSteps(run, boosting, self._shards), bags)
            else:
                self._try(InOneTask(run, replace(boosting, data=self._shards.first())), bags)
            if run.subjects.reach_past_the_sample:
                self.held_out, self.dated = on_the_sample

    def train(self) -> list[HeadFit]:
        self.grow()
        run, forests = self._run, self._forests
        if not run.folds.is_partition:
            with run.workers.phase("boosting", f"Boosting trees on all {run.counts.labelled_rows:,} bags"):
                forests = self._booster.fit(self._targets(), self._rounds)
        heads = self._heads(forests)
        dated = None if self.dated is None else HeadFit(heads[1], self.dated)
        return [HeadFit(heads[0], self.held_out, dated=dated)] * len(run.grid)

    def _targets(self) -> list[Target]:
        pairs = zip(self._labels, self._offsets, strict=True)
        return [Target(self._loss_of[label], label, offset) for label, offset in pairs]

    def _try(self, booster: InOneTask | InSteps, bags: int) -> None:
        """Sets the held-out scores, and the forest and the rounds of each label and stage."""
        run, labels, losses, data = self._run, self._labels, self._loss_of, booster.boosting.data
        (trains, judged), sampled = run.folds.masks(data, FOLDS), np.isin(data.keys, self._sample.keys)
        usual = np.array([losses[label].margins(run.counts.means[label]) for label in labels])
        offsets = usual - np.log(data.shares @ data.x.sizes)
        self._booster, self._offsets = booster, offsets.astype(np.float32).astype(np.float64)
        tasks = list(np.ndindex(len(labels), FOLDS))
        with run.workers.phase("boosting", f"Boosting trees on {bags:,} bags"):
            tried = dict(zip(tasks, booster.try_folds(self._targets()), strict=True))
        stages = len(booster.boosting.stages)
        best = np.reshape(
            [[stage.best for stage in tried[task]] for task in tasks], (len(labels), FOLDS, stages)
        )
        margins = np.zeros((stages, len(self._sample), max(len(labels), 1)))
        for column, fold, at in np.ndindex(best.shape):
            # A fold's own best round would flatter it, so it is scored where the others stopped.
            look, found = (
                np.delete(best[column, :, at], fold).sum() // (FOLDS - 1),
                tried[column, fold][at].margins,
            )
            margins[at, judged[sampled, fold], column] = found[min(look, len(found) - 1)]
        self._forests = [
            [
                Forest.join([tried[column, fold][at].forest for fold in range(FOLDS)], [1 / FOLDS] * FOLDS)
                for at in range(stages)
            ]
            for column in range(len(labels))
        ]
        # A fit on all bags has more bags than a fold's, and can take more rounds.
        rounds = best.mean(axis=1) * booster.stride * (1.5 - trains.mean() / 2)
        self._rounds = np.minimum(rounds, booster.most_rounds).astype(np.int64)
        if len(labels) == 2 and self._two_classes:
            margins = self._of_the_cause(margins)
        self.held_out, self.dated = self._head([]).of_margins(margins[0]), None
        if stages > 1 and self._dates_help(margins):
            self.dated = self._head([]).of_margins(margins[1])
        self._dearest = self._heads(self._forests)[-1]

    def _losses(self, margins: np.ndarray) -> np.ndarray:
        """Sampled bags × columns."""
        sample, labels = self._run.folds.judged_only(self._sample), self._labels
        targets, losses = sample.targets, np.zeros((len(sample), len(labels)))
        for column, label in enumerate(labels):
            losses[:, column] = sample.known[:, label] * self._loss_of[label].values(
                margins[:, column], targets[:, label]
            )
        return losses

    def _of_the_cause(self, margins: np.ndarray) -> np.ndarray:
        """Of two classes, one is caused by instances and the other is their absence. Keeps the first kind."""
        cause = [self._losses(margins[-1]).sum(axis=0).argmin()]
        self._labels, self._offsets, self._rounds = (
            self._labels[cause],
            self._offsets[cause],
            self._rounds[cause],
        )
        self._forests = [self._forests[cause[0]]]
        return margins[:, :, cause]

    def _dates_help(self, margins: np.ndarray) -> bool:
        gains = (self._losses(margins[0]) - self._losses(margins[1])).sum(axis=1)
        return self._run.folds.standard_errors(self._sample, gains) > 2

    def _heads(self, forests: list[list[Forest]]) -> list[BoostedHead]:
        """From each label's stages: the head of the first, and if dates help that of both."""
        counts = [1] if self.dated is None else [1, 2]
        return [self._head([Forest.join(stages[:count]) for stages in forests]) for count in counts]

    def _head(self, forests: list[Forest]) -> BoostedHead:
        counts = self._run.counts
        columns, signs = np.zeros(len(counts.means), np.int64), np.zeros(len(counts.means))
        signs[counts.varying] = -1  # stays so only for the second of two classes
        columns[self._labels], signs[self._labels] = np.arange(len(self._labels)), 1
        constants, factors = np.array([loss.line for loss in self._loss_of]).T
        return BoostedHead(
            self._rows,
            {str(column): forest for column, forest in enumerate(forests)},
            self._offsets if len(self._offsets) else np.zeros(1),
            columns,
            signs * factors,
            np.where(signs == 0, counts.means, constants),
            bool(self._run.data.raw),
            self._loss_of[0].link,
        )


def _missing_library(run: Run) -> str:
    on_the_driver = import_problem() if run.settings.tree_params else ""  # which checks them
    return on_the_driver or next(run.workers.map(import_problem, [0]))
