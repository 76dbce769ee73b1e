"""The `attention` view: features of the instances that are learned, with the labels, by a small network.

A task trains on one *load*: as many bags as its memory allows. The trial takes the first load, without the
sampled bags and their subjects, and so gives held-out scores. If the view is kept, another network is trained
on all bags, and the head averages them all. Where that takes several loads, each improves its own copy of the
network for an epoch, and the mean of the copies goes on (model averaging).
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.hashing import generator, mix, priorities
from spark_miml.core.data.sampling import HashSample, Sample, gathered, shuffled_order, thinned
from spark_miml.core.data.scaling import Scaler, squared_lengths
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.core.flow.candidates import Candidate, HeadFit, ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import BagShape, Batch, Costs
from spark_miml.core.numerics.losses import score_of_logit
from spark_miml.core.state import saved
from spark_miml.core.views.network import HEADS, Network, Trainer

_LOAD_BYTES, _LOAD_BAGS = 2**29, 2**15
_LOADS_AT_ONCE = 32  # whose networks are averaged. More take turns
_EPOCHS, _FEWEST_STEPS = 6, 150
_BATCH_BAGS, _BATCH_INSTANCES = 128, 2**13
_UNITS_PER_FEATURE, _BAGS_PER_UNIT, _FEWEST_UNITS, _MOST_UNITS = 8, 8, 64, 1024
_FOLDS = 3
_NARROW = 32  # features, below which the other views' few thousand references cover the instances well


@saved("attentionHead")
@dataclass(frozen=True)
class AttentionHead:
    """A label's score is that of the networks' mean logit."""

    scores_instances: ClassVar[bool] = True

    scaler: Scaler
    networks: dict[str, Network]
    varying: np.ndarray  # the labels that the networks score
    means: np.ndarray  # of all labels, as ±1

    @property
    def values_per_bag(self) -> int:
        return 3 * len(self.networks["0"].decoder)

    def costs(self, bag: BagShape) -> Costs:
        return {
            id(self): sum(4 * bag.cost_against(len(network.decoder)) for network in self.networks.values())
        }

    def scores(self, batch: Batch) -> np.ndarray:
        bags = batch.scaled(self.scaler)
        return self.of_logits(np.mean([network.logits(bags) for network in self.networks.values()], axis=0))

    def of_logits(self, logits: np.ndarray) -> np.ndarray:
        scores = np.tile(self.means, (len(logits), 1))
        scores[:, self.varying] = score_of_logit(logits)
        return scores


@dataclass(frozen=True)
class _Load:
    """Bags as the network takes them, in float32. Their weights have a mean of about 1 for a batch."""

    bags: Bags
    positives: np.ndarray
    known: np.ndarray

    def batches(self, rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        order = rows[random.permutation(len(rows))]
        costs = np.maximum(self.bags.sizes[order] / _BATCH_INSTANCES, 1 / _BATCH_BAGS)
        return [order[part] for part in slices_within(costs, 1)]


@dataclass(frozen=True)
class _Recipe:
    """What a task needs to train. The network reads (scaled instance - centre) · factor."""

    scaler: Scaler
    centre: np.ndarray
    factor: float
    varying: np.ndarray
    units: int
    log_odds: np.ndarray
    seed: int

    def load(self, fetched: Sample) -> _Load:
        parts = []
        for rows in slices_within(fetched.x.sizes, _BATCH_INSTANCES):
            bags = fetched.x[rows]
            # In an order of their own, so that the user's order does not decide which instances a step sees.
            x = self.scaler(Bags(bags.instances[shuffled_order(bags)], bags.offsets)).instances
            x = (x if bags.is_sparse else x - self.centre) * self.factor
            parts.append(Bags(x.astype(np.float32), bags.offsets))
        unit = _BATCH_BAGS * fetched.weights.mean()
        weights = (values[:, self.varying] / unit for values in (fetched.positives, fetched.known))
        return _Load(Bags.concat(parts), *(values.astype(np.float32) for values in weights))

    def start(self, random: np.random.Generator) -> Network:
        return Network.start(len(self.centre), self.units, self.log_odds, random)

    def trained(self, load: _Load, task: tuple[int, np.ndarray]) -> Network:
        """A new network. `task` has its number, and the bags of the load that it learns from."""
        number, rows = task
        random = generator(self.seed, number)
        trainer = Trainer(self.start(random), random)
        for epoch in range(_EPOCHS):
            _train_epoch(trainer, load, rows, random, epoch, _EPOCHS)
        return trainer.network

    def improved(
        self, network: Network, turn: int, turns: int, loads: range, number: int, blocks: Iterator[Block]
    ) -> Network | None:
        """A copy of the network after an epoch on the load of this `number`, if that is among the `loads`."""
        fetched = gathered(self.seed, _LOAD_BAGS, blocks) if number in loads else None
        if fetched is None:
            return None
        random = generator(self.seed, turn, number)
        trainer = Trainer(deepcopy(network), random)
        _train_epoch(trainer, self.load(fetched), np.arange(len(fetched)), random, turn, turns)
        return trainer.network


def _train_epoch(
    trainer: Trainer, load: _Load, rows: np.ndarray, random: np.random.Generator, epoch: int, epochs: int
) -> None:
    """Few bags are repeated."""
    batches: list[np.ndarray] = []
    while len(rows) and len(batches) * epochs < _FEWEST_STEPS:
        batches += load.batches(rows, random)
    for step, chosen in enumerate(batches):
        progress = (epoch + (step + 0.5) / len(batches)) / epochs
        trainer.step(load.bags[chosen], load.positives[chosen], load.known[chosen], progress)


class AttentionCandidate(Candidate):
    """Costs three passes and, if it is kept and one load leaves bags out, one more for each epoch."""

    def __init__(self, run: Run) -> None:
        self._run, counts, seed = run, run.counts, run.settings.random_state
        # A load has no fewer bags than the sample, so large bags give up instances to fit.
        size = max(_bags_in_a_load(run), len(run.sample))
        drawn = run.labelled.fold(
            lambda block: HashSample.of(block, seed, size + 1), HashSample.merge, 16 * size
        )
        self._loads = 1 if len(drawn) <= size else -(-counts.labelled_rows // size)
        units = _units(run, len(drawn) if self._loads == 1 else counts.labelled_rows)
        self._nbytes = nbytes = 4 * units * (run.labelled.width + len(counts.varying))
        copies = max(_FOLDS, min(self._loads, _LOADS_AT_ONCE))
        run.workers.limits.require(
            f"The attention view on {run.labelled.width:,} features",
            "Leave it out of views, or raise the limit.",
            driver=(2 * copies + 8) * nbytes, worker=2 * (_FOLDS + 1) * nbytes, result=copies * nbytes,
        )  # fmt: skip
        x = run.scaler(run.sample.x).instances
        centre = np.zeros(x.shape[1]) if _is_sparse(run) else x.mean(axis=0, dtype=np.float64)
        spread = np.sqrt(squared_lengths(x if _is_sparse(run) else x - centre).mean() / x.shape[1])
        log_odds = np.log(counts.positives[counts.varying] / counts.negatives[counts.varying])
        self._recipe = _Recipe(run.scaler, centre, 1 / (spread or 1), counts.varying, units, log_odds, seed)
        self._head = AttentionHead(run.scaler, {}, counts.varying, counts.means)
        with run.workers.phase("attention", "Training an attention network without the held-out bags"):
            self.held_out = self._head.of_logits(self._try(drawn.first(size)))

    @property
    def scoring_costs(self) -> Costs:
        return self._head.costs(self._run.shape)

    def _try(self, first: HashSample) -> np.ndarray:
        """The sample's held-out logits. The networks that gave them join the head."""
        run, folds = self._run, self._run.folds
        self._most_instances = first.within(_load_bytes(run) / run.data.instance_bytes, len(first), 1)[1]
        fetched = run.data.fetch_bags(first, labelled=True, most_instances=self._most_instances)
        self._first, training_rows = self._recipe.load(fetched), _training_rows(run, fetched)
        del fetched
        self._train_on_the_first(training_rows)
        scaler, networks, units = self._head.scaler, list(self._head.networks.values()), self._recipe.units

        def scored(blocks: Iterator[Block]) -> Iterator[Block]:
            for block in blocks:
                own = folds.masks(block, len(networks))[1].argmax(axis=1)
                for fold, network in enumerate(networks):
                    for piece in block.where(own == fold).pieces(units):
                        yield piece.with_x(network.logits(scaler(piece.x)))

        return run.gather(run.sampled.through(scored), len(self._head.varying)).x

    def _train_on_the_first(self, training_rows: list[np.ndarray]) -> None:
        tasks = list(enumerate(training_rows, len(self._head.networks)))
        for network in self._run.workers.map(partial(self._recipe.trained, self._first), tasks, self._nbytes):
            self._add(network)

    def _train_on_all_loads(self) -> None:
        run, recipe, count = self._run, self._recipe, self._loads
        groups = [range(first, first + _LOADS_AT_ONCE) for first in range(0, count, _LOADS_AT_ONCE)]
        turns, most = groups * _EPOCHS, self._most_instances
        network = recipe.start(generator(recipe.seed, len(self._head.networks)))
        data = run.labelled.map(lambda block: block.with_x(thinned(block.x, most)))
        with data.parted(
            [partial(_in_load, recipe.seed, count, number) for number in range(count)]
        ) as on_loads:
            for turn, loads in enumerate(turns):
                run.workers.progress(f"Training an attention network, step {turn + 1} of {len(turns)}")
                copies = on_loads(partial(recipe.improved, network, turn, len(turns), loads))
                network = Network.mean(copies) if copies else network
        self._add(network)

    def _add(self, network: Network) -> None:
        networks = self._head.networks
        networks[str(len(networks))] = network.for_unscaled(self._recipe.centre, self._recipe.factor)

    def train(self) -> list[HeadFit]:
        with self._run.workers.phase("attention", "Training an attention network on all bags"):
            if self._loads == 1:
                self._train_on_the_first([np.arange(len(self._first.bags))])
            else:
                self._train_on_all_loads()
        return [HeadFit(self._head, self.held_out)] * len(self._run.grid)


