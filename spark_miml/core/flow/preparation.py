"""The first steps of every method: encode an event table, survey the bags, and size the sample."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.encoder import Encoder, encoded
from spark_miml.core.data.form import Form, TrainingData
from spark_miml.core.data.identity import Identity
from spark_miml.core.data.profile import encoder_of, take_profile
from spark_miml.core.data.sampling import SAMPLE_BYTES
from spark_miml.core.data.scaling import SCALINGS
from spark_miml.core.data.schema import BOOLEAN, NUMBER
from spark_miml.core.data.survey import SAMPLED_BAGS, take_survey
from spark_miml.core.distances import kernel_name
from spark_miml.core.flow.candidates import ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.medoids.search import sample_capacity
from spark_miml.core.objectives.objective import Objective
from spark_miml.core.params import Settings
from spark_miml.core.rules import label_text
from spark_miml.errors import InputError

_FEWEST_SAMPLED = 1000  # however wide the instances are
_FORECAST_CASES = 100_000  # in the sample, at most
_FORECAST_VALUES = 10**6  # and cases × columns, since each column gives dozens of features


@contextmanager
def prepared(
    bags: Dataset,
    grid: Sequence[Settings],
    objective: Objective,
    views: Mapping[str, ViewSpec] | None = None,
    labelled_capacity: int = 0,
) -> Iterator[Run]:
    """One pass, and one more for an event table. Whatever the run caches is released on exit.

    `views` are those that may be tried. `labelled_capacity` is for a method that will fetch more labelled
    bags than the usual sample holds.
    """
    # Only the latest of a forecast's cases are judged. So its sample is larger, if no view's cost forbids
    # that.
    is_large = (
        bags.schema and bags.schema.event_time and views and all(view.reads_raw for view in views.values())
    )
    cases = (
        int(np.clip(_FORECAST_VALUES // len(bags.schema.names), SAMPLED_BAGS, _FORECAST_CASES))
        if bags.schema and is_large
        else 0
    )
    encoder, bags = _columns(bags, grid[0].random_state)
    objective, bags = objective.standardised(bags)
    data = _surveyed(bags, encoder, grid[0], cases or labelled_capacity)
    objective = objective.checked(bags, data.survey.counts)
    affordable = min(SAMPLED_BAGS, max(_FEWEST_SAMPLED, int(SAMPLE_BYTES // data.instance_bytes)))
    with ExitStack() as caches:
        yield Run(data, cases or affordable, objective, grid, caches)


def _columns(bags: Dataset, seed: int) -> tuple[Encoder | None, Dataset]:
    """For an event table: how its columns are taken, and its bags with what that tells of their subjects."""
    if not bags.schema:
        return None, bags
    profile = take_profile(bags, bags.schema, seed)
    encoder = encoder_of(profile, bags.schema)
    _refuse_copied_targets(bags, encoder)
    return encoder, bags if encoder.is_plain else bags.map(Identity.of(profile, encoder))


def _surveyed(
    bags: Dataset, encoder: Encoder | None, settings: Settings, labelled_capacity: int
) -> TrainingData:
    seed, scaling = settings.random_state, SCALINGS.get(settings.scaling)
    numbers = encoded(bags, encoder) if encoder else bags
    raw = bags.map(Block.labelled) if encoder and not encoder.is_plain else None
    survey = take_survey(numbers, seed, sample_capacity(settings), labelled_capacity, kernel_name)
    if scaling:
        scaling.check_size(survey.largest)
    form = Form.of(survey, numbers.width, not scaling or scaling.works_on_sparse)
    return replace(TrainingData.of(numbers, survey, form), encoder=encoder, raw=raw)


def _refuse_copied_targets(bags: Dataset, encoder: Encoder) -> None:
    """One pass, if a column of one number a bag is named like a target. It may be what that was made from."""
    names, kinds = [name.lower() for name in encoder.schema.names], encoder.schema.kinds
    pairs = [
        (column, at)
        for column in encoder.scalars
        if kinds[column] in (NUMBER, BOOLEAN) and not encoder.varying[column]
        for at, target in enumerate(label_text(label).lower() for label in bags.labels)
        if target == names[column] or (len(target) > 2 and target in names[column])
    ]

    def differences(block: Block) -> np.ndarray:
        raw, y = block.x.padded(), block.y > 0 if block.y.dtype.kind == "i" else block.y
        values = {column: raw.values(column)[raw.offsets[:-1]] for column, _ in pairs}
        return np.array([np.sum(block.known[:, at] & (np.abs(values[j] - y[:, at]) > 0)) for j, at in pairs])

    counts = bags.fold(differences, lambda a, b: a + b) if pairs else ()
    for (column, at), count in zip(pairs, counts, strict=True):
        if not count:
            raise InputError(
                f"The feature {encoder.schema.names[column]!r} is a copy of the label {bags.labels[at]!r}, "
                "so the model would only read the answer from it. Leave it out of the features."
            )
