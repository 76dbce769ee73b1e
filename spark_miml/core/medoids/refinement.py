"""Improves medoids that were chosen on a sample, against all the bags.

A round has two passes. The first assigns each bag to its nearest medoid and nominates each cluster's
most central members. The second sums each nominee's distances to its own cluster, and the best one
replaces the medoid if it is better. Only the first pass computes distances to all medoids.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset, add_all
from spark_miml.core.data.hashing import order_keys
from spark_miml.core.data.sampling import SAMPLE_BYTES
from spark_miml.core.distances import Hausdorff
from spark_miml.core.medoids.fasterpam import nearest


def _nominees(block: Block, each: int) -> Block:
    """Of assigned bags, the `each` distinct ones closest to each medoid, sorted by cluster and key."""
    order = np.lexsort((block.keys, block.gaps.astype(np.float32), block.groups))
    keys, clusters = block.keys[order], block.groups[order]
    distinct = np.cumsum(np.append(True, keys[1:] != keys[:-1]))
    block = block[order[distinct - distinct[np.searchsorted(clusters, clusters)] < each]]
    # Of a bag's copies, which may list their instances in different orders, always keep the same one.
    order = np.lexsort((order_keys(block.x), block.keys, block.groups))
    return block[order[np.sort(np.unique(block.keys[order], return_index=True)[1])]]


def _assigned(data: Dataset, medoids: Bags, distance: str) -> Dataset:
    """Blocks whose `groups` is the nearest medoid, and whose `gaps` is the distance to it."""

    def assign(blocks: Iterator[Block]) -> Iterator[Block]:
        kernel = Hausdorff(medoids, distance)
        for block in blocks:
            clusters, gaps = [], []
            for piece in block.pieces(len(medoids)):
                distances = kernel(piece.x)
                clusters.append(nearest(distances))
                gaps.append(distances[np.arange(len(piece)), clusters[-1]])
            yield replace(block, groups=np.concatenate(clusters), gaps=np.concatenate(gaps))

    return data.through(assign)


def cluster_totals(data: Dataset, medoids: Bags, distance: str) -> tuple[np.ndarray, float]:
    """One pass for the size of each cluster and the sum of all distances to the nearest medoid."""
    count = len(medoids)
    sizes, cost = _assigned(data, medoids, distance).fold(
        lambda block: (np.bincount(block.groups, minlength=count), block.gaps.sum()), add_all
    )
    return sizes, float(cost)


def refine(
    data: Dataset, medoids: Bags, keys: np.ndarray, distance: str, bags_per_medoid: float
) -> tuple[Bags, np.ndarray]:
    """One round: the new medoids and their keys. The cost over all bags never rises."""
    count, nbytes = len(medoids), 8 * int(medoids.stored_values.sum() + 1)
    # The second pass costs `each` distances for a bag, against `count` in the first.
    most = max(8, min(32, 2000 // bags_per_medoid))
    each = int(np.clip(SAMPLE_BYTES / 2 // nbytes, 2, most))

    with _assigned(data, medoids, distance).cached() as assigned:
        nominees = assigned.fold(
            lambda block: _nominees(block, each),
            lambda a, b: _nominees(Block.concat([a, b]), each),
            each * nbytes,
        )
        starts = offsets_of(np.bincount(nominees.groups, minlength=count))
        # A cluster's nominees are laid out for the kernel on first use, and then serve all later blocks.
        kernels = [Hausdorff(nominees.x[start:stop], distance) for start, stop in pairwise(starts)]

        def costs(blocks: Iterator[Block]) -> tuple[np.ndarray, ...]:
            current, offered = np.zeros(count), np.zeros(starts[-1])
            for block in _regrouped(blocks):
                current += np.bincount(block.groups, block.weights * block.gaps, count)
                members = offsets_of(np.bincount(block.groups, minlength=count))
                for c in np.flatnonzero(np.diff(members)):
                    rows = slice(members[c], members[c + 1])
                    offered[starts[c] : starts[c + 1]] += block.weights[rows] @ kernels[c](block.x[rows])
            return current, offered

        current, offered = assigned.reduce(costs, add_all)

    chosen = np.arange(count)
    for c in np.flatnonzero(np.diff(starts)):
        own = offered[starts[c] : starts[c + 1]]
        margin = 1e-6 * current[c]  # sums that differ by less are a tie, which the first in key order wins
        if own.min() < current[c] - 2 * margin:
            chosen[c] = count + starts[c] + np.flatnonzero(own <= own.min() + margin)[0]
    return Bags.concat([medoids, nominees.x])[chosen], np.append(keys, nominees.keys)[chosen]


def _regrouped(blocks: Iterator[Block]) -> Iterator[Block]:
    """Larger blocks sorted by cluster, so that each call of the kernel has many members to work on."""
    held: list[Block] = []

    def joined() -> Block:
        block = Block.concat(held)
        held.clear()
        return block[np.argsort(block.groups, kind="stable")]

    for block in blocks:
        held.append(block)
        if sum(b.nbytes for b in held) >= SAMPLE_BYTES:
            yield joined()
    if held:
        yield joined()
