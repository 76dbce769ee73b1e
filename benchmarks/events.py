"""Event tables from their raw columns: accuracy, time and memory."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import release
from benchmarks.harness import alone, run_sections, spark_session, timed
from spark_miml import local
from spark_miml.io import read_bags
from spark_miml.ml import BagAssembler, MIMLGlocal, MIMLGlocalModel

FOLDER = Path(os.environ.get("MIML_DATA", "../shared/data")).resolve()
LABELS = {"ICU": ["died"], "Flights": ["cancelled", "late", "early", "diverted"]}
ICU_COLUMNS = ["Age", "Gender", "Height", "ICUType"]


@cache
def table(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The events, and a row for each bag. In `local`, a bag's own columns are repeated in its events."""
    if name == "ICU":
        stays = pd.read_csv(FOLDER / "icu/stays.csv", index_col="id")
        events = pd.read_parquet(FOLDER / "icu/events.parquet", read_dictionary=["parameter"])
        return events.join(stays[ICU_COLUMNS], on="id"), stays
    flights = pd.read_parquet(FOLDER / "flights/flights.parquet").set_index("flight_id")
    return flights, pd.read_csv(FOLDER / "flights/labels.csv", index_col="id")


def bags_of(name: str, rows: pd.DataFrame) -> list[pd.DataFrame]:
    events = table(name)[0]
    places, features = events.groupby("id").indices, events.drop(columns="id")
    return [features.take(places[bag]) for bag in rows.index]


