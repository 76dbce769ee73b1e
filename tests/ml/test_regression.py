"""`BagRegressor` on Spark and on one machine."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit
from sklearn.base import clone, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold

from spark_miml import InputError, local, ml
from spark_miml.mlflow import save_model

QUICK = {"views": "sums", "scaling": "none"}
RANDOM = np.random.default_rng(0)
BAGS = [RANDOM.random((size, 2)) for size in RANDOM.integers(1, 6, 90)]
Y = np.array([[10 * bag[:, 0].sum(), -bag[:, 1].sum()] for bag in BAGS]) + RANDOM.normal(0, 0.05, (90, 2))


def frame(spark, y, kind):
    values = np.where(np.isnan(y), None, y).tolist()
    rows = [(at, bag.tolist(), values[at], 1.0 + at % 2, at // 3) for at, bag in enumerate(BAGS)]
    return spark.createDataFrame(
        rows, f"id int, bag array<array<double>>, labels {kind}, w double, subject int"
    )


def predictions(model, df):
    return np.array([row.prediction for row in model.transform(df).orderBy("id").collect()])


def test_spark_and_local_give_the_same_model_and_open_each_others(spark, tmp_path):
    y = np.where(np.random.default_rng(1).random(Y.shape) < 0.2, np.nan, Y)
    df, rows = frame(spark, y, "array<double>"), np.arange(90)
    there = ml.BagRegressor(weightCol="w", **QUICK).fit(df)
    here = local.BagRegressor(**QUICK).fit(BAGS, y, sample_weight=1 + rows % 2, groups=rows // 3)
    expected = here.predict(BAGS)
    assert r2_score(Y, expected) > 0.9
    np.testing.assert_allclose(predictions(there, df), expected, atol=1e-4)
    there.save(str(tmp_path / "there"))
    here.save(tmp_path / "here")
    np.testing.assert_allclose(local.load_model(tmp_path / "there").predict(BAGS), expected, atol=1e-4)
    np.testing.assert_allclose(predictions(ml.BagRegressorModel.load(str(tmp_path / "here")), df), expected)
    reasons = there.explainFeatures(df.where("id = 0")).toPandas()
    np.testing.assert_allclose(
        reasons.contribution, here.feature_contributions(BAGS[:1]).contribution, atol=1e-4
    )


def test_sparks_tuner_and_evaluator_take_it(spark, in_process):
    regressor = ml.BagRegressor(**QUICK)
    grid = ParamGridBuilder().addGrid(regressor.regParam, [1e4, 1e-4]).build()
    evaluator = RegressionEvaluator(labelCol="labels", metricName="r2")
    tuner = TrainValidationSplit(estimator=regressor, estimatorParamMaps=grid, evaluator=evaluator, seed=0)
    bad, good = tuner.fit(frame(spark, Y[:, 0], "double")).validationMetrics
    assert good > max(bad, 0.9)


def test_the_assembler_keeps_targets_in_their_places(spark):
    rows = [("a", 1.0, [5.0, None, 5.0, 2.0])] * 2 + [("b", 1.0, [2.0, 1.0]), ("b", 1.0, [1.0, 2.0])]
    bags = ml.BagAssembler().transform(
        spark.createDataFrame(rows, "id string, x double, labels array<double>")
    )
    assert [row.labels for row in bags.orderBy("id").collect()] == [[5.0, None, 5.0, 2.0], [1.0, 2.0]]


def test_ragged_targets_and_amounts_as_classes_are_refused(spark):
    df = frame(spark, Y, "array<double>").coalesce(1)
    with pytest.raises(InputError, match="'7' does not have 2 targets"):
        ml.BagRegressor().fit(df.selectExpr("id", "bag", "if(id = 7, array(1d), labels) AS labels"))
    with pytest.raises(InputError, match="Use BagRegressor"):
        ml.MIMLGlocal().fit(frame(spark, Y[:, 0], "double"))


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], pd.DataFrame(Y, columns=["spend", "debt"])])
def test_the_local_regressor_follows_scikit_learn(y):
    model = clone(local.BagRegressor(**QUICK)).fit(BAGS, y)
    found = pickle.loads(pickle.dumps(model)).predict(BAGS)
    assert is_regressor(model)
    assert found.shape == y.shape
    assert model.score(BAGS, y) == pytest.approx(r2_score(y, found))
    assert model.score(BAGS, y) > 0.9
    assert model.explain(BAGS)[0][:, 0].tolist() == [
        own[:, 0].argmax() for own in model.instance_scores(BAGS)
    ]
    assert model.novelty([BAGS[0] + 50])[0] > 0.95


@pytest.mark.parametrize(("kind", "y"), [(local.BagRegressor, Y[:, 0]), (local.BagClassifier, Y[:, 0] > 12)])
def test_a_search_routes_the_groups_to_fit(kind, y):
    search = GridSearchCV(kind(views="pooled", scaling="none"), {"n_groups": [1]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(BAGS, y, groups=np.arange(90) // 3, sample_weight=np.ones(90))
    assert search.best_estimator_.summary_.numSubjects == 30


@pytest.mark.parametrize("y", [Y[:, 0], Y])
def test_mlflow_serves_it(tmp_path, y):
    mlflow = pytest.importorskip("mlflow")
    model = local.BagRegressor(**QUICK).fit(BAGS, y)
    save_model(model, tmp_path / "served")
    request = pd.DataFrame({"bag": [bag.tolist() for bag in BAGS[:3]]})
    found = mlflow.pyfunc.load_model(str(tmp_path / "served")).predict(request)
    np.testing.assert_allclose(found["prediction"].tolist(), model.predict(BAGS[:3]))
