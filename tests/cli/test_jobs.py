"""What a scheduler relies on: checks on quality, records of runs, and tables that grow night by night."""

import csv
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t
from sklearn.metrics import f1_score, hamming_loss, roc_auc_score

from spark_miml import local
from spark_miml.io.spark import tables
from tests.cli.conftest import CENTRES, survey_rows

OWL, FROG = CENTRES


def record():
    return json.loads(Path("run.json").read_text())


def night(count, seed, **columns):
    """One row a bag."""
    bags = np.random.default_rng(seed).uniform(0, 5, (count, 3, 2))
    return pd.DataFrame({"id": [f"{seed}-{n}" for n in range(count)], "bag": bags.tolist(), **columns})


def probabilities(model, rows):
    return local.load_model(model).predict_proba(list(map(np.array, rows["bag"])))


def two_classes(count, seed, gap):
    y = np.arange(count) % 2
    x = np.random.default_rng(seed).normal(gap * y[:, None, None], 1, (count, 1, 2))
    return x, np.array(["hit", "miss"])[y]


def save_classes(path, x, classes):
    pd.DataFrame({"id": range(len(x)), "bag": x.tolist(), "labels": classes[:, None].tolist()}).to_parquet(
        path
    )


def test_a_model_that_beats_guessing_is_not_replaced_by_one_that_does_not(run, spark):
    local.BagClassifier(views="pooled", scaling="none").fit(*two_classes(60, 0, 3)).save("model")
    before = sorted(Path("model").rglob("*"))
    save_classes("noise.parquet", *two_classes(60, 1, 0))
    train = ["train", "--input", "noise.parquet", "--model", "model", "--overwrite", "--json", "run.json"]
    train += ["--set", "views=pooled", "--set", "scaling=none"]
    assert "pass --force" in run(*train, status=3).err
    assert sorted(Path("model").rglob("*")) == before
    assert [record()[key] for key in ("status", "beatsGuessing", "model", "numBags")] == [3, False, None, 60]
    run(*train, "--force")
    assert local.load_model("model").summary_.heldOutMetrics == record()["heldOutMetrics"]
    assert re.fullmatch("[0-9a-f]{12}", record()["model"]["id"])


def test_evaluate_compares_two_models_subject_by_subject(run, spark):
    x, classes = two_classes(200, 0, 1.5)
    models = {"good": x, "half blind": x * [1, 0] + np.random.default_rng(0).normal(size=x.shape) * [0, 9]}
    x, truth = two_classes(400, 1, 1.5)
    for name, bags in models.items():
        model = local.BagClassifier(views="pooled", scaling="none").fit(bags, classes)
        model.save(name)
        models[name] = model.predict(x) == truth, model.predict_proba(x)[:, 0]
    save_classes("new.parquet", x, truth)
    flags = ["--model", "half blind", "--against", "good", "--json", "run.json", "--report", "page.html"]
    assert "clearly worse than good" in run("evaluate", "--input", "new.parquet", *flags, status=3).err
    found = record()["against"]["differences"]
    old, new = (roc_auc_score(truth == "hit", own[1]) for own in models.values())
    assert (found["areaUnderROC"]["old"], found["areaUnderROC"]["difference"]) == pytest.approx(
        (old, new - old)
    )
    gains = models["half blind"][0] * 1.0 - models["good"][0]
    margin = t.ppf(0.975, 399) * gains.std(ddof=1) / 20  # of the paired t test
    assert np.mean(found["accuracy"]["interval"]) == pytest.approx(gains.mean())
    assert np.ptp(found["accuracy"]["interval"]) / 2 == pytest.approx(margin, rel=0.2)

    rows = re.findall(
        r'"row">([^<]*)&nbsp;.</th>(?:\s*<td>[^<]*</td>){2}<td>([^<]*)', Path("page.html").read_text()
    )
    assert dict(rows) == {"ROC AUC": "0.500", "PR AUC": "0.500", "accuracy": "0.500", "macro F1": "0.333"}


