"""Grows one label's trees with LightGBM, which is imported only here.

A bag's margin is the log-sum-exp of its rows' scores, so a row gets its softmax share of the bag's gradient
and Hessian. Boosting has two stages. The first reads no calendar date, so that it holds at any time. The
second goes on from there with the dates, and is for bags from the period that training saw.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from spark_miml.core.data.bags import Bags, take_runs
from spark_miml.core.data.hashing import generator
from spark_miml.core.data.sampling import Sample
from spark_miml.core.forest import Forest
from spark_miml.core.numerics.losses import Loss
from spark_miml.core.views.boosted_head import soft_maximum
from spark_miml.errors import InputError, suggestion

FOLDS = 3
PATIENCE = 3.0  # rounds without a better held-out loss, times the learning rate
_STRIDE = 0.25  # rounds between two looks at that loss, times the learning rate
_LEAST_GAIN = 1e-5  # in the mean held-out loss, for a look to count as better
_BINNED_ROWS = 100_000
_PARAMS = {
    "num_iterations": 1000,
    "lambda_l2": 10,
    "min_data_in_leaf": 0,  # LightGBM would estimate it from the Hessians, which are limited instead
    "min_sum_hessian_in_leaf": 1,
    "max_cat_to_onehot": 256,  # splits among sets of categories overfit, so only long lists get them
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
# Training depends on these, or on their defaults.
_FIXED = {"objective": "none", "metric": "None", "num_threads": 1, "feature_pre_filter": False}
_RESERVED = {
    *_FIXED,
    "boosting",
    "linear_tree",
    "num_class",
    "categorical_feature",
    "interaction_constraints",
}
_RESERVED |= {
    "early_stopping_round",
    "is_unbalance",
    "scale_pos_weight",
    "tree_learner",
    "monotone_constraints",
}


def is_better(loss: float, lowest: float) -> bool:
    return loss < lowest - _LEAST_GAIN


def import_problem(_: int = 0) -> str:
    """Why LightGBM cannot be used in this process; empty if it can."""
    try:
        import_module("lightgbm")
    except ImportError as error:
        return str(error)
    except OSError as error:
        return f"install its OpenMP library, libgomp or libomp: {error}"
    return ""


def lightgbm_params(own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A view's `own` params, under those that the user has `given` by any of LightGBM's names."""
    if not given:  # the driver then never imports LightGBM, which takes seconds
        return {**_PARAMS, **own, **_FIXED}
    from lightgbm.basic import Dataset, LightGBMError, _ConfigAliases

    names = {
        alias: name for name, aliases in _ConfigAliases._get_all_param_aliases().items() for alias in aliases
    }
    for alias in given:
        if alias not in names:
            raise InputError(
                f"treeParams has {alias!r}, which LightGBM does not know.{suggestion(alias, names)}"
            )
        if names[alias] in _RESERVED:
            raise InputError(f"treeParams cannot set {alias!r}, since training depends on it.")
    params = {**_PARAMS, **own, **{names[alias]: value for alias, value in given.items()}, **_FIXED}
    try:
        # It checks values as it builds a data set, and here the driver can say so.
        Dataset(np.eye(2), params=params).construct()
    except LightGBMError as error:
        raise InputError(f"LightGBM refuses treeParams: {str(error).partition(' at /')[0].strip()}") from None
    return params


class Target(NamedTuple):
    """What one forest is to learn."""

    loss: Loss
    label: int
    offset: float  # a row's score before any tree


@dataclass(frozen=True)
class Stage:
    """How one stage of one fold went."""

    best: int  # the look with the lowest held-out loss
    margins: np.ndarray  # looks × the fold's sampled bags; the first look is before any tree
    forest: Forest  # the trees up to the best look


