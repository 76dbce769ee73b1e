"""Names work in the log and in Spark's UI."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from spark_miml.core.data.dataset import log
from spark_miml.io.spark.frames import is_connect


def describe_jobs(spark: SparkSession, text: str) -> None:
    spark.sparkContext.setJobDescription(f"spark_miml: {text}")


@contextmanager
def keeping_description(spark: SparkSession) -> Iterator[None]:
    """Give this thread's jobs the caller's own description back on exit."""
    before = spark.sparkContext.getLocalProperty("spark.job.description")
    try:
        yield
    finally:
        spark.sparkContext.setJobDescription(before)  # type: ignore[arg-type]


@contextmanager
def phase(spark: SparkSession, text: str) -> Iterator[None]:
    """Log `text`, and describe the jobs inside by it."""
    log.info(text, extra={"phase": True})
    if is_connect(spark):
        yield
        return
    with keeping_description(spark):
        describe_jobs(spark, text)
        yield
