"""Rows that share an id become one bag."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import offsets_of, take_runs
from spark_miml.errors import InputError
from spark_miml.io.arrow import lists, to_numpy, unpack_lists
from spark_miml.io.frame import PLACE, LineError, Locate, Place
from spark_miml.io.schema.bag_table import (
    BAG,
    ID,
    LABELS_COL,
    ORDER,
    PER_INSTANCE,
    RANK,
    UNKNOWN_COL,
    is_vector,
)
from spark_miml.io.schema.cells import Numbers, is_list, is_text
from spark_miml.io.schema.options import option_name, short_repr


class Disagreement(LineError):
    """Two rows of the bag `bag` differ where they must agree. `sides` has the place and value of each."""

    bag: Any
    sides: Sequence[tuple[Place, str]]
    advice: str

    def located(self, path: str, locate: Locate) -> InputError:
        def side(place: Place, value: str) -> str:
            file, line = locate(place)
            return f"{line or 'a row'}{'' if file == path else f' of {file}'} has {value}"

        return InputError(
            f"{path}: {self.cause}: {', '.join(side(*one) for one in self.sides)}. {self.advice}"
        )


def gather(
    rows: pa.Table,
    union: bool,
    names: Sequence[Any] | None,
    agreeing: Collection[tuple[str, str]] = (),
    blank_if_mixed: bool = False,
    keys: Sequence[str] = (ID,),
) -> pa.Table:
    """One row for each value of the `keys`, in order of first appearance. They may be gathered again.

    The PER_INSTANCE columns hold lists, which are joined. The rows of a bag must agree on the labels, unless
    it is to have their `union`; `names` are the labels, if they are 0/1 values. They must also agree on the
    `agreeing` columns, each given with its advice. Any other column has the value of the bag's first row, or
    with `blank_if_mixed` null where the rows differ.
    """
    bag_of = bag_numbers(rows, keys)
    firsts = np.unique(bag_of, return_index=True)[1]
    first_of = firsts[bag_of]

    def differing(name: str) -> np.ndarray:
        codes = _codes(rows[name])
        return np.flatnonzero(codes != codes[first_of])

    for name, advice in agreeing:
        if len(odd := differing(name)):
            sides = {row: short_repr(rows[name][row].as_py()) for row in (first_of[odd[0]], odd[0])}
            raise _disagreement(rows, repr(name), sides, advice)
    columns = {}
    for name in rows.column_names:
        if name not in PER_INSTANCE:
            can_mix = blank_if_mixed and name not in PLACE and not pa.types.is_nested(rows[name].type)
            mixed = np.isin(np.arange(len(firsts)), bag_of[differing(name)]) if can_mix else None
            columns[name] = rows[name].take(pa.array(firsts, mask=mixed))
    if len(odd := np.union1d(differing(LABELS_COL), differing(UNKNOWN_COL))):
        columns |= _merged_labels(rows, firsts, bag_of, odd, union, names)
    return pa.table(columns | _joined_lists(rows, bag_of))


def bag_numbers(rows: pa.Table, keys: Sequence[str]) -> np.ndarray:
    """Rows that agree on the `keys` get equal numbers, from 0 in order of first appearance."""
    numbers = _codes(rows[keys[0]])
    for key in keys[1:]:
        numbers = _codes(pa.chunked_array([numbers.astype(np.int64) * len(rows) + _codes(rows[key])]))
    return numbers


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    """Equal values get equal numbers, from 0 in order of first appearance."""
    values = column.combine_chunks()
    if pa.types.is_nested(values.type):
        values = pc.binary_join(values.cast(pa.list_(pa.string())), "\0")
    elif pa.types.is_dictionary(values.type) or pa.types.is_null(values.type):
        values = values.cast(pa.string())
    return to_numpy(pc.dictionary_encode(values, null_encoding="encode").indices)


def instance_lists(rows: pa.Table) -> tuple[dict[str, pa.Array], np.ndarray]:
    """The entries of each PER_INSTANCE column, and each row's offsets into them."""
    names = [name for name in PER_INSTANCE if name in rows.column_names]
    unpacked = [unpack_lists(rows[name].combine_chunks()) for name in names]
    offsets = unpacked[0][1] if unpacked else np.zeros(len(rows) + 1, np.int64)
    return {name: items for name, (items, _) in zip(names, unpacked, strict=True)}, offsets


def _joined_lists(rows: pa.Table, bag_of: np.ndarray) -> dict[str, pa.Array]:
    entries, offsets = instance_lists(rows)
    order = take_runs(offsets, np.argsort(bag_of, kind="stable"))[0]
    offsets = offsets_of(np.bincount(np.repeat(bag_of, np.diff(offsets)), minlength=bag_of.max() + 1))
    return {name: lists(items.take(order), offsets) for name, items in entries.items()}


