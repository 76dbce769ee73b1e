"""Runs `core`'s tasks on the executors of classic Spark, as RDD jobs. connect.py does so over Connect."""

from __future__ import annotations

import functools
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from pyspark import StorageLevel, cloudpickle
from pyspark.sql import DataFrame, SparkSession
from threadpoolctl import threadpool_limits

from spark_miml.core.data.dataset import R, T, Workers
from spark_miml.io.spark.pickles import item_of
from spark_miml.rdd.failures import input_error_in
from spark_miml.rdd.progress import describe_jobs
from spark_miml.rdd.training.limits import MB, memory_limits, most_cores, size_in_bytes

if TYPE_CHECKING:
    from pyspark import RDD  # a Connect-only client has none

# Blocks are read whole and in sequence, which the operating system's cache serves as fast as the heap
# would, without crowding out the results.
STORAGE = StorageLevel.DISK_ONLY
_FETCH_BYTES = 128 * MB  # of results in one job, unless a single one is larger
_LARGE_FETCH_BYTES = 32 * MB
_MOST_THREADS = 4  # of the driver, that start jobs side by side
_BYTES_PER_THREAD = 2048 * MB  # of its memory
_BYTES_PER_TASK = 64 * MB
_BYTES_PER_NEW_CORE = 16 * MB  # less work than this is done before an executor has started

PartitionFunction = Callable[[Iterator[Any]], Iterable[Any]]


class Partitions(Protocol):
    """Python objects on the executors: the few lazy operations of an RDD that training needs."""

    def map(self, function: PartitionFunction) -> Partitions:
        """Apply `function` to each partition's objects."""

    def coalesce(self, count: int) -> Partitions: ...

    def shuffle(self, count: int) -> Partitions:
        """Send the objects to `count` partitions in turn. Only for objects whose order is always the same."""

    def deal(self, count: int) -> Partitions:
        """Each object is a pair: a number below `count`, and what goes to the partition of that number."""

    def persisted(self) -> AbstractContextManager[Partitions]: ...

    def collect(self) -> list[Any]: ...


@dataclass(frozen=True)
class RddPartitions:
    rdd: RDD[Any]
    in_rows: bool = False  # each object is a row that holds its pickle, and is cached as that

    def map(self, function: PartitionFunction) -> Partitions:
        return RddPartitions(self._objects().mapPartitions(lambda items: function(iter(items))))

    def coalesce(self, count: int) -> Partitions:
        return replace(self, rdd=self.rdd.coalesce(count))

    def shuffle(self, count: int) -> Partitions:
        keyed = self._objects().mapPartitionsWithIndex(lambda index, items: enumerate(items, index))
        return RddPartitions(keyed).deal(count)

    def deal(self, count: int) -> Partitions:
        return RddPartitions(self._objects().partitionBy(count, int).values())

    @contextmanager
    def persisted(self) -> Iterator[Partitions]:
        self.rdd.persist(STORAGE)
        try:
            yield self
        finally:
            self.rdd.unpersist()

    def collect(self) -> list[Any]:
        return collect(self._objects())

    def _objects(self) -> RDD[Any]:
        return self.rdd.map(item_of) if self.in_rows else self.rdd


