"""The numpy twin of the C kernel, for processes that cannot load the library.

Many rows walk down many trees at once, one level in each step.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from spark_miml.core.forest.trees import Forest

ZERO = np.float32(1e-35)  # LightGBM takes values up to this size as 0
_WALKS = 2**16  # pairs of a row and a tree that are walked at once
_CODES = 2**31  # every category is below this


def scores(forest: Forest, x: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Rows × runs of trees. Run i ends before tree `ends[i]`."""
    owners = np.repeat(np.arange(len(forest.features)), forest.category_counts)
    members = np.append(np.sort(owners * _CODES + forest.categories), np.iinfo(np.int64).max)
    out, step = np.zeros((len(x), len(ends))), 1 + _WALKS // (1 + len(forest.roots))
    for start in range(0, len(x), step):
        values = forest.leaves[_leaves_reached(forest, members, x[start : start + step])]
        for column, run in enumerate(np.split(values, ends, axis=1)[:-1]):
            if run.size:  # unlike `sum`, `cumsum` adds in order, as the kernel does
                out[start : start + step, column] = run.cumsum(axis=1)[:, -1]
    return out


def _leaves_reached(forest: Forest, members: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Rows × trees. `members` has a sorted key for each pair of a split and one of its categories."""
    nodes = np.tile(forest.roots.astype(np.int64), len(x))
    walking = np.flatnonzero(nodes >= 0)
    while len(walking):
        splits = nodes[walking]
        values = x[walking // len(forest.roots), forest.features[splits]]
        null = np.isnan(values) | (forest.zeros_are_null[splits] & (np.abs(values) <= ZERO))
        left = np.where(null, forest.nulls_left[splits], values <= forest.thresholds[splits])
        coded = np.flatnonzero((forest.category_counts[splits] > 0) & (values > -1) & (values < _CODES))
        keys = splits[coded] * _CODES + values[coded].astype(np.int64)
        left[coded] = members[np.searchsorted(members, keys)] == keys
        nodes[walking] = reached = forest.children.ravel()[2 * splits + ~left]
        walking = walking[reached >= 0]
    return ~nodes.reshape(len(x), len(forest.roots))