def test_a_label_whose_column_is_left_out_is_unknown(run, survey):
    rows = pd.DataFrame(survey_rows(12, 1), columns=["id", "when", "pitch", "length", OWL, FROG])
    rows.loc[rows["id"] == "012", FROG] = 1  # a mistake
    rows.drop(columns=OWL).to_csv("frogs.csv", index=False)
    common = ["--input", "frogs.csv", "--model", survey.model, "--order-col", "when", "--label-cols", 4]
    run("evaluate", *common, "--json", "run.json", "--report", "page.html")
    truth, predicted = rows.groupby("id")[FROG].first(), rows.groupby("id")["length"].max() > 3
    assert record()["hammingLoss"] == pytest.approx(hamming_loss(truth, predicted)) != 0
    assert record()["macroF1Measure"] == pytest.approx(f1_score(truth, predicted))
    assert f"say nothing about '{OWL}', so the figures leave these out" in " ".join(record()["warnings"])
    run("score", *common, "--complete", "--output", "out.jsonl")
    completed = pd.read_json("out.jsonl", lines=True)["completedLabels"]
    assert [OWL in labels for labels in completed] == [False, True] * 6


def test_a_label_that_a_list_never_names_is_absent(run, survey):
    night(6, 0).to_parquet("a.parquet")
    night(6, 0, labels=[FROG[::-1], *[OWL] * 5]).drop(columns="bag").replace(FROG[::-1], "").to_csv(
        "l.csv", index=False
    )
    run(
        "evaluate", "--input", "a.parquet", "--labels", "l.csv", "--model", survey.model, "--json", "run.json"
    )
    assert [(row["label"], row["support"]) for row in record()["byLabel"]] == [(OWL, 5), (FROG, 0)]


def test_too_many_unusual_bags_are_not_published(run, survey):
    night(8, 0).assign(bag=lambda rows: [np.multiply(bag, 99).tolist() for bag in rows["bag"]]).to_parquet(
        "a.parquet"
    )
    Path("out.csv").touch()
    score = ["score", "--input", "a.parquet", "--model", survey.model, "--max-unusual", 0.5, "--overwrite"]
    assert "Unusual bags: 8 (100.0%" in run(*score, "--output", "out.csv", "--json", "run.json", status=3).err
    assert (record()["numUnusual"], record()["status"], record()["inputs"]) == (8, 3, ["a.parquet"])
    run(*score, "--output", "table:never", status=3)
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (["a.parquet", "out.csv", "run.json"], "")


def test_a_record_replaces_nothing_but_a_record(run, survey):
    Path("mine.json").write_text('{"command": "mine"}')
    score = ["score", "--input", survey.csv, "--model", survey.model, "--output", "out", "--json"]
    assert "will not be replaced" in run(*score, "mine.json", status=2).err
    assert "also writes" in run(*score, "out/run.json", status=2).err
    assert "which this command reads" in run(*score, survey.model / "run.json", status=2).err
    run("describe", "--input", survey.csv, *survey.flags, "--json", "run.json")
    assert (record()["numBags"], record()["bagSize"]["max"], record()["byLabel"][0]["bags"]) == (40, 3, 20)


def test_top_keeps_each_labels_best_bags(run, survey):
    rows = night(30, 0, site="=a")
    rows.assign(bag=[None, *rows["bag"][1:]]).to_parquet("a.parquet")
    score = ["score", "--input", "a.parquet", "--model", survey.model, "--set", "handleInvalid=keep"]
    score += ["--keep", "site", "--output", "top.csv", "--overwrite"]
    run(*score, "--long")
    whole = pd.read_csv("top.csv")
    assert (len(whole), set(whole[whole["rank"].isna()]["id"])) == (60, {"0-0"})
    run(*score, "--top", 4, "--json", "run.json")
    with open("top.csv", encoding="utf-8-sig", newline="") as file:
        header, *found = csv.reader(file)
    assert header == ["id", "site", "label", "probability", "rank", "model"]
    p = probabilities(survey.model, rows[1:])
    assert [[*row[:3], float(row[3]), int(row[4]), row[5]] for row in found] == [
        [f"0-{at + 1}", "'=a", label, pytest.approx(own[at]), rank, record()["model"]["id"]]
        for label, own in zip([f"'{OWL}", FROG], p.T, strict=True)
        for rank, at in enumerate(np.argsort(-own)[:4], 1)
    ]
    assert (record()["numBags"], record()["numInvalid"]) == (29, 1)


