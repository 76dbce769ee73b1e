"""The page that `evaluate --report` writes: how good one model is on one test set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spark_miml.core.validation.metrics import AREAS, CALIBRATION_BINS
from spark_miml.experiment.differences import Difference, finding
from spark_miml.experiment.report.page import calibration_points, templates
from spark_miml.experiment.results import TITLES

COLOURS = ("#2166ac", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # told apart by the colour-blind


@dataclass(frozen=True)
class Mistake:
    """A bag, and the label about which the model was the most wrong."""

    bag: str
    true: Sequence[Any]
    predicted: Sequence[Any]
    label: Any
    value: float  # its probability; its score, for a model without probabilities


@dataclass(frozen=True)
class Evaluation:
    model: str
    data: str
    bags: int
    invalid: int
    subjects: int | None  # None where no column names them
    cutoffs: list[str] | None  # the first and the last
    against: str | None  # an older model
    gaps: dict[str, Difference]  # from that model
    shown: list[str]  # the metrics that suit the task
    headline: str  # the metric of the verdict
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    guessing: dict[str, float]
    by_label: list[dict[str, Any]]
    curves: list[np.ndarray]  # for each of the model's labels, its `Curve.points`
    calibration: np.ndarray | None = None  # see `calibration_sums`
    confusion: dict[tuple[Any, Any], float] = field(default_factory=dict)  # by true and predicted class
    mistakes: Sequence[Mistake] = ()
    points: Sequence[np.ndarray] = ()  # for the first numeric targets: some true and predicted values

    @property
    def verdict(self) -> str:
        name = self.headline
        value, guess = self.metrics[name], self.guessing[name]
        if name in AREAS and all(row[name] is None for row in self.by_label):
            return (
                "No label is true in some of these bags and false in others, so they cannot judge the model."
            )
        figures = f"{TITLES[name]} is {value:.3f}"
        if name not in self.intervals:
            return f"The model's {figures}, and guessing gets {guess:.3f}. One subject gives no interval."
        low, high = self.intervals[name]
        finding = (
            "The model is better than guessing"
            if low > guess
            else "The model is worse than guessing"
            if high < guess
            else "These bags do not show that the model is better than guessing"
        )
        return (
            f"{finding}: its {figures} (95% interval {low:.3f} to {high:.3f}), and guessing gets {guess:.3f}."
        )


def evaluation_html(found: Evaluation) -> str:
    rows = sorted(found.by_label, key=lambda row: -row["support"])
    curves = {row["label"]: points for row, points in zip(found.by_label, found.curves, strict=False)}
    drawable = [row for row in rows if len(curves.get(row["label"], ()))]
    classes = [row["label"] for row in found.by_label]
    classes += [None] * any(None in pair for pair in found.confusion)
    return (
        templates()
        .get_template("evaluation.html")
        .render(
            found=found,
            comparison=found.against and finding(found.headline, found.gaps[found.headline], found.against),
            TITLES=TITLES,
            BINS=CALIBRATION_BINS,
            rows=rows,
            drawn=[
                (row, curves[row["label"]], colour) for row, colour in zip(drawable, COLOURS, strict=False)
            ],
            drawable=len(drawable),
            areas=np.histogram([row[AREAS[0]] for row in drawable], 20, (0, 1))[0].tolist(),
            calibration=None if found.calibration is None else calibration_points(*found.calibration),
            classes=classes,
            confusion=[[found.confusion.get((true, other), 0) for other in classes] for true in classes],
        )
    )
