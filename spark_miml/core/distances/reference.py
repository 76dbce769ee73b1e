"""A fixed set of bags, and the choice of the code that measures against it."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.distances import library, twin
from spark_miml.core.distances.compiled import DenseLayout, SparseLayout

# Multiply-adds in one call of the kernel: about a second, since Ctrl-C cannot interrupt it.
_CALL_COST = 4e10


class Reference:
    """Each layout is made on first use, and is left out of a pickle. Safe to share between threads."""

    def __init__(self, bags: Bags, float64: bool = False) -> None:
        self.bags, self.float64 = bags, float64
        self._layouts: dict[tuple[Any, ...], Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self.bags, self.float64)

    def matrix(self, bags: Bags, measure: str, gamma: float = 0.0) -> np.ndarray:
        """len(bags) × len(reference) values of a Hausdorff distance, "gaussian" or "manhattan"."""
        if bags.width != self.bags.width:
            raise ValueError(f"Bags of width {bags.width} cannot be compared with width {self.bags.width}.")
        out = np.empty((len(bags), len(self.bags)))
        if not out.size:
            return out
        kernel, is_sparse = library.load_kernel(), bags.is_sparse or self.bags.is_sparse
        if kernel is None and measure == "manhattan":
            return twin.manhattan(bags.instances, self.bags.instances)
        if kernel is None:
            return self._layout(twin.Panels, is_sparse).matrix(bags, measure, gamma)

        float32 = not self.float64 and (measure != "gaussian" or 1e-25 < gamma < 1e25)
        instance_cost = int(self.bags.offsets[-1]) * (50 if is_sparse else bags.width + 20)
        cheap = instance_cost * int(bags.offsets[-1]) <= _CALL_COST
        for rows in [slice(None)] if cheap else slices_within(bags.sizes, _CALL_COST / instance_cost):
            task = out[rows], bags if cheap else bags[rows], measure, gamma
            if is_sparse:
                self._layout(SparseLayout, kernel).fill(*task)
            elif not float32:
                self._layout(DenseLayout, kernel, 64).fill(*task)
            elif (missing := self._layout(DenseLayout, kernel, 32).fill(*task)).any():
                self._layout(DenseLayout, kernel, 64).fill(*task, only=missing)
        return out

    def _layout(self, kind: type, *arguments: Any) -> Any:
        key = (kind, *arguments)
        with self._lock:
            if key not in self._layouts:
                self._layouts[key] = kind(self.bags, *arguments)
            return self._layouts[key]