@pytest.fixture
def no_table(spark):
    yield
    spark.sql("drop table if exists scores")


@pytest.mark.usefixtures("no_table")
@pytest.mark.parametrize("output", [pytest.param("table:scores", marks=pytest.mark.slow), "scores"])
def test_a_rerun_replaces_only_its_own_night(run, spark, survey, output):
    def ids():
        df = spark.table("scores") if output != "scores" else spark.read.parquet(os.path.abspath(output))
        return sorted(row.id for row in df.where("rank > 0").select("id").distinct().collect())

    score = ["score", "--input", "a.parquet", "--model", survey.model, "--output", output, "--long"]
    nightly = [*score, "--partition-by", "day"]
    pd.concat([night(3, 1, day="01"), night(2, 2, day="02")]).to_parquet("a.parquet")
    run(*nightly, "--where", "day = '01'")
    run(*nightly, "--where", "day = '02'")
    night(1, 3, day="01").to_parquet("a.parquet")
    assert "day=01 already has rows" in run(*nightly, status=2).err
    run(*nightly, "--overwrite")
    assert ids() == ["2-0", "2-1", "3-0"]
    assert "Scored 0 bags" in run(*nightly, "--overwrite", "--where", "day = '09'", "--allow-empty").out
    assert "has the columns" in run(*nightly, "--overwrite", "--novelty", status=2).err
    run(*score, "--keep", "day", "--overwrite", status=2)
    assert ids() == ["2-0", "2-1", "3-0"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_table")
def test_a_table_without_partitions_survives_a_failed_write(run, spark, survey, monkeypatch):
    score = ["score", "--input", "a.parquet", "--model", survey.model, "--output", "table:scores"]
    (rows := night(3, 1)).to_parquet("a.parquet")
    run(*score)
    assert "--overwrite" in run(*score, status=2).err
    night(2, 2).to_parquet("a.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(tables.publish, "_swap", lambda *_: shutil.copy("absent", "x"))
        assert "Cannot write" in run(*score, "--overwrite", status=2).err
    found = [row.probability for row in spark.table("scores").orderBy("id").collect()]
    np.testing.assert_allclose(found, probabilities(survey.model, rows))
    run(*score, "--overwrite")
    assert spark.table("scores").count() == 2


def test_a_night_without_rows(run, survey):
    Path("a.csv").write_text("id,pitch,length\n")
    score = ["score", "--input", "a.csv", "--model", survey.model, "--output", "out.csv"]
    assert "has no" in run(*score, status=2).err
    run(*score, "--allow-empty")
    assert list(table := pd.read_csv("out.csv")) == [
        "id",
        "prediction",
        *(f"probability:{x}" for x in CENTRES),
    ]
    assert table.empty


def test_a_filter_is_taken_literally(run, spark):
    night(3, 0, kind=["${env:HOME}", "tea", os.environ["HOME"]]).to_parquet("a.parquet")
    run("convert", "--input", "a.parquet", "--where", "kind = '${env:HOME}'", "--output", "b.parquet")
    assert pd.read_parquet("b.parquet")["id"].tolist() == ["0-0"]
    assert spark.conf.get("spark.sql.variable.substitute") == "true"


@pytest.mark.parametrize(("rows_in_a_group", "is_shuffled"), [(20, False), (400, True)])
def test_stored_bags_are_shuffled_only_if_they_fill_too_few_partitions(
    run, spark, survey, rows_in_a_group, is_shuffled
):
    (rows := night(400, 0)).to_parquet("a.parquet", row_group_size=rows_in_a_group)
    with tables.configured(spark, {"spark.sql.files.openCostInBytes": "1"}):  # split even so small a file
        run("score", "--input", "a.parquet", "--model", survey.model, "--output", "out")
    parts = [pd.read_parquet(file)["id"].tolist() for file in sorted(Path("out").glob("part-*"))]
    assert (len(parts), min(map(len, parts)) > 100) == (2, True)
    assert (parts[0] + parts[1] != rows["id"].tolist()) == is_shuffled
