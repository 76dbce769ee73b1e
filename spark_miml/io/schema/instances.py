"""Rows of a table with one row an instance: parse a batch of them, and gather them into bags on one machine.

Spark's workers run the same `parse`; Spark then does the gathering.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import offsets_of, unusable
from spark_miml.errors import InputError
from spark_miml.io.arrow import matrix_rows
from spark_miml.io.formats.text import LineError
from spark_miml.io.schema.bag_table import BAG, ID, LABELS_COL, ORDER, UNKNOWN_COL, with_labels
from spark_miml.io.schema.cells import is_text, read_text
from spark_miml.io.schema.labels import LABELS
from spark_miml.io.schema.layout import InstanceLayout
from spark_miml.io.schema.options import shown

LINE, RANK = "_line", "_rank"


def parse(table: pa.Table, lines: np.ndarray, layout: InstanceLayout) -> pa.Table:
    """For each row its id, features (as `bag`), labels, order, rank (the order as a number) and line."""

    def column(at: int) -> pa.Array:
        cells = table.column(at).combine_chunks()
        if pa.types.is_dictionary(cells.type):
            return cells.dictionary_decode()
        return cells

    def text(at: int) -> pa.Array:
        if not layout.from_text:
            return column(at)
        encoded = pc.dictionary_encode(column(at))
        texts = [read_text(cell) or None for cell in encoded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(encoded.indices)

    ids = text(layout.id)
    for row in np.flatnonzero(ids.is_null().to_numpy(zero_copy_only=False))[:1]:
        raise LineError(int(lines[row]), f"the bag's id, in column {layout.names[layout.id]!r}, is missing")
    values = np.column_stack([layout.numbers.parse_column(column(at)) for at in layout.features])
    if layout.strict:
        for row, feature in np.argwhere(unusable(values))[:1]:
            at = layout.features[feature]
            fault = layout.numbers.fault(column(at)[row].as_py())
            raise LineError(
                int(lines[row]), f"column {layout.names[at]!r} of bag {shown(ids[row].as_py())} {fault}"
            )
    nothing = pa.nulls(len(table), LABELS)
    labels, unknown = layout.labels.parse(table, lines) if layout.labels else (nothing, nothing)
    result = {ID: ids, BAG: matrix_rows(values), LABELS_COL: labels, UNKNOWN_COL: unknown}
    if layout.order is not None:
        order = text(layout.order)
        rank = layout.numbers.parse_column(order) if is_text(order.type) else np.zeros(len(order))
        result |= {ORDER: order, RANK: pa.array(np.where(np.isnan(rank), np.inf, rank))}
    return pa.table(result | {name: text(at) for at, name in layout.carried.items()} | {LINE: lines})


def disagreement(path: str, bag: Any, first: Sequence[Any], second: Sequence[Any]) -> InputError:
    """`first` and `second` are each a place, its labels and its unknown labels."""

    def told(place: str, labels: Any, unknown: Any) -> str:
        has = "no label cells filled in" if labels is None else shown(list(labels))
        return f"{place} has {has}" + (f" with {shown(list(unknown))} unknown" if unknown else "")

    return InputError(
        f"{path}: the rows of bag {shown(bag)} disagree on its labels: {told(*first)}, {told(*second)}."
    )


def gather(rows: pa.Table, layout: InstanceLayout, path: str, unit: str) -> pa.Table:
    """One row a bag, in the order in which the bags first appear."""
    bag_of = pc.dictionary_encode(rows[ID].combine_chunks()).indices.to_numpy()
    firsts = np.unique(bag_of, return_index=True)[1]
    said = list(zip(rows[LABELS_COL].to_pylist(), rows[UNKNOWN_COL].to_pylist(), strict=True))
    for row, first in enumerate(firsts[bag_of].tolist()):
        if said[row] != said[first]:
            one, other = ((f"{unit} {rows[LINE][at].as_py()}", *said[at]) for at in (first, row))
            raise disagreement(path, rows[ID][row].as_py(), one, other)
    keys = {"bag": bag_of} | ({} if layout.order is None else {RANK: rows[RANK], ORDER: rows[ORDER]})
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])
    offsets = offsets_of(np.bincount(bag_of)).astype(np.int32)
    heads = rows.drop_columns([BAG]).take(firsts)
    bags = pa.ListArray.from_arrays(offsets, rows[BAG].take(order).combine_chunks())
    return with_labels(pa.table({ID: heads[ID], BAG: bags}), heads[LABELS_COL], heads[UNKNOWN_COL])
