"""The form in which a model works on instances: which features, and dense or sparse.

It follows from the training values alone, never from how they were stored. So sparse and dense copies of
the same bags give the same model, and features that are 0 throughout cost nothing, however many they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, offsets_of, slices_within
from spark_miml.core.data.blocks import WORK_BYTES, Block, dense, stack
from spark_miml.core.data.dataset import Dataset, Workers
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.sampling import SAMPLE_BYTES, HashSample, Sample, fetch, thinned, without_labels
from spark_miml.core.data.schema import Schema
from spark_miml.core.data.survey import Survey
from spark_miml.core.state import saved
from spark_miml.errors import InputError, suggestion

_SPARSE_FROM_WIDTH = 1000  # narrower instances are cheap as dense ones, and get every scaling and view
_SPARSE_UP_TO_DENSITY = 0.1
_FEWEST_BAGS, _FEWEST_INSTANCES = 300, 8  # the floors of a sample on the driver, and of each bag in it


@saved("form")
@dataclass(frozen=True)
class Form:
    input_width: int
    columns: np.ndarray | None = None  # the features that are kept, ascending; None for all
    sparse: bool = False
    float32: bool = False  # whether float32 input stays so
    encoder: Encoder | None = None  # makes the input from the raw bags of an event table

    @staticmethod
    def of(survey: Survey, input_width: int, allow_sparse: bool = True, drop_unused: bool = True) -> Form:
        columns = survey.columns if drop_unused and 0 < len(survey.columns) < input_width else None
        width, counts = input_width if columns is None else len(columns), survey.counts
        mostly_zeros = counts.nonzeros <= _SPARSE_UP_TO_DENSITY * counts.instances * width
        is_sparse = bool(allow_sparse and mostly_zeros and width >= _SPARSE_FROM_WIDTH)
        return Form(input_width, columns, is_sparse, bool(survey.float32))

    @property
    def width(self) -> int:
        return self.input_width if self.columns is None else len(self.columns)

    @property
    def schema(self) -> Schema | None:
        return self.encoder.schema if self.encoder else None

    @property
    def raw_width(self) -> int:
        """Of the instances as the user gives them."""
        return self.schema.width if self.schema else self.input_width

    def raw(self, bags: Bags) -> RawBags:
        """For a model of an event table. If all its columns are numbers, they may come as plain bags."""
        assert self.schema
        return bags if isinstance(bags, RawBags) else RawBags.of_numbers(self.schema, bags)

    def arranged(self, bags: Bags) -> tuple[Bags, np.ndarray]:
        """As `Bags.arranged`."""
        return (self.raw(bags) if self.encoder else bags).arranged()

    def values(self, bags: Bags) -> np.ndarray:
        """For each bag, about how many numbers it holds in this form."""
        return bags.stored_values if self.sparse else bags.sizes * self.width

    def __call__(self, bags: Bags) -> Bags:
        bags = self.encoder(self.raw(bags)) if self.encoder else bags
        x = bags.instances
        if self.columns is not None:
            x = _sparse_columns(x, self.columns) if bags.is_sparse else x.take(self.columns, axis=1)
        if self.sparse:
            return Bags(sparse.csr_array(x, dtype=np.float64), bags.offsets)
        return Bags(dense(x) if self.float32 else dense(x).astype(np.float64, copy=False), bags.offsets)

    def in_pieces(
        self, function: Callable[[Bags], Any], bags: Bags, columns: int, workers: Workers | None = None
    ) -> Any:
        """`function` of the bags in this form, in pieces for which it may hold `columns` numbers a bag."""
        return in_pieces(
            lambda piece: function(self(self.arranged(piece)[0])), bags, self.values(bags) + columns, workers
        )

    def blocks(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """A step for a Dataset. Sparse blocks are cut before they become dense."""
        for block in blocks:
            yield from (piece.with_x(self(piece.x)) for piece in block.pieces(self.values(block.x)))


def in_pieces(
    function: Callable[[Bags], Any], bags: Bags, values: np.ndarray, workers: Workers | None
) -> Any:
    """`function` of the bags, in pieces that stay small if it holds so many `values` for each bag."""
    nbytes, threads = 8 * (values + 1), workers.threads if workers else 1
    pieces = list(slices_within(nbytes, min(WORK_BYTES / 2, nbytes.sum() / threads)))
    return stack(list((workers.map if workers else map)(lambda rows: function(bags[rows]), pieces)))


def positions_by_name(wanted: Sequence[Any], given: Sequence[Any], lacking: str) -> np.ndarray:
    """Where each wanted name is among the given ones. `lacking` starts the message for one that is not."""
    positions = {name: i for i, name in enumerate(given)}
    for name in wanted:
        if name not in positions:
            hint = suggestion(str(name), map(str, positions.keys() - set(wanted)))
            raise InputError(f"{lacking} {name!r}.{hint}")
    if len(positions) < len(given) or len(set(wanted)) < len(wanted):
        raise InputError("The columns are in another order than at training, and some share a name.")
    return np.array([positions[name] for name in wanted])


def _sparse_columns(x: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    """x[:, columns], at a cost that follows the non-zeros; scipy's follows the width."""
    places = np.minimum(np.searchsorted(columns, x.indices), len(columns) - 1)
    kept = columns[places] == x.indices
    return sparse.csr_array(
        (x.data[kept], places[kept], offsets_of(kept)[x.indptr]), (x.shape[0], len(columns))
    )


@dataclass(frozen=True)
class TrainingData:
    """Training bags in their model's form, with what the survey found."""

    bags: Dataset
    survey: Survey
    form: Form  # which made `bags` from numbers
    encoder: Encoder | None = None  # which made those numbers from an event table
    raw: Dataset | None = None  # that table's labelled bags, unless they are plain numbers

    @staticmethod
    def of(data: Dataset, survey: Survey, form: Form) -> TrainingData:
        return TrainingData(replace(data.through(form.blocks), width=form.width), survey, form)

    @property
    def model_form(self) -> Form:
        """It takes bags as the user gives them."""
        return replace(self.form, encoder=self.encoder)

    @property
    def instance_bytes(self) -> float:
        """Of a typical instance. A non-zero takes a value and an index."""
        counts = self.survey.counts
        return 12 * (1 + counts.nonzeros / counts.instances) if self.form.sparse else 8 * self.form.width

    def fetch_bags(
        self, chosen: HashSample, labelled: bool, most_instances: int = 2**62, raw: bool = False
    ) -> Sample:
        """One pass for the chosen bags, thinned to `most_instances`; if `labelled`, with their labels."""
        data, count = chosen.select(self.raw if raw and self.raw else self.bags), len(chosen)
        data = data.map(Block.labelled if labelled else without_labels)
        data = data.map(lambda block: block.with_x(thinned(block.x, most_instances)))
        nbytes = chosen.instances(most_instances) * self.instance_bytes + labelled * 24 * count * len(
            data.labels
        )
        advice = "Raise the limit." if labelled else "Lower sampleSize or numMedoids, or raise the limit."
        with data.workers.phase("sample", f"Sampling {count:,} {'labelled ' if labelled else ''}rows"):
            return fetch(data, chosen.seed, count, nbytes, advice)

    def fetch_affordable(self, wanted: HashSample, labelled: bool, raw: bool = False) -> Sample:
        """The same within the samples' budget: a part of each large bag, and fewer bags if they are wide."""
        chosen, most = wanted.within(SAMPLE_BYTES / self.instance_bytes, _FEWEST_BAGS, _FEWEST_INSTANCES)
        return self.fetch_bags(chosen, labelled, most, raw)
