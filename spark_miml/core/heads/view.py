"""A view turns a bag into a vector: it scales the instances, measures the bag, and may apply a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from spark_miml.core.data.bags import Bags, Matrix
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.distances import Hausdorff, pair_cost
from spark_miml.core.state import saved

EXP_COST = 200  # an exponential in numpy takes as long as so many multiply-adds in a kernel
_ROWS_FOR_A_MEDIAN = 300

# The multiply-adds to score one bag, by the id of the part that spends them. Heads may share a part. The
# part must outlive the costs, or another could take its id.
Costs = dict[int, float]


def total_cost(costs: Iterable[Costs]) -> float:
    return float(sum({part: cost for each in costs for part, cost in each.items()}.values()))


@dataclass(frozen=True)
class BagShape:
    """A usual bag."""

    size: float
    values: float  # that an instance stores

    def cost_against(self, instances: int) -> float:
        """Of comparing it with so many instances."""
        return self.size * instances * pair_cost(1, self.values)


class Measure(Protocol):
    """Some numbers for each bag. It must be a `@saved` dataclass.

    If each number compares the bag with one reference, give it `among(references)`, which keeps only those.
    It can then be pruned.
    """

    @property
    def width(self) -> int: ...

    def cost(self, bag: BagShape) -> float:
        """In multiply-adds."""

    def __call__(self, bags: Bags) -> Matrix:
        """Bags × width."""


@saved("distances")
@dataclass(frozen=True)
class Distances:
    """The Hausdorff distances to some reference bags."""

    reference: Bags
    distance: str
    float64: bool = False  # true for models of format 1, whose scores must not move
    holds_bags: bool = True  # or else means, which are no training bag's own

    @cached_property
    def _kernel(self) -> Hausdorff:
        return Hausdorff(self.reference, self.distance, self.float64)

    @property
    def width(self) -> int:
        return len(self.reference)

    def among(self, references: np.ndarray) -> Distances:
        return replace(self, reference=self.reference[references])

    def cost(self, bag: BagShape) -> float:
        return bag.cost_against(self.reference.offsets[-1])

    def __call__(self, bags: Bags) -> np.ndarray:
        return self._kernel(bags)


@saved("view")
@dataclass(frozen=True)
class View:
    """The features are the measured values v, or with a rate, exp(-rate · v^power)."""

    scaler: Scaler
    measure: Measure
    rate: float | None = None
    power: int = 1

    def features(self, measured: Matrix) -> Matrix:
        if self.rate is None:
            return measured
        exponent = np.multiply(measured, measured if self.power == 2 else 1.0, dtype=np.float64)
        exponent *= -self.rate
        return np.exp(exponent, out=exponent)

    def costs(self, bag: BagShape) -> Costs:
        kernel = 0 if self.rate is None else EXP_COST * self.measure.width
        return {
            id(self.scaler): self.scaler.cost * bag.size * bag.values,
            id(self.measure): self.measure.cost(bag),
            id(self): kernel,
        }

    def __call__(self, bags: Bags) -> Matrix:
        return self.features(self.measure(self.scaler(bags)))


class Batch:
    """Bags being scored: `raw` as they came, and `bags` as the numbers that `encode` makes of them.

    Nothing is computed until a head asks, and views that share a scaler or a measure compute it once.
    """

    def __init__(self, raw: Bags, encode: Callable[[Bags], Bags] | None = None) -> None:
        self.raw, self._encode = raw, encode
        self._done: dict[int, Any] = {}

    def __getitem__(self, which: np.ndarray) -> Batch:
        return Batch(self.raw[which], self._encode)

    @cached_property
    def bags(self) -> Bags:
        return self._encode(self.raw) if self._encode else self.raw

    def scaled(self, scaler: Scaler) -> Bags:
        if id(scaler) not in self._done:
            self._done[id(scaler)] = scaler(self.bags)
        return self._done[id(scaler)]

    def features(self, view: View) -> Matrix:
        if id(view.measure) not in self._done:
            self._done[id(view.measure)] = view.measure(self.scaled(view.scaler))
        return view.features(self._done[id(view.measure)])


def typical(distances: np.ndarray) -> float:
    """The median of the distances that are not 0, which sets a kernel's width."""
    apart = distances[:_ROWS_FOR_A_MEDIAN][distances[:_ROWS_FOR_A_MEDIAN] > 0]
    return float(np.float32(np.median(apart))) if apart.size else 1.0
