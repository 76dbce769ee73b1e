"""Key instances: for a label, the instance whose removal lowers the bag's score most.

No bag is scored again. Removing instance i drops p(i), and turns q(b) into the distance from b to its
second nearest instance wherever i was the nearest, so one more sweep over the tiles gives every removal.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.distances.hausdorff import POOLING, Hausdorff, join, pool, root
from spark_miml.core.distances.tiles import Panel
from spark_miml.core.glocal.head import Head
from spark_miml.core.medoids.embedding import Embedding


def key_instances(
    embedding: Embedding, head: Head, bags: Bags, scores: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bags × labels: the key instance's position and the drop in score, valid where `wanted`.

    Without its only instance, a bag is taken to score the label's mean.
    """
    kernel, reference = embedding.kernel, embedding.kernel.reference
    positions, drops = np.zeros(scores.shape, np.int32), scores - head.means
    buffer = reference.new_buffer()
    order, panels = reference.row_panels(embedding.scaler(bags), padding=0)
    for a in panels:
        members = order[a.span]
        labels = np.flatnonzero(wanted[members].any(axis=0))
        if a.slots > 1 and len(labels):
            without = head.intercepts[labels]
            for b in reference.panels:
                coefficients = head.coefficients[np.ix_(reference.order[b.span], labels)]
                without = without + _distances_without(kernel, a, b, buffer) @ coefficients
            cells = np.ix_(members, labels)
            lowest = without.min(axis=0)
            # Rounding must not choose among equal instances: the first wins.
            positions[cells], drops[cells] = (
                (without <= lowest + 1e-10).argmax(axis=0),
                scores[cells] - lowest,
            )
    return positions, drops


def _distances_without(kernel: Hausdorff, a: Panel, b: Panel, buffer: np.ndarray) -> np.ndarray:
    """a.slots × a.bags × b.bags: the distance between two bags when that slot leaves the first."""
    distance, count = kernel.distance, len(a.sizes)
    p = np.full((len(a.points), len(b.sizes)), np.inf)
    first, second = np.full((2, count, len(b.points)), np.inf)
    tiles: Iterable[Any] = kernel.reference.products(a, b, buffer)
    for rows, columns, tile in tiles:
        np.minimum(p[rows], b.by_slot(tile).min(axis=1), out=p[rows])
        for slot in tile.reshape(-1, count, tile.shape[1]):
            np.minimum(second[:, columns], np.maximum(first[:, columns], slot), out=second[:, columns])
            np.minimum(first[:, columns], slot, out=first[:, columns])
    single = tile.shape == (len(a.points), len(b.points))
    tiles = [(rows, columns, tile)] if single else kernel.reference.products(a, b, buffer)

    q, rise = root(first.copy()), root(second)
    rise -= q
    if distance == "average" and b.real is not None:
        for values in (q, rise):
            b.by_slot(values)[...] *= b.real
    pooled_q = np.empty_like(p)
    for rows, columns, tile in tiles:
        slots = tile.reshape(-1, count, tile.shape[1])
        np.multiply(slots <= first[:, columns], rise[:, columns], out=slots)
        slots += q[:, columns]
        pooled = pool(distance, b.by_slot(tile), 1)
        pooled_q[rows] = pooled if columns.start == 0 else POOLING[distance](pooled_q[rows], pooled)

    shape = (a.slots, count, -1)
    pooled_p = _pool_others(POOLING[distance], root(p).reshape(shape))
    return join(distance, pooled_p, pooled_q.reshape(shape), a.slots - 1 + b.sizes)


def _pool_others(pooling: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Entry i pools all entries of the first axis but i."""
    if pooling is np.add:
        return values.sum(axis=0) - values
    before, after = pooling.accumulate(values), pooling.accumulate(values[::-1])[::-1]
    return np.concatenate([after[1:2], pooling(before[:-2], after[2:]), before[-2:-1]])
