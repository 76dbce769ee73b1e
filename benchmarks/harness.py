"""What the benchmarks share: sections, timing and a Spark session."""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from pyspark.sql import DataFrame, SparkSession


def run_sections(*sections: Callable[[], None]) -> None:
    """Run the sections named on the command line, or all."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(by_name)}")
    for name in parser.parse_args().sections or by_name:
        if name not in by_name:
            parser.error(f"there is no section {name!r}")
        print(f"\n## {by_name[name].__doc__}", flush=True)
        by_name[name]()
        sys.stdout.flush()


def timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def best_time(function: Callable[..., Any], *args: Any, repeats: int = 3) -> float:
    return min(timed(function, *args)[1] for _ in range(repeats))


def alone(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Run in a process of its own: the result, and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()


def _with_peak(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    return function(*args), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@contextmanager
def spark_session(master: str = "local[2]", **conf: str) -> Iterator[SparkSession]:
    """Spark's own defaults, on loopback. Settings are named without `spark.`, and with _ for a dot."""
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    conf = {"ui_enabled": "false", "ui_showConsoleProgress": "false", "log_level": "OFF", **conf}
    builder = SparkSession.builder.master(master).config("spark.driver.host", "127.0.0.1")
    spark = builder.config(
        map={"spark." + key.replace("_", "."): value for key, value in conf.items()}
    ).getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()


def compute_all(df: DataFrame) -> None:
    """Compute every column of every row, and write nothing."""
    df.write.format("noop").mode("overwrite").save()


def job_count(spark: SparkSession) -> int:
    return spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs()
