"""What training chose and how it went."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np


@dataclass(frozen=True)
class GlocalSummary:
    """The names are those of the Spark params, since this is `model.summary`."""

    numRows: int
    numLabelledRows: int
    numSkipped: int
    regParam: float
    regParamScores: list[tuple[float, float]]  # (regParam, leave-one-out error); empty if it was given
    rank: int
    rankCapped: bool
    solver: str
    objectiveHistory: list[float]  # at the start and after each round
    stopReason: str  # "converged", "maxIter" or "constantLabels"
    groupSizes: list[int]
    groupNames: list[str]  # the values of groupCol, or the groups' numbers
    correlationFactors: np.ndarray = field(repr=False)  # the Z_m: groups × labels × rank
    seconds: dict[str, float]  # by phase
    scaling: str | None = None
    scalingScores: dict[str, float] = field(default_factory=dict)  # leave-one-out error by candidate
    numMedoids: int | None = None
    sampleSize: int | None = None

    @property
    def totalIterations(self) -> int:
        return max(len(self.objectiveHistory) - 1, 0)

    @property
    def labelLaplacians(self) -> np.ndarray:
        """Z_m Z_mᵀ: groups × labels × labels, with zeros for constant labels.

        It is a penalty on scores, so a negative entry draws two labels' scores together.
        """
        return self.correlationFactors @ self.correlationFactors.swapaxes(1, 2)

    def __str__(self) -> str:
        lines = [f"rows: {self.numRows:,} ({self.numLabelledRows:,} labelled, {self.numSkipped:,} skipped)"]
        if self.scaling:
            errors = ", ".join(f"{name} {error:.4f}" for name, error in self.scalingScores.items())
            lines.append(
                f"scaling: {self.scaling}" + (f" (leave-one-out errors: {errors})" if errors else "")
            )
            lines.append(f"medoids: {self.numMedoids:,}, from a sample of {self.sampleSize:,}")
        lines += [
            f"regParam: {self.regParam:.3g}" + (" (chosen)" if self.regParamScores else ""),
            f"rank: {self.rank}" + (" (capped; ridge regression fits the rest)" if self.rankCapped else ""),
            f"group sizes: {', '.join(map(str, self.groupSizes))}",
            f"solver: {self.solver}, {self.totalIterations} rounds, stopped: {self.stopReason}",
            "seconds: " + ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in self.seconds.items()),
        ]
        return "\n".join(lines)

    def to_state(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> GlocalSummary:
        return GlocalSummary(**{**state, "regParamScores": list(map(tuple, state["regParamScores"]))})
