"""Other ways to run, each beside the usual one: a standalone cluster, Spark Connect and MLflow."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from pyspark.sql import SparkSession

from benchmarks.harness import best_time, run_sections, spark_session, timed
from spark_miml import local
from spark_miml.core.data.synthetic import BagGenerator
from spark_miml.ml import MIMLGlocal
from spark_miml.rdd.synthetic import generate_bags
from tests.cluster.processes import HOST, SPARK_HOME, connect_server, free_ports, listens, server, wait_for

SCALE = float(os.environ.get("MIML_SCALE", 1))  # a share of the bags, for a quick trial


@contextmanager
def generated(count: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        with spark_session() as spark:
            generate_bags(spark, int(SCALE * count), BagGenerator(), 4).write.parquet(f"{folder}/bags")
        yield f"{folder}/bags"


@contextmanager
def standalone() -> Iterator[tuple[str, list[subprocess.Popen]]]:
    """The URL of a master with two one-core workers, and the workers' processes."""
    (port,) = free_ports(1)
    url = f"spark://{HOST}:{port}"
    environment = os.environ | {"SPARK_LOCAL_IP": HOST, "PYSPARK_PYTHON": sys.executable}
    environment["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
    with tempfile.TemporaryDirectory() as work, ExitStack() as stack:

        def start(name: str, kind: str, *arguments: Any) -> subprocess.Popen:
            command = [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", HOST]
            command += ["--webui-port", 0, *arguments]
            return stack.enter_context(server(*command, log=f"{work}/{name}.log", env=environment))

        master = start("master", "master.Master", "--port", port)
        wait_for(lambda: listens(port), master, f"{work}/master.log")
        yield (
            url,
            [start(name, "worker.Worker", "-c", 1, "-m", "2g", "-d", f"{work}/{name}", url) for name in "ab"],
        )


def warm_up(spark: SparkSession) -> None:
    MIMLGlocal().fit(generate_bags(spark, 200, BagGenerator(sizes=(1, 1))))


@contextmanager
def application(url: str, executors: int) -> Iterator[SparkSession]:
    conf = {"cores_max": str(executors), "executor_memory": "2g", "driver_memory": "2g"}
    conf |= {
        "scheduler_minRegisteredResourcesRatio": "1",
        "scheduler_maxRegisteredResourcesWaitingTime": "120s",
    }
    with spark_session(url, **conf) as spark:
        warm_up(spark)
        yield spark


def speed_up() -> None:
    """Training 500,000 bags with 1,000 medoids on one executor and on two"""
    seconds = {}
    with generated(500_000) as path, standalone() as (url, _):
        for executors in (1, 2):
            with application(url, executors) as spark:
                _, seconds[executors] = timed(MIMLGlocal(numMedoids=1000).fit, spark.read.parquet(path))
            print(f"{executors}: {seconds[executors]:.0f} s", flush=True)
    print(f"two executors are {seconds[1] / seconds[2]:.2f} times as fast")


@contextmanager
def killing_an_executor(spark: SparkSession, worker: subprocess.Popen, seconds: float) -> Iterator[None]:
    """Kill the worker's executor in the first job that is running after `seconds`."""
    killed = threading.Event()

    def watch() -> None:
        time.sleep(seconds)
        while not spark.sparkContext.statusTracker().getActiveJobsIds():
            time.sleep(0.05)
        (executor,) = psutil.Process(worker.pid).children()
        executor.kill()
        killed.set()

    threading.Thread(target=watch, daemon=True).start()
    yield
    assert killed.is_set(), "the work ended before its executor was killed"


def failures() -> None:
    """Killing an executor while 100,000 bags train, and while they are scored"""

    def scores(model: Any) -> np.ndarray:
        rows = model.transform(df).select("id", "rawPrediction").collect()
        return np.array(sorted([row[0], *row[1]] for row in rows))

    with generated(100_000) as path, standalone() as (url, workers), application(url, 2) as spark:
        df, estimator = spark.read.parquet(path), MIMLGlocal(numMedoids=1000)
        calm, training = timed(estimator.fit, df)
        expected, scoring = timed(scores, calm)
        with killing_an_executor(spark, workers[0], training / 2):
            shaken = estimator.fit(df)
        with killing_an_executor(spark, workers[1], scoring / 4):
            found = scores(shaken)
    print(f"same rows: {np.array_equal(found[:, 0], expected[:, 0])}")
    print(f"scores differ by {np.abs(found - expected).max():.1e}")


def train_and_save(url: str | None, path: str, model: str) -> float:
    with ExitStack() as stack:
        classic = spark_session(driver_memory="2g")
        spark = SparkSession.builder.remote(url).getOrCreate() if url else stack.enter_context(classic)
        warm_up(spark)
        fitted, seconds = timed(MIMLGlocal().fit, spark.read.parquet(path))
        fitted.save(model)
    return seconds


def connect() -> None:
    """Training 100,000 bags with the defaults, on classic Spark and over Spark Connect"""

    def in_new_process(url: str | None, name: str) -> float:  # PySpark has one mode in each process
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(train_and_save, url, path, f"{work}/{name}").result()

    with generated(100_000) as path, tempfile.TemporaryDirectory() as work:
        classic = in_new_process(None, "classic")
        with connect_server(Path(work), {"spark.driver.memory": "2g", "spark.ui.enabled": "false"}) as url:
            remote = in_new_process(url, "connect")
        bags = BagGenerator().take(1000)[0].to_list()
        a, b = (local.load_model(f"{work}/{name}").decision_function(bags) for name in ("classic", "connect"))
    print(f"classic {classic:.1f} s, Connect {remote:.1f} s: {remote / classic:.2f} times as long")
    print(f"scores differ by {np.abs(a - b).max():.1e}")


def serving() -> None:
    """Scoring one bag with a model of 2,000 bags, by `local` and as an MLflow model"""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow

    from spark_miml.mlflow import save_model

    packed, y = BagGenerator().take(2000)
    bags = packed.to_list()
    model = local.MIMLGlocalClassifier().fit(bags, y > 0)
    with tempfile.TemporaryDirectory() as work:
        save_model(model, f"{work}/model")
        served = mlflow.pyfunc.load_model(f"{work}/model")
    own = best_time(model.predict, bags[:1], repeats=200)
    print(f"local: {own * 1e3:.2f} ms")
    for name, bag in (("an array", bags[0]), ("lists", bags[0].tolist())):
        seconds = best_time(served.predict, pd.DataFrame({"bag": [bag]}), repeats=200)
        print(f"MLflow, the bag as {name}: {seconds * 1e3:.2f} ms, {seconds / own:.1f} times as long")


if __name__ == "__main__":
    run_sections(speed_up, failures, connect, serving)
