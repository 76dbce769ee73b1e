"""What the three baselines have in common: how training begins, and what it returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.survey import Survey
from spark_miml.core.medoids.embedding import choose_scaler, ridge_trial
from spark_miml.core.views.scaling import Moments, Scaler

ALTERNATIVE = "MIMLGlocal (method glocal) has no such limit."


@dataclass(frozen=True)
class BaselineSummary:
    """The names are those of the Spark params, since this is `model.summary`."""

    numRows: int
    numLabelledRows: int
    numSkipped: int
    scaling: str
    scalingScores: dict[str, float]  # leave-one-out error by candidate; empty if the scaling was given
    gamma: float
    numSupportVectors: int
    seconds: dict[str, float]  # by phase
    numMedoids: int | None = None  # MIMLSVM
    sampleSize: int | None = None
    steps: list[float] = field(default_factory=list)  # MIMLBoost: the weight c of each round
    stopReason: str | None = None  # "maxIter", "separated", "noGain" or "constantLabels"

    def __str__(self) -> str:
        facts = {
            "rows": f"{self.numRows:,} ({self.numLabelledRows:,} labelled, {self.numSkipped:,} skipped)",
            "scaling": self.scaling + (" (chosen)" if self.scalingScores else ""),
            "medoids": self.numMedoids and f"{self.numMedoids:,}, from a sample of {self.sampleSize:,}",
            "gamma": f"{self.gamma:.3g}",
            "support vectors": f"{self.numSupportVectors:,}",
            "rounds": self.stopReason and f"{len(self.steps)}, stopped: {self.stopReason}",
            "seconds": ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in self.seconds.items()),
        }
        return "\n".join(f"{name}: {text}" for name, text in facts.items() if text)


def learn_scaler(
    data: Dataset, survey: Survey, sample: Sample, scaling: str, distance: str = "average"
) -> tuple[Scaler, dict[str, float]]:
    """`choose_scaler` on the sample's moments.

    The survey's moments depend on the order of summation in their last digit, and an SVM solver that stops
    at a tolerance, let alone boosting, can turn that into a visibly different model.
    """
    assert survey.moments
    moments = Moments.of(sample.x.instances, covariance=survey.moments.scatter.ndim == 2)
    trial = ridge_trial(sample, distance)
    return choose_scaler(data.workers, scaling, replace(survey, moments=moments), trial)


@dataclass(frozen=True)
class Baseline:
    """A trained baseline. Its `scorer` scores the labels that varied in training."""

    scorer_class: ClassVar[Any]

    labels: list[Any]
    min_labels: int  # the default
    constants: np.ndarray  # by label: +1 if it always applied, -1 if it never did, else 0
    scorer: Any
    summary: BaselineSummary

    @classmethod
    def of(cls, data: Dataset, survey: Survey, scorer: Any, **chosen: Any) -> Self:
        constants = np.where(survey.positives > 0, 1, -1)
        constants[survey.varying] = 0
        summary = BaselineSummary(
            survey.count,
            survey.labelled,
            data.skipped,
            scorer.scaler.scaling,
            gamma=scorer.support.gamma,
            numSupportVectors=len(scorer.support.bags),
            seconds=dict(data.workers.seconds),
            **chosen,
        )
        return cls(list(data.labels), survey.min_labels, constants, scorer, summary)

    def scores(self, bags: Bags) -> np.ndarray:
        """Bags × labels. The scores have no bound, so a constant label is put beyond the bag's others."""
        learned = self.scorer(bags)
        scores = self.constants * (1 + np.abs(learned).max(axis=1, initial=0, keepdims=True))
        scores[:, self.constants == 0] = learned
        return scores

    def to_state(self) -> dict[str, Any]:
        plain = {"labels": self.labels, "minLabels": self.min_labels, "constants": self.constants}
        return plain | {"scorer": self.scorer.to_state(), "summary": asdict(self.summary)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        scorer, summary = cls.scorer_class.from_state(state["scorer"]), BaselineSummary(**state["summary"])
        return cls(state["labels"], state["minLabels"], state["constants"], scorer, summary)
