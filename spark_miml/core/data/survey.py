"""The first pass of training: counts, moments, and which objects a sample would hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.sampling import Lottery
from spark_miml.core.views.scaling import Moments
from spark_miml.errors import InputError

LABELLED_SAMPLE = 3000  # distinct objects on which settings are chosen and probabilities calibrated


@dataclass(frozen=True)
class Survey:
    count: int
    labelled: int  # objects with some known label
    without_label: int  # fully labelled objects to which no label applies
    positives: np.ndarray  # by label
    negatives: np.ndarray
    moments: Moments | None  # of the instances; None for vectors
    lottery: Lottery
    labelled_lottery: Lottery

    def merge(self, other: Survey) -> Survey:
        return Survey(
            self.count + other.count,
            self.labelled + other.labelled,
            self.without_label + other.without_label,
            self.positives + other.positives,
            self.negatives + other.negatives,
            self.moments and other.moments and self.moments.merge(other.moments),
            self.lottery.merge(other.lottery),
            self.labelled_lottery.merge(other.labelled_lottery),
        )

    @property
    def complete(self) -> bool:
        """Whether every label is known wherever one is."""
        return bool(np.all(self.positives + self.negatives == self.labelled))

    @property
    def varying(self) -> np.ndarray:
        """The labels that are known both to apply and not to."""
        return np.flatnonzero((self.positives > 0) & (self.negatives > 0))

    @property
    def min_labels(self) -> int:
        """The default for `minLabels`: 1 if every object seems to have a label."""
        return int(self.without_label == 0 and len(self.positives) > 1)

    @property
    def bag_size(self) -> float:
        assert self.moments
        return self.moments.count / self.count


def take_survey(data: Dataset, seed: int = 0, sample_size: int = 0, covariance: bool = False) -> Survey:
    """One pass. A sample of up to `sample_size` distinct objects can then be drawn."""

    def of(block: Block) -> Survey:
        labelled = block.labelled()
        return Survey(
            len(block),
            len(labelled),
            int((labelled.y < 0).all(axis=1).sum()),
            (block.y > 0).sum(axis=0),
            (block.y < 0).sum(axis=0),
            Moments.of(block.x.instances, covariance) if isinstance(block.x, Bags) else None,
            Lottery.of(block, seed, sample_size + 1),
            Lottery.of(labelled, seed, LABELLED_SAMPLE),
        )

    scatter = 8 * data.width**2 if covariance else 0
    data.workers.limits.require(
        f"Whitening {data.width:,} features", "Choose another scaling.",
        driver=6 * scatter, worker=4 * scatter, result=scatter,
    )  # fmt: skip
    with data.workers.phase("survey", "Surveying the data"):
        return data.fold(of, Survey.merge, scatter + 16 * (sample_size + LABELLED_SAMPLE) + 32 * data.width)


def check_labels(data: Dataset, survey: Survey) -> None:
    """Refuse labels from which nothing useful could be learned."""
    if survey.labelled == 0:
        raise InputError("There is nothing to learn from: no training row has a known label.")
    hopeless = np.flatnonzero((survey.negatives == 0) & (survey.positives < survey.count))
    if len(hopeless):
        names = ", ".join(repr(data.labels[j]) for j in hopeless[:5]) + (", ..." if len(hopeless) > 5 else "")
        raise InputError(
            f"No row is known to lack the label {names}, so it would be predicted for every row. Mark some "
            "rows as checked and negative, treat its unknown entries as negatives, or leave the label out."
        )
