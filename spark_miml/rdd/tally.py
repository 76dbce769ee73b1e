"""Counts bags inside the UDF that scores them, so that the counts need no cache and no second pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Accumulator, AccumulatorParam, SparkContext

from spark_miml.core.outputs.novelty import UNUSUAL
from spark_miml.io.arrow import to_numpy

_EXAMPLES = 3


@dataclass(frozen=True)
class Tally:
    good: int = 0
    bad: int = 0
    bad_ids: list[str] = field(default_factory=list)  # the first few, in sorted order
    unusual: Counter[str | None] = field(default_factory=Counter)  # by the feature that moved most

    @staticmethod
    def of(ids: pa.Array, outputs: pa.StructArray) -> Tally:
        """`outputs` has fields of a `ScoredBatch`, which are null for a bad bag."""
        is_bad = outputs.field(0).is_null()
        bad_ids = ids.filter(is_bad)
        unusual: Counter[str | None] = Counter()
        if outputs.type.get_field_index("unusual_feature") >= 0:
            is_unusual = to_numpy(pc.list_flatten(outputs.field("novelty"))) >= UNUSUAL
            unusual.update(pc.list_flatten(outputs.field("unusual_feature")).to_pylist())
            unusual[None] = int(is_unusual.sum()) - unusual.total()
        examples = sorted(bad_ids.drop_null().to_pylist())[:_EXAMPLES]
        return Tally(len(ids) - len(bad_ids), len(bad_ids), examples, unusual)

    def __add__(self, other: Tally) -> Tally:
        examples = sorted(self.bad_ids + other.bad_ids)[:_EXAMPLES]
        return Tally(self.good + other.good, self.bad + other.bad, examples, self.unusual + other.unusual)


ByPartition = dict[int, Tally]


class _Latest(AccumulatorParam[ByPartition]):
    """A partition that Spark computes again replaces its earlier tally, and so counts once."""

    def zero(self, value: ByPartition) -> ByPartition:
        return {}

    def addInPlace(self, value1: ByPartition, value2: ByPartition) -> ByPartition:
        value1.update(value2)
        return value1


TALLIES: ContextVar[Accumulator[ByPartition] | None] = ContextVar("tallies", default=None)


@contextmanager
def tallying(context: SparkContext) -> Iterator[Accumulator[ByPartition]]:
    """A `transform` that is called in this block reports to the accumulator, once an action runs it."""
    tallies: Accumulator[ByPartition] = context.accumulator({}, _Latest())
    token = TALLIES.set(tallies)
    try:
        yield tallies
    finally:
        TALLIES.reset(token)
