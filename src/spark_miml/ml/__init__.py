"""Spark ML stages for bags with several labels."""

from spark_miml.ml.classification import Glocal, GlocalModel, MIMLGlocal, MIMLGlocalModel
from spark_miml.ml.clustering import BagKMedoids, BagKMedoidsModel
from spark_miml.ml.distances import pairwise_distances
from spark_miml.ml.evaluation import MIMLEvaluator
from spark_miml.ml.feature import BagAssembler, InstanceScaler, InstanceScalerModel

__all__ = [
    "BagAssembler",
    "BagKMedoids",
    "BagKMedoidsModel",
    "Glocal",
    "GlocalModel",
    "InstanceScaler",
    "InstanceScalerModel",
    "MIMLEvaluator",
    "MIMLGlocal",
    "MIMLGlocalModel",
    "pairwise_distances",
]
