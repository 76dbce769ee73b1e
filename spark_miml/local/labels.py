"""Checks the label matrices that users pass."""

from typing import Any

import numpy as np

from spark_miml.core.data.blocks import dense
from spark_miml.errors import InputError


def signs(indicator: Any, name: str) -> np.ndarray:
    """An indicator matrix as +1, -1, and 0 for unknown."""
    values = number_matrix(indicator, name)
    known = values[~np.isnan(values)]
    if not (np.isin(known, (0, 1)).all() or np.isin(known, (-1, 1)).all()):
        found = ", ".join(f"{value:g}" for value in np.unique(known)[:5])
        raise InputError(f"{name} must hold 1 and 0 (or 1 and -1), and NaN for unknown; it holds {found}.")
    return np.where(np.isnan(values), 0, np.where(values == 1, 1, -1)).astype(np.int8)


def number_matrix(values: Any, name: str) -> np.ndarray:
    try:
        matrix = np.asarray(dense(values), dtype=float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise InputError(
            f"{name} must be a matrix of numbers, with a row for each bag and a column for each label."
        )
    return matrix.reshape(len(matrix), -1)


def checked_weights(sample_weight: Any, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = number_matrix(sample_weight, "sample_weight")
    if weights.shape != (count, 1) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"sample_weight must hold a finite number of at least 0 for each of {count:,} bags.")
    return weights.ravel()
