"""Samples that do not depend on the order or the partitions of the data.

Each bag's contents are hashed to a priority, and the sample is the distinct bags with the lowest
priorities (bottom-k sampling). Copies of a bag share a priority, so they become one weighted row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix
from spark_miml.core.data.blocks import Block, stack
from spark_miml.core.data.dataset import Dataset, Workers
from spark_miml.core.data.hashing import content_keys, mix, order_keys, priorities, run_sums

SAMPLE_BYTES = 64 * 2**20  # of an automatic sample's values; every worker gets a copy


@dataclass(frozen=True)
class HashSample:
    """Which bags a sample holds: the lowest `capacity` priorities, ascending, and those bags' sizes."""

    seed: int
    capacity: int
    priorities: np.ndarray
    sizes: np.ndarray
    factors: np.ndarray | None = None  # on the weights, where some bags were likelier to be drawn than others

    @staticmethod
    def of(block: Block, seed: int, capacity: int) -> HashSample:
        return HashSample._lowest(seed, capacity, priorities(block.keys, seed), block.x.sizes)

    @staticmethod
    def _lowest(seed: int, capacity: int, seen: np.ndarray, sizes: np.ndarray) -> HashSample:
        distinct, first = np.unique(seen, return_index=True)
        return HashSample(seed, capacity, distinct[:capacity], sizes[first[:capacity]])

    def __len__(self) -> int:
        return len(self.priorities)

    def merge(self, other: HashSample) -> HashSample:
        seen, sizes = np.append(self.priorities, other.priorities), np.append(self.sizes, other.sizes)
        return HashSample._lowest(self.seed, self.capacity, seen, sizes)

    def first(self, count: int) -> HashSample:
        factors = None if self.factors is None else self.factors[:count]
        return HashSample(self.seed, count, self.priorities[:count], self.sizes[:count], factors)

    def without_factors(self) -> HashSample:
        """For bags whose weights have them already."""
        return replace(self, factors=None)

    def reweighted(self, factors: np.ndarray) -> HashSample:
        """With each bag's weight times its factor, and without the bags whose factor is 0."""
        kept, factors = factors > 0, factors if self.factors is None else factors * self.factors
        return HashSample(self.seed, self.capacity, self.priorities[kept], self.sizes[kept], factors[kept])

    def instances(self, most_per_bag: float = np.inf) -> int:
        return int(np.minimum(self.sizes, most_per_bag).sum())

    def within(self, instances: float, fewest_bags: int, fewest_per_bag: int) -> tuple[HashSample, int]:
        """The sample, and the most instances of each bag, that keep to a budget of instances.

        Large bags give up instances before the sample gives up bags. The two floors win over the budget.
        """
        limits = np.unique(np.geomspace(1, 2**30, 400).round().astype(int))
        most = max([fewest_per_bag, *(int(each) for each in limits if self.instances(each) <= instances)])
        count = np.searchsorted(np.cumsum(np.minimum(self.sizes, most)), instances, side="right")
        return self.first(max(int(count), fewest_bags)), most

    def select(self, data: Dataset) -> Dataset:
        """The sampled bags, with all their copies."""
        seed, wanted = self.seed, self.priorities
        factors = np.ones(len(self)) if self.factors is None else self.factors

        def selected(block: Block) -> Block:
            weights = block.weights * look_up(wanted, factors, priorities(block.keys, seed), 0.0)
            return replace(block, weights=weights).where(weights > 0)

        return data.map(selected)


