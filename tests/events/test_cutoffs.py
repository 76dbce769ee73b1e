"""Cases: a bag for each id and cut-off, with the events before it. The expected bags are cut by pandas."""

import logging
from os.path import abspath

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import PipelineModel
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import functions as F

from spark_miml import InputError, local
from spark_miml.io import label_table, read_bags
from spark_miml.ml import BagAssembler, MIMLGlocal, MIMLGlocalModel
from tests.cli.conftest import run  # noqa: F401

CUTOFFS = pd.to_datetime(["2024-03-01", "2024-04-01"]).as_unit("us")


def log(seed=0, customers=40):
    """Some events fall on a cut-off. The last two customers have no events, and the first has no case."""
    random = np.random.default_rng(seed)
    days = random.integers(120, size=4 * customers)
    days[:8] = 60
    events = pd.DataFrame({"id": np.arange(len(days)) % (customers - 2)})
    events["time"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).as_unit("us")
    events["kind"] = random.choice(["tea", "jam"], len(days))
    events["amount"] = random.uniform(1, 9, len(days)).round(3)
    cases = pd.MultiIndex.from_product([CUTOFFS, range(1, customers)], names=["cutoff", "id"]).to_frame(False)
    return events, cases.assign(active=[int(len(own) > 0) for own in amounts(events, cases, 30).values()])


def amounts(events, cases, days=10**4):
    def before(id, cutoff):
        own = events[(events.id == id) & (events.time < cutoff)]
        return sorted(own.amount[own.time >= cutoff - pd.Timedelta(days=days)])

    return {(case.id, case.cutoff): before(case.id, case.cutoff) for case in cases.itertuples()}


def amounts_in(df):
    rows = df.select("id", F.col("cutoff").cast("string"), F.sort_array("bag.amount")).collect()
    assert len({row[:2] for row in rows}) == len(rows)
    return {(int(id), pd.Timestamp(cutoff)): own for id, cutoff, own in rows}


EVENTS, CASES = log()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"events": EVENTS, "cases": CASES.assign(spend=2.5)}.items():
        table.to_parquet(f"{name}.parquet", index=False)
        table.to_csv(f"{name}.csv", index=False)


