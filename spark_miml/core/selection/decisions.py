"""From scores to predicted labels."""

from typing import Any

import numpy as np

from spark_miml.core.data.bags import offsets_of


def decide(scores: np.ndarray, cuts: Any, min_labels: int) -> np.ndarray:
    """The mask of labels that reach their cut, then of the best of the rest up to `min_labels`."""
    chosen = scores >= cuts
    for _ in range(min(min_labels, scores.shape[1])):
        short = np.flatnonzero(chosen.sum(axis=1) < min_labels)
        chosen[short, np.where(chosen[short], -np.inf, scores[short]).argmax(axis=1)] = True
    return chosen


def best_first(scores: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen labels' positions, row after row and by falling score, and the offsets of the rows."""
    rows, labels = np.nonzero(chosen)
    return labels[np.lexsort((-scores[rows, labels], rows))], offsets_of(chosen.sum(axis=1))
