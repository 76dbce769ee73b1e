"""A trained GLOCAL model: features to scores, and scores to probabilities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.special import expit, logit

from spark_miml.core.params import label_text
from spark_miml.errors import InputError, suggestion


@dataclass(frozen=True)
class Head:
    coefficients: np.ndarray  # features × labels
    intercepts: np.ndarray
    means: np.ndarray  # each label's mean as ±1: the score of a row that tells nothing
    slopes: np.ndarray  # logit p = slope · score + offset
    offsets: np.ndarray

    def scores(self, features: Any) -> np.ndarray:
        return features @ self.coefficients + self.intercepts

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.slopes * scores + self.offsets)

    def cuts(
        self, labels: Sequence[Any], threshold: float | None, by_label: Mapping[str, float] | None
    ) -> np.ndarray:
        """The score from which each label is predicted: 0, or where its probability meets its threshold."""
        thresholds = np.full(len(labels), np.nan if threshold is None else threshold)
        for label, value in (by_label or {}).items():
            thresholds[label_position(labels, label)] = value
        return np.where(np.isnan(thresholds), 0.0, (logit(thresholds) - self.offsets) / self.slopes)

    def to_state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Head:
        return Head(**state)


def label_position(labels: Sequence[Any], label: str) -> int:
    names = [label_text(name) for name in labels]
    if label not in names:
        raise InputError(f"labelThresholds names the unknown label {label!r}.{suggestion(label, names)}")
    return names.index(label)
