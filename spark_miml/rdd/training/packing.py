"""Packs Arrow batches of training rows into checked blocks, before the full set of labels is known."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from spark_miml.core.data.bags import Bags, slices_within
from spark_miml.core.data.blocks import BLOCK_BYTES, Block, row_slices
from spark_miml.core.data.hashing import mix, run_sums, subject_keys
from spark_miml.core.data.raw import cutoffs_of, keyed
from spark_miml.core.data.schema import Schema
from spark_miml.io.arrow import (
    label_entries,
    positions_in,
    row_name,
    to_numpy,
    usable_rows,
)
from spark_miml.io.event_columns import rows_of
from spark_miml.io.spark.pickles import pickled
from spark_miml.rdd.training.dataset import RowChecksum


@dataclass(frozen=True)
class Faults:
    count: int
    first: str


@dataclass(frozen=True)
class Packed:
    """Usable rows of one width. Labels and groups are numbered within the batch."""

    x: Bags
    keys: np.ndarray
    width: int
    nbytes: int
    example: str  # names one of the rows, in case this width proves to be the wrong one
    labels: list[Any]
    applies: Any  # CSR, rows × labels
    unknown: Any
    unlabelled: np.ndarray
    group_names: list[str]
    groups: np.ndarray
    weights: np.ndarray
    subjects: np.ndarray  # their keys; 0 for none
    ids: np.ndarray  # the same for the bags' own ids, which only an event table needs
    targets: np.ndarray  # rows × numeric targets, of which a classifier has none

    def __getitem__(self, rows: slice | np.ndarray) -> Packed:
        by_row = ["x", "keys", "applies", "unknown", "unlabelled", "groups", "weights", "subjects", "ids"]
        by_row.append("targets")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})

    def used_labels(self) -> set[Any]:
        return {self.labels[j] for j in np.union1d(self.applies.indices, self.unknown.indices)}

    def used_groups(self) -> set[str]:
        return {self.group_names[m] for m in np.unique(self.groups[~self.unlabelled]) if self.group_names}

    def checksum(self) -> RowChecksum:
        labels, total = _name_keys(self.labels), self.keys + self.unlabelled.astype(np.uint64)
        for marks in (self.applies, self.unknown):
            total = mix(total + run_sums(labels[marks.indices], marks.indptr))
        for values in np.nan_to_num(self.targets, nan=np.inf).T:
            total = mix(total + values.view(np.uint64))
        total = mix(total + _name_keys(self.group_names or [""])[self.groups] + self.weights.view(np.uint64))
        return RowChecksum(len(total), int(mix(total + self.subjects).sum()))

    def blocks(self, labels: dict[Any, int], groups: dict[str, int]) -> Iterator[Block]:
        columns = positions_in(self.labels, labels)
        group_numbers = np.maximum(positions_in(self.group_names or [""], groups), 0)
        for rows in row_slices(len(self.keys), len(labels)):
            part = self[rows]
            y = np.full((len(part.keys), len(labels)), -1, np.int8)
            for marks, value in ((part.unknown, 0), (part.applies, 1)):
                y[np.repeat(np.arange(len(y)), np.diff(marks.indptr)), columns[marks.indices]] = value
            y[part.unlabelled] = 0
            truth = part.targets if part.targets.size else y
            block = Block(part.x, part.keys, truth, group_numbers[part.groups], part.weights)
            yield replace(block, subjects=part.subjects, times=cutoffs_of(part.x), ids=part.ids)


def _name_keys(names: Sequence[Any]) -> np.ndarray:
    return mix(np.array([zlib.crc32(repr(name).encode()) + 1 for name in names], np.uint64))


def pack(batches: Iterator[Any], bags: bool, schema: Schema | None, stop_at_fault: bool) -> Iterator[Any]:
    """For `mapInArrow`: from the columns that `training_data` takes to items."""
    for batch in _enlarged(batches):
        for item in _items(batch, bags, schema):
            yield pickled(item)
            if stop_at_fault and isinstance(item, Faults):
                return


def _enlarged(batches: Iterator[Any]) -> Iterator[Any]:
    """Join small batches, since every block has a fixed cost in every pass."""
    held, nbytes = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        nbytes += batch.nbytes
        if nbytes >= 0.8 * BLOCK_BYTES:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, nbytes = [], 0
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def _items(batch: Any, bags: bool, schema: Schema | None) -> Iterator[Packed | Faults]:
    count, names, noun = batch.num_rows, batch.schema.names, "bag" if bags else "row"
    column = rows_of(batch["x"], bags, schema)
    faults = dict(column.faults)

    labels: dict[Any, int] = {}
    entries = []
    for name in ("labels", "unknown"):
        rows, codes, found, label_faults = label_entries(batch[name] if name in names else _no_labels(count))
        columns = np.array([labels.setdefault(label, len(labels)) for label in found], np.int64)
        entries.append((np.ones(len(rows), bool), (rows, columns[codes])))
        faults = label_faults | faults
    applies, unknown = (sparse.csr_array(marks, shape=(count, max(len(labels), 1))) for marks in entries)
    unlabelled = to_numpy(batch["labels"].is_null()) if "labels" in names else np.ones(count, bool)

    targets = np.zeros((count, 0))
    if "targets" in names:
        *numbers, fits = map(to_numpy, batch["targets"].flatten())
        targets = np.column_stack(numbers)
        unlabelled = np.isnan(targets).all(axis=1)
        for row in np.flatnonzero(~fits):
            faults.setdefault(int(row), f"does not have {len(numbers)} targets, as others do")

    group_names, groups = [], np.zeros(count, np.int64)
    if "group" in names:
        for row in np.flatnonzero(to_numpy(batch["group"].is_null()) & ~unlabelled):
            faults.setdefault(int(row), "has a null group")
        encoded = batch["group"].fill_null("").dictionary_encode()
        group_names, groups = encoded.dictionary.to_pylist(), to_numpy(encoded.indices)

    weights = to_numpy(batch["weight"]).astype(np.float64) if "weight" in names else np.ones(count)
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0))):
        faults.setdefault(int(row), "has a weight that is null, negative or not finite")

    subjects = (
        subject_keys(batch["subject"].to_pylist()) if "subject" in names else np.zeros(count, np.uint64)
    )

    ids = subject_keys(batch["id"].to_pylist()) if schema else np.zeros(count, np.uint64)

    if faults:
        yield Faults(len(faults), f"{row_name(batch['id'], min(faults), noun)} {faults[min(faults)]}.")
    usable = usable_rows(count, faults)
    usable = usable[weights[usable] > 0]
    for width in np.unique(column.widths[usable]):
        alike = usable[column.widths[usable] == width]
        for piece in slices_within(column.nbytes[alike], BLOCK_BYTES):
            rows = alike[piece]
            (x, keys), example = keyed(column.take(rows)), row_name(batch["id"], rows[0], noun)
            yield Packed(
                x, keys, int(width), int(column.nbytes[rows].sum()), example,
                list(labels), applies[rows], unknown[rows], unlabelled[rows], group_names, groups[rows],
                weights[rows], subjects[rows], ids[rows], targets[rows],
            )  # fmt: skip


def _no_labels(count: int) -> Any:
    return pa.nulls(count, pa.list_(pa.string()))
