"""The data of one training run, as the views and the learners get them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import Any, Generic, TypeVar

import numpy as np

from spark_miml.core.data.bags import Bags, Matrix, singletons
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.form import TrainingData
from spark_miml.core.data.sampling import HashSample, Sample, fetch, random_instances
from spark_miml.core.data.scaling import SCALINGS, QuantileScaler, Scaler
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.core.distances import kernel_name
from spark_miml.core.flow.scaling import TRIAL_BAGS, ScalingChoice, choose_scaling, for_trials
from spark_miml.core.heads.groups import Groups, central_bags
from spark_miml.core.heads.view import BagShape, Batch, Distances, Measure, View
from spark_miml.core.medoids.centres import ROWS_PER_CENTRE, centres, nearest_rows
from spark_miml.core.model import Model, Scorer
from spark_miml.core.objectives.objective import Objective
from spark_miml.core.outputs.mixing import Mixer
from spark_miml.core.params import Settings
from spark_miml.core.summary import Summary
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.selection import Selection, Subjects, select

T = TypeVar("T")

MOST_PROTOTYPES = 2000


class _Memo:
    """Values that are each computed once, also when views that run side by side ask at the same time."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, RLock] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._locks.setdefault(key, RLock()):
            if key not in self._values:
                self._values[key] = compute()
            return self._values[key]


class _once(Generic[T]):
    """`functools.cached_property` for a Run, kept in its memo."""

    def __init__(self, method: Callable[[Run], T]) -> None:
        self._method = method

    def __get__(self, run: Run, _: type) -> T:
        return run._memo.get(self, partial(self._method, run))


