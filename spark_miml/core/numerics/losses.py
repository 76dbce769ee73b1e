"""Losses. A learner gives *margins*, such as logits, and asks the loss what they cost."""

from typing import Any, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit


class Loss(Protocol):
    def values(self, margins: np.ndarray, targets: np.ndarray) -> np.ndarray: ...

    def derivatives(self, margins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the second, by the margins."""

    def margins(self, means: np.ndarray) -> np.ndarray:
        """The link: the best margins for targets with these means."""


class LogLoss:
    """Margins are logits. A target is +1 or -1, or a mean of such."""

    def values(self, margins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins))) - (1 + targets) / 2 * margins

    def derivatives(self, margins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = expit(margins)
        return p - (1 + targets) / 2, p * (1 - p)

    def margins(self, means: np.ndarray) -> np.ndarray:
        return logit(np.clip((1 + means) / 2, 1e-6, 1 - 1e-6))


LOG_LOSS = LogLoss()


def non_negative_fit(
    loss: Loss,
    x: np.ndarray,
    targets: np.ndarray,
    shares: np.ndarray,
    penalty: float,
    offset: Any = 0.0,
    free: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """The w that minimises the mean loss of offset + w @ x plus penalty · ‖w‖²/2, and each entry's loss.

    `x` is a few features × entries, and `shares` weighs the entries. Only the last `free` weights may be
    negative.
    """

    def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
        margins = offset + w @ x
        value = shares @ loss.values(margins, targets) + penalty / 2 * w @ w
        return value, x @ (shares * loss.derivatives(margins, targets)[0]) + penalty * w

    bounds = [(0, None)] * (len(x) - free) + [(None, None)] * free
    options = {"ftol": 1e-15, "gtol": 1e-10}
    w = minimize(objective, np.zeros(len(x)), jac=True, bounds=bounds, options=options).x
    return w, loss.values(offset + w @ x, targets)
