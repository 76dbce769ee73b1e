"""A head that scores single instances, and gives a bag their smooth maximum."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, singletons, slices_within
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.heads.measures import MeanKernel
from spark_miml.core.heads.view import BagShape, Batch, Costs
from spark_miml.core.state import saved

_INSTANCES_AT_ONCE = 4096


@saved("instanceHead")
@dataclass(frozen=True)
class InstanceHead:
    """A label's score is constant + sign · (2p - 1).

    p is the probability whose logit is slope · z + shift, and z the log-sum-exp for the label's column of w.
    With `also_linear`, z is a weighted mean of that and the log-sum-exp of scores without the kernel.
    """

    scaler: Scaler
    kernel: MeanKernel | None
    coefficients: np.ndarray  # (features + 1) × columns; the last row is b
    columns: np.ndarray  # by label
    signs: np.ndarray  # 0 for a constant label
    constants: np.ndarray
    slope: Any = 1.0  # each a number, or one for each label
    shift: Any = 0.0
    also_linear: np.ndarray | None = None  # like `coefficients`
    linear_share: float = 0.0

    scores_instances = True

    @property
    def values_per_bag(self) -> int:
        return len(self.columns)

    def costs(self, bag: BagShape) -> Costs:
        features = self.kernel.width if self.kernel else bag.values
        scaling, kernel = bag.cost_against(int(bag.values)), self.kernel.cost(bag) if self.kernel else 0
        # The kernel's values are written out, and read again for the labels' scores.
        return {id(self): 2 * (scaling + kernel) + bag.size * features * (40 + 2 * len(self.columns))}

    def scores(self, batch: Batch) -> np.ndarray:
        return self.of_logits(self._blended(batch))

    def on_the_scale_of(self, other: InstanceHead, sample: Sample) -> InstanceHead:
        """With logits whose mean and spread over the sample are those of the other head.

        A fit to all bags spreads its scores wider than one to the sample, by whose scores probabilities are
        calibrated.
        """
        batch, shares = Batch(sample.x), sample.shares
        own, wanted = (head._blended(batch)[:, self.columns] for head in (self, other))
        own_spread, spread = (np.sqrt(shares @ (z - shares @ z) ** 2) + 1e-9 for z in (own, wanted))
        factors = spread / own_spread
        shift = other.shift + other.slope * (shares @ wanted - factors * (shares @ own))
        return replace(self, slope=other.slope * factors, shift=shift)

    def _blended(self, batch: Batch) -> np.ndarray:
        logits = self._logits(batch, self.kernel, self.coefficients)
        if self.also_linear is None:
            return logits
        return logits + self.linear_share * (self._logits(batch, None, self.also_linear) - logits)

    def _logits(self, batch: Batch, kernel: MeanKernel | None, coefficients: np.ndarray) -> np.ndarray:
        bags = batch.scaled(self.scaler)
        # A few instances at a time, so that a large bag's features never exist all at once.
        pieces = slices_within(np.ones(bags.offsets[-1]), _INSTANCES_AT_ONCE)
        values = np.concatenate([linear(phi(kernel, bags.instances[rows]), coefficients) for rows in pieces])
        return soft_maximum(bags, values)[0]

    def of_logits(self, logits: np.ndarray) -> np.ndarray:
        return self.constants + self.signs * np.tanh((self.slope * logits[:, self.columns] + self.shift) / 2)


def phi(kernel: MeanKernel | None, x: Any) -> Any:
    """Before the whitening, which is folded into w."""
    return x if kernel is None else kernel(singletons(x))


def linear(features: Any, coefficients: np.ndarray) -> np.ndarray:
    return features @ coefficients[:-1] + coefficients[-1]


def soft_maximum(bags: Bags, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's log-sum-exp, and its derivative: each instance's share of the bag's sum."""
    top = np.maximum.reduceat(values, bags.offsets[:-1])
    shares = np.exp(values - np.repeat(top, bags.sizes, axis=0))
    totals = np.add.reduceat(shares, bags.offsets[:-1])
    return top + np.log(totals), shares / np.repeat(totals, bags.sizes, axis=0)
