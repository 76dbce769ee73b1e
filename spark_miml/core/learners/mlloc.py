"""ML-LOC (Huang and Zhou 2012) on a bag's distances to some medoids: SVMs that use local correlations.

Each training bag i gets a *code* c_i on the simplex, which says how near its labels y_i lie to each of some
centres p_j. With φ the Gaussian feature map of MIMLSVM, training minimises

    ½ Σ_t ‖w_t‖² + C Σ_i,t max(0, 1 - y_it (w_t·[φ(X_i), c_i] + b_t)) + λ Σ_i,j c_ij ‖y_i - p_j‖²

over the known entries, where C is cost and λ codeParam. It starts from k-means on the labels, and then solves
in turn for the SVMs, the codes and the centres. Kernel ridge regression predicts a new bag's code. That is
linear in the same kernel, so the model is one kernel expansion, like that of MIMLSVM.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linprog

from spark_miml.core.data.bags import slices_within
from spark_miml.core.data.dataset import Workers
from spark_miml.core.flow.run import Run
from spark_miml.core.learners.baseline import ALTERNATIVE, all_labelled
from spark_miml.core.learners.machines import fit_machines
from spark_miml.core.learners.svm import KernelProblem, medoid_problem
from spark_miml.core.model import Model
from spark_miml.core.params import Settings
from spark_miml.errors import InputError

MAX_PAIRS = 500_000  # of a bag and a label
_PAIRS_IN_A_PROGRAM = 2000
_LEAST_GAIN = 1e-3  # of a round, as a share of the objective; libsvm solves no more exactly


def train_mlloc(run: Run) -> Model:
    """A round costs as much as MIMLSVM's SVMs. The regression is cubic in the labelled bags."""
    count, labels = len(all_labelled(run, "MIMLLOC")), len(run.counts.varying)
    if count * labels > MAX_PAIRS:
        raise InputError(
            f"MIMLLOC fits all labels again in each round, so it takes at most {MAX_PAIRS:,} pairs of a "
            f"labelled bag and a label; there are {count * labels:,}. {ALTERNATIVE}"
        )
    run.workers.limits.require(f"MIMLLOC on {count:,} bags", ALTERNATIVE, driver=24 * count**2)
    problem, settings, workers = (
        medoid_problem(run, "MIMLLOC"),
        run.settings,
        run.workers,
    )
    if not labels:
        return problem.model(np.zeros((count, 0)), np.zeros(0))
    with workers.phase("svm", "Fitting the SVMs, the codes and the centres in turn"):
        coefficients, intercepts, codes, history = alternate(workers, problem, settings)
    with workers.phase("codes", "Fitting a regression to the codes"):
        # Only what the codes add to the scores has to be predicted.
        added, weights = codes @ (codes.T @ coefficients), problem.sample.weights
        mean = weights @ added / weights.sum()
        system = problem.kernel.astype(np.float64)
        system[np.diag_indices(count)] += 1 / (settings.cost * weights)
        coefficients += linalg.solve(system.T, added - mean, overwrite_a=True, assume_a="sym")
    return problem.model(coefficients, intercepts + mean, objectiveHistory=history)


def alternate(
    workers: Workers, problem: KernelProblem, settings: Settings
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[float]]:
    """The SVMs' coefficients and intercepts, the codes, and the objective at first and after each round."""
    positives, negatives, kernel = problem.positives, problem.negatives, problem.kernel
    codes = _first_codes(positives, negatives, settings)
    apart = np.vdot(codes, _distances_to_centres(positives, negatives, codes))
    history = [float(settings.cost * np.sum(positives + negatives) + settings.code_param * apart)]
    while True:
        with_codes = codes.astype(np.float32) @ codes.T.astype(np.float32)
        with_codes += kernel
        coefficients, intercepts = fit_machines(workers, with_codes, positives, negatives, settings.cost)
        del with_codes
        plain, by_code = (kernel @ coefficients.astype(np.float32)), codes.T @ coefficients
        scores = plain + codes @ by_code + intercepts
        hinge = np.vdot(positives, np.maximum(1 - scores, 0)) + np.vdot(negatives, np.maximum(1 + scores, 0))
        costs = settings.code_param * _distances_to_centres(positives, negatives, codes)
        penalty = (np.vdot(coefficients, plain) + np.vdot(by_code, by_code)) / 2
        history.append(float(penalty + settings.cost * hinge + np.vdot(codes, costs)))
        if len(history) > settings.max_iter or history[-2] - history[-1] < _LEAST_GAIN * history[-2]:
            return coefficients, intercepts, codes, history
        workers.progress(f"MIMLLOC round {len(history)} of at most {settings.max_iter}")
        pieces = slices_within(np.full(len(codes), len(intercepts)), _PAIRS_IN_A_PROGRAM)
        inputs = (plain + intercepts, settings.cost * positives, settings.cost * negatives, costs)
        codes = np.concatenate(list(workers.map(partial(_best_codes, by_code, inputs), list(pieces))))


def _first_codes(positives: np.ndarray, negatives: np.ndarray, settings: Settings) -> np.ndarray:
    """k-means on the label vectors, in which an unknown entry counts as the label's mean."""
    from sklearn.cluster import KMeans  # slow to import, and scoring never needs it

    totals, known = positives - negatives, positives + negatives
    y = np.where(known > 0, totals / np.where(known > 0, known, 1), totals.sum(axis=0) / known.sum(axis=0))
    distinct, which = np.unique(y.round(6), axis=0, return_inverse=True)
    count, weights = min(settings.n_clusters, len(distinct)), np.bincount(which.ravel(), known.mean(axis=1))
    means = KMeans(count, n_init=3, random_state=settings.random_state % 2**32)
    return np.eye(count)[means.fit(distinct, sample_weight=weights).labels_[which.ravel()]]


def _distances_to_centres(positives: np.ndarray, negatives: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Bags × centres: the weighted ‖y - p‖² over the known entries, for the best centres given `codes`."""
    known = codes.T @ (positives + negatives)
    centres = codes.T @ (positives - negatives) / np.where(known > 0, known, 1)
    return positives @ ((1 - centres) ** 2).T + negatives @ ((1 + centres) ** 2).T


def _best_codes(by_code: np.ndarray, inputs: tuple[np.ndarray, ...], rows: slice) -> np.ndarray:
    """One linear program for the codes of some bags, with a slack for each hinge loss."""
    plain, positives, negatives, costs = (values[rows] for values in inputs)
    weights = np.hstack([positives, negatives]).ravel()
    used, bags = np.flatnonzero(weights), sparse.identity(len(costs))
    # sign · (plain + code · by_code) + slack ≥ 1
    margins = sparse.kron(bags, np.hstack([by_code, -by_code]).T, "csr")[used]
    sums = sparse.kron(bags, np.ones((1, len(by_code))))
    prices = np.append(costs, weights[used])
    found = linprog(
        prices / (prices.max() or 1),
        A_ub=-sparse.hstack([margins, sparse.identity(len(used))]),
        b_ub=np.hstack([plain, -plain]).ravel()[used] - 1,
        A_eq=sparse.hstack([sums, sparse.csr_array((len(costs), len(used)))]),
        b_eq=np.ones(len(costs)),
    )
    return found.x[: costs.size].reshape(costs.shape)
