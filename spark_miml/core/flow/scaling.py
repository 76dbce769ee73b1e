"""Chooses how instances are scaled, by a small trial: ridge regression on the distances to a few bags."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from spark_miml.core.data.form import TrainingData
from spark_miml.core.data.sampling import Sample, thinned
from spark_miml.core.data.scaling import SCALINGS, Scaler
from spark_miml.core.heads.view import Distances, View
from spark_miml.core.params import Settings
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.leave_out import LeaveOut

TRIAL_BAGS = 600  # of the sample, on which scalings, views and their variants are first compared
_TRIAL_MEDOIDS = 200  # the reference bags in such a trial
_TRIAL_SIZE = 16  # the instances that a bag keeps in it
_FINALISTS = 3  # scalings that go on to the whole sample
_NEARLY_AS_GOOD = 0.01  # more error, as a share
_TRIAL_WIDTH = 2048  # up to which `auto` tries the scalings whose cost grows faster than the values


@dataclass(frozen=True)
class ScalingChoice:
    scalers: list[Scaler]  # the best, and then any that are nearly as good
    errors: dict[str, float] = field(default_factory=dict)  # held out, of all that were tried


def for_trials(sample: Sample) -> Sample:
    """With a few instances of each bag."""
    return sample.with_x(thinned(sample.x, _TRIAL_SIZE))


def trial_view(sample: Sample, scaler: Scaler, settings: Settings) -> View:
    """The distances to the first few bags."""
    count = min(settings.n_medoids or _TRIAL_MEDOIDS, _TRIAL_MEDOIDS)
    return View(scaler, Distances(scaler(sample.x[:count]), settings.distance))


def choose_scaling(
    data: TrainingData, fitted_on: Sample, sample: Sample, folds: Folds, settings: Settings
) -> ScalingChoice:
    """All scalings are judged on the first bags of the sample, and the best of them on all of it."""
    scalers = [SCALINGS[name].fit(fitted_on.as_dataset()) for name in _candidates(data)]
    sample, workers = for_trials(sample), data.bags.workers
    views, errors = [trial_view(sample, scaler, settings) for scaler in scalers], np.zeros(len(scalers))
    running = np.arange(len(scalers))
    with workers.phase("scaling", "Choosing a scaling"):
        for count in sorted({min(TRIAL_BAGS, len(sample)), len(sample)}):
            judged = running
            errors[judged] = list(workers.map(partial(_error, views, sample[:count], folds), judged.tolist()))
            running = np.sort(judged[np.argsort(errors[judged].round(7), kind="stable")][:_FINALISTS])
    excess = errors[judged] / max(errors[judged].min(), 1e-300) - 1
    order = np.argsort(excess.round(5), kind="stable")  # on a tie, the simplest
    return ScalingChoice(
        [scalers[judged[i]] for i in order if excess[i] <= _NEARLY_AS_GOOD],
        {scaler.scaling: float(error) for scaler, error in zip(scalers, errors, strict=True)},
    )


def _candidates(data: TrainingData) -> list[str]:
    survey, form, counts = data.survey, data.form, data.survey.counts
    like_counts = not survey.negative and counts.nonzeros < counts.instances * form.width / 2
    names = [
        name
        for name, each in SCALINGS.items()
        if (each.keeps_zeros if form.sparse else each.works_on_sparse or form.width <= _TRIAL_WIDTH)
        and each.suits(survey.largest)
        and (name != "tfidf" or like_counts)
    ]
    return names or ["standard"]


def _error(views: list[View], sample: Sample, folds: Folds, which: int) -> float:
    view = views[which]
    return LeaveOut(sample.with_x(view(sample.x)), folds, sample.keys[: view.measure.width]).lowest_error
