"""Spark ML stages for bags with several labels."""

from spark_miml.ml.baselines import (
    MIMLSVM,
    MIMLBoost,
    MIMLBoostModel,
    MIMLSVMModel,
    MIMLSVMPlus,
    MIMLSVMPlusModel,
)
from spark_miml.ml.classification import Glocal, GlocalModel, MIMLGlocal, MIMLGlocalModel
from spark_miml.ml.clustering import BagKMedoids, BagKMedoidsModel
from spark_miml.ml.distances import pairwise_distances
from spark_miml.ml.evaluation import MIMLEvaluator
from spark_miml.ml.feature import BagAssembler, InstanceScaler, InstanceScalerModel
from spark_miml.ml.nearest import nearest_bags

__all__ = [
    "MIMLSVM",
    "BagAssembler",
    "BagKMedoids",
    "BagKMedoidsModel",
    "Glocal",
    "GlocalModel",
    "InstanceScaler",
    "InstanceScalerModel",
    "MIMLBoost",
    "MIMLBoostModel",
    "MIMLEvaluator",
    "MIMLGlocal",
    "MIMLGlocalModel",
    "MIMLSVMModel",
    "MIMLSVMPlus",
    "MIMLSVMPlusModel",
    "nearest_bags",
    "pairwise_distances",
]
