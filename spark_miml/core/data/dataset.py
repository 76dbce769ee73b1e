"""What training asks of its host, and the answer for one process. `rdd` answers for a cluster."""

from __future__ import annotations

import functools
import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from spark_miml.core.data.bags import Bags, offsets_of, slices_within
from spark_miml.core.data.blocks import BLOCK_BYTES, Block
from spark_miml.core.data.hashing import subject_keys
from spark_miml.core.data.raw import RawBags, cutoffs_of, keyed
from spark_miml.core.data.schema import Schema
from spark_miml.errors import REWORDING, InputError

log = logging.getLogger("spark_miml")

T = TypeVar("T")
R = TypeVar("R")
Step = Callable[[Iterator[Block]], Iterator[Block]]
# One pass that gives a function each part's number and all its blocks, in one task. The results come in the
# order of the parts, without None.
OnParts = Callable[[Callable[[int, Iterator[Block]], Any]], list[Any]]


def machine_memory() -> float:
    """Bytes of memory in this machine or container."""
    sizes = [psutil.virtual_memory().total]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # psutil does not see a container's limit
        with suppress(ValueError, OSError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes)


class LimitError(InputError):
    """Work that would not fit a limit. An automatic choice may go on without that work."""


@dataclass(frozen=True)
class Limits:
    """Bytes that the driver's Python, one worker's Python and one job's result may take."""

    driver: float = field(default_factory=machine_memory)
    worker: float = np.inf
    result: float = np.inf

    def shortage(self, driver: float = 0, worker: float = 0, result: float = 0) -> str | None:
        """What would not fit, in words."""
        for need, have, where in (
            (
                driver,
                self.driver,
                "of the driver's memory (on YARN and Kubernetes, spark.driver.memoryOverhead)",
            ),
            (worker, self.worker, "in each worker (spark.executor.memoryOverhead or .pyspark.memory)"),
            (result, self.result, "in one result (spark.driver.maxResultSize and spark.driver.memory)"),
        ):
            if need > have:
                return f"about {need / 2**20:,.0f} MB {where}, and the limit is {have / 2**20:,.0f} MB"
        return None

    def require(self, what: str, advice: str, **needs: float) -> None:
        if shortage := self.shortage(**needs):
            raise LimitError(f"{what} would need {shortage}. {advice}")


class Workers:
    """Runs independent tasks, and tells the user what is going on."""

    def __init__(self, limits: Limits | None = None, threads: int = 1) -> None:
        self.limits, self.threads = limits or Limits(), threads
        self.seconds: dict[str, float] = {}
        self._reported = 0.0

    def map(self, function: Callable[[T], R], tasks: Sequence[T], nbytes: float = 0) -> Iterator[R]:
        """Results in the order of `tasks`. Tasks are small: large inputs ride in `function`.

        `nbytes` is the size of one result; only a bounded batch of them is fetched at a time.
        """
        if self.threads == 1 or len(tasks) < 2:
            return map(function, tasks)
        # Our threads take the cores, so BLAS must not start more.
        with threadpool_limits(1), ThreadPoolExecutor(self.threads) as pool:
            return iter(list(pool.map(function, tasks)))

    def side_by_side(self, functions: Sequence[Callable[[], R]]) -> list[R]:
        """Calls independent functions that start passes of their own. A cluster runs several at a time."""
        return [function() for function in functions]

    def describe(self, text: str) -> None:
        """Name the work that follows, wherever the host shows such names."""

    def report(self, text: str) -> None:
        self.describe(text)
        self._reported = time.perf_counter()
        log.info(text, extra={"phase": True})

    def progress(self, text: str) -> None:
        """`report`, for news that may come many times a second."""
        if time.perf_counter() - self._reported > 2:
            self.report(text)
        else:
            self.describe(text)

    @contextmanager
    def phase(self, name: str, text: str) -> Iterator[None]:
        """Report `text`, and add the time spent inside to `seconds[name]`."""
        self.report(text)
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start


