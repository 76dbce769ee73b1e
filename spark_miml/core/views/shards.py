"""The rows of all labelled bags: whole if one task can hold them, and else in random shards that it can."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.hashing import mix, priorities
from spark_miml.core.data.sampling import Sample, gathered
from spark_miml.core.flow.run import Run
from spark_miml.core.views.tables import MakeRows, as_rows, fetch_rows, overhead

_MOST_BYTES = 2**30  # of the rows that one task trains on
_STEP_BYTES = 2**27  # of a shard that is read again in every step

# One pass that gives a function each shard with its number, and lists the results.
OnShards = Callable[[Callable[[int, Sample], Any]], list[Any]]


@dataclass(frozen=True)
class _Draw:
    """Every bag is in some shard, and one with a rare label in several. Weights undo the draw."""

    seed: int
    count: int
    chances: np.ndarray  # for each label, that a bag which has it is in a given shard

    def shard(self, number: int, always: np.ndarray, block: Block) -> Block:
        """The bags whose keys are `always` are kept even if they are not drawn, and then have weight 0."""
        chances = np.clip(((block.y > 0) * self.chances).max(axis=1), 1 / self.count, 1)
        place = mix(mix(priorities(block.keys, self.seed))) / 2.0**64
        drawn = (place - number * chances) % 1 < chances
        return replace(block, weights=block.weights * drawn / chances).where(
            drawn | np.isin(block.keys, always)
        )


class Shards:
    def __init__(self, run: Run, rows: MakeRows, bag_bytes: float, in_steps: bool = False) -> None:
        counts, limits = run.counts, run.workers.limits
        self._run, self._rows, self._data = run, rows, run.data.raw or run.labelled
        room = min(_MOST_BYTES, limits.driver / 8, limits.worker / 6, 0.8 * limits.result)
        nbytes = counts.labelled_rows * (bag_bytes + overhead(run))
        if in_steps and nbytes > room:
            room = min(room, _STEP_BYTES)
        # Half of a shard is for the bags of rare labels.
        self.count, self._nbytes = 1 if nbytes <= room else math.ceil(2 * nbytes / room), min(nbytes, room)
        self._bags = min(2 * counts.labelled_rows // self.count + len(run.labels), counts.labelled_rows)
        for_each_label = counts.labelled_weight / self.count / len(counts.means)
        chances = for_each_label / np.maximum(counts.positives, 1e-300)
        self._draw = _Draw(run.settings.random_state, self.count, chances)

    def first(self) -> Sample:
        """One pass that brings it to the driver, with the sampled bags for their held-out scores."""
        data, sampled = self._data, self._run.labels.keys
        if self.count > 1:
            data = data.map(partial(self._draw.shard, 0, sampled))
        return fetch_rows(self._run, data, self._rows, self._bags, self._nbytes)

    @contextmanager
    def dealt(self) -> Iterator[OnShards]:
        """One pass that leaves the shards with the workers."""
        seed, bags = self._draw.seed, self._bags

        def on_shard(function: Callable[[int, Sample], Any], number: int, blocks: Iterator[Block]) -> Any:
            shard = gathered(seed, bags, blocks)
            return None if shard is None else function(number, shard)

        parts = [partial(self._draw.shard, number, np.zeros(0, np.uint64)) for number in range(self.count)]
        with self._data.map(partial(as_rows, self._rows)).parted(parts) as on_parts:
            yield lambda function: on_parts(partial(on_shard, function))
