"""Weighs the views by their held-out scores, and drops those that earn little.

The weights are those of a logistic regression from the views' scores to the labels, kept non-negative
(stacking). Least squares would favour a view whose scores are bounded, however it ranks the labels.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from spark_miml.core.data.sampling import Sample
from spark_miml.core.selection.logistic import non_negative_logistic

_LEAST_GAIN = 0.002  # the share by which a view must lower the mix's log loss, to be worth its cost
_LEAST_LOSS = 0.25  # of the loss without any view; a gain on a lower loss counts as a gain on this one
_DOUBT = 0.001  # in each label, so that a view earns nothing by widening a gap that is already clear
_MOST_ENTRIES = 300_000  # far more than five weights need
_PENALTY = 1e-6  # keeps the weights finite where the scores separate the labels


class Mixer:
    def __init__(self, held_out: Mapping[str, np.ndarray], sample: Sample) -> None:
        entries = np.flatnonzero(sample.known)[:_MOST_ENTRIES]
        self._scores = {name: scores.ravel()[entries] for name, scores in held_out.items()}
        self._truth = 0.5 + (0.5 - _DOUBT) * sample.targets.ravel()[entries]
        self._shares = sample.known.ravel()[entries] / sample.known.ravel()[entries].sum()

    def _solve(self, names: Sequence[str]) -> tuple[np.ndarray, float]:
        """The weights and their mean log loss."""
        ones = np.ones(len(self._truth))
        # The intercept may have either sign, so it is the difference of two weights.
        x = np.array([*(self._scores[name] for name in names), ones, -ones])
        w, value = non_negative_logistic(x, self._truth, self._shares, _PENALTY)
        return w[:-2], value

    def weights(self) -> dict[str, float]:
        """They sum to 1, so that a lone view stays as it is. If none tells anything, the first gets all."""
        weights = self._solve(list(self._scores))[0] if len(self._scores) > 1 else np.ones(1)
        weights[0] += not weights.any()
        return dict(zip(self._scores, (weights / weights.sum()).tolist(), strict=True))

    def worth_keeping(self, at_least_one_of: Sequence[str]) -> list[str]:
        """Drops the view that is missed least, again and again, until the mix would be clearly worse."""

        @cache
        def loss(*names: str) -> float:
            return round(self._solve(names)[1], 8)

        kept = list(self._scores)
        while len(kept) > 1:
            rests = (
                [each for each in kept if each != name] for name in reversed(kept)
            )  # on a tie, the later goes
            rest = min(rests, key=lambda names: loss(*names))
            if loss(*rest) - loss(*kept) > _LEAST_GAIN * max(loss(*kept), _LEAST_LOSS * loss()):
                break
            kept = rest
        return kept if set(kept) & set(at_least_one_of) else [*kept, min(at_least_one_of, key=loss)]
