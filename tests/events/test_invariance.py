"""Scores do not depend on the order of the rows, the format, the session's zone, or who gathers the bags."""

import json
from os.path import abspath

import mlflow
import numpy as np
import pandas as pd
import pytest

from spark_miml import InputError, local
from spark_miml.io import read_bags
from spark_miml.ml import BagAssembler, MIMLGlocalModel
from spark_miml.mlflow import save_model
from tests.cli.conftest import run  # noqa: F401

ZONE = "Asia/Kolkata"


def log(seed, count=60):
    """Many events of a bag share a time and a step. The label needs the hour, and which event is last."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": np.repeat(np.arange(count), 4), "step": random.choice([9, 10], 4 * count)})
    hours = 24 * random.integers(13, 15, len(rows)) + np.where(rows.id % 2, 3, 9)
    rows["time"] = (pd.Timestamp("2024-05-01") + pd.to_timedelta(hours, "h")).as_unit("us")
    rows["kind"] = random.choice(["tea", "jam"], len(rows))
    rows["amount"] = random.uniform(1, 9, len(rows)).round(2)
    return rows


def fitted(**options):
    rows = log(0, 200)
    last = rows.sort_values(options.get("order_col", "time")).groupby("id").amount.last()
    rows.assign(night=rows.id % 2, large=rows.id.map(last > 5).astype(int)).to_csv("old.csv", index=False)
    data = local.read_bags("old.csv", label_cols="night,large", **options)
    return local.MIMLGlocalClassifier(views="statistics").fit(data.bags, data.labels, data.label_names)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def chicago(spark):
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/Chicago")
    yield spark
    spark.conf.set("spark.sql.session.timeZone", before)


def spellings(rows):
    """The same events: as clock times, and as instants in the model's zone and in another."""
    instants = rows.time.dt.tz_localize(ZONE)
    for seed, times in enumerate([rows.time, instants, instants.dt.tz_convert("America/Denver")]):
        yield rows.assign(time=times).sample(frac=1, random_state=seed)


def frames(rows):
    return [bag.drop(columns="id") for _, bag in rows.groupby("id")]


def locally(model, rows, options):
    yield "by hand", model.predict_proba(frames(rows))
    rows.to_parquet("new.parquet", index=False)
    rows.to_csv("new.csv", index=False)
    rows.assign(time=rows.time.map(pd.Timestamp.isoformat)).to_json("new.jsonl", orient="records", lines=True)
    for name in ("new.parquet", "new.csv", "new.jsonl"):
        data = local.read_bags(name, **options)
        yield name, model.predict_proba(data.bags)[np.argsort(list(map(int, data.ids)))]
    records = [bag.astype({"time": str}).to_dict("records") for bag in frames(rows)]
    served = mlflow.pyfunc.load_model("served").predict(pd.DataFrame({"bag": records}))
    yield "MLflow", pd.DataFrame(served.probability.tolist()).to_numpy()


def on_spark(spark, options):
    model = MIMLGlocalModel.load(abspath("model"))
    ways = {name: read_bags(spark, name, **options) for name in ("new.parquet", "new.csv")}
    rows = spark.read.parquet(abspath("new.parquet"))
    ways["BagAssembler"] = BagAssembler(orderCol=options.get("order_col")).transform(rows)
    ways["BagAssembler, not told the order"] = BagAssembler().transform(rows)
    for name, bags in ways.items():
        scored = sorted(
            (int(id), own) for id, own in model.transform(bags).select("id", "probability").collect()
        )
        yield name, np.array([own for _, own in scored])


@pytest.mark.parametrize(
    ("options", "spelling"),
    [
        ({"order_col": "step"}, 2),
        *(pytest.param({}, spelling, marks=pytest.mark.slow) for spelling in range(3)),
    ],
)
def test_scores_are_the_same_whoever_gathers_the_bags(chicago, options, spelling):
    model, rows = fitted(time_zone=ZONE, **options), log(1)
    model.save("model")
    save_model(model, "served")
    expected = model.predict_proba(frames(rows))
    assert np.ptp(expected, axis=0).min() > 0.3
    for number, changed in enumerate(spellings(rows)):
        ways = dict(locally(model, changed, options))
        if number == spelling:
            ways |= {f"Spark, {name}": found for name, found in on_spark(chicago, options)}
        for name, found in ways.items():
            assert found == pytest.approx(expected, abs=1e-5), (name, number)


def test_rows_without_an_order_are_a_set():
    model = fitted(ignore_cols="time")
    rows = log(1).drop(columns="time")
    assert model.predict_proba(frames(rows[::-1])) == pytest.approx(model.predict_proba(frames(rows)))


def test_positions_are_those_of_the_bag_as_given():
    model, bags = fitted(order_col="step"), frames(log(1, 10))
    reversed_bags = [bag[::-1] for bag in bags]
    for given, back in zip(model.instance_scores(bags), model.instance_scores(reversed_bags), strict=True):
        assert given == pytest.approx(back[::-1])
    keys, back = model.explain(bags)[0], model.explain(reversed_bags)[0]
    assert np.array_equal(np.where(keys < 0, keys, 3 - keys), back)
    log(1).drop(columns="step").to_csv("new.csv", index=False)
    with pytest.raises(InputError, match="ordered by the column 'step'"):
        model.predict(local.read_bags("new.csv").bags)


