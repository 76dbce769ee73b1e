"""A forest as plain arrays, and several forests that score the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np

from spark_miml.core.distances import library
from spark_miml.core.forest import compiled, lightgbm_text, twin
from spark_miml.core.forest.layout import Layout
from spark_miml.core.state import saved
from spark_miml.errors import InputError

# The kernel's time for one row, in multiply-adds of the distance kernel. benchmarks/forest.py compares them.
_SPLIT_COST, _TREE_COST, _FEATURE_COST = 2.0, 12.0, 40.0
_CALL_COST = 4e10  # of one call of the kernel: about a second, since Ctrl-C cannot interrupt it


@saved("forest")
@dataclass(frozen=True, eq=False)
class Forest:
    """Decision trees. A row's score is the sum of the leaves that it reaches, one in each tree.

    Splits and leaves are each numbered through the whole forest. A node n is split n if n >= 0, and leaf ~n
    otherwise. At a split, a row goes left if its value is at most the threshold, or if its whole part is one
    of the split's categories, or if it is null (NaN) and nulls go left.

    Safe to share between threads. The kernel's layout is made on first use, and is left out of a pickle.
    """

    roots: np.ndarray  # by tree: a node
    children: np.ndarray  # splits × 2: the left and the right node
    features: np.ndarray  # by split
    thresholds: np.ndarray  # by split, in float32; NaN where the split has categories
    nulls_left: np.ndarray  # by split
    zeros_are_null: np.ndarray  # by split: whether values within 1e-35 of 0 count as null
    category_counts: np.ndarray  # by split: how many of `categories` are its own
    categories: np.ndarray  # those of each split in turn
    leaves: np.ndarray  # their values, in float64

    def __post_init__(self) -> None:
        nodes = np.sort(np.append(self.roots, self.children))
        each_node_once = np.array_equal(nodes, np.arange(-len(self.leaves), len(self.features)))
        if not each_node_once or (self.features < 0).any():
            raise InputError("The model is damaged: its splits and leaves do not form trees.")

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, ...]]:
        return Forest, tuple(getattr(self, each.name) for each in fields(self))

    @staticmethod
    def parse(text: str) -> Forest:
        """The forest whose score is the raw score of this LightGBM model, as `model_to_string` gives it."""
        return Forest(**lightgbm_text.arrays(text))

    @staticmethod
    def join(forests: Sequence[Forest], weights: Sequence[float] | np.ndarray | None = None) -> Forest:
        """The forest whose score is the sum of theirs, each times its weight if it has one."""
        weights = np.ones(len(forests)) if weights is None else weights
        parts, splits, leaves = [lightgbm_text.arrays_of_trees("")], 0, 0
        for forest, weight in zip(forests, weights, strict=True):
            part = {each.name: getattr(forest, each.name) for each in fields(forest)}
            for name in ("roots", "children"):
                part[name] = np.where(part[name] >= 0, part[name] + splits, part[name] - leaves)
            parts.append(part | {"leaves": weight * forest.leaves})
            splits, leaves = splits + len(forest.features), leaves + len(forest.leaves)
        return Forest(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    @cached_property
    def used_features(self) -> np.ndarray:
        """The features that some split reads, in ascending order."""
        return np.unique(self.features)

    @property
    def cost(self) -> float:
        """About how many multiply-adds take as long as scoring one row."""
        return (
            _SPLIT_COST * len(self.features)
            + _TREE_COST * len(self.roots)
            + _FEATURE_COST * len(self.used_features)
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """A float64 score for each row of `x`, which is rows × features and is read as float32."""
        return self._sums(x, [len(self.roots)])[:, 0]

    def _sums(self, x: np.ndarray, tree_counts: list[int]) -> np.ndarray:
        """The scores of consecutive runs of trees, a column for each run."""
        x = np.require(x, np.float32, ["C_CONTIGUOUS", "ALIGNED"])
        width = self.used_features.max(initial=-1) + 1
        if x.ndim != 2 or x.shape[1] < width:
            raise ValueError(f"The trees need rows of at least {width} features, but the shape is {x.shape}.")
        kernel, layout = library.load_kernel(), self._layout
        fill = partial(compiled.fill, kernel) if kernel else twin.fill
        ends = layout.first_pieces[np.cumsum(tree_counts, dtype=np.int64)]
        out, step = np.empty((len(x), len(ends))), 1 + int(_CALL_COST / (1 + self.cost))
        for start in range(0, len(x), step):
            fill(out[start : start + step], x[start : start + step], layout, ends)
        return out

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self)


class Forests:
    """Several forests, such as one for each label. The rows are prepared once for all of them."""

    def __init__(self, forests: Sequence[Forest]) -> None:
        self._forests = list(forests)
        self._joined = Forest.join(forests)

    def __reduce__(self) -> tuple[type, tuple[list[Forest]]]:
        return Forests, (self._forests,)

    @property
    def used_features(self) -> np.ndarray:
        return self._joined.used_features

    @property
    def cost(self) -> float:
        return self._joined.cost

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Rows × forests."""
        return self._joined._sums(x, [len(forest.roots) for forest in self._forests])
