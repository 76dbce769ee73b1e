"""What the views of an event table's own columns share: its encoder, and their rows on the driver."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from spark_miml.core.data.bags import Bags, Matrix
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.profile import encoder_of, take_profile
from spark_miml.core.data.sampling import Sample, fetch
from spark_miml.core.data.schema import schema_of_numbers
from spark_miml.core.flow.run import Run

_WIDEST_TABLE = 256  # wider arrays are taken as an embedding
_NARROW, _MANY_BAGS = 64, 500  # for arrays: the greatest width, and the fewest bags, that `auto` tries
_MOST_CODES = 16  # columns of a few whole numbers; more of them are pixels or counts

MakeRows = Callable[[Bags], Matrix]


def table_encoder(run: Run) -> Encoder:
    """That of the event table. Arrays get one that takes each of their features as a column."""
    if run.data.raw:
        assert run.data.encoder
        return run.data.encoder
    form = run.data.form
    schema = schema_of_numbers(form.width, form.sparse or form.width > _WIDEST_TABLE)
    return encoder_of(take_profile(run.sampled, schema, run.settings.random_state), schema)


def is_table(run: Run) -> bool:
    """Whether the bags are an event table, or numbers that look like one: narrow, with some codes."""
    if run.data.raw:
        return True
    if run.data.form.width > _NARROW or len(run.chosen) < _MANY_BAGS:
        return False
    return bool(0 < np.sum(run.shared(table_encoder).level_counts > 1) <= _MOST_CODES)


def sampled_rows(run: Run, rows: MakeRows, bag_bytes: float, count: int | None = None) -> Sample:
    """One pass for the rows of the sampled bags, or of the first `count` of them."""
    data = run.chosen.first(count).without_factors().select(run.raw_sampled) if count else run.raw_sampled
    count = count or len(run.chosen)
    return fetch_rows(run, data, rows, count, count * (bag_bytes + overhead(run)))


def overhead(run: Run) -> float:
    """The bytes of a bag's key, weight and targets in a Sample."""
    return 56 + 24 * len(run.counts.means)


def as_rows(rows: MakeRows, block: Block) -> Block:
    return Block.concat([piece.with_x(rows(piece.x)) for piece in block.pieces(500)])


def fetch_rows(run: Run, data: Dataset, rows: MakeRows, count: int, nbytes: float) -> Sample:
    with run.workers.phase("rows", f"Gathering the rows of {count:,} bags"):
        return fetch(data.map(partial(as_rows, rows)), run.settings.random_state, count, nbytes)
