"""The paper's baselines: MIMLSVM, MIMLSVM+ and MIMLBOOST."""

from __future__ import annotations

from typing import Any, TypeVar

from pyspark.sql import DataFrame

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.learners.boost import MAX_INSTANCES_PER_ROUND, BoostSettings, TrainedBoost, train_boost
from spark_miml.core.learners.svm import SvmSettings, TrainedSvm, train_svm, train_svm_plus
from spark_miml.core.learners.trained import Baseline, BaselineSummary
from spark_miml.core.params import POSITIVE, RULES, MedoidSettings, Rule, whole
from spark_miml.ml.classifier import Classifier, ClassifierModel, ClassifierStage
from spark_miml.ml.params import BagParams, MedoidParams, ScalingParams, Setting


def _cost(default: float) -> Setting:
    return Setting("the SVM's penalty C on margin errors", default, POSITIVE, for_training=True)


_ROUND_SIZE = Rule(
    f"a whole number from 2 to {MAX_INSTANCES_PER_ROUND:,}",
    lambda value: size if (size := whole(2).convert(value)) and size <= MAX_INSTANCES_PER_ROUND else None,
)


class _BaselineStage(BagParams, ScalingParams, ClassifierStage):
    gamma = Setting(
        "γ in the kernel exp(-γ‖x - y‖²); unset, 1 / the total variance of x",
        None,
        POSITIVE,
        for_training=True,
    )


class _SvmStage(MedoidParams, _BaselineStage):
    cost = _cost(SvmSettings.cost)


class _SvmPlusStage(_BaselineStage):
    cost = _cost(10.0)  # a mean over instance pairs is smaller than a plain kernel


class _BoostStage(_BaselineStage):
    cost = _cost(BoostSettings.cost)
    maxIter = Setting(
        "the most rounds of boosting", BoostSettings.max_iter, RULES["max_iter"], for_training=True
    )
    instancesPerRound = Setting(
        "the instances drawn for each round's SVM",
        BoostSettings.instances_per_round,
        _ROUND_SIZE,
        for_training=True,
    )


class _BaselineModel(_BaselineStage, ClassifierModel):
    @property
    def hasSummary(self) -> bool:
        return self._state is not None

    @property
    def summary(self) -> BaselineSummary:
        """What training chose and how it went. It survives saving."""
        return self._learned.summary

    def _transform(self, dataset: DataFrame) -> DataFrame:
        learned, decider = self._learned, self._decider()

        def compute(bags: Any) -> list[Any]:
            return decider(learned.scores(bags))[1]

        width, held = learned.scorer.scaler.width, learned.scorer.values_per_bag + 4 * len(learned.labels)
        return self._add_columns(
            dataset, width, compute, self._decision_fields(), held, self._decision_outputs()
        )


class MIMLSVMModel(_SvmStage, _BaselineModel):
    """A model fitted by `MIMLSVM`."""

    _learned_class = TrainedSvm


class MIMLSVMPlusModel(_SvmPlusStage, _BaselineModel):
    """A model fitted by `MIMLSVMPlus`. It holds most of the training bags, as support vectors."""

    _learned_class = TrainedSvm


class MIMLBoostModel(_BoostStage, _BaselineModel):
    """A model fitted by `MIMLBoost`."""

    _learned_class = TrainedBoost


M = TypeVar("M", bound=_BaselineModel)


class _BaselineEstimator(_BaselineStage, Classifier[M]):
    def _train(self, data: Dataset) -> Baseline:
        raise NotImplementedError

    def _fit(self, dataset: DataFrame) -> M:
        self._gather(MedoidSettings)  # it refuses params that contradict each other
        with self._labelled_data(dataset) as data:
            trained = self._train(data)
        return self._model(dataset, trained, data.width)


class MIMLSVM(_SvmStage, _BaselineEstimator[MIMLSVMModel]):
    """One Gaussian SVM for each label, on the bags' Hausdorff distances to some medoids.

    Unset, `numMedoids` is a fifth of the labelled bags. Training is quadratic in the labelled bags, and
    takes at most 10,000 distinct ones.
    """

    _model_class = MIMLSVMModel

    def _train(self, data: Dataset) -> Baseline:
        return train_svm(data, self._gather(MedoidSettings), self._gather(SvmSettings), self.getSeed())


class MIMLSVMPlus(_SvmPlusStage, _BaselineEstimator[MIMLSVMPlusModel]):
    """One class-balanced SVM for each label, on the mean Gaussian kernel over two bags' instance pairs.

    Training is quadratic in the instances, and takes at most 10,000 distinct labelled bags with 300,000
    instances in all.
    """

    _model_class = MIMLSVMPlusModel

    def _train(self, data: Dataset) -> Baseline:
        return train_svm_plus(data, self._gather(SvmSettings), self.getSeed())


class MIMLBoost(_BoostStage, _BaselineEstimator[MIMLBoostModel]):
    """Boosting over (bag, label) pairs, with a Gaussian SVM on sampled instances in each round.

    Training is linear in the bags. The driver keeps a weight for each pair, of which there may be 20 million.
    """

    _model_class = MIMLBoostModel

    def _train(self, data: Dataset) -> Baseline:
        return train_boost(data, self._gather(BoostSettings), self.getSeed())
