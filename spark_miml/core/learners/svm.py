"""MIMLSVM and MIMLSVM+: one SVM for each label, on a kernel among all labelled bags.

MIMLSVM's kernel is Gaussian on the bags' distances to some medoids. That of MIMLSVM+ is the mean Gaussian
kernel over instance pairs. For n distinct labelled bags, the driver and each worker hold an n × n matrix.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.distances import Hausdorff, pairwise_matrix
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import Distances
from spark_miml.core.learners.baseline import all_labelled, baseline_model, usual_gamma
from spark_miml.core.learners.machines import Support, fit_machines, kernel_among
from spark_miml.core.medoids.search import MAX_MEDOIDS, find_medoids, plan_medoids
from spark_miml.core.model import Model
from spark_miml.core.state import saved

_BAGS_PER_MEDOID = 5
_FEWEST_MEDOIDS = 20


@saved("machines")
@dataclass(frozen=True)
class Machines:
    """Scores bags by one SVM for each label."""

    scaler: Scaler
    medoids: Distances | None  # with them, the kernel sees a bag's distances instead of its instances
    support: Support
    coefficients: np.ndarray  # support × labels
    intercepts: np.ndarray

    @property
    def values_per_bag(self) -> int:
        return self.medoids.width if self.medoids else len(self.intercepts)

    def __call__(self, bags: Bags) -> np.ndarray:
        seen = singletons(self.medoids(self.scaler(bags))) if self.medoids else self.scaler(bags)
        return self.support.expand(seen, self.coefficients) + self.intercepts


class KernelProblem:
    """All labelled bags with the kernel among them. `positives` and `negatives` weigh the varying labels."""

    def __init__(self, run: Run, sample: Sample, medoids: Distances | None, **facts: Any) -> None:
        self._run, self._medoids, self.sample = run, medoids, sample
        self._gamma = run.settings.gamma or usual_gamma(sample.x.instances)
        self._facts = facts | {"gamma": self._gamma}
        with run.workers.phase("kernel", f"Computing the kernel among {len(sample):,} bags"):
            self.kernel = kernel_among(run.workers, sample.x, self._gamma)
        self.positives = sample.positives[:, run.counts.varying]
        self.negatives = sample.negatives[:, run.counts.varying]

    def model(self, coefficients: np.ndarray, intercepts: np.ndarray, **facts: Any) -> Model:
        """The one whose scores are kernel @ coefficients + intercepts."""
        used = np.flatnonzero(coefficients.any(axis=1))
        support = Support(self.sample.x[used], self._gamma)
        machines = Machines(self._run.scaler, self._medoids, support, coefficients[used], intercepts)
        return baseline_model(self._run, machines, self._facts | facts | {"numSupportVectors": len(used)})

    def svm_model(self, positives: np.ndarray) -> Model:
        """An SVM for each label, on the bags for which it is known."""
        workers, cost = self._run.workers, self._run.settings.cost
        with workers.phase("svm", f"Fitting an SVM for each of {positives.shape[1]:,} labels"):
            fitted = fit_machines(workers, self.kernel, positives, self.negatives, cost)
        return self.model(*fitted)


def medoid_problem(run: Run, method: str) -> KernelProblem:
    """With a Gaussian kernel on the bags' distances to some medoids."""
    surveyed, settings, workers = run.data, run.settings, run.workers
    chosen = all_labelled(run, method)
    usual = min(max(round(len(chosen) / _BAGS_PER_MEDOID), _FEWEST_MEDOIDS), MAX_MEDOIDS)
    plan = plan_medoids(surveyed, settings, usual)
    sample = surveyed.fetch_bags(chosen, labelled=True)
    medoids = Distances(find_medoids(surveyed, run.scaler, plan, settings)[0], settings.distance)
    with workers.phase("distances", "Computing the bags' distances to the medoids"):
        measure = partial(Hausdorff, distance=settings.distance)
        features = pairwise_matrix(workers, measure, run.scaler(sample.x), medoids.reference)
    sample = sample.with_x(singletons(features))
    return KernelProblem(run, sample, medoids, numMedoids=plan.count, sampleSize=plan.sample_size)


def train_svm(run: Run) -> Model:
    problem = medoid_problem(run, "MIMLSVM")
    return problem.svm_model(problem.positives)


def train_svm_plus(run: Run) -> Model:
    """A label's positives weigh as much in all as its negatives."""
    chosen = all_labelled(run, "MIMLSVMPlus", all_instances=True)
    sample = run.data.fetch_bags(chosen, labelled=True)
    problem = KernelProblem(run, sample.with_x(run.scaler(sample.x)), None)
    return problem.svm_model(
        problem.positives * (problem.negatives.sum(axis=0) / problem.positives.sum(axis=0))
    )
