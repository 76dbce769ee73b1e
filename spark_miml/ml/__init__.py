"""Spark ML stages for bags with several labels."""

from spark_miml.ml.assembler import BagAssembler
from spark_miml.ml.baselines import (
    M3MIML,
    MIMLKNN,
    MIMLSVM,
    M3MIMLModel,
    MIMLBoost,
    MIMLBoostModel,
    MIMLKNNModel,
    MIMLSVMModel,
    MIMLSVMPlus,
    MIMLSVMPlusModel,
)
from spark_miml.ml.classification import Glocal, GlocalModel, MIMLGlocal, MIMLGlocalModel
from spark_miml.ml.clustering import BagKMedoids, BagKMedoidsModel
from spark_miml.ml.distances import nearest_bags, pairwise_distances
from spark_miml.ml.evaluation import MIMLEvaluator
from spark_miml.ml.feature import InstanceScaler, InstanceScalerModel

__all__ = [
    "M3MIML",
    "MIMLKNN",
    "MIMLSVM",
    "BagAssembler",
    "BagKMedoids",
    "BagKMedoidsModel",
    "Glocal",
    "GlocalModel",
    "InstanceScaler",
    "InstanceScalerModel",
    "M3MIMLModel",
    "MIMLBoost",
    "MIMLBoostModel",
    "MIMLEvaluator",
    "MIMLGlocal",
    "MIMLGlocalModel",
    "MIMLKNNModel",
    "MIMLSVMModel",
    "MIMLSVMPlus",
    "MIMLSVMPlusModel",
    "nearest_bags",
    "pairwise_distances",
]
