"""M3MIML (Zhang and Zhou 2008): a bag's score for a label is the largest linear score of its instances.

Every instance of a bag without the label must lie beyond the margin. Of a bag with the label only one need,
but which is unknown; its mean instance stands in, since the largest score is at least the mean. So each
label is one linear SVM, in which a bag's instances share the bag's weight.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, stack_rows
from spark_miml.core.data.dataset import warn
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.measures import Mean
from spark_miml.core.learners.baseline import all_labelled, baseline_model
from spark_miml.core.model import Model
from spark_miml.core.state import saved

_MAX_SWEEPS = 20_000
_INTERCEPT_SCALE = 10.0  # liblinear penalises the intercept as a feature of this size, so hardly at all


@saved("largestScore")
@dataclass(frozen=True)
class LargestScore:
    scaler: Scaler
    coefficients: np.ndarray  # features × labels
    intercepts: np.ndarray

    @property
    def values_per_bag(self) -> int:
        return len(self.intercepts)

    def __call__(self, bags: Bags) -> np.ndarray:
        return (
            np.maximum.reduceat(self.scaler(bags).instances @ self.coefficients, bags.offsets[:-1])
            + self.intercepts
        )


def train_m3miml(run: Run) -> Model:
    workers, labels, cost = run.workers, run.counts.varying, run.settings.cost
    sample = run.data.fetch_bags(all_labelled(run, "M3MIML", all_instances=True), labelled=True)
    bags = run.scaler(sample.x)
    points = stack_rows([Mean(bags.width)(bags), bags.instances])
    centre = np.zeros(bags.width) if bags.is_sparse else points.mean(axis=0)
    points = points if bags.is_sparse else points - centre
    positives, negatives = sample.positives, sample.negatives / bags.sizes[:, None]

    def fit(label: int) -> tuple[np.ndarray, float, bool]:
        weights = np.append(positives[:, label], negatives[bags.owners, label])
        rows = np.flatnonzero(weights)
        return _linear_svm(points[rows], rows < len(bags), weights[rows], cost)

    coefficients, intercepts, stopped = (
        np.zeros((bags.width, len(labels))),
        np.zeros(len(labels)),
        np.zeros(len(labels)),
    )
    with workers.phase("svm", f"Fitting an SVM for each of {len(labels):,} labels"):
        for j, fitted in enumerate(workers.map(fit, labels.tolist(), 8 * bags.width)):
            coefficients[:, j], intercepts[j], stopped[j] = fitted
    if stopped.any():
        warn(f"{int(stopped.sum())} labels' SVMs did not converge. Lower cost, or choose another scaling.")
    return baseline_model(run, LargestScore(run.scaler, coefficients, intercepts - centre @ coefficients), {})


def _linear_svm(
    x: Any, positive: np.ndarray, weights: np.ndarray, cost: float
) -> tuple[np.ndarray, float, bool]:
    """The coefficients, the intercept, and whether the solver ran out of sweeps."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and scoring never needs it
    from sklearn.svm import LinearSVC

    if sparse.issparse(x):  # liblinear takes 32-bit indices only
        x = sparse.csr_array((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape)
    machine = LinearSVC(
        C=cost,
        loss="hinge",
        tol=1e-2,
        intercept_scaling=_INTERCEPT_SCALE,
        max_iter=_MAX_SWEEPS,
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # nobody would see it on a worker
        machine.fit(x, positive, sample_weight=weights)
    return machine.coef_[0], float(machine.intercept_[0]), machine.n_iter_ >= _MAX_SWEEPS
