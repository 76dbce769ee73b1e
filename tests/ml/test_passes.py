"""The passes over a DataFrame: partitioning, bad rows, and what they leave behind."""

import os
import pickle
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.sql import functions as F

from benchmarks.synthetic import BagGenerator, generate_bags
from spark_miml import InputError
from spark_miml.core.outputs.calibration import Calibration
from spark_miml.io import read_bags
from spark_miml.ml import InstanceScaler, MIMLGlocal
from spark_miml.rdd.training.ingest import training_data
from spark_miml.rdd.training.packing import Faults, pack
from spark_miml.rdd.training.workers import ClassicWorkers
from tests.samples import SCHEMA, vectors


def assert_same_for_any_partitioning(df, estimator, layouts):
    models = [estimator.fit(layout) for layout in layouts]
    scores = [vectors(model.transform(df)) for model in models]
    for model, other in zip(models[1:], scores[1:], strict=True):
        assert model.summary.viewWeights == pytest.approx(models[0].summary.viewWeights, abs=1e-6)
        np.testing.assert_allclose(other, scores[0], rtol=0, atol=1e-6)


def with_gaps(df):
    """Shuffled rows in seven partitions, most of them empty."""
    return df.repartition(7, (F.rand(1) * 3).cast("int")).sortWithinPartitions(F.rand(2))


@pytest.mark.slow
def test_partitions_and_order_change_nothing(small):
    estimator = MIMLGlocal(numMedoids=20, rank=2, views="distances,instances")
    assert_same_for_any_partitioning(small, estimator, [small.coalesce(1), with_gaps(small)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "params"),
    [
        (
            "scene/scene.arff",
            {"views": "distances", "numMedoids": 100, "sampleSize": 1000, "distanceMeasure": "max"},
        ),
        ("birds/birds.arff", {}),
        ("geobacter/geobacter.parquet", {"views": "distances", "rank": 100, "numMedoids": 150}),
    ],
)
def test_partitions_and_order_change_nothing_on_real_data(spark, data_dir, path, params):
    df = read_bags(spark, str(data_dir / path)).localCheckpoint()
    assert_same_for_any_partitioning(df, MIMLGlocal(**params), [df.coalesce(1), with_gaps(df)])


GOOD = [[1.0, 2.0]]


@pytest.mark.parametrize(
    ("bag", "labels", "cause"),
    [
        (None, [], "is null"),
        ([], [], "is empty"),
        ([[1.0, 2.0], None], [], "has an instance that is null"),
        ([[]], [], "has an instance that is empty"),
        ([[1.0, 2.0, 3.0], [4.0]], [], "is ragged: its instances differ in width"),
        ([[1.0, None]], [], "holds a NaN or a missing value"),
        ([[1.0, float("inf")]], [], "holds an infinite value"),
        (GOOD, ["a", None], "has a null or NaN among its labels"),
    ],
)
def test_a_bad_bag_gives_one_error_with_its_name(bag, labels, cause):
    rows = {"id": ["7", "1", "2"], "x": [bag, GOOD, GOOD], "labels": [labels, ["a"], []]}
    items = [
        pickle.loads(each[0][0].as_py())
        for each in pack([pa.RecordBatch.from_pydict(rows)], True, None, False)
    ]
    assert [item.first for item in items if isinstance(item, Faults)] == [f"Bag '7' {cause}."]


def test_the_width_of_most_bags_is_the_right_one(spark):
    df = spark.createDataFrame([(7, [[1.0, 2.0, 3.0]], []), (1, GOOD, ["a"]), (2, GOOD, [])], SCHEMA)
    with pytest.raises(InputError, match=r"^Bag '7' has the wrong width: 3 features where 2 are expected\.$"):
        MIMLGlocal().fit(df)


def test_no_rows_and_no_id(spark):
    with pytest.raises(InputError, match="no rows to train on"):
        MIMLGlocal().fit(spark.createDataFrame([], SCHEMA))
    with pytest.raises(InputError, match=r"A bag with no id .* is empty"):
        MIMLGlocal().fit(spark.createDataFrame([(1, [], [])], SCHEMA).drop("id"))


def columns(df):
    return df.select(F.col("id").cast("string"), F.col("bag").alias("x"), "labels")


def test_one_partition_is_spread_over_the_cores_and_sums_merge_on_the_executors(spark):
    generator = BagGenerator()
    with training_data(columns(generate_bags(spark, 1500, generator, 1)), True, False) as data:
        shares = data.reduce(lambda blocks: [sum(map(len, blocks))], lambda a, b: a + b)
        merged_by = data.reduce(
            lambda blocks: [] if list(blocks) else None, lambda a, b: [os.getpid()], 2**40
        )
        total = data.fold(lambda block: block.x.instances.sum(axis=0), lambda a, b: a + b)
    assert (len(shares), sum(shares)) == (2, 1500)
    assert min(shares) > 700
    assert merged_by != [os.getpid()]
    np.testing.assert_allclose(total, generator.take(1500)[0].instances.sum(axis=0))


