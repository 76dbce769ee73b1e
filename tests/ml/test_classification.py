import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import MultilabelClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder, TrainValidationSplit
from pyspark.sql import functions as F

from spark_miml import InputError, local
from spark_miml.core.data.bags import Bags
from spark_miml.ml import BagKMedoids, Glocal, InstanceScaler, MIMLEvaluator, MIMLGlocal, MIMLGlocalModel
from tests.ml.stages import fitting_in_process
from tests.samples import bag_frame, labelled_bags, vectors

BAGS, Y = labelled_bags()


@pytest.fixture(scope="module")
def model(small):
    with fitting_in_process():
        return MIMLGlocal().fit(small)


@pytest.mark.parametrize("known", [pytest.param(1.0, marks=pytest.mark.slow), 0.7])
def test_spark_and_local_agree_and_open_each_other(spark, tmp_path, known):
    bags, y = labelled_bags(known=known)
    df = bag_frame(spark, bags, y, partitions=3)
    on_spark = MIMLGlocal(numMedoids=12, sampleSize=60, seed=5, tol=1e-3, threshold=0.3).fit(df)
    alone = local.MIMLGlocalClassifier(n_medoids=12, sample_size=60, random_state=5, tol=1e-3, threshold=0.3)
    alone.fit(bags, y, "abcd").save(tmp_path / "local")
    on_spark.save(str(tmp_path / "spark"))

    for each in (on_spark, MIMLGlocalModel.load(str(tmp_path / "local"))):
        scored = each.transform(df)
        np.testing.assert_allclose(vectors(scored), alone.decision_function(bags), rtol=0, atol=1e-6)
        np.testing.assert_allclose(
            vectors(scored, "probability"), alone.predict_proba(bags), rtol=0, atol=1e-6
        )
        assert each.getThreshold() == 0.3
    loaded = local.load_model(tmp_path / "spark")
    np.testing.assert_allclose(
        loaded.decision_function(bags), alone.decision_function(bags), rtol=0, atol=1e-6
    )
    assert loaded.get_params() == alone.get_params()
    expected = local.evaluate(y, alone.decision_function(bags), alone.predict(bags))
    assert MIMLEvaluator().evaluateAll(scored) == pytest.approx(expected)


@pytest.mark.slow
def test_the_separate_stages_score_as_the_one(small, in_process):
    stages = [
        InstanceScaler(scaling="whiten"),
        BagKMedoids(bagCol="scaledBag", numMedoids=500),
        Glocal(numGroups=1),
    ]
    apart = Pipeline(stages=stages).fit(small).transform(small)
    together = MIMLGlocal(views="distances", scaling="whiten", numGroups=1).fit(small).transform(small)
    np.testing.assert_allclose(vectors(apart), vectors(together), rtol=0, atol=1e-6)


def test_outputs_agree_with_each_other(small, model, tmp_path):
    model = model.copy().setParams(
        labelProbabilitiesCol="byLabel", keyInstancesCol="keys", labelThresholds={"b": 0.1}
    )
    model.save(str(tmp_path / "m"))
    positions, drops = local.load_model(tmp_path / "m").explain(BAGS)
    assert model.labels == list("abcd")
    for row in model.transform(small).collect():
        scores = dict(zip(model.labels, row.rawPrediction, strict=True))
        assert row.byLabel == dict(zip(model.labels, row.probability, strict=True))
        chosen = [k for k in scores if row.byLabel[k] >= (0.1 if k == "b" else 0.5)]
        assert row.prediction == sorted(chosen, key=row.byLabel.get, reverse=True)
        columns = map(model.labels.index, row.prediction)
        expected = [(model.labels[j], positions[row.id, j], pytest.approx(drops[row.id, j])) for j in columns]
        assert [(key.label, key.instance, key.scoreDrop) for key in row["keys"]] == expected


@pytest.mark.parametrize("kind", ["int", "double", "float", "decimal(4,1)"])
def test_numeric_labels_keep_their_type(spark, in_process, kind):
    df = bag_frame(spark, BAGS, Y, names=["10", "9", "2", "-1"]).withColumn(
        "labels", F.col("labels").cast(f"array<{kind}>")
    )
    model = MIMLGlocal(views="distances", labelThresholds={9: 0.5}, labelProbabilitiesCol="byLabel").fit(df)
    scored = model.transform(df).localCheckpoint()
    assert model.labels == [-1, 2, 9, 10]
    assert dict(scored.dtypes)["prediction"] == f"array<{kind}>"
    ours = MIMLEvaluator().evaluateAll(scored)
    assert ours["microF1Measure"] > 0.8
    if kind == "double":
        for name in ("hammingLoss", "microF1Measure"):  # Spark's subsetAccuracy depends on the labels' order
            theirs = MultilabelClassificationEvaluator(labelCol="labels", metricName=name).evaluate(scored)
            assert ours[name] == pytest.approx(theirs)


