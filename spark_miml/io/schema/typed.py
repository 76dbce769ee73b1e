"""Bags from a table with typed columns, whether a row is a bag or an instance."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.frame import Frame, LineError, LocalFrame, Tables, only
from spark_miml.io.schema.assembly import ASSEMBLY, Assembly, time_among
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    FEATURE_NAMES,
    FIRST_INDEX,
    ID,
    INFO,
    LABEL_NAMES_KEY,
    LABELS_COL,
    SPARK_FIELD,
    TIME_ZONE,
    UNKNOWN_COL,
    BagMetadata,
    BagTable,
    TypedTable,
    holds_records,
    spare_name,
)
from spark_miml.io.schema.cells import is_list, is_numeric, is_text
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, Header, bare
from spark_miml.io.schema.features import RecordColumns
from spark_miml.io.schema.instances import read_instances
from spark_miml.io.schema.labels import LABELS, LabelColumns, label_columns
from spark_miml.io.schema.layout import SAMPLE_ROWS, bag_column, instance_layout, subject_column
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr
from spark_miml.io.schema.row_filter import RowFilter, columns_in, no_rows
from spark_miml.io.schema.table_sample import TableSample
from spark_miml.io.schema.targets import TargetColumns
from spark_miml.io.schema.times import is_time
from spark_miml.io.schema.typed_columns import cutoff_column

_ISO_DATE = "%Y-%m-%d"  # such texts compare as their dates do


def read_typed(table: TypedTable, path: str, options: ReadOptions) -> BagTable:
    header = Header(table.rows.schema.names, path)
    named = list(columns_in(options.where, header).values())
    try:
        if (bag := bag_column(header, table.rows.schema, options)) is not None:
            passing = table.rows.where(options.where) if options.where else None
            bags = _read_bags(replace(table, rows=passing or table.rows), header, bag, options)
            if passing and not len(only(passing, header.names[:1]).head(1)):
                raise no_rows(path, options.where)
            return replace(bags, metadata=replace(bags.metadata, filtered_on=named if passing else None))
        return _read_instances(table, header, options)
    except LineError as error:
        counted = isinstance(table.rows, LocalFrame)  # Spark does not know a row's number
        raise error.located(path, lambda place: (path, f"row {place[2]}" if counted else "")) from None


def _read_instances(table: TypedTable, header: Header, options: ReadOptions) -> BagTable:
    passing = _passing(table.rows, header, options)
    rows = passing or table.rows
    if not len(sample := rows.head(SAMPLE_ROWS)):
        raise no_rows(header.path, options.where if passing else None)
    layout = instance_layout(header, sample, options, aside=table.aside, whole=rows)
    metadata = layout.metadata
    assert metadata.assembly
    features = [
        rows.schema.field(at) for at in map(header.find, metadata.assembly.features) if at is not None
    ]
    metadata = replace(
        metadata,
        feature_names=metadata.feature_names or table.declared.get(FEATURE_NAMES) or None,
        assembly=_in_zone_of(features, table, metadata.assembly, options) or metadata.assembly,
        filtered_on=list(columns_in(options.where, header).values()) if passing else None,
    )
    return read_instances(rows.numbered(), replace(layout, metadata=metadata), header.path, options)


def _passing(rows: Frame, header: Header, options: ReadOptions) -> Frame | None:
    """Spark filters the table as it is stored, and so prunes partitions, unless it would compare texts."""
    if not options.where or (passing := rows.where(options.where)) is None:
        return None
    texts = [at for at in columns_in(options.where, header) if is_text(rows.schema.field(at).type)]
    if not texts or not len(first := rows.head(SAMPLE_ROWS)):
        return passing
    row_filter = RowFilter.of(options.where, TableSample(header, first, None, options, rows))
    if all(
        set(parser.formats.values()) <= {_ISO_DATE} and _is_date(parser)
        for parser in row_filter.parsers.values()
    ):
        return passing
    typed = row_filter.applied(rows.numbered())
    assert typed
    typed.collect(lambda tables: sum(map(len, tables)))  # raises the first fault, with its cause
    return typed.select(list(enumerate(header.names)))


def _is_date(parser: RecordColumns) -> bool:
    return bool(pa.types.is_date(parser.type.field(0).type))


def _in_zone_of(
    features: Sequence[pa.Field], table: TypedTable, assembly: Assembly, options: ReadOptions
) -> Assembly | None:
    """With the zone of the first timestamp that has one. Spark shows each in its session's, not its own."""
    if (zoned := next((field for field in features if getattr(field.type, "tz", None)), None)) is None:
        return None
    own = zoned.type.tz if isinstance(table.rows, LocalFrame) else _noted(zoned).get(TIME_ZONE)
    return assembly.in_zone(options.time_zone, own, options.session_zone, True)


