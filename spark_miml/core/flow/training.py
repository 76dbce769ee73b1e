"""From bags to a model, step by step. Each step has a file of its own in this folder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from spark_miml.core.data.dataset import warn
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.explainers import with_explainers
from spark_miml.core.flow.mixing import MixFit, fit_mix
from spark_miml.core.flow.pruning import pruned
from spark_miml.core.flow.race import for_each_view, held_out, race, try_view, winners
from spark_miml.core.flow.retraining import checked_for_chance
from spark_miml.core.flow.run import Run
from spark_miml.core.model import Model


def train(run: Run, views: Mapping[str, ViewSpec], automatic: bool, explained: bool = True) -> list[Model]:
    """A model for each setting of the run's grid. preparation.py has encoded and surveyed the bags.

    If `automatic`, training chooses among the `views`; otherwise it fits them all.
    """
    fits = fit_mixes(run, views, automatic)
    if automatic:
        fits = checked_for_chance(run, fits, lambda part: fit_mixes(part, views, automatic))
    models = [_finished(run, fit) for fit in fits]
    return with_explainers(run, models) if explained else models


def fit_mixes(run: Run, views: Mapping[str, ViewSpec], automatic: bool) -> list[MixFit]:
    """Tries the views on the sample, fits the winners on all bags, and weighs their scores."""
    if automatic:
        candidates = race(run, views)
    else:
        candidates = for_each_view(run, views, lambda name: try_view(run, name, views[name]))
    run.forget_shared()
    tried = held_out(candidates)
    if automatic and run.folds.can_judge:
        candidates = {name: candidates[name] for name in winners(run, candidates)}
    if (automatic or run.settings.loss_tolerance) and run.folds.can_judge:
        kept = pruned(run, candidates)
        tried = {name: scores for name, scores in tried.items() if name in kept or name not in candidates}
        candidates = kept
    # A candidate is let go as soon as it is trained, since it holds the sample's features.
    heads = for_each_view(run, candidates, lambda name: candidates.pop(name).train())
    return [
        fit_mix(run, {name: fits[at] for name, fits in heads.items()}, tried, views, settings)
        for at, settings in enumerate(run.grid)
    ]


def _finished(run: Run, fit: MixFit) -> Model:
    """The objective calibrates the mix on its held-out scores, and takes the figures from them."""
    facts = (
        fit.facts | run.folds.facts | {"numSubjects": run.subjects.count, "numClumps": run.subjects.clumps}
    )
    model = run.model(fit.mix, facts)
    schema, counts, judged = model.form.schema, run.counts, fit.held_out.sample
    is_set = not (schema and (schema.ordered or schema.event_time))  # a history is never scored in parts
    model = replace(model, groups=fit.groups, largest_bag=run.data.survey.largest_bag if is_set else None)
    if not run.folds.is_partition:  # new bags are like the judged ones, and not like all
        counts = replace(
            counts, positives=judged.positives.sum(axis=0), negatives=judged.negatives.sum(axis=0) + 1e-9
        )
    with run.workers.phase("calibration", "Calibrating the scores"):
        model = run.objective.calibrated(model, fit.held_out, counts)
    stored = min(model.stored_bags, run.counts.rows)
    summary = replace(
        model.summary,
        scoringCost=fit.mix.cost(run.shape),
        numStoredBags=stored,
        seconds=dict(run.workers.seconds),
    )
    model = replace(model, summary=summary)
    if run.subjects.held_out:
        return run.objective.with_figures(model, fit.held_out)
    if len(run.counts.varying):
        warn(
            "There are too few subjects to hold any out: no label has two with it and two without it "
            "(where none is named, distinct bags count). The accuracy on new subjects is unknown."
        )
    return model