class SparkWorkers(Workers):
    """Shares work among the executors. A subclass says how to reach them."""

    inline_bytes: int  # up to which a value rides in the task itself

    def __init__(self, spark: SparkSession, conf: dict[str, str], driver_heap: float | None) -> None:
        self.spark, self._most_cores = spark, most_cores(conf)
        super().__init__(memory_limits(conf, functools.partial(size_in_bytes, spark), driver_heap))
        self._large_fetch = threading.Lock()

    @property
    def parallelism(self) -> int:
        """The cores that are there now."""
        raise NotImplementedError

    def unpickled(self, df: DataFrame) -> Partitions:
        """The objects whose pickles are the one column of `df`."""
        raise NotImplementedError

    def distributed(self, shares: Sequence[Any]) -> Partitions:
        """A partition for each of these small objects."""
        raise NotImplementedError

    def shipped(self, value: T) -> AbstractContextManager[Callable[[], T]]:
        """A small function that gives `value` on an executor."""
        data = cloudpickle.dumps(value)
        if len(data) <= self.inline_bytes:
            return nullcontext(lambda: pickle.loads(data))
        return self._sent_ahead(data)

    def _sent_ahead(self, data: bytes) -> AbstractContextManager[Callable[[], Any]]:
        """`shipped`, for a large value."""
        raise NotImplementedError

    def describe(self, text: str) -> None:
        describe_jobs(self.spark, text)

    def cores_for(self, nbytes: float) -> int:
        """Dynamic allocation adds executors only while tasks wait, so large data asks for more cores."""
        return max(self.parallelism, min(self._most_cores, int(nbytes // _BYTES_PER_NEW_CORE)))

    def tasks_for(self, nbytes: float) -> int:
        """Few large tasks: every task costs time, and every task's sum must be merged."""
        cores = self.cores_for(nbytes)
        return cores * int(min(4, max(1, nbytes / cores // _BYTES_PER_TASK)))

    def results_per_job(self, nbytes: float) -> int:
        return max(1, int(min(self.limits.result, _FETCH_BYTES) // max(nbytes, 1)))

    def fetching(self, nbytes: float) -> AbstractContextManager[Any]:
        """Around a job whose results are so large. The driver's heap has room for one large job at a time."""
        return self._large_fetch if nbytes > _LARGE_FETCH_BYTES else nullcontext()

    def map(self, function: Callable[[T], R], tasks: Sequence[T], nbytes: float = 0) -> Iterator[R]:
        size = self.results_per_job(nbytes)
        with self.shipped(function) as load:
            for start in range(0, len(tasks), size):
                numbered = list(enumerate(tasks[start : start + size]))
                # A Spark task has a fixed cost, so each core gets one, with its share of our tasks.
                count = min(max(self.parallelism, self._most_cores), len(numbered))
                shares = self.distributed([numbered[i::count] for i in range(count)])
                results = dict(shares.map(functools.partial(_run_tasks, load)).collect())
                yield from (results.pop(i) for i in range(len(numbered)))


class ClassicWorkers(SparkWorkers):
    inline_bytes = 2**19

    def __init__(self, spark: SparkSession) -> None:
        context: Any = spark.sparkContext
        heap = context._jvm.java.lang.Runtime.getRuntime().maxMemory()
        super().__init__(spark, dict(context.getConf().getAll()), heap)

    @property
    def parallelism(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    def unpickled(self, df: DataFrame) -> Partitions:
        return RddPartitions(df.rdd, in_rows=True)

    def distributed(self, shares: Sequence[Any]) -> Partitions:
        return RddPartitions(self.spark.sparkContext.parallelize(shares, len(shares)))

    def side_by_side(self, functions: Sequence[Callable[[], R]]) -> list[R]:
        count = min(len(functions), _MOST_THREADS, int(self.limits.driver // _BYTES_PER_THREAD))
        if count < 2:
            return super().side_by_side(functions)
        context: Any = self.spark.sparkContext
        properties = context._jsc.sc().getLocalProperties().clone()  # the caller's job group and pool

        def in_a_thread(function: Callable[[], R]) -> R:
            context._jsc.sc().setLocalProperties(properties.clone())
            return function()

        # Our threads take the driver's cores, so BLAS must not start more.
        with threadpool_limits(1), ThreadPoolExecutor(count) as pool:
            return list(pool.map(in_a_thread, functions))

    @contextmanager
    def _sent_ahead(self, data: bytes) -> Iterator[Callable[[], Any]]:
        broadcast = self.spark.sparkContext.broadcast(data)
        try:
            yield lambda: pickle.loads(broadcast.value)
        finally:
            broadcast.destroy()


def _run_tasks(load: Callable[[], Callable[[T], R]], shares: Iterator[Any]) -> Iterator[tuple[int, R]]:
    function = load()
    return ((number, function(task)) for share in shares for number, task in share)


def collect(distributed: Any) -> list[Any]:
    """An RDD's or a DataFrame's rows. A worker's InputError comes out as itself."""
    try:
        return distributed.collect()
    except Exception as error:
        if ours := input_error_in(error):
            raise ours from None
        raise
