"""What a view declares, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from spark_miml.core.flow.run import Run
from spark_miml.core.heads.mix import Head
from spark_miml.core.heads.view import Costs


@dataclass(frozen=True)
class HeadFit:
    head: Head
    held_out: np.ndarray  # the sample's scores, each from a fit without that bag
    facts: dict[str, Any] = field(default_factory=dict)  # fields of the summary


class Candidate(Protocol):
    """A view that has been tried on the sample, and has not yet cost a pass over all the data."""

    @property
    def held_out(self) -> np.ndarray:
        """As in HeadFit."""

    @property
    def scoring_costs(self) -> Costs:
        """What its head will cost for a usual bag."""

    def train(self) -> list[HeadFit]:
        """The final fit, on all bags, for each setting of the grid."""


@dataclass(frozen=True)
class ViewSpec:
    """An entry of VIEWS."""

    attempt: Callable[[Run], Candidate]
    cost: Callable[[Run], float]  # about how many multiply-adds the attempt takes for one bag
    suits: Callable[[Run], bool] = lambda _: True  # whether `auto` should try it on these data
    # For a costly view: held-out scores of the first TRIAL_BAGS sampled bags, from a small version of it.
    probe: Callable[[Run], np.ndarray] | None = None
    # Whether it reads an event table's own columns, and not their encoding as numbers.
    reads_raw: bool = False
    # Whether the sample shows it at its worst. Its candidate's `train` then also improves `held_out`.
    needs_many_bags: bool = False
