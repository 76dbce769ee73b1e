"""Losses. A learner gives *margins*, such as logits, and asks the loss what they cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import expit, logit

_NEWTON_STEPS = 100  # at most; ten are usual
_NO_GAIN = 1e-12  # a step that promises less is the last


class Loss(Protocol):
    link: ClassVar[str]  # a key of INVERSE_LINKS

    @property
    def line(self) -> tuple[float, float]:
        """A margin's score is the first of these, plus the second times its inverse link."""

    def values(self, margins: np.ndarray, targets: np.ndarray) -> np.ndarray: ...

    def derivatives(self, margins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the second, by the margins."""

    def margins(self, means: np.ndarray) -> np.ndarray:
        """The link: the best margins for targets with these means."""


class LogLoss:
    """Margins are logits. A target is +1 or -1, or a mean of such."""

    link: ClassVar[str] = "logit"
    line = 0.0, 1.0

    def values(self, margins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins))) - (1 + targets) / 2 * margins

    def derivatives(self, margins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = expit(margins)
        return p - (1 + targets) / 2, p * (1 - p)

    def margins(self, means: np.ndarray) -> np.ndarray:
        return logit(np.clip((1 + means) / 2, 1e-6, 1 - 1e-6))


class SquaredError:
    """Half of it. Margins are predictions."""

    link: ClassVar[str] = "identity"
    line = 0.0, 1.0

    def values(self, margins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (margins - targets) ** 2 / 2

    def derivatives(self, margins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return margins - targets, np.ones(margins.shape)

    def margins(self, means: np.ndarray) -> np.ndarray:
        return means


@dataclass(frozen=True)
class Tweedie:
    """For an amount whose variance grows as its mean to the power 1.5. A margin is the log of a prediction.

    Targets come standardised, and count as multiples of their mean.
    """

    spread: float  # the amount's standard deviation over its mean

    link: ClassVar[str] = "log"

    @property
    def line(self) -> tuple[float, float]:
        return -1 / self.spread, 1 / self.spread

    def _terms(self, margins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        roots = np.exp(margins / 2)
        return roots, np.maximum(1 + self.spread * targets, 0) / roots

    def values(self, margins: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 2 * np.add(*self._terms(margins, targets))

    def derivatives(self, margins: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rising, falling = self._terms(margins, targets)
        return rising - falling, (rising + falling) / 2

    def margins(self, means: np.ndarray) -> np.ndarray:
        return np.log(1 + self.spread * means)


LOG_LOSS, SQUARED_ERROR = LogLoss(), SquaredError()


def score_of_logit(logits: np.ndarray) -> np.ndarray:
    """So ±1 stands for 98% and 2%.

    Mixing and calibration are logistic regressions, which need a score that is linear in the logit: from
    2p - 1 they could not tell a rare label's low probabilities apart.
    """
    return logits / 4


# From margins to scores. Their names are part of the model format.
INVERSE_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logit": score_of_logit,
    "identity": np.positive,
    "log": np.exp,
}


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
    negative. This is Newton's method, each of whose steps is a bounded least-squares problem.
    """

    def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
        losses = loss.values(offset + w @ x, targets)
        return shares @ losses + penalty / 2 * w @ w, losses

    w, lowest = np.zeros(len(x)), np.where(np.arange(len(x)) < len(x) - free, 0, -np.inf)
    value, losses = objective(w)
    for _ in range(_NEWTON_STEPS):
        first, second = loss.derivatives(offset + w @ x, targets)
        gradient, hessian = x @ (shares * first) + penalty * w, (x * (shares * second)) @ x.T
        # A little more than the penalty, so that equal features leave it invertible.
        hessian += np.diag(penalty + 1e-12 * (1 + np.diag(hessian)))
        root = np.linalg.cholesky(hessian)
        step = lsq_linear(root.T, -np.linalg.solve(root, gradient), (lowest - w, np.inf), "bvls", 1e-14).x
        is_last = -gradient @ step < _NO_GAIN
        while (found := objective(w + step))[0] > value and -gradient @ step >= _NO_GAIN:
            step /= 2
        w, (value, losses) = np.maximum(w + step, lowest), found
        if is_last:
            break
    return w, losses
