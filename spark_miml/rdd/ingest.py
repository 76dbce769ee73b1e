"""From a DataFrame to cached, checked blocks."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame

from spark_miml.core.data.bags import slices_within, wrong_width
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import log
from spark_miml.errors import InputError
from spark_miml.rdd.dataset import Receipt, Source, SparkDataset, persisted
from spark_miml.rdd.packing import Faults, Packed, pack
from spark_miml.rdd.progress import keeping_description
from spark_miml.rdd.workers import SparkWorkers, collect

_WORTH_SPREADING = 2**18  # bytes


@dataclass(frozen=True)
class _Count:
    """The usable rows of one width, in one partition or several."""

    receipt: Receipt = field(default_factory=Receipt)
    nbytes: int = 0
    labels: frozenset[Any] = frozenset()
    groups: frozenset[str] = frozenset()
    example: str = ""

    def plus(self, other: _Count) -> _Count:
        return _Count(
            self.receipt.plus(other.receipt),
            self.nbytes + other.nbytes,
            self.labels | other.labels,
            self.groups | other.groups,
            self.example or other.example,
        )


def _items(rows: Iterable[Any]) -> Iterator[Packed | Faults]:
    return (pickle.loads(row[0]) for row in rows)


def _census(rows: Iterable[Any]) -> Iterator[tuple[dict[int, _Count], Faults]]:
    counts: dict[int, _Count] = {}
    faults = Faults(0, "")
    for item in _items(rows):
        if isinstance(item, Faults):
            faults = Faults(faults.count + item.count, faults.first or item.first)
        else:
            labels, groups = frozenset(item.used_labels()), frozenset(item.used_groups())
            count = _Count(item.receipt(), item.nbytes, labels, groups, item.example)
            counts[item.width] = counts.get(item.width, _Count()).plus(count)
    yield counts, faults


@contextmanager
def training_data(
    df: DataFrame, bags: bool, skip_invalid: bool, declared_labels: Sequence[Any] = ()
) -> Iterator[SparkDataset]:
    """Read `df` once, check it and cache it; everything is released on exit.

    Its columns are `id` (string), `x`, and perhaps `labels`, `unknown` and `group` (string). The width
    that most rows have is the right one.
    """
    spark = df.sparkSession
    workers = SparkWorkers(spark)
    with ExitStack() as stack:
        stack.enter_context(keeping_description(spark))
        with workers.phase("read", "Reading and checking the data"):
            packer = functools.partial(pack, bags=bags, stop_at_fault=not skip_invalid)
            rdd = stack.enter_context(persisted(df.mapInArrow(lambda it: packer(it), "item binary").rdd))
            partitions = collect(rdd.mapPartitions(_census))
        width, total, skipped = _verdict(partitions, skip_invalid)

        largest = max(counts[width].nbytes for counts, _ in partitions if width in counts)
        cores = workers.parallelism
        if total.nbytes > _WORTH_SPREADING and largest > 1.3 * total.nbytes / cores:
            rdd = stack.enter_context(persisted(_spread(rdd, cores)))

        labels, groups = sorted(total.labels | set(declared_labels)), sorted(total.groups)
        unpack = functools.partial(
            _unpack, width, *({name: i for i, name in enumerate(n)} for n in (labels, groups))
        )
        yield SparkDataset(
            Source(rdd, unpack, total.receipt, total.nbytes), workers, width, labels, groups, skipped
        )


def _verdict(
    partitions: list[tuple[dict[int, _Count], Faults]], skip_invalid: bool
) -> tuple[int, _Count, int]:
    """The width, its rows, and how many others are skipped."""
    by_width: dict[int, _Count] = {}
    for counts, _ in partitions:
        for width, count in counts.items():
            by_width[width] = by_width.get(width, _Count()).plus(count)
    faults = [each for _, each in partitions if each.count]
    if not by_width:
        raise InputError(faults[0].first if faults else "There are no rows to train on.")
    width = max(by_width, key=lambda w: (by_width[w].receipt.rows, w))
    for other in sorted(by_width.keys() - {width}):
        count = by_width[other]
        faults.append(Faults(count.receipt.rows, f"{count.example} {wrong_width(other, width)}."))
    skipped = sum(each.count for each in faults)
    if faults and not skip_invalid:
        raise InputError(faults[0].first)
    if faults:
        log.warning("Skipped %d invalid rows. The first: %s", skipped, faults[0].first)
    return width, by_width[width], skipped


def _unpack(
    width: int, labels: dict[Any, int], groups: dict[str, int], rows: Iterable[Any]
) -> Iterator[Block | Receipt]:
    for item in _items(rows):
        if isinstance(item, Packed) and item.width == width:
            yield item.receipt()
            yield from item.blocks(labels, groups)


def _spread(rdd: RDD[Any], cores: int) -> RDD[Any]:
    """Deal the rows out evenly, so that input in one partition uses every core."""

    def deal(index: int, rows: Iterable[Any]) -> Iterator[tuple[int, tuple[bytes]]]:
        for item in _items(rows):
            if isinstance(item, Packed):
                count = len(item.keys)
                for piece in slices_within(np.ones(count), max(count / cores + 1e-9, min(count, 16))):
                    index += 1
                    yield index % cores, (pickle.dumps(item[piece], 5),)

    return rdd.mapPartitionsWithIndex(deal).partitionBy(cores, int).values()
