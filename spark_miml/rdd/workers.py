"""Runs `core`'s tasks on the executors."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from pyspark import cloudpickle
from pyspark.sql import SparkSession

from spark_miml.core.data.dataset import Limits, R, T, Workers
from spark_miml.rdd.failures import input_error_in
from spark_miml.rdd.progress import describe_jobs

_INLINE_BYTES = 2**19  # a larger closure is broadcast
_FETCH_BYTES = 128 * 2**20  # of results in one job, unless a single one is larger


class SparkWorkers(Workers):
    def __init__(self, spark: SparkSession) -> None:
        super().__init__(_limits(spark))
        self.spark = spark

    @property
    def parallelism(self) -> int:
        return self.spark.sparkContext.defaultParallelism  # it follows executors as they come and go

    def describe(self, text: str) -> None:
        describe_jobs(self.spark, text)

    def results_per_job(self, nbytes: float) -> int:
        return max(1, int(min(self.limits.result, _FETCH_BYTES) // max(nbytes, 1)))

    @contextmanager
    def shipped(self, value: T) -> Iterator[Callable[[], T]]:
        """A small function that gives `value` on an executor. What it holds there is released on exit."""
        pickled = cloudpickle.dumps(value)
        if len(pickled) <= _INLINE_BYTES:
            yield lambda: pickle.loads(pickled)
            return
        broadcast = self.spark.sparkContext.broadcast(pickled)
        try:
            yield lambda: pickle.loads(broadcast.value)
        finally:
            broadcast.destroy()

    def map(self, function: Callable[[T], R], tasks: Sequence[T], nbytes: float = 0) -> Iterator[R]:
        size = self.results_per_job(nbytes)
        with self.shipped(function) as load:
            for start in range(0, len(tasks), size):
                numbered = list(enumerate(tasks[start : start + size]))
                # A Python task has a fixed cost, so each core gets one, with its share dealt out in turn.
                hands = min(self.parallelism, len(numbered))
                dealt = self.spark.sparkContext.parallelize([numbered[i::hands] for i in range(hands)], hands)
                results = dict(collect(dealt.flatMap(lambda hand: _play(load(), hand))))
                yield from (results.pop(i) for i in range(len(numbered)))


def _play(function: Callable[[T], R], hand: list[tuple[int, T]]) -> Iterator[tuple[int, R]]:
    return ((i, function(task)) for i, task in hand)


def collect(distributed: Any) -> list[Any]:
    """An RDD's or a DataFrame's rows. A worker's InputError comes out as itself."""
    try:
        return distributed.collect()
    except Exception as error:
        if ours := input_error_in(error):
            raise ours from None
        raise


def _limits(spark: SparkSession) -> Limits:
    context: Any = spark.sparkContext
    conf = context._jsc.sc().conf()
    heap = context._jvm.java.lang.Runtime.getRuntime().maxMemory()
    if not context._jsc.sc().isLocal():
        heap = min(heap, conf.getSizeAsMb("spark.executor.memory", "1g") * 2**20)
    result = conf.getSizeAsBytes("spark.driver.maxResultSize", "1g") or np.inf
    worker = conf.getSizeAsMb("spark.executor.pyspark.memory", "0") * 2**20 or np.inf
    # A result is copied several times on its way through a JVM. An executor's cores share Python's cap.
    return Limits(worker=worker / conf.getInt("spark.executor.cores", 1), result=min(0.9 * result, heap / 4))
