"""What training asks of its host, and the answer for one process. `rdd` answers for a cluster."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.data.blocks import BLOCK_BYTES, Block, row_bytes
from spark_miml.core.data.hashing import content_keys
from spark_miml.errors import InputError

log = logging.getLogger("spark_miml")

T = TypeVar("T")
R = TypeVar("R")
Step = Callable[[Iterator[Block]], Iterator[Block]]


def machine_memory() -> float:
    """Bytes of memory in this machine or container."""
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes, default=8 * 2**30)


@dataclass(frozen=True)
class Limits:
    """Bytes that the driver's Python, one worker's Python and one job's result may take."""

    driver: float = field(default_factory=machine_memory)
    worker: float = np.inf
    result: float = np.inf

    def shortage(self, driver: float = 0, worker: float = 0, result: float = 0) -> str | None:
        """What would not fit, in words."""
        for need, have, where in (
            (driver, self.driver, "of the driver's memory"),
            (worker, self.worker, "in each worker (spark.executor.pyspark.memory)"),
            (result, self.result, "in one result (spark.driver.maxResultSize and spark.driver.memory)"),
        ):
            if need > have:
                return f"about {need / 2**20:,.0f} MB {where}, and the limit is {have / 2**20:,.0f} MB"
        return None

    def require(self, what: str, advice: str, **needs: float) -> None:
        if shortage := self.shortage(**needs):
            raise InputError(f"{what} would need {shortage}. {advice}")


class Workers:
    """Runs independent tasks, and tells the user what is going on."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self.seconds: dict[str, float] = {}
        self._reported = 0.0

    def map(self, function: Callable[[T], R], tasks: Sequence[T], nbytes: float = 0) -> Iterator[R]:
        """Results in the order of `tasks`. Tasks are small: large inputs ride in `function`.

        `nbytes` is the size of one result; only a bounded batch of them is fetched at a time.
        """
        return map(function, tasks)

    def describe(self, text: str) -> None:
        """Name the work that follows, wherever the host shows such names."""

    def report(self, text: str) -> None:
        self.describe(text)
        self._reported = time.perf_counter()
        log.info(text)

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

    @staticmethod
    def of(x: Any, y: np.ndarray | None = None, labels: Sequence[Any] = ()) -> Dataset:
        """Bags or vectors in this process."""
        keys = content_keys(x)
        y = np.zeros((len(keys), 0), np.int8) if y is None else y
        whole = Block(x, keys, y, np.zeros(len(keys), np.int64))
        blocks = [whole[rows] for rows in slices_within(row_bytes(x), BLOCK_BYTES)]
        return Dataset(blocks, Workers(), x.width if isinstance(x, Bags) else x.shape[1], labels)

    def through(self, step: Step) -> Self:
        """These blocks as `step` changes them, computed anew within each pass."""
        return replace(self, steps=(*self.steps, step))

    def reduce(
        self, function: Callable[[Iterator[Block]], R | None], merge: Callable[[R, R], R], nbytes: float = 0
    ) -> R:
        """One pass: `function` sums up a share of the blocks (None for none), and `merge` joins two sums.

        `nbytes` is the size of one sum. `merge` may change its arguments.
        """
        result = function(apply_steps(self.steps, iter(self.source)))
        assert result is not None
        return result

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
        yield replace(self, source=list(apply_steps(self.steps, iter(self.source))), steps=())


def apply_steps(steps: Sequence[Step], blocks: Iterator[Block]) -> Iterator[Block]:
    for step in steps:
        blocks = step(blocks)
    return blocks


def add_all(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    """The merge for a tuple of plain sums."""
    return tuple(a + b for a, b in zip(left, right, strict=True))
