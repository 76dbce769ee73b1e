"""Which bags train and which test, and which training labels are hidden."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.blocks import row_slices
from spark_miml.errors import InputError
from spark_miml.experiment.plan import Protocol

UNUSED, TRAIN, TEST = 0, 1, 2
_HIDING_SEEDS = 1000  # added to a split's seed


@dataclass(frozen=True)
class Splits:
    kind: str  # "random", "folds", "time", "test" or "file"
    names: list[str]
    roles: np.ndarray  # splits × bags, int8

    @staticmethod
    def numbered(kind: str, roles: np.ndarray) -> Splits:
        return Splits(kind, [f"split{number + 1}" for number in range(len(roles))], roles.astype(np.int8))

    @staticmethod
    def of_folds(kind: str, folds: np.ndarray) -> Splits:
        """Each fold tests once. `folds` numbers them from 0; a bag with -1 is left out."""
        others = np.where(folds < 0, UNUSED, TRAIN).astype(np.int8)
        roles = [np.where(folds == fold, np.int8(TEST), others) for fold in range(folds.max() + 1)]
        return Splits.numbered(kind, np.array(roles))

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.names).encode() + self.roles.tobytes()).hexdigest()

    def cut_subjects(self, subjects: np.ndarray) -> int:
        """The most subjects that any one split has on both sides. A key of 0 stands for none."""
        sides = ((subjects[roles == TRAIN], subjects[roles == TEST]) for roles in self.roles)
        return max(int(np.count_nonzero(np.intersect1d(*side))) for side in sides)

    def go_forward(self, cutoffs: np.ndarray | None) -> bool:
        """Whether every split tests only on cut-offs that are later than all those it trains on."""
        return cutoffs is not None and all(
            cutoffs[roles == TRAIN].max() < cutoffs[roles == TEST].min() for roles in self.roles
        )

    def check(self, y: np.ndarray) -> None:
        labelled = np.asarray(y.any(axis=1))
        for name, roles in zip(self.names, self.roles, strict=True):
            for role, word in ((TRAIN, "train"), (TEST, "test")):
                if not labelled[roles == role].any():
                    raise InputError(
                        f"The split {name!r} has no labelled bag to {word} on, of {len(y):,} bags."
                    )


def make_splits(protocol: Protocol, y: np.ndarray, units: np.ndarray | None = None) -> Splits:
    """`y` is bags × labels, in file order: ±1, or 0 for unknown.

    `units` gives each bag the row of the first bag with which it must stay. By default each is alone.
    """
    count = len(y)
    firsts, members, sizes = np.unique(
        np.arange(count) if units is None else units, return_inverse=True, return_counts=True
    )
    if protocol.numFolds:
        if protocol.numFolds > len(firsts):
            noun = "bags" if len(firsts) == count else "subjects or clumps"
            raise InputError(f"numFolds is {protocol.numFolds:,}, but there are only {len(firsts):,} {noun}.")
        by_unit = _labels_by_unit(y, members, sizes)
        random = np.random.default_rng(protocol.splitSeed)
        return Splits.of_folds("folds", stratified_folds(by_unit, protocol.numFolds, random)[members])
    if len(firsts) == 1 < count:
        raise InputError("All bags belong to one subject, so none can be set aside to test on.")
    roles = np.empty((protocol.numRepeats, count), np.int8)
    for number, row in enumerate(roles):
        places = np.argsort(np.random.default_rng(protocol.splitSeed + number).permutation(count))
        order = np.argsort(places[firsts])
        trains = np.cumsum(sizes[order]) - sizes[order] < int(protocol.trainRatio * count)
        trains[-1] = False
        row[:] = np.where(trains[np.argsort(order)][members], TRAIN, TEST)
    return Splits.numbered("random", roles)


def by_time(cutoffs: np.ndarray, train_ratio: float, of_subjects: Splits | None) -> Splits:
    """Bags before one of the cut-offs train, and the rest test. There must be two different cut-offs.

    That border is the one before which the share of bags is nearest to `train_ratio`. With `of_subjects`,
    each of those splits keeps only its early training bags and its late test bags. The period of a training
    label may reach past the border, and this keeps it from telling the same subject's test label.
    """
    times, counts = np.unique(cutoffs, return_counts=True)
    border = times[1 + np.abs(np.cumsum(counts[:-1]) / len(cutoffs) - train_ratio).argmin()]
    roles = np.where(cutoffs < border, TRAIN, TEST)[None]
    return Splits.numbered("time", roles if of_subjects is None else roles * (of_subjects.roles == roles))


def _labels_by_unit(y: np.ndarray, members: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A label applies to a unit if it applies to any of its bags, and is unknown only if it is for all."""
    in_order, starts = y[np.argsort(members, kind="stable")], np.cumsum(sizes) - sizes
    highest, lowest = (extreme.reduceat(in_order, starts) for extreme in (np.maximum, np.minimum))
    return np.where(highest > 0, highest, lowest)


def held_out(train: int, test: int) -> Splits:
    return Splits.numbered("test", np.repeat([[TRAIN, TEST]], [train, test], axis=1))


def stratified_folds(y: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Each bag's fold, by iterative stratification (Sechidis, Tsoumakas and Vlahavas 2011).

    The label with the fewest bags left is dealt out first. A bag goes to the fold that has the fewest of
    that label, and of those to the smallest.
    """
    order = random.permutation(len(y))
    # "Labelled" and "unlabelled" are dealt last, like two more labels, so that every bag has one.
    labelled = y[order].any(axis=1)
    marks = np.column_stack([y[order] > 0, labelled, ~labelled])
    folds, sizes = np.full(len(y), -1), np.zeros(count, np.int64)
    held, left = np.zeros((marks.shape[1], count), np.int64), marks.sum(axis=0)
    while left.any():
        label = np.where(left > 0, left, len(y) + 1).argmin()
        for bag in np.flatnonzero(marks[:, label] & (folds < 0)):
            folds[bag] = fold = (held[label] * len(y) + sizes).argmin()
            held[:, fold] += marks[bag]
            left -= marks[bag]
            sizes[fold] += 1
    return folds[np.argsort(order)]


def hide_labels(y: np.ndarray, protocol: Protocol, split: int) -> np.ndarray:
    """`y` with each entry kept with the chance knownRatio, and the others unknown."""
    if protocol.knownRatio == 1:
        return y
    random, kept = np.random.default_rng(_HIDING_SEEDS + protocol.splitSeed + split), y.copy()
    for rows in row_slices(*y.shape):
        kept[rows] *= random.random(kept[rows].shape) < protocol.knownRatio
    return kept
