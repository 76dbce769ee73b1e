"""The same models on one machine: no JVM, and no import of pyspark.

Bags are lists of 2-D arrays. Labels are an indicator matrix, with NaN for unknown entries.
"""

from spark_miml.local.classifier import MIMLGlocalClassifier, load_model
from spark_miml.local.functions import evaluate, pairwise_distances, read_bags

__all__ = ["MIMLGlocalClassifier", "evaluate", "load_model", "pairwise_distances", "read_bags"]
