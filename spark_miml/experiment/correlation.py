"""Correlation between labels: as the data shows it, and as GLOCAL learned it."""

from typing import Any

import numpy as np

from spark_miml.core.data.blocks import row_slices
from spark_miml.core.glocal.summary import GlocalSummary

MOST_LABELS = 30  # a heat map of more cannot be read
MOST_GROUPS = 8


def commonest(y: np.ndarray) -> np.ndarray:
    """The positions of the labels whose correlations are kept, ascending."""
    return np.sort(np.argsort(-(y > 0).sum(axis=0), kind="stable")[:MOST_LABELS])


def observed(y: np.ndarray) -> list[list[float]]:
    """Pearson's r of each two columns over the bags for which both are known; 0 if one is constant there."""
    count, sums, products = np.zeros((3, y.shape[1], y.shape[1]))
    for rows in row_slices(*y.shape):
        signs = y[rows].astype(float)
        known = np.abs(signs)
        count += known.T @ known
        sums += signs.T @ known
        products += signs.T @ signs
    variances = count**2 - sums**2
    return _rounded((count * products - sums * sums.T) / np.maximum(np.sqrt(variances * variances.T), 1))


def learned(summary: GlocalSummary, labels: np.ndarray) -> dict[str, Any]:
    """-Z_m Z_mᵀ for the largest groups, and its mean by group size, which is the global term's matrix.

    The sign is turned so that, as with r, a positive entry draws two labels together.
    """
    factors, sizes = summary.correlationFactors[:, labels], np.array(summary.groupSizes)
    pulls = -factors @ factors.swapaxes(1, 2)
    largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
    return {
        "overall": _rounded(np.tensordot(sizes / max(sizes.sum(), 1), pulls, 1)),
        "numGroups": len(sizes),
        "groups": [
            {"name": summary.groupNames[m], "size": int(sizes[m]), "matrix": _rounded(pulls[m])}
            for m in largest
        ],
    }


def _rounded(matrix: np.ndarray) -> list[list[float]]:
    return (matrix.round(4) + 0.0).tolist()
