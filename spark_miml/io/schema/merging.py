"""Bags from several tables, whose rows are joined by column name."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.arrow import lists, matrix_rows, to_numpy, unpack_lists
from spark_miml.io.frame import FILE, PLACE, PLACE_FIELDS, Frame, LineError, Tables, only, widened
from spark_miml.io.schema.assembly import Assembly
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    ID,
    INFO,
    LABELS_COL,
    ORDER,
    PER_INSTANCE,
    UNKNOWN_COL,
    BagTable,
    holds_records,
)
from spark_miml.io.schema.cells import is_list
from spark_miml.io.schema.fields import type_word
from spark_miml.io.schema.gathering import bag_numbers, gather, sorted_within_bags
from spark_miml.io.schema.options import TABLE, ReadOptions, listed, option_name
from spark_miml.io.schema.times import is_time

SOURCE = "source"  # the feature that tells of which kind of table an event is
_TYPES = {"number": pa.float64(), "boolean": pa.bool_(), "date": pa.date32(), "timestamp": pa.timestamp("us")}


def merged(tables: Mapping[str, BagTable], options: ReadOptions) -> BagTable:
    """Rows with one id are one bag, whichever table they are in. Tables of whole bags follow one another."""
    parts, saved = list(tables.values()), options.assembly.sources if options.assembly else {}
    first, path = parts[0].metadata, ", ".join(tables)
    if len(parts) == 1 and (not saved or first.own_columns):
        return parts[0]
    if len({part.metadata.own_columns for part in parts}) > 1:
        raise InputError(f"{path}: some of these have a row for each bag, and some for each instance.")
    for name, role in {ORDER: "order column", CUTOFF: "cut-offs"}.items():
        if len({name in part.rows.schema.names for part in parts}) > 1:
            raise InputError(f"{path}: only some of these have the {role}.")
    assembly = first.assembly or Assembly()
    sources = dict(saved) or _sources(tables)
    instance = _instance_of_all(tables, options.assembly if saved else None, bool(sources))
    schema = _unified([part.rows.schema for part in parts], instance, path)

    def in_common(number: int, part: BagTable) -> Frame:
        names = part.metadata.feature_names or ()
        source = next((name for name, own in sources.items() if set(own) == set(names)), None)
        if sources and source is None:
            raise InputError(f"{list(tables)[number]} is like none of the model's tables, {listed(sources)}.")
        convert = partial(_converted, schema, f"{number:06}", names, first.feature_names or (), source)
        return part.rows.numbered().map(lambda batches: map(convert, batches), schema)

    rows = reduce(lambda before, after: before.followed_by(after), map(in_common, range(len(parts)), parts))
    declared = [part.metadata.label_names for part in parts if part.metadata.label_names]
    has_targets = any(part.metadata.has_targets for part in parts)
    if has_targets and len(set(map(tuple, declared))) > 1:
        raise InputError(f"{path} differ in their targets: {listed(declared)}.")
    metadata = replace(
        first,
        has_targets=has_targets,
        feature_names=[field.name for field in instance] if sources else first.feature_names,
        label_names=sorted(set().union(*declared)) or None,
        labelled=any(part.metadata.labelled and LABELS_COL in part.rows.schema.names for part in parts),
        subject_name=next(filter(None, (part.metadata.subject_name for part in parts)), None),
        filtered_on=first.filtered_on
        if all(part.metadata.filtered_on is not None for part in parts)
        else None,
    )
    if options.where and len({part.metadata.filtered_on is None for part in parts}) > 1:
        raise InputError(f"The filter {options.where!r} names a column that only some of {path} have.")
    if sources:
        owns = [part.metadata.assembly or Assembly() for part in parts]
        if len(times := [own.time for own in owns if own.time]) and (len(times), len(set(times))) != (
            len(owns),
            1,
        ):
            found = listed(own.time or "none" for own in owns)
            raise InputError(
                f"{path}: each table must have the events' time, under one name. They have {found}."
            )
        assembly = replace(
            assembly,
            features={field.name: type_word(field.type) for field in instance},
            formats={name: format for own in reversed(owns) for name, format in own.formats.items()},
            sources=sources,
        )
        metadata = replace(metadata, assembly=assembly)
    if not first.own_columns and len(parts) > 1:
        rows = _gathered(rows, metadata.label_names, assembly.time, path, options)
    rows = rows.in_file_order() if options.in_order and len(parts) > 1 else rows
    return BagTable(only(rows, set(schema.names) - set(PLACE)), metadata)


def _sources(tables: Mapping[str, BagTable]) -> dict[str, Sequence[str]]:
    """A name for each set of features, after the first table that has it; none if all have the same."""
    sources: dict[str, Sequence[str]] = {}
    for path, part in tables.items():
        if (names := part.metadata.feature_names or ()) and set(names) not in map(set, sources.values()):
            name = posixpath.basename(path.removeprefix(TABLE).rstrip("/"))
            name = name if path.startswith(TABLE) else name.partition(".")[0]
            sources[f"{name} {len(sources) + 1}" if name in sources else name] = list(names)
    return sources if len(sources) > 1 else {}


def _instance_type(part: BagTable, as_record: bool) -> pa.DataType:
    kind, names = part.rows.schema.field(BAG).type.value_type, part.metadata.feature_names
    return (
        pa.struct([(name, pa.float64()) for name in names]) if as_record and names and is_list(kind) else kind
    )


def _instance_of_all(tables: Mapping[str, BagTable], model: Assembly | None, has_source: bool) -> pa.DataType:
    path = ", ".join(tables)
    as_records = has_source or any(
        holds_records(part.rows.schema.field(BAG).type) for part in tables.values()
    )
    instances = [_instance_type(part, as_records) for part in tables.values()]
    if not all(holds_records(pa.list_(kind)) for kind in instances):
        return _common_type(instances, "instances", path)
    fields = {field.name: field for field in _common_type(instances, "instances", path)}
    if has_source and SOURCE in fields:
        raise InputError(f"{path}: the feature {SOURCE!r} is to tell the tables apart. Rename that column.")
    for name, word in (model.features if model else {}).items():  # those of the tables that are not given
        fields.setdefault(
            name, pa.field(name, _TYPES.get(word, pa.null() if word == "embedding" else pa.string()))
        )
    return pa.struct((fields | {SOURCE: pa.field(SOURCE, pa.string())} if has_source else fields).values())


def _common_type(kinds: Sequence[pa.DataType], name: str, path: str) -> pa.DataType:
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    if all(map(is_list, kinds)):
        return pa.list_(_common_type([kind.value_type for kind in kinds], name, path))
    if all(holds_records(pa.list_(kind)) for kind in kinds):
        fields = [field for kind in kinds for field in kind]
        by_name = {
            field.name: [other.type for other in fields if other.name == field.name] for field in fields
        }
        return pa.struct({own: _common_type(types, own, path) for own, types in by_name.items()})
    zones = {getattr(kind, "tz", None) for kind in kinds}
    if all(map(is_time, kinds)) and (zones == {None} or None not in zones):
        return pa.timestamp("us", getattr(kinds[0], "tz", None))
    if {type_word(kind) for kind in kinds} == {"number"}:
        return pa.int64() if all(map(pa.types.is_integer, kinds)) else pa.float64()
    raise InputError(
        f"{path}: the tables differ in the type of {name!r}: {listed(dict.fromkeys(map(str, kinds)))}. If it"
        f" holds categories, name it in {option_name('text_cols')}."
    )


def _unified(schemas: Sequence[pa.Schema], instance: pa.DataType, path: str) -> pa.Schema:
    """Ids and other columns of the bag are text if the tables differ in their type."""
    fields = {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        own = [schema.field(name) for schema in schemas if name in schema.names]
        kinds = [pa.list_(instance)] if name == BAG else [field.type for field in own]
        is_text = pa.string() in kinds and not any(map(pa.types.is_nested, kinds))
        kind = pa.string() if is_text else _common_type(kinds, name, path)
        fields[name] = own[0] if kind == own[0].type and name != BAG else pa.field(name, kind)
    return pa.schema([*fields.values(), *PLACE_FIELDS])


def _converted(
    schema: pa.Schema,
    number: str,
    names: Sequence[str],
    wanted: Sequence[str],
    source: str | None,
    bags: pa.Table,
) -> pa.Table:
    """One table's bags in the schema of all. `names` are its features, and `wanted` the first table's."""
    columns = dict(zip(bags.column_names, bags.columns, strict=True)) | {FILE: pa.repeat(number, len(bags))}
    for name in {BAG, INFO}.intersection(columns):
        (items, offsets), kind = unpack_lists(bags[name].combine_chunks()), schema.field(name).type.value_type
        if holds_records(pa.list_(kind)):
            own = _columns_of(items, names)
            own |= {SOURCE: pa.repeat(source, len(items))} if source and name == BAG else {}
            fields = widened(pa.table(own), pa.schema(kind)).combine_chunks().columns
            arrays = [field.chunk(0) if field.num_chunks else pa.array([], field.type) for field in fields]
            columns[name] = lists(
                pa.StructArray.from_arrays(arrays, fields=list(kind), mask=items.is_null()), offsets
            )
        elif list(names) != list(wanted) and names and wanted:
            if not is_list(kind):
                raise InputError("Sparse vectors of several tables must have their features in one order.")
            own = _columns_of(items, names)
            values = np.column_stack([to_numpy(own[feature]) for feature in wanted])
            columns[name] = lists(matrix_rows(values), offsets)
    return widened(pa.table(columns), schema)


def _columns_of(instances: pa.Array, names: Sequence[str]) -> dict[str, pa.Array]:
    if is_list(instances.type):
        return {name: pc.list_element(instances, at) for at, name in enumerate(names)}
    return dict(zip((field.name for field in instances.type), instances.flatten(), strict=True))


def _gathered(
    rows: Frame, names: Sequence[str] | None, time: str | None, path: str, options: ReadOptions
) -> Frame:
    """One pass checks that the tables agree on the labels."""
    keys = [name for name in (ID, CUTOFF) if name in rows.schema.names]
    union, is_sorted = options.instance_labels == "any", ORDER in rows.schema.names or options.always_sorted

    def gathered(tables: Tables) -> Tables:
        for table in tables:
            if UNKNOWN_COL not in table.column_names:
                table = table.append_column(UNKNOWN_COL, pa.nulls(len(table), table[LABELS_COL].type))
            bags = gather(_filled(table, bag_numbers(table, keys)), union, names, keys=keys)
            yield sorted_within_bags(bags, time) if is_sorted and BAG in bags.column_names else bags

    try:
        light = only(rows, {*keys, LABELS_COL, UNKNOWN_COL, *PLACE})
        light.grouped(ID).collect(lambda tables: sum(map(len, gathered(tables))))
    except LineError as error:
        raise InputError(f"{path}: {error.cause}.") from None
    return rows.grouped(ID).map(gathered, rows.schema)


def _filled(rows: pa.Table, bag_of: np.ndarray) -> pa.Table:
    """Where one table says nothing of a bag, such as its labels or its subject, it gets what another says."""
    for at, name in enumerate(rows.column_names):
        if name not in PER_INSTANCE and rows[name].null_count:
            is_known = to_numpy(rows[name].is_valid().combine_chunks())
            known = np.flatnonzero(is_known)[::-1]
            first_known = np.unique(bag_of, return_index=True)[1]
            first_known[bag_of[known]] = known
            taken = np.where(is_known, np.arange(len(rows)), first_known[bag_of])
            rows = rows.set_column(at, name, rows[name].take(taken))
    return rows