class Run:
    """What the first steps found. Whatever costs more is computed once, when it is first asked for.

    There is one sample: the labelled bags on which all choices are made. `labels` has their targets,
    `sampled` their whole bags on the workers, and `sample` as much of those as the driver can hold. All three
    list the bags in one random order, so a smaller sample is a prefix.
    """

    def __init__(
        self,
        data: TrainingData,
        sample_size: int,
        objective: Objective,
        grid: Sequence[Settings],
        caches: ExitStack,
    ) -> None:
        """The settings of `grid` differ in GLOCAL's params alone."""
        self.data, self.objective, self.grid, self.settings = data, objective, grid, grid[0]
        self.workers, self.counts = data.bags.workers, data.survey.counts
        self.labelled = data.bags.map(Block.labelled)
        self.shape = BagShape(self.counts.bag_size, data.instance_bytes / 8)
        self.facts: dict[str, Any] = {}  # fields of the summary that hold whether or not a view is kept
        self._sample_size, self._caches = sample_size, caches
        self._memo, self._shared = _Memo(), _Memo()
        # By a measure's id: the measure, its half, and the references that the half keeps.
        self.halves: dict[int, tuple[Measure, Measure, np.ndarray]] = {}

    @_once
    def _selection(self) -> Selection:
        return select(self.data, self._sample_size)

    @property
    def chosen(self) -> HashSample:
        """Which bags the sample holds."""
        return self._selection.chosen

    @property
    def leaves_bags_out(self) -> bool:
        return self._selection.leaves_bags_out

    @property
    def folds(self) -> Folds:
        return self._selection.folds

    @property
    def subjects(self) -> Subjects:
        return self._selection.subjects

    @property
    def labels(self) -> Sample:
        return self._selection.labels

    @property
    def has_large_sample(self) -> bool:
        return len(self.chosen) > 2 * SAMPLED_BAGS

    @_once
    def sampled(self) -> Dataset:
        return self._caches.enter_context(self.chosen.select(self.labelled).cached())

    @_once
    def raw_sampled(self) -> Dataset:
        """`sampled`, before an event table's columns are encoded."""
        raw = self.data.raw
        return self._caches.enter_context(self.chosen.select(raw).cached()) if raw else self.sampled

    @_once
    def raw_sample(self) -> Sample:
        """A part of each bag if they are large, and fewer bags if they are wide."""
        chosen = self.chosen.first(SAMPLED_BAGS) if self.has_large_sample else self.chosen
        return self.data.fetch_affordable(chosen, labelled=True, raw=True)

    @_once
    def sample(self) -> Sample:
        """`raw_sample`, encoded."""
        return self.raw_sample.with_x(self.batch(self.raw_sample.x).bags)

    @property
    def sample_is_whole(self) -> bool:
        """Whether the driver has every instance of every sampled bag."""
        return bool(np.maximum(self.raw_sample.x.sizes, 1).sum() == self.chosen.instances())

    @_once
    def trial_sample(self) -> Sample:
        return for_trials(self.sample[:TRIAL_BAGS])

    def batch(self, bags: Bags) -> Batch:
        """Bags of `raw_sample`, as heads read them."""
        return Batch(bags, self.data.model_form if self.data.raw else None)

    @_once
    def _background(self) -> Sample:
        """Bags from which scalings and prototypes are learned, for which unlabelled ones serve too."""
        if self.counts.labelled_rows == self.counts.rows:
            return self.sample
        return self.data.fetch_affordable(self.data.survey.bags.first(SAMPLED_BAGS), labelled=False)

    def instances(self, count: int) -> Matrix:
        """Up to `count` distinct instances, drawn at random, and not yet scaled."""
        return random_instances(self._background.x, count, self.settings.random_state)

    def prototypes(self, scaler: Scaler, count: int) -> Bags:
        """Up to `count` scaled instances or their means, as bags of one. Views share them."""

        def drawn_or_means() -> Bags:
            drawn = scaler(singletons(self.instances(ROWS_PER_CENTRE * count)))
            # Where all instances can serve, means would blur the rare kinds.
            as_drawn = len(drawn) <= count and not self.hides_rows
            return drawn if as_drawn else singletons(centres(drawn.instances, count))

        return self._memo.get(("prototypes", id(scaler), count), drawn_or_means)

    @property
    def hides_rows(self) -> bool:
        """A table's rows are somebody's records, so a default model holds none. Arrays keep their medoids."""
        return self.data.encoder is not None and self.settings.views == "auto"

    def distances_to(self, reference: Bags) -> Distances:
        """To scaled training bags; or if they must not be stored, to those with each instance's prototype."""
        if self.hides_rows:
            means = self.prototypes(self.scaler, MOST_PROTOTYPES).instances
            reference = Bags(means[nearest_rows(reference.instances, means)], reference.offsets)
        return Distances(reference, self.settings.distance, holds_bags=not self.hides_rows)

    @_once
    def scaling(self) -> ScalingChoice:
        name = self.settings.scaling
        if name == "auto":
            choice = choose_scaling(self.data, self._background, self.sample, self.folds, self.settings)
        else:
            scaler = Scaler(name) if name == "none" else SCALINGS[name].fit(self._background.as_dataset())
            choice = ScalingChoice([scaler])
        if self.hides_rows:
            hidden = [
                each.smoothed() if isinstance(each, QuantileScaler) else each for each in choice.scalers
            ]
            choice = replace(choice, scalers=hidden)
        self.facts |= {"scaling": choice.scalers[0].scaling, "scalingScores": choice.errors}
        return choice

    @property
    def scaler(self) -> Scaler:
        return self.scaling.scalers[0]

    def measured(self, function: Callable[[Bags], Any], width: float) -> Sample:
        """One pass for `function` of the sampled bags, which gives `width` numbers for each."""
        with self.workers.phase("views", f"Measuring {len(self.chosen):,} sampled bags"):
            return self.gather(self.sampled.through(partial(applied, function, width)), width)

    def gather(self, data: Dataset, width: float) -> Sample:
        """Brings `width` numbers for each sampled bag to the driver, in the sample's order."""
        count = len(self.chosen)
        return fetch(data, self.settings.random_state, count, count * 8 * (width + 3 * len(data.labels)))

    def mixer(self, held_out: Mapping[str, np.ndarray]) -> Mixer:
        """For some views' scores of the sample, or of its first bags."""
        rows = min(map(len, held_out.values()))
        scores = {name: values[:rows] for name, values in held_out.items()}
        return Mixer(scores, self.folds.judged_only(self.labels[:rows]), self.folds, self.objective.loss)

    def groups(self, count: int) -> Groups:
        def found() -> Groups:
            central = central_bags(self.sample, self.scaler, count, self.settings)
            return Groups(View(self.scaler, self.distances_to(central)))

        return self._memo.get(("groups", count), found)

    def grouped(self, data: Dataset, count: int) -> Dataset:
        """With each bag in one of so many groups, unless the user gave the groups."""
        return data if data.groups or count == 1 else data.map(self.groups(count).assign)

    def shared(self, function: Callable[[Run], T]) -> T:
        """`function` of this run, computed once for all the views that ask."""
        return self._shared.get(function, partial(function, self))

    def forget_shared(self) -> None:
        self._shared = _Memo()

    def model(self, scorer: Scorer, facts: dict[str, Any]) -> Model:
        """`facts` are further fields of the summary."""
        counts, data = self.counts, self.data
        summary = Summary(
            counts.rows,
            counts.labelled_rows,
            data.bags.skipped,
            dict(self.workers.seconds),
            sorted(data.survey.kernels | {kernel_name()}),
            **self.facts | facts,
        )
        if data.encoder:
            summary = replace(summary, columns=data.encoder.description())
        labels = list(data.bags.labels)
        min_labels = int(counts.without_label == 0 and len(labels) > 1)
        return Model(labels, min_labels, data.model_form, scorer, summary, self.objective.one_class)


def applied(function: Callable[[Bags], Any], width: float, blocks: Iterator[Block]) -> Iterator[Block]:
    """A step for a Dataset: `function` of the bags, which gives `width` numbers for each."""
    return (piece.with_x(function(piece.x)) for block in blocks for piece in block.pieces(int(width)))
