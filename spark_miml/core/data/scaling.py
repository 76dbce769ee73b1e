"""Scalings of instances. Each is learned by passes over a Dataset, and listed in SCALINGS."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.data.blocks import Block, dense
from spark_miml.core.data.dataset import Dataset, add_all
from spark_miml.core.state import saved
from spark_miml.errors import InputError

WHITEN_FLOOR = 0.01  # added to the eigenvalues, so that near-constant directions are not blown up
FEWEST_IN_A_MEAN = 5  # rows, for a value that a model stores to be no training row's own
_QUANTILES = 256
_VALUES_IN_CACHE = 2**17


@saved("scaler")
@dataclass(frozen=True)
class Scaler:
    """Leaves instances as they are. The subclasses change them."""

    scaling: str

    @property
    def cost(self) -> float:
        """For each value, in a kernel's multiply-adds."""
        return 0

    def __call__(self, bags: Bags) -> Bags:
        return bags


class _RowScaler(Scaler):
    @property
    def cost(self) -> float:
        return 200

    def rows(self, x: Any) -> Any:
        """The scaled rows of a float64 matrix."""
        raise NotImplementedError

    def __call__(self, bags: Bags) -> Bags:
        x = bags.instances
        if x.dtype == np.float64:
            return Bags(self.rows(x), bags.offsets)
        out = np.empty_like(x)  # float32 is widened a few rows at a time
        for rows in slices_within(np.full(len(x), x.shape[1]), max(_VALUES_IN_CACHE, 512 * x.shape[1])):
            out[rows] = self.rows(x[rows].astype(np.float64))
        return Bags(out, bags.offsets)


@saved("affineScaler")
@dataclass(frozen=True)
class AffineScaler(_RowScaler):
    """x -> (x - shift) · factor, where the factor is a vector or a matrix."""

    shift: np.ndarray
    factor: np.ndarray

    def rows(self, x: Any) -> Any:
        if sparse.issparse(x):  # a shift would fill the zeros in, and changes no distance
            return _with_values(x, x.data * self.factor[x.indices])
        return (x - self.shift) @ self.factor if self.factor.ndim == 2 else (x - self.shift) * self.factor


@saved("unitScaler")
@dataclass(frozen=True)
class UnitScaler(_RowScaler):
    """x -> x / ‖x‖."""

    def rows(self, x: Any) -> Any:
        return unit_rows(x)


@saved("tfidfScaler")
@dataclass(frozen=True)
class TfidfScaler(_RowScaler):
    """A count c becomes (1 + log c) · idf, and the instance gets length 1. Values below 1 are not damped."""

    columns: np.ndarray  # the features seen in training, ascending
    idf: np.ndarray  # of those, and last of any other

    def rows(self, x: Any) -> Any:
        if sparse.issparse(x):
            x = sparse.csr_array(x)
            return unit_rows(_with_values(x, self._weighted(x.data, x.indices)))
        return unit_rows(self._weighted(x, np.arange(x.shape[1])))

    def _weighted(self, counts: np.ndarray, columns: np.ndarray) -> np.ndarray:
        size, places = np.abs(counts), np.searchsorted(self.columns, columns)
        seen = np.append(self.columns, -1)[places] == columns
        damped = np.log(np.maximum(size, 1))
        damped += np.minimum(size, 1, out=size)
        return np.copysign(damped, counts, out=damped) * self.idf[np.where(seen, places, -1)]


@saved("quantileScaler")
@dataclass(frozen=True)
class QuantileScaler(_RowScaler):
    """Each value becomes its mid-rank among the training values, from 0 to 1, by linear interpolation."""

    knots: np.ndarray  # features × quantiles: training values, ascending
    ranks: np.ndarray  # their mid-ranks

    @staticmethod
    def of(x: np.ndarray, weights: np.ndarray) -> QuantileScaler:
        knots, ranks = np.empty((2, x.shape[1], _QUANTILES))
        for j, column in enumerate(x.T):
            values, which = np.unique(column, return_inverse=True)
            shares = np.bincount(which, weights) / weights.sum()
            below = np.cumsum(shares) - shares
            chosen = np.searchsorted(below, np.linspace(0, 1, _QUANTILES) + 1e-12, side="right") - 1
            knots[j], ranks[j] = values[chosen], (below + shares / 2)[chosen]
        return QuantileScaler("quantile", knots, ranks)

    def smoothed(self) -> QuantileScaler:
        """With knots that are means of five neighbouring ones, so that it holds no value of a single row."""
        knots, ranks = (
            each[:, 1:].reshape(len(each), -1, FEWEST_IN_A_MEAN) for each in (self.knots, self.ranks)
        )
        # The mean of equal values must be exactly that value.
        return QuantileScaler(
            self.scaling, *(each[..., 0] + (each - each[..., :1]).mean(axis=2) for each in (knots, ranks))
        )

    def rows(self, x: Any) -> Any:
        columns = np.array(x.T, np.float64, order="C")
        for column, knots, ranks in zip(columns, self.knots, self.ranks, strict=True):
            column[:] = np.interp(column, knots, ranks)
        return np.ascontiguousarray(columns.T)


def squared_lengths(x: Any) -> np.ndarray:
    return (x * x).sum(axis=1) if sparse.issparse(x) else np.einsum("ij,ij->i", x, x, dtype=np.float64)


