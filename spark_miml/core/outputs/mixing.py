"""Weighs the views by their held-out scores, and drops those that earn nothing.

The weights are those of a regression from the views' scores to the targets, by the objective's loss and kept
non-negative (stacking). For labels, least squares would favour a view whose scores are bounded, however it
ranks the labels.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from spark_miml.core.data.hashing import generator
from spark_miml.core.data.sampling import Sample
from spark_miml.core.numerics.losses import LOG_LOSS, Loss, non_negative_fit
from spark_miml.core.validation.folds import CLEAR_GAIN, Folds

# The share of the loss that may be given up because it cannot be told from noise. Few bags, or a few huge
# targets, could hide far more.
MOST_UNSEEN = 0.02
_FOLDS = 5
_MOST_ENTRIES = 40_000  # far more than a few weights need
_PENALTY = 1e-6  # keeps the weights finite where the scores separate the labels


class Mixer:
    def __init__(
        self, held_out: Mapping[str, np.ndarray], sample: Sample, folds: Folds, loss: Loss = LOG_LOSS
    ) -> None:
        # Of many entries, a random share of each sign is taken, and counts for all.
        signs = [
            np.flatnonzero(mask)
            for mask in (sample.positives > 0, (sample.positives == 0) & (sample.known > 0))
        ]
        steps = [1 + 2 * len(entries) // _MOST_ENTRIES for entries in signs]
        taken = [
            generator(0).permutation(entries)[::step] if step > 1 else entries
            for entries, step in zip(signs, steps, strict=True)
        ]
        entries = np.concatenate(taken)
        self._sample, self._folds, self._rows = sample, folds, entries // sample.known.shape[1]
        self._scores = {name: scores.ravel()[entries] for name, scores in held_out.items()}
        self._loss, self._targets = loss, sample.targets.ravel()[entries]
        self._known = sample.known.ravel()[entries] * np.repeat(steps, list(map(len, taken)))
        self._solve = cache(self._regression)

    def _regression(self, *names: str) -> tuple[np.ndarray, np.ndarray]:
        """The views' weights, and each row's summed loss."""
        x = np.array([*(self._scores[name] for name in names), np.ones(len(self._targets))])
        w, losses = non_negative_fit(
            self._loss, x, self._targets, self._known / self._known.sum(), _PENALTY, free=1
        )
        return w[:-1], np.bincount(self._rows, self._known * losses, len(self._sample))

    def weights(self) -> dict[str, float]:
        """They sum to 1, so that a lone view stays as it is. If none tells anything, they are equal."""
        weights = self._solve(*self._scores)[0] if len(self._scores) > 1 else np.ones(1)
        weights = weights + (not weights.any())
        return dict(zip(self._scores, (weights / weights.sum()).tolist(), strict=True))

    def losses(self) -> np.ndarray:
        """Each row's, under the mix of all views."""
        return self._solve(*self._scores)[1]

    def _gain(self, names: Sequence[str], over: Sequence[str]) -> float:
        """In standard errors: by how much the mix of `names` has a lower loss than that of `over`."""
        return self._folds.standard_errors(self._sample, self._solve(*over)[1] - self._solve(*names)[1])

    def _is_unseen(self, names: Sequence[str], without: Sequence[str], standard_errors: float) -> bool:
        # By chance alone, one more weight can take about 4 / n off the loss of the n rows it is fitted to.
        most = MOST_UNSEEN + 4 / len(self._sample)
        is_small = self._solve(*without)[1].sum() <= (1 + most) * self._solve(*names)[1].sum()
        return bool(is_small and self._gain(names, without) < standard_errors)

    def promising(self, costs: Mapping[str, float], in_turn: bool, must_add: bool = False) -> list[str]:
        """Of the views that have `costs`, those that add to the mix of the others, or are not clearly worse.

        With `in_turn`, each that does so joins the others: the cheapest first, and of equal cost the best.
        With `must_add`, only a clear addition will do.
        """
        rivals, chosen = [name for name in self._scores if name not in costs], list[str]()
        for name in sorted(
            costs, key=lambda name: (costs[name], self._solve(*rivals, name)[1].sum().round(4))
        ):
            mix = [*rivals, *chosen] if in_turn else rivals
            adds = self._gain([*mix, name], mix)
            if adds > 2 or (not must_add and (adds > 1 or self._gain([name], mix) > -CLEAR_GAIN)):
                chosen.append(name)
        return chosen

    def worth_keeping(
        self, dearest_first: Sequence[str], cost: Callable[[Sequence[str]], float] = lambda _: 0
    ) -> list[str]:
        """Drops each view in turn unless the mix is then worse by more than its standard error.

        One that more than doubles the `cost` of the mix must gain two.
        """
        kept = list(self._scores)
        for name in dearest_first:
            rest = [other for other in kept if other != name]
            if rest and self._is_unseen(kept, rest, 2 if cost(kept) > 2 * cost(rest) else 1):
                kept = rest
        return kept


def mixed(held_out: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    return np.sum([weight * held_out[name] for name, weight in weights.items()], axis=0)


def cross_mixed(held_out: Mapping[str, np.ndarray], sample: Sample, folds: Folds, loss: Loss) -> np.ndarray:
    """Each row's scores under weights that were chosen without it, so that the choice flatters no figure."""
    scores = np.mean(list(held_out.values()), axis=0)
    for fitted, tried in folds.split(sample, _FOLDS):
        mixer = Mixer(
            {name: values[fitted] for name, values in held_out.items()}, sample[fitted], folds, loss
        )
        scores[tried] = mixed(held_out, mixer.weights())[tried]
    return scores
