"""Decides which bags are held out together, and when a held-out gain is more than noise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.hashing import mix, priorities
from spark_miml.core.data.sampling import Sample, look_up

CLEAR_GAIN = 3.0  # in standard errors


@dataclass(frozen=True)
class Folds:
    """Gives every bag a *unit*: a whole number that it shares with the bags that must be held out with it.

    A unit is a subject that the user named, or else a clump, or else a bag with its copies. Of k folds, a
    bag's is its unit modulo k. The sample's units are numbered in the order of their rarest labels, so each
    fold gets its share of every label. Other units get a hash. A unit depends on a bag's contents and never
    on its position, so workers and the driver agree on it.
    """

    seed: int
    by_key: tuple[np.ndarray, np.ndarray]  # the sampled bags' keys, ascending, and their units
    by_subject: tuple[np.ndarray, np.ndarray] | None  # the same for named subjects
    can_judge: bool  # whether some label has two units with it and two without, so that one can be held out

    is_partition = True  # each bag is judged in one fold, and trains in all the others

    @property
    def facts(self) -> dict[str, Any]:
        """Fields of the summary."""
        return {}

    @staticmethod
    def of(sample: Sample, seed: int, clumps: np.ndarray | None = None) -> Folds:
        """`clumps`, a number for each row, take the place of the sample's subjects."""
        named = clumps is None and sample.subjects.any()
        names = np.where(sample.subjects > 0, sample.subjects, sample.keys) if clumps is None else clumps
        _, first, members = np.unique(names, return_index=True, return_inverse=True)
        adder = sparse.csr_array((np.ones(len(sample)), (members, np.arange(len(sample)))))
        applies, lacks = adder @ sample.positives > 0, adder @ sample.negatives > 0
        rarity = np.argsort(np.argsort(applies.sum(axis=0), kind="stable"))
        rarest = np.where(applies, rarity, len(rarity)).min(axis=1, initial=len(rarity))
        # Units are dealt in the order of their first bags, so that renaming the subjects changes nothing.
        units = np.argsort(np.lexsort((first, rarest)))[members]

        def table(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            distinct, rows = np.unique(keys[keys > 0], return_index=True)
            return distinct, units[keys > 0][rows]

        can_judge = bool((np.minimum(applies.sum(axis=0), lacks.sum(axis=0)) > 1).any())
        return Folds(seed, table(sample.keys), table(sample.subjects) if named else None, can_judge)

    def units(self, bags: Block | Sample) -> np.ndarray:
        names = bags.keys
        if self.by_subject and bags.subjects is not None:
            names = np.where(bags.subjects > 0, bags.subjects, names)
        units = (mix(priorities(names, self.seed)) >> np.uint64(1)).astype(np.int64)
        if self.by_subject:
            units = look_up(*self.by_subject, names, units)
        return look_up(*self.by_key, bags.keys, units)

    def numbers(self, bags: Block | Sample, count: int) -> np.ndarray:
        """Each bag's fold, from 0 to `count` - 1."""
        return self.units(bags) % count

    def masks(self, bags: Block | Sample, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Bags × `count` folds: which bags train, and which are judged. A bag is judged in one fold at most.

        Another way of splitting overrides this, and is listed in SPLITTERS.
        """
        judged = self.numbers(bags, count)[:, None] == np.arange(count)
        return ~judged, judged

    def judged(self, bags: Block | Sample) -> np.ndarray:
        """Which bags get held-out scores that count."""
        return self.masks(bags, 1)[1][:, 0]

    def judged_only(self, sample: Sample) -> Sample:
        """With the other bags' targets unknown."""
        judged = self.judged(sample)[:, None]
        return replace(
            sample, **{name: getattr(sample, name) * judged for name in ("positives", "negatives", "known")}
        )

    def split(self, sample: Sample, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each fold that is neither empty nor the whole sample: the rows outside it, and those in it.

        This is for choices among scores that are held out already. Heads are fitted by `masks`.
        """
        numbers = self.numbers(sample, count)
        for fold in np.unique(numbers) if np.ptp(numbers) else ():
            yield np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)

    def intercept_shifts(self, sample: Sample, count: int) -> np.ndarray:
        """Rows × labels: how the logit of the label's frequency moves when the row's fold is held out.

        It moves away from the fold's own labels, so held-out logits rank too badly unless it is subtracted.
        """

        def log_odds(part: Sample) -> np.ndarray:
            half = sample.weights.min() / 2
            return np.log((part.positives.sum(axis=0) + half) / (part.negatives.sum(axis=0) + half))

        shifts, labels = np.zeros(sample.known.shape), sample.with_x(sample.keys)
        trains, judged = self.masks(sample, count)
        for fold in np.flatnonzero(trains.any(axis=0)):
            shifts[judged[:, fold]] = log_odds(labels[trains[:, fold]]) - log_odds(
                labels[np.flatnonzero(trains.any(axis=1))]
            )
        return shifts

    def standard_errors(self, sample: Sample, gains: np.ndarray) -> float:
        """By how many standard errors the sum of the rows' gains is above 0. A unit is one observation."""
        totals = np.bincount(np.unique(self.units(sample), return_inverse=True)[1], gains)
        spread = totals.std(ddof=1) * np.sqrt(len(totals)) if len(totals) > 1 else np.inf
        return float(totals.sum() / (spread + 1e-9 * min(sample.weights.mean(), 1)))

    def is_clear_gain(self, sample: Sample, gains: np.ndarray) -> bool:
        return self.standard_errors(sample, gains) > CLEAR_GAIN