def _noted(field: pa.Field) -> dict[str, Any]:
    """The metadata that the column has in Spark."""
    return dict(json.loads((field.metadata or {}).get(SPARK_FIELD, "{}")).get("metadata", {}))


def _read_bags(table: TypedTable, header: Header, bag: int, options: ReadOptions) -> BagTable:
    """One row a bag: the columns get their usual names, and only labels that are not lists are parsed."""
    rows, path, schema = table.rows, header.path, table.rows.schema
    idle = ["order_col", "feature_cols", "info_cols", "num_features", "first_index"]
    for name in idle if options.labels or options.combine else [*idle, "instance_labels"]:
        if getattr(options, name) is not None:
            raise InputError(f"{option_name(name)} does not apply to {path}, which has one row a bag.")
    ignored = header.many(options.ignore_cols, "ignore_cols")
    free = [at for at in range(len(header.names)) if at != bag and at not in ignored]
    ids = header.many(options.id_col, "id_col", lenient=bool(options.label_file))
    if len(ids) > 1:
        raise InputError(f"{path} has one row a bag, so {option_name('id_col')} must be one column.")
    id_at = next(iter(ids), header.usual(ID_NAMES, free))
    roles = {bag: BAG} if id_at is None else {id_at: ID, bag: BAG}
    if (info := header.find(INFO)) in free and holds_records(schema[info].type):
        roles[info] = INFO
    has_times = holds_records(schema[bag].type) and any(is_time(f.type) for f in schema[bag].type.value_type)
    cutoff = cutoff_column(header, options) if has_times else None
    if cutoff is not None and cutoff in free and is_time(schema[cutoff].type):
        roles[cutoff] = CUTOFF
    chosen = {} if options.labels else header.many(options.label_cols, options.label_option)
    if (
        not options.labels
        and options.label_cols is None
        and (at := header.usual(LABEL_NAMES, free)) is not None
    ):
        chosen = {at: header.names[at]}
    if options.model_has_targets and not options.labels and options.label_cols is None:
        named = [at for at in map(header.find, options.model_labels) if at is not None]
        usual = [at for at in chosen if is_numeric(getattr(schema[at].type, "value_type", schema[at].type))]
        chosen = {at: header.names[at] for at in named or usual}
    declared = dict(table.declared)
    for at in (bag, *chosen):
        declared |= _noted(schema[at])

    parser = _label_parser(rows, header, chosen, options, declared.get(LABEL_NAMES_KEY) or [])
    if chosen and not parser:
        roles[next(iter(chosen))] = LABELS_COL
    if chosen and (unknown := header.usual([bare(UNKNOWN_COL)], free)) is not None:
        kind = schema[unknown].type
        if parser or not (is_list(kind) or pa.types.is_null(kind)):
            raise InputError(
                f"{path}: {header.names[unknown]!r} and the labels must both be lists of labels. Make them"
                f" so, or leave it out with {option_name('ignore_cols')}."
            )
        roles[unknown] = UNKNOWN_COL
    used = {*roles, *chosen.keys() - set(map(header.find, options.carried))}
    kept = roles | {at: spare_name(header.names[at], *roles.values()) for at in free if at not in used}
    scalars = [at for at in free if at not in used and not pa.types.is_nested(schema[at].type)]
    subject = subject_column(header, [at for at in scalars if schema[at].type != pa.bool_()], options)
    records = holds_records(schema[bag].type)
    assembly = Assembly.from_json(declared.get(ASSEMBLY))
    if records:
        fields = list(schema[bag].type.value_type)
        if assembly is None:
            times = [field.name for field in fields if is_time(field.type)]
            assembly = Assembly(time=time_among(times)).in_zone(None, None, options.session_zone, False)
            assembly = _in_zone_of(fields, table, assembly, options) or assembly
        assembly = assembly.in_zone(options.time_zone, None, None, False) if options.time_zone else assembly
        assembly = replace(
            assembly, cutoff=next((header.names[at] for at in roles if roles[at] == CUTOFF), None)
        )
    metadata = BagMetadata(
        [item.name for item in schema[bag].type.value_type] if records else declared.get(FEATURE_NAMES),
        (parser.names and sorted(parser.names)) if parser else declared.get(LABEL_NAMES_KEY),
        ID if id_at is None else header.names[id_at],
        own_columns=True,
        has_targets=isinstance(parser, TargetColumns),
        subject_name=None if subject is None else kept.get(subject),
        first_index=declared.get(FIRST_INDEX),
        assembly=assembly,
    )
    return BagTable(
        _with_parsed_labels(rows, kept, list(chosen), parser) if parser else rows.select(kept.items()),
        metadata,
    )


