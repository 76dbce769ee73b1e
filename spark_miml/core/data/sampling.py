"""Samples of distinct objects: those with the lowest seeded tickets, wherever they lie."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import Block, dense, row_bytes, stack
from spark_miml.core.data.dataset import Dataset, Step
from spark_miml.core.data.hashing import order_keys, tickets

SAMPLE_BYTES = 64 * 2**20  # an automatic sample's values; every worker gets a copy


@dataclass(frozen=True)
class Lottery:
    """The lowest `size` distinct tickets seen, ascending, and the bytes of their objects."""

    seed: int
    size: int
    tickets: np.ndarray
    nbytes: np.ndarray

    @staticmethod
    def of(block: Block, seed: int, size: int) -> Lottery:
        return Lottery._lowest(seed, size, tickets(block.keys, seed), row_bytes(block.x))

    @staticmethod
    def _lowest(seed: int, size: int, drawn: np.ndarray, nbytes: np.ndarray) -> Lottery:
        distinct, first = np.unique(drawn, return_index=True)
        return Lottery(seed, size, distinct[:size], nbytes[first[:size]])

    def __len__(self) -> int:
        return len(self.tickets)

    def merge(self, other: Lottery) -> Lottery:
        drawn = np.concatenate([self.tickets, other.tickets])
        return Lottery._lowest(self.seed, self.size, drawn, np.concatenate([self.nbytes, other.nbytes]))

    def first(self, count: int) -> Lottery:
        return Lottery(self.seed, count, self.tickets[:count], self.nbytes[:count])

    def affordable(self, budget: float = SAMPLE_BYTES) -> int:
        """How many of the first objects fit the budget. The largest goes free: it displaces no others."""
        paid = np.cumsum(self.nbytes) - np.maximum.accumulate(self.nbytes)
        return int(np.searchsorted(paid, budget, side="right"))


@dataclass(frozen=True)
class Sample:
    """Distinct objects in ticket order. Copies of an object are counted, and their labels added up."""

    x: Any
    tickets: np.ndarray
    copies: np.ndarray
    positives: np.ndarray  # n × labels: the copies to which the label applies
    known: np.ndarray  # n × labels: the copies for which it is known

    def __len__(self) -> int:
        return len(self.tickets)

    @staticmethod
    def of(block: Block, seed: int) -> Sample:
        counts = [np.ones(len(block)), block.y > 0, block.y != 0]
        x = block.x
        if isinstance(x, np.ndarray) and np.count_nonzero(x) < x.size * 2 / 3:
            x = sparse.csr_array(x)  # as `row_bytes` assumes
        return Sample(x, tickets(block.keys, seed), *(count.astype(np.int32) for count in counts))

    @staticmethod
    def join(parts: Sequence[Sample]) -> Sample:
        x = stack([part.x for part in parts])
        drawn = np.concatenate([part.tickets for part in parts])
        # Copies of a bag may list their instances in different orders: always keep the same one.
        order = np.lexsort((order_keys(x), drawn)) if isinstance(x, Bags) else np.argsort(drawn)
        distinct, starts = np.unique(drawn[order], return_index=True)
        adder = sparse.csr_array((np.ones(len(order), np.int32), order, np.append(starts, len(order))))
        counts = [
            adder @ np.concatenate([getattr(part, name) for part in parts])
            for name in ("copies", "positives", "known")
        ]
        return Sample(x[order[starts]], distinct, *counts)


def draw(data: Dataset, lottery: Lottery, labelled: bool, step: Step = iter) -> Sample:
    """One pass that fetches the lottery's objects; with `labelled`, their labelled copies and labels.

    `step` changes the chosen objects on the workers. The lottery's bytes are those of its results.
    """
    seed, last = lottery.seed, lottery.tickets[-1]

    def winners(blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            won = block[np.flatnonzero(tickets(block.keys, seed) <= last)]
            won = won.labelled() if labelled else replace(won, y=won.y[:, :0])
            if len(won):
                yield won

    def gather(blocks: Iterator[Block]) -> Sample | None:
        parts: list[Sample] = []
        for block in step(winners(blocks)):
            parts.append(Sample.of(block, seed))
            if sum(map(len, parts)) > 2 * size:  # data with many copies must not pile up
                parts = [Sample.join(parts)]
        return Sample.join(parts) if parts else None

    size = len(lottery)
    nbytes = lottery.nbytes.sum() + (8 * size * len(data.labels) if labelled else 0)
    advice = "Raise the limit." if labelled else "Lower sampleSize or numMedoids, or raise the limit."
    data.workers.limits.require(
        f"A sample of {size:,} rows", advice, driver=3 * nbytes, worker=3 * nbytes, result=nbytes
    )
    with data.workers.phase("sample", f"Sampling {size:,} {'labelled ' if labelled else ''}rows"):
        return data.reduce(gather, lambda a, b: Sample.join([a, b]), nbytes)


def draw_labelled(data: Dataset, lottery: Lottery) -> Sample:
    """The labelled sample, as large as its bytes allow."""
    return draw(data, lottery.first(lottery.affordable()), labelled=True)


def draw_features(data: Dataset, lottery: Lottery, step: Step, width: int) -> Sample:
    """The labelled sample as `width` features a bag. Bags stay on the workers, so their size is no limit."""
    lottery = replace(lottery, nbytes=np.full(len(lottery), 8 * width))
    sample = draw(data, lottery.first(lottery.affordable()), labelled=True, step=step)
    return replace(sample, x=dense(sample.x))
