"""Which labelled bags the choices are made on, and which of them belong together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.form import TrainingData
from spark_miml.core.data.sampling import HashSample, Sample, fetch
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.core.validation.clumps import find_clumps, fingerprints
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.forward import forward_folds

_PAIRS_WITHIN_UNITS = 150_000  # Σ size² over the sample's units, which holding them out costs
_CLUMPED_SHARE = 0.1  # of the sample; unrelated bags are linked up to about so often

# The ways to split other than by units alone. Each gives its own Folds where it suits the sample.
SPLITTERS: list[Callable[[Folds, Sample], Folds | None]] = [forward_folds]


@dataclass(frozen=True)
class Subjects:
    count: int  # those that were named; or else the clumps, and the bags that are in none
    clumps: int | None  # of several bags, found in the sample; None where subjects were named
    held_out: bool  # false if there are too few, so that single bags are held out instead
    # Clumps are sought in the sample alone. Where it has many, any other bag may belong to one of them, and
    # so a fit that has seen other bags gives no held-out scores.
    reach_past_the_sample: bool = False


@dataclass(frozen=True)
class Selection:
    chosen: HashSample
    labels: Sample  # those bags without their instances
    leaves_bags_out: bool
    folds: Folds
    subjects: Subjects


def select(surveyed: TrainingData, count: int) -> Selection:
    """One pass. The sample has `count` bags, more for rare labels, and fewer of a subject with very many."""
    survey, data = surveyed.survey, surveyed.bags.map(Block.labelled)
    chosen, named = survey.labelled_bags.first(count), survey.subject_count
    is_partial = len(chosen) < len(survey.labelled_bags)
    if is_partial:
        chosen = survey.rare_bags.added_to(chosen)
    described = chosen.select(surveyed.raw if named and surveyed.raw else data).map(
        lambda block: block.with_x(block.keys if named else fingerprints(block.x))
    )
    mean_bytes = 0 if named else min(8 * data.width, survey.counts.bag_size * surveyed.instance_bytes)
    with data.workers.phase("sample", "Finding the bags that belong together"):
        sample = fetch(
            described, chosen.seed, len(chosen), len(chosen) * (mean_bytes + 24 * len(data.labels))
        )
        folds = Folds.of(sample, chosen.seed, None if named else find_clumps(sample.x))
    sizes = np.unique(folds.units(sample), return_counts=True)[1]
    if named:
        subjects = Subjects(named, None, folds.can_judge)
    else:
        unsampled = is_partial * (survey.counts.labelled_rows - len(sample))
        clumps = sizes[sizes > 1]
        many = bool(clumps.sum() > _CLUMPED_SHARE * len(sample))
        subjects = Subjects(len(sizes) + unsampled, len(clumps), folds.can_judge, is_partial and many)
    sample, factors = sample.with_x(sample.keys), np.ones(len(sample))
    if folds.can_judge:
        factors = _thinning(folds.units(sample), sizes, chosen.factors) if count <= SAMPLED_BAGS else factors
    else:
        folds = Folds.of(sample, chosen.seed, np.arange(len(sample)))
    folds = next(filter(None, (split(folds, sample) for split in SPLITTERS)), folds)
    return Selection(
        chosen.reweighted(factors),
        sample.reweighted(factors),
        is_partial or not factors.all(),
        folds,
        subjects,
    )


def _thinning(units: np.ndarray, sizes: np.ndarray, rarity: np.ndarray | None) -> np.ndarray:
    """A factor on each row's weight: large units keep their first rows, which then stand for the others."""
    most = max(
        size
        for size in range(1, sizes.max() + 1)
        if np.sum(np.minimum(sizes, size) ** 2) <= _PAIRS_WITHIN_UNITS
    )
    factors, common = np.ones(len(units)), True if rarity is None else rarity == 1
    for unit in np.unique(units)[sizes > most]:
        rows = np.flatnonzero((units == unit) & common)
        factors[rows[:most]], factors[rows[most:]] = max(len(rows) / most, 1), 0
    return factors
