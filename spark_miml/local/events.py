"""Bags that are DataFrames, or arrays with named columns, as the raw bags of an event table."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import EMPTY
from spark_miml.core.data.blocks import BLOCK_BYTES
from spark_miml.core.data.form import positions_by_name
from spark_miml.core.data.profile import require_events
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import EMBEDDING, NUMBER, TIME, Schema, require_kind
from spark_miml.errors import InputError
from spark_miml.io import event_columns
from spark_miml.io.arrow import lists, to_numpy
from spark_miml.io.event_columns import OF_THE_BAG, EventColumn, kind_of
from spark_miml.io.schema.assembly import ASSEMBLY, NO_CUTOFF, Assembly, no_time
from spark_miml.io.schema.bag_table import CUTOFF, usual_width
from spark_miml.io.schema.times import clock_seconds, is_time, on_the_clock
from spark_miml.io.schema.typed_columns import refuse_split_times
from spark_miml.local.features import are_positions, feature_names_of
from spark_miml.local.frames import Piece, first_filled, pieces_of
from spark_miml.local.tables import EventTables, note_of


def are_tables(bags: Sequence[Any]) -> bool:
    """Whether the bags are DataFrames whose columns have names of their own."""
    if isinstance(bags, EventTables) or not bags or not all(isinstance(bag, pd.DataFrame) for bag in bags):
        return isinstance(bags, EventTables) and len(bags) > 0
    first = first_filled(bags)
    names = feature_names_of([first]) or []
    is_matrix = all(map(pd.api.types.is_numeric_dtype, first.dtypes))
    return not (is_matrix and (are_positions(names) or len(set(names)) < len(names)))


def gathered_by(bags: Sequence[Any]) -> Assembly | None:
    """How `read_bags` gathered these bags; None if they were made by hand."""
    if isinstance(bags, EventTables):
        return bags.assembly
    return Assembly.from_json(note_of(bags[0], ASSEMBLY)) if bags else None


def training_events(bags: Sequence[pd.DataFrame]) -> tuple[Assembly, Schema, list[RawBags]]:
    """The first bag names the columns, and each column's first values say of what kind it is."""
    first, assembly = first_filled(bags), gathered_by(bags) or Assembly()
    names = feature_names_of([first]) or []
    for position, bag in enumerate(() if isinstance(bags, EventTables) else bags):
        if bag.shape[1] > len(names):
            positions_by_name(feature_names_of([bag]) or [], names, f"Bag 0 lacks bag {position}'s feature")
    if not names:
        raise InputError(f"Bag 0 {EMPTY}.")
    has_cutoffs = CUTOFF in names and not all(map(pd.api.types.is_numeric_dtype, first.dtypes))
    if assembly.cutoff and not has_cutoffs:
        raise InputError(f"These bags were cut off, and have lost their column {CUTOFF!r}.")
    names = [name for name in names if name != CUTOFF or not has_cutoffs]
    pieces = list(pieces_of(bags, names, has_cutoffs, "the first bag", BLOCK_BYTES))
    require_events(sum(piece.sizes.sum() for piece in pieces), has_cutoffs)
    kinds, widths = {}, {}
    for name in names:
        values = next((p.columns[name] for p in pieces if not pa.types.is_null(p.columns[name].type)), None)
        kinds[name] = NUMBER if values is None else kind_of(name, values.type) or NUMBER
        lengths = pc.list_value_length(values).drop_null() if kinds[name] == EMBEDDING else pa.array([1])
        widths[name] = usual_width(to_numpy(lengths)) or 1

    def schema_of(events: list[str], own: list[str]) -> Schema:
        names = [*events, *own]
        schema = Schema(names, [kinds[name] for name in names], [widths[name] for name in names], len(own))
        return assembly.arranging(schema, has_cutoffs)

    schema = schema_of(names, [])
    if schema.event_time:
        # They must outlast the events, all of which may lie after the cut-off.
        others = [name for name in names if name != schema.event_time and name not in assembly.features]
        own = [name for name in others if _is_of_the_bag(name, schema.event_time, pieces)]
        schema = schema_of([name for name in names if name not in own], own)
    if not assembly.ids:
        assembly = _in_own_zone(assembly, pieces)
    assembly = replace(assembly, cutoff=assembly.cutoff or (CUTOFF if has_cutoffs else None))
    latest = _latest_cutoff(pieces, assembly.time_zone)
    return (
        assembly,
        schema,
        [_raw(schema, pieces.pop(0), assembly.time_zone, latest) for _ in range(len(pieces))],
    )


def _is_of_the_bag(name: str, time: str, pieces: Sequence[Piece]) -> bool:
    """Whether a column is constant in every bag, and is filled in the rows that are no events, if any."""
    blanks = [piece.columns[name].filter(piece.columns[time].is_null()) for piece in pieces]
    if sum(map(len, blanks)) and all(values.null_count == len(values) for values in blanks):
        return False
    return not any(len(piece.differing(name)) for piece in pieces)


def _in_own_zone(assembly: Assembly, pieces: Iterable[Piece]) -> Assembly:
    zones = (getattr(values.type, "tz", None) for piece in pieces for values in piece.columns.values())
    return assembly.in_zone(None, next(filter(None, zones), None), None, False)


