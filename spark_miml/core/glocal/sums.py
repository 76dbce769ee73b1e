"""The sums over all labelled rows that GLOCAL needs, as passes on the workers.

Features are centred and divided by one number, to a mean squared norm of 1. Each label is standardised
over its known entries. Rows count by their weights. Neither V nor the features ever reach the driver.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from spark_miml.core.data.blocks import Block, dense, row_slices
from spark_miml.core.data.dataset import Dataset, add_all
from spark_miml.core.data.hashing import generator
from spark_miml.core.data.survey import Counts
from spark_miml.core.glocal.objective import (
    Covariances,
    Factors,
    LabelSums,
    Penalties,
    fill_unknown,
)
from spark_miml.core.numerics.linear import orthonormal, plus_identity

SKETCH_RANK = 400
SKETCH_BYTES = 32 * 2**20


@dataclass(frozen=True)
class LabelScale:
    """Standardises the labels that vary; the others stay out of the solver."""

    varying: np.ndarray
    means: np.ndarray  # of every label, as ±1
    spreads: np.ndarray  # of those that vary

    @staticmethod
    def of(counts: Counts) -> LabelScale:
        return LabelScale(counts.varying, counts.means, counts.deviations[counts.varying])

    def __call__(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Standardised labels, 0 where unknown, and the mask of known entries."""
        y, known = block.targets[:, self.varying], block.known[:, self.varying]
        return (y - self.means[self.varying]) / self.spreads * known, known


@dataclass(frozen=True)
class _Centred:
    """Weighted rows of x - centre, without forming them, so that sparse rows stay sparse."""

    x: Any
    weights: np.ndarray
    centre: np.ndarray

    def times(self, w: np.ndarray) -> np.ndarray:
        return self.x @ w - self.centre @ w

    def transposed_times(self, f: np.ndarray) -> np.ndarray:
        f = f * self.weights[:, None]
        return (f.T @ self.x).T - np.outer(self.centre, f.sum(axis=0))

    def total(self) -> np.ndarray:
        return self.weights @ self.x - self.weights.sum() * self.centre

    def square_sum(self) -> float:
        if sparse.issparse(self.x):
            c = self.centre
            return self.weights @ ((self.x * self.x).sum(axis=1) - 2 * (self.x @ c) + c @ c)
        return sum(np.vdot(piece, piece) for piece in self._pieces())

    def add_gram(self, out: np.ndarray) -> None:
        rows, width = self.x.shape
        if sparse.issparse(self.x) and self.x.nnz < 0.02 * rows * width:
            gram = dense((self.x.T * self.weights) @ self.x)
            out += _recentred(gram, self.weights @ self.x, self.weights.sum(), self.centre)
        else:
            for piece in self._pieces():
                out += piece.T @ piece

    def _pieces(self) -> Iterator[np.ndarray]:
        """Dense rows, each times the root of its weight."""
        for rows in row_slices(*self.x.shape):
            piece = dense(self.x[rows]) - self.centre
            piece *= np.sqrt(self.weights[rows, None])
            yield piece


def _recentred(gram: np.ndarray, total: np.ndarray, count: float, move: np.ndarray) -> np.ndarray:
    """Σ (x - move)(x - move)ᵀ from Σ xxᵀ and Σ x."""
    cross = np.outer(total - count / 2 * move, move)
    return gram - cross - cross.T


def _by_group(block: Block, centre: np.ndarray) -> Iterator[tuple[int, _Centred]]:
    for group in np.unique(block.groups):
        members = block.where(block.groups == group)
        yield group, _Centred(members.x, members.weights, centre)


def _upper(width: int) -> np.ndarray:
    return ~np.tri(width, k=-1, dtype=bool)


def label_sum_bytes(width: int, labels: int) -> int:
    return 8 * labels * (width + labels)


def gram_bytes(width: int, groups: int) -> int:
    """The per-group sums as they travel: upper triangles only."""
    return 4 * groups * width * (width + 1)


