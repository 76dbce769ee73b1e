"""The same models on one machine: no JVM, and no import of pyspark.

Bags are lists of 2-D arrays. Labels are an indicator matrix, with NaN for unknown entries.
"""

from spark_miml.local.classifier import BagClassifier, MIMLGlocalClassifier
from spark_miml.local.distances import nearest_bags, pairwise_distances
from spark_miml.local.evaluation import evaluate
from spark_miml.local.loading import load_model
from spark_miml.local.reading import read_bags
from spark_miml.local.regressor import BagRegressor

__all__ = [
    "BagClassifier",
    "BagRegressor",
    "MIMLGlocalClassifier",
    "evaluate",
    "load_model",
    "nearest_bags",
    "pairwise_distances",
    "read_bags",
]