def test_data_that_changes_between_passes_is_refused(small):
    noisy = F.udf(
        lambda: [[float(np.random.default_rng().random())]], "array<array<double>>"
    ).asNondeterministic()
    with training_data(columns(small.withColumn("bag", noisy())), True, False) as data:
        assert data.fold(len, lambda a, b: a + b) == 120
        data.source.partitions.rdd.unpersist(blocking=True)  # as when an executor is lost
        with pytest.raises(InputError, match="changed while it was read"):
            data.fold(len, lambda a, b: a + b)


def test_a_partition_that_is_computed_again_in_another_order_holds_the_same_rows(spark):
    """Spark keeps the partitions that were not lost, so each row must go where it went the first time."""

    def keys_by_partition(df):
        with training_data(columns(df), True, False) as data:
            return data.reduce(
                lambda blocks: [{k for b in blocks for k in b.keys.tolist()}], lambda a, b: a + b
            )

    df = generate_bags(spark, 600, BagGenerator(), 1)
    first = keys_by_partition(df)
    assert len(first) == 2
    assert keys_by_partition(df.sortWithinPartitions(F.rand(0))) == first


@pytest.mark.slow
def test_a_lost_partition_that_comes_back_in_another_order_gives_the_same_model(spark, monkeypatch):
    context, df = spark.sparkContext, generate_bags(spark, 600, BagGenerator(), 1)
    estimator, computed = MIMLGlocal(views="distances", numMedoids=8, scaling="none"), context.accumulator(0)
    expected = vectors(estimator.fit(df).transform(df))

    def in_a_new_order(batches):
        computed.add(1)
        rows = pa.Table.from_batches(batches)
        return iter(rows.take(np.random.default_rng().permutation(len(rows))).to_batches())

    @contextmanager
    def with_a_loss(*args):
        """As when an executor dies: the shuffle's files and the cached blocks are gone.

        Spark itself must remove the files. After a failed fetch it would drop the only block manager of
        the session for good, and later tests would lose their large results.
        """
        with training_data(*args) as data:
            data.fold(len, lambda a, b: a + b)
            for number, rdd in context._jsc.getPersistentRDDs().items():
                if number not in cached_before:
                    rdd.rdd().cleanShuffleDependencies(True)
                    rdd.unpersist(True)
            yield data

    cached_before = set(context._jsc.getPersistentRDDs())
    monkeypatch.setattr("spark_miml.ml.base.stage.training_data", with_a_loss)
    model = estimator.fit(df.mapInArrow(in_a_new_order, df.schema))
    assert computed.value >= 2
    assert context._jsc.sc().getExecutorMemoryStatus().size() == 1
    np.testing.assert_allclose(vectors(model.transform(df)), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("fail", [False, True])
def test_a_fit_names_its_jobs_and_leaves_nothing_behind(spark, small, monkeypatch, fail):
    context = spark.sparkContext

    def held():
        return set(context._jsc.getPersistentRDDs()), set(os.listdir(context._temp_dir))

    seen = set()

    def note_or_fail(*args):
        seen.add(context.getLocalProperty("spark.job.description"))
        if fail:
            raise MemoryError
        return Calibration(np.ones(4), np.ones(4))

    monkeypatch.setattr("spark_miml.rdd.training.workers.ClassicWorkers.inline_bytes", 0)
    monkeypatch.setattr("spark_miml.core.objectives.labels.calibrate", note_or_fail)
    before = held()
    context.setJobDescription("mine")
    try:
        MIMLGlocal(views="distances", solver="iterative", scaling="none", tol=1).fit(small)
    except MemoryError:
        assert fail
    finally:
        after = context.getLocalProperty("spark.job.description")
        context.setJobDescription(None)
    assert (seen, after) == ({"spark_miml: Calibrating the scores"}, "mine")
    assert all(now <= then for now, then in zip(held(), before, strict=True))


def test_views_run_side_by_side_in_the_callers_job_group(spark):
    context, workers, both = spark.sparkContext, ClassicWorkers(spark), threading.Barrier(2, timeout=60)
    workers.limits = replace(workers.limits, driver=2**33)

    def view(number):
        both.wait()
        return next(workers.map(lambda task: (task, TaskContext.get().getLocalProperty("mine")), [number]))

    context.setLocalProperty("mine", "group")
    try:
        assert workers.side_by_side([lambda: view(1), lambda: view(2)]) == [(1, "group"), (2, "group")]
    finally:
        context.setLocalProperty("mine", None)
    workers.limits = replace(workers.limits, driver=2**31)  # a small driver takes one at a time
    assert workers.side_by_side([threading.get_ident] * 2) == [threading.get_ident()] * 2


def test_a_scaler_can_replace_its_input(small):
    scaled = InstanceScaler(outputCol="bag", scaling="minmax").fit(small).transform(small)
    x = np.concatenate([row.bag for row in scaled.collect()])
    assert scaled.columns == small.columns
    np.testing.assert_allclose([x.min(axis=0), x.max(axis=0)], [[0] * 4, [1] * 4])
