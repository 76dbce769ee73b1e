"""The commands on bags that are an id at a cut-off."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from spark_miml import local

CUTOFFS = ["2024-02-01", "2024-03-01", "2024-04-01"]


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    """30 customers at three cut-offs. One is active who bought in the 20 days before. c0 never bought."""
    folder, random = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 100, 116), "D")
    log = pd.DataFrame(
        {"id": [f"c{n}" for n in range(1, 30)] * 4, "day": days.date, "amount": random.random(116)}
    )
    cases = pd.DataFrame([(f"c{n}", day) for n in range(30) for day in CUTOFFS], columns=["id", "cutoff"])
    ages = [(pd.Timestamp(day) - days[log["id"] == name]).days for name, day in cases.to_numpy()]
    cases["active"] = [int(((own > 0) & (own <= 20)).any()) for own in ages]
    log.to_parquet(folder / "log.parquet"), cases.to_csv(folder / "cases.csv", index=False)
    data = local.read_bags(folder / "log.parquet", labels=folder / "cases.csv", label_cols="active")
    model = local.MIMLGlocalClassifier(views="statistics").fit(
        data.bags, pd.DataFrame({"active": data.labels[:, 0]})
    )
    model.save(folder / "model")
    listed = ["--input", folder / "log.parquet", "--labels", folder / "cases.csv", "--label-cols", "active"]
    return folder, listed, log


def test_scores_are_ranked_within_each_cutoff(run, shop):
    folder, listed, _ = shop
    score = ["score", *listed, "--model", folder / "model"]
    run(*score, "--output", "all.csv")
    run(*score, "--output", "top", "--top", 2, "--partition-by", "cutoff")
    every, top = pd.read_csv("all.csv"), pd.read_parquet("top")
    assert list(every) == ["id", "cutoff", "prediction", "probability:active"]
    assert sorted(every["cutoff"]) == sorted(CUTOFFS * 30)
    assert sorted(name for name in os.listdir("top") if "=" in name) == [f"cutoff={day}" for day in CUTOFFS]
    best = every.groupby("cutoff")["probability:active"].nlargest(2)
    assert top.sort_values(["cutoff", "rank"])["probability"].tolist() == pytest.approx(best.tolist())

    empty = ["--where", "amount > 9", "--cutoff", CUTOFFS[0], "--allow-empty", "--output", "none.csv"]
    run("score", "--input", folder / "log.parquet", "--model", folder / "model", *empty)
    assert list(pd.read_csv("none.csv")) == list(every)


def test_an_id_is_one_subject_at_all_its_cutoffs(run, shop):
    folder, listed, _ = shop
    printed = run("evaluate", *listed, "--model", folder / "model", "--report", "page.html").out
    assert "90 bags (0 invalid) of 30 subjects, at 2024-02-01 to 2024-04-01" in printed
    assert "cut-offs run from 2024-02-01 to 2024-04-01" in Path("page.html").read_text()
    lines = run("describe", *listed).out.splitlines()
    assert {"repeated ids: 0", "subjects: 30", "cut-offs: 3 (2024-02-01 to 2024-04-01)"} <= set(lines)


def test_only_the_events_before_a_cutoff_are_explained(run, shop):
    folder, listed, log = shop
    run("explain", *listed, "--model", folder / "model", "--output", "events.csv")
    found = pd.read_csv("events.csv").groupby("cutoff")["score"].count()
    assert found.to_dict() == {day: (log["day"].astype(str) < day).sum() for day in CUTOFFS}


@pytest.mark.slow
def test_an_experiment_tests_on_the_latest_cases_of_other_customers(run, shop):
    settings = ["--set", "methods=glocal", "--set", "views=statistics", "--set", "numFolds=2"]
    run("experiment", *shop[1], *settings, "--output", "results", "--json", "run.json")
    record, splits = json.loads(Path("run.json").read_text()), pd.read_csv("results/splits.csv")
    assert record["protocol"]["kind"] == "time"
    assert "both sides" not in str(record["warnings"])
    train, test = (splits[splits["split1"] == role] for role in ("train", "test"))
    assert set(train["id"]).isdisjoint(test["id"])
    assert (set(train["cutoff"]), set(test["cutoff"])) == (set(CUTOFFS[:2]), {CUTOFFS[2]})
