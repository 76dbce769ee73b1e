"""`spark-miml experiment`: several methods on the same splits, and a report that compares them."""

from spark_miml.cli.experiment.command import add_arguments, run

__all__ = ["add_arguments", "run"]