def order_ranks(values: pa.Array, numbers: Numbers) -> pa.Array:
    """RANK for the values of an order column: texts that are numbers come first, in the order of those."""
    ranks = numbers.parse_column(values) if is_text(values.type) else np.zeros(len(values))
    return pa.array(np.where(np.isnan(ranks), np.inf, ranks), mask=to_numpy(values.is_null()))


def sorted_within_bags(bags: pa.Table, time: str | None) -> pa.Table:
    """Each bag's instances by ORDER, or else by the field `time`; equal ones by their values.

    Nulls come first, as they do when `BagAssembler` sorts in Spark SQL.
    """
    entries, offsets = instance_lists(bags)
    keys = [entries[RANK], entries[ORDER]] if ORDER in entries else [entries[BAG].field(time)] if time else []
    order = np.arange(offsets[-1])
    # Instances that are equal so far form a run. Each key sorts only the runs that are left, and splits them.
    runs = np.repeat(np.arange(len(bags)), np.diff(offsets))
    tied = np.arange(len(order))
    for key in chain(keys, _scalar_columns(entries[BAG])):
        is_like_next = runs[1:] == runs[:-1]
        in_a_run = np.append(is_like_next, False) | np.append(False, is_like_next)
        if not in_a_run.any():
            break
        tied, runs = tied[in_a_run], runs[in_a_run]
        ranks = _ranks(key.take(order[tied]))
        by_key = np.lexsort([ranks, runs])
        order[tied], ranks = order[tied][by_key], ranks[by_key]
        runs = np.cumsum(np.append(0, (np.diff(runs) != 0) | (np.diff(ranks) != 0)))
    for name, items in entries.items():
        bags = bags.set_column(bags.column_names.index(name), name, lists(items.take(order), offsets))
    return bags


def _scalar_columns(values: pa.Array) -> Iterator[pa.Array]:
    """Each field of records, and each position of arrays. Sparse vectors have too many to compare."""
    if is_list(values.type):
        items, offsets = unpack_lists(values)
        sizes = np.diff(offsets)
        for at in range(sizes.max(initial=0)):
            yield items.take(pa.array(offsets[:-1] + at, mask=sizes <= at))
    elif pa.types.is_struct(values.type):
        for field in () if is_vector(values.type) else values.flatten():
            yield from _scalar_columns(field)
    else:
        yield values


def _ranks(values: pa.Array) -> np.ndarray:
    """Equal values have equal ranks, and nulls the lowest."""
    if values.null_count == len(values):
        return np.zeros(len(values), np.int64)
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    ranks = to_numpy(pc.rank(values, tiebreaker="dense")).astype(np.int64)
    return np.where(to_numpy(values.is_null()), -1, ranks)


def _merged_labels(
    rows: pa.Table,
    firsts: np.ndarray,
    bag_of: np.ndarray,
    odd: np.ndarray,
    union: bool,
    names: Sequence[Any] | None,
) -> dict[str, pa.Array]:
    """The two label columns, where the rows `odd` do not repeat their bag's first row."""

    def said(which: np.ndarray) -> list[tuple[Any, list[Any]]]:
        own = zip(*(rows[name].take(which).to_pylist() for name in (LABELS_COL, UNKNOWN_COL)), strict=True)
        return [(labels and sorted(labels), sorted(unknown or [])) for labels, unknown in own]

    merged = said(firsts)
    for row, other in zip(odd, said(odd), strict=True):
        first = merged[bag := bag_of[row]]
        if other != first and not union:
            advice = f"If the labels belong to instances, set {option_name('instance_labels')} to any."
            raise _disagreement(
                rows, "its labels", {firsts[bag]: _in_words(*first), row: _in_words(*other)}, advice
            )
        merged[bag] = _union([first, other], names)
    parts = zip((LABELS_COL, UNKNOWN_COL), zip(*merged, strict=True), strict=True)
    return {name: pa.array(part, rows[name].type) for name, part in parts}


def _union(said: Sequence[Any], names: Sequence[Any] | None) -> tuple[list[Any] | None, list[Any]]:
    """A label that no row has is unknown if it is unknown in some row."""
    if all(labels is None for labels, _ in said):
        return None, []
    applies = {label for labels, _ in said for label in labels or []}
    unknown = {label for labels, own in said for label in (names if labels is None else own) or []}
    return sorted(applies), sorted(unknown - applies)


def _in_words(labels: list[Any] | None, unknown: list[Any]) -> str:
    has = "no known label" if labels is None else short_repr(labels)
    return has + (f" with {short_repr(unknown)} unknown" if unknown else "")


def _disagreement(rows: pa.Table, subject: str, values: dict[int, str], advice: str) -> Disagreement:
    places: list[Any] = [tuple(rows[name][row].as_py() for name in PLACE) for row in values]
    bag = rows[ID][max(values)].as_py()
    error = Disagreement(
        places[1][2], f"the rows of bag {short_repr(bag)} disagree on {subject}", places[1][:2]
    )
    error.bag, error.sides, error.advice = bag, list(zip(places, values.values(), strict=True)), advice
    return error
