"""Forward folds, for bags with cut-offs: a model is judged on later cases than it was trained on.

Fold k is judged on the latest cases of its own subjects, and trains on the earlier cases of all others. No
subject is on both sides, so it does not matter how far past its cut-off a label looks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.sampling import Sample
from spark_miml.core.validation.folds import Folds

_JUDGED_SHARE = 0.25  # of the cases, at least


@dataclass(frozen=True)
class ForwardFolds(Folds):
    since: float  # the first of the latest cut-offs

    is_partition = False

    @property
    def facts(self) -> dict[str, Any]:
        return {"heldOutSince": str(np.datetime64(int(self.since), "s")).removesuffix("T00:00:00")}

    def masks(self, bags: Block | Sample, count: int) -> tuple[np.ndarray, np.ndarray]:
        trains, judged = super().masks(bags, count)
        is_latest = bags.times[:, None] >= self.since
        return trains & ~is_latest, judged & is_latest


def forward_folds(folds: Folds, sample: Sample) -> ForwardFolds | None:
    """None if there is one cut-off, or if the earlier or the latest cases all have the same targets."""
    cutoffs, which = np.unique(sample.times, return_inverse=True)
    from_then_on = np.cumsum(np.bincount(which, sample.shares)[::-1])[::-1]
    first = max(np.flatnonzero(from_then_on >= _JUDGED_SHARE)[-1], 1)
    parts = (sample[np.flatnonzero(rows)] for rows in (which < first, which >= first))
    if not all(
        (np.minimum((p.positives > 0).sum(axis=0), (p.negatives > 0).sum(axis=0)) > 1).any() for p in parts
    ):
        return None
    return ForwardFolds(**vars(folds), since=cutoffs[first])
