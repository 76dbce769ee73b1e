"""Bags of structs in Spark ML, and through the commands."""

from os.path import abspath

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.tuning import TrainValidationSplit
from pyspark.sql import functions as F

from spark_miml import InputError, local
from spark_miml.ml import MIMLKNN, BagAssembler, MIMLEvaluator, MIMLGlocal, MIMLGlocalModel
from tests.cli.conftest import run  # noqa: F401
from tests.events.samples import bags_and_labels, frame, is_loss, orders
from tests.ml.conftest import in_process, no_jobs  # noqa: F401

ASSEMBLER = BagAssembler(keepCols=["age"], infoCols=["number"])


@pytest.fixture(scope="module")
def bags(spark):
    return ASSEMBLER.transform(frame(spark)).localCheckpoint()


@pytest.fixture(scope="module")
def model(bags):
    return MIMLGlocal(bagFeatureCols=["age"], views="trees").fit(bags)


def probabilities(model, df):
    return np.array(
        [row[1].toArray() for row in sorted(model.transform(df).select("id", "probability").collect())]
    )


def test_the_assembler_makes_structs_in_time_order_with_their_info(bags):
    assert bags.columns == ["id", "bag", "instanceInfo", "labels", "age"]
    assert bags.schema["bag"].dataType.elementType.names == ["at", "kind", "amount", "online"]
    table, customers = orders()
    for row in bags.collect():
        own = table[table.id == row.id]
        assert [info.number for info in row.instanceInfo] == own.index.tolist()
        assert [order.kind for order in row.bag] == own.kind.tolist()
        assert row.age == customers.age[row.id]


def test_a_saved_model_knows_how_its_bags_were_gathered(model, tmp_path):
    model.save(str(tmp_path / "model"))
    assembly = MIMLGlocalModel.load(str(tmp_path / "model"))._assembly
    assert (assembly.ids, assembly.time, assembly.info) == (["id"], "at", ["number"])
    assert assembly.features == {"at": "timestamp", "kind": "text", "amount": "number", "online": "boolean"}


def test_rows_must_agree_on_a_kept_column(spark):
    with pytest.raises(Exception, match="has rows that disagree on 'number'"):
        BagAssembler(keepCols=["number"]).transform(frame(spark, 5)).select("number").collect()


def test_spark_and_local_train_the_same_model(model, bags):
    tables, y = bags_and_labels()
    alone = local.MIMLGlocalClassifier(views="trees").fit(tables, y)
    assert model.summary.columns == alone.summary_.columns
    assert probabilities(model, bags) == pytest.approx(alone.predict_proba(tables), abs=1e-6)


@pytest.mark.slow
def test_the_default_on_workers_is_that_of_local(bags):
    tables, y = bags_and_labels()
    found = probabilities(MIMLGlocal(bagFeatureCols=["age"]).fit(bags.repartition(3)), bags)
    assert found == pytest.approx(local.MIMLGlocalClassifier().fit(tables, y).predict_proba(tables), abs=1e-5)


def test_explanations_carry_the_info_and_name_the_columns(model, bags):
    tops = model.explainInstances(bags.where("array_contains(labels, 'loss')"), top=1).toPandas()
    assert is_loss(orders()[0])[tops[tops.label == "loss"].number].all()
    ranked = model.featureImportances(bags).toPandas().groupby("label").feature.agg(list)
    assert (set(ranked["loss"][:2]), ranked["old"][0]) == ({"kind", "amount"}, "age")
    watching = model.copy().setParams(noveltyCol="novelty", unusualFeatureCol="unusual")
    months = watching.transform(bags.withColumn("age", F.col("age") * 12))
    assert months.where("novelty >= 0.99 and unusual = 'age'").count() == 120


def test_a_column_that_is_missing_or_of_another_type_is_named(model, bags, no_jobs):  # noqa: F811
    def changed(change):
        return bags.withColumn("bag", F.transform("bag", change))

    for df, message in [
        (bags.drop("age"), "lack the model's feature 'age'"),
        (bags.withColumn("age", F.lit("70")), "'age' held numbers in training, and is now of type string"),
        (changed(lambda order: order.dropFields("kind")), "lack the model's feature 'kind'"),
        (changed(lambda order: order.withField("at", F.lit(1))), "'at' held dates or timestamps"),
    ]:
        with pytest.raises(InputError, match=message):
            model.transform(df)
    for names, message in [(["labels"], "labels"), (["weight"], "no column 'weight'")]:
        with pytest.raises(InputError, match=message):
            MIMLGlocal(bagFeatureCols=names).fit(bags)


def test_numeric_bags_give_the_same_model_as_structs_and_as_arrays(spark, in_process):  # noqa: F811
    rows, found = frame(spark, 40).fillna(0), []
    for kind in ("struct", "array"):
        df = BagAssembler(inputCols=["amount", "online", "age"], outputType=kind).transform(rows)
        found.append(probabilities(MIMLGlocal(views="distances,pooled,statistics").fit(df), df))
    assert np.array_equal(*found)


def test_a_baseline_takes_events_too(bags, in_process):  # noqa: F811
    df = bags.withColumn("bag", F.transform("bag", lambda order: order.withField("age", F.col("age"))))
    assert MIMLEvaluator(metricName="areaUnderROC").evaluate(MIMLKNN().fit(df).transform(df)) > 0.8


@pytest.mark.parametrize("suffix", ["parquet", pytest.param("csv", marks=pytest.mark.slow)])
def test_score_takes_a_pipeline_from_raw_rows(model, bags, run, suffix):  # noqa: F811
    PipelineModel([ASSEMBLER, model]).save(abspath("model"))
    table, customers = orders()
    rows = table.join(customers.age, on="id").assign(number=table.index).sample(frac=1, random_state=0)
    rows = rows.astype({"at": "datetime64[us]"})
    getattr(rows, f"to_{suffix}")(f"orders.{suffix}", index=False)
    run("score", "--input", f"orders.{suffix}", "--model", "model", "--output", "scores.csv")
    scores = pd.read_csv("scores.csv").sort_values("id").filter(like="probability")
    assert scores.to_numpy() == pytest.approx(probabilities(model, bags), abs=1e-5)


@pytest.mark.slow
def test_score_finds_the_bags_columns_in_a_table_without_labels(model, bags, run):  # noqa: F811
    model.save(abspath("model"))
    table, customers = orders()
    table.astype({"at": "datetime64[us]"}).to_parquet("orders.parquet")
    customers[["age"]].assign(town="Bath").to_csv("ages.csv", index_label="id")
    data = ["--input", "orders.parquet", "--labels", "ages.csv", "--model", "model"]
    run("score", *data, "--output", "scores.csv")
    scores = pd.read_csv("scores.csv").filter(like="probability")
    assert scores.to_numpy() == pytest.approx(probabilities(model, bags), abs=1e-5)
    assert "no labels" in run("evaluate", *data, status=2).err


@pytest.mark.slow
def test_evaluate_takes_a_tuned_pipeline(spark, bags, run):  # noqa: F811
    glocal = MIMLGlocal(bagFeatureCols=["age"], views="trees")
    tuner = TrainValidationSplit(estimator=glocal, estimatorParamMaps=[{}], evaluator=MIMLEvaluator())
    Pipeline(stages=[ASSEMBLER, tuner]).fit(frame(spark)).save(abspath("model"))
    frame(spark, seed=1).write.parquet(abspath("orders"))
    run("evaluate", "--input", "orders", "--model", "model", "--json", "metrics.json")
    assert pd.read_json("metrics.json", typ="series")["areaUnderROC"] > 0.98
