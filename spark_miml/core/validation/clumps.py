"""Finds the bags that seem to come from one subject, for data in which no subject is named.

Two bags are linked if they share many instances, or if their mean instances are much closer than chance
would bring them. Both are judged against the bag's 30th nearest bag, so clumps of up to 30 bags are seen.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import dense, row_slices
from spark_miml.core.data.hashing import content_keys
from spark_miml.core.data.scaling import squared_lengths, unit_rows

_NEIGHBOUR = 30
SKETCH = 32  # instances of a bag, those with the lowest keys, from which its overlap with another is judged
_LEAST_OVERLAP = 0.25  # as a share of the instances, beyond the overlap with the 30th bag
_CLOSENESS = (0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.03, 0.01)  # distances, as shares of that to the 30th bag
_OVER_CHANCE = 1.5  # the loosest of those is used at which the links outnumber those of chance by this factor

Links = tuple[np.ndarray, np.ndarray, np.ndarray]  # two rows, and how loose their link is


def fingerprints(bags: Bags) -> Any:
    """A row for each bag: its mean instance, then its lowest distinct instance keys, filled up with 0."""
    keys = (content_keys(bags.instances) >> np.uint64(12)).astype(np.float64)  # exact in float64
    owners, keys = np.unique(np.column_stack([bags.owners, keys]), axis=0).T
    ranks = np.arange(len(keys)) - np.searchsorted(owners, owners)
    sketch, kept = np.zeros((len(bags), SKETCH)), ranks < SKETCH
    sketch[owners[kept].astype(int), ranks[kept]] = keys[kept]
    means = bags.means(bags.instances)
    return (
        sparse.hstack([means, sparse.csr_array(sketch)], "csr")
        if bags.is_sparse
        else np.hstack([means, sketch])
    )


def find_clumps(prints: Any) -> np.ndarray:
    """From distinct bags' `fingerprints`, a number that the bags of one clump share. Time is quadratic."""
    count = prints.shape[0]
    neighbour, clumps = min(_NEIGHBOUR, (count - 1) // 3), DisjointSet(range(count))
    if neighbour > 1:
        found = (
            _sharing(dense(prints[:, -SKETCH:]), neighbour),
            _similar_means(prints[:, :-SKETCH], neighbour),
        )
        first, second, looseness = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(looseness.astype(np.float32), kind="stable")
        for a, b in zip(first[order].tolist(), second[order].tolist(), strict=True):
            # Chains of loose links would otherwise join unrelated bags into one huge clump.
            if clumps.subset_size(a) + clumps.subset_size(b) <= neighbour:
                clumps.merge(a, b)
    return np.array([clumps[row] for row in range(count)])


def _nearest(vectors: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the `count` nearest other rows, and the squared distances to them, ascending."""
    lengths, rows, distances = squared_lengths(vectors), [], []
    for piece in row_slices(len(lengths), len(lengths)):
        squares = (lengths[piece, None] + lengths - 2 * dense(vectors[piece] @ vectors.T)).astype(np.float32)
        np.fill_diagonal(squares[:, piece], np.inf)
        near = np.sort(np.argpartition(squares, count - 1, axis=1)[:, :count])
        near = np.take_along_axis(near, np.argsort(np.take_along_axis(squares, near, 1), kind="stable"), 1)
        rows.append(near)
        distances.append(np.take_along_axis(squares, near, 1).clip(0))
    return np.concatenate(rows), np.concatenate(distances)


def _sharing(sketches: np.ndarray, neighbour: int) -> Links:
    owners = np.nonzero(sketches)[0]
    keys, columns = np.unique(sketches[sketches > 0], return_inverse=True)
    if len(keys) == len(owners):
        return owners[:0], owners[:0], keys[:0]
    holds = unit_rows(sparse.csr_array((np.ones(len(owners)), (owners, columns))))
    near, squares = _nearest(holds, neighbour)
    unshared = squares / 2  # 1 less the cosine
    rows, ranks = np.nonzero(unshared[:, -1:] - unshared >= _LEAST_OVERLAP)
    return rows, near[rows, ranks], unshared[rows, ranks]


def _similar_means(means: Any, neighbour: int) -> Links:
    if sparse.issparse(means):
        return _close(unit_rows(means), neighbour)
    means = means - means[0]  # so that constant features are exactly 0
    means /= np.maximum(np.abs(means).max(axis=0), 1e-300)  # the squares of tiny values would underflow
    means = (means - means.mean(axis=0)) / np.maximum(means.std(axis=0), 1e-300)
    first, second, _ = links = _close(means, neighbour)
    if len(first) < len(means):
        return links
    # Where clumps are the rule, their links show which features a subject keeps. Those then count for more.
    some = slice(None, None, len(first) // len(means))
    within = np.square(means[first[some]] - means[second[some]])
    spreads = within.mean(axis=0) + within.mean() / 10
    return _close(means / np.sqrt(np.maximum(spreads, 1e-300)), neighbour)


def _close(means: Any, neighbour: int) -> Links:
    """Where bags fill d dimensions, chance puts at most 30 · rᵈ within r times the distance to the 30th."""
    near, squares = _nearest(means, 2 * neighbour)
    radii, wider = np.sqrt(squares[:, [neighbour - 1, -1]].T) + 1e-6
    dimensions = np.log(2) / max(np.median(np.log(wider / radii)), 1e-6)
    closeness = (np.sqrt(squares) + 1e-6) / np.minimum(radii[:, None], radii[near])
    for share in _CLOSENESS:
        rows, ranks = np.nonzero(closeness < share)
        if len(rows) >= _OVER_CHANCE * len(near) * neighbour * share**dimensions:
            return rows, near[rows, ranks], closeness[rows, ranks]
    return rows[:0], rows[:0], radii[:0]
