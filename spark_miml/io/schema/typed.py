"""Bags from a table with typed columns, whether a row is a bag or an instance."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.frame import Frame, LineError, LocalFrame, Tables
from spark_miml.io.schema.assembly import ASSEMBLY, Assembly
from spark_miml.io.schema.bag_table import (
    BAG,
    FEATURE_NAMES,
    FIRST_INDEX,
    ID,
    INFO,
    LABEL_NAMES_KEY,
    LABELS_COL,
    SPARK_FIELD,
    UNKNOWN_COL,
    BagMetadata,
    BagTable,
    TypedTable,
    holds_records,
    spare_name,
)
from spark_miml.io.schema.cells import is_list
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, Header, bare
from spark_miml.io.schema.instances import read_instances
from spark_miml.io.schema.labels import LABELS, LabelColumns, label_columns
from spark_miml.io.schema.layout import SAMPLE_ROWS, bag_column, instance_layout, subject_column
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr


def read_typed(table: TypedTable, path: str, options: ReadOptions) -> BagTable:
    rows = table.rows
    header = Header(rows.schema.names, path)
    try:
        if (bag := bag_column(header, rows.schema, options)) is not None:
            return _read_bags(table, header, bag, options)
        layout = instance_layout(header, _sample(rows, path), options, aside=table.aside, whole=rows)
        if names := table.declared.get(FEATURE_NAMES) if layout.metadata.feature_names is None else None:
            layout = replace(layout, metadata=replace(layout.metadata, feature_names=names))
        return read_instances(rows.numbered(), layout, path, options)
    except LineError as error:
        counted = isinstance(rows, LocalFrame)  # Spark does not know a row's number
        raise error.located(path, lambda place: (path, f"row {place[2]}" if counted else "")) from None


def _sample(rows: Frame, path: str) -> pa.Table:
    if not len(sample := rows.head(SAMPLE_ROWS)):
        raise InputError(f"{path} has no rows.")
    return sample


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
    chosen = {} if options.labels else header.many(options.label_cols, "label_cols")
    if (
        not options.labels
        and options.label_cols is None
        and (at := header.usual(LABEL_NAMES, free)) is not None
    ):
        chosen = {at: header.names[at]}
    declared = dict(table.declared)
    for at in (bag, *chosen):
        declared |= json.loads((schema[at].metadata or {}).get(SPARK_FIELD, "{}")).get("metadata", {})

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
    kept = roles | {at: spare_name(header.names[at]) for at in free if at not in used}
    scalars = [at for at in free if at not in used and not pa.types.is_nested(schema[at].type)]
    subject = subject_column(header, [at for at in scalars if schema[at].type != pa.bool_()], options)
    records = holds_records(schema[bag].type)
    metadata = BagMetadata(
        [item.name for item in schema[bag].type.value_type] if records else declared.get(FEATURE_NAMES),
        (parser.names and sorted(parser.names)) if parser else declared.get(LABEL_NAMES_KEY),
        ID if id_at is None else header.names[id_at],
        own_columns=True,
        subject_name=None if subject is None else kept.get(subject),
        first_index=declared.get(FIRST_INDEX),
        assembly=Assembly.from_json(declared.get(ASSEMBLY)),
    )
    return BagTable(
        _with_parsed_labels(rows, kept, list(chosen), parser) if parser else rows.select(kept.items()),
        metadata,
    )


def _label_parser(
    rows: Frame, header: Header, chosen: dict[int, str], options: ReadOptions, declared: list[Any]
) -> LabelColumns | None:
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


def _with_parsed_labels(rows: Frame, kept: dict[int, str], chosen: list[int], parser: LabelColumns) -> Frame:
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
