"""One class a bag, weights, completion, instance scores and sparse text, on Spark."""

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import IDF, HashingTF
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, roc_auc_score

from spark_miml import InputError, local
from spark_miml.ml import MIMLKNN, BagAssembler, InstanceScaler, MIMLEvaluator, MIMLGlocal
from tests.samples import bag_frame, labelled_bags, vectors

BAGS, Y = labelled_bags()
QUICK = {"views": "distances", "scaling": "none"}


def with_classes(spark, classes, kind):
    rows = [(i, bag.tolist(), each) for i, (bag, each) in enumerate(zip(BAGS, classes, strict=True))]
    return spark.createDataFrame(rows, f"id int, bag array<array<double>>, label {kind}").coalesce(1)


def test_sparks_own_evaluators_take_one_class_a_bag(spark, in_process):
    two, three = Y[:, 3].astype(int), (Y[:, 3] + Y[:, 3] * Y[:, 1]).astype(int)
    df = with_classes(spark, two.tolist(), "int")
    scored = MIMLGlocal(**QUICK, labelCol="label").fit(df.where("id < 60")).transform(df).localCheckpoint()
    expected = roc_auc_score(two, vectors(scored, "probability")[:, 1])
    assert BinaryClassificationEvaluator().evaluate(scored) == pytest.approx(expected)
    assert expected > 0.9

    df = with_classes(spark, three.astype(float).tolist(), "double")
    scored = MIMLGlocal(**QUICK, labelCol="label").fit(df.where("id < 60")).transform(df).localCheckpoint()
    p = vectors(scored, "probability")
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert MulticlassClassificationEvaluator(metricName="logLoss").evaluate(scored) == pytest.approx(
        log_loss(three, p)
    )
    accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
    assert accuracy == np.mean(p.argmax(axis=1) == three) > 0.8


def test_a_baseline_takes_named_classes_and_nulls(spark, in_process):
    names = np.where(Y[:, 3], "yes", "no").tolist()
    df = with_classes(spark, [None, *names[1:]], "string")
    model = MIMLKNN(scaling="none", labelCol="label").fit(df)
    assert (model.oneClass, model.labels, model.summary.numLabelledRows) == (True, ["no", "yes"], 119)
    assert np.mean([row.prediction == names[row.id] for row in model.transform(df).collect()]) > 0.85


def test_weights_on_spark_are_those_of_local(spark, small):
    weights = np.arange(120) % 3
    model = MIMLGlocal(**QUICK, weightCol="w").fit(small.withColumn("w", F.col("id") % 3))
    expected = local.MIMLGlocalClassifier(**QUICK).fit(BAGS, Y, sample_weight=weights).predict_proba(BAGS)
    np.testing.assert_allclose(vectors(model.transform(small), "probability"), expected, atol=1e-6)
    with pytest.raises(InputError, match="Bag '0' has a weight that is null, negative or not finite"):
        MIMLGlocal(weightCol="w").fit(small.withColumn("w", F.col("id") - 0.5))


def test_completion_and_instance_scores_are_those_of_local(spark, in_process, tmp_path):
    y = labelled_bags(known=0.7)[1]
    df = bag_frame(spark, BAGS, y)
    outputs = {"completedLabelsCol": "all", "completedProbabilityCol": "p", "instanceScoresCol": "each"}
    model = MIMLGlocal(**QUICK, **outputs).fit(df)
    model.save(str(tmp_path / "m"))
    alone, y[0] = local.load_model(tmp_path / "m"), np.nan
    new = F.when(F.col("id") == 1, F.array_append("labels", "new")).when(F.col("id") > 1, F.col("labels"))
    rows = sorted(model.transform(df.withColumn("labels", new)).collect())
    completed = alone.complete(BAGS, y)
    np.testing.assert_allclose([row.p.toArray() for row in rows], completed, atol=1e-9)
    np.testing.assert_allclose(
        [row.rawPrediction.toArray() for row in rows], alone.decision_function(BAGS), atol=1e-9
    )
    np.testing.assert_allclose(
        np.concatenate([row.each for row in rows]), np.concatenate(alone.instance_scores(BAGS)), atol=1e-9
    )
    for row, p in zip(rows, completed, strict=True):
        assert set(row["all"]) == set(np.array(model.labels)[p >= 0.5]) | ({"new"} if row.id == 1 else set())
    with pytest.raises(InputError, match="no column 'labels'"):
        model.transform(df.drop("labels"))


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 0, 0], [0, 1, 1]],
        [[1, 0], [0, 1]],
        [[1.0, -1.0], [-1.0, -1.0]],
        [["1", "1"], ["0", "1"]],
        [[1, 0, 0, -1], [0, 1, 0, 0]],
    ],
)
def test_indicator_vectors_are_refused(spark, in_process, rows):
    df = spark.createDataFrame([([[float(i)]], row) for i, row in enumerate(rows)], ["bag", "labels"])
    with pytest.raises(InputError, match="'labels' holds indicator vectors"):
        MIMLGlocal().fit(df.coalesce(1))


def test_the_labels_0_and_1_are_not_taken_for_indicators(spark, in_process):
    df = spark.createDataFrame([([[0.0]], [0]), ([[1.0]], [1]), ([[2.0]], [0, 1])], ["bag", "labels"])
    assert MIMLGlocal(**QUICK).fit(df.coalesce(1)).labels == [0, 1]


@pytest.mark.slow
def test_hashed_text_stays_sparse_through_a_pipeline(spark, tmp_path):
    random = np.random.default_rng(0)
    rows = []
    for i in range(80):
        labels = [name for name in ("owl", "frog") if random.random() < 0.5]
        rows += [
            (i, [*map(str, random.integers(9000, size=7)), word], labels) for word in (*labels, "and", "so")
        ]
    df = spark.createDataFrame(rows, "id int, words array<string>, labels array<string>").coalesce(1)
    text = [HashingTF(inputCol="words", outputCol="counts"), IDF(inputCol="counts", outputCol="x")]
    stages = [*text, BagAssembler(inputCols=["x"]), InstanceScaler(scaling="unit", outputCol="bag")]
    Pipeline(stages=[*stages, MIMLGlocal(views="instances", scaling="none")]).fit(df.where("id < 60")).save(
        str(tmp_path / "m")
    )
    scored = PipelineModel.load(str(tmp_path / "m")).transform(df.where("id >= 60")).localCheckpoint()
    assert dict(scored.dtypes)["bag"] == "array<vector>"
    assert MIMLEvaluator().evaluate(scored) == 1


def test_the_assembler_joins_columns_into_sparse_vectors_when_asked(spark):
    rows = [
        (1, 2.0, Vectors.sparse(9, {7: 3})),
        (1, 0.0, Vectors.dense([0] * 8 + [4])),
        (2, None, Vectors.sparse(9, {})),
    ]
    df = spark.createDataFrame(rows, ["id", "x", "v"]).coalesce(1)
    bags = dict(
        BagAssembler(inputCols=["x", "v"], outputType="vector", handleInvalid="keep").transform(df).collect()
    )
    assert bags == {1: [Vectors.sparse(10, {0: 2, 8: 3}), Vectors.sparse(10, {9: 4})], 2: None}
