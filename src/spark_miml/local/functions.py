"""Distances, metrics and files, on numpy arrays."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from spark_miml.core.bags import Bags
from spark_miml.core.blocks import dense
from spark_miml.core.dataset import Limits, Workers
from spark_miml.core.hausdorff import Hausdorff
from spark_miml.core.metrics import MetricSums
from spark_miml.core.pairwise import pairwise_matrix
from spark_miml.core.settings import RULES
from spark_miml.errors import InputError
from spark_miml.io.local_reader import LabelledBags, read_local


def pairwise_distances(
    bags: Sequence[Any], others: Sequence[Any] | None = None, distance: str = "average"
) -> np.ndarray:
    """The len(bags) × len(others) matrix of Hausdorff distances; without `others`, among `bags`."""
    distance = RULES["distance"].check("distance", distance)
    rows = Bags.of(bags)
    columns = rows if others is None else Bags.of(others, rows.width)
    Limits().require(
        f"{len(rows):,} × {len(columns):,} distances",
        "Compute them in parts.",
        driver=8 * len(rows) * len(columns),
    )
    if others is None:
        return pairwise_matrix(Workers(), lambda tile: Hausdorff(tile, distance), rows)
    return Hausdorff(columns, distance)(rows)


def evaluate(Y: Any, scores: Any, predictions: Any) -> dict[str, float]:
    """Every metric of `MIMLEvaluator`, from three matrices of bags × labels."""
    y, scores = signs(Y, "Y"), _matrix(scores, "scores")
    predicted = signs(predictions, "predictions") > 0
    if not y.shape == scores.shape == predicted.shape:
        raise InputError(
            f"Y, scores and predictions differ in shape: {y.shape}, {scores.shape}, {predicted.shape}."
        )
    if np.isnan(scores).any():
        raise InputError("The scores hold a NaN.")
    return MetricSums.of(y, scores, predicted).metrics()


def read_bags(path: str | os.PathLike[str], **options: Any) -> LabelledBags:
    """A file's `ids`, `bags`, `labels`, `label_names` and `feature_names`, with `io.read_bags`'s options."""
    return read_local(path, **options)


def signs(indicator: Any, name: str) -> np.ndarray:
    """An indicator matrix as +1, -1, and 0 for unknown."""
    values = _matrix(indicator, name)
    known = values[~np.isnan(values)]
    if not (np.isin(known, (0, 1)).all() or np.isin(known, (-1, 1)).all()):
        found = ", ".join(f"{value:g}" for value in np.unique(known)[:5])
        raise InputError(f"{name} must hold 1 and 0 (or 1 and -1), and NaN for unknown; it holds {found}.")
    return np.where(np.isnan(values), 0, np.where(values == 1, 1, -1)).astype(np.int8)


def _matrix(values: Any, name: str) -> np.ndarray:
    try:
        matrix = np.asarray(dense(values), dtype=float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise InputError(
            f"{name} must be a matrix of numbers, with a row for each bag and a column for each label."
        )
    return matrix.reshape(len(matrix), -1)
