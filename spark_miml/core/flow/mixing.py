"""From trained heads to their mix, with its held-out scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spark_miml.core.data.sampling import Sample
from spark_miml.core.flow.candidates import HeadFit, ViewSpec
from spark_miml.core.flow.drift import lasting_labels
from spark_miml.core.flow.run import Run
from spark_miml.core.glocal.training import group_count
from spark_miml.core.heads.groups import Groups
from spark_miml.core.heads.mix import Dated, Mix
from spark_miml.core.objectives.objective import HeldOut
from spark_miml.core.outputs.mixing import Mixer, cross_mixed, mixed
from spark_miml.core.params import Settings


@dataclass(frozen=True)
class MixFit:
    mix: Mix
    held_out: HeldOut
    groups: Groups | None  # None where the user gave the groups, or where there is one
    facts: dict[str, Any]  # fields of the summary


def fit_mix(
    run: Run,
    fits: Mapping[str, HeadFit],
    tried: Mapping[str, np.ndarray],
    views: Mapping[str, ViewSpec],
    settings: Settings,
) -> MixFit:
    """`tried` has the held-out scores of every view that was tried, and `views` all that could have been."""
    count, folds, loss = group_count(run.labelled, run.counts, settings), run.folds, run.objective.loss
    if not run.labelled.groups and all(views[name].reads_raw for name in fits):
        count = 1  # groups are found by distances, which these views have no other use for
    sample = _in_groups(run, count)
    if folds.can_judge:
        rows = np.flatnonzero(folds.judged(sample))
        scores = {name: fit.held_out[rows] for name, fit in fits.items()}
        sample, tried = sample[rows], {name: values[rows] for name, values in tried.items()} | scores
    else:  # the training scores are all there is
        sample, batch = sample[: len(run.raw_sample)], run.batch(run.raw_sample.x)
        scores = tried = {name: fit.head.scores(batch) for name, fit in fits.items()}
    weights = Mixer(scores, sample, folds, loss).weights()
    used = {name: weight for name, weight in weights.items() if weight > 0}
    mix, dated_scores = Mix({name: fits[name].head for name in used}, used, run.counts.means), None
    held_out = [mixed(scores, used), cross_mixed(tried, sample, folds, loss)]
    if folds.can_judge and any(fit.dated for fit in fits.values()):
        dated, dated_scores = _dated_mix(run, fits, sample, rows)
        mix = replace(mix, dated=dated, lasting=lasting_labels(run, held_out[0], sample, rows))
        held_out = [np.where(mix.lasting, values, mix.means) for values in held_out]

    # Where heads report the same fact, that of the heaviest counts.
    lightest_first = sorted(fits, key=weights.__getitem__)
    facts = {key: fact for name in lightest_first for key, fact in fits[name].facts.items()}
    # The summary lists only the groups that have labelled rows, and the sample numbers them as it does.
    names = np.array([str(name) for name in run.labelled.groups or range(count)])
    listed = facts.get("groupNames") or names[np.unique(sample.groups)].tolist()
    positions = np.array([listed.index(name) if name in listed else -1 for name in names])
    sample = replace(sample, groups=positions[sample.groups])
    facts |= {"viewWeights": dict.fromkeys(views, 0.0) | weights, "groupNames": listed}
    return MixFit(
        mix,
        HeldOut(sample, folds, held_out[0], held_out[1], dated_scores),
        None if run.labelled.groups or count == 1 else run.groups(count),
        facts,
    )


def _dated_mix(
    run: Run, fits: Mapping[str, HeadFit], sample: Sample, rows: np.ndarray
) -> tuple[Dated, np.ndarray]:
    """The mix of the heads that read the calendar too, and its held-out scores."""
    assert run.data.encoder
    fits = {name: fit.dated or fit for name, fit in fits.items()}
    scores = {name: fit.held_out[rows] for name, fit in fits.items()}
    weights = Mixer(scores, sample, run.folds, run.objective.loss).weights()
    used = {name: weight for name, weight in weights.items() if weight > 0}
    mix = Mix({name: fits[name].head for name in used}, used, run.counts.means)
    return Dated(run.data.encoder.period, mix), mixed(scores, used)


def _in_groups(run: Run, count: int) -> Sample:
    """The sample's targets, with each bag's group."""
    if run.labelled.groups or count == 1:
        return run.labels
    return run.gather(run.grouped(run.sampled, count).map(lambda block: block.with_x(block.keys)), 1)
