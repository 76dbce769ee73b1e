"""Gives a trained mix the parts with which it explains its scores, and notices unusual bags."""

from dataclasses import replace

import numpy as np

from spark_miml.core.data.sampling import random_singles
from spark_miml.core.flow.run import Run
from spark_miml.core.model import Model
from spark_miml.core.outputs.explanation import STAND_IN_INSTANCES, instance_scorer
from spark_miml.core.outputs.novelty import Novelty, event_outlines, outlines

_FOLDS = 10


def learn_novelty(run: Run) -> Novelty:
    """It costs a pass over the sampled bags, unless the driver has all that it reads of them."""
    form = run.data.model_form
    if run.data.raw:
        outlined = run.raw_sampled.map(lambda block: block.with_x(event_outlines(form, block.x)))
        sample = run.gather(outlined, 1 if form.sparse else 2 * form.raw_width + 1)
    elif run.sample_is_whole:
        sample = run.sample.with_x(outlines(run.sample.x))
    else:
        sample = run.measured(outlines, 1 if form.sparse else 2 * form.width + 1)
    return Novelty.of(sample.x, run.folds.split(sample, _FOLDS))


def with_explainers(run: Run, model: Model, novelty: Novelty) -> Model:
    singles = run.batch(random_singles(run.raw_sample.x, STAND_IN_INSTANCES, run.settings.random_state))
    bag_size = float(np.mean(run.data.survey.labelled_bags.sizes))
    scorer = instance_scorer(model.mix, singles, run.scaler, bag_size)
    return replace(model, instance_scorer=scorer, novelty=novelty)
