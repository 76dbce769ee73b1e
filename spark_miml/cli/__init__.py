"""`spark-miml` and its commands."""

from spark_miml.cli.dispatch import main

__all__ = ["main"]
