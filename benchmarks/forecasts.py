"""Forecasts at cut-offs, from the raw logs of CDNOW and Retail."""

import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.events import FOLDER, plain_trees
from benchmarks.harness import alone, run_sections, spark_session, timed
from spark_miml import local
from spark_miml.io import read_bags
from spark_miml.local.reading import LabelledBags
from spark_miml.ml import MIMLGlocal

LABELS = {"cdnow": ["returns"], "retail": ["returns", "large", "cancels"]}
WINDOWS = (30, 90, 365)  # days


@cache
def tables(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    return pd.read_parquet(FOLDER / name / "events.parquet"), pd.read_parquet(FOLDER / name / "cases.parquet")


def recipe(name: str, cases: pd.DataFrame) -> pd.DataFrame:
    """What an analyst would write: recency, tenure, and visits and sums in three windows and in all."""
    events = tables(name)[0]
    numbers = [column for column in events.select_dtypes("number") if column != "id"]
    rows = cases[["id", "cutoff"]].reset_index(names="case").merge(events, on="id")
    rows = rows.assign(age=(rows.cutoff - rows.time) / pd.Timedelta(days=1)).query("age > 0")
    rows = rows.assign(refund=rows.time.where(rows.amount < 0))
    parts = [rows.groupby("case").age.agg(["min", "max"])]
    for days in (*WINDOWS, np.inf):
        recent = rows[rows.age <= days].groupby("case")
        parts += [recent.size(), recent[["time", "refund"]].nunique(), recent[numbers].agg(["sum", "mean"])]
    return pd.DataFrame(np.column_stack([part.reindex(cases.index) for part in parts]), cases.index)


def bags_of(name: str, cases: pd.DataFrame, **options: list[str]) -> LabelledBags:
    with tempfile.TemporaryDirectory() as folder:
        cases.to_parquet(f"{folder}/cases.parquet", index=False)
        return local.read_bags(FOLDER / name / "events.parquet", labels=f"{folder}/cases.parquet", **options)


def _figures(y: pd.DataFrame, p: np.ndarray) -> str:
    loss = np.mean([log_loss(y[label], p[:, at]) for at, label in enumerate(y)])
    return (
        f"AUC {roc_auc_score(y, p):.4f}, log loss {loss:.4f}, mean {p.mean():.3f} for {y.mean().mean():.3f}"
    )


def accuracy() -> None:
    """Defaults in `local`, beside an analyst's recipe with LightGBM; both are timed with their features"""
    for name, labels in LABELS.items():
        cases = tables(name)[1]
        train, test = cases[~cases.test], cases[cases.test]
        start = time.process_time()
        x = recipe(name, train)
        fits, theirs = [plain_trees(x, train[label]) for label in labels], time.process_time() - start
        x = recipe(name, test)
        found = _figures(test[labels], np.column_stack([fit(x) for fit in fits]))
        print(f"{name}, the recipe: {found}; {theirs:.1f} CPU s")
        start = time.process_time()
        data = bags_of(name, train, label_cols=labels)
        model = local.MIMLGlocalClassifier().fit(data.bags, data.labels, data.label_names, groups=data.ids)
        ours, data = time.process_time() - start, bags_of(name, test, label_cols=labels)
        found = _figures(pd.DataFrame(data.labels), model.predict_proba(data.bags))
        print(f"{name}, spark_miml: {found}; {ours:.1f} CPU s, {ours / theirs:.1f} times the recipe's")
        views = {view: round(weight, 2) for view, weight in model.summary_.viewWeights.items() if weight}
        print(f"    it claims {model.summary_.heldOutMetrics['areaUnderROC']:.4f}; {views}", flush=True)


def _train_on_spark(folder: str) -> float:
    with spark_session(driver_memory="2g") as spark:

        def train() -> None:
            options = {"labels": f"{folder}/cases.parquet", "label_cols": LABELS["retail"]}
            MIMLGlocal().fit(read_bags(spark, f"{folder}/events.parquet", **options))

        return timed(train)[1]


def growth() -> None:
    """Retail on Spark, and ten times its customers: copies whose amounts and times are moved a little"""
    events, cases = tables("retail")
    seconds = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            more = [
                events.assign(
                    id=events.id + 10**6 * n,
                    amount=events.amount * (1 + n / 100),
                    time=events.time + pd.Timedelta(minutes=n),
                )
                for n in range(copies)
            ]
            pd.concat(more).to_parquet(f"{folder}/events.parquet", index=False, row_group_size=200_000)
            more = [cases[~cases.test].assign(id=cases.id + 10**6 * n) for n in range(copies)]
            pd.concat(more).to_parquet(f"{folder}/cases.parquet", index=False)
            taken, peak = alone(_train_on_spark, folder)
        seconds.append(taken)
        print(f"{copies} times: {taken:.0f} s, the driver's Python {peak:,.0f} MB", flush=True)
    print(f"ratio {seconds[1] / seconds[0]:.1f}")


def _join(folder: str) -> tuple[int, int, float]:
    with spark_session(driver_memory="1g") as spark:
        start = time.perf_counter()
        bags = read_bags(spark, f"{folder}/events", labels=f"{folder}/cases", label_cols="returns")
        count, events = bags.agg(F.count("*"), F.sum(F.size("bag"))).first()
        return count, events, time.perf_counter() - start


def many_cases() -> None:
    """Five million cases in a label table, joined to ten million events with a 1 GB heap"""
    count = 5_000_000
    with tempfile.TemporaryDirectory() as folder:
        with spark_session() as spark:
            customer = F.sha2((F.col("id") % count).cast("string"), 256).alias("id")
            day = F.lit("2024-01-01").cast("timestamp_ntz") + F.make_dt_interval(
                (F.col("id") % 60).cast("int")
            )
            spark.range(2 * count).select(
                customer, day.alias("time"), F.rand(0).alias("amount")
            ).write.parquet(f"{folder}/events")
            cutoff, returns = F.lit("2024-01-31").cast("timestamp_ntz"), (F.rand(1) < 0.2).cast("int")
            spark.range(count).select(
                customer, cutoff.alias("cutoff"), returns.alias("returns")
            ).write.parquet(f"{folder}/cases")
        megabytes = sum(file.stat().st_size for file in Path(folder, "cases").iterdir()) / 2**20
        (bags, events, seconds), peak = alone(_join, folder)
    expected = np.sum(np.arange(2 * count) % 60 < 30)
    print(f"{megabytes:.0f} MB of cases: {bags:,} bags with {events:,} events; {expected:,} are due")
    print(f"    {seconds:.0f} s; the driver's Python {peak:,.0f} MB")


if __name__ == "__main__":
    run_sections(accuracy, growth, many_cases)