def _label_parser(
    rows: Frame, header: Header, chosen: dict[int, str], options: ReadOptions, declared: list[Any]
) -> LabelColumns | TargetColumns | None:
    """For a table of only the `chosen` columns. None if there are none, or one that is a list of labels."""
    kinds = [rows.schema[at].type for at in chosen]
    one_list = len(kinds) == 1 and is_list(kinds[0])
    if not chosen:
        return None
    if one_list and pa.types.is_nested(kinds[0].value_type):
        raise InputError(f"{header.path}: a label must be a text or a number, not {kinds[0].value_type}.")
    own = Header([header.names[at] for at in chosen], header.path)
    sample = rows.select([(at, str(at)) for at in chosen]).head(SAMPLE_ROWS)
    names = [str(name) for name in declared]
    parser = label_columns(own, sample, dict(enumerate(chosen.values())), options, declared=names)
    return None if one_list and parser.names is None else parser


def _with_parsed_labels(
    rows: Frame, kept: dict[int, str], chosen: list[int], parser: LabelColumns | TargetColumns
) -> Frame:
    """One pass checks the labels, without reading the bags."""
    ids = [at for at, name in kept.items() if name == ID]

    def count_unknown(tables: Tables) -> int:
        count = 0
        for table in tables:
            try:
                count += len(parser.parse(table, np.arange(len(table)))[1].flatten())
            except LineError as error:
                bag = f" (bag {short_repr(table.columns[-1][error.line].as_py())})" if ids else ""
                raise LineError(error.line + 1, error.cause + bag) from None
        return count

    def convert(tables: Tables) -> Tables:
        for table in tables:
            parsed = parser.parse(table.select(chosen), np.arange(len(table)))
            yield pa.table(
                [*map(table.column, kept), *parsed], names=[*kept.values(), LABELS_COL, UNKNOWN_COL]
            )

    any_unknown = any(rows.select([(at, str(at)) for at in chosen + ids]).collect(count_unknown))
    fields = [rows.schema.field(at).with_name(name) for at, name in kept.items()]
    added = [(name, LABELS) for name in (LABELS_COL, UNKNOWN_COL) if any_unknown or name != UNKNOWN_COL]
    return rows.map(convert, pa.schema([*fields, *added]))
