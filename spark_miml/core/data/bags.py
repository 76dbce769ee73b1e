"""Many bags as one matrix of instances plus offsets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from spark_miml.core.state import saved
from spark_miml.errors import InputError

# Squared distances between larger values would overflow the float32 that near-ties are settled in.
LARGEST_VALUE = 1e30

Matrix: TypeAlias = Any  # a 2-D numpy array or a CSR array; scipy has no types to say so with


def offsets_of(sizes: Any) -> np.ndarray:
    """The n + 1 boundaries of n consecutive runs with these sizes."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]).astype(np.int64)


def take_runs(offsets: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the items in the chosen runs, and the offsets of those runs once gathered."""
    starts = offsets[:-1][which]
    sizes = offsets[1:][which] - starts
    gathered = offsets_of(sizes)
    return np.repeat(starts - gathered[:-1], sizes) + np.arange(gathered[-1]), gathered


def slices_within(costs: np.ndarray, budget: float) -> Iterator[slice]:
    """Consecutive slices of about equal cost, each within `budget` plus the cost of its first item."""
    if len(costs):
        ends = np.cumsum(costs, dtype=np.float64)
        pieces = max(1, int(np.ceil(ends[-1] / budget)))
        cuts = np.searchsorted(ends, np.arange(1, pieces) * ends[-1] / pieces, side="right")
        for start, stop in pairwise(np.unique([0, *cuts, len(costs)])):
            yield slice(int(start), int(stop))


@saved("bags")
@dataclass(frozen=True)
class Bags:
    """Bag i is `instances[offsets[i]:offsets[i + 1]]`. No bag is empty.

    The instances are a float64 or float32 array, or a float64 CSR array with sorted, distinct indices.
    """

    instances: Any
    offsets: np.ndarray

    @staticmethod
    def of(bags: Iterable[Any], width: int | None = None) -> Bags:
        """Check and pack a user's list of 2-D arrays. Messages name a bag by its position."""
        return Bags.concat(list(packed_in_pieces(bags, width, np.inf)))

    @staticmethod
    def concat(parts: Sequence[Bags]) -> Bags:
        sizes = np.concatenate([part.sizes for part in parts])
        return Bags(stack_rows([part.instances for part in parts]), offsets_of(sizes))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, which: slice | np.ndarray) -> Bags:
        if isinstance(which, slice):
            start, stop, _ = which.indices(len(self))
            offsets = self.offsets[start : stop + 1]
            return Bags(self.instances[offsets[0] : offsets[-1]], offsets - offsets[0])
        rows, offsets = take_runs(self.offsets, which)
        return Bags(self.instances[rows], offsets)

    def regrouped(self, rows: np.ndarray, sizes: np.ndarray, sources: np.ndarray | None = None) -> Bags:
        """The instances `rows` as bags of these sizes. `sources` names the bag that each stems from."""
        return Bags(self.instances[rows], offsets_of(sizes))

    def arranged(self) -> tuple[Self, np.ndarray]:
        """The bags as a model reads them, and where each of their instances was among the given ones.

        Events are sorted, and those outside the time that counts are left out. Plain bags stay as they are.
        """
        return self, np.arange(self.offsets[-1])

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def width(self) -> int:
        return self.instances.shape[1]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.instances)

    @property
    def owners(self) -> np.ndarray:
        """For each instance, the position of its bag."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def stored_values(self) -> np.ndarray:
        """For each bag, how many numbers it holds: all if dense, the non-zeros if sparse."""
        return np.diff(self.instances.indptr[self.offsets]) if self.is_sparse else self.sizes * self.width

    def sums(self, values: Any) -> Any:
        """From a row for each instance, dense or sparse, to each bag's sum of rows."""
        count = self.offsets[-1]
        return sparse.csr_array((np.ones(count), np.arange(count), self.offsets), (len(self), count)) @ values

    def means(self, values: Any) -> Any:
        return self.sums(values) * (1 / self.sizes[:, None])

    def to_list(self) -> list[Any]:
        instances = self.instances.copy()
        return [instances[start:stop] for start, stop in pairwise(self.offsets)]


