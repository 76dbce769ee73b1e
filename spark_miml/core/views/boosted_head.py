"""A head of boosted trees. They score each row of a bag, whose margin is the log-sum-exp of those scores."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.raw import RawBags
from spark_miml.core.forest import Forest, Forests
from spark_miml.core.heads.view import BagShape, Batch, Costs
from spark_miml.core.numerics.losses import INVERSE_LINKS
from spark_miml.core.state import saved


class Rows(Protocol):
    """Turns raw bags into the rows that trees read, in float32. It must be a `@saved` dataclass."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def width(self) -> int: ...

    @property
    def categorical(self) -> int:
        """How many of the features, from the first, are categories."""

    @property
    def dates(self) -> int:
        """How many of the features, from the last, are calendar dates."""

    @property
    def per_instance(self) -> bool:
        """Whether there is a row for each instance, and not one for each bag."""

    def cost(self, bag: BagShape) -> float:
        """In multiply-adds."""

    def __call__(self, bags: RawBags) -> Bags: ...


def rows_of(rows: Rows, bags: Bags) -> Bags:
    """For raw bags, or for numbers of which the rows' encoder takes each as a column."""
    return rows(bags if isinstance(bags, RawBags) else RawBags.of_numbers(rows.encoder.schema, bags))


def soft_maximum(bags: Bags, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Each bag's log-sum-exp, and each row's share of its bag's sum. Trees' scores cannot overflow it."""
    if len(scores) == len(bags):
        return scores, 1.0
    odds = np.exp(scores.clip(-300, 300))
    totals = np.add.reduceat(odds, bags.offsets[:-1])
    return np.log(totals), odds / np.repeat(totals, bags.sizes, axis=0)


@saved("boostedHead")
@dataclass(frozen=True)
class BoostedHead:
    """A label's score is constant + sign · the inverse link of the margin from its column's forest."""

    rows: Rows
    forests: dict[str, Forest]  # by column
    offsets: np.ndarray  # by column: a row's score before any tree
    columns: np.ndarray  # by label
    signs: np.ndarray  # 0 for a constant label; for a numeric target, any factor
    constants: np.ndarray
    reads_raw: bool  # or else the model's numbers
    link: str = "logit"

    @property
    def scores_instances(self) -> bool:
        return self.rows.per_instance

    @property
    def values_per_bag(self) -> int:
        return self.rows.width

    @cached_property
    def _forests(self) -> Forests:
        return Forests([self.forests[str(column)] for column in range(len(self.forests))])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_forests"}

    def costs(self, bag: BagShape) -> Costs:
        count = bag.size if self.rows.per_instance else 1
        return {id(self.rows): self.rows.cost(bag), id(self): count * self._forests.cost}

    def scores(self, batch: Batch) -> np.ndarray:
        rows = rows_of(self.rows, batch.raw if self.reads_raw else batch.bags)
        scores = self._forests(rows.instances) if self.forests else np.zeros((rows.offsets[-1], 1))
        return self.of_margins(soft_maximum(rows, scores + self.offsets)[0])

    def of_margins(self, margins: np.ndarray) -> np.ndarray:
        return self.constants + self.signs * INVERSE_LINKS[self.link](margins[:, self.columns])
