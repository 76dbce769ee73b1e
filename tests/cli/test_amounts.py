"""Numeric targets, through the readers and the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from spark_miml import InputError, io, local
from spark_miml.cli import main

QUICK = ["--set", "views=sums", "--set", "scaling=none"]


def orders(count, seed):
    random = np.random.default_rng(seed)
    ids = np.repeat(np.arange(count), random.integers(1, 6, count))
    rows = pd.DataFrame({"id": ids, "price": random.uniform(0, 9, len(ids)), "size": random.random(len(ids))})
    sums = rows.groupby("id").sum() + random.normal(0, 0.2, (count, 2))
    return rows, sums.set_axis(["spend", "load"], axis=1).reset_index()


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    rows, targets = orders(80, 0)
    targets.loc[:4, "load"] = np.nan
    rows.to_csv(folder / "rows.csv", index=False)
    targets.to_csv(folder / "targets.csv", index=False)
    data = ["--input", str(folder / "rows.csv"), "--labels", str(folder / "targets.csv")]
    assert main(["train", *data, "--target-cols", "spend,load", *QUICK, "--model", str(folder / "m")]) == 0
    bags = local.read_bags(folder / "rows.csv", labels=folder / "targets.csv", target_cols="spend,load")
    return data, folder / "m", bags, local.load_model(folder / "m").predict(bags.bags)


def test_both_readers_take_targets_from_the_rows_or_a_second_file(spark, tmp_path):
    rows, other = tmp_path / "rows.csv", tmp_path / "other.csv"
    rows.write_text('id,x,spend,n\na,1,"$1,200.50",2\na,2,"$1,200.50",2\nb,3,NA,0\nc,4,($3.00),\n')
    other.write_text("id;y\nb;1,5\na;?\n")
    cases = [
        ({"target_cols": "spend,n"}, ["n", "spend"], [[2, 1200.5], [0, None], [None, -3]]),
        (
            {"target_cols": "y", "labels": str(other), "unlisted": "none", "feature_cols": "x"},
            ["y"],
            [None, 1.5, 0],
        ),
    ]
    for options, names, expected in cases:
        found = local.read_bags(rows, **options)
        assert (found.label_names, found.feature_names) == (names, ["x"])
        np.testing.assert_array_equal(found.labels, np.array(expected, float).reshape(3, -1))
        assert [row.labels for row in io.read_bags(spark, rows, **options).collect()] == expected


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ("1,1,lots", {"target_cols": "y"}, "line 4.*'y' holds 'lots'"),
        ("1,1,inf", {"target_cols": "y"}, "line 4.*not a finite number"),
        ("1,2,3", {"target_cols": "y"}, "disagree"),
        ("1,1,3", {"target_cols": "z"}, "target_cols"),
        ("1,1,3", {"target_cols": "y", "label_cols": "x"}, "does not go with"),
        ("1.5,1.5,3.25", {"label_cols": "y"}, "--target-cols"),
    ],
)
def test_what_is_no_target_is_refused(tmp_path, values, options, message):
    lines = [f"{bag},0.5,{value}" for bag, value in zip("aab", values.split(","), strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(["id,x,y", *lines]))
    with pytest.raises(InputError, match=message):
        local.read_bags(tmp_path / "rows.csv", **options)


def test_score_writes_a_column_for_each_target_and_ranks_by_it(shop, run):
    data, model, _, predicted = shop
    run("score", *data[:2], "--model", model, "--output", "wide.csv", "--reasons", 1, "--explain")
    table = pd.read_csv("wide.csv")
    np.testing.assert_allclose(table[["prediction:load", "prediction:spend"]], predicted, atol=1e-4)
    assert table["reason1:spend"].isin(["price", "(size)"]).mean() > 0.8
    run("score", *data[:2], "--model", model, "--output", "top.csv", "--top", 1)
    assert pd.read_csv("top.csv")["id"].tolist() == predicted.argmax(axis=0).tolist()


def test_evaluate_has_scikit_learns_figures_and_the_gates_hold(shop, run):
    data, model, bags, predicted = shop
    noise = np.random.default_rng(0).random((80, 2))
    pd.DataFrame(noise, columns=["spend", "load"]).to_csv("noise.csv", index_label="id")
    local.BagRegressor(views="sums", scaling="none").fit(bags.bags, noise, None, None, bags.label_names).save(
        "bad"
    )
    run("evaluate", *data, "--model", model, "--json", "found.json", "--report", "page.html")
    found, known = json.loads(Path("found.json").read_text()), ~np.isnan(bags.labels)
    for name, metric in (("r2", r2_score), ("rmse", root_mean_squared_error), ("mae", mean_absolute_error)):
        each = [metric(bags.labels[rows, at], predicted[rows, at]) for at, rows in enumerate(known.T)]
        assert found[name] == pytest.approx(np.mean(each))
        assert found["intervals"][name][0] < found[name] < found["intervals"][name][1]
    assert Path("page.html").read_text(encoding="utf-8").count("<circle") == known.sum()
    assert "clearly worse" in run("evaluate", *data, "--model", "bad", "--against", model, status=3).err
    again = [*data[:3], "noise.csv", "--target-cols", "spend", *QUICK, "--model", model, "--overwrite"]
    assert "The old one stays" in run("train", *again, status=3).err


def test_describe_and_explain(shop, run):
    data, model, bags, _ = shop
    run("describe", *data, "--target-cols", "load", "--json", "found.json")
    [load] = json.loads(Path("found.json").read_text())["byTarget"]
    assert (load["unknown"], load["mean"]) == (5, pytest.approx(np.nanmean(bags.labels[:, 0])))
    run(
        "explain", *data[:2], "--where", "id = 3", "--model", model, "--output", "x.csv", "--heatmaps", "maps"
    )
    scores = pd.read_csv("x.csv").pivot(index="instance", columns="label", values="score")
    np.testing.assert_allclose(scores, local.load_model(model).instance_scores(bags.bags[3:4])[0], atol=1e-4)
    assert Path("maps/3.png").exists()


def test_a_table_of_bags_needs_no_flag_for_unnamed_targets(shop, run):
    _, _, bags, _ = shop
    y = bags.labels[:, ::-1]
    model = local.BagRegressor(views="sums", scaling="none").fit(bags.bags, y)
    model.save("unnamed")
    table = {"id": bags.ids, "bag": [bag.tolist() for bag in bags.bags], "labels": [None, *y[1:].tolist()]}
    pd.DataFrame(table).to_parquet("bags.parquet")
    run("evaluate", "--input", "bags.parquet", "--model", "unnamed", "--json", "found.json")
    found = json.loads(Path("found.json").read_text())
    assert found["r2"] == pytest.approx(model.score(bags.bags[1:], y[1:]))
