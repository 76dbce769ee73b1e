"""The `prototypes` view: how close a bag comes to each of some typical instances, which are means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.scaling import unit_rows
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.glocal_head import GLOCAL_PARAMS, GlocalCandidate, Variant, plan_heads, probed
from spark_miml.core.flow.run import MOST_PROTOTYPES, Run
from spark_miml.core.heads.measures import MeanKernel, median_distance
from spark_miml.core.heads.view import EXP_COST, BagShape, Distances, View, typical
from spark_miml.core.medoids.centres import centres
from spark_miml.core.medoids.search import reference_budget, reference_work
from spark_miml.core.state import saved

_FEWEST = 500
_LANDMARKS = 1500  # bags with whose profiles a bag's is compared
_SAME = 0.01  # an instance counts as the prototype itself where rate · d² is below this
_FAR = 30.0  # a rate · d² at which exp(-rate · d²) is as good as 0


@saved("profileDistances")
@dataclass(frozen=True)
class ProfileDistances:
    """The squared distances from a bag's `profile` to those of some landmark bags."""

    nearest: Distances
    rate: float
    landmarks: np.ndarray  # their profiles, in float32 to halve the saved model
    holds_bags: bool = True  # or else each landmark is a mean of several bags' profiles

    @cached_property
    def _columns(self) -> np.ndarray:
        return self.landmarks.T.astype(np.float64)

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def cost(self, bag: BagShape) -> float:
        return self.nearest.cost(bag) + 3 * EXP_COST * self.nearest.width + 2 * self.landmarks.size

    def __call__(self, bags: Bags) -> np.ndarray:
        return self.of_nearest(self.nearest(bags))

    def of_nearest(self, nearest: np.ndarray) -> np.ndarray:
        """A prototype that is one of the bag's own instances is passed over.

        Only training bags hold prototypes. Those would swamp their profiles, which new bags' would then not
        resemble. The cut is smooth, so that rounding cannot move a score.
        """
        exponents = self.rate * np.square(nearest, dtype=np.float64)
        exponents += _FAR * np.maximum(1 - exponents / _SAME, 0) ** 2
        return np.maximum(2 - 2 * (profile(exponents) @ self._columns), 0)


def profile(exponents: np.ndarray) -> np.ndarray:
    """From rate · d², exp(-rate · d²) at length 1: which prototypes a bag comes closest to."""
    # The shift changes only a row's length, and keeps a far bag's row from underflowing to zeros.
    return unit_rows(np.exp(exponents.min(axis=1, keepdims=True) - exponents))


def _attempt(run: Run) -> GlocalCandidate:
    """The bag's largest or mean exp(-γ d²/m²), or a kernel on its profile; m is the median distance."""
    scaler = run.scaling.scalers[:2][-1]  # a close second scaling adds more to the mix than the first
    count = int(np.clip(reference_budget(run.data), _FEWEST, MOST_PROTOTYPES))
    points = run.prototypes(scaler, count)
    plan_heads(run, len(points))
    unit = median_distance(points) ** 2
    nearest, mean = Distances(points, "min", holds_bags=False), View(scaler, MeanKernel(points, 6 / unit))
    sample = run.measured(View(scaler, nearest), len(points))

    return GlocalCandidate(
        run,
        *(Variant(View(scaler, nearest, gamma / unit, power=2), sample) for gamma in (2, 6)),
        Variant(mean, run.measured(mean, len(points))),
        *(_by_profile(run, View(scaler, nearest), sample, gamma / unit, _LANDMARKS) for gamma in (3, 6)),
    )


def _by_profile(run: Run, nearest: View, sample: Sample, rate: float, count: int) -> Variant:
    """`sample.x` has the distances to the prototypes, and `count` bags serve as landmarks."""
    assert isinstance(nearest.measure, Distances)
    landmarks, own = profile(rate * np.square(sample.x[:count], dtype=np.float64)), sample.keys[:count]
    if run.hides_rows:
        landmarks, own = unit_rows(centres(landmarks, count)), own[:0]
    measure = ProfileDistances(nearest.measure, rate, landmarks.astype(np.float32), not run.hides_rows)
    measured = sample.with_x(measure.of_nearest(sample.x))

    def halve() -> Variant:
        """Its cost lies in the prototypes and in the landmarks, so both are halved."""
        half = measure.nearest.among(np.arange(-(-measure.nearest.width // 2)))
        fewer = sample.with_x(sample.x[:, : half.width])
        return _by_profile(run, replace(nearest, measure=half), fewer, rate, min(count, len(sample)) // 2)

    return Variant(View(nearest.scaler, measure, 1 / typical(measured.x)), measured, own, halve)


def _probe(run: Run) -> np.ndarray:
    scaler, sample = run.scaler, run.trial_sample
    points = run.prototypes(scaler, _FEWEST)
    view = View(scaler, Distances(points, "min"), 2 / median_distance(points) ** 2, power=2)
    return probed(run, Variant(view, sample.with_x(view.measure(scaler(sample.x)))))


PROTOTYPES = ViewSpec(
    _attempt,
    cost=lambda run: 2 * reference_work(run.data, MOST_PROTOTYPES),
    probe=_probe,
    params=GLOCAL_PARAMS,
)
