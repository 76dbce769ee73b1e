"""Permutation importance: how much a label's log loss rises when one column is shuffled.

Bags may lie on many machines, so a column is not permuted among them. Its values are drawn from *donors*,
a sample with one instance of each of some bags. Donors and draws follow the bags' contents, so the result
does not depend on the order or the partitions of the data.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import dense
from spark_miml.core.data.hashing import content_keys, mix, priorities
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import TIME
from spark_miml.errors import InputError

MOST_COLUMNS = 5000  # each costs one scoring of the bags
_DONORS, _DONOR_VALUES = 2000, 2**21
_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Feature:
    """One of the user's columns."""

    name: str
    span: slice  # of its values in an instance
    by_bag: bool = False  # it has one value a bag, and must keep that


def require_few(features: Sequence[Feature]) -> None:
    if len(features) > MOST_COLUMNS:
        raise InputError(
            f"Importances score the bags once for each feature, and take up to {MOST_COLUMNS:,}. This model "
            f"has {len(features):,}. Instance scores explain such a model better."
        )


def donor_count(width: int) -> int:
    return min(_DONORS, max(_DONOR_VALUES // width, 2))


def donor_candidates(bags: Bags) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's priority, and a random instance of it. The donors are those with the lowest priorities."""
    events = _events(bags.arranged()[0])
    keys = _instance_keys(events)
    rows = np.lexsort((keys, events.owners))[events.offsets[:-1]]
    return priorities(keys[rows], 0).astype(np.float64), dense(events.instances[rows])


def _events(bags: Bags) -> Bags:
    return bags.comparable() if isinstance(bags, RawBags) else bags


def _instance_keys(bags: Bags) -> np.ndarray:
    return mix(content_keys(bags.instances) + mix(content_keys(bags))[bags.owners])


def replaced(bags: Bags, feature: Feature, values: np.ndarray) -> Bags:
    """With other values of one feature: a row for each instance, or if it is `by_bag` for each bag."""
    span = feature.span
    if isinstance(bags, RawBags):
        if bags.schema.kinds[bags.schema.names.index(feature.name)] == TIME:  # given as in `comparable`
            values = (
                values + np.nan_to_num(bags.times if feature.by_bag else bags.times[bags.owners])[:, None]
            )
        if span.start >= bags.width:
            own = dense(bags.columns).astype(np.float64)
            own[:, span.start - bags.width : span.stop - bags.width] = values
            return replace(bags, columns=own)
    x = dense(bags.instances).copy()
    x[:, span] = values[bags.owners] if feature.by_bag else values
    return replace(bags, instances=x)


def loss_rises(
    probabilities: Callable[[Bags], np.ndarray],
    features: Sequence[Feature],
    donors: np.ndarray,
    bags: Bags,
    y: np.ndarray,
) -> np.ndarray:
    """Bags × features × labels; NaN where `y`, which is ±1 otherwise, is 0 for unknown."""

    def losses(changed: Bags) -> np.ndarray:
        p = probabilities(changed)
        return np.where(y == 0, np.nan, -np.log(np.where(y > 0, p, 1 - p).clip(_LEAST_PROBABILITY)))

    bags = bags.arranged()[0]
    events, before, rises = _events(bags), losses(bags), []
    keys = {False: _instance_keys(events)[bags.sizes[events.owners] > 0], True: content_keys(events)}
    for number, feature in enumerate(features, 1):
        drawn = donors[priorities(keys[feature.by_bag], number) % len(donors), feature.span]
        rises.append(losses(replaced(bags, feature, drawn)) - before)
    return np.stack(rises, axis=1)


def importance_rows(
    features: Sequence[Feature], labels: Sequence[Any], means: np.ndarray
) -> list[tuple[str, Any, float]]:
    """Feature, label and importance, from the mean `loss_rises`. A label that no bag knows has no rows."""
    rows = [
        (features[at].name, label, float(own[at]))
        for label, own in zip(labels, means.T, strict=True)
        for at in np.argsort(-own, kind="stable")
        if not np.isnan(own[at])
    ]
    if not rows:
        raise InputError("Importances need labelled bags, and no label of these is known.")
    return rows
