"""The methods that MIMLSVM-GLOCAL is compared with."""

from spark_miml.ml.base.classifier import Classifier, ClassifierModel, ClassifierStage
from spark_miml.ml.base.params import BagParams


class _SVMStage(BagParams, ClassifierStage, method="svm"):
    pass


class MIMLSVMModel(_SVMStage, ClassifierModel):
    """A model fitted by `MIMLSVM`, which has an example."""


class MIMLSVM(_SVMStage, Classifier[MIMLSVMModel]):
    """One Gaussian SVM for each label, on the bags' Hausdorff distances to some medoids.

    Unset, `numMedoids` is a fifth of the labelled bags. Training is quadratic in the labelled bags, and
    takes at most 10,000 distinct ones.

    Examples
    --------
    >>> rows = [([[i % 2 * 5.0, i / 50], [i % 2 * 4.0, 1.0]], ["loud"] if i % 2 else []) for i in range(40)]
    >>> bags = spark.createDataFrame(rows, "bag array<array<double>>, labels array<string>")
    >>> [row.prediction for row in MIMLSVM(scaling="none").fit(bags).transform(bags).take(2)]
    [[], ['loud']]
    """

    _model_class = MIMLSVMModel


class _SVMPlusStage(BagParams, ClassifierStage, method="svm+"):
    pass


class MIMLSVMPlusModel(_SVMPlusStage, ClassifierModel):
    """A model fitted by `MIMLSVMPlus`, which has an example. It holds most of the training bags."""


class MIMLSVMPlus(_SVMPlusStage, Classifier[MIMLSVMPlusModel]):
    """One class-balanced SVM for each label, on the mean Gaussian kernel over two bags' instance pairs.

    Training is quadratic in the instances, and takes at most 10,000 distinct labelled bags with 300,000
    instances in all.

    Examples
    --------
    >>> rows = [([[i % 2 * 5.0, i / 50], [i % 2 * 4.0, 1.0]], ["loud"] if i % 2 else []) for i in range(40)]
    >>> bags = spark.createDataFrame(rows, "bag array<array<double>>, labels array<string>")
    >>> [row.prediction for row in MIMLSVMPlus(scaling="none").fit(bags).transform(bags).take(2)]
    [[], ['loud']]
    """

    _model_class = MIMLSVMPlusModel


class _BoostStage(BagParams, ClassifierStage, method="boost"):
    pass


class MIMLBoostModel(_BoostStage, ClassifierModel):
    """A model fitted by `MIMLBoost`, which has an example."""


class MIMLBoost(_BoostStage, Classifier[MIMLBoostModel]):
    """Boosting over (bag, label) pairs, with a Gaussian SVM on sampled instances in each round.

    Training is linear in the bags. The driver keeps a weight for each pair, of which there may be 20 million.

    Examples
    --------
    >>> rows = [([[i % 2 * 5.0, i / 50], [i % 2 * 4.0, 1.0]], ["loud"] if i % 2 else []) for i in range(40)]
    >>> bags = spark.createDataFrame(rows, "bag array<array<double>>, labels array<string>")
    >>> model = MIMLBoost(scaling="none", instancesPerRound=100).fit(bags)
    >>> [row.prediction for row in model.transform(bags).take(2)]
    [[], ['loud']]
    """

    _model_class = MIMLBoostModel


class _KNNStage(BagParams, ClassifierStage, method="knn"):
    pass


class MIMLKNNModel(_KNNStage, ClassifierModel):
    """A model fitted by `MIMLKNN`, which has an example. It holds all the training bags."""


class MIMLKNN(_KNNStage, Classifier[MIMLKNNModel]):
    """A linear map to the labels from their counts among a bag's nearest training bags and its citers.

    Training is quadratic in the instances, and takes at most 10,000 distinct labelled bags with 300,000
    instances in all.

    Examples
    --------
    >>> rows = [([[i % 2 * 5.0, i / 50], [i % 2 * 4.0, 1.0]], ["loud"] if i % 2 else []) for i in range(40)]
    >>> bags = spark.createDataFrame(rows, "bag array<array<double>>, labels array<string>")
    >>> [row.prediction for row in MIMLKNN(scaling="none").fit(bags).transform(bags).take(2)]
    [[], ['loud']]
    """

    _model_class = MIMLKNNModel


class _M3Stage(BagParams, ClassifierStage, method="m3miml"):
    pass


class M3MIMLModel(_M3Stage, ClassifierModel):
    """A model fitted by `M3MIML`, which has an example."""


class M3MIML(_M3Stage, Classifier[M3MIMLModel]):
    """One linear SVM on instances for each label; a bag scores as its best instance does.

    Training takes at most 10,000 distinct labelled bags with 300,000 instances in all.

    Examples
    --------
    >>> rows = [([[i % 2 * 5.0, i / 50], [i % 2 * 4.0, 1.0]], ["loud"] if i % 2 else []) for i in range(40)]
    >>> bags = spark.createDataFrame(rows, "bag array<array<double>>, labels array<string>")
    >>> [row.prediction for row in M3MIML(scaling="none").fit(bags).transform(bags).take(2)]
    [[], ['loud']]
    """

    _model_class = M3MIMLModel
