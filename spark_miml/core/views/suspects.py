"""The logistic loss of a smooth maximum, on a working set of each bag's *suspects*: its top instances.

Few instances of a large bag matter to its log-sum-exp. So between scans of whole bags, training sees only the
suspects, and one more instance that stands for the rest: their mean, with the log of their number added to
its score. By Jensen's inequality that never overstates their part in the sum.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from spark_miml.core.data.bags import Bags, offsets_of, slices_within
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.sampling import Sample, thinned
from spark_miml.core.numerics.losses import LOG_LOSS
from spark_miml.core.validation.folds import Folds
from spark_miml.core.views.instance_head import soft_maximum

SUSPECTS = 10  # of a bag for one column: half of them from each of the last two scans
_GUESSES = 8
_RIDGE = 5.0  # in mean squared lengths of the rows
_VALUES_IN_CACHE = 2**17

Gather = Callable[[Dataset, float], Sample]  # as `Run.gather`


def working_set(scans: np.ndarray, small: int, block: Block) -> Block:
    """The bags' suspects for the columns of `scans`, with a last feature that is added to the scores.

    A bag of up to `small` instances stays whole.
    """
    bags, x = block.x, block.x.instances
    kept = np.repeat(bags.sizes <= small, bags.sizes)
    for bag in np.flatnonzero(bags.sizes > small):
        start, stop = bags.offsets[bag : bag + 2]
        kept[start + _highest(x[start:stop] @ scans.astype(x.dtype), SUSPECTS // 2)] = True
    suspects = np.add.reduceat(kept, bags.offsets[:-1], dtype=np.int64)
    rest, owners = bags.sizes - suspects, bags.owners
    offsets = offsets_of(suspects + (rest > 0))
    among_suspects = np.cumsum(kept) - 1 - offsets_of(suspects)[owners]
    rows = np.where(kept, offsets[owners] + among_suspects, offsets[owners + 1] - 1)
    counts = np.bincount(rows).astype(x.dtype)
    means = sparse.csr_array((1 / counts[rows], (rows, np.arange(len(rows))))) @ x
    both = [means, np.log(counts)[:, None]]
    return block.with_x(Bags(sparse.hstack(both, "csr") if bags.is_sparse else np.hstack(both), offsets))


def top_instances(w: np.ndarray, each: int, most: int, block: Block) -> Block:
    """Of dense bags, the `each` highest instances for every column of `w`, thinned to `most`."""
    bags, x = block.x, block.x.instances
    kept = np.zeros(len(x), bool)
    for start, stop in pairwise(bags.offsets):
        kept[start + _highest(x[start:stop] @ w.astype(x.dtype), each)] = True
    sizes = np.add.reduceat(kept, bags.offsets[:-1], dtype=np.int64)
    return block.with_x(thinned(Bags(x[kept], offsets_of(sizes)), most))


def first_guess(data: Dataset, gather: Gather, labels: np.ndarray, folds: Folds, fits: int) -> np.ndarray:
    """A direction for each column of `loss_sums`, from dense bags, in a few scans.

    The loss has many local minima, since a fit can explain a positive bag by any of its instances. So ridge
    regression is fitted to the bags' means, and then again and again to the means of their suspects. Each
    bag's suspects are chosen by the fit without that bag, so that an instance cannot vote for itself.
    """
    sample = gather(data.map(lambda block: block.with_x(block.x.means(block.x.instances))), data.width)
    y, weights = _targets(sample, sample.signs, folds, labels, fits)
    by_key, means = np.argsort(sample.keys), np.broadcast_to(sample.x[:, None], (*y.shape, data.width))
    for done in range(_GUESSES):
        directions, by_bag = np.empty((data.width, y.shape[1])), np.empty(means.shape, np.float32)
        for column in range(y.shape[1]):
            directions[:, column], by_bag[:, column] = _ridge(
                means[:, column], y[:, column] > 0, weights[:, column]
            )
        if done < _GUESSES - 1:
            of_suspects = partial(_suspects_means, sample.keys[by_key], by_bag[by_key])
            means = gather(data.map(of_suspects), by_bag[0].size / 2).x.reshape(means.shape)
    return directions


def _ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and for each row those of the fit without it."""
    shares, roots = weights / max(weights.sum(), 1e-300), np.sqrt(weights, dtype=np.float32)
    x, y = (x - shares @ x).astype(np.float32) * roots[:, None], (y - shares @ y).astype(np.float32) * roots
    is_wide = x.shape[1] > len(x)  # then the same follows from the smaller matrix
    gram = x @ x.T if is_wide else x.T @ x
    gram[np.diag_indices_from(gram)] += _RIDGE * np.trace(gram) / len(x) + 1e-12
    inverse = linalg.cho_solve(linalg.cho_factor(gram), np.eye(len(gram), dtype=np.float32))
    pulls = inverse @ x if is_wide else x @ inverse
    w = y @ pulls
    return w, w - pulls * ((y - x @ w) / (1 - np.einsum("ij,ij->i", pulls, x)))[:, None]


def _suspects_means(keys: np.ndarray, by_bag: np.ndarray, block: Block) -> Block:
    means = np.empty((len(block), *by_bag.shape[1:]), np.float32)
    for bag, row in enumerate(np.searchsorted(keys, block.keys)):
        x = block.x[bag : bag + 1].instances
        means[bag] = x[_highest(x @ by_bag[row].T, SUSPECTS)].mean(axis=0)
    return block.with_x(means.reshape(len(block), -1))


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Suspects × columns: their positions."""
    return np.argpartition(scores, -min(count, len(scores)), axis=0)[-count:]


def _targets(
    bags: Block | Sample, y: np.ndarray, folds: Folds, labels: np.ndarray, fits: int
) -> tuple[np.ndarray, np.ndarray]:
    """Bags × columns: the label as ±1, and the entry's weight. The last fit leaves no bag out."""
    y, trains = np.tile(y[:, labels], fits), np.ones((len(bags), fits), bool)
    if fits > 1:
        trains[:, :-1] = folds.masks(bags, fits - 1)[0]
    return y, bags.weights[:, None] * ((y != 0) & np.repeat(trains, len(labels), axis=1))


def loss_sums(point: np.ndarray, labels: np.ndarray, folds: Folds, block: Block) -> tuple[np.ndarray, ...]:
    """The summed loss of a working set, and its gradient. The last row of `point` holds the intercepts.

    The columns are `labels` once for each fit. The last fit sees all bags, and each other leaves a fold out.
    Whole bags, which lack the working set's last feature, will do too.
    """
    fits = point.shape[1] // len(labels)
    y, weights = _targets(block, block.y, folds, labels, fits)
    w = np.vstack([point[:-1], np.ones(point.shape[1])], dtype=block.x.instances.dtype)[: block.x.width]
    loss, gradient = np.zeros(y.shape[1]), np.zeros(point.shape)
    for rows in slices_within(
        block.x.sizes, np.inf if block.x.is_sparse else max(_VALUES_IN_CACHE // len(w), 1024)
    ):
        bags = block.x[rows]
        logits, shares = soft_maximum(bags, bags.instances @ w)
        logits, truth = logits + point[-1], y[rows]
        loss += np.einsum("ij,ij->j", weights[rows], LOG_LOSS.values(logits, truth))
        errors = weights[rows] * LOG_LOSS.derivatives(logits, truth)[0]
        shares *= np.repeat(errors.astype(w.dtype), bags.sizes, axis=0)
        gradient[:-1] += (shares.T @ bags.instances).T[: len(point) - 1]
        gradient[-1] += errors.sum(axis=0)
    return loss, gradient