def read_locally(events="events.parquet", labels="cases.parquet", **options):
    return local.read_bags(events, labels=labels, label_cols="active", **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    EVENTS.to_parquet(folder / "events.parquet")
    CASES.to_parquet(folder / "cases.parquet")
    data = read_locally(folder / "events.parquet", folder / "cases.parquet", window="45d")
    fitted = local.MIMLGlocalClassifier(views="statistics").fit(data.bags, data.labels, data.label_names)
    fitted.save(folder / "model")
    fitted.folder = str(folder / "model")
    return fitted


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("days", [None, 20])
def test_a_case_has_the_events_before_its_cutoff(suffix, days):
    data = read_locally(f"events.{suffix}", f"cases.{suffix}", window=days and f"{days}d")
    assert [sorted(bag.amount) for bag in data.bags] == list(amounts(EVENTS, CASES, days or 10**4).values())
    assert list(map(int, data.ids)) == list(map(int, data.subjects)) == CASES.id.tolist()
    assert pd.to_datetime(data.bag_columns.cutoff).tolist() == CASES.cutoff.tolist()
    assert (data.labels[:, 0].tolist(), data.feature_names) == (
        CASES.active.tolist(),
        ["time", "kind", "amount"],
    )


def test_one_cutoff_for_all_and_cases_that_were_joined_to_their_events():
    data = local.read_bags("events.csv", cutoff="2024-03-01")
    assert sum(map(len, data.bags)) == (EVENTS.time < "2024-03-01").sum()
    CASES.merge(EVENTS, "left").rename(columns={"cutoff": "as of"}).to_csv("joined.csv", index=False)
    joined = local.read_bags("joined.csv", label_cols="active")
    assert [sorted(bag.amount) for bag in joined.bags] == list(amounts(EVENTS, CASES).values())


def test_a_listed_id_without_events_is_an_empty_bag_without_cutoffs_too(caplog):
    pd.DataFrame({"id": range(40), "active": 1}).to_csv("listed.csv", index=False)
    with caplog.at_level(logging.WARNING, "spark_miml"):
        data = read_locally(labels="listed.csv")
    assert (
        dict(zip(data.ids, map(len, data.bags), strict=True))
        == {38: 0, 39: 0} | EVENTS.id.value_counts().to_dict()
    )
    assert "have no events, and are empty bags: 2 ('38', '39')" in caplog.text


@pytest.mark.parametrize(
    ("events", "cases", "options", "message"),
    [
        (EVENTS, CASES.assign(cutoff="soon"), {}, "must be a date or a timestamp.*'cutoff' holds 'soon'"),
        (EVENTS, CASES.assign(cutoff=CASES.cutoff.where(CASES.id != 3)), {}, "row 3: the cut-off is missing"),
        (EVENTS, pd.concat([CASES, CASES[:1]]), {}, "row 79: the id '1' has the cut-off 2024-03-01.* twice"),
        (EVENTS.drop(columns="time"), CASES, {}, "need a date or a timestamp among the events"),
        (EVENTS, CASES, {"cutoff": "2024-03-01"}, "has cut-offs in the column 'cutoff'"),
        (EVENTS, CASES, {"cutoff": "June"}, "must be a time such as"),
        (EVENTS, CASES, {"window": "3m"}, "must be a length of time"),
        (EVENTS, CASES[:39].drop(columns="cutoff"), {"window": "3d", "unlisted": "none"}, "needs cutoff"),
    ],
)
def test_bad_cases_are_refused_with_the_cause(events, cases, options, message):
    events.to_parquet("events.parquet", index=False)
    cases.to_parquet("cases.parquet", index=False)
    with pytest.raises(InputError, match=message):
        read_locally(**options)


def test_cutoffs_before_all_events_are_refused(spark):
    CASES.assign(cutoff=CASES.cutoff - pd.Timedelta(days=999)).to_parquet("cases.parquet", index=False)
    data = read_locally()
    with pytest.raises(InputError, match="no bag has an event before its cut-off"):
        local.MIMLGlocalClassifier().fit(data.bags, data.labels)
    df = read_bags(spark, abspath("events.parquet"), labels=abspath("cases.parquet"), label_cols="active")
    with pytest.raises(InputError, match="no bag has an event before its cut-off"):
        MIMLGlocal().fit(df)


def later_events_changed(cutoff):
    later = EVENTS[EVENTS.time >= cutoff].assign(kind="gift", amount=1e4)
    return pd.concat([later, EVENTS[EVENTS.time < cutoff], later.assign(time=cutoff)])


def test_no_event_from_the_cutoff_on_moves_a_score(model):
    cutoff, cases = CUTOFFS[0], CASES[CASES.cutoff == CUTOFFS[0]].drop(columns="active")
    expected = model.predict_proba(read_locally().bags[: len(cases)])
    assert np.ptp(expected) > 0.3
    changed = later_events_changed(cutoff)
    changed.to_parquet("changed.parquet", index=False)
    read = read_locally("changed.parquet").bags[: len(cases)]
    by_hand = [bag.drop(columns="id") for _, bag in cases.merge(changed, "left").groupby("id")]
    for bags in (read, list(read), by_hand):
        assert model.predict_proba(bags) == pytest.approx(expected)
    with pytest.raises(InputError, match="trained with cut-offs"):
        model.predict([EVENTS.drop(columns="id")])


def test_the_model_remembers_its_window(model):
    bag = EVENTS[EVENTS.id == 1].drop(columns="id").assign(cutoff=pd.Timestamp("2025-01-01"))
    assert model.predict_proba([bag]) == pytest.approx(model.predict_proba([bag[:0]]))


def test_a_column_of_the_case_outlasts_its_events():
    cases = CASES.assign(
        age=np.where(CASES.id % 2, 70, 20) + CASES.id / 9, cutoff=CASES.cutoff - pd.Timedelta(days=55)
    )
    bags = [
        bag.drop(columns=["id", "active"]) for _, bag in cases.merge(EVENTS, "left").groupby(["cutoff", "id"])
    ]
    fitted = local.BagClassifier(views="statistics").fit(bags, CASES.id % 2, groups=CASES.id)
    assert fitted.score(bags, CASES.id % 2) == 1


@pytest.mark.parametrize("suffix", ["parquet", pytest.param("csv", marks=pytest.mark.slow)])
def test_spark_joins_a_large_table_of_cases(spark, monkeypatch, suffix):
    for limit in ("_MOST_ROWS", "_MOST_PARQUET_BYTES", "_MOST_TEXT_BYTES"):
        monkeypatch.setattr(label_table, limit, 20)
    monkeypatch.setattr(label_table, "load_label_tables", None)
    df = read_bags(spark, f"events.{suffix}", labels=f"cases.{suffix}", label_cols="active", window="20d")
    assert df.columns == ["id", "bag", "labels", "cutoff", "subject", "spend"]
    assert "rangepartitioning" not in df._jdf.queryExecution().executedPlan().toString()
    assert amounts_in(df.where("spend = 2.5")) == amounts(EVENTS, CASES, 20)


@pytest.mark.slow
def test_spark_joins_a_large_table_of_labels_from_its_catalog(spark, monkeypatch):
    monkeypatch.setattr(label_table, "_MOST_ROWS", 20)
    spark.range(40).selectExpr("39 - id as id", "id % 2 as even").createOrReplaceTempView("listed")
    rows = read_bags(spark, "events.parquet", labels="table:listed").collect()
    assert [(row.id, row.labels) for row in rows[2:]] == [(id, ["even"] * (1 - id % 2)) for id in range(38)]
    assert sorted((row.id, row.bag) for row in rows[:2]) == [(38, []), (39, [])]
    spark.range(1, 40).selectExpr("id", "1 as even").createOrReplaceTempView("listed")
    with pytest.raises(InputError, match=r"does not list: 1 \('0'\)"):
        read_bags(spark, "events.parquet", labels="table:listed")


def joined(spark, events="events.parquet"):
    cases = spark.read.parquet(abspath("cases.parquet")).selectExpr("id", "cutoff", "active as labels")
    return cases.join(spark.read.parquet(abspath(events)), "id", "left")


def test_the_assembler_makes_a_bag_of_each_case(spark):
    assert amounts_in(BagAssembler(window="20d").transform(joined(spark))) == amounts(EVENTS, CASES, 20)
    events = spark.read.parquet(abspath("events.parquet"))
    for assembler, rows, message in [
        (BagAssembler(), joined(spark).withColumn("cutoff", F.lit("soon")), "must be a date or a timestamp"),
        (BagAssembler(), joined(spark).drop("time"), "need a date or a timestamp among the events"),
        (BagAssembler(window="3d"), events, "window needs cutoff"),
        (BagAssembler(keepCols=["tags"]), events.withColumn("tags", F.expr("map('a', 1)")), "for each key"),
    ]:
        with pytest.raises(InputError, match=message):
            assembler.transform(rows)


def test_spark_trains_on_cases_as_local_does(spark):
    bags = BagAssembler(window="45d").transform(joined(spark)).localCheckpoint()
    fitted = MIMLGlocal(views="pooled").fit(bags)
    data = read_locally(window="45d")
    expected = local.BagClassifier(views="pooled").fit(data.bags, CASES.active).predict_proba(data.bags)
    found = fitted.transform(bags).orderBy("cutoff", "id").select("probability").collect()
    assert np.array([row[0] for row in found]) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match="trained with cut-offs"):
        fitted.transform(bags.drop("cutoff"))


