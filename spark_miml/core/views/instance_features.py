"""The features φ(x) of single instances on which the `instances` view is fitted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, singletons, slices_within
from spark_miml.core.data.blocks import BLOCK_BYTES, Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.scaling import SCALINGS, AffineScaler, Scaler, squared_lengths
from spark_miml.core.heads.measures import MeanKernel, median_distance
from spark_miml.core.numerics.linear import plus_identity, symmetric_powers
from spark_miml.core.state import saved
from spark_miml.core.views.instance_head import linear

_GAMMA = 2.0  # over the squared median distance between instances
_LOWEST_EXPONENT = -30  # far smaller values are slow to multiply in float32
_WIDEST = 2048  # instances whose covariance is estimated
_SPREAD_RATIO = 4.0


def comparable_spreads(x: np.ndarray) -> Scaler:
    """Brings features in other units to within `_SPREAD_RATIO` of the median spread, and that spread to 1.

    Standardising them all would make a faint, noisy feature of an embedding count as much as a strong one.
    """
    standard = SCALINGS["standard"].fit(Dataset.of(singletons(x)))
    assert isinstance(standard, AffineScaler)
    factors = standard.factor[standard.factor > 0]
    usual = np.median(factors) if len(factors) else 1.0
    wanted = np.clip(
        usual / np.where(standard.factor > 0, standard.factor, 1), 1 / _SPREAD_RATIO, _SPREAD_RATIO
    )
    return replace(standard, factor=standard.factor * wanted)


@saved("halfWhitened")
@dataclass(frozen=True)
class HalfWhitened(Scaler):
    """x -> (first(x) - centre) · basis, with a mean squared length of about 1. Sparse x are not centred.

    The basis is the covariance to the power -1/4, so that faint directions count for more. The median
    eigenvalue is added first, or noise would be blown up too. Sparse or very wide x get a number.
    """

    first: Scaler
    centre: np.ndarray
    basis: Any

    @staticmethod
    def of(first: Scaler, drawn: Bags) -> HalfWhitened:
        x = first(drawn)
        centre = np.zeros(0) if x.is_sparse else x.instances.mean(axis=0, dtype=np.float64)
        centred = x.instances if x.is_sparse else x.instances - centre
        basis = scale = 1 / (np.sqrt(squared_lengths(centred).mean()) or 1)
        if not x.is_sparse and x.width <= _WIDEST:
            centred *= scale
            values, vectors = np.linalg.eigh(centred.T @ centred / len(x))
            values = values.clip(0) + np.median(values) + 1e-3 / x.width
            basis = (vectors * values**-0.25) @ vectors.T * (scale / np.sqrt(np.sqrt(values).sum()))
        return HalfWhitened(first.scaling, first, centre, basis)

    def __call__(self, bags: Bags) -> Bags:
        x = self.first(bags).instances
        x = x if bags.is_sparse else np.subtract(x, self.centre, out=np.empty_like(x), casting="same_kind")
        x = x @ self.basis.astype(x.dtype) if np.ndim(self.basis) else x * float(self.basis)
        return Bags(x, bags.offsets)

    def block(self, block: Block) -> Block:
        """For training, where float32 is enough."""
        bags = self(block.x)
        return block.with_x(Bags(bags.instances.astype(np.float32, copy=False), bags.offsets))


@dataclass(frozen=True)
class KernelFeatures:
    """φ(x) = (kernel(x) - centre) · basis, in which inner products are about the kernel's values."""

    kernel: MeanKernel
    centre: np.ndarray
    basis: np.ndarray

    @staticmethod
    def of(prototypes: Bags) -> KernelFeatures:
        kernel = MeanKernel(prototypes, _GAMMA / median_distance(prototypes) ** 2)
        among = kernel(prototypes)
        (basis,) = symmetric_powers(plus_identity(among, 1e-6 * len(among)), -0.5)
        return KernelFeatures(kernel, among.mean(axis=0), basis)

    def kernel_values(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """A step for a Dataset, to kernel(x).

        Training needs fewer digits than scoring, so -γ‖x - p‖² is expanded into one product in float32.
        That is done about the prototypes' median, so that only outliers lose digits.
        """
        origin = np.median(self.kernel.prototypes.instances, axis=0)
        p = self.kernel.prototypes.instances - origin
        factors = np.column_stack([2 * p, -squared_lengths(p), -np.ones(len(p))]).T * self.kernel.gamma
        for block in blocks:
            for rows in slices_within(block.x.sizes * 4 * self.kernel.width, BLOCK_BYTES):
                x, offsets = (bags := block.x[rows]).instances - origin, bags.offsets
                terms = np.column_stack([x, np.ones(len(x), x.dtype), squared_lengths(x).astype(x.dtype)])
                exponents = terms @ factors.astype(x.dtype)
                exponents.clip(_LOWEST_EXPONENT, 0, out=exponents)
                yield block[rows].with_x(Bags(np.exp(exponents, out=exponents), offsets))

    def blocks(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """A step for a Dataset, to φ(x)."""
        centre, basis = self.centre.astype(np.float32), self.basis.astype(np.float32)
        for block in self.kernel_values(blocks):
            yield block.with_x(Bags((block.x.instances - centre) @ basis, block.x.offsets))

    def imitating(self, coefficients: np.ndarray) -> np.ndarray:
        """w and b for φ, which score the prototypes about as these linear coefficients do."""
        scores = linear(self.kernel.prototypes.instances, coefficients)
        return np.vstack([self.basis @ (scores - scores.mean(axis=0)), scores.mean(axis=0)])

    def coefficients(self, point: np.ndarray) -> np.ndarray:
        """From w and b for φ, those of an InstanceHead."""
        w = self.basis @ point[:-1]
        return np.vstack([w, point[-1] - self.centre @ w])

    def gradient(self, by_coefficients: np.ndarray) -> np.ndarray:
        """From a gradient by those `coefficients`, the one by w and b."""
        by_w, by_b = by_coefficients[:-1], by_coefficients[-1]
        return np.vstack([self.basis @ (by_w - np.outer(self.centre, by_b)), by_b])
