"""The `attention` view: features of the instances that are learned, with the labels, by a small network.

The driver trains it on one *load* at a time: as many bags as its memory allows, in the order of their hashes.
The trial takes the first load, without the sampled bags and their subjects, and so gives held-out scores.
If the view is kept, another network is trained on all loads, and the head averages them all.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import warn
from spark_miml.core.data.sampling import HashSample, Sample, shuffled_order
from spark_miml.core.data.scaling import Scaler, squared_lengths
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.core.flow.candidates import Candidate, HeadFit, ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import BagShape, Batch, Costs
from spark_miml.core.numerics.losses import score_of_logit
from spark_miml.core.state import saved
from spark_miml.core.views.network import HEADS, Network, Trainer

_LOAD_BYTES, _LOAD_BAGS = 2**29, 2**15
_MOST_LOADS = 16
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

    def __getitem__(self, rows: np.ndarray) -> _Load:
        return _Load(self.bags[rows], self.positives[rows], self.known[rows])

    def batches(self, random: np.random.Generator) -> list[np.ndarray]:
        order = random.permutation(len(self.bags))
        costs = np.maximum(self.bags.sizes[order] / _BATCH_INSTANCES, 1 / _BATCH_BAGS)
        return [order[rows] for rows in slices_within(costs, 1)]


class AttentionCandidate(Candidate):
    """Costs three passes and, if it is kept and one load leaves bags out, one more for each epoch."""

    def __init__(self, run: Run) -> None:
        self._run, counts = run, run.counts
        self._loads = _loads(run)
        self._units = _units(run, sum(map(len, self._loads)))
        nbytes = 4 * self._units * (run.labelled.width + len(counts.varying))
        run.workers.limits.require(
            f"The attention view on {run.labelled.width:,} features",
            "Leave it out of views, or raise the limit.",
            driver=(2 * _FOLDS + 8) * nbytes, worker=2 * (_FOLDS + 1) * nbytes,
        )  # fmt: skip
        x = run.scaler(run.sample.x).instances
        self._centre = np.zeros(x.shape[1]) if _is_sparse(run) else x.mean(axis=0, dtype=np.float64)
        variance = squared_lengths(x if _is_sparse(run) else x - self._centre).mean() / x.shape[1]
        self._factor = 1 / (np.sqrt(variance) or 1)
        self._head = AttentionHead(run.scaler, {}, counts.varying, counts.means)
        with run.workers.phase("attention", "Training an attention network without the held-out bags"):
            self.held_out = self._head.of_logits(self._try())

    @property
    def scoring_costs(self) -> Costs:
        return self._head.costs(self._run.shape)

    def _try(self) -> np.ndarray:
        """The sample's held-out logits. The networks that gave them join the head."""
        run, folds = self._run, self._run.folds
        fetched = self._fetch(self._loads[0])
        self._first, training_rows = self._load(fetched), _training_rows(run, fetched)
        del fetched
        for rows in training_rows:
            self._add_network([self._first[rows]] * _EPOCHS)
        scaler, networks, units = self._head.scaler, list(self._head.networks.values()), self._units

        def scored(blocks: Iterator[Block]) -> Iterator[Block]:
            for block in blocks:
                own = folds.masks(block, len(networks))[1].argmax(axis=1)
                for fold, network in enumerate(networks):
                    for piece in block.where(own == fold).pieces(units):
                        yield piece.with_x(network.logits(scaler(piece.x)))

        return run.gather(run.sampled.through(scored), len(self._head.varying)).x

    def _fetch(self, chosen: HashSample) -> Sample:
        surveyed = self._run.data
        most = chosen.within(_load_bytes(self._run) / surveyed.instance_bytes, len(chosen), 1)[1]
        return surveyed.fetch_bags(chosen, labelled=True, most_instances=most)

    def _load(self, fetched: Sample) -> _Load:
        parts = []
        for rows in slices_within(fetched.x.sizes, _BATCH_INSTANCES):
            bags = fetched.x[rows]
            # In an order of their own, so that the user's order does not decide which instances a step sees.
            x = self._head.scaler(Bags(bags.instances[shuffled_order(bags)], bags.offsets)).instances
            x = (x if bags.is_sparse else x - self._centre) * self._factor
            parts.append(Bags(x.astype(np.float32), bags.offsets))
        unit, varying = _BATCH_BAGS * fetched.weights.mean(), self._head.varying
        weights = (
            (values[:, varying] / unit).astype(np.float32) for values in (fetched.positives, fetched.known)
        )
        return _Load(Bags.concat(parts), *weights)

    def _add_network(self, epochs: Iterable[_Load], count: int = _EPOCHS) -> None:
        """Trains on each of `count` loads in turn. A small one is repeated."""
        run, networks = self._run, self._head.networks
        random = np.random.default_rng([run.settings.random_state % 2**64, len(networks)])
        counts, varying = run.counts, self._head.varying
        log_odds = np.log(counts.positives[varying] / counts.negatives[varying])
        trainer = Trainer(Network.start(len(self._centre), self._units, log_odds, random), random)
        for epoch, load in enumerate(epochs):
            run.workers.progress(f"Training an attention network, epoch {epoch + 1} of {count}")
            batches: list[np.ndarray] = []
            while len(load.bags) and len(batches) * count < _FEWEST_STEPS:
                batches += load.batches(random)
            for step, rows in enumerate(batches):
                batch, progress = load[rows], (epoch + (step + 0.5) / len(batches)) / count
                trainer.step(batch.bags, batch.positives, batch.known, progress)
        networks[str(len(networks))] = trainer.network.for_unscaled(self._centre, self._factor)

    def train(self) -> list[HeadFit]:
        loads, count = self._loads, max(_EPOCHS, len(self._loads))
        if len(loads) == _MOST_LOADS and (seen := sum(map(len, loads))) < self._run.counts.labelled_rows:
            warn(f"The attention view is fitted on {seen:,} of the bags, which is the most that it takes.")

        def epochs() -> Iterator[_Load]:
            for epoch in range(count):
                at = epoch % len(loads)
                yield self._load(self._fetch(loads[at])) if at else self._first

        with self._run.workers.phase("attention", "Training an attention network on all bags"):
            self._add_network(epochs(), count)
        return [HeadFit(self._head, self.held_out)] * len(self._run.grid)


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


def _loads(run: Run) -> list[HashSample]:
    """One pass. A load has no fewer bags than the sample, so large bags give up instances to fit."""
    size, seed = max(_bags_in_a_load(run), len(run.sample)), run.settings.random_state
    most = size * _MOST_LOADS
    bags = run.labelled.fold(lambda block: HashSample.of(block, seed, most), HashSample.merge, 16 * most)
    return [
        replace(bags, priorities=bags.priorities[rows], sizes=bags.sizes[rows])
        for rows in slices_within(np.ones(len(bags)), size)
    ]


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