@dataclass(frozen=True)
class Sample:
    """Distinct bags on the driver, by ascending priority. Copies' weights and labels are added up."""

    x: Any  # Bags, or a matrix with a row for each bag
    keys: np.ndarray
    groups: np.ndarray  # where copies disagree, the lowest
    subjects: np.ndarray  # as in a block, but never None; where copies disagree, the highest
    times: np.ndarray  # the bags' cut-offs; 0 where they have none
    weights: np.ndarray
    # Bags × targets, summed over the copies by weight: the targets above 0, the size of those below 0, and 1
    # for each known one. For a label, those are the weights of the copies that have it, lack it, and know it.
    positives: np.ndarray
    negatives: np.ndarray
    known: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def with_x(self, x: Any) -> Sample:
        return replace(self, x=x)

    def __getitem__(self, rows: slice | np.ndarray) -> Sample:
        return Sample(*(value[rows] for value in vars(self).values()))

    def reweighted(self, factors: np.ndarray) -> Sample:
        """As `HashSample.reweighted`."""
        by_label = {
            name: getattr(self, name) * factors[:, None] for name in ("positives", "negatives", "known")
        }
        return replace(self, weights=self.weights * factors, **by_label)[np.flatnonzero(factors)]

    def as_dataset(self) -> Dataset:
        """The sampled bags with their weights, for passes on the driver."""
        block = Block(self.x, self.keys, np.zeros((len(self), 0), np.int8), self.groups, self.weights)
        return Dataset([block], Workers(), self.x.width)

    def labelled_dataset(self, workers: Workers) -> Dataset:
        """The same with labels."""
        whole = Block(self.x, self.keys, self.signs, self.groups, self.weights)
        whole = replace(whole, subjects=self.subjects, times=self.times)
        return Dataset([whole], workers, self.x.width, range(self.known.shape[1]))

    @property
    def shares(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @property
    def targets(self) -> np.ndarray:
        """Each entry's mean over the copies, which for a label runs from -1 to 1; 0 where unknown."""
        return (self.positives - self.negatives) / np.where(self.known > 0, self.known, 1)

    @property
    def means(self) -> np.ndarray:
        """Each target's, over its known entries."""
        return (self.positives - self.negatives).sum(axis=0) / np.maximum(self.known.sum(axis=0), 1e-300)

    @property
    def signs(self) -> np.ndarray:
        """As a block's `y`. Where a bag's copies differ on a label, the greater weight decides."""
        return np.sign(self.targets).astype(np.int8)

    @staticmethod
    def of(block: Block) -> Sample:
        w = block.weights[:, None]
        subjects = np.zeros(len(block), np.uint64) if block.subjects is None else block.subjects
        times, y = np.zeros(len(block)) if block.times is None else block.times, block.targets
        sums = w * np.maximum(y, 0), w * np.maximum(-y, 0), w * block.known
        return Sample(block.x, block.keys, block.groups, subjects, times, block.weights, *sums)

    @staticmethod
    def join(parts: Sequence[Sample], seed: int) -> Sample:
        x, keys, groups, subjects, times, *counts = (
            stack([getattr(part, name) for part in parts]) for name in vars(parts[0])
        )
        order = np.argsort(priorities(keys, seed), kind="stable")
        starts = np.flatnonzero(np.append(True, np.diff(keys[order]) != 0))
        if isinstance(x, Bags) and len(starts) < len(keys):
            # Copies of a bag may list their instances in different orders: always keep the same one.
            order = np.lexsort((order_keys(x), priorities(keys, seed)))
        adder = sparse.csr_array((np.ones(len(order)), order, np.append(starts, len(order))))
        first, groups = order[starts], np.minimum.reduceat(groups[order], starts)
        subjects = np.maximum.reduceat(subjects[order], starts)
        return Sample(
            x[first], keys[first], groups, subjects, times[first], *(adder @ count for count in counts)
        )


def gathered(seed: int, count: int, blocks: Iterator[Block]) -> Sample | None:
    """Blocks of about `count` distinct rows, as one sample."""
    parts: list[Sample] = []
    for block in blocks:
        parts.append(Sample.of(block))
        if sum(map(len, parts)) > 2 * count:  # data with many copies must not pile up
            parts = [Sample.join(parts, seed)]
    return Sample.join(parts, seed) if parts else None


def fetch(data: Dataset, seed: int, count: int, nbytes: float, advice: str = "Raise the limit.") -> Sample:
    """One pass that brings all of `data` to the driver: `count` distinct rows, of `nbytes` in all."""
    data.workers.limits.require(
        f"A sample of {count:,} rows", advice, driver=3 * nbytes, worker=3 * nbytes, result=nbytes
    )
    return data.reduce(partial(gathered, seed, count), lambda a, b: Sample.join([a, b], seed), nbytes)


def random_singles(bags: Bags, count: int, seed: int) -> Bags:
    """Up to `count` distinct instances, drawn by their contents, each as a bag of its own."""
    rows = np.unique(priorities(content_keys(bags.instances), seed), return_index=True)[1][:count]
    return bags.regrouped(rows, np.ones(len(rows), np.int64), bags.owners[rows])


def random_instances(bags: Bags, count: int, seed: int) -> Matrix:
    return random_singles(bags, count, seed).instances


def without_labels(block: Block) -> Block:
    return replace(block, y=block.y[:, :0])


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, otherwise: Any) -> np.ndarray:
    """The value of each wanted key among the ascending `keys`."""
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], otherwise)


def shuffled_order(bags: Bags) -> np.ndarray:
    """The instances' positions, shuffled within each bag by their contents and not by their order."""
    keys, owners = content_keys(bags.instances), bags.owners
    order = np.lexsort((keys, owners))
    keys, places = keys[order], np.arange(len(keys))
    # Equal instances are numbered, or a bag's many blank ones would all stay together.
    new = np.append(True, (np.diff(keys) != 0) | (np.diff(owners) != 0))
    repeats = (places - np.maximum.accumulate(places * new)).astype(np.uint64)
    return order[np.lexsort((mix(mix(keys + repeats) ^ run_sums(keys, bags.offsets)[owners]), owners))]


def thinned(bags: Bags, most: int) -> Bags:
    """Each bag cut to a random `most` of its instances."""
    if bags.sizes.max() <= most:
        return bags
    owners, places = bags.owners, np.arange(bags.offsets[-1])
    order = np.where(bags.sizes[owners] > most, shuffled_order(bags), places)  # a small bag stays as it is
    return bags.regrouped(order[places - bags.offsets[owners] < most], np.minimum(bags.sizes, most))
