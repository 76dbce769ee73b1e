"""A quiet SparkSession for a command. Its defaults give way to whatever the user has configured."""

import argparse
import logging
import os
import re
import shutil
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

# Batches are counted in rows, and a row may be a bag of 150 KB or more.
_DEFAULTS = {
    "spark.rdd.compress": "false",
    "spark.sql.parquet.columnarReaderBatchSize": "64",
    "spark.sql.inMemoryColumnarStorage.batchSize": "1000",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "1000",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
}
_LOOPBACK = "127.0.0.1"
_PROGRESS_BAR = re.compile(rb"\r(\[Stage [^\r\n]*| *\r)")


class StartError(RuntimeError):
    """Spark did not start. The message says why."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Spark")
    group.add_argument("--master", metavar="URL", help="where Spark runs (default: this machine's cores)")
    group.add_argument("--verbose", action="store_true", help="show Spark's own log")


@contextmanager
def spark_session(args: argparse.Namespace) -> Iterator[SparkSession]:
    """The active session, which is left running; or else a new one, which is stopped at the end."""
    if active := SparkSession.getActiveSession():
        yield active
        return
    with warnings.catch_warnings():
        if not args.verbose:
            warnings.filterwarnings("ignore", module="pyspark")
            for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
                logging.getLogger(name).disabled = True
        spark = _start(args)
        try:
            yield spark
        finally:
            spark.stop()


def _start(args: argparse.Namespace) -> SparkSession:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not submitted:
        _launch_jvm(args)
    SparkContext._ensure_initialized()
    conf = SparkConf()  # now holds what spark-submit and spark-defaults.conf say
    if args.master:
        conf.setMaster(args.master)
    defaults = _DEFAULTS | {"spark.master": "local[*]"}
    if (conf.get("spark.master") or "local").startswith("local"):
        defaults |= {"spark.driver.host": _LOOPBACK, "spark.driver.bindAddress": _LOOPBACK}
        defaults["spark.sql.shuffle.partitions"] = str(4 * (os.cpu_count() or 1))
        defaults["spark.ui.enabled"] = str(submitted).lower()
    if not args.verbose and "log4j" not in (conf.get("spark.driver.extraJavaOptions") or ""):
        defaults["spark.log.level"] = "OFF"
    if str(getattr(args, "input", "")).startswith("table:") and _has_metastore():
        defaults["spark.sql.catalogImplementation"] = "hive"
    defaults["spark.ui.showConsoleProgress"] = str(sys.stderr.isatty()).lower()
    if not submitted:  # PySpark's launcher sets these two by itself
        conf.setAppName(f"spark-miml {args.command}")
        conf.set("spark.ui.showConsoleProgress", defaults["spark.ui.showConsoleProgress"])
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    try:
        return SparkSession.builder.config(conf=conf).getOrCreate()
    except Exception as error:
        cause = getattr(error, "java_exception", error)
        raise StartError(f"Spark did not start: {str(cause).strip().splitlines()[0]}") from error


def _has_metastore() -> bool:
    jvm: Any = SparkContext._jvm
    site = jvm.java.lang.Thread.currentThread().getContextClassLoader().getResource("hive-site.xml")
    return site is not None or os.path.isdir("metastore_db")


def _launch_jvm(args: argparse.Namespace) -> None:
    environment = os.environ
    if not environment.get("JAVA_HOME") and not shutil.which("java"):
        raise StartError("Spark needs Java 17 or 21, and none was found. Install it, or set JAVA_HOME.")
    environment.setdefault("PYSPARK_PYTHON", sys.executable)
    environment.setdefault("SPARK_DRIVER_MEMORY", f"{_heap_megabytes()}m")  # yields to spark.driver.memory
    configured = any(map(environment.get, ("MASTER", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_HOME")))
    if args.master.startswith("local") if args.master else not configured:
        environment.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
    if args.verbose:
        return
    with _child_stderr_filtered() as said:
        try:
            SparkContext._ensure_initialized()
            return
        except Exception as error:
            failure = error
    told = b"".join(said).decode(errors="replace").strip()
    raise StartError(f"Spark did not start: {told or failure}") from failure


def _heap_megabytes() -> int:
    """A quarter of the memory, from 1 to 8 GB: in local mode this one JVM also caches the data."""
    try:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        return 2048
    if os.path.exists(container := "/sys/fs/cgroup/memory.max"):
        with open(container) as file:
            memory = min(memory, int(limit)) if (limit := file.read().strip()).isdigit() else memory
    return min(max(memory // 4 >> 20, 1024), 8192)


@contextmanager
def _child_stderr_filtered() -> Iterator[deque[bytes]]:
    """Of what processes started in this block write to stderr, only the progress bar is shown.

    The JVM and its launcher print notices that no log setting reaches. Yields their last output.
    """
    said: deque[bytes] = deque(maxlen=20)
    source, sink = os.pipe()
    terminal = os.dup(2)

    def pump() -> None:
        while chunk := os.read(source, 4096):
            said.append(chunk)
            for bar in _PROGRESS_BAR.finditer(chunk):
                os.write(terminal, bar[0])

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    os.dup2(sink, 2)
    os.close(sink)
    try:
        yield said
    finally:
        os.dup2(terminal, 2)
        if SparkContext._gateway is None:
            thread.join(1)
