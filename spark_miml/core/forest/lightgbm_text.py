"""Reads LightGBM's model text into the arrays of a Forest.

Each tree is a paragraph of lines such as `threshold=0.5 1.5`, with a number for each split or leaf.
"""

import re

import numpy as np

from spark_miml.core.data.bags import offsets_of
from spark_miml.core.forest.twin import ZERO
from spark_miml.errors import InputError

# In `decision_type`, two flags are followed by two bits that say which values are missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NONE_MISSING, _ZERO_MISSING = 0, 1


def arrays(text: str) -> dict[str, np.ndarray]:
    trees, end, _ = text.partition("\nend of trees")
    if not end:
        raise InputError("The trees are not a whole LightGBM model: their text lacks 'end of trees'.")
    if "\nnum_tree_per_iteration=1\n" not in trees:
        raise InputError("LightGBM models with several scores for each row are not supported.")
    if "\nis_linear=1" in trees:
        raise InputError("Trees with linear models in their leaves (linear_tree) are not supported.")
    return arrays_of_trees(trees)


def arrays_of_trees(text: str) -> dict[str, np.ndarray]:
    leaf_counts = _numbers(text, "num_leaves")
    split_counts = leaf_counts - 1
    first_leaves, first_splits = offsets_of(leaf_counts)[:-1], offsets_of(split_counts)[:-1]
    trees = np.repeat(np.arange(len(leaf_counts)), split_counts)
    children = np.column_stack([_numbers(text, "left_child"), _numbers(text, "right_child")])
    children += np.where(children >= 0, first_splits[trees, None], -first_leaves[trees, None])

    decisions, thresholds = _numbers(text, "decision_type"), _numbers(text, "threshold", np.float64)
    categorical, missing = decisions & _CATEGORICAL > 0, decisions >> 2
    # Where no value counts as missing, LightGBM reads a null as 0.
    nulls_left = np.where(missing == _NONE_MISSING, thresholds >= 0, decisions & _DEFAULT_LEFT > 0)
    category_counts = np.zeros(len(trees), np.int32)
    category_counts[categorical], categories = _categories(text)
    return {
        "roots": np.where(split_counts > 0, first_splits, ~first_leaves).astype(np.int32),
        "children": children.astype(np.int32),
        "features": _numbers(text, "split_feature", np.int32),
        "thresholds": np.where(categorical, np.float32("nan"), _for_float32(thresholds)),
        "nulls_left": nulls_left & ~categorical,
        "zeros_are_null": (missing == _ZERO_MISSING) & ~categorical,
        "category_counts": category_counts,
        "categories": categories.astype(np.int32),
        "leaves": _numbers(text, "leaf_value", np.float64),
    }


def _numbers(text: str, key: str, dtype: type = np.int64) -> np.ndarray:
    """The numbers of one key, for all trees in turn."""
    return np.array(" ".join(re.findall(f"\n{key}=(.*)", text)).split(), dtype)


def _for_float32(thresholds: np.ndarray) -> np.ndarray:
    """For each threshold, the largest float32 that LightGBM sends left. It reads values up to ±ZERO as 0."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        below = np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)
    beside_zero = np.where(thresholds >= 0, ZERO, np.nextafter(-ZERO, np.float32("-inf")))
    return np.where(np.abs(below) <= ZERO, beside_zero, below)


def _categories(text: str) -> tuple[np.ndarray, np.ndarray]:
    """How many categories each categorical split sends left, and all of those.

    `cat_threshold` holds a set for each such split, as words of 32 bits. `cat_boundaries` says where each set
    begins and ends within its tree's words.
    """
    set_counts, words = _numbers(text, "num_cat"), _numbers(text, "cat_threshold")
    between_trees = np.cumsum(set_counts[set_counts > 0] + 1)[:-1] - 1
    offsets = offsets_of(np.delete(np.diff(_numbers(text, "cat_boundaries")), between_trees))
    filled = np.flatnonzero(words)
    which, bits = np.nonzero(words[filled, None] >> np.arange(32) & 1)
    sets = np.searchsorted(offsets, filled[which], side="right") - 1
    return np.bincount(sets, minlength=set_counts.sum()), 32 * (filled[which] - offsets[sets]) + bits