def split(name: str, count: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `count` random training bags, and those of the test bags."""
    rows = table(name)[1]
    return rows[~rows.test].sample(frac=1, random_state=0)[:count], rows[rows.test]


def trained(name: str, rows: pd.DataFrame) -> tuple[Any, float]:
    """A default model, and the CPU seconds that it took."""
    bags, start = bags_of(name, rows), time.process_time()
    model = local.MIMLGlocalClassifier().fit(bags, rows[LABELS[name]], groups=rows.get("plane"))
    return model, time.process_time() - start


def areas(y: Any, scores: Any) -> str:
    return (
        f"AUC {roc_auc_score(y, scores):.4f}, precision-recall area {average_precision_score(y, scores):.4f}"
    )


def _aggregates(name: str) -> pd.DataFrame:
    """What one would write in SQL: numbers summed up by bag or by parameter, and categories counted."""
    events, rows = table(name)
    usual = ["mean", "min", "max", "std", "count", "first", "last"]
    if name == "ICU":
        parts = [
            events.groupby(["id", "parameter"], observed=True).value.agg(usual).unstack(),
            rows[ICU_COLUMNS],
        ]
    else:
        when = events.departure.dt
        numbers = events.select_dtypes("number").assign(
            day=when.dayofyear, hour=when.hour, weekday=when.weekday
        )
        counts = pd.get_dummies(events[["carrier", "origin", "dest"]]).groupby(events.id).sum()
        parts = [numbers.groupby(events.id).agg(usual), counts]
    return pd.DataFrame(np.hstack([part.reindex(rows.index) for part in parts]), rows.index)


def plain_trees(x: pd.DataFrame, y: pd.Series) -> Callable[[pd.DataFrame], np.ndarray]:
    """LightGBM in three folds that stop early, and are averaged."""
    params = {"objective": "binary", "num_leaves": 8, "learning_rate": 0.05, "feature_fraction": 0.3}
    params |= {"early_stopping_round": 60, "verbosity": -1, "num_threads": 1}
    found = lightgbm.cv(params, lightgbm.Dataset(x, y), 1000, nfold=3, return_cvbooster=True)["cvbooster"]
    return lambda new: np.mean(found.predict(new, num_iteration=found.best_iteration), axis=0)


def _judge(name: str, count: int | None = None) -> None:
    train, test = split(name, count)
    (model, seconds), bags, y = trained(name, train), bags_of(name, test), test[LABELS[name]]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    views = ", ".join(f"{view} {weight:.2f}" for view, weight in model.summary_.viewWeights.items() if weight)
    print(f"{name}, {len(train):,} bags: {areas(y, model.predict_proba(bags))}")
    print(f"    {seconds:.0f} CPU s; {peak:,.0f} MB with the tables; {views}")
    x = _aggregates(name)
    plain = [plain_trees(x.loc[train.index], train[label])(x.loc[test.index]) for label in y]
    print(f"    trees on aggregates: {areas(y, np.column_stack(plain))}")
    if name == "Flights":
        truth = pd.read_parquet(FOLDER / "flights/flight_labels.parquet").set_index("flight_id")
        truth = truth.loc[np.concatenate([bag.index for bag in bags]), LABELS[name]]
        print(f"    single flights: {areas(truth, np.vstack(model.instance_scores(bags)))}")
    sys.stdout.flush()


def accuracy() -> None:
    """Default settings on all training bags in `local`, beside boosted trees on aggregates"""
    for name in LABELS:
        alone(_judge, name)


def growth() -> None:
    """The same on fewer bags. The sample on which choices are made has 3,000"""
    for name, count in [
        ("Flights", 1000),
        ("Flights", 3000),
        ("Flights", 10_000),
        ("ICU", 1000),
        ("ICU", 3000),
    ]:
        alone(_judge, name, count)


def shards() -> None:
    """ICU's `statistics` view, where a task holds all of the rows or a tenth, beside the baseline commit"""
    snippet = """
        import importlib, sys, time
        from sklearn.metrics import roc_auc_score
        from benchmarks import events
        from spark_miml import local

        importlib.import_module(f"spark_miml.core.views.{sys.argv[1]}")._MOST_BYTES = float(sys.argv[2])
        train, test = (events.bags_of("ICU", rows) for rows in events.split("ICU"))
        y, truth = (rows[["died"]] for rows in events.split("ICU"))
        model = local.MIMLGlocalClassifier(views="statistics").fit(train, y)
        start, scores = time.process_time(), model.predict_proba(test)
        boosting, scoring = model.summary_.seconds["boosting"], time.process_time() - start
        print([float(roc_auc_score(truth, scores)), boosting, scoring])
    """
    tenth = 800 * 3200  # bags, and the bytes of one
    for what, module, room, commit in [
        ("a tenth", "shards", tenth, None),
        ("a tenth, the baseline", "boosting", tenth, release.BASELINE),
        ("all", "shards", 2**30, None),
    ]:
        area, boosting, scoring = release.run(snippet, module, room, commit=commit)
        print(f"{what}: AUC {area:.4f}, boosts in {boosting:.0f} s, scores in {scoring:.1f} s", flush=True)


def by_hand() -> None:
    """The baseline release on a quarter of ICU, one-hot and standardised by the user"""
    snippet = """
        import os, time
        import pandas as pd
        from sklearn.metrics import roc_auc_score
        from spark_miml import local

        stays = pd.read_csv(os.environ["MIML_DATA"] + "/icu/stays.csv", index_col="id")
        train, test = (stays[stays.test == part].sample(2000, random_state=0) for part in (False, True))
        events = pd.read_parquet(os.environ["MIML_DATA"] + "/icu/events.parquet")
        events = events[events.id.isin([*train.index, *test.index])]
        values = events.groupby("parameter", observed=True).value
        scaled = ((events.value - values.transform("mean")) / values.transform("std")).fillna(0).clip(-5, 5)
        x = pd.get_dummies(events.parameter, dtype="float32").mul(scaled.astype("float32"), axis=0)
        x = x.assign(minute=events.minute / 2880).to_numpy("float32")
        places = events.groupby("id").indices
        start = time.process_time()
        model = local.MIMLGlocalClassifier().fit([x[places[i]] for i in train.index], train[["died"]])
        seconds = time.process_time() - start
        scores = model.predict_proba([x[places[i]] for i in test.index])
        print([seconds, float(roc_auc_score(test.died, scores))])
    """
    print("{:.0f} CPU s, AUC {:.3f}".format(*release.run(snippet)))


def commands() -> None:
    """The jobs train and score on ICU's files at local[2] with a 2 GB heap, against `local`"""
    data = ["--input", str(FOLDER / "icu/events.parquet"), "--labels", str(FOLDER / "icu/stays.csv")]
    data += ["--label-cols", "died", "--model", "model"]
    submit = ["spark-submit", "--master", "local[2]", "--driver-memory", "2g"]
    train = [*submit, str(release.ROOT / "jobs/train.py"), *data, "--where", "not test"]
    score = [*submit, str(release.ROOT / "jobs/score.py"), *data, "--where", "test"]
    with tempfile.TemporaryDirectory() as folder:
        for line in ([*train, "--bag-feature-cols", ",".join(ICU_COLUMNS)], [*score, "--output", "out.csv"]):
            seconds = timed(lambda line: subprocess.run(line, cwd=folder, check=True), line)[1]
            print(f"{seconds:.0f} s", flush=True)
        scored, loaded = pd.read_csv(f"{folder}/out.csv", index_col="id"), local.load_model(f"{folder}/model")
    rows, test = split("ICU")
    found = scored.loc[test.index, ["probability:died"]].to_numpy()
    bags = bags_of("ICU", test)
    print(f"on Spark: {areas(test.died, found)}")
    for what, model in (("the same model", loaded), ("a model trained", trained("ICU", rows)[0])):
        print(f"{what} in local differs by at most {np.abs(model.predict_proba(bags) - found).max():.1e}")


def _orders(spark: SparkSession, count: int, items: int) -> DataFrame:
    """Bags of 20 orders. The label applies if one of them is a large refund, and to every tenth bag."""
    kinds = F.array(*map(F.lit, ["sale", "refund", "return", "gift"]))
    rows = spark.range(count, numPartitions=4).select(
        (F.col("id") / 20).cast("long").alias("id"),
        kinds[(F.rand(1) * 4).cast("int")].alias("kind"),
        F.concat(F.lit("item"), F.col("id") * 7919 % items).alias("item"),
        F.when(F.rand(2) < 0.9, F.randn(3)).alias("amount"),
        F.timestamp_seconds(1.7e9 + 1e7 * F.rand(4)).alias("at"),
    )
    applies = F.exists(
        "bag", lambda order: F.coalesce((order.kind == "refund") & (order.amount > 1.5), F.lit(False))
    )
    return (
        BagAssembler()
        .transform(rows)
        .withColumn("labels", F.array_compact(F.array(F.when(applies | (F.col("id") % 10 == 0), "loss"))))
    )


def rows() -> None:
    """Ten times the rows on Spark, assembly included"""
    with spark_session(driver_memory="2g", sql_shuffle_partitions="4") as spark:
        MIMLGlocal(views="statistics").fit(_orders(spark, 2000, 20))  # warms the JVM and the workers
        fits = [timed(MIMLGlocal().fit, _orders(spark, count, 20)) for count in (100_000, 1_000_000)]
    for model, seconds in fits:
        area = model.summary.heldOutMetrics["areaUnderROC"]
        print(f"{20 * model.summary.numRows:,} rows: {seconds:.0f} s, held-out AUC {area:.4f}")
    print(f"ratio {fits[1][1] / fits[0][1]:.1f}")


def _train_on_items(items: int) -> str:
    random, count = np.random.default_rng(0), 2_000_000
    names = pd.Series(random.permutation(count) % items).astype("string[pyarrow]")
    orders = pd.DataFrame({"item": names, "amount": random.normal(size=count)})
    bags = [orders[start : start + 100] for start in range(0, count, 100)]
    model = local.MIMLGlocalClassifier().fit(
        bags, orders.amount.to_numpy().reshape(-1, 100).max(axis=1) > 2.7
    )
    return f"{model.summary_.columns['item']}; AUC {model.summary_.heldOutMetrics['areaUnderROC']:.4f}"


def categories() -> None:
    """Two million rows in `local`, with a column of ever more categories"""
    for items in (10_000, 1_000_000):
        print("{:,}: {}; peak memory {:,.0f} MB".format(items, *alone(_train_on_items, items)), flush=True)


def maker() -> None:
    """Flights' maker, learned from 100 planes: the claimed AUC, and that on the test planes"""
    train, test = (rows.dropna(subset="maker") for rows in split("Flights"))
    bags, gaps = bags_of("Flights", test), []
    for seed in range(5):
        planes = np.random.default_rng(seed).choice(np.unique(train.plane), 100, replace=False)
        own = train[train.plane.isin(planes)]
        model = local.BagClassifier().fit(bags_of("Flights", own), own.maker, groups=own.plane)
        claimed = model.summary_.heldOutMetrics["areaUnderROC"]
        found = roc_auc_score(test.maker.to_numpy()[:, None] == model.classes_, model.predict_proba(bags))
        gaps.append(claimed - found)
        print(f"{len(own)} bags: claims {claimed:.3f}, gets {found:.3f}", flush=True)
    print(f"mean gap {np.mean(gaps):+.3f}, mean absolute gap {np.mean(np.abs(gaps)):.3f}")


def explanations() -> None:
    """Flights on Spark: a model of 3,000 training bags explains the test planes"""
    options = {"label_cols": "cancelled..diverted", "id_col": "id", "info_cols": "flight_id"}
    with tempfile.TemporaryDirectory() as folder, spark_session() as spark:
        trained("Flights", split("Flights", 3000)[0])[0].save(f"{folder}/model")
        model = MIMLGlocalModel.load(f"{folder}/model")
        flights, labels = (str(FOLDER / "flights" / file) for file in ("flights.parquet", "labels.csv"))
        bags = read_bags(spark, flights, labels=labels, **options).where("test").cache()
        tops = model.explainInstances(bags, top=1).where("label = 'cancelled'").toPandas()
        importances = model.featureImportances(bags).where("label = 'cancelled'").collect()
    cancelled = pd.read_parquet(FOLDER / "flights/flight_labels.parquet").set_index("flight_id").cancelled
    owners = table("Flights")[0].id
    right = (owners[tops.flight_id].to_numpy() == tops.id).sum()
    print(f"{right:,} of {len(tops):,} flight_ids are their bag's")
    rates = cancelled.groupby(owners).mean()[tops.id].to_numpy()
    hits, chance = cancelled[tops.flight_id].to_numpy()[rates > 0].mean(), rates[rates > 0].mean()
    print(f"the top flight was cancelled in {hits:.0%} of the bags with any; by chance, {chance:.0%}")
    print("for cancelled:", ", ".join(f"{row.feature} {row.importance:.4f}" for row in importances))


if __name__ == "__main__":
    run_sections(accuracy, growth, shards, by_hand, commands, rows, categories, maker, explanations)
