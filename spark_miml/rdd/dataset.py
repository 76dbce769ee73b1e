"""`core`'s Dataset on an RDD.

A lost executor recomputes its blocks from the user's DataFrame, which may have changed. So receipts
travel with the blocks, and every pass must add them up to what the first one saw.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from pyspark import RDD, StorageLevel

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset, R, apply_steps
from spark_miml.errors import InputError
from spark_miml.rdd.workers import SparkWorkers, collect

# Blocks are read whole and in sequence, which the operating system's cache serves as fast as the heap
# would, without crowding out the results.
STORAGE = StorageLevel.DISK_ONLY
_FAN_IN = 8
_BYTES_PER_TASK = 64 * 2**20


class Receipt(NamedTuple):
    rows: int = 0
    checksum: int = 0

    def plus(self, other: Receipt) -> Receipt:
        return Receipt(self.rows + other.rows, (self.checksum + other.checksum) % 2**64)


class _Sorter:
    """Passes a partition's blocks on, and keeps its receipts."""

    def __init__(self, items: Iterable[Block | Receipt]) -> None:
        self.receipt, self._items = Receipt(), items

    def blocks(self) -> Iterator[Block]:
        for item in self._items:
            if isinstance(item, Receipt):
                self.receipt = self.receipt.plus(item)
            else:
                yield item


@dataclass(frozen=True)
class Source:
    rdd: RDD[Any]  # cached
    unpack: Callable[[Iterable[Any]], Iterator[Block | Receipt]]
    receipt: Receipt
    nbytes: float


@dataclass(frozen=True)
class SparkDataset(Dataset):
    source: Source
    workers: SparkWorkers

    def _partitions(self) -> RDD[Any]:
        """Few large partitions: every task costs time, and every task's sum must be merged."""
        cores = self.workers.parallelism
        tasks = cores * int(min(4, max(1, self.source.nbytes / cores // _BYTES_PER_TASK)))
        rdd = self.source.rdd
        return rdd.coalesce(tasks) if rdd.getNumPartitions() > tasks else rdd

    def reduce(
        self, function: Callable[[Iterator[Block]], R | None], merge: Callable[[R, R], R], nbytes: float = 0
    ) -> R:
        def join(left: tuple[Receipt, Any], right: tuple[Receipt, Any]) -> tuple[Receipt, Any]:
            sums = [each for each in (left[1], right[1]) if each is not None]
            return left[0].plus(right[0]), functools.reduce(merge, sums) if sums else None

        with self.workers.shipped((self.source.unpack, self.steps, function)) as load:

            def run(items: Iterable[Any]) -> Iterator[tuple[Receipt, Any]]:
                unpack, steps, over = load()
                sorter = _Sorter(unpack(items))
                result = over(apply_steps(steps, sorter.blocks()))
                yield sorter.receipt, result

            sums = _merged(self._partitions().mapPartitions(run), join, self.workers.results_per_job(nbytes))
            receipt, result = functools.reduce(join, collect(sums))
        if receipt != self.source.receipt:
            raise InputError(
                f"The training data changed while it was read ({self.source.receipt.rows:,} rows at first, "
                f"{receipt.rows:,} other rows later). Save or checkpoint the DataFrame, then train on that."
            )
        return result

    @contextmanager
    def cached(self) -> Iterator[Self]:
        with self.workers.shipped((self.source.unpack, self.steps)) as load:

            def run(items: Iterable[Any]) -> Iterator[Block | Receipt]:
                unpack, steps = load()
                sorter = _Sorter(unpack(items))
                yield from apply_steps(steps, sorter.blocks())
                yield sorter.receipt

            with persisted(self._partitions().mapPartitions(run)) as rdd:
                yield replace(self, source=replace(self.source, rdd=rdd, unpack=iter), steps=())


@contextmanager
def persisted(rdd: RDD[Any]) -> Iterator[RDD[Any]]:
    try:
        yield rdd.persist(STORAGE)
    finally:
        rdd.unpersist()


def _merged(sums: RDD[Any], join: Callable[[Any, Any], Any], most: int) -> RDD[Any]:
    """Join sums on the executors until at most `most` are left for the driver."""
    if sums.getNumPartitions() <= most:
        return sums
    count = max(most, -(-sums.getNumPartitions() // _FAN_IN))
    keyed = sums.mapPartitionsWithIndex(lambda index, items: ((index % count, item) for item in items))
    shuffled = keyed.partitionBy(count, int).values()
    return _merged(shuffled.mapPartitions(lambda items: [functools.reduce(join, items)]), join, most)
