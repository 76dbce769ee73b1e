"""What any release saved opens whole, and scores as it did."""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import PipelineModel

from spark_miml import InputError, local, ml
from spark_miml.io.storage.model_format import FORMAT_VERSION
from tests.fixtures.make import kinds, numbers, outputs, pipeline_outputs

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_opens_and_scores_as_it_did(spark, version):
    folder = FIXTURES / f"format-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    rows = [(i, bag, bag[0]) for i, bag in enumerate(expected.pop("bags"))]
    df = spark.createDataFrame(rows, ["id", "bag", "first"]).coalesce(1)
    # Format 1 computes in float64. Later models may use float32, whose rounding differs between kernels.
    tolerance = 1e-9 if version == 1 else 1e-5
    for name, columns in expected.items():
        result = sorted(getattr(ml, name.split("-")[0]).load(str(folder / name)).transform(df).collect())
        for column, values in columns.items():
            np.testing.assert_allclose(numbers(result, column), values, rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def bags_of():
    return {name: bags for name, (bags, _, _) in kinds().items()}


@pytest.mark.parametrize(
    "record",
    sorted(file for file in FIXTURES.glob("format-*-kinds/*.json") if file.stem != "pipeline"),
    ids=lambda file: f"{file.parent.name}/{file.stem}",
)
def test_models_of_event_tables_and_of_words_score_as_they_did(record, bags_of):
    found = outputs(local.load_model(record.with_suffix("")), bags_of[record.stem])
    for key, values in json.loads(record.read_text()).items():
        np.testing.assert_allclose(found[key], values, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_pipeline_on_raw_rows_scores_as_it_did(spark, version):
    folder = FIXTURES / f"format-{version}-kinds"
    found = pipeline_outputs(spark, PipelineModel.load(str(folder / "pipeline")))
    np.testing.assert_allclose(found, json.loads((folder / "pipeline.json").read_text()), rtol=0, atol=1e-5)


def test_a_format_1_model_keeps_its_rule_and_survives_being_saved_again(tmp_path):
    expected = json.loads((FIXTURES / "format-1/expected.json").read_text())
    old = local.load_model(FIXTURES / "format-1/MIMLGlocalModel")
    old.save(tmp_path / "again")
    bags = list(np.random.default_rng(0).normal(0, 2, (300, 2, 4)))
    for model in (old, local.load_model(tmp_path / "again")):
        scores = model.decision_function(expected["bags"])
        np.testing.assert_allclose(scores, expected["MIMLGlocalModel"]["rawPrediction"], rtol=0, atol=1e-9)
        assert (model.decision_rule, model.views, model.summary_.numMedoids) == ("score", "distances", 6)
        np.testing.assert_array_equal(model.predict(bags), model.decision_function(bags) >= 0)
        assert (model.predict(bags) != (model.predict_proba(bags) >= 0.5)).any()
    with pytest.raises(InputError, match="older than the completion of labels"):
        old.complete(bags, np.full((300, 4), np.nan))
    with pytest.raises(InputError, match="older than decision_rule 'macroF1'"):
        old.set_params(decision_rule="macroF1").predict(bags)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_pickled_estimators_open(version):
    saved = pickle.loads((FIXTURES / f"pickles/format-{version}.pickle").read_bytes())
    estimator, tolerance = saved["estimator"], 1e-9 if version == 1 else 1e-5
    assert estimator.classes_.tolist() == list("dacb")
    np.testing.assert_allclose(estimator.decision_function(saved["bags"]), saved["scores"], atol=tolerance)
    assert estimator.predict(saved["bags"]).tolist() == saved["predictions"]


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_pickled_model_of_events_opens(version, bags_of):
    estimator = pickle.loads((FIXTURES / f"pickles/events-{version}.pickle").read_bytes())
    expected = json.loads((FIXTURES / f"format-{version}-kinds/events.json").read_text())["probabilities"]
    np.testing.assert_allclose(estimator.predict_proba(bags_of["events"][:3]), expected, rtol=0, atol=1e-5)


def test_a_pickle_names_no_class_of_ours_but_the_estimator():
    pickled = pickle.dumps(local.load_model(FIXTURES / "format-1/MIMLGlocalModel"))
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("spark_miml")} == {"spark_miml.local.classifier"}
