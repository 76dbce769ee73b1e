"""MIMLSVM-GLOCAL on bags, and GLOCAL on any vectors."""

from pyspark.sql import DataFrame

from spark_miml.ml.base.classifier import Classifier, ClassifierModel
from spark_miml.ml.base.columns import Input, vector_input
from spark_miml.ml.base.explanations import ExplainingClassifierModel, InfoParams
from spark_miml.ml.base.params import COLUMN, Setting
from spark_miml.ml.base.supervised import GlocalStage, OnBags


class _OnVectors(GlocalStage, method="vectors"):
    featuresCol = Setting("the column of feature vectors", "features", COLUMN)

    def _input(self, df: DataFrame) -> Input:
        return vector_input(df, self.getFeaturesCol())


class MIMLGlocalModel(OnBags, ExplainingClassifierModel, method="glocal"):
    """A model fitted by `MIMLGlocal`, which has an example. `transform` is lazy."""


class GlocalModel(_OnVectors, ClassifierModel):
    """A model fitted by `Glocal`, which has an example."""


class MIMLGlocal(OnBags, InfoParams, Classifier[MIMLGlocalModel], method="glocal"):
    """Multi-instance multi-label classification by MIMLSVM-GLOCAL.

    Each of several views turns a bag into a vector, such as its Hausdorff distances to some medoid bags, and
    GLOCAL learns the labels from those. The views, the scaling, the medoids and the ridge weights are chosen
    from the data unless they are set. Training is linear in the number of bags, and the driver's memory does
    not depend on it.

    Examples
    --------
    >>> rows = [([[i % 2 * 5.0, i / 50], [0.0, 1.0]], ["loud"] if i % 2 else []) for i in range(20)]
    >>> bags = spark.createDataFrame(rows, "bag array<array<double>>, labels array<string>")
    >>> model = MIMLGlocal(views="distances").fit(bags)
    >>> [row.prediction for row in model.transform(bags).take(2)]
    [[], ['loud']]
    """


class Glocal(_OnVectors, Classifier[GlocalModel]):
    """Multi-label classification of vectors, with global and local label correlation and unknown labels.

    Examples
    --------
    >>> rows = [([i % 2 * 5.0, i / 50], ["loud"] if i % 2 else []) for i in range(20)]
    >>> vectors = spark.createDataFrame(rows, "features array<double>, labels array<string>")
    >>> [row.prediction for row in Glocal().fit(vectors).transform(vectors).take(2)]
    [[], ['loud']]
    """
