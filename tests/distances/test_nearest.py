import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from scipy import sparse

from spark_miml import InputError, local, ml
from spark_miml.core.data.bags import Bags
from spark_miml.core.distances import DISTANCES, nearest, neighbours
from tests import naive
from tests.cluster.processes import QUICK, SPARK_HOME, connect_server, run


def tied_bags(count, seed):
    """Whole numbers on a line, so that distances are exact and many are equal."""
    random = np.random.default_rng(seed)
    return [random.integers(0, 6, (size, 1)).astype(float) for size in random.integers(1, 4, count)]


def full_sort(bags, others, k, distance, names=None):
    """For each bag, its k smallest (distance, name)."""
    matrix = naive.hausdorff_matrix(bags, others or bags, distance)
    names = names or range(matrix.shape[1])
    return [
        sorted((value, names[j]) for j, value in enumerate(row) if others or i != j)[:k]
        for i, row in enumerate(matrix)
    ]


def as_pairs(names, distances):
    return [list(zip(*row, strict=True)) for row in zip(distances.tolist(), names.tolist(), strict=True)]


@given(
    counts=st.tuples(st.integers(1, 20), st.integers(0, 20)),
    k=st.integers(1, 22),
    distance=st.sampled_from(DISTANCES),
    n_jobs=st.sampled_from([None, 3]),
    block=st.sampled_from([1, 6, 100]),
)
def test_local_equals_a_full_sort(counts, k, distance, n_jobs, block):
    bags, others = tied_bags(counts[0], 0), tied_bags(counts[1], 1) or None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_BLOCK_BAGS", block)
        found = local.nearest_bags(bags, others, k, distance, n_jobs)
    assert as_pairs(*found) == full_sort(bags, others, k, distance)


@given(order=st.permutations(range(12)), cut=st.integers(1, 11))
def test_ties_go_by_name_in_any_order_of_search(order, cut):
    bags, others, names = tied_bags(5, 0), tied_bags(12, 1), [f"é{7 * i % 12}" for i in range(12)]
    first, second = (
        nearest(Bags.of(bags), [(np.array(names, object)[rows], Bags.of(others)[rows])], 4, "max")
        for rows in np.split(np.array(order), [cut])
    )
    found = first.merge(second)
    assert as_pairs(found.names, found.distances) == full_sort(bags, others, 4, "max", names)


def test_sparse_bags_have_the_same_neighbours():
    bags = tied_bags(30, 2)
    found = local.nearest_bags([sparse.csr_array(bag) for bag in bags], k=3)
    assert as_pairs(*found) == full_sort(bags, None, 3, "average")


@pytest.mark.parametrize("bad", [{"k": 0}, {"k": 1.5}, {"n_jobs": 0}, {"n_jobs": "2"}, {"distance": "mean"}])
def test_a_bad_argument_is_named(bad):
    with pytest.raises(InputError, match=f"^{next(iter(bad))} must be"):
        local.nearest_bags(tied_bags(3, 0), **bad)


def frame(spark, bags, names):
    return spark.createDataFrame(list(zip(names, [bag.tolist() for bag in bags], strict=True)), ["id", "bag"])


def by_query(result, count):
    rows = sorted(result.collect(), key=lambda row: row.rank)
    assert all(row.rank == 1 + sum(each.left == row.left for each in rows[:i]) for i, row in enumerate(rows))
    return [[(row.distance, row.right) for row in rows if row.left == i] for i in range(count)]


@pytest.mark.parametrize("tile", [1000, 15], ids=["few queries", "tiles"])
def test_spark_equals_a_full_sort(spark, monkeypatch, tile):
    monkeypatch.setattr("spark_miml.rdd.nearest._TILE_BAGS", tile)
    bags, others, names = tied_bags(20, 0), tied_bags(25, 1), [f"é{i}" for i in range(25)]
    rows = [
        (name, [Vectors.sparse(1, {0: x}) for (x,) in bag]) for name, bag in zip(names, others, strict=True)
    ]
    found = ml.nearest_bags(
        frame(spark, bags, range(20)), spark.createDataFrame(rows, ["id", "bag"]), 4, "max"
    )
    assert found.dtypes == [("left", "bigint"), ("right", "string"), ("distance", "double"), ("rank", "int")]
    assert by_query(found, 20) == full_sort(bags, others, 4, "max", names)


def test_on_spark_no_bag_is_its_own_neighbour(spark, monkeypatch):
    monkeypatch.setattr("spark_miml.rdd.nearest._TILE_BAGS", 15)
    bags = tied_bags(40, 0)
    assert by_query(ml.nearest_bags(frame(spark, bags, range(40)), k=3), 40) == full_sort(
        bags, None, 3, "average"
    )


def test_spark_names_what_is_wrong(spark):
    good = frame(spark, tied_bags(2, 0), "ab").coalesce(1)
    assert ml.nearest_bags(good.limit(0)).columns == ["left", "right", "distance", "rank"]
    for ids, other, cause in [
        (F.lit("a"), None, "Several bags have the id 'a'"),
        (F.lit("a"), good, "Several bags have the id 'a'"),
        (F.lit(None).cast("string"), good, "null id"),
        (F.array("id"), good, "must be of type string or number"),
    ]:
        with pytest.raises(InputError, match=cause):
            ml.nearest_bags(good.withColumn("id", ids), other)
    with pytest.raises(InputError, match="Bag 'c' holds a NaN"):
        ml.nearest_bags(frame(spark, [np.array([[np.nan]])], "c"), good)
    with pytest.raises(Exception, match="Bag 'c' has the wrong width"):
        ml.nearest_bags(good, frame(spark, [np.ones((1, 2))], "c")).collect()


@pytest.mark.slow
@pytest.mark.skipif(not list(SPARK_HOME.glob("jars/spark-connect_*")), reason="no Connect server here")
def test_over_spark_connect(tmp_path):
    client = """if True:
        import json, sys
        from pyspark.sql import SparkSession
        from spark_miml.ml import nearest_bags
        spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
        df = spark.createDataFrame([(1, [[0.0]]), (2, [[5.0]]), (3, [[1.0]])], ["id", "bag"])
        found = nearest_bags(df, k=1), nearest_bags(df.where("id = 2"), df, k=2)
        print(json.dumps([sorted(each.collect()) for each in found]))
    """
    with connect_server(tmp_path, QUICK) as url:
        among, between = json.loads(run(sys.executable, "-c", client, url).stdout.splitlines()[-1])
    assert among == [[1, 3, 1.0, 1], [2, 3, 4.0, 1], [3, 1, 1.0, 1]]
    assert between == [[2, 2, 0.0, 1], [2, 3, 4.0, 2]]
