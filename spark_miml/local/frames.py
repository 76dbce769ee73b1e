"""Bags that are DataFrames, as Arrow columns."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_miml.core.data.bags import offsets_of, slices_within
from spark_miml.core.data.form import positions_by_name
from spark_miml.core.data.schema import TYPES
from spark_miml.errors import InputError
from spark_miml.io.arrow import lists, unpack_lists
from spark_miml.io.schema.bag_table import BAG, CUTOFF, INFO, ORDER, RANK
from spark_miml.io.schema.cells import Numbers
from spark_miml.io.schema.gathering import instance_lists, order_ranks, sorted_within_bags
from spark_miml.local.features import feature_names_of
from spark_miml.local.tables import EventTables, note_of


@dataclass(frozen=True)
class Piece:
    """Consecutive bags. `columns` have a value for each of their rows, and `own` one for each bag."""

    start: int
    sizes: np.ndarray
    columns: Mapping[str, pa.Array]
    own: Mapping[str, pa.Array]

    @property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.sizes)

    def firsts(self, name: str) -> pa.Array:
        """Each bag's first value."""
        return self.columns[name].take(pa.array(self.offsets[:-1], mask=self.sizes == 0))

    def differing(self, name: str) -> np.ndarray:
        """The rows whose value is not their bag's first."""
        values = self.columns[name]
        if pa.types.is_nested(values.type):
            return np.arange(len(values))
        codes = pd.factorize(values.to_pandas())[0]
        return np.flatnonzero(codes != codes[np.repeat(self.offsets[:-1], self.sizes)])

    def order_by(self, name: str, features: Sequence[str]) -> np.ndarray:
        """The rows as the reader sorts them within each bag."""
        values, others = self.columns[name], [self.columns[one] for one in features if one in self.columns]
        entries = {
            BAG: pa.StructArray.from_arrays(others, list(map(str, range(len(others))))),
            INFO: pa.array(np.arange(len(values))),
            ORDER: values,
            RANK: order_ranks(values, Numbers()),
        }
        bags = pa.table({key: lists(items, self.offsets) for key, items in entries.items()})
        return np.asarray(instance_lists(sorted_within_bags(bags, None))[0][INFO])

    def taken(self, rows: np.ndarray) -> "Piece":
        return replace(self, columns={name: values.take(rows) for name, values in self.columns.items()})


def first_filled(bags: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The bag that names the columns. One without rows may lack them."""
    if isinstance(bags, EventTables):
        return bags[:1][0]
    return next((bag for bag in bags if len(bag)), bags[0])


def pieces_of(
    bags: Sequence[pd.DataFrame], names: list[str], has_cutoffs: bool, owner: str, nbytes: float
) -> Iterator[Piece]:
    """With the named columns, which are the features of `owner`, and perhaps with CUTOFF as the bags' own."""
    names = [*names, CUTOFF] if has_cutoffs else names
    if isinstance(bags, EventTables):
        yield from _of_arrow(bags, names, owner, nbytes)
        return
    for piece in _of_frames(bags, names, owner, nbytes):
        yield _with_cutoffs(piece, bags) if has_cutoffs else piece


def _of_arrow(bags: EventTables, names: list[str], owner: str, nbytes: float) -> Iterator[Piece]:
    fields = [field.name for field in bags.events.type.value_type]
    positions_by_name(names, list({*fields, *bags.own}), f"The bags lack {owner}'s feature")
    records, offsets = unpack_lists(bags.events)
    sizes = np.diff(offsets)
    for rows in slices_within(1 + sizes * (8 * len(names) + records.nbytes / max(len(records), 1)), nbytes):
        columns = dict(zip(fields, bags.events[rows].flatten().flatten(), strict=True))
        own = {name: bags.own[name][rows] for name in names if name in bags.own}
        yield Piece(
            rows.start, sizes[rows], {name: _typed(columns[name]) for name in names if name not in own}, own
        )


def _of_frames(bags: Sequence[pd.DataFrame], names: list[str], owner: str, nbytes: float) -> Iterator[Piece]:
    sizes, first = np.array(list(map(len, bags))), first_filled(bags)
    cells = first.iloc[0] if len(first) and any(kind == np.dtype(object) for kind in first.dtypes) else ()
    width = len(names) + sum(len(value) for value in cells if isinstance(value, list | np.ndarray))
    for rows in slices_within(1 + 8 * width * sizes, nbytes):
        runs: list[tuple[np.ndarray, list[pd.DataFrame]]] = []  # of bags that have the same columns
        for position in map(int, rows.start + np.flatnonzero(sizes[rows])):
            bag = bags[position]
            if not runs or not bag.columns.equals(runs[-1][1][0].columns):
                lacking = f"Bag {position} lacks {owner}'s feature"
                runs.append((positions_by_name(names, feature_names_of([bag]) or [], lacking), []))
            runs[-1][1].append(bag)
        tables = [_joined(run).iloc[:, at].set_axis(names, axis=1) for at, run in runs]
        table = _joined(tables) if tables else pd.DataFrame(columns=names)
        yield Piece(rows.start, sizes[rows], {name: values_of(name, table[name]) for name in names}, {})


def _with_cutoffs(piece: Piece, bags: Sequence[pd.DataFrame]) -> Piece:
    """The column CUTOFF becomes the bag's own. It is null for a bag without rows that does not know it."""
    if len(odd := piece.differing(CUTOFF)):
        position = piece.start + np.searchsorted(piece.offsets, odd[0], side="right") - 1
        raise InputError(f"Bag {position} has several cut-offs. Make a bag of each.")
    cutoffs, empty = piece.firsts(CUTOFF), np.flatnonzero(piece.sizes == 0)
    noted = pa.array([note_of(bags[piece.start + int(at)], CUTOFF) for at in empty])
    if noted.null_count < len(noted):
        cutoffs = cutoffs.cast(noted.type) if pa.types.is_null(cutoffs.type) else cutoffs
        positions = np.arange(len(cutoffs))
        positions[empty] = len(cutoffs) + np.arange(len(empty))
        cutoffs = pa.concat_arrays([cutoffs, noted.cast(cutoffs.type)]).take(positions)
    columns = {name: values for name, values in piece.columns.items() if name != CUTOFF}
    return replace(piece, columns=columns, own={CUTOFF: cutoffs})


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # on columns of nothing but nulls
        joined = pd.concat(tables, ignore_index=True)
    categories = [name for name, kind in tables[0].dtypes.items() if isinstance(kind, pd.CategoricalDtype)]
    return joined.astype(dict.fromkeys(categories, "category")) if categories else joined


def values_of(name: str, column: pd.Series) -> pa.Array:
    """The bins of `pandas.cut` are categories, named as they print."""
    kind = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    if isinstance(kind, pd.IntervalDtype):
        column = column.astype(str).where(column.notna())
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"Column {name!r} must hold values of one type, {TYPES}: {error}") from None
    return _typed(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)


def _typed(values: pa.Array) -> pa.Array:
    """A column of nothing but nulls has no type, whatever pandas calls it."""
    return pa.nulls(len(values)) if values.null_count == len(values) else values
