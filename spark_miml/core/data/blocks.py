"""The unit of work: some bags or feature vectors, with their labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, slices_within, stack_rows, stored

BLOCK_BYTES = 8 * 2**20  # of input values
WORK_BYTES = 32 * 2**20  # of a matrix derived from a block, such as its distances to the medoids


@dataclass(frozen=True)
class Block:
    """Every field has a row for each bag."""

    x: Any  # Bags, or once they have passed through a view, a dense or CSR matrix
    keys: np.ndarray  # content keys of the bags as the user gave them
    # Bags × targets: floats, with NaN for unknown. Yes/no labels take less room as int8: ±1, or 0 for
    # unknown.
    y: np.ndarray
    groups: np.ndarray  # each bag's group or cluster; 0 until one is given
    weights: np.ndarray  # above 0; a weight of 2 acts as two copies
    gaps: Any = None  # in k-medoids, each bag's distance to its cluster's medoid
    subjects: Any = None  # `subject_keys`, where the user named subjects; 0 for a bag without one
    times: Any = None  # the bags' cut-offs, where they have any
    ids: Any = None  # in an event table: the keys of the bags' ids, or of their positions

    @staticmethod
    def concat(parts: Sequence[Block]) -> Block:
        present = [name for name, value in vars(parts[0]).items() if value is not None]
        return Block(**{name: stack([getattr(part, name) for part in parts]) for name in present})

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: slice | np.ndarray) -> Block:
        return Block(**{name: value[which] for name, value in vars(self).items() if value is not None})

    @property
    def nbytes(self) -> int:
        return stored(self.x.instances if isinstance(self.x, Bags) else self.x).nbytes + self.y.nbytes

    @property
    def known(self) -> np.ndarray:
        return self.y != 0 if self.y.dtype.kind == "i" else ~np.isnan(self.y)

    @property
    def targets(self) -> np.ndarray:
        """`y`, with 0 for unknown."""
        return self.y if self.y.dtype.kind == "i" else np.nan_to_num(self.y)

    def with_x(self, x: Any) -> Block:
        return replace(self, x=x)

    def where(self, wanted: Any) -> Block:
        return self if wanted.all() else self[np.flatnonzero(wanted)]

    def labelled(self) -> Block:
        """The bags of which some label is known."""
        return self.where(self.known.any(axis=1))

    def pieces(self, columns: Any) -> Iterator[Block]:
        """Slices for which a float64 matrix with this many columns stays small."""
        return (self[rows] for rows in row_slices(len(self), columns))


def row_slices(rows: int, columns: Any) -> Iterator[slice]:
    """`columns` is one number, or one for each row."""
    return slices_within(np.full(rows, 8) * np.maximum(columns, 1), WORK_BYTES)


def stack(parts: Sequence[Any]) -> Any:
    """Concatenate bags or matrices."""
    return type(parts[0]).concat(parts) if isinstance(parts[0], Bags) else stack_rows(parts)


def dense(x: Any) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x
