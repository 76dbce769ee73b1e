"""What a view declares, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spark_miml.core.flow.run import Run
from spark_miml.core.heads.mix import Head
from spark_miml.core.heads.view import Costs


@dataclass(frozen=True)
class HeadFit:
    head: Head
    held_out: np.ndarray  # the sample's scores, each from a fit without that bag
    facts: dict[str, Any] = field(default_factory=dict)  # fields of the summary
    dated: HeadFit | None = (
        None  # one that reads the calendar too, for bags from the period that training saw
    )


class Candidate:
    """A view that has been tried on the sample, and has not yet cost a pass over all the data."""

    held_out: np.ndarray  # as in HeadFit
    dated: np.ndarray | None = None  # the same for its `dated` fit

    @property
    def scoring_costs(self) -> Costs:
        """What its head will cost for a usual bag."""
        raise NotImplementedError

    @property
    def halved(self) -> Candidate | None:
        """The same with half as many references, if it has enough to halve."""
        return None

    def grow(self) -> None:
        """Takes the held-out scores anew, from fits on all bags."""

    def train(self) -> list[HeadFit]:
        """The final fit, on all bags, for each setting of the grid."""
        raise NotImplementedError


@dataclass(frozen=True)
class ViewSpec:
    """An entry of VIEWS."""

    attempt: Callable[[Run], Candidate]
    cost: Callable[[Run], float]  # about how many multiply-adds the attempt takes for one bag
    suits: Callable[[Run], bool] = lambda _: True  # whether `auto` should try it on these data
    # For a costly view: held-out scores of the first sampled bags, from a small version of it.
    probe: Callable[[Run], np.ndarray] | None = None
    # Whether it reads an event table's own columns, and not their encoding as numbers.
    reads_raw: bool = False
    needs_many_bags: bool = (
        False  # whether the sample shows it at its worst, so that its candidate should `grow`
    )
    params: tuple[str, ...] = ()  # those that it uses, of the params that only some views do
