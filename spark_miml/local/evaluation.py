"""Metrics on numpy arrays."""

from typing import Any

import numpy as np

from spark_miml.core.metrics import MetricSums
from spark_miml.errors import InputError
from spark_miml.local.labels import number_matrix, signs


def evaluate(Y: Any, scores: Any, predictions: Any) -> dict[str, float]:
    """Every metric of `MIMLEvaluator`, from three matrices of bags × labels."""
    y, scores = signs(Y, "Y"), number_matrix(scores, "scores")
    predicted = signs(predictions, "predictions") > 0
    if not y.shape == scores.shape == predicted.shape:
        raise InputError(
            f"Y, scores and predictions differ in shape: {y.shape}, {scores.shape}, {predicted.shape}."
        )
    if np.isnan(scores).any():
        raise InputError("The scores hold a NaN.")
    return MetricSums.of(y, scores, predicted).metrics()
