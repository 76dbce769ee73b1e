"""From a DataFrame to cached, checked blocks."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from spark_miml.core.data.bags import wrong_width
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import log
from spark_miml.core.data.schema import Schema
from spark_miml.errors import InputError
from spark_miml.io.spark.frames import is_connect
from spark_miml.io.spark.pickles import ITEM
from spark_miml.rdd.progress import phase
from spark_miml.rdd.training.connect import ConnectWorkers
from spark_miml.rdd.training.dataset import CachedInput, RowChecksum, SparkDataset
from spark_miml.rdd.training.packing import Faults, Packed, pack
from spark_miml.rdd.training.workers import ClassicWorkers

_WORTH_SPREADING = 2**18  # bytes


@dataclass(frozen=True)
class _Tally:
    """The usable rows of one width, in one partition or several."""

    checksum: RowChecksum = field(default_factory=RowChecksum)
    nbytes: int = 0
    labels: frozenset[Any] = frozenset()
    groups: frozenset[str] = frozenset()
    example: str = ""

    def plus(self, other: _Tally) -> _Tally:
        return _Tally(
            self.checksum.plus(other.checksum),
            self.nbytes + other.nbytes,
            self.labels | other.labels,
            self.groups | other.groups,
            self.example or other.example,
        )


def _tally_partition(items: Iterable[Packed | Faults]) -> Iterator[tuple[dict[int, _Tally], Faults]]:
    counts: dict[int, _Tally] = {}
    faults = Faults(0, "")
    for item in items:
        if isinstance(item, Faults):
            faults = Faults(faults.count + item.count, faults.first or item.first)
        else:
            labels, groups = frozenset(item.used_labels()), frozenset(item.used_groups())
            count = _Tally(item.checksum(), item.nbytes, labels, groups, item.example)
            counts[item.width] = counts.get(item.width, _Tally()).plus(count)
    yield counts, faults


@contextmanager
def training_data(
    df: DataFrame,
    bags: bool,
    skip_invalid: bool,
    declared_labels: Sequence[Any] = (),
    schema: Schema | None = None,
) -> Iterator[SparkDataset]:
    """Read `df` once, check it and cache it; everything is released on exit.

    Its columns are `id` (string), `x`, and perhaps `labels`, `unknown`, `group` (string), `weight` and
    `subject`. The width that most rows have is the right one. With a `schema`,
    `x` is as `EventColumn` reads it. In place of labels there may be `targets`: a struct with a double for
    each of the `declared_labels`, and then whether the row had just as many.
    """
    spark = df.sparkSession
    workers = ConnectWorkers(spark) if is_connect(spark) else ClassicWorkers(spark)
    with ExitStack() as stack:
        stack.enter_context(phase(spark, "Training"))
        with workers.phase("read", "Reading and checking the data"):
            packer = functools.partial(pack, bags=bags, schema=schema, stop_at_fault=not skip_invalid)
            packed = workers.unpickled(df.mapInArrow(lambda batches: packer(batches), ITEM))
            partitions = stack.enter_context(packed.persisted())
            tallies = partitions.map(_tally_partition).collect()
        width, total, skipped = _choose_width(tallies, skip_invalid)

        # Input that lies in too few partitions is spread, so that it uses every core.
        largest = max(counts[width].nbytes for counts, _ in tallies if width in counts)
        count, cores = len(tallies), workers.cores_for(total.nbytes)
        if total.nbytes > _WORTH_SPREADING and largest > 1.3 * total.nbytes / cores:
            spread = partitions.map(functools.partial(_split, cores)).deal(cores)
            partitions, count = stack.enter_context(spread.persisted()), cores

        labels, groups = sorted(total.labels | set(declared_labels)), sorted(total.groups)
        labels = list(declared_labels) if "targets" in df.columns else labels
        label_columns, group_numbers = (
            {name: i for i, name in enumerate(names)} for names in (labels, groups)
        )
        unpack = functools.partial(_unpack, width, label_columns, group_numbers)
        source = CachedInput(partitions, count, unpack, total.checksum, total.nbytes)
        yield SparkDataset(source, workers, width, labels, groups, skipped, schema=schema)


def _choose_width(
    tallies: list[tuple[dict[int, _Tally], Faults]], skip_invalid: bool
) -> tuple[int, _Tally, int]:
    """The width, its rows, and how many others are skipped."""
    by_width: dict[int, _Tally] = {}
    for counts, _ in tallies:
        for width, count in counts.items():
            by_width[width] = by_width.get(width, _Tally()).plus(count)
    faults = [found for _, found in tallies if found.count]
    if not by_width:
        raise InputError(faults[0].first if faults else "There are no rows to train on.")
    width = max(by_width, key=lambda w: (by_width[w].checksum.rows, w))
    for other in sorted(by_width.keys() - {width}):
        count = by_width[other]
        faults.append(Faults(count.checksum.rows, f"{count.example} {wrong_width(other, width)}."))
    skipped = sum(found.count for found in faults)
    if faults and not skip_invalid:
        raise InputError(faults[0].first)
    if faults:
        log.warning("Skipped %d invalid rows. The first: %s", skipped, faults[0].first)
    return width, by_width[width], skipped


def _unpack(
    width: int, labels: dict[Any, int], groups: dict[str, int], items: Iterable[Packed | Faults]
) -> Iterator[Block | RowChecksum]:
    for item in items:
        if isinstance(item, Packed) and item.width == width:
            yield item.checksum()
            yield from item.blocks(labels, groups)


def _split(cores: int, items: Iterable[Packed | Faults]) -> Iterator[tuple[int, Packed]]:
    """A piece of each item for each core.

    A row's contents choose its core, and not its position: after a loss, Spark computes the same rows again
    in any order (SPARK-23243), and each must go where it went before.
    """
    for item in items:
        if isinstance(item, Packed):
            shares = item.keys % np.uint64(cores)
            for core in np.unique(shares):
                yield int(core), item[np.flatnonzero(shares == core)]
