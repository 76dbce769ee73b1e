"""Which instances speak for a label: a score for each instance, and each label's key instance.

An instance's score is what it would score as a bag of its own. A head that compares whole bags takes as long
for a bag of one as for any other, so a bag's instances would cost many times what the bag does. Training
therefore fits a *stand-in* for those heads: a kernel ridge regression on their scores of sampled instances.

Those heads were never trained on a single instance, and one instance in a bag of n moves them about 1/n as
far as it would alone. So beside a head that was trained on instances, the stand-in's weight is divided by n.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.heads.measures import Mean, MeanKernel, median_distance
from spark_miml.core.heads.mix import Head, LinearHead, Mix
from spark_miml.core.heads.view import Batch, View
from spark_miml.core.medoids.centres import centres
from spark_miml.core.numerics.linear import plus_identity

STAND_IN_INSTANCES = 2000
_PROTOTYPES = 400
_GAMMA = 2.0  # over the squared median distance between instances
_PENALTY = 1e-3  # small, since the targets have no noise
_TIE = 1e-9  # scores closer than this are equal, so that rounding never chooses among equal instances


def instance_scorer(mix: Mix, singles: Batch, scaler: Scaler, bag_size: float) -> Mix:
    """The mix for bags of one instance, of which `singles` is a random sample. `bag_size` is the mean n.

    Sparse instances get no stand-in: a sample holds too few of their features.
    """
    if mix.dated:
        mix = replace(
            mix, dated=replace(mix.dated, mix=instance_scorer(mix.dated.mix, singles, scaler, bag_size))
        )
    slow = {
        name: head
        for name, head in mix.heads.items()
        if not (_scores_instances(head) or _reads_the_mean(head))
    }
    if not slow or not len(singles.raw) or singles.bags.is_sparse:
        return mix
    weight = sum(mix.weights[name] for name in slow)
    targets = sum(
        mix.weights[name] / weight * (head.scores(singles) - mix.means) for name, head in slow.items()
    )
    points = singletons(centres(singles.scaled(scaler).instances, _PROTOTYPES))
    view = View(scaler, MeanKernel(points, _GAMMA / median_distance(points) ** 2))
    features = singles.features(view)
    centre, mean = features.mean(axis=0), np.mean(targets, axis=0)
    features = features - centre
    coefficients = np.linalg.solve(plus_identity(features.T @ features, _PENALTY), features.T @ targets)
    stand_in = LinearHead(view, coefficients, mix.means + mean - centre @ coefficients)
    kept = {name: head for name, head in mix.heads.items() if name not in slow}
    if any(map(_scores_instances, kept.values())):
        weight /= bag_size
    weights = {name: mix.weights[name] for name in kept} | {"standIn": weight}
    total = sum(weights.values())
    return replace(
        mix, heads=kept | {"standIn": stand_in}, weights={name: own / total for name, own in weights.items()}
    )


def _scores_instances(head: Head) -> bool:
    return getattr(head, "scores_instances", False)


def _reads_the_mean(head: Head) -> bool:
    return isinstance(head, LinearHead) and isinstance(head.view.measure, Mean)


def highest(bags: Bags, values: np.ndarray) -> np.ndarray:
    """From instances × labels to bags × labels: the position in its bag of the first highest value.

    NaN is passed over, and a bag that has nothing else gets -1.
    """
    found, filled = np.full((len(bags), values.shape[1]), -1), bags.sizes > 0
    starts = bags.offsets[:-1][filled]
    tops = values >= np.repeat(np.fmax.reduceat(values, starts), bags.sizes[filled], axis=0) - _TIE
    slots = np.arange(len(values)) - bags.offsets[bags.owners]
    found[filled] = np.minimum.reduceat(np.where(tops, slots[:, None], len(values)), starts)
    return np.where(found < len(values), found, -1)


def scores_without(
    score: Callable[[Bags], np.ndarray], bags: Bags, keys: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Bags × labels: each `wanted` label's score once the instance at `keys` has left its bag.

    It is NaN elsewhere, and for a bag of one. Labels that share a key instance share the work.
    """
    found, waiting = np.full(keys.shape, np.nan), wanted & (bags.sizes > 1)[:, None]
    while waiting.any():
        rows = np.flatnonzero(waiting.any(axis=1))
        leaving = keys[rows, waiting[rows].argmax(axis=1)]
        staying = waiting.any(axis=1)[bags.owners]
        staying[bags.offsets[rows] + leaving] = False
        rest = bags.regrouped(np.flatnonzero(staying), bags.sizes[rows] - 1, rows)
        done = waiting[rows] & (keys[rows] == leaving[:, None])
        found[rows] = np.where(done, score(rest), found[rows])
        waiting[rows] &= ~done
    return found