@dataclass(frozen=True)
class Boosting:
    """The rows that all tasks share. Each method is one task."""

    data: Sample  # x holds the rows
    categorical: int  # as in Rows
    dates: int
    params: Mapping[str, Any]

    @property
    def stride(self) -> int:
        return max(round(_STRIDE / self.params["learning_rate"]), 1)

    @property
    def stages(self) -> list[bool]:
        """Whether each reads the dates."""
        return [False, True] if self.dates else [False]

    @cached_property
    def _binned(self) -> Any:
        """None if no feature varies."""
        import lightgbm

        x, random = self.data.x.instances, generator(self.params["seed"])
        drawn = x if len(x) <= _BINNED_ROWS else x[random.choice(len(x), _BINNED_ROWS, replace=False)]
        # LightGBM's random thresholds never fall just below the last bin, so that bin must be an empty one.
        ceiling = np.where(np.arange(x.shape[1]) < self.categorical, x[0], np.finfo(np.float32).max)
        options = {"categorical_feature": list(range(self.categorical)), "params": dict(self.params)}
        bins = lightgbm.Dataset(np.vstack([drawn, ceiling], dtype=np.float32), **options).construct()
        if not any(map(bins.feature_num_bin, range(x.shape[1]))):
            return None
        return lightgbm.Dataset(x, reference=bins, **options).construct()

    def try_fold(
        self, target: Target, trains: np.ndarray, judged: np.ndarray, sampled: np.ndarray
    ) -> list[Stage]:
        """Boosts on the bags of `trains`, in each stage until the loss on those of `judged` stops falling."""
        loss, label, offset = target
        fitted, held = self._part(label, offset, trains), self._part(label, offset, judged, all_bags=True)
        stages, patience = [], PATIENCE / self.params["learning_rate"] / self.stride
        for dated in self.stages:
            best, lowest, margins, scores = 0, np.inf, [], (fitted.start, held.start)
            booster = self._booster(fitted, dated, held) if len(held.targets) else None
            for look in range(self.params["num_iterations"] // self.stride + 1):
                if look and (not booster or look > best + patience):
                    break
                if look:
                    fitted.boost(booster, loss, self.stride)
                now = held.start + (_scores(booster.eval_valid) if look and booster else 0)
                found = soft_maximum(held.bags, now)[0]
                margins.append(found[sampled[judged]])
                value = held.weights @ loss.values(found, held.targets) / max(held.weights.sum(), 1e-300)
                if is_better(value, lowest):
                    best, lowest = look, value
                    if look and booster and self.dates:
                        scores = fitted.start + _scores(booster.eval_train), now
            stages.append(Stage(best, np.array(margins, np.float32), _forest(booster, best * self.stride)))
            fitted.start, held.start = scores
        return stages

    def fit(self, target: Target, rounds: Sequence[int]) -> list[Forest]:
        """Each stage's trees, on all bags."""
        loss, label, offset = target
        part, forests = self._part(label, offset, np.ones(len(self.data), bool)), []
        for dated, count in enumerate(rounds):
            if booster := self._booster(part, bool(dated)) if count else None:
                part.boost(booster, loss, count)
                part.start = part.start + _scores(booster.eval_train)
            forests.append(_forest(booster, count))
        return forests

    def one_tree(
        self, target: Target, scores: np.ndarray, trains: np.ndarray, dated: bool, seed: int
    ) -> Forest:
        """The next tree on the bags of `trains`, for rows that have these scores already."""
        part = self._part(target.label, scores, trains)
        if booster := self._booster(part, dated, seed=seed):
            part.boost(booster, target.loss, 1)
        return _forest(booster, 1)

    def _part(
        self, label: int, scores: np.ndarray | float, mask: np.ndarray, all_bags: bool = False
    ) -> _Part:
        data = self.data
        weights = data.known[:, label] / data.weights.mean()
        bags = np.flatnonzero(mask & ((weights > 0) | all_bags))
        rows, offsets = take_runs(data.x.offsets, bags)
        binned = self._binned
        if binned is not None and len(rows) < data.x.offsets[-1]:
            binned = binned.subset(rows).construct() if len(rows) else None
        start = np.broadcast_to(scores, data.x.offsets[-1])[rows]
        return _Part(binned, Bags(None, offsets), data.targets[bags, label], weights[bags], start)

    def _booster(self, fitted: _Part, dated: bool, held: _Part | None = None, **changes: Any) -> Any:
        import lightgbm

        if fitted.binned is None:
            return None
        params = {**self.params, **changes}
        if dated:  # random thresholds would seldom hit the day on which something changed
            params["extra_trees"] = False
        elif self.dates:
            params["interaction_constraints"] = [list(range(self.data.x.width - self.dates))]
        booster = lightgbm.Booster(params, fitted.binned)
        return booster.add_valid(held.binned, "held out") if held else booster


@dataclass
class _Part:
    """Some of the bags."""

    binned: Any  # their rows, as LightGBM holds them
    bags: Bags  # the offsets alone
    targets: np.ndarray
    weights: np.ndarray
    start: np.ndarray  # the rows' scores before the present stage

    def boost(self, booster: Any, loss: Loss, rounds: int) -> None:
        def derivatives(scores: np.ndarray, _: Any) -> list[np.ndarray]:
            return row_derivatives(loss, self.bags, self.start + scores, self.targets, self.weights)

        for _ in range(rounds):
            booster.update(fobj=derivatives)


def row_derivatives(
    loss: Loss, bags: Bags, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """The first and the second, by each row's score."""
    margins, shares = soft_maximum(bags, scores)
    by_bag = [weights * each for each in loss.derivatives(margins, targets)]
    return by_bag if len(scores) == len(bags) else [np.repeat(each, bags.sizes) * shares for each in by_bag]


def _forest(booster: Any, rounds: int) -> Forest:
    return Forest.parse(booster.model_to_string(rounds)) if booster and rounds else Forest.join([])


def _scores(evaluate: Any) -> np.ndarray:
    """A booster shows the scores that it keeps for its rows only to a metric."""
    seen: list[np.ndarray] = []

    def metric(scores: np.ndarray, _: Any) -> tuple[str, float, bool]:
        seen.append(scores.copy())
        return "", 0.0, False

    evaluate(metric)
    return seen[0]