def singletons(vectors: Any) -> Bags:
    """Each row as a bag of its own."""
    return Bags(vectors, np.arange(vectors.shape[0] + 1))


def stack_rows(parts: Sequence[Any]) -> Any:
    """Matrices, one below the other. The result is sparse if any of them is."""
    if len(parts) == 1:
        return parts[0]
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def stack_columns(parts: Sequence[Matrix]) -> Matrix:
    """Matrices, side by side. The result is sparse if any of them is."""
    if any(sparse.issparse(part) for part in parts):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr", dtype=np.float64)
    return np.hstack(parts)


def packed_in_pieces(bags: Iterable[Any], width: int | None, values_per_piece: float) -> Iterator[Bags]:
    """`Bags.of`, a bounded piece at a time. A bag that fills a piece alone is not copied."""
    matrices = [_as_matrix(bag, position) for position, bag in enumerate(bags)]
    if not matrices:
        raise InputError("There are no bags.")
    sizes, widths = np.array([matrix.shape for matrix in matrices]).T
    distinct, counts = np.unique(widths, return_counts=True)
    expected = width or int(distinct[counts.argmax()])
    if np.any(widths != expected):
        position = int(np.argmax(widths != expected))
        raise InputError(f"Bag {position} {wrong_width(widths[position], expected)}.")
    # A sparse matrix's `size` counts its non-zeros.
    for rows in slices_within(sizes + [matrix.size for matrix in matrices], values_per_piece):
        piece = Bags(stack_rows(matrices[rows]), offsets_of(sizes[rows]))
        values = stored(piece.instances)
        if not all_usable(values):
            item = np.argmax(unusable(values))
            position = rows.start + np.searchsorted(np.cumsum(piece.stored_values), item, side="right")
            raise InputError(f"Bag {position} {wrong_value(values.flat[item])}.")
        yield piece


def stored(matrix: Any) -> np.ndarray:
    """The numbers that a dense or sparse matrix holds."""
    return matrix.data if sparse.issparse(matrix) else matrix


def all_usable(values: np.ndarray) -> bool:
    return not unusable(np.array([values.min(initial=0), values.max(initial=0)])).any()


def unusable(values: np.ndarray) -> np.ndarray:
    """Which values are NaN, infinite or too large to compute with."""
    return ~((values >= -LARGEST_VALUE) & (values <= LARGEST_VALUE))


def wrong_value(value: float) -> str:
    if np.isnan(value):
        return "holds a NaN or a missing value"
    if np.isinf(value):
        return "holds an infinite value"
    return f"holds the value {value:g}, whose size is past the limit of {LARGEST_VALUE:g}"


def wrong_width(width: int, expected: int) -> str:
    return f"has the wrong width: {width} features where {expected} are expected"


EMPTY = "is empty"
NULL = "is null"
RAGGED = "is ragged: its instances differ in width"


def _as_matrix(bag: Any, position: int) -> Any:
    if bag is None:
        raise InputError(f"Bag {position} {NULL}.")
    if sparse.issparse(bag):
        matrix = sparse.csr_array(bag, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    else:
        try:
            matrix = np.asarray(bag)
            if matrix.dtype == object:  # pandas holds a nested list as an array of arrays
                matrix = np.array(matrix.tolist(), np.float64)
            narrow = matrix.dtype.kind == "f" and matrix.itemsize <= 4
            matrix = np.asarray(matrix, np.float32 if narrow else np.float64, order="C")
        except (TypeError, ValueError) as error:
            cause = RAGGED if "inhomogeneous" in str(error) else f"is not numeric ({error})"
            raise InputError(f"Bag {position} {cause}.") from None
    if 0 in matrix.shape:
        raise InputError(f"Bag {position} {EMPTY}.")
    if matrix.ndim != 2:
        raise InputError(f"Bag {position} must be 2-D, with a row for each instance; it is {matrix.ndim}-D.")
    return matrix