def _in_load(seed: int, count: int, number: int, block: Block) -> Block:
    return block.where(mix(priorities(block.keys, seed)) % np.uint64(count) == number)


def _is_sparse(run: Run) -> bool:
    return run.data.form.sparse


def _training_rows(run: Run, load: Sample) -> list[np.ndarray]:
    """For each fold of the sample, the rows that train. One will do if most of each label is unsampled."""
    folds = run.folds
    sampled = np.isin(folds.units(load), folds.by_key[1])
    others = ~sampled & (not run.subjects.reach_past_the_sample)
    sides = np.hstack([load.positives > 0, load.negatives > 0])
    totals = sides.sum(axis=0)
    count = (
        1
        if np.all((2 * sides[others].sum(axis=0) >= totals) | (totals < _FOLDS)) and others.any()
        else _FOLDS
    )
    trains, ever_trains = folds.masks(load, count)[0], folds.masks(load, _FOLDS)[0].any(axis=1)
    return [np.flatnonzero((others & ever_trains) | (sampled & trains[:, fold])) for fold in range(count)]


def _units(run: Run, bags: int) -> int:
    wanted = min(_UNITS_PER_FEATURE * run.labelled.width, bags // _BAGS_PER_UNIT)
    return int(np.clip(wanted // HEADS * HEADS, _FEWEST_UNITS, _MOST_UNITS))


def _load_bytes(run: Run) -> float:
    """Fetching a load holds it three times over."""
    limits = run.workers.limits
    return min(_LOAD_BYTES, limits.driver / 8, limits.worker / 4, limits.result / 2)


def _bags_in_a_load(run: Run) -> int:
    """Whole ones, with their labels."""
    instances = run.counts.bag_size * run.data.instance_bytes
    return int(min(_LOAD_BAGS, _load_bytes(run) / (instances + 24 * len(run.labelled.labels))))


def _cost(run: Run) -> float:
    """The trial's work, shared among the sampled bags. A step sees half of the instances, and twice."""
    counts = run.counts
    bags = min(_bags_in_a_load(run), counts.labelled_rows)
    per_bag = _units(run, bags) * (counts.bag_size * run.labelled.width + 3 * len(counts.varying))
    return _EPOCHS * per_bag * max(bags / len(run.chosen), _FOLDS - 1)


def _suits(run: Run) -> bool:
    """Learned features beat fixed ones on wide, dense instances, given many more bags than the sample."""
    bags = min(_bags_in_a_load(run), run.counts.labelled_rows)
    encoder = run.data.encoder  # one-hot categories are wide too, but there trees do better
    width = max(encoder.schema.widths) if encoder and not encoder.is_plain else run.labelled.width
    return not _is_sparse(run) and width >= _NARROW and bags > 2 * SAMPLED_BAGS


ATTENTION = ViewSpec(AttentionCandidate, _cost, _suits, params=("scaling",))