class Sums:
    """One pass for the means, XYᵀ, YYᵀ and, for the `gram` solver, every X_m X_mᵀ.

    `data` holds labelled rows only, with their groups. `guess` is near the features' mean, so that no
    digits are lost to a large offset.
    """

    def __init__(
        self, data: Dataset, groups: int, labels: LabelScale, guess: np.ndarray, gram: bool, seed: int
    ) -> None:
        self._data, self._labels = data, labels
        width, count = len(guess), len(labels.varying)

        def first_pass(blocks: Iterator[Block]) -> tuple[Any, ...]:
            sizes, weights = np.zeros(groups, np.int64), np.zeros(groups)
            totals, squares = np.zeros((groups, width)), 0.0
            grams = np.zeros((groups, width, width) if gram else (groups, 0, 0))
            xy, yy = np.zeros((width, count)), np.zeros((count, count))
            for block in (piece for whole in blocks for piece in whole.pieces(count)):
                y = labels(block)[0]
                xy += _Centred(block.x, block.weights, guess).transposed_times(y)
                yy += (y.T * block.weights) @ y
                for m, x in _by_group(block, guess):
                    sizes[m] += len(x.weights)
                    weights[m] += x.weights.sum()
                    totals[m] += x.total()
                    if gram:
                        x.add_gram(grams[m])
                    else:
                        squares += x.square_sum()
            squares += np.trace(grams, axis1=1, axis2=2).sum()
            return sizes, weights, totals, squares, np.array([g[_upper(len(g))] for g in grams]), xy, yy

        nbytes = label_sum_bytes(width, count) + (gram_bytes(width, groups) if gram else 0)
        sizes, weights, totals, squares, packed, xy, yy = data.reduce(first_pass, add_all, nbytes)

        self.used_groups = np.flatnonzero(sizes)
        self.group_sizes = sizes[self.used_groups]
        self.weight = n = weights.sum()
        self.shares = weights[self.used_groups] / n
        move = totals.sum(axis=0) / n
        self.mean = guess + move
        variance = squares / n - move @ move
        varies = variance > 1e-24 * (self.mean @ self.mean) + 1e-300
        self.scale = float(np.sqrt(variance)) if varies else 1.0
        # Standardised labels sum to 0, so XYᵀ is the same about any centre.
        self.known = LabelSums(xy / (n * self.scale), yy / n)
        self.covariances: Covariances
        if gram:
            matrices, upper = np.empty((len(self.used_groups), width, width)), _upper(width)
            for matrix, m in zip(matrices, self.used_groups, strict=True):
                matrix[upper] = matrix.T[upper] = packed[m]
                matrix[:] = _recentred(matrix, totals[m], weights[m], move) / (n * self.scale**2)
            self.covariances = _Stored(matrices, self.shares)
        else:
            self.covariances = _Streamed(self, seed)

    def filled(self, factors: Factors, penalties: Penalties) -> LabelSums:
        """One pass in which the workers solve their columns of V and fill the unknown labels with UV."""
        labels, mean, u, w = self._labels, self.mean, factors.u, factors.w / self.scale

        def fill(blocks: Iterator[Block]) -> tuple[Any, ...]:
            xy, yy = np.zeros((len(w), len(u))), np.zeros((len(u), len(u)))
            for block in (piece for whole in blocks for piece in whole.pieces(4 * len(u))):
                x = _Centred(block.x, block.weights, mean)
                y = fill_unknown(u, penalties, *labels(block), x.times(w))
                xy += x.transposed_times(y)
                yy += (y.T * block.weights) @ y
            return xy, yy

        xy, yy = self._data.reduce(fill, add_all, label_sum_bytes(len(w), len(u)))
        return LabelSums(xy / (self.weight * self.scale), yy / self.weight)

    def variances(self, w: np.ndarray) -> np.ndarray:
        """Of the rows' scores by each column of w. With the `iterative` solver that is one pass."""
        stored = isinstance(self.covariances, _Stored)
        products = self.covariances.times(w) if stored else self.covariance_times(w, by_group=False)
        return np.einsum("mij,ij->j", products, w) * self.scale**2

    def covariance_times(self, w: np.ndarray, by_group: bool) -> np.ndarray:
        """One pass for S_m w in every group, or for their sum alone as one group."""
        mean, used = self.mean, self.used_groups
        shape = (len(used) if by_group else 1, *w.shape)

        def products(blocks: Iterator[Block]) -> np.ndarray:
            out = np.zeros(shape)
            for block in (piece for whole in blocks for piece in whole.pieces(w.shape[1])):
                for m, x in _by_group(block, mean):
                    out[np.searchsorted(used, m) if by_group else 0] += x.transposed_times(x.times(w))
            return out

        total = self._data.reduce(products, lambda a, b: a + b, shape[0] * w.nbytes)
        return total / (self.weight * self.scale**2)


class _Stored:
    """The `gram` solver: every S_m is on the driver, and a round costs nothing in n."""

    def __init__(self, matrices: np.ndarray, shares: np.ndarray) -> None:
        self._matrices, self.shares = matrices, shares
        self._ridge, self._factors = 0.0, dict[float, Any]()

    def solve(self, rhs: np.ndarray, scales: Any, ridge: float) -> np.ndarray:
        """The scales lie close together, so a Cholesky factor for each power of 4 serves them all."""
        scales, out = np.broadcast_to(scales, rhs.shape[1]), np.empty_like(rhs)
        rounded = 4.0 ** np.round(np.log2(scales) / 2)
        if ridge != self._ridge:
            self._ridge, self._factors = ridge, {}
        for scale in np.unique(rounded):
            if scale not in self._factors:
                matrix = plus_identity(self._matrices.sum(axis=0), ridge / scale + 1e-13)
                self._factors[scale] = linalg.cho_factor(matrix, overwrite_a=True, check_finite=False)
            columns = rounded == scale
            out[:, columns] = linalg.cho_solve(self._factors[scale], rhs[:, columns], check_finite=False)
        return out / scales

    def times(self, w: np.ndarray) -> np.ndarray:
        return self._matrices @ w


class _Streamed:
    """The `iterative` solver: each product is a pass, and a low-rank sketch of S keeps them few."""

    def __init__(self, sums: Sums, seed: int) -> None:
        self._sums, self.shares = sums, sums.shares
        width = len(sums.mean)
        rank = max(1, min(width, SKETCH_RANK, SKETCH_BYTES // (8 * width)))
        # One power step, then a Nyström approximation S ≈ (SQ)(QᵀSQ)⁻¹(SQ)ᵀ.
        probe = generator(seed, 1).standard_normal((width, rank))
        basis = orthonormal(sums.covariance_times(probe, by_group=False)[0] + 1e-12 * probe)
        image = sums.covariance_times(basis, by_group=False)[0]
        values, vectors = np.linalg.eigh(basis.T @ image)
        vectors, roots, _ = np.linalg.svd(
            image @ (vectors / np.sqrt(np.maximum(values, 1e-14))), full_matrices=False
        )
        self._vectors, self._values = vectors, roots**2

    def solve(self, rhs: np.ndarray, scales: Any, ridge: float) -> np.ndarray:
        """In the directions that the sketch lacks, S is taken to be the smallest of its values."""
        inside = 1 / (self._values[:, None] * scales + ridge)
        return self._vectors @ ((inside - inside[-1]) * (self._vectors.T @ rhs)) + inside[-1] * rhs

    def times(self, w: np.ndarray) -> np.ndarray:
        return self._sums.covariance_times(w, by_group=True)
