"""Lays reference bags out for kernel.c, and calls it. The structures there say what each field holds."""

import ctypes
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.distances.library import Kernel
from spark_miml.core.distances.twin import CANCELLED, squared_norms

MEASURES = ("average", "max", "min", "gaussian", "manhattan")
SPREAD = 128  # a bag of this many instances fills all lanes alone, with little padding


class _Structure(ctypes.Structure):
    """A C structure that takes arrays for its pointers, and keeps them alive."""

    def __init__(self, *values: Any) -> None:
        super().__init__(*(each.ctypes.data if isinstance(each, np.ndarray) else each for each in values))
        self._values = values


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class _Bags(_Structure):
    _fields_ = _fields(ctypes.c_int64, "count width is_float64") + _fields(
        ctypes.c_void_p, "offsets values starts indices"
    )


class _Layout(_Structure):
    _fields_ = _fields(ctypes.c_int64, "count groups first_spread") + _fields(
        ctypes.c_void_p, "first_slots columns in_order sizes filled errors points"
    )


class _Task(_Structure):
    _fields_ = (
        *_fields(ctypes.c_int64, "measure only_missing"),
        ("gamma", ctypes.c_double),
        *_fields(ctypes.c_void_p, "out missing"),
    )


class _InvertedIndex(_Structure):
    _fields_ = (
        ("by_place", _Bags),
        ("count", ctypes.c_int64),
        *_fields(ctypes.c_void_p, "features starts places values"),
        ("cancelled", ctypes.c_double),
    )


def _plain(array: np.ndarray, dtype: Any = np.int64) -> np.ndarray:
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _aligned(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Zeros that start on a boundary of 64 bytes, as vectors must."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _dense_bags(bags: Bags) -> _Bags:
    is_float64 = bags.instances.dtype != np.float32
    values = _plain(bags.instances, np.float64 if is_float64 else np.float32)
    return _Bags(len(bags), bags.width, is_float64, _plain(bags.offsets), values)


def _sparse_bags(instances: Any, offsets: np.ndarray) -> _Bags:
    arrays = _plain(offsets), _plain(instances.data, np.float64), _plain(instances.indptr)
    return _Bags(len(offsets) - 1, instances.shape[1], True, *arrays, _plain(instances.indices))


def _call(function: Any, *arguments: Any) -> None:
    if function(*(each.ctypes if isinstance(each, np.ndarray) else ctypes.byref(each) for each in arguments)):
        raise MemoryError("There is no memory left for the distance kernel.")


def _lay_out(bags: Bags, kernel: Kernel, bits: int, width: int) -> tuple[_Layout, np.ndarray, np.ndarray]:
    """A layout, its points (yet to be filled), and the instance that belongs at each slot and lane.

    Bags are sorted by size, so that those in a group need little padding. Padding repeats a bag's last
    instance, which changes no minimum.
    """
    lanes, dtype = kernel.function("lanes", bits)(), f"float{bits}"
    order = np.argsort(bags.sizes, kind="stable")
    small, large = np.split(order, [np.count_nonzero(bags.sizes < SPREAD)])
    # The first group, of the smallest bags, is the one with lanes to spare.
    shared = np.insert(small, len(small) % lanes, np.full(-len(small) % lanes, -1)).reshape(-1, lanes)
    columns = np.vstack([shared, np.where(np.arange(lanes) == 0, large[:, None], -1)])
    owners = np.where(columns >= 0, columns, columns[:, :1])
    sizes = bags.sizes[owners]

    # Slot s of a lane holds its bag's instance `first + s * step`.
    spread = np.arange(len(columns))[:, None] >= len(shared)
    first, step = spread * np.arange(lanes), np.where(spread, lanes, 1)
    filled = _aligned(columns.shape, dtype)
    filled[:] = -((first - sizes) // step)
    first_slots = offsets_of(filled.max(axis=1).astype(np.int64))
    group = np.repeat(np.arange(len(columns)), np.diff(first_slots))
    slot = (np.arange(len(group)) - first_slots[group])[:, None]
    instances = bags.offsets[owners][group] + np.minimum(first[group] + slot * step[group], sizes[group] - 1)

    points = _aligned((len(group), width, lanes), dtype)
    in_order = _plain((columns == columns[:, :1] + np.arange(lanes)).all(axis=1), np.uint8)
    arrays = (
        first_slots,
        _plain(columns),
        in_order,
        _plain(sizes, np.float64),
        filled,
        _aligned(columns.shape, dtype),
        points,
    )
    return _Layout(len(bags), len(columns), len(shared), *arrays), points, _plain(instances)


class DenseLayout:
    """Dense reference bags in one precision, of 32 or 64 `bits`."""

    def __init__(self, bags: Bags, kernel: Kernel, bits: int) -> None:
        self._function = kernel.function("dense", bits)
        self._layout, _, instances = _lay_out(bags, kernel, bits, bags.width)
        _call(kernel.function("pack", bits), _dense_bags(bags), instances, self._layout)

    def fill(self, out: np.ndarray, bags: Bags, measure: str, gamma: float, only: Any = None) -> np.ndarray:
        """Compute `out`, and return which rows hold NaN for pairs that float32 cannot tell apart.

        Given such rows as `only`, compute just their NaN.
        """
        missing = np.zeros(len(bags), bool) if only is None else only
        task = _Task(MEASURES.index(measure), only is not None, gamma, out, missing)
        _call(self._function, task, _dense_bags(bags), self._layout)
        return missing


class SparseLayout:
    """Reference bags as an inverted index: for each feature in use, the instances that have it."""

    def __init__(self, bags: Bags, kernel: Kernel) -> None:
        self._function = kernel.function("sparse", 64)
        self._layout, norms, instances = _lay_out(bags, kernel, 64, width=1)
        by_place = _canonical(bags.instances)[instances.ravel()]
        norms.reshape(-1)[:] = squared_norms(by_place)
        features, compact = np.unique(by_place.indices, return_inverse=True)
        shape = (by_place.shape[0], len(features))
        index = sparse.csr_array((by_place.data, compact, by_place.indptr), shape=shape).tocsc()
        self._index = _InvertedIndex(
            _sparse_bags(by_place, np.zeros(1)),
            len(features),
            *(_plain(features), _plain(index.indptr), _plain(index.indices, np.int32), index.data),
            CANCELLED,
        )

    def fill(self, out: np.ndarray, bags: Bags, measure: str, gamma: float) -> None:
        task = _Task(MEASURES.index(measure), False, gamma, out)
        rows = _sparse_bags(_canonical(bags.instances), bags.offsets)
        _call(self._function, task, rows, self._layout, self._index)


def _canonical(instances: Any) -> Any:
    """A float64 CSR array with sorted, distinct indices."""
    rows = sparse.csr_array(instances, dtype=np.float64)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows
