"""The first pass of training: counts, the features in use, and which bags a sample would hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.bags import stored
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset, add_all
from spark_miml.core.data.rare import RareBags
from spark_miml.core.data.sampling import HashSample

SAMPLED_BAGS = 3000  # distinct ones, on which settings are chosen and probabilities calibrated
_COUNTED_SUBJECTS = 2**16  # exactly; more are estimated from how closely their keys lie


@dataclass(frozen=True)
class Counts:
    """Sums over all bags. All but the first three are weighted."""

    rows: int
    labelled_rows: int  # with some known label
    unknown_entries: int  # in those rows
    weight: float
    labelled_weight: float
    without_label: float  # fully labelled bags to which no label applies
    instances: float
    nonzeros: float
    positives: np.ndarray  # by target, as in a Sample
    negatives: np.ndarray
    known: np.ndarray
    squares: np.ndarray

    @property
    def varying(self) -> np.ndarray:
        """The labels that are known both to apply and not to."""
        return np.flatnonzero((self.positives > 0) & (self.negatives > 0))

    @property
    def means(self) -> np.ndarray:
        """Each target's mean over its known entries."""
        return (self.positives - self.negatives) / self.known

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.squares / self.known - self.means**2, 0))

    @property
    def one_label_each(self) -> bool:
        """Whether there are several labels, and every labelled bag is known to have exactly one."""
        complete = len(self.positives) > 1 and not self.unknown_entries and not self.without_label
        return bool(complete and np.isclose(self.positives.sum(), self.labelled_weight, rtol=1e-9, atol=0))

    @property
    def bag_size(self) -> float:
        return self.instances / self.weight


@dataclass(frozen=True)
class Survey:
    counts: Counts
    columns: np.ndarray  # the features that are not 0 everywhere, ascending
    largest: float  # the size of the value furthest from 0
    largest_bag: int  # in instances, among the labelled bags
    negative: bool  # whether any value is
    float32: bool  # whether all instances come in that type
    kernels: frozenset[str]  # the distance kernels that the workers run
    bags: HashSample
    labelled_bags: HashSample
    rare_bags: RareBags
    subjects: np.ndarray  # the lowest distinct keys of the labelled bags' subjects

    @property
    def subject_count(self) -> int:
        count = len(self.subjects)
        return count if count < _COUNTED_SUBJECTS else round((count - 1) * 2.0**64 / self.subjects[-1])

    @staticmethod
    def of(block: Block, seed: int, capacity: int, labelled_capacity: int, kernel: str) -> Survey:
        bags, y, weights, labelled = block.x, block.targets, block.weights, block.labelled()
        values = stored(bags.instances)
        nonzero, lowest = bags.instances != 0, float(values.min(initial=0))
        counts = Counts(
            len(block),
            len(labelled),
            int(np.count_nonzero(~labelled.known)),
            weights.sum(),
            labelled.weights.sum(),
            labelled.weights @ (labelled.y < 0).all(axis=1),
            weights @ bags.sizes,
            weights[bags.owners] @ nonzero.sum(axis=1),
            weights @ np.maximum(y, 0),
            weights @ np.maximum(-y, 0),
            weights @ block.known,
            weights @ (y * y),
        )
        subjects = np.zeros(0, np.uint64) if labelled.subjects is None else labelled.subjects
        return Survey(
            counts,
            np.unique(nonzero.indices) if bags.is_sparse else np.flatnonzero(nonzero.any(axis=0)),
            max(-lowest, float(values.max(initial=0))),
            int(labelled.x.sizes.max(initial=0)),
            lowest < 0,
            values.dtype == np.float32,
            frozenset([kernel]),
            HashSample.of(block, seed, capacity),
            HashSample.of(labelled, seed, labelled_capacity),
            RareBags.of(labelled, seed),
            np.unique(subjects[subjects > 0])[:_COUNTED_SUBJECTS],
        )

    def merge(self, other: Survey) -> Survey:
        return Survey(
            Counts(*add_all(tuple(vars(self.counts).values()), tuple(vars(other.counts).values()))),
            np.union1d(self.columns, other.columns),
            max(self.largest, other.largest),
            max(self.largest_bag, other.largest_bag),
            self.negative or other.negative,
            self.float32 and other.float32,
            self.kernels | other.kernels,
            self.bags.merge(other.bags),
            self.labelled_bags.merge(other.labelled_bags),
            self.rare_bags.merge(other.rare_bags),
            np.union1d(self.subjects, other.subjects)[:_COUNTED_SUBJECTS],
        )


def take_survey(
    data: Dataset,
    seed: int = 0,
    capacity: int = 0,
    labelled_capacity: int = 0,
    kernel_name: Callable[[], str] = str,
) -> Survey:
    """One pass. Samples of up to these many distinct bags, and labelled ones, can then be fetched."""
    # One more than is asked for tells whether a sample leaves bags out.
    first, second = (max(each, SAMPLED_BAGS) + 1 for each in (capacity, labelled_capacity))
    with data.workers.phase("survey", "Surveying the data"):
        return data.fold(
            lambda block: Survey.of(block, seed, first, second, kernel_name()),
            Survey.merge,
            16 * (first + second) + 8 * min(data.width, 2**20),
        )
