"""Starts Spark's JVM quietly, and tells why it did not start or why it ran out of memory."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyspark
from pyspark import SparkContext

from spark_miml.cli.submit import submitted
from spark_miml.rdd.failures import input_error_in

LOOPBACK = "127.0.0.1"
_OUT_OF_HEAP = 52  # the exit status of a Spark JVM that ran out of memory
_PYTHON_MEMORY = re.compile(
    r"MemoryError\b(?<!OutOfMemoryError)|exceeding (physical )?memory limits|OOMKilled"
)


class SparkFailure(RuntimeError):
    """Spark did not start, or memory ran out. The message says why, and what to change."""


def has_master(args: argparse.Namespace) -> bool:
    """Whether the user says where Spark runs, or may do so in Spark's own settings."""
    names = "MASTER", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_HOME"
    return bool(args.master) or submitted() or any(map(os.environ.get, names))


def launch(args: argparse.Namespace, heap_megabytes: int, short: bool = False) -> None:
    """For a `short` run the JVM uses only its quick compiler, which leaves the cores to the work."""
    environment = os.environ
    if not environment.get("JAVA_HOME") and not shutil.which("java"):
        raise SparkFailure("Spark needs Java 17 or 21, and none was found. Install it, or set JAVA_HOME.")
    environment.setdefault("PYSPARK_PYTHON", sys.executable)
    environment.setdefault("SPARK_DRIVER_MEMORY", f"{heap_megabytes}m")  # yields to spark.driver.memory
    if args.master.startswith("local") if args.master else not has_master(args):
        environment.setdefault("SPARK_LOCAL_IP", LOOPBACK)
        if short:
            environment.setdefault("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1")
    if args.verbose:
        return
    with _child_stderr_hidden() as last_output:
        try:
            SparkContext._ensure_initialized()
            return
        except Exception as error:
            failure = error
    cause = b"".join(last_output).decode(errors="replace").strip()
    raise SparkFailure(f"Spark did not start: {cause or failure}") from failure


def check_java(java: str, spark: str = pyspark.__version__) -> None:
    """Spark 3.5's Arrow cannot allocate memory on Java 21 (SPARK-44247); a job would fail later."""
    if spark.startswith("3.") and int(java.partition(".")[0]) >= 21:
        raise SparkFailure(
            f"PySpark {spark} cannot use Arrow on Java {java}. "
            "Point JAVA_HOME at Java 17, or install PySpark 4."
        )


def _died_of_memory() -> bool:
    """Whether a JVM that we launched has ended, or is just ending, for lack of heap."""
    process: Any = getattr(SparkContext._gateway, "proc", None)
    if process is None:
        return False
    with suppress(subprocess.TimeoutExpired):
        return process.wait(3) == _OUT_OF_HEAP
    return False


def memory_failure(error: BaseException, conf: dict[str, str]) -> SparkFailure | None:
    """One message for an error that comes of too little memory, with the setting that gives more."""
    if input_error_in(error):
        return None
    text, local = f"{type(error).__name__}: {error}", (conf.get("spark.master") or "").startswith("local")
    on_executor = not local and "Lost task" in text
    if "OutOfMemoryError" in text or _died_of_memory():
        key = "spark.executor.memory" if on_executor else "spark.driver.memory"
        size = conf.get(key) or (None if on_executor else os.environ.get("SPARK_DRIVER_MEMORY")) or "1g"
        how = "" if submitted() or on_executor else " (SPARK_DRIVER_MEMORY=16g sets it for one command)"
        return SparkFailure(
            f"Spark ran out of memory with a heap of {size}. Raise {key}{how}. A Parquet row group is read "
            "whole, so smaller row groups help too."
        )
    killed = "Python worker exited unexpectedly" in text
    if not killed and not _PYTHON_MEMORY.search(text):
        return None
    if on_executor:
        advice = "Raise spark.executor.memoryOverhead, and spark.executor.pyspark.memory if it is set"
    elif local:
        advice = (
            "Run fewer tasks at once with --master 'local[1]', or lower spark.driver.memory to leave it more"
        )
    else:
        advice = "Raise spark.driver.memoryOverhead"
    what = "A Python worker died, most often for lack of memory" if killed else "Python ran out of memory"
    return SparkFailure(f"{what}. {advice}; or lower numMedoids and sampleSize. --verbose shows the details.")


@contextmanager
def _child_stderr_hidden() -> Iterator[deque[bytes]]:
    """Hide what processes started in this block write to stderr, and yield the last of it.

    The JVM and its launcher print notices that no log setting reaches.
    """
    last_output: deque[bytes] = deque(maxlen=20)
    source, sink = os.pipe()
    terminal = os.dup(2)
    reader = threading.Thread(target=_drain, args=(source, last_output), daemon=True)
    reader.start()
    os.dup2(sink, 2)
    os.close(sink)
    try:
        yield last_output
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
        if SparkContext._gateway is None:
            reader.join(1)


def _drain(source: int, chunks: deque[bytes]) -> None:
    while chunk := os.read(source, 4096):
        chunks.append(chunk)
