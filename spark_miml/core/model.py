"""A trained classifier of any method: the one path from bags to scores, decisions and explanations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Workers
from spark_miml.core.data.form import Form, in_pieces
from spark_miml.core.heads.groups import Groups
from spark_miml.core.heads.mix import Mix
from spark_miml.core.heads.view import Batch
from spark_miml.core.outputs.calibration import Calibration
from spark_miml.core.outputs.completion import Completion
from spark_miml.core.outputs.contributions import Usual
from spark_miml.core.outputs.explanation import highest, scores_without
from spark_miml.core.outputs.importance import Feature, require_few
from spark_miml.core.outputs.novelty import Novelty, event_outlines, magnitudes, outlines
from spark_miml.core.outputs.parts import in_parts
from spark_miml.core.outputs.task import Task
from spark_miml.core.state import saved, saved_parts
from spark_miml.core.summary import Summary
from spark_miml.errors import InputError


class Scorer(Protocol):
    """What a method learns. It must be a `@saved` dataclass."""

    @property
    def values_per_bag(self) -> int:
        """About how many numbers scoring holds for one bag."""

    def __call__(self, batch: Batch) -> np.ndarray:
        """Bags × labels. A score of 0 is the border between yes and no."""


@saved("model")
@dataclass(frozen=True)
class Model:
    """Methods take bags as the user gave them. With `workers`, they share the work among its threads."""

    labels: list[Any]  # sorted
    min_labels: int  # the default
    form: Form
    scorer: Scorer
    summary: Summary
    one_class: bool = False  # each bag has exactly one of the labels
    calibration: Calibration | None = None  # the baselines have none
    thresholds: dict[str, np.ndarray] = field(default_factory=dict)  # by decision rule, then by label
    completion: Completion | None = None
    groups: Groups | None = None  # None where the user gave the groups, or where there is one
    largest_bag: int | None = None  # in training; far larger ones are scored in parts
    instance_scorer: Mix | None = None  # the scorer, made fast for bags of one instance
    novelty: Novelty | None = None
    usual: Usual | None = None  # the values with which a bag's own are compared, to find its reasons
    floors: np.ndarray | None = None  # only in a model of numeric targets: each one's least prediction

    @property
    def mix(self) -> Mix:
        """The scorer, unless the model is a baseline's."""
        assert isinstance(self.scorer, Mix)
        return self.scorer

    @property
    def stored_bags(self) -> int:
        """How many of its references are training bags, or were made from a single one."""
        return sum(part.width for part in saved_parts(self) if getattr(part, "holds_bags", False))

    @property
    def task(self) -> Task:
        return Task(self.labels, self.one_class, self.min_labels, self.calibration, self.thresholds)

    def scores(self, bags: Bags, workers: Workers | None = None) -> np.ndarray:
        """Bags × labels."""
        if self.largest_bag and self.calibration:
            return in_parts(partial(self._whole, workers=workers), bags, self.largest_bag, self.calibration)
        return self._whole(bags, workers)

    def _whole(self, bags: Bags, workers: Workers | None) -> np.ndarray:
        def score(piece: Bags) -> np.ndarray:
            return self.scorer(Batch(self.form.arranged(piece)[0], self.form))

        reads_raw = isinstance(self.scorer, Mix) and self.scorer.reads_raw
        values = bags.stored_values if reads_raw else self.form.values(bags)
        return in_pieces(score, bags, values + self.scorer.values_per_bag + len(self.labels), workers)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Of numeric targets, whose scores are on their own scale already."""
        assert self.floors is not None
        return np.maximum(scores, self.floors)

    def probabilities(self, bags: Bags, workers: Workers | None = None) -> np.ndarray:
        return self.task.probabilities(self.scores(bags, workers))

    def instance_scores(self, bags: Bags, workers: Workers | None = None) -> np.ndarray:
        """Instances × labels: what each instance would score as a bag of its own, or an estimate of that.

        It is NaN for an event that the model does not read, such as one after the cut-off.
        """
        read, rows = self.form.arranged(bags)
        scores = np.full((bags.offsets[-1], len(self.labels)), np.nan)
        if len(rows):
            singles = read.regrouped(np.arange(len(rows)), np.ones(len(rows), np.int64), read.owners)
            scores[rows] = replace(self, scorer=self.instance_scorer or self.scorer)._whole(singles, workers)
        return scores

    def key_instances(
        self,
        bags: Bags,
        scores: np.ndarray,
        wanted: np.ndarray,
        workers: Workers | None = None,
        instance_scores: Callable[[], np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bags × labels: each key instance's position, and the drop in score without it; else -1 and NaN.

        It is the instance that scores highest; there is none where the bag's own columns alone decide.
        Without its only instance, a bag is taken to score the label's mean. A caller that also wants the
        `instance_scores` passes its own way to them, so that they are computed once.
        """
        whole = partial(self._whole, workers=workers)
        if len(large := np.flatnonzero(bags.sizes >= 2 * (self.largest_bag or np.inf))):
            scores = (
                scores.copy()
            )  # they are scored whole here: removing an instance would change their parts
            scores[large] = whole(bags[large])
        keys = highest(bags, instance_scores() if instance_scores else self.instance_scores(bags, workers))
        wanted, features = wanted & (keys >= 0), self.features(None) if self.form.encoder else []
        if self.usual and len({feature.by_bag for feature in features}) == 2:
            wanted &= self.usual.events_matter(whole, self.form.arranged(bags)[0], features, scores)
        rescored = scores_without(whole, bags, keys, wanted)
        without = np.where(bags.sizes[:, None] > 1, rescored, self.mix.score_of_nothing)
        return np.where(wanted, keys, -1), np.where(wanted, scores - without, np.nan)

    def reasons(self, names: Sequence[Any] | None) -> list[str]:
        """What `contributions` tells apart: the `features`, the bag's size, and with cut-offs its recency."""
        features = self.features(names)
        require_few(features)
        if self.usual is None:
            raise InputError(
                "This model is older than reasons, or its instances are sparse. Instance scores explain it."
            )
        return self.usual.names(features)

    def contributions(self, bags: Bags, workers: Workers | None = None) -> np.ndarray:
        """Bags × `reasons` × labels: how far each raises the logit or the amount, at five scorings each."""
        assert self.usual
        score = partial(self._whole, workers=workers)
        found = self.usual.contributions(score, self.form.arranged(bags)[0], self.features(None))
        return found * self.calibration.slopes if self.calibration else found

    def novelties(self, bags: Bags, workers: Workers | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each bag's novelty, and the position among `features` of its most unusual one, or -1."""
        self.require_novelty()
        assert self.novelty
        form = self.form
        if form.encoder and not form.encoder.is_plain:
            shares, positions = self.novelty(event_outlines(form, form.arranged(bags)[0]))
        else:
            found = form.in_pieces(outlines, bags, 0, workers)
            if form.columns is not None:  # the form drops new words, and training bags lost none of theirs
                found[:, -1] = magnitudes(form.raw(bags).comparable() if form.encoder else bags)
            shares, positions = self.novelty(found)
            positions = positions if form.columns is None else np.append(form.columns, -1)[positions]
        if form.schema:
            positions = np.where(positions < 0, -1, form.schema.columns_at(positions))
        return shares, positions

    def features(self, names: Sequence[Any] | None) -> list[Feature]:
        """The user's columns. Those without `names` are numbered from 0."""
        if encoder := self.form.encoder:
            schema = encoder.schema
            return [
                Feature(name, schema.span(at), not encoder.varying[at])
                for at, name in enumerate(schema.names)
            ]
        numbered = enumerate(names or range(self.form.input_width))
        return [Feature(str(name), slice(at, at + 1)) for at, name in numbered]

    def complete(
        self, bags: Bags, scores: np.ndarray, y: np.ndarray, group_names: Sequence[str | None] | None = None
    ) -> np.ndarray:
        """Probabilities given the known entries of `y` (±1, or 0 for unknown), which come back as 1 or 0."""
        self.require_completion()
        assert self.completion
        assert self.calibration
        if self.one_class:
            return self.task.among_possible(scores, y)
        if self.groups and self.completion.correlations.groupShare:
            group_names = (
                self.form.in_pieces(self.groups, bags, self.groups.centres.measure.width).astype(str).tolist()
            )
        positions = {name: at for at, name in enumerate(self.summary.groupNames)}
        groups = np.array([positions.get(str(name), -1) for name in group_names or [None] * len(bags)])
        return self.completion(scores, self.calibration, y, groups)

    def require_novelty(self) -> None:
        if self.novelty is None:
            raise InputError("This model is older than novelty. Train it again.")

    def require_completion(self) -> None:
        if self.completion is None:
            raise InputError("This model is older than the completion of labels. Train it again.")
