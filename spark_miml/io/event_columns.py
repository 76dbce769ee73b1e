"""An event table's Arrow columns to raw bags, as core/data/schema.py defines them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from spark_miml.core.data.bags import NULL, offsets_of, stack_columns, take_runs, unusable, wrong_value
from spark_miml.core.data.blocks import dense
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import (
    BOOLEAN,
    CATEGORY,
    EMBEDDING,
    NUMBER,
    TIME,
    TYPES,
    Schema,
    text_hashes,
)
from spark_miml.errors import InputError
from spark_miml.io.arrow import (
    BagColumn,
    SingletonColumn,
    VectorColumn,
    faults_at_width,
    owners,
    to_numpy,
    unpack_lists,
)

ARRAYS, OF_THE_BAG, CUTOFF = "arrays", "bag", "cutoff"


def kind_of(name: str, kind: Any) -> str | None:
    """How a column of this Arrow type is taken; None if it holds only nulls."""
    types = pa.types
    if types.is_null(kind):
        return None
    if types.is_boolean(kind):
        return BOOLEAN
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_duration(kind):
        return NUMBER
    if types.is_string(kind) or types.is_large_string(kind) or types.is_dictionary(kind):
        return CATEGORY
    if types.is_timestamp(kind) or types.is_date(kind):
        return TIME
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if is_list and (types.is_integer(kind.value_type) or types.is_floating(kind.value_type)):
        return EMBEDDING
    raise InputError(f"Column {name!r} is of type {kind}, and must be {TYPES}. Convert it, or leave it out.")


def raw_values(array: Any, caseless: bool = True) -> np.ndarray:
    """A column that is no embedding. Times that have a zone are taken in UTC, and durations in seconds."""
    kind, types = array.type, pa.types
    if types.is_string(kind) or types.is_large_string(kind) or types.is_dictionary(kind):
        texts = array.cast(pa.large_string()).dictionary_encode()
        hashes = np.append(text_hashes(texts.dictionary.to_pylist(), caseless), np.nan)
        return hashes[to_numpy(texts.indices.fill_null(-1))]
    if types.is_temporal(kind):
        unit = pa.duration("us") if types.is_duration(kind) else pa.timestamp("us", getattr(kind, "tz", None))
        return to_numpy(array.cast(unit, safe=False).cast(pa.int64()).cast(pa.float64(), safe=False)) / 1e6
    narrow = types.is_floating(kind) and kind.bit_width <= 32
    values = to_numpy(array.cast(pa.float32() if narrow else pa.float64(), safe=False))
    return np.where(np.isnan(values), np.nan, values)  # NaNs differ in their bits, and bags are hashed


class _Scalars:
    """A column's values, with the members of `_Embeddings`."""

    def __init__(self, array: Any, caseless: bool) -> None:
        self._values = values = raw_values(array, caseless)
        self.nbytes = np.full(len(values), 8)
        self.faults = {
            row: wrong_value(values[row]) for row in np.flatnonzero(unusable(values) & (values == values))
        }

    def take(self, rows: np.ndarray) -> Any:
        return self._values[rows, None]


class _Embeddings:
    """A column of arrays or vectors, some of which may be null."""

    def __init__(self, array: Any, width: int) -> None:
        array = array.cast(pa.list_(pa.float64())) if pa.types.is_null(array.type) else array
        self._vectors, self._null, self._width = VectorColumn(array), to_numpy(array.is_null()), width
        self.nbytes, widths = self._vectors.nbytes, self._vectors.widths
        wrong = {row: f"has {widths[row]} numbers, not {width}," for row in np.flatnonzero(widths != width)}
        self.faults = {
            row: cause for row, cause in (self._vectors.faults | wrong).items() if not self._null[row]
        }

    def take(self, rows: np.ndarray) -> Any:
        """A null has NaN for its first number, and 0 for the rest."""
        if not len(rows):
            return np.zeros((0, self._width), np.float32)
        null = self._null[rows]
        if not null.any():
            return self._vectors.take(rows)
        marker = sparse.csr_array(([np.nan], [0], [0, 1]), (1, self._width))
        x = marker[:0] if null.all() else self._vectors.take(rows[~null])
        stacked = (
            sparse.vstack([marker, x], "csr") if sparse.issparse(x) else np.vstack([marker.toarray(), x])
        )
        return stacked[np.cumsum(~null) * ~null]


