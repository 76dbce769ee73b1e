"""A table with one row an instance: parse its rows, check them all in one pass, and gather them into bags."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.arrow import lists, to_numpy
from spark_miml.io.frame import PLACE, PLACE_FIELDS, Frame, LineError, Tables, fault_at, only
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    ID,
    INFO,
    LABELS_COL,
    ORDER,
    PER_INSTANCE,
    RANK,
    UNKNOWN_COL,
    BagTable,
)
from spark_miml.io.schema.columns import ID_JOINER
from spark_miml.io.schema.features import NumberColumns, PairColumn
from spark_miml.io.schema.fields import cells_of, clean_texts
from spark_miml.io.schema.gathering import gather, order_ranks, sorted_within_bags
from spark_miml.io.schema.labels import LABELS, MOST_LABELS, check_labels
from spark_miml.io.schema.layout import InstanceLayout
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr
from spark_miml.io.schema.row_filter import no_rows
from spark_miml.io.schema.typed_columns import parsed, parsed_cutoffs

log = logging.getLogger("spark_miml")

_GAPS = "_gaps"  # whether a batch lacks some number
_TO_LEAVE_OUT = f"to leave such rows out, set handleInvalid to skip, or {option_name('bad_bags')} to keep"
_BATCH_BYTES = 4 << 20  # smaller batches are joined first, since each costs milliseconds


@dataclass
class _Survey:
    labels: set[str] = field(default_factory=set)
    any_rows: bool = False
    any_unknown: bool = False
    any_gaps: bool = False


def read_instances(
    cells: Frame, layout: InstanceLayout, path: str, options: ReadOptions, whole_bags: bool = False
) -> BagTable:
    """`cells` ends in the PLACE columns; with `whole_bags`, no bag is in two batches. Raises LineError."""
    if layout.row_filter and (passing := layout.row_filter.applied(cells)):
        cells, layout = (
            passing,
            replace(
                layout,
                metadata=replace(layout.metadata, filtered_on=list(layout.row_filter.columns.values())),
            ),
        )
    if not options.strict:
        cells = _with_ids(cells, layout, path)
    if isinstance(layout.features, PairColumn):
        pairs = _with_index_range(cells, layout.features, path, options)
        layout = replace(
            layout, features=pairs, metadata=replace(layout.metadata, first_index=pairs.first_index)
        )
    elif options.num_features is not None or options.first_index is not None:
        raise InputError(f"{path} has no index:value pairs, so num_features and first_index do not apply.")
    strict, union, names = options.strict, options.instance_labels == "any", layout.metadata.label_names
    agreeing, keys = list(layout.agreeing.items()), [ID, CUTOFF] if layout.cutoffs else [ID]

    def gathered(tables: Tables) -> Tables:
        return (gather(table, union, names, agreeing, keys=keys) for table in tables)

    def in_order(tables: Tables) -> Tables:
        time = layout.metadata.assembly.time if layout.metadata.assembly else None
        return (sorted_within_bags(table, time) for table in tables)

    def pieces(layout: InstanceLayout) -> Frame:
        """A row for each bag of each batch, so that the shuffle moves few rows."""
        return cells.map(
            lambda tables: gathered(_parse(table, layout, strict) for table in _joined(tables)),
            _schema(cells.schema, layout),
        )

    def survey(tables: Tables) -> _Survey:
        found = _Survey()
        for rows in tables:
            bags = gather(rows, union, names, agreeing, keys=keys)
            found.any_rows = True
            found.any_unknown |= len(pc.list_flatten(bags[UNKNOWN_COL])) > 0
            found.any_gaps |= pc.any(rows[_GAPS]).as_py()
            if len(found.labels) <= MOST_LABELS:
                found.labels.update(pc.unique(pc.list_flatten(bags[LABELS_COL])).to_pylist())
        return found

    bags = pieces(layout)
    light = only(bags, (ID, CUTOFF, LABELS_COL, UNKNOWN_COL, _GAPS, *layout.agreeing, *PLACE))
    can_disagree = (layout.labels or agreeing) and not whole_bags
    surveys = (light.grouped(ID) if can_disagree else light).collect(survey)
    if not any(found.any_rows for found in surveys):
        raise no_rows(path, options.where if layout.metadata.filtered_on else None)
    if not options.has_targets:
        check_labels(set().union(*(found.labels for found in surveys)), path)
    if isinstance(layout.features, NumberColumns) and any(found.any_gaps for found in surveys):
        log.warning(
            f"{path}: some numbers are missing, so instances are read as records, which may hold nulls."
        )
        layout = replace(layout, features=layout.features.as_record())
        bags = pieces(layout)
    if not whole_bags:
        bags = bags.grouped(ID).map(gathered, bags.schema)
    if layout.order is not None or options.always_sorted:
        bags = bags.map(in_order, bags.schema)
    if options.in_order and not whole_bags:
        bags = bags.in_file_order()
    dropped = {_GAPS, *PLACE} | (set() if any(found.any_unknown for found in surveys) else {UNKNOWN_COL})
    ids = cells.map(
        lambda tables: (pa.table({ID: pc.unique(_ids(table, layout))}) for table in _joined(tables)),
        pa.schema([bags.schema.field(ID)]),
    )
    return BagTable(only(bags, set(bags.schema.names) - dropped), layout.metadata, ids)


def _schema(cells: pa.Schema, layout: InstanceLayout) -> pa.Schema:
    id_field = cells.field(layout.ids[0]).with_name(ID) if len(layout.ids) == 1 else (ID, pa.string())
    fields = [id_field, (BAG, pa.list_(layout.features.type)), (LABELS_COL, LABELS), (UNKNOWN_COL, LABELS)]
    if layout.info:
        fields.append((INFO, pa.list_(layout.info.type)))
    fields += [cells.field(at).with_name(name) for at, name in layout.carried.items()]
    if layout.order is not None:
        order = layout.order_parser.type.field(0) if layout.order_parser else cells.field(layout.order)
        fields += [(ORDER, pa.list_(order.type)), (RANK, pa.list_(pa.float64()))]
    if layout.cutoffs:
        fields.append(layout.cutoffs.type.field(0).with_name(CUTOFF))
    fields += [parser.type.field(0).with_name(name) for name, parser in layout.case_features.items()]
    return pa.schema([*fields, (_GAPS, pa.bool_()), *PLACE_FIELDS])


def _joined(tables: Tables) -> Tables:
    held, size = [], 0
    for table in tables:
        held.append(table)
        if (size := size + table.get_total_buffer_size()) >= _BATCH_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _with_index_range(cells: Frame, pairs: PairColumn, path: str, options: ReadOptions) -> PairColumn:
    """Unless the options or a model say where the indices start and end, that takes a pass of its own."""
    first = options.model_first_index if options.first_index is None else options.first_index
    width = options.num_features or options.model_width

    def extremes(tables: Tables) -> list[int]:
        indices = (pairs.entries(table)[0] for table in tables)
        return [int(end) for own in indices if len(own) for end in (own.min(), own.max())]

    known = first is not None and width is not None
    ends = [] if known else [end for part in cells.collect(extremes) for end in part]
    if first is None:
        first = min([1, *ends])
        if first == 0:
            log.warning(
                f"{path} has the index 0, so its features are counted from 0. Read files that go with it"
                f" with {option_name('first_index')} set to 0."
            )
    width = width or max([first, *ends]) - first + 1
    return replace(pairs, first_index=first, width=width)


def _column(table: pa.Table, at: int, layout: InstanceLayout) -> pa.Array:
    return clean_texts(cells_of(table, at)) if layout.from_text else cells_of(table, at)


def _lacks_id(table: pa.Table, at: int, layout: InstanceLayout) -> np.ndarray:
    return to_numpy(_column(table, at, layout).is_null(nan_is_null=True))


def _with_ids(cells: Frame, layout: InstanceLayout, path: str) -> Frame:
    """Without the rows that belong to no bag, which a pass counts."""

    def lacking(table: pa.Table) -> np.ndarray:
        return np.any([_lacks_id(table, at, layout) for at in layout.ids], axis=0)

    if not (count := sum(cells.collect(lambda tables: sum(int(lacking(table).sum()) for table in tables)))):
        return cells
    log.warning(f"{path}: rows that have no id, and were left out: {count:,}.")
    return cells.map(
        lambda tables: filter(len, (t.filter(pa.array(~lacking(t))) for t in tables)), cells.schema
    )


def _ids(table: pa.Table, layout: InstanceLayout) -> pa.Array:
    parts: Sequence[pa.Array] = [_column(table, at, layout) for at in layout.ids]
    for at, part in zip(layout.ids, parts, strict=True):
        if (missing := to_numpy(part.is_null(nan_is_null=True))).any():
            cause = f"the bag's id, in column {layout.names[at]!r}, is missing; {_TO_LEAVE_OUT}"
            raise fault_at(table, int(missing.argmax()), cause)
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), ID_JOINER)


def _parse(table: pa.Table, layout: InstanceLayout, strict: bool) -> pa.Table:
    """Each row as a bag of one instance, with its id, its labels, and the other columns that are kept."""
    ids = _ids(table, layout)
    result = {ID: ids}
    for name, parser in {BAG: layout.features, INFO: layout.info}.items():
        if parser:
            result[name], faults = parser.parse(table)
            if faults and (strict or name == INFO):
                row, (at, cause) = min(faults.items())
                raise fault_at(
                    table, row, f"column {layout.names[at]!r} of bag {short_repr(ids[row].as_py())} {cause}"
                )
    may_lack = isinstance(layout.features, NumberColumns) and layout.features.allows_gaps
    result[_GAPS] = pa.repeat(may_lack and pc.any(pc.is_nan(result[BAG].flatten())).as_py(), len(table))
    labels = unknown = pa.nulls(len(table), LABELS)
    try:
        if layout.labels:
            labels, unknown = layout.labels.parse(table, np.arange(len(table)))
        if layout.unknown:
            unknown = layout.unknown.parse(table, np.arange(len(table)))[0].fill_null([])
    except LineError as error:
        raise fault_at(
            table, error.line, f"{error.cause} (bag {short_repr(ids[error.line].as_py())})"
        ) from None
    result |= {LABELS_COL: labels, UNKNOWN_COL: unknown}
    if layout.order is not None:
        keys = layout.order_parser
        order = parsed(keys, table) if keys else _column(table, layout.order, layout)
        result |= {ORDER: order, RANK: order_ranks(order, layout.features.numbers)}
    if layout.cutoffs:
        result[CUTOFF] = parsed_cutoffs(layout.cutoffs, table)
    result |= {name: parsed(parser, table) for name, parser in layout.case_features.items()}
    result |= {
        name: lists(result[name], np.arange(len(table) + 1)) for name in PER_INSTANCE if name in result
    }
    result |= {name: _column(table, at, layout) for at, name in layout.carried.items()}
    return pa.table(result | dict(zip(PLACE, table.columns[-len(PLACE) :], strict=True)))
