"""`core`'s Dataset on the executors.

A lost executor recomputes its blocks from the user's DataFrame, which may have changed. So checksums of the
rows travel with the blocks, and in every pass they must add up to what the first one saw.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset, OnParts, R, apply_steps
from spark_miml.errors import InputError
from spark_miml.rdd.training.workers import Partitions, SparkWorkers

_FAN_IN = 8


class RowChecksum(NamedTuple):
    """The number of some rows and the sum of their hashes, whatever their order."""

    rows: int = 0
    checksum: int = 0

    def plus(self, other: RowChecksum) -> RowChecksum:
        return RowChecksum(self.rows + other.rows, (self.checksum + other.checksum) % 2**64)


class _ChecksumFilter:
    """Passes a partition's blocks on, and adds up the checksums that lie between them."""

    def __init__(self, items: Iterable[Block | RowChecksum]) -> None:
        self.checksum, self._items = RowChecksum(), items

    def blocks(self) -> Iterator[Block]:
        for item in self._items:
            if isinstance(item, RowChecksum):
                self.checksum = self.checksum.plus(item)
            else:
                yield item


@dataclass(frozen=True)
class CachedInput:
    partitions: Partitions
    count: int  # of partitions
    unpack: Callable[[Iterable[Any]], Iterator[Block | RowChecksum]]
    checksum: RowChecksum
    nbytes: float


@dataclass(frozen=True)
class SparkDataset(Dataset):
    source: CachedInput
    workers: SparkWorkers

    def reduce(
        self, function: Callable[[Iterator[Block]], R | None], merge: Callable[[R, R], R], nbytes: float = 0
    ) -> R:
        def join(parts: Iterable[tuple[RowChecksum, Any]]) -> tuple[RowChecksum, Any]:
            checksum, total = RowChecksum(), None
            for rows, part in parts:
                checksum = checksum.plus(rows)
                if part is not None:
                    total = part if total is None else merge(total, part)
            return checksum, total

        with self.workers.shipped((self.source.unpack, self.steps, function)) as load:

            def run(items: Iterable[Any]) -> Iterator[tuple[RowChecksum, Any]]:
                unpack, steps, over = load()
                rows = _ChecksumFilter(unpack(items))
                result = over(apply_steps(steps, rows.blocks()))
                yield rows.checksum, result

            partitions, count = self._tasks()
            sums, most = partitions.map(run), self.workers.results_per_job(nbytes)
            while count > most:  # join sums on the executors until the driver can take them all
                count = max(most, -(-count // _FAN_IN))
                sums = sums.shuffle(count).map(lambda parts: [join(parts)])
            with self.workers.fetching(count * nbytes):
                checksum, result = join(sums.collect())
        self._check(checksum)
        return result

    @contextmanager
    def parted(self, parts: Sequence[Callable[[Block], Block]]) -> Iterator[OnParts]:
        with self.workers.shipped((self.source.unpack, self.steps, parts)) as load:

            def divide(items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
                unpack, steps, takers = load()
                rows = _ChecksumFilter(unpack(items))
                for block in apply_steps(steps, rows.blocks()):
                    for number, take in enumerate(takers):
                        if len(part := take(block)):
                            yield number, (number, part)
                yield 0, (0, rows.checksum)

            with self._tasks()[0].map(divide).deal(len(parts)).persisted() as dealt:
                yield partial(self._on_parts, dealt)

    def _on_parts(self, dealt: Partitions, function: Callable[[int, Iterator[Block]], Any]) -> list[Any]:
        with self.workers.shipped(function) as load:

            def run(items: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, RowChecksum, Any]]:
                for number, own in groupby(items, itemgetter(0)):  # a partition has one number, or no items
                    rows = _ChecksumFilter(map(itemgetter(1), own))
                    result = load()(number, rows.blocks())
                    if number == 0:  # the checksums lie here, also if `function` reads nothing
                        deque(rows.blocks(), maxlen=0)
                    yield number, rows.checksum, result

            found = sorted(dealt.map(run).collect(), key=itemgetter(0))
        self._check(found[0][1])
        return [result for _, _, result in found if result is not None]

    def _check(self, checksum: RowChecksum) -> None:
        if checksum != self.source.checksum:
            raise InputError(
                f"The training data changed while it was read ({self.source.checksum.rows:,} rows at first, "
                f"{checksum.rows:,} other rows later). Save or checkpoint the DataFrame, then train on that."
            )

    @contextmanager
    def cached(self) -> Iterator[Self]:
        with self.workers.shipped((self.source.unpack, self.steps)) as load:

            def run(items: Iterable[Any]) -> Iterator[Block | RowChecksum]:
                unpack, steps = load()
                rows = _ChecksumFilter(unpack(items))
                yield from apply_steps(steps, rows.blocks())
                yield rows.checksum

            partitions, count = self._tasks()
            with partitions.map(run).persisted() as kept:
                source = replace(self.source, partitions=kept, count=count, unpack=iter)
                yield replace(self, source=source, steps=())

    def _tasks(self) -> tuple[Partitions, int]:
        source, tasks = self.source, self.workers.tasks_for(self.source.nbytes)
        if source.count > tasks:
            return source.partitions.coalesce(tasks), tasks
        return source.partitions, source.count
