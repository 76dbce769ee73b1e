"""The unit of work: some bags or feature vectors, with their labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, slices_within

BLOCK_BYTES = 8 * 2**20  # of input values
WORK_BYTES = 32 * 2**20  # of a matrix derived from a block, such as its distances to the medoids


@dataclass(frozen=True)
class Block:
    x: Any  # Bags, or a dense or CSR matrix with a row for each object
    keys: np.ndarray  # content keys of the objects as the user gave them
    y: np.ndarray  # n × labels, int8: +1 applies, -1 does not, 0 unknown
    groups: np.ndarray  # each object's group or cluster; 0 until one is given

    @staticmethod
    def concat(parts: Sequence[Block]) -> Block:
        return Block(
            *(stack([getattr(part, name) for part in parts]) for name in ("x", "keys", "y", "groups"))
        )

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: slice | np.ndarray) -> Block:
        return Block(self.x[which], self.keys[which], self.y[which], self.groups[which])

    def labelled(self) -> Block:
        """The objects of which some label is known."""
        known = self.y.any(axis=1)
        return self if known.all() else self[np.flatnonzero(known)]

    def pieces(self, columns: int) -> Iterator[Block]:
        """Slices for which a float64 matrix with this many columns stays small."""
        return (self[rows] for rows in row_slices(len(self), columns))


def row_slices(rows: int, columns: int) -> Iterator[slice]:
    return slices_within(np.full(rows, 8 * max(columns, 1)), WORK_BYTES)


def row_bytes(x: Any) -> np.ndarray:
    """The size of each bag or row. It depends on the contents alone, not on a dense or sparse form."""
    if isinstance(x, Bags):
        return x.sizes * (8 * x.width)
    return 12 * (1 + np.asarray((x != 0).sum(axis=1)).ravel())


def stack(parts: Sequence[Any]) -> Any:
    """Concatenate bags or matrices. Matrices come out sparse if any is."""
    if isinstance(parts[0], Bags):
        return Bags.concat(parts)
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def dense(x: Any) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x
