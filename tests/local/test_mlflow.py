"""Pipelines' folders without Spark, and MLflow models."""

import json
import os
import shutil
import sys
import tomllib
from urllib.request import ProxyHandler, Request, build_opener

import mlflow
import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from pyspark.ml import PipelineModel
from pyspark.ml.feature import SQLTransformer
from pyspark.ml.tuning import TrainValidationSplitModel

from spark_miml import InputError, local, ml
from spark_miml.mlflow import log_model, save_model
from tests.cluster.processes import HOST, ROOT, free_ports, listens, run, server, wait_for
from tests.samples import labelled_bags, vectors

FIXTURES = ROOT / "tests/fixtures/format-1"
BAGS, Y = labelled_bags(40)


@pytest.fixture(scope="module")
def model():
    return local.MIMLGlocalClassifier(n_medoids=5, scaling="none").fit(BAGS, Y, label_names=list("dcba"))


def table(bags):
    return pd.DataFrame({"bag": [bag.tolist() for bag in bags]})


def probabilities(rows, labels):
    return [[row[str(label)] for label in labels] for row in rows]


def test_a_tuned_pipeline_scores_without_spark_as_with_it(spark, tmp_path):
    scaler = ml.InstanceScalerModel.load(str(FIXTURES / "InstanceScalerModel"))
    classifier = ml.MIMLGlocalModel.load(str(FIXTURES / "MIMLGlocalModel")).setBagCol("scaledBag")
    pipeline = PipelineModel([scaler, scaler.copy().setOutputCol("unused"), classifier])
    tuned = TrainValidationSplitModel(PipelineModel([ml.BagAssembler(), pipeline]))
    tuned._set(estimator=ml.MIMLGlocal(), estimatorParamMaps=[{}], evaluator=ml.MIMLEvaluator())
    tuned.save(str(tmp_path / "tuned"))
    df = spark.createDataFrame([(i, bag.tolist()) for i, bag in enumerate(BAGS)], ["id", "bag"]).coalesce(1)
    expected = vectors(pipeline.transform(df), "probability")

    loaded = local.load_model(tmp_path / "tuned")
    np.testing.assert_allclose(loaded.predict_proba(BAGS), expected, atol=1e-9)
    for name, source in {"from spark": tuned, "from local": loaded}.items():
        save_model(source, tmp_path / name)
        found = mlflow.pyfunc.load_model(str(tmp_path / name)).predict(table(BAGS))
        np.testing.assert_allclose(probabilities(found["probability"], loaded.classes_), expected, atol=1e-9)

    foreign = PipelineModel([SQLTransformer(statement="select * from __THIS__"), classifier])
    foreign.save(str(tmp_path / "foreign"))
    with pytest.raises(InputError, match=r"stages/0_SQL.* only Spark can .* alone is .*stages/1_MIMLGlocal"):
        local.load_model(tmp_path / "foreign")
    with pytest.raises(InputError, match="is a SQLTransformer"):
        save_model(foreign, tmp_path / "refused")


def test_the_mlflow_model_gives_the_labels_and_probabilities_of_local(model, tmp_path):
    save_model(model, tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    found = served.predict(table(BAGS))
    assert list(map(set, found["prediction"])) == [
        set(model.classes_[row > 0]) for row in model.predict(BAGS)
    ]
    np.testing.assert_allclose(probabilities(found["probability"], "dcba"), model.predict_proba(BAGS))
    assert served.metadata.get_output_schema().input_names() == list(found.columns)
    whole = served.predict(pd.DataFrame({"bag": [[[1, 2, 3, 4]]]}))["probability"]
    np.testing.assert_allclose(probabilities(whole, "dcba"), model.predict_proba([[[1.0, 2.0, 3.0, 4.0]]]))
    for request in ({"bag": table(BAGS[:1]).bag[0]}, {"bag": table(BAGS).bag.tolist()}):
        assert served.predict(request)["probability"][0] == pytest.approx(found["probability"][0])
    with pytest.raises(InputError, match="width"):
        served.predict(table([np.ones((1, 3))]))


def test_records_are_matched_by_the_names_of_their_features(tmp_path):
    frames = [pd.DataFrame(bag, columns=list("wxyz")) for bag in BAGS]
    model = local.MIMLGlocalClassifier(views="pooled", scaling="none").fit(frames, Y)
    save_model(model, tmp_path / "model")
    records = pd.DataFrame({"bag": [frame[list("zyxw")].to_dict("records") for frame in frames]})
    found = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(records)
    np.testing.assert_allclose(probabilities(found["probability"], range(4)), model.predict_proba(frames))


def test_the_model_asks_for_what_scoring_needs_and_not_for_the_full_mlflow(model, tmp_path):
    save_model(model, tmp_path / "model")
    asked = {Requirement(line).name for line in (tmp_path / "model/requirements.txt").read_text().split()}
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for_spark_and_commands = {"jinja2", "pyspark", "setuptools", "tabulate", "tqdm"}
    assert asked == {Requirement(line).name for line in declared} - for_spark_and_commands | {"mlflow-skinny"}


def test_one_class_a_bag_is_predicted_as_a_scalar(tmp_path):
    model = local.BagClassifier(n_medoids=5, scaling="none").fit(BAGS, 7 * Y[:, 0].astype(int))
    save_model(model, tmp_path / "model")
    found = mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(table(BAGS))
    assert found["prediction"].tolist() == model.predict(BAGS).tolist()
    np.testing.assert_allclose(probabilities(found["probability"], [0, 7]), model.predict_proba(BAGS))


@pytest.mark.slow
def test_a_logged_model_is_served_without_java_pyspark_or_this_package(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    uri = log_model(model).model_uri

    # A Python with every installed package but PySpark and us, and no program but a shell.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "python")
    (packages,), programs = tmp_path.glob("python/lib/*/site-packages"), tmp_path / "python/bin"
    installed = os.path.dirname(os.path.dirname(mlflow.__file__))
    for name in os.listdir(installed):
        if not any(word in name for word in ("spark", "py4j", ".pth")):
            (packages / name).symlink_to(os.path.join(installed, name))
    (programs / "bash").symlink_to(shutil.which("bash"))
    (programs / "uvicorn").write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    (programs / "uvicorn").chmod(0o755)
    environment = {key: value for key, value in os.environ.items() if key.startswith("MLFLOW_")}

    (port,), log = free_ports(1), tmp_path / "server.log"
    serve = ["-m", "mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "-h", HOST, "-p", port]
    with server(
        programs / "python", *serve, log=log, cwd=tmp_path, env=environment | {"PATH": str(programs)}
    ) as process:
        wait_for(lambda: listens(port), process, log)
        body = json.dumps({"dataframe_records": table(BAGS[:3]).to_dict("records")}).encode()
        request = Request(f"http://{HOST}:{port}/invocations", body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=120) as answer:
            rows = json.load(answer)["predictions"]
    found = probabilities([row["probability"] for row in rows], "dcba")
    np.testing.assert_allclose(found, model.predict_proba(BAGS[:3]))
    assert set(rows[0]["prediction"]) == set(model.classes_[model.predict(BAGS[:1])[0] > 0])
