"""MIMLSVM and MIMLSVM+: one SVM for each label, on a kernel among all labelled bags.

MIMLSVM's kernel is Gaussian on the bags' distances to some medoids. That of MIMLSVM+ is the mean Gaussian
kernel over instance pairs. For n distinct labelled bags, the driver and each worker hold an n × n matrix.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.data.dataset import Dataset, Workers
from spark_miml.core.data.sampling import Lottery, Sample, draw
from spark_miml.core.data.survey import Survey, check_labels
from spark_miml.core.distances.set_kernel import kernel_matrix, usual_gamma
from spark_miml.core.learners.machines import Support, fit_machine
from spark_miml.core.learners.trained import ALTERNATIVE, Baseline, learn_scaler
from spark_miml.core.medoids.embedding import (
    MAX_MEDOIDS,
    Embedding,
    learn_embedding,
    plan_medoids,
    survey_bags,
)
from spark_miml.core.params import MedoidSettings
from spark_miml.core.views.scaling import Scaler
from spark_miml.errors import InputError

MAX_BAGS = 10_000  # distinct and labelled
MAX_INSTANCES = 300_000  # in those bags, for MIMLSVM+
_BAGS_PER_MEDOID = 5
_FEWEST_MEDOIDS = 20


@dataclass(frozen=True)
class SvmSettings:
    scaling: str = "auto"
    gamma: float | None = None
    cost: float = 1.0


@dataclass(frozen=True)
class Machines:
    """Scores bags by one SVM for each label."""

    view: Embedding | Scaler  # what a bag becomes before the kernel sees it
    support: Support
    coefficients: np.ndarray  # support × labels
    intercepts: np.ndarray

    @property
    def scaler(self) -> Scaler:
        return self.view if isinstance(self.view, Scaler) else self.view.scaler

    @property
    def values_per_bag(self) -> int:
        return self.support.bags.width

    def __call__(self, bags: Bags) -> np.ndarray:
        seen = self.view(bags) if isinstance(self.view, Scaler) else singletons(self.view(bags))
        return self.support.expand(seen, self.coefficients) + self.intercepts

    def to_state(self) -> dict[str, Any]:
        return {
            "scaler" if isinstance(self.view, Scaler) else "embedding": self.view.to_state(),
            "support": self.support.to_state(),
            "coefficients": self.coefficients,
            "intercepts": self.intercepts,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> Machines:
        view = (
            Scaler.from_state(state["scaler"])
            if "scaler" in state
            else Embedding.from_state(state["embedding"])
        )
        return Machines(
            view, Support.from_state(state["support"]), state["coefficients"], state["intercepts"]
        )


class TrainedSvm(Baseline):
    scorer_class = Machines


def train_svm(data: Dataset, medoids: MedoidSettings, settings: SvmSettings, seed: int) -> TrainedSvm:
    survey = survey_bags(data, medoids, seed)
    lottery = _all_labelled(data, survey, "MIMLSVM")
    usual = min(max(round(survey.labelled / _BAGS_PER_MEDOID), _FEWEST_MEDOIDS), MAX_MEDOIDS)
    medoids = replace(medoids, n_medoids=medoids.n_medoids or min(usual, medoids.sample_size or usual))
    count, _ = plan_medoids(data, survey, medoids)

    sample = draw(data, lottery, labelled=True)
    scaler, errors = learn_scaler(data, survey, sample, settings.scaling, medoids.distance)
    fit = learn_embedding(data, survey, scaler, medoids, seed)
    with data.workers.phase("distances", "Computing the bags' distances to the medoids"):
        sample = replace(sample, x=singletons(fit.embedding.on(data.workers, sample.x)))
    machines = _fit_labels(data.workers, fit.embedding, sample, survey.varying, settings, balanced=False)
    return TrainedSvm.of(
        data, survey, machines, scalingScores=errors, numMedoids=count, sampleSize=fit.sample_size
    )


def train_svm_plus(data: Dataset, settings: SvmSettings, seed: int) -> TrainedSvm:
    survey = survey_bags(data, MedoidSettings(settings.scaling), seed)
    lottery = _all_labelled(data, survey, "MIMLSVMPlus")
    instances = int(lottery.nbytes.sum()) // (8 * data.width)
    if instances > MAX_INSTANCES:
        raise InputError(
            f"MIMLSVMPlus compares every pair of instances, so it takes at most {MAX_INSTANCES:,} in "
            f"labelled bags; there are {instances:,}. {ALTERNATIVE}"
        )
    sample = draw(data, lottery, labelled=True)
    scaler, errors = learn_scaler(data, survey, sample, settings.scaling)
    sample = replace(sample, x=scaler(sample.x))
    machines = _fit_labels(data.workers, scaler, sample, survey.varying, settings, balanced=True)
    return TrainedSvm.of(data, survey, machines, scalingScores=errors)


def _all_labelled(data: Dataset, survey: Survey, method: str) -> Lottery:
    """The lottery that every labelled bag wins; refuses too many."""
    check_labels(data, survey)
    lottery, most = survey.labelled_lottery, MAX_BAGS
    if len(lottery) == lottery.size:
        seed = lottery.seed
        with data.workers.phase("survey", "Counting the distinct labelled bags"):
            lottery = data.fold(lambda block: Lottery.of(block.labelled(), seed, most + 1), Lottery.merge)
    if len(lottery) > most:
        raise InputError(
            f"{method} compares every pair of bags, so it takes at most {most:,} labelled bags; "
            f"there are {survey.labelled:,}. {ALTERNATIVE}"
        )
    size = 4 * len(lottery) ** 2 + int(lottery.nbytes.sum())
    data.workers.limits.require(
        f"{method}'s kernel among {len(lottery):,} bags",
        ALTERNATIVE,
        driver=3 * size,
        worker=5 * size,
        result=size,
    )
    return lottery


def _fit_labels(
    workers: Workers,
    view: Embedding | Scaler,
    sample: Sample,
    labels: np.ndarray,
    settings: SvmSettings,
    balanced: bool,
) -> Machines:
    """Each label is fitted on the bags for which it is known. `balanced` gives both classes equal weight."""
    gamma, cost = settings.gamma or usual_gamma(sample.x.instances), settings.cost
    with workers.phase("kernel", f"Computing the kernel among {len(sample):,} bags"):
        kernel = kernel_matrix(workers, sample.x, gamma)
    positives, negatives = sample.positives, sample.known - sample.positives

    def fit(label: int) -> tuple[np.ndarray, float]:
        plus, minus = positives[:, label], negatives[:, label]
        return fit_machine(kernel, plus * (minus.sum() / plus.sum() if balanced else 1.0), minus, cost)

    coefficients, intercepts = np.zeros((len(sample), len(labels))), np.zeros(len(labels))
    with workers.phase("svm", f"Fitting an SVM for each of {len(labels):,} labels"):
        for j, fitted in enumerate(workers.map(fit, labels.tolist(), 8 * len(sample))):
            coefficients[:, j], intercepts[j] = fitted
    used = np.flatnonzero(coefficients.any(axis=1))
    return Machines(view, Support(sample.x[used], gamma), coefficients[used], intercepts)
