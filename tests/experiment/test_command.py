"""`spark-miml experiment` from end to end."""

import json

import numpy as np
import pytest
from sklearn.metrics import hamming_loss, label_ranking_average_precision_score

from spark_miml.cli import main
from spark_miml.experiment import comparison
from spark_miml.local import MIMLGlocalClassifier
from tests.samples import bag_frame, labelled_bags

BAGS, Y = labelled_bags(80, labels=3)
QUICK = ["--set", "methods=glocal", "--set", "scaling=none"]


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
    model = MIMLGlocalClassifier(scaling="none").fit([BAGS[i] for i in train], y[train])
    bags, truth = [BAGS[i] for i in test], Y[test]
    ranked = truth.any(axis=1) & ~truth.all(axis=1)
    expected = label_ranking_average_precision_score(truth[ranked], model.decision_function(bags)[ranked])
    assert run["metrics"]["averagePrecision"] == pytest.approx(expected)
    assert run["metrics"]["hammingLoss"] == pytest.approx(hamming_loss(truth, model.predict(bags)))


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
def test_a_test_set_of_the_users_own(experiment, tmp_path):
    train, test = write(tmp_path / "a.jsonl", range(50)), write(tmp_path / "b.jsonl", range(50, 80))
    [run] = experiment(*QUICK, "--test", test, data=train)["runs"]
    assert_matches_a_plain_fit(run, np.arange(50), np.arange(50, 80))


@pytest.mark.slow
def test_every_method_on_folds_and_again_on_the_written_splits(experiment, tmp_path):
    quick = ["--set", "scaling=none", "--set", "boost.maxIter=2", "--set", "instancesPerRound=200"]
    first = experiment(*quick, "--set", "numFolds=2")
    again = experiment(*quick, "--splits", tmp_path / "out" / "splits.csv", output=tmp_path / "again")
    assert list(first["summary"]) == ["glocal", "svm", "svm+", "boost"]
    for before, after in zip(first["runs"], again["runs"], strict=True):
        assert after["metrics"] == pytest.approx(before["metrics"])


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
    flags = [*QUICK, "--set", "numFolds=2", "--set", "groupCol=site"]
    assert "bag0" in experiment(*flags, data=path, status=2)
    runs = experiment(*flags, "--set", "handleInvalid=skip", "--overwrite", data=path)["runs"]
    assert sorted(run["numSkipped"] for run in runs) == [0, 1]
    assert [group["name"] for group in runs[0]["labelCorrelation"]["groups"]] == ["north", "south"]


def test_an_output_that_would_change_an_input_is_refused(experiment, tmp_path):
    assert "which this command reads" in experiment(output=tmp_path, status=2)
    assert "which this command reads" in experiment("--test", tmp_path / "out" / "test.csv", status=2)
    assert "not allowed with" in experiment("--test", "a", "--splits", "b", status=2)
