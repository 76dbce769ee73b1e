"""Held-out scores that had no part in any choice, from training anew without each fold.

Training picks the best of many scalings, views and penalties. On few bags, one of them fits even random
labels by chance, and its held-out scores then look good. Nested cross-validation shows that up.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spark_miml.core.data.dataset import Workers
from spark_miml.core.data.sampling import Sample
from spark_miml.core.flow.mixing import MixFit
from spark_miml.core.flow.preparation import prepared
from spark_miml.core.flow.run import Run
from spark_miml.core.flow.scaling import TRIAL_BAGS
from spark_miml.core.heads.view import Batch

_FOLDS = 3

FitMixes = Callable[[Run], list[MixFit]]


def checked_for_chance(run: Run, fits: list[MixFit], fit_mixes: FitMixes) -> list[MixFit]:
    """Fits that may owe their figures to chance get nested scores, if training again takes only seconds."""
    if not run.subjects.held_out or run.leaves_bags_out or len(run.labels) > TRIAL_BAGS:
        return fits
    doubted = [run.objective.may_be_chance(fit.held_out) for fit in fits]
    if not any(doubted) or not run.sample_is_whole:
        return fits
    nested = _nested_scores(run, fit_mixes)[:, run.folds.judged(run.labels)]
    return [
        replace(fit, held_out=replace(fit.held_out, for_figures=scores)) if doubt else fit
        for fit, scores, doubt in zip(fits, nested, doubted, strict=True)
    ]


def _nested_scores(run: Run, fit_mixes: FitMixes) -> np.ndarray:
    """Settings × sampled bags × labels."""
    sample, data = run.raw_sample, run.data
    trains, judged = run.folds.masks(sample, _FOLDS)
    sample = replace(sample, subjects=run.folds.units(sample).astype(np.uint64) + np.uint64(1))
    workers = Workers(run.workers.limits, run.workers.threads)
    scores = np.zeros((len(run.grid), *sample.known.shape))
    for fold in np.flatnonzero(trains.any(axis=0) & judged.any(axis=0)):
        rest = _learnable(sample[np.flatnonzero(trains[:, fold])]).labelled_dataset(workers)
        rest = replace(rest, groups=data.bags.groups, schema=data.raw.schema if data.raw else None)
        # Warnings would describe a part of the user's data.
        with warnings.catch_warnings(action="ignore"), prepared(rest, run.grid, run.objective) as part:
            mixes = [fit.mix for fit in fit_mixes(part)]
        rows = np.flatnonzero(judged[:, fold])
        batch = Batch(sample.x[rows], part.data.model_form)
        scores[:, rows] = [mix(batch) - mix.means for mix in mixes]
    return scores + run.counts.means


def _learnable(sample: Sample) -> Sample:
    """A label that none of these bags is known to lack cannot be learned from them, so it never applies."""
    learnable, weights = sample.negatives.any(axis=0), sample.weights[:, None]
    return replace(
        sample,
        positives=sample.positives * learnable,
        negatives=np.where(learnable, sample.negatives, weights),
        known=np.where(learnable, sample.known, weights),
    )
