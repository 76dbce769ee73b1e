"""D-MIMLSVM (Zhou, Zhang, Huang and Li 2012): one kernel function a label scores bags and instances alike.

Let φ(X) be a bag's mean Gaussian feature map, at length 1: that of the normalised set kernel. An instance is
a bag of one. With f_t(X) = w_t·φ(X) + b_t for label t, and w̄ the mean of the w_t, training minimises

    ½ Σ_t ‖w_t - w̄‖² + ½ ρ Σ_t ‖w̄‖² + C Σ_i,t [ max(0, 1 - y_it f_t(X_i)) + λ |f_t(X_i) - max_j f_t(x_ij)| ]

over the known entries, where C is cost, λ gapParam and ρ meanRegParam. The last term is not convex. So each
round fixes every bag's best instance j* (the concave-convex procedure), which bounds the term from above by

    max( f_t(X_i) - f_t(x_ij*), max_j f_t(x_ij) - f_t(X_i) ),

and L-BFGS minimises that convex bound, with each maximum smoothed less and less. φ is projected on the span
of some sampled instances (the Nyström method), so a step is linear in the instances and not quadratic.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.data.blocks import row_slices
from spark_miml.core.data.sampling import Sample, random_instances
from spark_miml.core.data.scaling import Scaler, unit_rows
from spark_miml.core.flow.run import Run
from spark_miml.core.learners.baseline import ALTERNATIVE, all_labelled, baseline_model, usual_gamma
from spark_miml.core.learners.machines import Support
from spark_miml.core.model import Model
from spark_miml.core.numerics.linear import plus_identity, symmetric_powers
from spark_miml.core.params import Settings
from spark_miml.core.state import saved
from spark_miml.errors import InputError

MAX_PAIRS = 5_000_000  # of an instance and a label
_LANDMARKS = 1000
_FEATURE_VALUES = 1e8  # of all instances; past it there are fewer landmarks
_JITTER = 1e-6  # on the landmarks' kernel, whose smallest eigenvalues are rounding errors
_FIRST_SMOOTHING, _LEAST_SMOOTHING = 0.1, 0.0005  # in units of the margin; each round halves it
_STEPS = 60  # of L-BFGS in one round


@saved("setFunctions")
@dataclass(frozen=True)
class SetFunctions:
    scaler: Scaler
    landmarks: Support
    basis: np.ndarray  # the landmarks' kernel to the power -1/2
    coefficients: np.ndarray  # landmarks × labels
    intercepts: np.ndarray

    @property
    def values_per_bag(self) -> int:
        return 2 * len(self.basis)

    def __call__(self, bags: Bags) -> np.ndarray:
        return _phi(self.landmarks, self.basis, self.scaler(bags)) @ self.coefficients + self.intercepts


def _phi(landmarks: Support, basis: np.ndarray, bags: Bags) -> np.ndarray:
    return unit_rows(landmarks.expand(bags, basis))


class _Objective:
    """A function of a point, which holds the w_t as columns and below them the b_t."""

    def __init__(self, sample: Sample, instances: Bags, labels: np.ndarray, settings: Settings) -> None:
        """`sample.x` holds φ of each bag, and `instances` φ of each instance."""
        self._bags, self._instances, self._settings = sample.x, instances, settings
        self._known = settings.cost * sample.known[:, labels]
        self._positives = settings.cost * sample.positives[:, labels]
        # Steps are taken in coordinates in which the loss is about as curved in every direction.
        x = np.column_stack([sample.x, np.ones(len(sample))])
        curvature = plus_identity((x.T * self._known.mean(axis=1)) @ x, 1)
        self._root, self._inverse_root = symmetric_powers(curvature, 0.5, -0.5)

    def _gaps(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each bag's scores, by how much each instance's exceed them, and each bag's largest such gap."""
        w, instances = point[:-1].astype(np.float32), self._instances
        scores = (self._bags @ w).astype(np.float64)
        gaps = instances.instances @ w - scores[instances.owners]
        return scores + point[-1], gaps, np.maximum.reduceat(gaps, instances.offsets[:-1])

    def _penalty_slope(self, w: np.ndarray) -> np.ndarray:
        return w - (1 - self._settings.mean_reg_param) * w.mean(axis=1, keepdims=True)

    def __call__(self, point: np.ndarray) -> float:
        scores, _, largest = self._gaps(point)
        return float(
            np.vdot(point[:-1], self._penalty_slope(point[:-1])) / 2
            + np.vdot(self._positives, np.maximum(1 - scores, 0))
            + np.vdot(self._known - self._positives, np.maximum(1 + scores, 0))
            + self._settings.gap_param * np.vdot(self._known, np.abs(largest))
        )

    def _bound(self, point: np.ndarray, best: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        """The convex bound and its gradient, with each max(v) replaced by s · log Σ exp(v / s)."""
        instances, owners, w = self._instances, self._instances.owners, point[:-1]
        scores, gaps, largest = self._gaps(point)
        slope = self._penalty_slope(w)
        value, by_score = np.vdot(w, slope) / 2, np.zeros(scores.shape)
        for sign, weights in ((1, self._positives), (-1, self._known - self._positives)):
            shortfall = (1 - sign * scores) / smoothing
            value += smoothing * np.vdot(weights, np.logaddexp(0, shortfall))
            by_score -= sign * weights * expit(shortfall)

        lead = -instances.sums(best * gaps)  # of the bag over its best instance
        top = np.maximum(largest, lead)
        above, below = np.exp((gaps - top[owners]) / smoothing), np.exp((lead - top) / smoothing)
        totals, weights = instances.sums(above) + below, self._settings.gap_param * self._known
        value += np.vdot(weights, top + smoothing * np.log(totals))
        by_gap = (weights / totals)[owners] * (above - best * below[owners])

        by_bag = by_score - instances.sums(by_gap)
        for features, by_row in ((self._bags, by_bag), (instances.instances, by_gap)):
            # Rounding drops the subnormal numbers, which would make the product many times slower.
            slope += (by_row.round(20).T.astype(np.float32) @ features).T
        return value, np.vstack([slope, by_score.sum(axis=0)])

    def improve(self, point: np.ndarray, smoothing: float) -> np.ndarray:
        """One round. Instances that tie for the best share its place."""
        instances, (_, gaps, largest) = self._instances, self._gaps(point)
        best = (gaps == largest[instances.owners]).astype(np.float64)
        best /= instances.sums(best)[instances.owners]

        def bound(flat: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._bound(self._inverse_root @ flat.reshape(point.shape), best, smoothing)
            return value, (self._inverse_root @ gradient).ravel()

        options = {"maxiter": _STEPS, "ftol": 1e-7}
        found = minimize(bound, (self._root @ point).ravel(), jac=True, method="L-BFGS-B", options=options)
        return self._inverse_root @ found.x.reshape(point.shape)


def train_dmimlsvm(run: Run) -> Model:
    """The driver holds φ of every labelled instance, and a few numbers for each of them and each label."""
    settings, workers, labels = run.settings, run.workers, run.counts.varying
    chosen = all_labelled(run, "DMIMLSVM", all_instances=True)
    total, pairs = chosen.instances(), chosen.instances() * len(labels)
    if pairs > MAX_PAIRS:
        raise InputError(
            f"DMIMLSVM scores every instance for every label in each step, so it takes at most {MAX_PAIRS:,} "
            f"such pairs; there are {pairs:,}. {ALTERNATIVE}"
        )
    count = int(min(_LANDMARKS, _FEATURE_VALUES // total, total))
    workers.limits.require(
        f"DMIMLSVM on {total:,} instances", ALTERNATIVE, driver=8 * total * count + 64 * pairs
    )

    sample = run.data.fetch_bags(chosen, labelled=True)
    bags, scaler = run.scaler(sample.x), run.scaler
    gamma = settings.gamma or usual_gamma(bags.instances)
    points = scaler(singletons(random_instances(sample.x, count, settings.random_state)))
    landmarks = Support(points, gamma)
    with workers.phase("kernel", f"Computing the kernel to {len(points):,} sampled instances"):
        (basis,) = symmetric_powers(
            plus_identity(landmarks.expand(points, np.eye(len(points))), _JITTER), -0.5
        )

        def phi(bags: Bags) -> np.ndarray:
            pieces = row_slices(len(bags), len(basis))
            return np.concatenate([_phi(landmarks, basis, bags[rows]).astype(np.float32) for rows in pieces])

        instances = Bags(phi(singletons(bags.instances)), bags.offsets)
        objective = _Objective(sample.with_x(phi(bags)), instances, labels, settings) if len(labels) else None

    point, history = np.zeros((len(basis) + 1, len(labels))), []
    if objective:
        history.append(objective(point))
        with workers.phase("svm", "Fitting the labels' functions together"):
            for done in range(settings.max_iter):
                workers.progress(f"DMIMLSVM round {done + 1} of {settings.max_iter}")
                tried = objective.improve(point, max(_FIRST_SMOOTHING / 2**done, _LEAST_SMOOTHING))
                # The smoothed bound may fall while the objective itself does not.
                point = tried if (value := objective(tried)) < history[-1] else point
                history.append(min(value, history[-1]))
    facts = {"gamma": gamma, "numSupportVectors": len(points), "objectiveHistory": history}
    return baseline_model(run, SetFunctions(scaler, landmarks, basis, point[:-1], point[-1]), facts)