@dataclass(frozen=True)
class Dataset:
    """Checked blocks, wherever they live. A pass sees them in no particular order."""

    source: Any
    workers: Workers
    width: int
    labels: Sequence[Any] = ()  # sorted; the columns of each block's `y`
    groups: Sequence[str] = ()  # the user's own groups, if any
    skipped: int = 0
    steps: tuple[Step, ...] = ()
    medoid_distances: bool = False  # the rows are vectors of distances to medoids, made by BagKMedoids
    schema: Schema | None = None  # where the blocks hold the raw bags of an event table

    @staticmethod
    def of(
        bags: Bags | Iterable[Bags],
        y: np.ndarray | None = None,
        labels: Sequence[Any] = (),
        weights: np.ndarray | None = None,
        workers: Workers | None = None,
        subjects: np.ndarray | None = None,
    ) -> Dataset:
        """Bags in this process, whole or in consecutive pieces. Those of weight 0 are left out."""
        workers, pieces = workers or Workers(), [bags] if isinstance(bags, Bags) else list(bags)
        starts = offsets_of([len(piece) for piece in pieces])
        y = np.zeros((starts[-1], 0), np.int8) if y is None else y
        weights = np.ones(starts[-1]) if weights is None else weights
        blocks = []
        for (piece, keys), start in zip(workers.map(keyed, pieces), starts, strict=False):
            rows = slice(start, start + len(piece))
            whole = Block(piece, keys, y[rows], np.zeros(len(piece), np.int64), weights[rows])
            whole = replace(
                whole, subjects=None if subjects is None else subjects[rows], times=cutoffs_of(piece)
            )
            if isinstance(piece, RawBags):
                whole = replace(whole, ids=subject_keys(range(rows.start, rows.stop)))
            whole = whole.where(whole.weights > 0)
            nbytes = 8 * (whole.x.stored_values + 1)
            blocks += [
                whole[rows]
                for rows in slices_within(nbytes, min(BLOCK_BYTES, nbytes.sum() / workers.threads))
            ]
        return Dataset(blocks, workers, pieces[0].width, labels)

    def through(self, step: Step) -> Self:
        """These blocks as `step` changes them, computed anew within each pass."""
        return replace(self, steps=(*self.steps, step))

    def map(self, function: Callable[[Block], Block]) -> Self:
        """`through`, for a step that changes one block at a time. Blocks that come out empty are dropped."""
        return self.through(lambda blocks: filter(len, map(function, blocks)))

    def reduce(
        self, function: Callable[[Iterator[Block]], R | None], merge: Callable[[R, R], R], nbytes: float = 0
    ) -> R:
        """One pass: `function` sums up a share of the blocks (None for none), and `merge` joins two sums.

        `nbytes` is the size of one sum. `merge` may change its arguments.
        """
        count = self.workers.threads
        sums = self.workers.map(
            lambda share: function(apply_steps(self.steps, self._blocks(self.source[share::count]))),
            range(count),
        )
        return functools.reduce(merge, [each for each in sums if each is not None])

    @contextmanager
    def parted(self, parts: Sequence[Callable[[Block], Block]]) -> Iterator[OnParts]:
        """Each of `parts` takes its rows from every block, once for all the passes inside."""
        with self.cached() as data:

            def on_parts(function: Callable[[int, Iterator[Block]], Any]) -> list[Any]:
                found = (
                    function(number, filter(len, map(part, self._blocks(data.source))))
                    for number, part in enumerate(parts)
                )
                return [each for each in found if each is not None]

            yield on_parts

    @staticmethod
    def _blocks(items: Iterable[Block | Callable[[], list[Block]]]) -> Iterator[Block]:
        for item in items:
            yield from [item] if isinstance(item, Block) else item()

    def fold(self, function: Callable[[Block], R], merge: Callable[[R, R], R], nbytes: float = 0) -> R:
        """`reduce`, for a sum that is cheap to take block by block."""

        def over(blocks: Iterator[Block]) -> R | None:
            total = None
            for block in blocks:
                total = function(block) if total is None else merge(total, function(block))
            return total

        return self.reduce(over, merge, nbytes)

    @contextmanager
    def cached(self) -> Iterator[Self]:
        """These blocks, computed once for all the passes inside."""
        room = self.workers.limits.driver / 3

        def compute(item: Any) -> list[Block]:
            return list(apply_steps(self.steps, self._blocks([item])))

        def keep(item: Any) -> list[Any]:
            nonlocal room
            if room <= 0:  # what memory cannot hold is computed again in each pass
                return [functools.partial(compute, item)]
            blocks = compute(item)
            room -= sum(block.nbytes for block in blocks)
            return blocks

        yield replace(self, source=list(chain.from_iterable(self.workers.map(keep, self.source))), steps=())


def apply_steps(steps: Sequence[Step], blocks: Iterator[Block]) -> Iterator[Block]:
    for step in steps:
        blocks = step(blocks)
    return blocks


def warn(text: str) -> None:
    """Tell the user that a result is weaker than it could be, and which setting decides that."""
    warnings.warn(REWORDING.get()(text), stacklevel=3)


def add_all(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    """The merge for a tuple of plain sums."""
    return tuple(a + b for a, b in zip(left, right, strict=True))
