"""The evaluator, the assembler and pairwise distances."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from spark_miml import InputError
from spark_miml.ml import BagAssembler, BagKMedoids, MIMLEvaluator, pairwise_distances
from tests import naive
from tests.samples import labelled_bags, vectors

BAGS = labelled_bags()[0]


def test_the_evaluator_on_a_worked_example(spark):
    rows = [
        ([2.0, 1.0], ["a"], ["a"], []),
        ([2.0, 1.0], ["a"], ["b", "new"], []),
        ([2.0, 1.0], ["a", "b"], ["b"], ["a"]),
        ([2.0, 1.0], ["a"], None, []),
        (None, None, ["a"], []),
    ]
    sets = ", ".join(f"{name} array<string>" for name in ("prediction", "labels", "unknownLabels"))
    df = spark.createDataFrame(rows, f"rawPrediction array<double>, {sets}")
    with pytest.raises(InputError, match="lost the names of its labels"):
        MIMLEvaluator().evaluate(df)
    evaluator = MIMLEvaluator(labels=["a", "b"])
    found = evaluator.evaluateAll(df)
    assert found["hammingLoss"] == 3 / 8
    assert found["averagePrecision"] == pytest.approx((1 + (1 / 2 + 2 / 3) / 2 + 1) / 3)
    assert type(evaluator.evaluate(df, {evaluator.metricName: "coverage"})) is float
    assert evaluator.evaluate(df, {evaluator.metricName: "coverage"}) == 2 / 3
    assert [tuple(row) for row in evaluator.evaluateByLabel(df).collect()] == [
        ("a", 1, 0.5, 1.0, 2 / 3),
        ("b", 2, 1.0, 0.5, 2 / 3),
        ("new", 1, 0.0, 0.0, 0.0),
    ]
    assert evaluator.isLargerBetter()
    assert not MIMLEvaluator(metricName="oneError").isLargerBetter()
    with pytest.raises(InputError, match="has 2 scores for 3 labels"):
        MIMLEvaluator(labels=list("abc")).evaluate(df)
    with pytest.raises(InputError, match="nothing to evaluate"):
        evaluator.evaluate(df.limit(0))


@pytest.mark.parametrize("bags_per_tile", [1000, 50])
def test_pairwise_distances(small, monkeypatch, bags_per_tile):
    monkeypatch.setattr("spark_miml.rdd.pairs._BAGS_PER_TILE", bags_per_tile)
    expected = naive.hausdorff_matrix(BAGS, BAGS, "max")
    within = pairwise_distances(small, distance="max").collect()
    assert sorted((min(r[:2]), max(r[:2])) for r in within) == list(
        zip(*np.triu_indices(120, 1), strict=True)
    )
    other = small.where("id < 70").withColumn("id", F.col("id").cast("string"))
    between = pairwise_distances(small, other, "max").collect()
    assert sorted(r[:2] for r in between) == sorted((i, str(j)) for i in range(120) for j in range(70))
    assert all(
        r.distance == pytest.approx(expected[r.left, int(r.right)], rel=1e-6) for r in within + between
    )


def test_clusters_and_features_are_those_of_the_medoids(small):
    model = BagKMedoids(numMedoids=6, distanceMeasure="min").fit(small)
    expected = naive.hausdorff_matrix(BAGS, model.medoids, "min")
    result = model.transform(small)
    np.testing.assert_allclose(vectors(result, "features"), expected, atol=1e-6)
    assert dict(result.select("id", "cluster").collect()) == dict(enumerate(expected.argmin(axis=1)))
    assert model.summary.trainingCost == pytest.approx(expected.min(axis=1).sum())
    assert all(any(np.array_equal(medoid, bag) for bag in BAGS) for medoid in model.medoids)


def test_the_assembler_orders_instances_and_carries_labels(spark):
    rows = [
        ("007", 2, 1, Vectors.dense(2, 3), ["a", "b"]),
        ("7", 1, 7, Vectors.sparse(2, {1: 9}), None),
        ("007", 1, 4, Vectors.dense(5, 6), ["b", "a"]),
    ]
    df = spark.createDataFrame(rows, ["id", "t", "x.1", "v", "labels"])
    bags = BagAssembler(inputCols=["x.1", "v"], orderCol="t").transform(df)
    assert sorted(map(tuple, bags.collect())) == [
        ("007", [[4, 5, 6], [1, 2, 3]], ["a", "b"]),
        ("7", [[7, 0, 9]], None),
    ]
    plain = BagAssembler(inputCols=["x.1", "t"], bagCol="b", labelCol="").transform(df)
    assert plain.schema["b"].metadata["featureNames"] == ["x.1", "t"]
    assert sorted(map(tuple, plain.collect())) == [("007", [[1, 2], [4, 1]]), ("7", [[7, 1]])]
    with pytest.raises(InputError, match="no feature columns"):
        BagAssembler().transform(df.select("id", "labels"))
    with pytest.raises(InputError, match="'id' must be of type number"):
        BagAssembler(inputCols=["id"], outputType="array").transform(df)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ((None, ["a"]), "holds a NaN"),
        (([float("nan")], ["a"]), "holds a NaN"),
        (([1.0, 2.0], ["a"]), "is ragged"),
        (([1.0], None), "has rows that disagree on 'labels'"),
    ],
)
def test_the_assembler_handles_invalid_bags(spark, second, cause):
    rows = [(1, [0.0], ["a"]), (2, [1.0], ["a"]), (2, *second)]
    df = spark.createDataFrame(rows, "id int, x array<double>, labels array<string>")

    def bags(mode):
        return dict(
            BagAssembler(inputCols=["x"], handleInvalid=mode).transform(df).select("id", "bag").collect()
        )

    with pytest.raises(Exception, match=f"Bag '2' {cause}"):
        bags("error")
    assert (bags("skip"), bags("keep")) == ({1: [[0.0]]}, {1: [[0.0]], 2: None})
