"""A quiet SparkSession for a command. Its defaults give way to whatever the user has configured."""

import argparse
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from joblib import cpu_count
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from spark_miml.cli.session import jvm
from spark_miml.cli.session.executors import following_tasks, wait_for_executors
from spark_miml.cli.session.jvm import LOOPBACK, SparkFailure
from spark_miml.cli.session.sizing import BATCH_ROWS, InputSize
from spark_miml.io.spark.tables import TABLE, configured

_SHORT_RUN_BYTES = 16 * 2**20  # of input, through which the JVM passes before its best compiler pays
_ONE_CORE_BYTES = 2**18  # of input, which is scored sooner than a second Python worker starts
_SPARE_HEAP_BYTES = 64 * 2**20  # that a Python worker keeps; otherwise glibc returns them after each batch
_DEFAULTS = {
    "spark.master": "local[*]",
    "spark.rdd.compress": "false",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
    "spark.ui.showConsoleProgress": "false",
}
_WHILE_RUNNING = {
    "spark.sql.variable.substitute": "false",  # ${...} in a filter or in a name stays text
    "spark.sql.optimizer.windowGroupLimitThreshold": str(2**31 - 1),  # each task keeps only its own --top
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Spark")
    group.add_argument("--master", metavar="URL", help="where Spark runs (default: this machine's cores)")
    group.add_argument("--verbose", action="store_true", help="show Spark's own log")


@contextmanager
def spark_session(args: argparse.Namespace) -> Iterator[SparkSession]:
    """The active session, which is left running; or else a new one, which is stopped at the end."""
    with _session(args) as spark, configured(spark, _WHILE_RUNNING):
        yield spark


def input_names(args: argparse.Namespace) -> list[str]:
    return getattr(args, "inputs", [])


@contextmanager
def _session(args: argparse.Namespace) -> Iterator[SparkSession]:
    if active := SparkSession.getActiveSession():
        yield active
        return
    with warnings.catch_warnings():
        if not args.verbose:
            warnings.filterwarnings("ignore", module="pyspark")
            for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
                logging.getLogger(name).disabled = True
            logging.getLogger().addHandler(logging.NullHandler())  # py4j logs a lost JVM there, at length
        spark, unsettled = _start(args)
        conf = dict(spark.sparkContext.getConf().getAll())
        try:
            with following_tasks(spark.sparkContext):
                wait_for_executors(spark.sparkContext)
                if unsettled:
                    sizes = [InputSize.through_spark(spark, path, args.format) for path in input_names(args)]
                    rows = InputSize.together(sizes).batch_rows()
                    for key in unsettled:
                        spark.conf.set(key, rows[key])
                yield spark
        except Exception as error:
            if failure := jvm.memory_failure(error, conf):
                raise failure from error
            raise
        finally:
            with suppress(Py4JError, ConnectionError):  # the JVM may have died
                spark.stop()


def shipped_file(path: str) -> str:
    """`path`; or if it is not there, the file of that name that spark-submit's --files has shipped.

    A driver in cluster deploy mode finds those directly in its working folder.
    """
    if os.path.exists(path) or not jvm.submitted():
        return path
    SparkContext._ensure_initialized()
    conf, name = SparkConf(), os.path.basename(path)
    for uri in ",".join(conf.get(key) or "" for key in ("spark.files", "spark.yarn.dist.files")).split(","):
        parts = urlsplit(uri)
        if name in (parts.fragment, os.path.basename(source := unquote(parts.path))):
            return next(filter(os.path.isfile, (parts.fragment, name, source)), path)
    return path


def _start(args: argparse.Namespace) -> tuple[SparkSession, list[str]]:
    """The session, and the batch sizes that neither the user nor a look at local files has settled."""
    data, format = input_names(args), getattr(args, "format", None)
    size = InputSize.together([InputSize.on_this_machine(path, format) for path in data])
    if not jvm.submitted():
        jvm.launch(args, size.heap_megabytes(), short=size.total < _SHORT_RUN_BYTES)
    SparkContext._ensure_initialized()
    java: Any = SparkContext._jvm
    jvm.check_java(java.java.lang.System.getProperty("java.specification.version"))
    conf = SparkConf()  # now holds what spark-submit and spark-defaults.conf say
    if args.master:
        conf.setMaster(args.master)
    defaults = dict(_DEFAULTS)
    if size.total < _ONE_CORE_BYTES and args.command in ("score", "evaluate") and not jvm.has_master(args):
        conf.setMaster("local[1]")
    if (conf.get("spark.master") or "local").startswith("local"):
        defaults |= {"spark.driver.host": LOOPBACK, "spark.driver.bindAddress": LOOPBACK}
        defaults["spark.sql.shuffle.partitions"] = str(4 * cpu_count())
        defaults["spark.executorEnv.MALLOC_TOP_PAD_"] = str(_SPARE_HEAP_BYTES)
        defaults["spark.ui.enabled"] = str(jvm.submitted()).lower()
    if not args.verbose and "log4j" not in (conf.get("spark.driver.extraJavaOptions") or ""):
        defaults["spark.log.level"] = "OFF"
    read = [*data, getattr(args, "labels", None), getattr(args, "test", None)]
    reads_a_table = any(name and name.startswith(TABLE) for name in read)
    # Without Hive's catalog, a table that is written would be forgotten with the session.
    if getattr(args, "output", "").startswith(TABLE) or (reads_a_table and _has_metastore()):
        defaults["spark.sql.catalogImplementation"] = "hive"
    if not jvm.submitted():  # PySpark's launcher sets these two by itself
        conf.setAppName(f"spark-miml {args.command}")
        conf.set("spark.ui.showConsoleProgress", "false")
    unset = [key for key in BATCH_ROWS if not conf.contains(key)]
    for key, value in (defaults | size.batch_rows()).items():
        conf.setIfMissing(key, value)
    try:
        spark = SparkSession.builder.config(conf=conf).getOrCreate()
    except Exception as error:
        cause = getattr(error, "java_exception", error)
        raise SparkFailure(f"Spark did not start: {str(cause).strip().splitlines()[0]}") from error
    return spark, [] if size.pieces or not data else unset


def _has_metastore() -> bool:
    java: Any = SparkContext._jvm
    site = java.java.lang.Thread.currentThread().getContextClassLoader().getResource("hive-site.xml")
    return site is not None or os.path.isdir("metastore_db")
