"""Load a saved model and score an input with it, for `score`, `explain` and `evaluate`."""

import argparse
import logging
from typing import Any

from pyspark.sql import SparkSession

from spark_miml.experiment.configuration import Configuration
from spark_miml.io.schema.bag_table import BAG
from spark_miml.ml.methods import load_model
from spark_miml.rdd.predictions import OUTPUTS
from spark_miml.rdd.progress import phase

log = logging.getLogger("spark_miml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="DIR", required=True, help="a saved model, or a pipeline or tuner that ends in one"
    )


def load(spark: SparkSession, path: str, settings: Configuration) -> Any:
    """The model, set to read and write the usual columns, and to stop at a bad bag unless told otherwise."""
    with phase(spark, f"Loading {path}"):
        model = load_model(path)
    for name in (
        "idCol",
        "cutoffCol",
        "instanceInfoCol",
        "handleInvalid",
        *(f"{output}Col" for output in OUTPUTS),
    ):
        if model.hasParam(name):
            model.clear(model.getParam(name))
    model.setParams(**{"bagCol" if model.hasParam("bagCol") else "featuresCol": BAG})
    settings.apply_to_model(model)
    return model
