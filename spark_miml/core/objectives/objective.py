"""What the flow asks of a kind of target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.survey import Counts
from spark_miml.core.model import Model
from spark_miml.core.numerics.losses import Loss
from spark_miml.core.validation.folds import Folds


@dataclass(frozen=True)
class HeldOut:
    """The mix's scores of the judged bags, each from fits without that bag."""

    sample: Sample  # those bags' targets, weights and groups
    folds: Folds
    scores: np.ndarray
    for_figures: np.ndarray  # the same, with the mix's weights chosen without the bag too
    dated: np.ndarray | None = None  # the scores of the mix that reads the calendar, if there is one


class Objective(Protocol):
    """Owns the loss, the calibration and the figures. Everything else in training serves any targets."""

    @property
    def loss(self) -> Loss:
        """By which the views are compared and mixed."""

    @property
    def one_class(self) -> bool:
        """Whether each bag has exactly one of several labels."""

    def standardised(self, bags: Dataset) -> tuple[Self, Dataset]:
        """The bags with targets of about the size 1, and the objective that can turn those back."""

    def tree_losses(self, count: int) -> list[list[Loss]]:
        """The losses by which trees may be grown: each for all `count` targets."""

    def checked(self, data: Dataset, counts: Counts) -> Self:
        """Refuses targets from which nothing useful could be learned, and settles what they decide."""

    def may_be_chance(self, held_out: HeldOut) -> bool:
        """Whether training's many choices could have lifted random targets to these scores."""

    def calibrated(self, model: Model, held_out: HeldOut, counts: Counts) -> Model:
        """The model, with all that turns its scores into what a user sees."""

    def with_figures(self, model: Model, held_out: HeldOut) -> Model:
        """The calibrated model, with the held-out figures in its summary."""