@pytest.mark.slow
def test_a_pipeline_with_a_stage_of_sparks_reads_what_its_model_reads(model, run, spark):  # noqa: F811
    first = SQLTransformer(statement="select * from __THIS__ where kind != 'gift'")
    PipelineModel([first, BagAssembler(), MIMLGlocalModel.load(model.folder)]).save(abspath("pipeline"))
    events = EVENTS.assign(amount=EVENTS.amount.where(EVENTS.index % 9 > 0))
    events.to_csv("gaps.csv", sep=";", na_rep="NA", index=False)
    events.to_json("gaps.jsonl", orient="records", lines=True, date_format="iso")
    expected = model.predict_proba(local.read_bags("gaps.csv", cutoff="2024-04-01").bags)[:, 0]
    for name in ("gaps.csv", "gaps.jsonl"):
        run(
            "score",
            "--input",
            name,
            "--model",
            "pipeline",
            "--cutoff",
            "2024-04-01",
            "--output",
            f"{name}.csv",
        )
        scores = pd.read_csv(f"{name}.csv").sort_values("id")
        assert scores["probability:active"].to_numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_feature_of_joined_cases_outlasts_their_events(run, spark):  # noqa: F811
    cases = CASES.assign(age=np.where(CASES.id % 2, 70, 20) + CASES.id / 9, active=CASES.id % 2)
    cases.merge(EVENTS, "left").to_csv("joined.csv", index=False)
    flags = ["--input", "joined.csv", "--model", "model"]
    run(
        "train",
        *flags,
        "--label-cols",
        "active",
        "--bag-feature-cols",
        "age",
        "--window",
        "2d",
        "--set",
        "views=statistics",
    )
    run("score", *flags, "--output", "scores.csv")
    scores = pd.read_csv("scores.csv")
    assert (scores["probability:active"] > 0.5).tolist() == (scores.id % 2 == 1).tolist()


@pytest.mark.parametrize("pipeline", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_score_makes_next_months_list(model, run, spark, pipeline):  # noqa: F811
    folder, cutoff = model.folder, CUTOFFS[1]
    if pipeline:
        PipelineModel([BagAssembler(), MIMLGlocalModel.load(folder)]).save(folder := abspath("pipeline"))
    later_events_changed(cutoff).to_csv("changed.csv", index=False)
    pd.DataFrame({"id": range(1, 40)}).to_csv("customers.csv", index=False)
    command = ["score", "--input", "changed.csv", "--model", folder, "--output", "scores.csv"]
    run(*command, "--labels", "customers.csv", "--cutoff", "2024-04-01")
    scores = pd.read_csv("scores.csv", parse_dates=["cutoff"]).sort_values("id")
    expected = model.predict_proba(read_locally().bags[(CASES.cutoff == cutoff).to_numpy()])
    assert scores["probability:active"].to_numpy() == pytest.approx(expected[:, 0], abs=1e-5)
    assert (scores.cutoff == cutoff).all()
    if pipeline:
        assert "--cutoff" in run(*command, "--overwrite", status=2).err