def unit_rows(x: Any) -> Any:
    lengths = np.sqrt(squared_lengths(x))
    lengths[lengths == 0] = 1
    if sparse.issparse(x):
        return _with_values(x, x.data / np.repeat(lengths, np.diff(x.indptr)))
    return x / lengths[:, None]


def _with_values(x: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, x.indices, x.indptr), x.shape)


def _fit_minmax(data: Dataset) -> AffineScaler:
    def extremes(block: Block) -> tuple[np.ndarray, np.ndarray]:
        x = block.x.instances
        return dense(x.min(axis=0)).ravel().astype(float), dense(x.max(axis=0)).ravel().astype(float)

    low, high = data.fold(extremes, lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])))
    # A feature that varied by no more than rounding in training says nothing, whatever it holds later.
    varies = high - low > np.maximum(8 * np.spacing(np.abs(high)), 1e-300)
    return AffineScaler("minmax", low, varies / np.where(varies, high - low, 1))


def _fit_standard(data: Dataset, whiten: bool = False) -> AffineScaler:
    nbytes = 8 * data.width ** (2 if whiten else 1)
    data.workers.limits.require(
        f"Scaling {data.width:,} features", "Choose another scaling.",
        driver=6 * nbytes, worker=4 * nbytes, result=nbytes,
    )  # fmt: skip
    # Moments are taken in [0, 1], where no offset costs digits and no square underflows.
    minmax = _fit_minmax(data)

    def moments(block: Block) -> tuple[Any, ...]:
        weights = block.weights[block.x.owners]
        x = minmax.rows(block.x.instances.astype(np.float64, copy=False))
        return (
            weights.sum(),
            weights @ x,
            (x.T * weights) @ x if whiten else weights @ (x * x),
            block.x.is_sparse,
        )

    count, total, squares, is_sparse = data.fold(moments, add_all, nbytes)
    mean = total / count
    variance = (np.diag(squares) if whiten else squares) / count - mean**2
    varies = (minmax.factor > 0) & (variance > 0)
    inverse_deviation = varies / np.sqrt(np.where(varies, variance, 1))
    shift = (0 if is_sparse else minmax.shift) + mean / np.where(varies, minmax.factor, np.inf)
    factor = minmax.factor * inverse_deviation
    if not whiten:
        return AffineScaler("standard", shift, factor)
    correlation = (squares / count - np.outer(mean, mean)) * np.outer(inverse_deviation, inverse_deviation)
    # The symmetric root is the one whitening that does not depend on the choice of eigenvectors.
    values, vectors = np.linalg.eigh(correlation)
    return AffineScaler(
        "whiten", shift, factor[:, None] * ((vectors / np.sqrt(values + WHITEN_FLOOR)) @ vectors.T)
    )


def _fit_tfidf(data: Dataset) -> TfidfScaler:
    def bags_with_feature(block: Block) -> tuple[Any, ...]:
        present = block.x.sums(sparse.csr_array(block.x.instances != 0, dtype=np.float64))
        weights = np.repeat(block.weights, np.diff(present.indptr))
        return (
            block.weights.sum(),
            len(block),
            sparse.csr_array((weights, (0 * present.indices, present.indices)), (1, block.x.width)),
        )

    total, rows, holding = data.fold(bags_with_feature, add_all)
    holding.sort_indices()
    unseen = min(1.0, total / rows)  # as if one more bag held every feature
    return TfidfScaler(
        "tfidf", holding.indices, 1 + np.log((total + unseen) / (np.append(holding.data, 0) + unseen))
    )


def _fit_quantile(data: Dataset) -> QuantileScaler:
    """All of `data` comes to the driver, so it must be a sample."""
    block = data.fold(lambda block: block, lambda a, b: Block.concat([a, b]))
    return QuantileScaler.of(block.x.instances, block.weights[block.x.owners])


@dataclass(frozen=True)
class Scaling:
    fit: Callable[[Dataset], Scaler]
    works_on_sparse: bool = True
    keeps_zeros: bool = False
    smallest_size: float = 0  # of the largest value; below it, distances or lengths underflow

    def suits(self, largest: float) -> bool:
        """Whether it can work on values whose largest has this size."""
        return not 0 < largest < self.smallest_size

    def check_size(self, largest: float) -> None:
        if not self.suits(largest):
            raise InputError(
                f"No value is larger than {largest:g}, which is too small to compute with. Multiply the "
                "features by a large number, or standardise them."
            )


# From the simplest to the most elaborate, which is how `auto` breaks ties.
SCALINGS = {
    "none": Scaling(lambda _: Scaler("none"), keeps_zeros=True, smallest_size=1e-30),
    "minmax": Scaling(_fit_minmax),
    "standard": Scaling(_fit_standard),
    "whiten": Scaling(lambda data: _fit_standard(data, whiten=True), works_on_sparse=False),
    "unit": Scaling(lambda _: UnitScaler("unit"), keeps_zeros=True, smallest_size=1e-150),
    "quantile": Scaling(_fit_quantile, works_on_sparse=False),
    "tfidf": Scaling(_fit_tfidf, keeps_zeros=True, smallest_size=1e-150),
}
