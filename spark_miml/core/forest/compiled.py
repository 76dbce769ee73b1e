"""Calls kernel.c."""

import ctypes

import numpy as np

from spark_miml.core.distances.library import Kernel
from spark_miml.core.forest.layout import Layout


def fill(kernel: Kernel, out: np.ndarray, x: np.ndarray, layout: Layout, ends: np.ndarray) -> None:
    """Compute `out`, which is rows × forests. Forest f ends before piece `ends[f]`."""
    sizes = *x.shape, len(layout.features), len(layout.derived), len(ends)
    arrays = x, layout.features, layout.derived, layout.tables, layout.pieces, layout.tests, ends, out
    if kernel.function("forests", 32)(*map(ctypes.c_int64, sizes), *(each.ctypes for each in arrays)):
        raise MemoryError("There is no memory left for the forest kernel.")
