"""A baseline through `train`, `score` and `evaluate`."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import hamming_loss

from spark_miml.cli import main
from tests.samples import bag_frame, labelled_bags


@pytest.mark.slow
def test_train_score_and_evaluate_agree(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bags, y = labelled_bags(60, labels=3)
    bag_frame(spark, bags, y).write.parquet(str(tmp_path / "bags"))
    common = ["--input", "bags", "--model", "model"]
    assert main(["train", *common, "--set=scaling=none", "--set=method=svm+"]) == 0
    assert "support vectors: " in capsys.readouterr().out
    assert main(["score", *common, "--output", "scores.csv"]) == 0
    assert main(["evaluate", *common, "--json", "report.json"]) == 0

    with open("scores.csv", encoding="utf-8-sig", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["id"]))
    scores = np.array([[float(row[f"score:{label}"]) for label in "abc"] for row in rows])
    loss = json.loads((tmp_path / "report.json").read_text())["hammingLoss"]
    assert loss == pytest.approx(hamming_loss(y, scores >= 0))
    assert loss < y.mean()
