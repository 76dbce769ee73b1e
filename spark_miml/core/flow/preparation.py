"""The first steps of every method: encode an event table, survey the bags, and size the sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.encoder import encoded, fit_encoder
from spark_miml.core.data.form import Form, TrainingData
from spark_miml.core.data.sampling import SAMPLE_BYTES
from spark_miml.core.data.scaling import SCALINGS
from spark_miml.core.data.survey import SAMPLED_BAGS, take_survey
from spark_miml.core.distances import kernel_name
from spark_miml.core.flow.run import Run
from spark_miml.core.medoids.search import sample_capacity
from spark_miml.core.objectives.objective import Objective
from spark_miml.core.params import Settings

_FEWEST_SAMPLED = 1000  # however wide the instances are


@contextmanager
def prepared(
    bags: Dataset, grid: Sequence[Settings], objective: Objective, labelled_capacity: int = 0
) -> Iterator[Run]:
    """One pass, and one more for an event table. Whatever the run caches is released on exit.

    `labelled_capacity` is for a method that will fetch more labelled bags than the usual sample holds.
    """
    data = _surveyed(bags, grid[0], labelled_capacity)
    objective = objective.checked(bags, data.survey.counts)
    affordable = int(SAMPLE_BYTES // data.instance_bytes)
    sample_size = min(SAMPLED_BAGS, max(_FEWEST_SAMPLED, affordable))
    with ExitStack() as caches:
        yield Run(data, sample_size, objective, grid, caches)


def _surveyed(bags: Dataset, settings: Settings, labelled_capacity: int) -> TrainingData:
    seed, scaling = settings.random_state, SCALINGS.get(settings.scaling)
    encoder = fit_encoder(bags, bags.schema, seed) if bags.schema else None
    numbers = encoded(bags, encoder) if encoder else bags
    survey = take_survey(numbers, seed, sample_capacity(settings), labelled_capacity, kernel_name)
    if scaling:
        scaling.check_size(survey.largest)
    data = TrainingData.of(
        numbers, survey, Form.of(survey, numbers.width, not scaling or scaling.works_on_sparse)
    )
    raw = bags.map(Block.labelled) if encoder and not encoder.is_plain else None
    return replace(data, encoder=encoder, raw=raw)
