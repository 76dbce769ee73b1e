"""Held-out scores of ridge regression in closed form, for any ridge weight, from one eigen-decomposition."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from spark_miml.core.data.bags import offsets_of


@dataclass(frozen=True)
class RidgeFit:
    """Let X be the centred features and y the centred labels, each row times the root of its weight, and let
    XXᵀ = vectors · diag(values) · vectorsᵀ. With q the roots of the weights at length 1, which stands for
    the intercept, the residuals of the fit to all rows are

        R y,   R = I - qqᵀ - vectors · diag(values / (values + ridge)) · vectorsᵀ.

    Leaving out the rows S is the same as replacing their labels by their own held-out scores, so their
    held-out residuals are (R_SS)⁻¹ (R y)_S.

    Holding out a medoid also drops the column of distances to it. No new bag lies at distance 0 from a
    medoid, and rows that do would make small ridge weights look worse than they are. Dropping the columns F
    subtracts FFᵀ from XXᵀ, and Woodbury's identity turns R into

        R + U (ridge · I - FᵀU)⁻¹ Uᵀ,   U = R F.

    When labels with different unknown entries share a fit, an unknown entry counts as the label's mean.
    That shrinks the fit by `known_share`, so both the ridge weight and the scores are divided by it.
    """

    rows: np.ndarray  # positions in the sample
    labels: np.ndarray
    weights: np.ndarray
    units: np.ndarray  # numbered from 0; the rows of one are held out together
    known_share: float
    values: np.ndarray
    vectors: np.ndarray
    means: np.ndarray
    centred: np.ndarray  # rows × labels: the labels less their means, not weighted; 0 where unknown
    projected: np.ndarray  # vectorsᵀ y
    own: np.ndarray  # vectorsᵀ f, as a row, for each column f that is dropped with some unit
    own_units: np.ndarray
    _solvers: dict[float, list[np.ndarray]] = field(default_factory=dict)  # by ridge, then as in `_batches`

    def every(self, step: int) -> RidgeFit:
        """The fit of every so many labels."""
        by_label = ("labels", "means", "centred", "projected")
        return replace(self, **{name: getattr(self, name)[..., ::step] for name in by_label})

    def held_out(self, ridges: np.ndarray) -> np.ndarray:
        """Ridges × rows × labels: each entry's score from the fit without its unit, less the label's mean."""
        self._prepare(np.array([ridge for ridge in ridges if ridge not in self._solvers]))
        roots, left = np.sqrt(self.weights)[:, None], self._left(ridges)
        residuals = self.centred * roots - self._times(self.vectors, 1 - left)
        of_own = self._times(self.own, left)  # Uᵀ y
        for batch, (rows, own) in enumerate(self._batches()):
            solvers = np.array([self._solvers[ridge][batch] for ridge in ridges])
            residuals[:, rows] = solvers @ np.concatenate([residuals[:, rows], of_own[:, own]], axis=2)
        return (self.centred - residuals / roots) / self.known_share

    def intercept_shifts(self) -> np.ndarray:
        """Rows × labels: how the label's mean moves when the row's unit is held out."""
        totals = np.zeros((self.units.max() + 1, len(self.labels)))
        np.add.at(totals, self.units, self.centred * self.weights[:, None])
        others = self.weights.sum() * (1 + 1e-12) - np.bincount(self.units, self.weights)
        return (-totals / others[:, None] / self.known_share)[self.units]

    def _left(self, ridges: np.ndarray) -> np.ndarray:
        """Rank × ridges: the share of each direction that the fit leaves unexplained."""
        return 1 / (1 + self.values[:, None] * self.known_share / ridges)

    def _times(self, matrix: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
        """matrix · diag(d) · projected for each column d of `diagonals`, as one product."""
        shape = diagonals.shape[1], self.projected.shape[1]
        scaled = (diagonals[:, :, None] * self.projected[:, None]).reshape(len(diagonals), np.prod(shape))
        return (matrix @ scaled).reshape(len(matrix), *shape).swapaxes(0, 1)

    def _batches(self) -> Iterator[list[np.ndarray]]:
        """Units of one shape together: their rows, and their own columns, each as units × count."""
        owners = self.units, self.own_units
        counts = np.array([np.bincount(units, minlength=self.units.max() + 1) for units in owners])
        orders = [np.argsort(units, kind="stable") for units in owners]
        for shape in np.unique(counts, axis=1).T:
            alike = np.flatnonzero((counts == shape[:, None]).all(axis=0))
            yield [
                order[offsets_of(sizes)[alike, None] + np.arange(size)]
                for order, sizes, size in zip(orders, counts, shape, strict=True)
            ]

    def _prepare(self, ridges: np.ndarray) -> None:
        """For each unit, the matrix from its (R y)_S and Uᵀy to its held-out residuals."""
        if not len(ridges):
            return
        diagonals = np.column_stack([np.ones(len(self.values)), self._left(ridges)])
        q, solvers = np.sqrt(self.weights / self.weights.sum()), []
        for rows, own in self._batches():
            products = _inner_products(np.concatenate([self.vectors[rows], self.own[own]], axis=1), diagonals)
            size, identity = rows.shape[1], np.eye(rows.shape[1])
            beyond_rank = identity - q[rows, None] * q[rows][:, None] - products[0, :, :size, :size]
            u, f_u = products[1:, :, :size, size:], products[1:, :, size:, size:]
            scaled_ridges = (ridges / self.known_share)[:, None, None, None]
            update = u @ np.linalg.inv(scaled_ridges * np.eye(own.shape[1]) * (1 + 1e-12) - f_u)
            r = beyond_rank + products[1:, :, :size, :size] + update @ u.swapaxes(2, 3)
            inverse = np.linalg.inv(r + 1e-12 * identity)  # r is singular if a unit holds all the rows
            solvers.append(np.concatenate([inverse, inverse @ update], axis=3))
        self._solvers.update({ridge: [batch[at] for batch in solvers] for at, ridge in enumerate(ridges)})


def _inner_products(z: np.ndarray, diagonals: np.ndarray) -> np.ndarray:
    """Diagonals × units × size × size: z[unit] · diag(d) · z[unit]ᵀ for each column d."""
    units, size, rank = z.shape
    out = np.empty((diagonals.shape[1], units, size, size))
    for i in range(size):
        pairs = (z[:, i : i + 1] * z[:, i:]).reshape(units * (size - i), rank)
        out[:, :, i, i:] = out[:, :, i:, i] = (pairs @ diagonals).T.reshape(-1, units, size - i)
    return out


@dataclass(frozen=True)
class RidgeByFold:
    """As RidgeFit, for any masks: each fold has an eigen-decomposition of its own."""

    rows: np.ndarray
    labels: np.ndarray
    means: np.ndarray
    centred: np.ndarray
    known_share: float
    # For each fold: the judged rows, their features in the eigenvectors' basis, the eigenvalues, and Xᵀy.
    folds: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]

    @staticmethod
    def of(
        rows: np.ndarray,
        labels: np.ndarray,
        means: np.ndarray,
        centred: np.ndarray,
        known_share: float,
        x: np.ndarray,
        weights: np.ndarray,
        trains: np.ndarray,
        judged: np.ndarray,
    ) -> RidgeByFold:
        folds = []
        for fold in np.flatnonzero(trains.any(axis=0)):
            fitted, tried = trains[:, fold], np.flatnonzero(judged[:, fold])
            roots, centre = np.sqrt(weights[fitted, None]), np.average(x[fitted], 0, weights[fitted])
            left, singular, right = np.linalg.svd((x[fitted] - centre) * roots, full_matrices=False)
            projected = singular[:, None] * (left.T @ (centred[fitted] * roots))
            folds.append((tried, (x[tried] - centre) @ right.T, singular**2, projected))
        return RidgeByFold(rows, labels, means, centred, known_share, folds)

    def every(self, step: int) -> RidgeByFold:
        by_label = {name: getattr(self, name)[..., ::step] for name in ("labels", "means", "centred")}
        return replace(self, folds=[(*fold[:3], fold[3][:, ::step]) for fold in self.folds], **by_label)

    def held_out(self, ridges: np.ndarray) -> np.ndarray:
        found = np.zeros((len(ridges), *self.centred.shape))
        for tried, x, values, projected in self.folds:
            found[:, tried] = [
                x @ (projected / (values + ridge / self.known_share)[:, None]) for ridge in ridges
            ]
        return found / self.known_share

    def intercept_shifts(self) -> float:
        """All folds keep the mean of all rows."""
        return 0.0
