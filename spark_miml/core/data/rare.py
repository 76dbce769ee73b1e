"""Keeps the few bags that have a rare label, or that lack a common one, from dropping out of the sample."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.hashing import priorities
from spark_miml.core.data.sampling import HashSample

_PER_LABEL, _IN_ALL = 100, 1000  # bags


@dataclass(frozen=True)
class RareBags:
    """For each side of each label, the bags with the lowest priorities: one more than are kept."""

    priorities: np.ndarray  # ascending
    sizes: np.ndarray
    sides: np.ndarray  # bags × (2 · labels): whether the bag is among those of that side

    @staticmethod
    def of(block: Block, seed: int) -> RareBags:
        y = block.y if block.y.shape[1] <= _IN_ALL else block.y[:, :0]
        return RareBags._lowest(priorities(block.keys, seed), block.x.sizes, np.hstack([y > 0, y < 0]))

    @staticmethod
    def _lowest(seen: np.ndarray, sizes: np.ndarray, sides: np.ndarray) -> RareBags:
        order = np.argsort(seen)
        distinct, starts = np.unique(seen[order], return_index=True)
        sides = sides[order]
        if len(distinct) < len(seen):  # copies of a bag may differ in their labels
            sides = np.logical_or.reduceat(sides, starts)
        sides &= np.cumsum(sides, axis=0, dtype=np.int32) <= _quota(sides) + 1
        kept = sides.any(axis=1)
        return RareBags(distinct[kept], sizes[order[starts[kept]]], sides[kept])

    def merge(self, other: RareBags) -> RareBags:
        return RareBags._lowest(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def added_to(self, sample: HashSample) -> HashSample:
        """For a sample that leaves bags out. A bag's weight falls as its chance of being drawn rises."""
        places, usual = self.priorities / 2.0**64, sample.priorities[-1] / 2.0**64
        kept = self.sides & (np.cumsum(self.sides, axis=0) <= _quota(self.sides))
        # The sampling rate of a label's positives (or negatives) is the priority of the first one left out.
        chances = np.where(self.sides & ~kept, places[:, None], 1.0).min(axis=0, initial=1.0)
        chance = (kept * chances).max(axis=1, initial=0)
        raised = chance > usual
        both, first = np.unique(np.append(self.priorities[raised], sample.priorities), return_index=True)
        sizes = np.append(self.sizes[raised], sample.sizes)[first]
        factors = np.append(usual / chance[raised], np.ones(len(sample)))[first]
        return HashSample(sample.seed, len(both), both, sizes, factors)


def _quota(sides: np.ndarray) -> int:
    return min(_PER_LABEL, 2 * _IN_ALL // max(sides.shape[1], 1))
