"""Scalings of instances, learned from mergeable moments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags

SCALINGS = ("none", "minmax", "standard", "whiten", "unit")
WHITEN_FLOOR = 0.01  # added to the eigenvalues, so that near-constant directions are not blown up


@dataclass(frozen=True)
class Moments:
    count: int
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray  # Σ (x - mean)(x - mean)ᵀ, or only its diagonal

    @staticmethod
    def of(x: np.ndarray, covariance: bool) -> Moments:
        mean = x.mean(axis=0)
        centred = x - mean
        scatter = centred.T @ centred if covariance else np.einsum("ij,ij->j", centred, centred)
        return Moments(len(x), x.min(axis=0), x.max(axis=0), mean, scatter)

    def merge(self, other: Moments) -> Moments:
        count = self.count + other.count
        gap = other.mean - self.mean
        between = np.outer(gap, gap) if self.scatter.ndim == 2 else gap**2
        return Moments(
            count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + gap * (other.count / count),
            self.scatter + other.scatter + between * (self.count * other.count / count),
        )


@dataclass(frozen=True)
class Scaler:
    """x -> (x - shift) · factor, by a vector or a matrix; for `unit`, x -> x / ‖x‖."""

    scaling: str
    shift: np.ndarray
    factor: np.ndarray

    @staticmethod
    def fit(scaling: str, moments: Moments) -> Scaler:
        if scaling in ("none", "unit"):
            return Scaler(scaling, np.zeros_like(moments.mean), np.ones_like(moments.mean))
        # A feature that varied by no more than rounding in training says nothing, whatever it holds later.
        varies = moments.high - moments.low > 8 * np.spacing(np.abs(moments.mean))
        if scaling == "minmax":
            return Scaler(scaling, moments.low, _reciprocal(moments.high - moments.low, varies))
        covariance = moments.scatter / moments.count
        factor = _reciprocal(np.sqrt(np.diag(covariance) if covariance.ndim == 2 else covariance), varies)
        if scaling == "whiten":
            # The symmetric root is the one whitening that does not depend on the choice of eigenvectors.
            values, vectors = np.linalg.eigh(covariance * np.outer(factor, factor))
            factor = factor[:, None] * ((vectors / np.sqrt(values + WHITEN_FLOOR)) @ vectors.T)
        return Scaler(scaling, moments.mean, factor)

    @property
    def width(self) -> int:
        return len(self.shift)

    def __call__(self, bags: Bags) -> Bags:
        x = bags.instances
        if self.scaling == "none":
            return bags
        if self.scaling == "unit":
            lengths = np.sqrt(np.einsum("ij,ij->i", x, x))[:, None]
            return Bags(x / np.where(lengths > 0, lengths, 1), bags.offsets)
        x = x - self.shift
        return Bags(x @ self.factor if self.factor.ndim == 2 else x * self.factor, bags.offsets)

    def to_state(self) -> dict[str, Any]:
        return {"scaling": self.scaling, "shift": self.shift, "factor": self.factor}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Scaler:
        return Scaler(state["scaling"], state["shift"], state["factor"])


def _reciprocal(spread: np.ndarray, varies: np.ndarray) -> np.ndarray:
    return np.divide(1, spread, out=np.zeros_like(spread), where=varies & (spread > 1e-300))
