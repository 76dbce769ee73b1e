"""JSON Lines, in two passes: the first checks every line and finds the types, and the second converts."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from spark_miml.errors import EmptyInput, InputError
from spark_miml.io.formats.detection import MOST_DEPTH, Executor, InputFiles
from spark_miml.io.formats.lines import FilePart, line_locator, parse_parts
from spark_miml.io.frame import LineError, Tables
from spark_miml.io.schema.bag_table import (
    BAG,
    BAG_TYPE,
    FEATURE_NAMES,
    LABEL_NAMES_KEY,
    VECTOR,
    TypedTable,
    first_fault,
    holds_records,
    is_vector,
)
from spark_miml.io.schema.cells import Numbers, clean
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, bare, folded, items_of
from spark_miml.io.schema.options import ReadOptions, short_repr
from spark_miml.io.schema.table_sample import MIXED

_BATCH_CHARS = 4 << 20
_VECTOR_BAGS = pa.list_(VECTOR)
_MIXED = pa.large_string()  # stands for values of several types, which become texts
_TOO_DEEP = f"this is past the limit of {MOST_DEPTH} lists or objects inside each other"

Record = dict[str, Any]


def read(inputs: InputFiles, options: ReadOptions, executor: Executor) -> TypedTable:
    lines, path, encoding = executor.lines(inputs, options.encoding), inputs.path, options.encoding
    try:
        parts = lines.collect(lambda tables: list(parse_parts(tables, encoding, partial(_survey, options))))
    except LineError as error:
        raise error.located(path, line_locator(lines, inputs)) from None
    surveys = [survey for part in parts for survey in part]
    blocks = [block for block, _, _ in surveys]
    types: dict[str, pa.DataType] = {}
    declared: dict[str, Any] = {}
    for _, own_types, own_names in sorted(surveys, key=lambda survey: survey[0]):
        types |= {key: _merged(types.get(key, pa.null()), kind) for key, kind in own_types.items()}
        for key, names in own_names:
            if declared.setdefault(key, names) != names and key == FEATURE_NAMES:
                raise InputError(f"{path} gives different {FEATURE_NAMES} in different places.")
    if not types:
        raise EmptyInput(f"{path} is empty.", path)
    if len(set(map(folded, types))) < len(types):
        raise InputError(f"{path} has keys that differ only in case or spaces: {short_repr(list(types))}.")
    schema = pa.schema(
        pa.field(key, _settled(kind), metadata=MIXED if kind == _MIXED else None)
        for key, kind in types.items()
    )
    convert = partial(parse_parts, encoding=encoding, parse=partial(_convert, schema, options))
    rows = (lines if blocks == sorted(blocks) else lines.in_file_order()).map(convert, schema)
    return TypedTable(rows, declared=declared)


def _survey(
    options: ReadOptions, block: FilePart, lines: Iterable[str]
) -> Iterator[tuple[FilePart, dict[str, pa.DataType], list[tuple[str, Any]]]]:
    """For each batch of records: the type of each key, and any names of features and labels."""
    for numbers, records in _batches(lines):
        types, names = {}, list[tuple[str, Any]]()
        for key in dict.fromkeys(key for record in records for key in record):
            values = [record.get(key) for record in records]
            if key in (FEATURE_NAMES, LABEL_NAMES_KEY) and any(isinstance(value, list) for value in values):
                names += {repr(value): (key, value) for value in values if isinstance(value, list)}.values()
            elif not _is_bag(key, options) or _are_records(values):
                types[key] = _inferred(values)
            else:
                has_vectors = any(isinstance(bag, list) and dict in map(type, bag) for bag in values)
                types[key] = _VECTOR_BAGS if has_vectors else BAG_TYPE
                _bags(numbers, records, key, types[key], options)
        yield block, types, names


def _convert(schema: pa.Schema, options: ReadOptions, block: FilePart, lines: Iterable[str]) -> Tables:
    for numbers, records in _batches(lines):
        columns = []
        for column in schema:
            if _is_bag(column.name, options) and not holds_records(column.type):
                columns.append(_bags(numbers, records, column.name, column.type, options))
            else:
                tidy = clean if bare(column.name) in (*LABEL_NAMES, "unknownlabels") else _composed
                values = [_coerced(record.get(column.name), column.type, tidy) for record in records]
                columns.append(pa.array(values, column.type))
        yield pa.table(columns, schema=schema)


def _batches(lines: Iterable[str]) -> Iterator[tuple[list[int], list[Record]]]:
    numbers, records, size = [], [], 0
    for number, line in enumerate(lines, 1):
        if line.strip():
            numbers.append(number)
            records.append(_record(line.strip(), number))
            size += len(line)
            if size > _BATCH_CHARS:
                yield numbers, records
                numbers, records, size = [], [], 0
    if records:
        yield numbers, records


def _record(line: str, number: int) -> Record:
    if not line.startswith("{") or line == "{":
        kind = "one JSON document, not JSON Lines" if line.startswith(("[", "{")) else "not a JSON object"
        raise LineError(number, f"this is {kind}; write one whole object on each line")
    try:
        record = json.loads(line)
        if "\\ud" in line.lower():
            json.dumps(record, ensure_ascii=False).encode()  # half of a surrogate pair is no text
    except json.JSONDecodeError as error:
        cut = "" if line.rstrip(",").endswith("}") else "; the line may be cut short"
        raise LineError(number, f"this is not valid JSON ({error.msg}: column {error.colno}){cut}") from None
    except RecursionError:
        raise LineError(number, _TOO_DEEP) from None
    except ValueError as error:
        raise LineError(number, f"this is not usable JSON ({error})") from None
    level = [record] if line.count("[") + line.count("{") > MOST_DEPTH else []
    for _ in range(MOST_DEPTH):
        inner = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in inner if type(item) in (list, dict)]):
            return dict(record)
    raise LineError(number, _TOO_DEEP)


def _is_bag(key: str, options: ReadOptions) -> bool:
    return folded(key) == folded(str(options.bag_col or BAG)) != folded(str(options.id_col))


def _are_records(bags: Sequence[Any]) -> bool:
    """Whether the instances are objects with fields of their own, and not sparse vectors."""
    instances = (row for bag in bags if isinstance(bag, list) for row in bag)
    return any(isinstance(row, dict) and row.keys() - {item.name for item in VECTOR} for row in instances)


def _bags(
    numbers: Sequence[int], records: Sequence[Record], key: str, kind: pa.DataType, options: ReadOptions
) -> pa.Array:
    def fault(at: int, cause: str) -> LineError:
        names = items_of(options.id_col) or ID_NAMES
        ids = [v for k, v in records[at].items() if k != key and (bare(k) in names or k in names)]
        return LineError(numbers[at], f"bag {short_repr(ids[0])} {cause}" if ids else f"the bag {cause}")

    values: list[Any] = [record.get(key) for record in records]
    try:
        if kind != BAG_TYPE or not all(isinstance(row, list) for bag in values for row in bag):
            raise TypeError
        bags = pa.array(values, kind)
    except (pa.ArrowException, TypeError, OverflowError):
        for at, value in enumerate(values):
            try:
                values[at] = _parsed_bag(value, is_vector(kind.value_type))
            except (ValueError, OverflowError) as error:
                if options.strict:
                    raise fault(at, str(error)) from None
                values[at] = None
        bags = pa.array(values, kind)
    if options.strict and (bad := first_fault(bags)):
        raise fault(*bad)
    return bags


def _parsed_bag(bag: Any, as_vectors: bool) -> list[Any] | None:
    def number(cell: Any) -> float:
        value = None if isinstance(cell, list | dict) else Numbers().parse(cell)
        if value is None:
            raise ValueError(f"holds {short_repr(cell)}, which is not a number")
        return value

    def instance(row: Any) -> Any:
        stored = row if isinstance(row, dict) else {"values": row}
        if not isinstance(stored.get("values"), list):
            raise ValueError("is not a list of instances, each a list of numbers")
        values, size, indices = list(map(number, stored["values"])), stored.get("size"), stored.get("indices")
        if indices is None:
            return {"type": 1, "values": values} if as_vectors else values
        if not isinstance(indices, list) or not all(
            type(at) is int and abs(at) < 2**31 for at in [size, *indices]
        ):
            raise ValueError("holds a sparse vector whose size or indices are not whole numbers")
        return {"type": 0, "size": size, "indices": indices, "values": values}

    return None if bag is None else [instance(row) for row in (bag if isinstance(bag, list) else [bag])]


def _inferred(values: Sequence[Any]) -> pa.DataType:
    """The type that holds all the values; text, or lists of text, if nothing else does."""
    try:
        return pa.array(values).type
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.list_(pa.string()) if all(isinstance(value, list | None) for value in values) else _MIXED


def _merged(*kinds: pa.DataType) -> pa.DataType:
    if _VECTOR_BAGS in kinds:
        return _VECTOR_BAGS
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in kinds], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        return pa.list_(pa.string()) if all(map(pa.types.is_list, kinds)) else _MIXED


def _settled(kind: pa.DataType) -> pa.DataType:
    """Text in place of the types that no value revealed."""
    if pa.types.is_list(kind):
        return pa.list_(_settled(kind.value_type))
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.struct([(item.name, _settled(item.type)) for item in kind])
    return pa.string() if kind in (pa.null(), _MIXED) or pa.types.is_struct(kind) else kind


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _coerced(value: Any, kind: pa.DataType, tidy: Callable[[str], str]) -> Any:
    if value is None:
        return None
    if pa.types.is_list(kind):
        item_kind = kind.value_type
        return [_coerced(item, item_kind, tidy) for item in value]
    if pa.types.is_struct(kind):
        return {item.name: _coerced(value.get(item.name), item.type, tidy) for item in kind}
    if pa.types.is_string(kind):
        return tidy(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return float(value) if pa.types.is_floating(kind) else value
