import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from spark_miml import InputError, local
from spark_miml.ml import Glocal, MIMLGlocalModel
from tests import naive

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def saved(tmp_path):
    local.load_model(FIXTURES / "format-1/MIMLGlocalModel").save(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_can_be_read_and_applied_with_json_and_parquet_alone(saved):
    def array(entry):
        entry = entry["$array"]
        data = b"".join(row["bytes"] for row in pieces if row["array"] == entry["number"])
        return np.frombuffer(data, entry["dtype"]).reshape(entry["shape"])

    metadata = json.loads((saved / "metadata/part-00000").read_text())
    pieces = [row for name in metadata["files"] for row in pq.read_table(saved / name).to_pylist()]
    head, bags = metadata["state"]["model"]["scorer"]["heads"]["distances"], [np.arange(8.0).reshape(2, 4)]
    scaler, measure = head["view"]["scaler"], head["view"]["measure"]
    medoids = np.split(array(measure["reference"]["instances"]), array(measure["reference"]["offsets"])[1:-1])
    scaled = [(bag - array(scaler["shift"])) @ array(scaler["factor"]) for bag in bags]
    features = naive.hausdorff_matrix(scaled, medoids, measure["distance"])
    scores = features @ array(head["coefficients"]) + array(head["intercepts"])
    np.testing.assert_allclose(scores, local.load_model(saved).decision_function(bags), atol=1e-9)


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda p: shutil.rmtree(p), "There is no model at"),
        (lambda p: shutil.rmtree(p / "metadata"), "half-written"),
        (lambda p: (p / "metadata/part-00000").write_text('{"class": '), "cannot be read"),
        (
            lambda p: edit(p / "metadata/part-00000", b'"seed": 0', b'"seed": 1'),
            "does not match its checksum",
        ),
        (
            lambda p: edit(p / "metadata/part-00000", b'"formatVersion": ', b'"formatVersion": 9'),
            "newer than",
        ),
        (lambda p: next(p.glob("data-*/*")).unlink(), "parquet is missing"),
        (lambda p: edit(next(p.glob("data-*/*")), b"PAR1", b"PAR2"), "parquet does not match"),
    ],
)
def test_a_broken_model_is_refused_with_the_reason(spark, saved, damage, reason):
    damage(saved)
    for load in (MIMLGlocalModel.load, local.load_model):
        with pytest.raises(InputError, match=reason):
            load(str(saved))


def test_another_stage_is_refused(spark, saved):
    with pytest.raises(InputError, match="holds a MIMLGlocalModel, not a Glocal"):
        Glocal.load(str(saved))


def test_overwriting_never_loses_anything(spark, saved, tmp_path, monkeypatch):
    model = MIMLGlocalModel.load(saved.as_uri()).setThreshold(0.25)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/plan.txt").write_text("mine")
    with pytest.raises(InputError, match="not an earlier result"):
        model.write().overwrite().save(str(tmp_path / "notes"))
    with pytest.raises(InputError, match="already exists"):
        model.save(str(saved))
    with monkeypatch.context() as patch:
        patch.setattr("spark_miml.io.storage.model_format._checksum", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.write().overwrite().save(str(saved))
    assert MIMLGlocalModel.load(str(saved)).getThreshold() is None

    model.write().overwrite().save(str(saved))
    loaded = MIMLGlocalModel.load(str(saved))
    assert loaded.getThreshold() == 0.25
    assert str(loaded.summary) == str(model.summary)
    assert loaded.summary.regParamScores == model.summary.regParamScores
    np.testing.assert_allclose(np.diagonal(loaded.summary.labelLaplacians, axis1=1, axis2=2), 1)
    assert sorted(
        path.name for path in tmp_path.rglob("*") if path.parent == tmp_path or path.suffix == ".txt"
    ) == ["model", "notes", "plan.txt"]
