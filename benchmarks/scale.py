"""Scoring and training on Spark's local[2] with a 2 GB heap, on generated Scene-shaped bags in Parquet."""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml.tuning import ParamGridBuilder
from pyspark.sql import functions as F
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.harness import best_time, compute_all, job_count, run_sections, spark_session, timed
from spark_miml.core.data.synthetic import BagGenerator
from spark_miml.io import read_bags
from spark_miml.ml import MIMLGlocal
from spark_miml.rdd.synthetic import generate_bags

SCRATCH = tempfile.TemporaryDirectory()


def session(**conf: str) -> Any:
    return spark_session(driver_memory="2g", **conf)


@cache
def parquet(count: int, known: float = 1.0) -> str:
    path = str(Path(SCRATCH.name, f"{count}-{known}"))
    with session() as spark:
        generate_bags(spark, count, BagGenerator(known=known), max(2, count // 250_000 * 2)).write.parquet(
            path
        )
    return path


def scoring() -> None:
    """Scoring 200,000 bags against 1,000 medoids"""
    path = parquet(200_000)
    with session() as spark:
        df = spark.read.parquet(path)
        model = MIMLGlocal(numMedoids=1000, scaling="standard").fit(
            generate_bags(spark, 2000, BagGenerator())
        )
        embedding, head = model._learned.embedding, model._learned.head
        medoids, scaler, bags = embedding.medoids.to_list(), embedding.scaler, BagGenerator().take(4000)[0]

        @F.udf("array<double>")
        def row_by_row(bag):
            x = (np.array(bag) - scaler.shift) * scaler.factor
            tables = (cdist(x, medoid) for medoid in medoids)
            features = [(t.min(axis=0).sum() + t.min(axis=1).sum()) / sum(t.shape) for t in tables]
            return head.scores(np.array(features)).tolist()

        ours = 200_000 / best_time(compute_all, model.transform(df), repeats=4)
        few = generate_bags(spark, 2000, BagGenerator(), 2).localCheckpoint()
        udf = 2000 / best_time(compute_all, few.select(row_by_row("bag")), repeats=2)
        with threadpool_limits(1):
            bare = 4000 / best_time(embedding.kernel, bags, repeats=5)
    print(f"{ours:,.0f} bags a second: {ours / bare / 2:.0%} of twice the bare kernel")
    print(f"{ours / udf:.0f} times a cdist UDF")


def phases(model: Any) -> str:
    return ", ".join(f"{name} {each:.0f}" for name, each in model.summary.seconds.items())


def _train(path: str, score: bool) -> dict[str, Any]:
    with session() as spark:
        MIMLGlocal().fit(generate_bags(spark, 100, BagGenerator()))  # warm-up
        df = spark.read.parquet(path)
        model, seconds = timed(MIMLGlocal(numMedoids=1000).fit, df)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{model.summary.numRows:,} bags: {seconds:.0f} s ({phases(model)})")
        print(f"  {model.summary.totalIterations} rounds; the driver's peak is {peak:.0f} MB", flush=True)
        return {"train": seconds, "peak": peak, "score": score and timed(compute_all, model.transform(df))[1]}


def train(path: str, score: bool = False) -> dict[str, Any]:
    """In a process of its own, for the sake of its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_train, path, score).result()


def million() -> None:
    """Training with 1,000 medoids"""
    small, large = train(parquet(100_000)), train(parquet(1_000_000), score=True)
    print(
        f"1,000,000 bags: {large['train'] / large['score']:.2f} times scoring them ({large['score']:.0f} s)"
    )
    for what, key in (("time", "train"), ("memory", "peak")):
        print(f"against 100,000: {large[key] / small[key]:.2f} times the {what}")


def unknown() -> None:
    """Training with all labels known, then with 30%"""
    complete, partial = train(parquet(200_000)), train(parquet(200_000, 0.3))
    print(f"{partial['train'] / complete['train']:.2f} times the time")


def shapes() -> None:
    """Awkward input, with spark.driver.maxResultSize=256m"""
    with session(driver_maxResultSize="256m") as spark:
        giant = generate_bags(spark, 1, BagGenerator((20_000, 20_000)))
        many = generate_bags(spark, 100_000, BagGenerator()).repartition(200)
        cases = {
            "100,000 bags in 200 partitions": many,
            "100,000 bags in one partition": many.coalesce(1),
            "a bag of 20,000 instances among 3,000 small ones": generate_bags(
                spark, 3000, BagGenerator()
            ).union(giant),
            "5,000 bags of 2-10 instances, 768 wide": generate_bags(spark, 5000, BagGenerator((2, 10), 768)),
        }
        for text, df in cases.items():
            model, seconds = timed(MIMLGlocal(numMedoids=1000).fit, df)
            scoring = timed(compute_all, model.transform(df))[1]
            print(f"{text}: trained in {seconds:.0f} s, scored in {scoring:.0f} s", flush=True)


def solvers() -> None:
    """Scene: the two solvers with 300 medoids, and a grid of six against one fit"""
    with session() as spark:
        df = read_bags(spark, data.path("Scene")).localCheckpoint()
        for medoids in (300, 1000):
            scores = []
            for solver in ("gram", "iterative"):
                before = job_count(spark)
                model = MIMLGlocal(numMedoids=medoids, solver=solver).fit(df)
                print(f"{medoids} medoids, {solver}: {job_count(spark) - before} jobs")
                scores.append(
                    [row[1].toArray() for row in model.transform(df).select("id", "rawPrediction").collect()]
                )
            print(f"  largest difference in scores: {np.abs(np.subtract(*scores)).max():.1e}")

        stage = MIMLGlocal()
        grid = (
            ParamGridBuilder()
            .addGrid(stage.regParam, [1e-5, 1e-4, 1e-3])
            .addGrid(stage.localParam, [0, 0.01])
            .build()
        )
        one, six = best_time(stage.fit, df, repeats=2), best_time(stage.fit, df, grid, repeats=2)
        print(f"six settings: {six:.1f} s, {six / one:.2f} times one fit")


if __name__ == "__main__":
    run_sections(scoring, million, unknown, shapes, solvers)
