"""Spark ML stages for bags with several labels."""

from spark_miml.ml.assembler import BagAssembler
from spark_miml.ml.baselines import (
    DMIMLSVM,
    M3MIML,
    MIMLKNN,
    MIMLLOC,
    MIMLSVM,
    DMIMLSVMModel,
    M3MIMLModel,
    MIMLBoost,
    MIMLBoostModel,
    MIMLKNNModel,
    MIMLLOCModel,
    MIMLSVMModel,
    MIMLSVMPlus,
    MIMLSVMPlusModel,
)
from spark_miml.ml.classification import Glocal, GlocalModel, MIMLGlocal, MIMLGlocalModel
from spark_miml.ml.clustering import BagKMedoids, BagKMedoidsModel
from spark_miml.ml.distances import nearest_bags, pairwise_distances
from spark_miml.ml.evaluation import MIMLEvaluator
from spark_miml.ml.feature import InstanceScaler, InstanceScalerModel
from spark_miml.ml.regression import BagRegressor, BagRegressorModel

__all__ = [
    "DMIMLSVM",
    "M3MIML",
    "MIMLKNN",
    "MIMLLOC",
    "MIMLSVM",
    "BagAssembler",
    "BagKMedoids",
    "BagKMedoidsModel",
    "BagRegressor",
    "BagRegressorModel",
    "DMIMLSVMModel",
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
    "MIMLLOCModel",
    "MIMLSVMModel",
    "MIMLSVMPlus",
    "MIMLSVMPlusModel",
    "nearest_bags",
    "pairwise_distances",
]
