"""Yes/no labels: the log loss, calibrated probabilities, thresholds, and the completion of label sets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spark_miml.core.data.dataset import Dataset, warn
from spark_miml.core.data.sampling import Sample
from spark_miml.core.data.survey import Counts
from spark_miml.core.model import Model
from spark_miml.core.numerics.losses import LOG_LOSS, Loss
from spark_miml.core.objectives.objective import HeldOut
from spark_miml.core.outputs.calibration import alignment, calibrate, cross_calibrated
from spark_miml.core.outputs.completion import learn_completion
from spark_miml.core.outputs.decisions import f1_thresholds
from spark_miml.core.outputs.task import Task, default_metric
from spark_miml.core.params import Settings
from spark_miml.core.validation.figures import accuracy, area_under_roc, average_precision
from spark_miml.core.validation.folds import CLEAR_GAIN
from spark_miml.errors import InputError

_BEYOND_CHOICE = CLEAR_GAIN + 1  # standard errors: choosing the best adds about one
_HARMLESS = 0.03  # a standard error of the AUC up to which that is not worth training three more times


@dataclass(frozen=True)
class Labels:
    """A target is +1 where the label applies, and -1 where it does not."""

    one_class: bool = False
    infers_one_class: bool = False  # from the training labels

    loss = LOG_LOSS

    @staticmethod
    def of(one_class: bool | None) -> Labels:
        return Labels(bool(one_class), one_class is None)

    def standardised(self, bags: Dataset) -> tuple[Labels, Dataset]:
        return self, bags

    def tree_losses(self, count: int) -> list[list[Loss]]:
        return [[LOG_LOSS] * count]

    def checked(self, data: Dataset, counts: Counts) -> Labels:
        if counts.labelled_rows == 0:
            raise InputError("There is nothing to learn from: no training row has a known label.")
        hopeless = np.flatnonzero((counts.negatives == 0) & (counts.positives < counts.weight * (1 - 1e-12)))
        if len(hopeless):
            names = ", ".join(repr(data.labels[j]) for j in hopeless[:5]) + ", ..." * (len(hopeless) > 5)
            raise InputError(
                f"No row is known to lack the label {names}, so it would be predicted for every row. Mark "
                "some rows as checked and negative, treat its unknown entries as negatives, or leave the "
                "label out."
            )
        if not len(counts.varying):
            warn("No label varies among the training rows, so the model will give every bag the same labels.")
        return Labels(counts.one_label_each) if self.infers_one_class else self

    def may_be_chance(self, held_out: HeldOut) -> bool:
        sample, folds = held_out.sample, held_out.folds
        area, units = area_under_roc(held_out.for_figures, sample, folds).value, folds.units(sample)
        counts = np.array([[len(np.unique(units[y == sign])) for sign in (1, -1)] for y in sample.signs.T])
        counts = counts[counts.all(axis=1)]
        # Mann and Whitney's variance, doubled as in `figures`. One class may follow from the others.
        error = np.sqrt(2 * np.mean(np.sum(1 / counts, axis=1)) / 12 / max(len(counts) - 1, 1))
        return bool(error > _HARMLESS and 0 < area - 0.5 < _BEYOND_CHOICE * error)

    def calibrated(self, model: Model, held_out: HeldOut, counts: Counts) -> Model:
        sample, folds, scores, mix = held_out.sample, held_out.folds, held_out.scores, model.mix
        if len(model.summary.viewWeights) > 1:  # a lone view, such as the paper's, is left exactly as it is
            factors, shifts = alignment(scores, sample, counts, folds)
            scores, mix = scores * factors + shifts, replace(mix, factors=factors, shifts=shifts)
        trust = area_under_roc(held_out.for_figures, sample, folds).trust
        calibration = calibrate(scores, sample, counts, trust)
        if mix.dated and held_out.dated is not None:  # its scores are brought to where these curves fit them
            own = calibrate(
                held_out.dated, sample, counts, area_under_roc(held_out.dated, sample, folds).trust
            )
            factors, shifts = (
                own.slopes / calibration.slopes,
                (own.offsets - calibration.offsets) / calibration.slopes,
            )
            mix = replace(
                mix, dated=replace(mix.dated, mix=replace(mix.dated.mix, factors=factors, shifts=shifts))
            )
        completion = learn_completion(scores, calibration, sample, len(model.summary.groupNames), folds)
        summary = replace(model.summary, labelCorrelations=completion.correlations)
        model = replace(model, scorer=mix, summary=summary, calibration=calibration, completion=completion)
        model = replace(model, thresholds=f1_thresholds(model.task.probabilities(scores), sample))
        if counts.unknown_entries and model.min_labels and not self.one_class:
            model = replace(model, min_labels=_min_labels_by_errors(model.task, scores, sample))
        return model

    def with_figures(self, model: Model, held_out: HeldOut) -> Model:
        """The default metric, the AUC, and for one class a bag the accuracy."""
        sample, folds, scores = held_out.sample, held_out.folds, held_out.for_figures
        y, task, mix, means = sample.signs, model.task, model.mix, model.mix.means
        figures = {"areaUnderROC": area_under_roc(scores, sample, folds)}
        if task.one_class or len(task.labels) == 1 or ((y > 0).sum(axis=1) == 1).all():
            chosen, ranking = task.decide(scores * mix.factors + mix.shifts, Settings())
            top = np.where(chosen, ranking, -np.inf).argmax(axis=1)
            best = chosen & (np.arange(len(means)) == top[:, None])
            guessed = means > 0 if len(means) == 1 else np.arange(len(means)) == means.argmax()
            figures["accuracy"] = accuracy(best, guessed, sample, folds)
        ranks_labels = bool(((y > 0).any(axis=1) & (y < 0).any(axis=1)).any())
        first = default_metric(ranks_labels, task.two_classes)
        if first not in figures:
            ranked_by = cross_calibrated(scores, sample, folds) if np.any(mix.shifts) else scores
            figures = {first: average_precision(ranked_by, means, sample, folds)} | figures
        return replace(model, summary=model.summary.with_figures(figures))


def _min_labels_by_errors(task: Task, scores: np.ndarray, sample: Sample) -> int:
    """Unknown entries can hide that some bags have no label: take whichever gets fewer known ones wrong."""

    def errors(count: int) -> float:
        chosen = task.decide(scores, Settings(min_labels=count))[0]
        return round(np.where(chosen, sample.negatives, sample.positives).sum(), 8)

    return min((1, 0), key=errors)
