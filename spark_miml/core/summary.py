"""What training chose and how it went."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spark_miml.core.outputs.completion import LabelCorrelations
from spark_miml.core.state import saved
from spark_miml.core.validation.figures import Figure

_PRINTED_COLUMNS = 100


def _counted(descriptions: list[str]) -> str:
    kinds = Counter(text.partition(",")[0] for text in descriptions)
    return ", ".join(f"{count:,} × {kind}" for kind, count in kinds.items())


@saved("summary")
@dataclass(frozen=True)
class Summary:
    """This is `model.summary`, so the names are Spark's. A field that a method has no use for stays empty."""

    numRows: int
    numLabelledRows: int
    numSkipped: int
    seconds: dict[str, float]  # by phase
    kernels: list[str] = field(default_factory=list)  # the distance kernels that ran
    scaling: str | None = None
    scalingScores: dict[str, float] = field(default_factory=dict)  # leave-one-out error by candidate
    numMedoids: int | None = None
    sampleSize: int | None = None
    stopReason: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # of an event table: how each was taken

    # The mix of views
    viewWeights: dict[str, float] = field(default_factory=dict)  # 0 for a view that was tried and dropped
    heldOutMetrics: dict[str, float] = field(
        default_factory=dict
    )  # on the labelled sample; the default first
    heldOutIntervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # 95%
    baselineMetrics: dict[str, float] = field(default_factory=dict)  # of guessing by the labels' frequencies
    heldOutSince: str | None = None  # where the figures are for later cases: the first cut-off among those
    scoringCost: float | None = None  # about how many multiply-adds a usual bag takes
    numStoredBags: int | None = None  # the medoids and landmarks that are training bags
    numSubjects: int | None = None  # named; or else the clumps, and the bags that are in none
    numClumps: int | None = None  # of several sampled bags, where no subject was named
    labelCorrelations: LabelCorrelations | None = field(default=None, repr=False)

    # The GLOCAL head with the greatest weight
    regParam: float | None = None
    regParamScores: list[Any] = field(default_factory=list)  # if chosen: (regParam, leave-one-out error)
    rank: int | None = None
    rankCapped: bool = False
    solver: str | None = None
    objectiveHistory: list[float] = field(default_factory=list)  # at the start and after each round
    groupSizes: list[int] = field(default_factory=list)
    groupNames: list[str] = field(default_factory=list)  # the values of groupCol, or the groups' numbers
    correlationFactors: Any = field(default=None, repr=False)  # the Z_m: groups × labels × rank

    # The baselines
    gamma: float | None = None
    numSupportVectors: int | None = None
    steps: list[float] = field(default_factory=list)  # MIMLBoost: the weight of each round

    def __post_init__(self) -> None:
        # JSON has no tuples.
        object.__setattr__(self, "regParamScores", list(map(tuple, self.regParamScores)))
        intervals = {name: tuple(ends) for name, ends in self.heldOutIntervals.items()}
        object.__setattr__(self, "heldOutIntervals", intervals)

    def with_figures(self, figures: dict[str, Figure]) -> Summary:
        return replace(
            self,
            heldOutMetrics={name: figure.value for name, figure in figures.items()},
            heldOutIntervals={name: figure.interval for name, figure in figures.items()},
            baselineMetrics={name: figure.guessing for name, figure in figures.items()},
        )

    @property
    def totalIterations(self) -> int:
        return max(len(self.objectiveHistory) - 1, len(self.steps))

    @property
    def labelLaplacians(self) -> np.ndarray | None:
        """Z_m Z_mᵀ: groups × labels × labels, with zeros for constant labels.

        It is a penalty on scores, so a negative entry draws two labels' scores together.
        """
        z = self.correlationFactors
        return None if z is None else z @ z.swapaxes(1, 2)

    def __str__(self) -> str:
        def listed(values: dict[str, float], digits: int) -> str:
            return ", ".join(f"{name} {value:.{digits}f}" for name, value in values.items())

        chosen = f" (chosen) by held-out error: {listed(self.scalingScores, 4)}" if self.scalingScores else ""
        rounds = f"{self.totalIterations} rounds, stopped: {self.stopReason}"
        figures = {f"held-out {name}": f"{value:.3f}" for name, value in self.heldOutMetrics.items()}
        for name, (low, high) in self.heldOutIntervals.items():
            figures[f"held-out {name}"] += (
                f" (95% interval {low:.3f} to {high:.3f}; guessing gets {self.baselineMetrics[name]:.3f})"
            )
        if self.numSubjects and not figures:
            figures["held-out figures"] = "none, since there are too few subjects or bags to hold any out"
        lines = {
            **figures,
            "judged on": self.heldOutSince
            and self.heldOutMetrics
            and f"later cases, from the cut-off {self.heldOutSince} on, by fits to earlier ones",
            "subjects": self.numSubjects
            and self.numClumps is None
            and f"{self.numSubjects:,}, each held out whole",
            "clumps": self.numClumps
            and f"{self.numClumps:,} sets of like bags were found, each held out whole",
            "rows": f"{self.numRows:,} ({self.numLabelledRows:,} labelled, {self.numSkipped:,} skipped)",
            **{f"column {name!r}": taken for name, taken in list(self.columns.items())[:_PRINTED_COLUMNS]},
            "further columns": self.columns and _counted(list(self.columns.values())[_PRINTED_COLUMNS:]),
            "scaling": self.scaling and self.scaling + chosen,
            "medoids": self.numMedoids and f"{self.numMedoids:,}, from a sample of {self.sampleSize:,}",
            "view weights": listed(self.viewWeights, 2),
            "scoring cost": self.scoringCost and f"{self.scoringCost:.2g} multiply-adds a bag",
            "training bags in the model": self.numStoredBags is not None and f"{self.numStoredBags:,}",
            "regParam": self.solver and f"{self.regParam:.3g}" + (" (chosen)" if self.regParamScores else ""),
            "rank": self.solver
            and f"{self.rank}" + (" (capped; ridge regression fits the rest)" * self.rankCapped),
            "group sizes": ", ".join(map(str, self.groupSizes)),
            "solver": self.solver and f"{self.solver}, {rounds}",
            "gamma": self.gamma and f"{self.gamma:.3g}",
            "support vectors": self.numSupportVectors and f"{self.numSupportVectors:,}",
            "rounds": not self.solver
            and self.stopReason
            and f"{len(self.steps)}, stopped: {self.stopReason}",
            "distance kernel": ", ".join(self.kernels),
            "seconds": listed(self.seconds, 1),
        }
        return "\n".join(f"{name}: {text}" for name, text in lines.items() if text)
