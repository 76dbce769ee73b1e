"""Scores a bag that is far larger than those in training in parts, and averages the parts' odds.

The more instances a bag has, the likelier it is that one looks like a cause by chance. A model that never saw
such bags would take that for evidence.
"""

from collections.abc import Callable

import numpy as np

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.data.sampling import shuffled_order
from spark_miml.core.outputs.calibration import Calibration


def in_parts(
    score: Callable[[Bags], np.ndarray], bags: Bags, size: int, calibration: Calibration
) -> np.ndarray:
    """Each bag is dealt at random into as many parts of at least `size` instances as it fills."""
    counts = np.maximum(bags.sizes // size, 1)
    if counts.max(initial=1) == 1:
        return score(bags)
    owners, firsts = bags.owners, offsets_of(counts)[:-1]
    parts = np.empty(len(owners), np.int64)
    parts[shuffled_order(bags)] = (
        firsts[owners] + (np.arange(len(owners)) - bags.offsets[owners]) % counts[owners]
    )
    sizes, sources = np.bincount(parts, minlength=counts.sum()), np.repeat(np.arange(len(bags)), counts)
    scores = score(bags.regrouped(np.argsort(parts, kind="stable"), sizes, sources))
    mean_odds = np.logaddexp.reduceat(calibration.logits(scores), firsts) - np.log(counts)[:, None]
    return np.where(
        counts[:, None] > 1, (mean_odds - calibration.offsets) / calibration.slopes, scores[firsts]
    )
