"""Gives a trained mix the parts with which it explains its scores, and notices unusual bags."""

from dataclasses import replace

import numpy as np

from spark_miml.core.data.sampling import random_singles
from spark_miml.core.data.scaling import Scaler
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.core.flow.run import Run
from spark_miml.core.model import Model
from spark_miml.core.outputs.contributions import Usual
from spark_miml.core.outputs.explanation import STAND_IN_INSTANCES, instance_scorer
from spark_miml.core.outputs.novelty import Novelty, event_outlines, outlines

_FOLDS = 10


def with_explainers(run: Run, models: list[Model]) -> list[Model]:
    novelty, raw = _learn_novelty(run), run.raw_sample.x
    usual = Usual.of(raw, run.data.model_form)
    singles = run.batch(random_singles(raw, STAND_IN_INSTANCES, run.settings.random_state))
    scaler = run.scaler if "scaling" in run.facts else Scaler("none")  # no view has needed one
    bag_size = float(np.mean(run.data.survey.labelled_bags.sizes))
    scorers = (instance_scorer(model.mix, singles, scaler, bag_size) for model in models)
    return [
        replace(model, instance_scorer=scorer, novelty=novelty, usual=usual)
        for model, scorer in zip(models, scorers, strict=True)
    ]


def _learn_novelty(run: Run) -> Novelty:
    """It costs a pass over the sampled bags, unless the driver has all that it reads of them."""
    form = run.data.model_form
    if run.data.raw:
        count = min(len(run.chosen), 2 * SAMPLED_BAGS)
        bags = run.chosen.first(count).without_factors().select(run.raw_sampled)
        outlined = bags.map(lambda block: block.with_x(event_outlines(form, block.x)))
        sample = run.gather(outlined, 3 if form.sparse else 2 * form.raw_width + 3)
    elif run.sample_is_whole:
        sample = run.sample.with_x(outlines(run.sample.x))
    else:
        sample = run.measured(outlines, 3 if form.sparse else 2 * form.width + 3)
    return Novelty.of(sample.x, run.folds.split(sample, _FOLDS))
