"""A standalone master with two one-core workers on loopback: speed-up, and losing an executor."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyspark
from pyspark.sql import SparkSession

from benchmarks.harness import run_sections, spark_session, timed
from benchmarks.scale import parquet, phases
from spark_miml.core.data.synthetic import BagGenerator
from spark_miml.ml import MIMLGlocal
from spark_miml.rdd.synthetic import generate_bags

HOST = "127.0.0.1"


@contextmanager
def standalone() -> Iterator[tuple[str, list[subprocess.Popen]]]:
    """The master's URL, and the workers' processes."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    url, launcher = f"spark://{HOST}:{port}", Path(pyspark.__file__).parent / "bin/spark-class"
    environment = os.environ | {"SPARK_LOCAL_IP": HOST, "PYSPARK_PYTHON": sys.executable}
    environment["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"

    def start(kind: str, *arguments: str) -> subprocess.Popen:
        command = [
            launcher,
            f"org.apache.spark.deploy.{kind}",
            "--host",
            HOST,
            "--webui-port",
            "0",
            *arguments,
        ]
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    with tempfile.TemporaryDirectory() as work:
        processes = [start("master.Master", "--port", str(port))]
        try:
            time.sleep(5)
            processes += [
                start("worker.Worker", "-c", "1", "-m", "2g", "-d", f"{work}/{i}", url) for i in range(2)
            ]
            yield url, processes[1:]
        finally:
            for process in reversed(processes):
                process.terminate()
                process.wait()


@contextmanager
def application(url: str, executors: int) -> Iterator[SparkSession]:
    conf = {"cores_max": str(executors), "executor_memory": "2g", "driver_memory": "2g"}
    conf |= {
        "scheduler_minRegisteredResourcesRatio": "1",
        "scheduler_maxRegisteredResourcesWaitingTime": "120s",
    }
    with spark_session(url, **conf) as spark:
        MIMLGlocal().fit(generate_bags(spark, 2000, BagGenerator(sizes=(1, 1))).limit(100))  # warm-up
        yield spark


def speed_up() -> None:
    """Training 500,000 bags with 1,000 medoids on one executor and on two"""
    path, seconds = parquet(500_000), {}
    with standalone() as (url, _):
        for executors in (1, 2):
            with application(url, executors) as spark:
                model, seconds[executors] = timed(MIMLGlocal(numMedoids=1000).fit, spark.read.parquet(path))
            print(f"{executors}: {seconds[executors]:.0f} s ({phases(model)})", flush=True)
    print(f"two executors are {seconds[1] / seconds[2]:.2f} times as fast")


@contextmanager
def killing_an_executor(spark: SparkSession, worker: subprocess.Popen, jobs: str) -> Iterator[None]:
    """Kill the worker's executor one second into the first job with this description."""
    store, killed = spark.sparkContext._jsc.sc().statusStore(), []

    def running() -> bool:
        active = spark.sparkContext.statusTracker().getActiveJobsIds()
        return any(jobs in store.job(job).description().toString() for job in active)

    def watch() -> None:
        while not running():
            time.sleep(0.1)
        time.sleep(1)
        (executor,) = psutil.Process(worker.pid).children()
        executor.kill()
        killed.append(running())

    threading.Thread(target=watch, daemon=True).start()
    yield
    assert killed == [True], "the job ended before its executor was killed"


def failures() -> None:
    """Killing an executor while 100,000 bags train, and while they are scored"""
    path = parquet(100_000)

    def scores(model: Any, df: Any) -> np.ndarray:
        spark.sparkContext.setJobDescription("scoring")
        with tempfile.TemporaryDirectory() as folder:
            model.transform(df).select("id", "rawPrediction").write.parquet(f"{folder}/out")
            spark.sparkContext.setJobDescription(None)
            return np.array(
                sorted([row[0], *row[1]] for row in spark.read.parquet(f"{folder}/out").collect())
            )

    with standalone() as (url, workers), application(url, 2) as spark:
        df, estimator = spark.read.parquet(path), MIMLGlocal(numMedoids=1000)
        calm = estimator.fit(df)
        expected = scores(calm, df)
        with killing_an_executor(spark, workers[0], "Summing the features"):
            shaken = estimator.fit(df)
        gap = np.abs(
            shaken._learned.embedding.medoids.instances - calm._learned.embedding.medoids.instances
        ).max()
        with killing_an_executor(spark, workers[1], "scoring"):
            found = scores(shaken, df)
    print(f"medoids differ by {gap:.1e}; same rows: {np.array_equal(found[:, 0], expected[:, 0])}")
    print(f"scores differ by {np.abs(found - expected).max():.1e}")


if __name__ == "__main__":
    run_sections(speed_up, failures)
