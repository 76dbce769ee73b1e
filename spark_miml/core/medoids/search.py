"""Decides how many medoids the data can afford, and finds them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset, Workers, warn
from spark_miml.core.data.form import TrainingData
from spark_miml.core.data.sampling import SAMPLE_BYTES, thinned, without_labels
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.distances import Hausdorff, pair_cost, pairwise_matrix
from spark_miml.core.medoids.fasterpam import fasterpam
from spark_miml.core.medoids.refinement import refine
from spark_miml.core.params import Settings

MAX_MEDOIDS = 2000
_MIN_MEDOIDS = 50
_MAX_SAMPLE = 10_000
_MEDOID_SIZES = 16, 256  # the least and the most that an automatic medoidSize can be
_MEDOIDS_BEFORE_SIZE = 200  # medoids give up instances so that there can be this many
# Multiply-adds to compare one bag, or one instance of a large bag, with all the medoids.
_WORK_PER_BAG, _WORK_PER_INSTANCE = 2e8, 1.5e6
_REFINEMENT_WORK = 2e10  # multiply-adds up to which a further round is made


def sample_capacity(settings: Settings) -> int:
    """The most bags that `plan_medoids` may want from the survey."""
    return settings.sample_size or max(_MAX_SAMPLE, 2 * (settings.n_medoids or 0))


def reference_budget(surveyed: TrainingData) -> float:
    """How many reference instances a bag may be compared with. Time is then linear in the bag's size."""
    work = max(_WORK_PER_BAG / surveyed.survey.counts.bag_size, _WORK_PER_INSTANCE)
    return min(work / pair_cost(1, surveyed.instance_bytes / 8), SAMPLE_BYTES / surveyed.instance_bytes)


def reference_work(surveyed: TrainingData, wanted: float) -> float:
    """The multiply-adds to compare one bag with as many of `wanted` reference instances as it may."""
    pairs = surveyed.survey.counts.bag_size * min(wanted, reference_budget(surveyed))
    return pairs * pair_cost(1, surveyed.instance_bytes / 8)


def medoid_size(surveyed: TrainingData, settings: Settings) -> int:
    """The most instances that a reference bag keeps."""
    first, (least, most) = surveyed.survey.bags.first(_MEDOIDS_BEFORE_SIZE), _MEDOID_SIZES
    return settings.medoid_size or min(first.within(reference_budget(surveyed), 1, least)[1], most)


@dataclass(frozen=True)
class MedoidPlan:
    count: int
    medoid_size: int
    sample_size: int
    refined: bool  # whether the bags outside the sample have a say


def plan_medoids(
    surveyed: TrainingData, settings: Settings, wanted: int = MAX_MEDOIDS, rough: bool = False
) -> MedoidPlan:
    """Refuses what cannot fit, and warns where the cost of large bags overrides `wanted`.

    With `rough`, the medoids come from a small sample alone. So many medoids serve as features about as
    well wherever they lie, and a closer search would cost more than all the rest of training.
    """
    available, size = surveyed.survey.bags, medoid_size(surveyed, settings)
    instances = np.cumsum(np.minimum(available.sizes, size))
    count = min(settings.n_medoids or wanted, len(available), settings.sample_size or len(available))
    affordable = max(int(np.searchsorted(instances, reference_budget(surveyed), side="right")), _MIN_MEDOIDS)
    limited = []
    if not settings.n_medoids and affordable < count:
        limited.append(f"numMedoids to {affordable:,} instead of {count:,}")
        count = affordable
    if not settings.medoid_size and available.sizes.max() > size:
        limited.append(f"medoidSize to {size:,} instances")
    if limited:
        warn(
            f"Large bags limit {' and '.join(limited)}. A higher value costs time, and may be more accurate."
        )

    cost = pair_cost(instances[-1] / len(instances), surveyed.instance_bytes / 8)
    usual = min(max(10 * count, 3000), _MAX_SAMPLE, int((3000 * _WORK_PER_BAG / cost) ** 0.5))
    usual = min(usual, int(np.searchsorted(instances, SAMPLE_BYTES / surveyed.instance_bytes, side="right")))
    least = count * 3 // 2 if rough else min(2 * count, _MAX_SAMPLE)
    sampled = min(settings.sample_size or (least if rough else max(usual, least, count)), len(available))
    surveyed.bags.workers.limits.require(
        f"The distances among {sampled:,} sampled bags",
        "Lower sampleSize or numMedoids.",
        driver=5 * sampled * (sampled + count * (count < sampled)),
    )
    return MedoidPlan(count, size, sampled, refined=not rough and sampled < len(available))


def distances_among(workers: Workers, bags: Bags, distance: str) -> np.ndarray:
    """In float32, so that the order of summation cannot break a tie."""
    with workers.phase("distances", f"Computing distances among {len(bags):,} bags"):
        return pairwise_matrix(workers, partial(Hausdorff, distance=distance), bags, dtype=np.float32)


def find_medoids(
    surveyed: TrainingData, scaler: Scaler, plan: MedoidPlan, settings: Settings
) -> tuple[Bags, np.ndarray]:
    """The scaled medoids and their keys: FasterPAM on a sample, then refinement if that left bags out."""
    workers, available, counts = surveyed.bags.workers, surveyed.survey.bags, surveyed.survey.counts
    count, size = plan.count, plan.medoid_size
    sample = surveyed.fetch_bags(available.first(plan.sample_size), False, size)
    medoids, keys = scaler(sample.x), sample.keys
    if count < len(sample):
        distances = distances_among(workers, medoids, settings.distance)
        with workers.phase("medoids", f"Choosing {count:,} medoids"):
            chosen = fasterpam(distances, sample.weights, count, settings.random_state)
        medoids, keys = medoids[chosen], keys[chosen]
        del distances

    if plan.refined:
        scaled: Dataset = surveyed.bags.map(
            lambda block: without_labels(block).with_x(scaler(thinned(block.x, size)))
        )
        bags = max(counts.rows, counts.weight)
        work = bags * count * pair_cost(min(counts.bag_size, size), surveyed.instance_bytes / 8)
        rounds = int(np.clip(_REFINEMENT_WORK // work, 1, 3))
        for done in range(rounds):
            with workers.phase("refinement", f"Assigning all bags to medoids, round {done + 1} of {rounds}"):
                medoids, keys = refine(scaled, medoids, keys, settings.distance, bags / count)
    return medoids, keys
