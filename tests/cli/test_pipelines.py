"""`score` and `evaluate` with a saved pipeline or tuner."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import PipelineModel
from pyspark.ml.feature import SQLTransformer, VectorAssembler
from pyspark.ml.tuning import CrossValidatorModel

from spark_miml import ml
from tests.samples import labelled_bags, vectors

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"
BAGS, Y = labelled_bags(6)
FEATURES = list("wxyz")


def fixture(name):
    return getattr(ml, name).load(str(FIXTURES / name))


@pytest.fixture
def rows(run):
    """A row for each instance, in both a Parquet and a CSV file."""
    frames = [pd.DataFrame(bag, columns=FEATURES).assign(visit=f"00{i}") for i, bag in enumerate(BAGS)]
    table = pd.concat(frame.assign(labels="ab"[i % 2]) for i, frame in enumerate(frames))
    table.to_parquet("rows.parquet", index=False)
    table.to_csv("rows.csv", index=False)
    return table


def scores(run, data, *flags):
    run("score", "--input", data, "--model", "model", "--output", "out.jsonl", "--overwrite", *flags)
    records = map(json.loads, Path("out.jsonl").read_text().splitlines())
    return {record["id"]: list(record["rawPrediction"].values()) for record in records}


def assert_scores(found, scored):
    ids = sorted(row.id for row in scored.select("id").collect())
    assert sorted(found) == ids
    np.testing.assert_allclose([found[name] for name in ids], vectors(scored), atol=1e-5)


def test_a_tuned_pipeline_from_instances_to_labels(spark, run, rows):
    assembler = ml.BagAssembler(inputCols=FEATURES, idCol="visit", bagCol="raw", labelCol="labels")
    scaler = fixture("InstanceScalerModel").setInputCol("raw")
    pipeline = PipelineModel([assembler, scaler, fixture("MIMLGlocalModel").setBagCol("scaledBag")])
    tuned = CrossValidatorModel(pipeline)
    tuned._set(estimator=ml.MIMLGlocal(), estimatorParamMaps=[{}], evaluator=ml.MIMLEvaluator())
    tuned.save(str(Path("model").absolute()))
    scored = (
        pipeline.transform(spark.createDataFrame(rows)).withColumnRenamed("visit", "id").localCheckpoint()
    )

    rows.drop(columns="labels").to_parquet("new.parquet", index=False)
    assert_scores(scores(run, "new.parquet"), scored)
    assert_scores(scores(run, "rows.csv"), scored)
    run("evaluate", "--input", "rows.parquet", "--model", "model", "--json", "figures.json")
    expected = ml.MIMLEvaluator().evaluate(scored)
    assert json.loads(Path("figures.json").read_text())["averagePrecision"] == pytest.approx(expected)


def test_a_pipeline_reads_its_own_columns_from_any_file(spark, run, rows):
    assembler = ml.BagAssembler(inputCols=FEATURES, idCol="visit", labelCol="tags", unknownLabelsCol="open")
    pipeline = PipelineModel([assembler, fixture("MIMLGlocalModel")])
    pipeline.save(str(Path("model").absolute()))
    rows = rows.assign(tags=rows.labels.map(list), open=[["c"]] * len(rows)).drop(columns="labels")
    scored = pipeline.transform(spark.createDataFrame(rows)).withColumnRenamed("visit", "id")
    rows.to_json("rows.jsonl", orient="records", lines=True)
    run("evaluate", "--input", "rows.jsonl", "--model", "model", "--json", "figures.json")
    expected = ml.MIMLEvaluator(labelCol="tags", unknownLabelsCol="open", metricName="hammingLoss")
    found = re.search(r'"hammingLoss": ([\d.]+)', Path("figures.json").read_text())[1]
    assert float(found) == pytest.approx(expected.evaluate(scored))


def test_a_model_remembers_the_columns_of_its_ids_and_of_its_order(run, rows):
    rows = rows.rename(columns={"w": "step"})
    rows.to_csv("rows.csv", index=False)
    flags = ["--id-col", "visit", "--order-col", "step"]
    run("train", "--input", "rows.csv", "--model", "model", *flags, "--set", "views=pooled")
    run("explain", "--input", "rows.csv", "--model", "model", "--output", "told.csv", *flags)
    rows[::-1].to_csv("reversed.csv", index=False)
    run("explain", "--input", "reversed.csv", "--model", "model", "--output", "remembered.csv")
    told, remembered = (
        sorted(pd.read_csv(name).round(6).values.tolist()) for name in ("told.csv", "remembered.csv")
    )
    assert told == remembered


@pytest.mark.slow
def test_sparks_own_stages_get_the_table_as_it_is(spark, run, rows):
    glocal = fixture("GlocalModel").setIdCol("visit").setFeaturesCol("joined")
    first = SQLTransformer(
        statement="select visit, max(w) w, max(x) x, min(y) y, min(z) z from __THIS__ group by 1"
    )
    pipeline = PipelineModel([first, VectorAssembler(inputCols=FEATURES, outputCol="joined"), glocal])
    pipeline.save(str(Path("model").absolute()))
    scored = pipeline.transform(spark.createDataFrame(rows)).withColumnRenamed("visit", "id")
    assert_scores(scores(run, "rows.csv"), scored)
    assert list(scores(run, "rows.parquet", "--where", "visit = '003'")) == ["003"]

    rows.drop(columns="z").to_parquet("less.parquet")
    error = run("score", "--input", "less.parquet", "--model", "model", "--output", "no", status=2).err
    assert "less.parquet does not fit the pipeline's stage SQLTransformer" in error


@pytest.mark.slow
def test_medoids_and_glocal_score_a_file_of_bags(spark, run, rows):
    medoids = fixture("BagKMedoidsModel")
    bags = spark.createDataFrame([(f"00{i}", bag.tolist(), ["a"] * (i % 2)) for i, bag in enumerate(BAGS)])
    bags = bags.toDF("id", "bag", "labels")
    pipeline = PipelineModel([medoids, ml.Glocal().fit(medoids.transform(bags))])
    pipeline.save(str(Path("model").absolute()))
    assert_scores(scores(run, "rows.csv", "--id-col", "visit"), pipeline.transform(bags))

    PipelineModel([medoids]).write().overwrite().save(str(Path("model").absolute()))
    error = run("evaluate", "--input", "rows.csv", "--model", "model", status=2).err
    assert "holds a BagKMedoidsModel, not a trained classifier" in error