def test_a_zone_that_training_never_knew_is_not_guessed():
    model, rows = fitted(), log(1, 10)
    rows.assign(time=rows.time.dt.tz_localize(ZONE).dt.tz_convert("-06:00")).to_csv("new.csv", index=False)
    with pytest.raises(InputError, match="trained on times without a zone"):
        model.predict(local.read_bags("new.csv").bags)
    told = model.predict_proba(local.read_bags("new.csv", time_zone=ZONE).bags)
    assert told == pytest.approx(model.predict_proba(frames(rows)))


def test_the_bins_of_pandas_are_categories():
    rows = log(0).assign(band=lambda rows: pd.cut(rows.amount, [0, 5, 10]))[["id", "time", "band"]]
    bags = frames(rows.assign(time=rows.time + pd.to_timedelta(rows.id, "s")).groupby("id").head(1))
    classes = [bag.band.iloc[0].left for bag in bags]
    assert local.BagClassifier(views="statistics").fit(bags, classes).score(bags, classes) == 1


@pytest.mark.parametrize("form", ["dataframe_records", "instances", "inputs"])
def test_mlflow_takes_the_bags_own_columns_in_each_form_of_request(form):
    from mlflow.pyfunc.scoring_server import invocations

    rows = log(0).assign(age=lambda rows: rows.id % 3 * 20.5, cutoff=pd.Timestamp("2024-05-15"))
    model = local.BagClassifier(views="statistics").fit(frames(rows), np.arange(60) % 3 > 0)
    save_model(model, "served")
    bags = frames(rows)[:3]
    if form != "instances":  # MLflow makes one array of those, so it takes only bags of one size
        bags[2] = bags[2].assign(time=pd.NaT)
    events = [bag.dropna().drop(columns=["age", "cutoff"]).astype({"time": str}) for bag in bags]
    table = pd.DataFrame({"bag": [own.to_dict("records") for own in events], "age": [0, 20.5, 41]})
    table["cutoff"] = "2024-05-15"
    body = json.dumps({form: table.to_dict("list" if form == "inputs" else "records")})
    served = mlflow.pyfunc.load_model("served")
    answer = invocations(body, "application/json", served, served.metadata.get_input_schema())
    found = [list(row["probability"].values()) for row in json.loads(answer.response)["predictions"]]
    assert np.array(found) == pytest.approx(model.predict_proba(bags))
    assert len(served.predict(served.input_example)) == 1


def converted(run, *flags):  # noqa: F811
    run("convert", *flags, "--output", "bags.parquet", "--overwrite")
    return pd.read_parquet("bags.parquet")


@pytest.mark.parametrize("name", ["new.csv", pytest.param("new.parquet", marks=pytest.mark.slow)])
def test_a_filter_takes_dates_and_amounts_as_such(run, spark, name):  # noqa: F811
    rows = log(1, 10)
    written = rows.assign(time=rows.time.dt.strftime("%d/%m/%Y %H:%M"), amount="$" + rows.amount.astype(str))
    getattr(written, f"to_{name[4:]}")(name, index=False)
    bags = converted(
        run, "--input", name, "--order-col", "time", "--where", "time < '2024-05-15' and amount > 3"
    )
    found = [event["amount"] for bag in bags.bag for event in bag]
    assert sorted(found) == sorted(rows.amount[(rows.time < "2024-05-15") & (rows.amount > 3)])


@pytest.mark.slow
def test_rows_without_an_id_are_left_out_on_request_and_counted(run, spark):  # noqa: F811
    log(1, 10).assign(id=lambda rows: rows.id.where(rows.id > 1)).to_csv("new.csv", index=False)
    assert "handleInvalid" in run("describe", "--input", "new.csv", status=2).err
    printed = run("describe", "--input", "new.csv", "--bad-bags", "keep")
    assert "have no id, and were left out: 8." in printed.err
    assert "bags: 8\n" in printed.out


def test_several_tables_are_joined_by_id_and_by_column_name(run, spark):  # noqa: F811
    orders = log(1, 6).assign(label=lambda rows: np.where(rows.id % 2, "odd", "even"))
    calls = orders[["id", "time"]][::8].assign(minutes=7.5, id=lambda rows: rows.id + 2)
    orders.to_parquet("orders.parquet", index=False)
    calls.to_csv("calls.csv", index=False)
    bags = converted(run, "--input", "orders.parquet", "--input", "calls.csv").set_index("id")
    assert bags.bag.map(len).to_dict() == {"0": 4, "1": 4, "2": 5, "3": 4, "4": 5, "5": 4, "6": 1}
    assert bags.labels["2"].tolist() == ["even"]
    last = bags.bag["2"][-1]
    assert (last["source"], last["minutes"], last["amount"]) == ("calls", 7.5, None)


@pytest.mark.slow
def test_a_model_knows_its_tables_by_their_columns(run, spark):  # noqa: F811
    orders = log(0).assign(label=lambda rows: np.where(rows.id % 2, "calls", "silent"))
    orders.assign(time=orders.time.dt.floor("D")).to_parquet("orders.parquet", index=False)
    calls = orders.query("id % 2 == 1")[["id", "time"]].assign(minutes=7.5)
    calls.to_csv("calls.csv", index=False)
    run(
        "train",
        "--input",
        "orders.parquet",
        "--input",
        "calls.csv",
        "--model",
        "model",
        "--set",
        "views=statistics",
    )
    calls[calls.id < 20].to_parquet("tonight.parquet", index=False)
    for more, callers in {("--input", "tonight.parquet"): range(1, 20, 2), (): ()}.items():
        run(
            "score",
            *more,
            "--input",
            "orders.parquet",
            "--model",
            "model",
            "--output",
            "out.csv",
            "--overwrite",
        )
        scores = pd.read_csv("out.csv")
        assert sorted(scores.id[scores.prediction == "calls"]) == list(callers)