@pytest.mark.filterwarnings("ignore:GLOCAL stopped at maxIter")
def test_groups_from_a_column_ignore_repeats_and_unlabelled_rows(small, in_process):
    df = small.select("id", F.col("bag")[0].alias("features"), "labels", (F.col("id") % 3 == 0).alias("site"))
    glocal = Glocal(groupCol="site", regParam=0.01, localParam=0.3, maxIter=10, tol=0)
    model = glocal.fit(df)
    assert (model.summary.groupNames, model.summary.groupSizes) == (["false", "true"], [80, 40])

    def times(count):
        return df.crossJoin(df.sparkSession.range(count).toDF("copy")).drop("copy")

    unlabelled = times(50).withColumns(
        {
            "labels": F.lit(None).cast("array<string>"),
            "features": F.reverse("features"),
            "site": F.lit(None).cast("boolean"),
        }
    )
    for other in (times(10), df.union(unlabelled)):
        np.testing.assert_allclose(
            vectors(glocal.fit(other).transform(df)), vectors(model.transform(df)), atol=1e-6
        )


def test_declared_labels_count_and_named_features_are_matched(small, in_process):
    def named(df, names):
        return df.withMetadata("bag", {"featureNames": list(names)})

    df = named(small, "wxyz").withMetadata("labels", {"labelNames": ["never", "a"]})
    model = MIMLGlocal().fit(df)
    assert (model.labels, model.featureNames) == ([*"abcd", "never"], list("wxyz"))
    backwards = named(small.withColumn("bag", F.transform("bag", lambda x: F.reverse(x))), "zyxw")
    np.testing.assert_allclose(vectors(model.transform(backwards)), vectors(model.transform(df)), atol=1e-12)
    with pytest.raises(InputError, match="lack the model's feature 'z'"):
        model.transform(named(small, "wxyq"))


def test_contradictions_and_typos_are_refused(small, in_process):
    with pytest.raises(InputError, match=r"sampleSize \(5\) must be at least numMedoids \(9\)"):
        MIMLGlocal(sampleSize=5, numMedoids=9).fit(small)
    with pytest.raises(InputError, match="unknown label 'zebra'"):
        MIMLGlocal(labelThresholds={"zebra": 0.5}).fit(small)
    with pytest.raises(InputError, match="Two outputs are both named 'prediction'"):
        MIMLGlocal(probabilityCol="prediction").fit(small)


def test_a_grid_computes_medoids_once_and_equals_separate_fits(small, in_process, caplog):
    estimator = MIMLGlocal(numMedoids=15, views="distances,pooled")
    grid = (
        ParamGridBuilder()
        .addGrid(estimator.regParam, [0.1, 0.001])
        .addGrid(estimator.numGroups, [1, 2])
        .build()
    )
    grid += [{estimator.threshold: 0.2}, {estimator.numMedoids: 9}]
    with caplog.at_level("INFO", "spark_miml"):
        models = estimator.fit(small, grid)
    assert [m for m in caplog.messages if m.endswith(" medoids") and "Choosing" in m] == [
        "Choosing 15 medoids",
        "Choosing 9 medoids",
    ]
    for params, model in zip(grid, models, strict=True):
        alone = estimator.fit(small, params)
        assert model.extractParamMap() == alone.extractParamMap()
        np.testing.assert_allclose(
            *(each._learned.scores(Bags.of(BAGS)) for each in (model, alone)), atol=1e-9
        )


@pytest.mark.parametrize(
    ("tuner", "options"), [(CrossValidator, {"numFolds": 2}), (TrainValidationSplit, {})]
)
def test_tuning_picks_the_better_setting_and_survives_saving(small, tmp_path, tuner, options, in_process):
    estimator = MIMLGlocal(views="distances", numMedoids=30, scaling="none")
    grid = ParamGridBuilder().addGrid(estimator.regParam, [1e6, 1e-3]).build()
    evaluator = MIMLEvaluator(metricName="rankingLoss")
    tuned = tuner(
        estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, parallelism=2, seed=1, **options
    ).fit(small)
    assert tuned.bestModel.getRegParam() == 1e-3
    tuned.save(str(tmp_path / "tuned"))
    loaded = type(tuned).load(str(tmp_path / "tuned"))
    assert loaded.getEstimatorParamMaps() == grid
    assert loaded.getEvaluator().getMetricName() == "rankingLoss"
    np.testing.assert_array_equal(vectors(loaded.transform(small)), vectors(tuned.transform(small)))


def test_wide_sparse_vectors_get_the_iterative_solver(spark, in_process):
    from pyspark.ml.linalg import Vectors

    random = np.random.default_rng(0)
    words = [sorted({i % 3, *random.integers(3, 20_000, 150).tolist()}) for i in range(150)]
    rows = [(i, Vectors.sparse(20_000, each, [1.0] * len(each)), [each[0]]) for i, each in enumerate(words)]
    df = spark.createDataFrame(rows, ["id", "features", "labels"])
    model = Glocal(tol=1e-2).fit(df.where("id < 120"))
    assert model.summary.solver == "iterative"
    assert MIMLEvaluator().evaluate(model.transform(df.where("id >= 120"))) == 1