def raw_bags(
    bags: Sequence[Any], schema: Schema, blocks: int = 1, model: Assembly | None = None
) -> Iterator[RawBags]:
    """The checked bags, with a model's columns, in pieces of so many blocks."""
    given = gathered_by(bags)
    for piece, rows in _in_models_order(bags, schema, blocks, model):
        zone = (
            model.zone_for(given if given and given.ids else _in_own_zone(Assembly(), [piece]))
            if model
            else None
        )
        piece = piece if rows is None else piece.taken(rows)
        yield _raw(schema, piece, zone, _latest_cutoff([piece], zone))


def given_positions(bags: Sequence[Any], schema: Schema, model: Assembly | None) -> list[np.ndarray] | None:
    """For each bag, where the rows that `raw_bags` gives were given; None if it moves none."""
    if not _order_column(bags, schema, model):
        return None
    return [
        rows[start:stop] - start
        for piece, rows in _in_models_order(bags, schema, 1, model)
        if rows is not None
        for start, stop in zip(piece.offsets[:-1], piece.offsets[1:], strict=True)
    ]


def _order_column(bags: Sequence[Any], schema: Schema, model: Assembly | None) -> str | None:
    """The model's order column, if it is no feature and these bags have it."""
    if not (model and model.order and schema.ordered) or schema.sorted_by or not len(bags):
        return None
    if model.order in (feature_names_of([first_filled(bags)]) or ()):
        return model.order
    if (given := gathered_by(bags)) and given.ids and given.order is None:
        raise model.unordered()
    return None


def need_columns(bags: Sequence[Any], schema: Schema, model: Assembly | None) -> bool:
    """Whether `raw_bags` must read these bags. Otherwise they are matrices of the model's numbers."""
    return are_tables(bags) or not schema.is_numeric or bool(_order_column(bags, schema, model))


def _in_models_order(
    bags: Sequence[Any], schema: Schema, blocks: int, model: Assembly | None
) -> Iterator[tuple[Piece, np.ndarray | None]]:
    if not len(bags):
        raise InputError("There are no bags.")
    order = _order_column(bags, schema, model)
    if not isinstance(bags, EventTables):
        bags = [_as_frame(bag, position, schema) for position, bag in enumerate(bags)]
    first = first_filled(bags)
    refuse_split_times(model, first.columns)
    if schema.event_time and (len(first) or isinstance(bags, EventTables)) and CUTOFF not in first.columns:
        raise InputError(f"{NO_CUTOFF} Give each bag the column {CUTOFF!r}, or read them with cutoff=.")
    names = list(dict.fromkeys([*schema.names, *([order] if order else [])]))
    for piece in pieces_of(bags, names, bool(schema.event_time), "the model", blocks * BLOCK_BYTES):
        yield piece, piece.order_by(order, schema.names) if order else None


def _as_frame(bag: Any, position: int, schema: Schema) -> pd.DataFrame:
    if isinstance(bag, pd.DataFrame):
        return bag
    if isinstance(bag, np.ndarray) and schema.is_numeric and (names := feature_names_of([bag])):
        return pd.DataFrame(bag, columns=names)
    named = [name for name, kind in zip(schema.names, schema.kinds, strict=True) if kind != NUMBER]
    raise InputError(
        f"Bag {position} must be a DataFrame, with columns such as {(named or schema.names)[0]!r}."
    )


def _cutoffs(piece: Piece, zone: str | None) -> np.ndarray:
    values = piece.own[CUTOFF]
    if not (is_time(values.type) or pa.types.is_null(values.type)):
        raise no_time(CUTOFF, str(values.type))
    return clock_seconds(values, zone)


def _latest_cutoff(pieces: Sequence[Piece], zone: str | None) -> float:
    """It stands in for the cut-off of a bag that has no row to hold one. No event depends on it."""
    known = [np.fmax.reduce(_cutoffs(piece, zone)) for piece in pieces if CUTOFF in piece.own]
    return float(np.nan_to_num(np.fmax.reduce([np.nan, *known]), nan=time.time()))


def _raw(schema: Schema, piece: Piece, zone: str | None, latest: float) -> RawBags:
    if schema.is_numeric and not schema.ordered and not piece.sizes.all():
        raise InputError(f"Bag {piece.start + piece.sizes.argmin()} {EMPTY}.")
    fields = {"size": pa.array(piece.sizes)}
    for at, (name, kind) in enumerate(zip(schema.names, schema.kinds, strict=True)):
        values = piece.own[name] if name in piece.own else piece.columns[name]
        require_kind(name, kind, kind_of(name, values.type), str(values.type))
        values = on_the_clock(values, zone) if kind == TIME else values
        fields |= (
            {f"{OF_THE_BAG}_{at}": values} if name in piece.own else {str(at): lists(values, piece.offsets)}
        )
    if schema.event_time:
        cutoffs = _cutoffs(piece, zone)
        fields[event_columns.CUTOFF] = pa.array(
            np.where(np.isnan(cutoffs) & (piece.sizes == 0), latest, cutoffs)
        )
    events = EventColumn(pa.StructArray.from_arrays(list(fields.values()), list(fields)), schema)
    if events.faults:
        row, cause = min(events.faults.items())
        raise InputError(f"Bag {piece.start + row} {cause}.")
    return events.take(np.arange(len(piece.sizes)))
