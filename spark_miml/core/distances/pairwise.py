"""Matrices over pairs of bags, computed tile by tile on the workers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.data.dataset import Workers

# Given the bags of the columns, a function from the bags of the rows to their matrix.
Measure = Callable[[Bags], Callable[[Bags], np.ndarray]]

_TILE_SIDE = 1000


def _cuts(bags: Bags) -> list[slice]:
    # Tiles do not depend on the cluster, so neither does rounding. Small sets still give a few tasks.
    pieces = max(-(-len(bags) // _TILE_SIDE), min(3, len(bags) // 8), 1)
    return list(slices_within(np.ones(len(bags)), len(bags) / pieces + 1e-9))


def pairwise_matrix(
    workers: Workers, measure: Measure, bags: Bags, others: Bags | None = None, dtype: Any = np.float64
) -> np.ndarray:
    """The len(bags) × len(others) matrix. Without `others` only the upper triangle is computed."""
    columns = bags if others is None else others
    tiles = [(i, j) for i in _cuts(bags) for j in _cuts(columns) if others is not None or i.start <= j.start]

    def compute(tile: tuple[slice, slice]) -> np.ndarray:
        return measure(columns[tile[1]])(bags[tile[0]]).astype(dtype, copy=False)

    out = np.empty((len(bags), len(columns)), dtype)
    for (i, j), values in zip(tiles, workers.map(compute, tiles, out.nbytes / len(tiles) * 2), strict=True):
        if others is None:
            if i == j:
                values = np.triu(values) + np.triu(values, 1).T
            out[j, i] = values.T
        out[i, j] = values
    return out
