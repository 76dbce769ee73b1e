"""Greedy least squares (forward selection): which few columns can stand for many."""

import numpy as np

_SHORTLIST = 3  # columns that are looked at closely, for each one that a step takes
_SPENT = 1e-4  # of its variance; a column that has less left beside the chosen ones is passed over


def greedy_order(x: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    """All columns of `x`. Each of the first `count` explains about the most of `y` that the earlier leave.

    A step takes several at once, so that the work is in matrix products.
    """
    x = x - x.mean(axis=0)
    x /= np.maximum(np.linalg.norm(x, axis=0), 1e-20)
    overlaps, left = x.T @ (y - y.mean(axis=0)), np.ones(x.shape[1])
    basis, chosen = np.empty((count, len(x))), list[int]()  # its rows are orthonormal
    while len(chosen) < count and (usable := left > _SPENT).any():
        step, so_far = min(int(np.clip(len(chosen) // 4, 4, 64)), count - len(chosen)), basis[: len(chosen)]
        shortlist = np.argsort(-_gains(overlaps, left), kind="stable")[: min(_SHORTLIST * step, usable.sum())]
        rest = x[:, shortlist] - so_far.T @ (so_far @ x[:, shortlist])
        taken = _best_of(rest.T @ rest, overlaps[shortlist], step)
        new = basis[len(chosen) : len(chosen) + len(taken)] = np.linalg.qr(rest[:, taken])[0].T
        along = new @ x
        overlaps -= along.T @ (new @ y)
        left -= np.square(along).sum(axis=0)
        left[shortlist[taken]] = 0
        chosen += shortlist[taken].tolist()
    return np.append(chosen, np.setdiff1d(np.arange(x.shape[1]), chosen)).astype(np.int64)


def _gains(overlaps: np.ndarray, left: np.ndarray) -> np.ndarray:
    """In float32, so that rounding seldom decides between two columns."""
    gains = np.square(overlaps).sum(axis=1) / np.maximum(left, _SPENT)
    return np.where(left > _SPENT, gains, -1).astype(np.float32)


def _best_of(gram: np.ndarray, overlaps: np.ndarray, count: int) -> list[int]:
    """Exact forward selection among a few columns."""
    taken: list[int] = []
    while not taken or (len(taken) < count and np.diag(gram).max() > _SPENT):
        taken.append(best := int(_gains(overlaps, np.diag(gram)).argmax()))
        shares = gram[:, best] / gram[best, best]
        overlaps, gram = overlaps - np.outer(shares, overlaps[best]), gram - np.outer(shares, gram[best])
    return taken
