"""Reasons, on labels whose cause is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from spark_miml import InputError, local
from spark_miml.ml import MIMLGlocalModel
from tests.cli.conftest import run  # noqa: F401

CUTOFF = pd.Timestamp("2024-04-01")
CAUSES = {"busy": "(size)", "old": "age", "refund": "kind", "silent": "(recency)"}


def customers(count, seed):
    """A log, and each customer's labels. `amount` causes nothing."""
    random, logs, labels = np.random.default_rng(seed), [], []
    for number in range(count):
        busy, old, refund, silent = flags = random.random(4) < 0.5
        size = 12 if busy else 4
        ages = np.append(
            random.uniform(60, 90, size - 1), random.uniform(40, 60) if silent else random.uniform(1, 9)
        )
        kinds = random.choice(["tea", "jam"], size).astype(object)
        kinds[random.integers(size)] = "=refund" if refund else "tea"
        times = (CUTOFF - pd.to_timedelta(ages, "D")).floor("s").astype("datetime64[us]")
        events = {
            "time": times,
            "kind": kinds,
            "amount": random.random(size),
            "age": random.uniform(20, 40) + 40 * old,
        }
        logs.append(pd.DataFrame({"id": number, "cutoff": CUTOFF.to_datetime64().astype("M8[us]"), **events}))
        labels.append(flags)
    return logs, pd.DataFrame(labels, columns=list(CAUSES))


def bags_of(logs):
    return [log.drop(columns="id") for log in logs]


NEW, TRUTH = customers(16, 1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    logs, labels = customers(300, 0)
    model = local.MIMLGlocalClassifier(views="statistics").fit(bags_of(logs), labels)
    model.save(path := tmp_path_factory.mktemp("reasons") / "model")
    return path, model.feature_contributions(bags_of(NEW))


def test_the_first_reason_is_the_cause_whether_or_not_the_label_applies(saved):
    table = saved[1]
    assert list(table) == ["bag", "label", "feature", "contribution"]
    assert len(table) == 16 * 4 * 6
    first = table.groupby(["label", "bag"]).first()
    # Not in all bags, since reasons tell what the model does: it leans on other columns near a threshold.
    assert (first["feature"] == first.index.get_level_values("label").map(CAUSES)).mean() > 0.85
    for label, cause in CAUSES.items():
        applies = TRUTH[label].to_numpy()
        assert (first.loc[label]["feature"][applies] == cause).mean() > 0.85
        own = table[(table["label"] == label) & (table["feature"] == cause)]["contribution"].to_numpy()
        assert own[applies].min() > max(own[~applies].max(), 0)


def test_spark_gives_the_reasons_of_local(saved, spark, tmp_path):
    from spark_miml.io import read_bags

    pd.concat(NEW).to_parquet(tmp_path / "log.parquet", index=False)
    model, bags = MIMLGlocalModel.load(str(saved[0])), read_bags(spark, tmp_path / "log.parquet")
    found = model.explainFeatures(model.transform(bags), top=1).toPandas()
    assert list(found) == ["id", "cutoff", "label", "feature", "contribution"]
    found, expected = (
        table.groupby([table[key].astype(int), "label"]).first()
        for table, key in ((found, "id"), (saved[1], "bag"))
    )
    assert found["feature"].tolist() == expected["feature"].tolist()
    np.testing.assert_allclose(found["contribution"], expected["contribution"], atol=1e-6)
    with pytest.raises(InputError, match="top must be"):
        model.explainFeatures(bags, 0)


@pytest.mark.parametrize(
    "flags",
    [["out.csv"], pytest.param(["out.jsonl"], marks=pytest.mark.slow), ["long.csv", "--long"]],
    ids=" ".join,
)
def test_score_writes_the_reasons(run, spark, saved, flags):  # noqa: F811
    pd.concat(NEW).to_parquet("log.parquet", index=False)
    run("score", "--input", "log.parquet", "--model", saved[0], "--reasons", 2, "--output", *flags)
    if flags[0] == "out.jsonl":
        records = map(json.loads, Path("out.jsonl").read_text().splitlines())
        found = [next(own for own in row["reasons"] if own["label"] == "old").values() for row in records]
        found = [list(own)[1:] for own in found]
    elif flags[0] == "out.csv":
        found = pd.read_csv("out.csv")[["reason1:old", "contribution1:old"]].to_numpy().tolist()
    else:
        table = pd.read_csv("long.csv").query("label == 'old'").sort_values("id")
        assert list(table)[-5:] == ["model", "reason1", "contribution1", "reason2", "contribution2"]
        found = table[["reason1", "contribution1"]].to_numpy().tolist()
    expected = saved[1].query("label == 'old'").groupby("bag")[["feature", "contribution"]].first()
    assert found == [[name, pytest.approx(value, abs=1e-6)] for name, value in expected.to_numpy()]
