"""`spark-miml experiment` from end to end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, hamming_loss, label_ranking_average_precision_score, roc_auc_score

from spark_miml.cli import main
from spark_miml.experiment import comparison
from spark_miml.local import MIMLGlocalClassifier
from tests.samples import bag_frame, labelled_bags

BAGS, Y = labelled_bags(80, labels=3)
RELEASED = Path(__file__).with_name("released")  # written by version 0.1.0, less one run
QUICK = ["--set", "methods=glocal", "--set", "scaling=none", "--set", "views=distances"]


def write(path, rows=range(80), names=("<b>", "=sum", "山"), **more):
    records = (
        {"id": f"bag{i}", "bag": BAGS[i].tolist(), "labels": [names[j] for j in np.flatnonzero(Y[i])]}
        | {key: values[i] for key, values in more.items()}
        for i in rows
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture
def experiment(spark, tmp_path, capsys):
    def experiment(*flags, data=tmp_path / "bags.jsonl", output=tmp_path / "out", status=0):
        capsys.readouterr()
        returned = main(["experiment", *map(str, ["--input", data, "--output", output, *flags])])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed.err if status else json.loads((output / "results.json").read_text())

    write(tmp_path / "bags.jsonl")
    return experiment


def assert_matches_a_plain_fit(run, train, test, y=Y):
    model = MIMLGlocalClassifier(scaling="none", views="distances").fit([BAGS[i] for i in train], y[train])
    bags, truth = [BAGS[i] for i in test], Y[test]
    ranked = truth.any(axis=1) & ~truth.all(axis=1)
    expected = label_ranking_average_precision_score(truth[ranked], model.decision_function(bags)[ranked])
    assert run["metrics"]["averagePrecision"] == pytest.approx(expected)
    assert run["metrics"]["hammingLoss"] == pytest.approx(hamming_loss(truth, model.predict(bags)))


@pytest.mark.slow
def test_an_interrupted_experiment_goes_on_and_matches_plain_fits(experiment, tmp_path, monkeypatch):
    flags, calls, measure = (
        [*QUICK, "--set", "numRepeats=2", "--set", "knownRatio=0.7"],
        [],
        comparison.make_run,
    )

    def interrupted_once(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(comparison, "make_run", interrupted_once)
    assert "[1/2] glocal: average precision" in experiment(*flags, status=1)
    assert "Unfinished" in (tmp_path / "out" / "report.html").read_text()
    results = experiment(*flags)
    assert (len(calls), len(results["runs"])) == (3, 2)
    for seed, run in enumerate(results["runs"]):
        known = np.random.default_rng(1000 + seed).random(Y.shape) < 0.7
        train, test = np.split(np.random.default_rng(seed).permutation(80), [60])
        assert_matches_a_plain_fit(run, train, test, np.where(known, Y, np.nan))

    path = tmp_path / "bags.jsonl"
    path.write_text(path.read_text().replace(repr(float(BAGS[7][0, 0])), "0.5"))
    assert "another data set" in experiment(*flags, status=2)


@pytest.mark.slow
def test_one_weighted_label_and_a_test_set_of_the_users_own(experiment, tmp_path):
    weights = 1 + np.arange(80) % 3 / 2
    for name, rows in (("a.csv", range(50)), ("b.csv", range(50, 80))):
        cells = ([i, *instance, weights[i], int(Y[i, 0])] for i in rows for instance in BAGS[i].tolist())
        header = ["id", *(f"f{j}" for j in range(BAGS[0].shape[1])), "w", "ill"]
        lines = (";".join(map(str, row)).replace(".", ",") for row in [header, *cells])
        (tmp_path / name).write_text("\n".join(lines))
    flags = ["--label-cols", "ill", "--set", "weightCol=w", "--test", tmp_path / "b.csv"]
    results = experiment(*QUICK, *flags, data=tmp_path / "a.csv")
    model = MIMLGlocalClassifier(scaling="none", views="distances").fit(
        BAGS[:50], Y[:50, :1], sample_weight=weights[:50]
    )
    truth, found = {"y_true": Y[50:, 0], "sample_weight": weights[50:]}, results["runs"][0]["metrics"]
    assert results["rankedBy"] == "areaUnderROC"
    assert found["areaUnderROC"] == pytest.approx(
        roc_auc_score(y_score=model.decision_function(BAGS[50:]), **truth)
    )
    assert found["accuracy"] == pytest.approx(accuracy_score(y_pred=model.predict(BAGS[50:]), **truth))


@pytest.mark.slow
def test_every_method_on_a_split_from_a_file(experiment, tmp_path):
    roles = (f"bag{i},{'test' if i % 4 else 'train'}\n" for i in range(80))
    (tmp_path / "mine.csv").write_text("id,quarter\n" + "".join(roles))
    quick = [*QUICK[2:], "--set", "boost.maxIter=2", "--set", "instancesPerRound=200"]
    results = experiment(*quick, "--splits", tmp_path / "mine.csv")
    assert list(results["summary"]) == ["glocal", "svm", "svm+", "boost", "pooled"]
    assert_matches_a_plain_fit(results["runs"][0], np.arange(0, 80, 4), np.flatnonzero(np.arange(80) % 4))


@pytest.mark.slow
def test_an_experiment_that_the_first_version_left_unfinished_goes_on(experiment, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "out", ignore=shutil.ignore_patterns("bags.jsonl"))
    before = {file: file.read_bytes() for file in (tmp_path / "out" / "runs").iterdir()}
    flags = ["--set", "methods=glocal,svm", "--set", "numRepeats=2", "--set", "scaling=none"]
    runs = experiment(*flags, data=RELEASED / "bags.jsonl")["runs"]
    assert ["areaUnderROC" in run["metrics"] for run in runs] == [False, True, False, False]
    assert runs[1]["metrics"]["averagePrecision"] == pytest.approx(0.7)  # what that version found there
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.slow
def test_a_table_with_numeric_labels_and_no_ids(spark, experiment):
    df = bag_frame(spark, BAGS, Y).orderBy("id").coalesce(1)
    labels = "transform(labels, x -> element_at(array(2, 10, 30), ascii(x) - 96)) labels"
    df.selectExpr("bag", labels).createOrReplaceTempView("experiment_bags")
    results = experiment(*QUICK, "--set", "numRepeats=1", data="table:experiment_bags")
    assert results["data"]["labels"] == ["2", "10", "30"]
    assert_matches_a_plain_fit(results["runs"][0], *np.split(np.random.default_rng(0).permutation(80), [60]))


@pytest.mark.slow
def test_groups_and_invalid_bags(experiment, tmp_path):
    path = write(tmp_path / "sites.jsonl", site=["north", "south"] * 40)
    path.write_text(path.read_text().replace(json.dumps(BAGS[0].tolist()), "[]"))
    flags = [*QUICK, "--set", "numRepeats=1", "--set", "groupCol=site"]
    assert "bag0" in experiment(*flags, data=path, status=2)
    runs = experiment(*flags, "--set", "handleInvalid=skip", "--overwrite", data=path)["runs"]
    assert runs[0]["numSkipped"] == 1
    assert [group["name"] for group in runs[0]["residualCorrelation"]["groups"]] == ["north", "south"]


def test_an_output_that_would_change_an_input_is_refused(experiment, tmp_path):
    assert "which this command reads" in experiment(output=tmp_path, status=2)
    assert "which this command reads" in experiment("--test", tmp_path / "out" / "test.csv", status=2)
    assert "not allowed with" in experiment("--test", "a", "--splits", "b", status=2)
