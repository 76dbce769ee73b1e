"""Turns a bag into its distances to some medoids, and learns the scaling and the medoids."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset, Workers
from spark_miml.core.data.sampling import SAMPLE_BYTES, Sample, draw
from spark_miml.core.data.survey import Survey, take_survey
from spark_miml.core.distances.hausdorff import Hausdorff, pair_cost
from spark_miml.core.distances.pairwise import pairwise_matrix
from spark_miml.core.medoids.fasterpam import choose_medoids
from spark_miml.core.medoids.refinement import refine
from spark_miml.core.params import MedoidSettings
from spark_miml.core.selection.leave_out import LeaveOut
from spark_miml.core.views.scaling import SCALINGS, Scaler

MAX_MEDOIDS = 2000
MAX_SAMPLE = 10_000
_MIN_MEDOIDS = 50
_WORK_PER_BAG = 2e8  # multiply-adds to embed one bag, for automatic medoids
_TRIAL_MEDOIDS = 300  # enough to tell the scalings apart
_TRIAL_WHITEN_WIDTH = 2048
_REFINEMENT_WORK = 2e10  # multiply-adds up to which a further round is made


@dataclass(frozen=True)
class Embedding:
    scaler: Scaler
    medoids: Bags  # scaled
    distance: str

    @cached_property
    def kernel(self) -> Hausdorff:
        return Hausdorff(self.medoids, self.distance)

    def __call__(self, bags: Bags) -> np.ndarray:
        return self.kernel(self.scaler(bags))

    def __reduce__(self) -> tuple[Any, ...]:  # the kernel is as large again, and quick to rebuild
        return Embedding, (self.scaler, self.medoids, self.distance)

    def on(self, workers: Workers, bags: Bags) -> np.ndarray:
        """The same for bags on the driver, computed by the workers."""
        measure = partial(Hausdorff, distance=self.distance)
        return pairwise_matrix(workers, measure, self.scaler(bags), self.medoids)

    def of_labelled(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """A step from blocks of bags to the features of the labelled ones."""
        for block in blocks:
            for piece in block.labelled().pieces(len(self.medoids)):
                yield replace(piece, x=self(piece.x))

    def to_state(self) -> dict[str, Any]:
        medoids = {"instances": self.medoids.instances, "offsets": self.medoids.offsets}
        return {"scaler": self.scaler.to_state(), "medoids": medoids, "distance": self.distance}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Embedding:
        return Embedding(Scaler.from_state(state["scaler"]), Bags(**state["medoids"]), state["distance"])


def survey_bags(data: Dataset, settings: MedoidSettings, seed: int) -> Survey:
    """The survey that `choose_scaler` and `learn_embedding` need for these settings."""
    whiten = settings.scaling == "whiten" or (
        settings.scaling == "auto" and data.width <= _TRIAL_WHITEN_WIDTH
    )
    size = settings.sample_size or max(MAX_SAMPLE, 2 * (settings.n_medoids or 0))
    return take_survey(data, seed, size, covariance=whiten)


def plan_medoids(data: Dataset, survey: Survey, settings: MedoidSettings) -> tuple[int, int]:
    """The number of medoids and the size of their sample; refuses what cannot fit."""
    lottery, cost = survey.lottery, pair_cost(survey.bag_size, data.width)
    automatic = min(
        MAX_MEDOIDS, max(_MIN_MEDOIDS, int(_WORK_PER_BAG / cost)), lottery.affordable(SAMPLE_BYTES / 2)
    )
    count = min(settings.n_medoids or automatic, len(lottery), settings.sample_size or len(lottery))
    wanted = min(max(10 * count, 3000), MAX_SAMPLE, int((3000 * _WORK_PER_BAG / cost) ** 0.5))
    size = settings.sample_size or max(min(wanted, lottery.affordable()), min(2 * count, MAX_SAMPLE), count)
    size = min(size, len(lottery))
    data.workers.limits.require(
        f"The distances among {size:,} sampled bags", "Lower sampleSize or numMedoids.", driver=5 * size**2
    )
    return count, size


def choose_scaler(
    workers: Workers, scaling: str, survey: Survey, trial: Callable[[Scaler], float] | None
) -> tuple[Scaler, dict[str, float]]:
    """The scaler; for `auto`, the one with the lowest `trial` error, and every candidate's error."""
    moments = survey.moments
    assert moments
    if scaling != "auto":
        return Scaler.fit(scaling, moments), {}
    assert trial
    names = [name for name in SCALINGS if name != "whiten" or moments.scatter.ndim == 2]
    with workers.phase("scaling", "Choosing a scaling"):
        scalers = [Scaler.fit(name, moments) for name in names]
        errors = np.array(list(workers.map(lambda i: trial(scalers[i]), range(len(names)))))
    best = np.flatnonzero(errors <= errors.min() * (1 + 1e-6))[0]  # on a tie, the simplest
    return scalers[best], dict(zip(names, errors.tolist(), strict=True))


def ridge_trial(sample: Sample, distance: str, medoids: int = _TRIAL_MEDOIDS) -> Callable[[Scaler], float]:
    """Rates a scaler by the leave-one-out error of ridge regression on distances to a few sampled bags."""

    def trial(scaler: Scaler) -> float:
        bags = scaler(sample.x)
        features = Hausdorff(bags[: min(medoids, _TRIAL_MEDOIDS)], distance)(bags)
        return min(LeaveOut(replace(sample, x=features)).errors().values())

    return trial


@dataclass(frozen=True)
class MedoidFit:
    embedding: Embedding
    sample_size: int
    between: np.ndarray  # float32 distances among the medoids


def learn_embedding(
    data: Dataset, survey: Survey, scaler: Scaler, settings: MedoidSettings, seed: int
) -> MedoidFit:
    """k-medoids: swaps on a sample, then refinement on all bags if the sample left some out."""
    workers, measure = data.workers, partial(Hausdorff, distance=settings.distance)
    count, size = plan_medoids(data, survey, settings)
    sample = draw(data, survey.lottery.first(size), labelled=False)
    bags = scaler(sample.x)
    with workers.phase("distances", f"Computing distances among {size:,} bags"):
        distances = pairwise_matrix(workers, measure, bags, dtype=np.float32)
    with workers.phase("medoids", f"Choosing {count:,} medoids"):
        chosen = choose_medoids(distances, sample.copies, count, seed)
    medoids, between = bags[chosen], distances[np.ix_(chosen, chosen)]
    del distances

    if size < len(survey.lottery):
        scaled = data.through(lambda blocks: (replace(block, x=scaler(block.x)) for block in blocks))
        work = survey.count * count * pair_cost(survey.bag_size, data.width)
        rounds = int(np.clip(_REFINEMENT_WORK // work, 1, 3))
        for done in range(rounds):
            with workers.phase("refinement", f"Assigning all bags to medoids, round {done + 1} of {rounds}"):
                medoids = refine(scaled, medoids, settings.distance, survey.count / count)
        with workers.phase("distances", "Computing distances among the medoids"):
            between = pairwise_matrix(workers, measure, medoids, dtype=np.float32)
    return MedoidFit(Embedding(scaler, medoids, settings.distance), size, between)
