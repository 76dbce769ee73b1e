"""A trained mix of views: each has a head that scores the labels, and the model's score is their mean."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.raw import RawBags
from spark_miml.core.heads.view import BagShape, Batch, Costs, View, total_cost
from spark_miml.core.state import saved


class Head(Protocol):
    """One that is as fast for each instance alone as for their bag sets `scores_instances = True`.

    One that reads `batch.raw` and no encoded bags sets `reads_raw = True`.
    """

    @property
    def values_per_bag(self) -> int:
        """How many numbers scoring holds for one bag."""

    def costs(self, bag: BagShape) -> Costs: ...

    def scores(self, batch: Batch) -> np.ndarray:
        """On the scale of ±1 labels."""


@saved("linearHead")
@dataclass(frozen=True)
class LinearHead:
    view: View
    coefficients: np.ndarray  # features × labels
    intercepts: np.ndarray

    @property
    def values_per_bag(self) -> int:
        return min(len(self.coefficients), 4096)  # wider features are sparse, or as wide as the instances

    def costs(self, bag: BagShape) -> Costs:
        return self.view.costs(bag) | {id(self): self.values_per_bag * len(self.intercepts)}

    def scores(self, batch: Batch) -> np.ndarray:
        return batch.features(self.view) @ self.coefficients + self.intercepts


@saved("datedMix")
@dataclass(frozen=True)
class Dated:
    """A mix that reads the calendar too. Dates tell nothing beyond the period that training saw."""

    period: np.ndarray  # the first and the last time
    mix: Mix

    def covers(self, bags: Bags) -> np.ndarray:
        assert isinstance(bags, RawBags)
        return (self.period[0] <= bags.times) & (bags.times <= self.period[1])


@saved("mix")
@dataclass(frozen=True)
class Mix:
    heads: dict[str, Head]
    weights: dict[str, float]  # they sum to 1
    means: np.ndarray  # each label's mean as ±1: the score of a bag that tells nothing
    factors: Any = 1.0  # by label; with the shifts, they make the labels' scores comparable
    shifts: Any = 0.0
    dated: Dated | None = None
    lasting: Any = (
        True  # by label: whether the heads count. If not, they only told the date, and `dated` does that
    )

    @property
    def all_heads(self) -> list[Head]:
        return [*self.heads.values(), *(self.dated.mix.heads.values() if self.dated else ())]

    @property
    def values_per_bag(self) -> int:
        return max(head.values_per_bag for head in self.all_heads)

    @property
    def reads_raw(self) -> bool:
        return all(getattr(head, "reads_raw", False) for head in self.all_heads)

    @property
    def score_of_nothing(self) -> np.ndarray:
        return self.means * self.factors + self.shifts

    def cost(self, bag: BagShape) -> float:
        """In multiply-adds."""
        return total_cost(head.costs(bag) for head in self.heads.values())

    def __call__(self, batch: Batch) -> np.ndarray:
        if not self.dated:
            return self._scores(batch)
        scores, inside = np.empty((len(batch.raw), len(self.means))), self.dated.covers(batch.raw)
        for rows, mix in ((inside, self.dated.mix), (~inside, self)):
            if rows.any():
                scores[rows] = mix._scores(batch if rows.all() else batch[np.flatnonzero(rows)])
        return scores

    def _scores(self, batch: Batch) -> np.ndarray:
        # Measured from the means, so that a constant label scores exactly ±1.
        mixed = sum(
            self.weights[name] * (head.scores(batch) - self.means) for name, head in self.heads.items()
        )
        return (self.means + mixed * self.lasting) * self.factors + self.shifts
