"""Which bags of an event table are copies of one another, and which share a subject that nobody named.

Elsewhere, bags with the same contents are copies, and count as one observation. But a table's bags can be
equal by chance: they may be empty, or be made of a few categories. Their ids then keep them apart.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spark_miml.core.data.blocks import Block, dense
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.hashing import content_keys, mix
from spark_miml.core.data.profile import Profile
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CATEGORY

_MOST_BAGS = 50  # of a usual subject; values that more bags share are a trait, and name nobody
_OVER_CHANCE = 10


@dataclass(frozen=True)
class Identity:
    equal_by_chance: bool
    marks: list[int]  # the columns that never change within a bag, if together they tell its subject
    traits: np.ndarray  # the keys of those values of the marks that too many bags share

    @staticmethod
    def of(profile: Profile, encoder: Encoder) -> Identity:
        scalars = encoder.schema.scalars
        marks = [column for column in encoder.scalars if not encoder.varying[column]]
        traits = _traits(profile, encoder, marks, profile.firsts.x[:, [scalars.index(j) for j in marks]])
        # Among n bags, two are likely to be equal if there are fewer than n² possible ones.
        by_chance = _entropy(encoder, profile.events / profile.weight) < 2 * np.log(profile.bags)
        return Identity(
            bool(by_chance), [] if traits is None else marks, np.zeros(0) if traits is None else traits
        )

    def __call__(self, block: Block) -> Block:
        bags, subjects = block.x, block.subjects
        assert isinstance(bags, RawBags)
        ids = np.zeros(len(block), np.uint64) if block.ids is None else block.ids
        named = np.zeros(len(block), np.uint64) if subjects is None else subjects
        is_empty, has_cutoffs = bags.sizes == 0, bool(bags.schema.event_time)
        if has_cutoffs or self.marks:
            # A subject's histories at all its cut-offs begin with the same event.
            padded = bags.padded()
            first = padded.regrouped(padded.offsets[:-1], np.ones(len(bags), np.int64))
            found = content_keys(dense(first.matrix(None if has_cutoffs else self.marks)))
            own = np.where(is_empty, ids, block.keys)
            subjects = np.where(
                named > 0, named, np.where(is_empty | np.isin(found, self.traits), own, found)
            )
        elif self.equal_by_chance:
            subjects = np.where(named > 0, named, ids)
        apart = is_empty | has_cutoffs | self.equal_by_chance
        owners = np.where(named > 0, named, ids * (is_empty | self.equal_by_chance))
        return replace(block, subjects=subjects, keys=np.where(apart, mix(block.keys + owners), block.keys))


def _entropy(encoder: Encoder, bag_size: float) -> float:
    """Of a bag, if its columns and events were independent. A measurement or a time makes it infinite."""
    total = np.inf if encoder.schema.embeddings else 0.0
    for column in encoder.scalars:
        shares = encoder.shares(column)
        if shares.sum() < 0.9:
            return np.inf
        total -= shares @ np.log(shares) * (bag_size if encoder.varying[column] else 1)
    return total


def _traits(profile: Profile, encoder: Encoder, marks: list[int], values: np.ndarray) -> np.ndarray | None:
    """None, unless most bags share their `values` with a few others, and far more often than by chance."""
    if not marks:
        return None
    keys, which, counts = np.unique(content_keys(values), return_inverse=True, return_counts=True)
    others = np.median(counts[which] - 1)
    chance = len(values) * np.prod(
        [_tie_chance(encoder, *each) for each in zip(marks, values.T, strict=True)]
    )
    drawn = len(values) / profile.bags if len(values) == profile.firsts.capacity else 1
    if others < max(1, _OVER_CHANCE * chance) or others > _MOST_BAGS * drawn:
        return None
    return keys[counts > 4 * _MOST_BAGS * drawn]


def _tie_chance(encoder: Encoder, column: int, values: np.ndarray) -> float:
    """That two unrelated bags have the same value."""
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    among_present = np.sum((counts / len(values)) ** 2)
    if encoder.schema.kinds[column] != CATEGORY and not encoder.level_counts[column] and len(distinct) > 1:
        # A measurement could have taken any value on its grid. For a normal one, that gives this chance.
        on_a_grid = np.diff(distinct).min() / (2 * np.sqrt(np.pi) * present.std())
        among_present = min(among_present, on_a_grid)
    return float(among_present + np.isnan(values).mean() ** 2)