class EventColumn:
    """Bags of an event table, with the members of `BagColumn`.

    They come as a struct. Its first field has each bag's size, or -1 if the bag has a null instance. Then
    each of the instances' columns is a list for each bag, unless one field, ARRAYS, has them all as a usual
    column of bags. A field whose name starts with OF_THE_BAG has one value a bag. Where the schema has an
    `event_time`, a last field, CUTOFF, has each bag's cut-off.
    """

    def __init__(self, column: Any, schema: Schema) -> None:
        (_, given), *fields = zip((field.name for field in column.type), column.flatten(), strict=True)
        sizes = to_numpy(given.fill_null(0)).astype(np.int64)
        self.widths, self.nbytes = np.full(len(column), schema.width), np.zeros(len(column), np.int64)
        self.faults: dict[int, str] = {}
        self._schema, self._sizes, self._times = schema, sizes, np.full(len(column), np.nan)
        if schema.event_time:
            self._times = raw_values(fields.pop()[1])
        self._arrays = BagColumn(fields.pop(0)[1]) if fields[0][0] == ARRAYS else None
        if self._arrays is not None:
            faults = faults_at_width(self._arrays, schema.instance_width)
            self.faults = {row: cause for row, cause in faults.items() if sizes[row]}
            self.nbytes += self._arrays.nbytes
        self._parts: dict[int, tuple[_Scalars | _Embeddings, np.ndarray | None]] = {}
        for j, (name, field) in enumerate(fields, len(schema.names) - len(fields)):
            array, offsets = (field, None) if name.startswith(OF_THE_BAG) else unpack_lists(field)
            part = (
                _Embeddings(array, schema.widths[j])
                if schema.kinds[j] == EMBEDDING
                else _Scalars(array, schema.caseless)
            )
            self._parts[j] = part, offsets
            places = np.array(list(part.faults), np.int64)
            if offsets is None:
                self.nbytes += part.nbytes * sizes.clip(1)
            else:
                self.nbytes += np.diff(offsets_of(part.nbytes)[offsets])
                places = owners(offsets, places)
            for row, cause in zip(places.tolist(), part.faults.values(), strict=True):
                self.faults[row] = f"{cause} in the column {schema.names[j]!r}"
        if schema.event_time:
            self.faults |= dict.fromkeys(np.flatnonzero(np.isnan(self._times)).tolist(), "has no cut-off")
        self.faults |= dict.fromkeys(np.flatnonzero(sizes < 0).tolist(), f"has an instance that {NULL}")
        self.faults |= dict.fromkeys(np.flatnonzero(to_numpy(given.is_null())).tolist(), NULL)

    def take(self, rows: np.ndarray) -> RawBags:
        schema, sizes = self._schema, self._sizes[rows]
        events, own = [], [np.zeros((len(rows), 0), np.float32)]
        if self._arrays is not None:
            nothing = np.zeros((0, schema.instance_width))
            events.append(self._arrays.take(rows[sizes > 0]).instances if sizes.any() else nothing)
        for j, (part, offsets) in self._parts.items():
            if j < schema.instance_columns:
                events.append(
                    part.take(np.repeat(rows, sizes) if offsets is None else take_runs(offsets, rows)[0])
                )
            elif offsets is None:
                own.append(part.take(rows))
            else:  # a column of the bag that is repeated in its events
                firsts = np.full((len(rows), schema.widths[j]), np.nan)
                firsts[sizes > 0] = dense(part.take(offsets[rows[sizes > 0]]))
                own.append(firsts)
        return RawBags(
            stack_columns(events), offsets_of(sizes), schema, stack_columns(own), self._times[rows]
        )


def rows_of(values: Any, bags: bool, schema: Schema | None) -> BagColumn | SingletonColumn | EventColumn:
    """The reader for an Arrow column of event tables, else of bags, else of feature vectors."""
    return EventColumn(values, schema) if schema else BagColumn(values) if bags else SingletonColumn(values)
