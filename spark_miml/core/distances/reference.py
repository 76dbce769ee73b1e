"""A fixed set of bags, laid out on first use for whichever code measures against it."""

from functools import cached_property
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.distances import twin


def kernel_name() -> str:
    """What computes distances in this process."""
    return "numpy"


class Reference:
    def __init__(self, bags: Bags, float64: bool = False) -> None:
        self.bags, self.float64 = bags, float64
        self._layouts: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self.bags, self.float64)

    @cached_property
    def instances(self) -> "Reference":
        """The same instances, each as a bag of its own."""
        return Reference(singletons(self.bags.instances), self.float64)

    def matrix(self, bags: Bags, measure: str, gamma: float = 0.0) -> np.ndarray:
        if measure == "manhattan":
            return twin.manhattan(bags.instances, self.bags.instances)
        key = bags.is_sparse or self.bags.is_sparse
        if key not in self._layouts:
            self._layouts[key] = twin.Panels(self.bags, key)
        return self._layouts[key].matrix(bags, measure, gamma)
