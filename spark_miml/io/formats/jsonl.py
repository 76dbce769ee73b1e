"""JSON Lines, in two passes over any lines: `survey` checks them and finds types, `tables` converts."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.formats.text import LineError, clean
from spark_miml.io.schema.bag_table import BAG, BAG_TYPE, FEATURE_NAMES, LABEL_NAMES_KEY, faults, usual_width
from spark_miml.io.schema.cells import Numbers
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, bare, folded
from spark_miml.io.schema.options import ReadOptions, shown

_BATCH_CHARS = 4 << 20
_SCALARS = {type(None): pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}

Record = dict[str, Any]


@dataclass
class Survey:
    types: dict[str, pa.DataType] = field(default_factory=dict)
    names: dict[str, list[Any]] = field(
        default_factory=dict
    )  # featureNames and labelNames, if a line has them

    def add(self, other: "Survey", path: str) -> "Survey":
        for key, kind in other.types.items():
            self.types[key] = _merged(self.types.get(key, pa.null()), kind)
        if FEATURE_NAMES in self.names and other.names.get(FEATURE_NAMES) not in (
            None,
            self.names[FEATURE_NAMES],
        ):
            raise InputError(f"{path} gives different {FEATURE_NAMES} in different places.")
        self.names = other.names | self.names
        return self

    def schema(self, path: str) -> pa.Schema:
        if not self.types:
            raise InputError(f"{path} is empty.")
        if len(set(map(folded, self.types))) < len(self.types):
            raise InputError(
                f"{path} has keys that differ only in case or spaces: {shown(list(self.types))}."
            )
        return pa.schema([(key, _settled(kind)) for key, kind in self.types.items()])


def survey(lines: Iterable[str], options: ReadOptions) -> Survey:
    found = Survey()
    for numbers, records in _batches(lines):
        for number, record in zip(numbers, records, strict=True):
            for key, value in record.items():
                if key in (FEATURE_NAMES, LABEL_NAMES_KEY) and isinstance(value, list):
                    if found.names.setdefault(key, value) != value and key == FEATURE_NAMES:
                        raise LineError(number, f"{key} differs from that of an earlier line")
                elif _is_bag(key, options):
                    found.types[key] = BAG_TYPE
                else:
                    found.types[key] = _merged(found.types.get(key, pa.null()), _type_of(value))
        for key in found.types:
            if _is_bag(key, options) and options.strict:
                _bags(numbers, records, key, options)
    return found


def tables(lines: Iterable[str], schema: pa.Schema, options: ReadOptions) -> Iterator[pa.Table]:
    for numbers, records in _batches(lines):
        columns = []
        for column in schema:
            if _is_bag(column.name, options):
                columns.append(_bags(numbers, records, column.name, options))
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
    except (ValueError, RecursionError) as error:
        raise LineError(number, f"this is not usable JSON ({error})") from None
    return dict(record)


def _is_bag(key: str, options: ReadOptions) -> bool:
    return folded(key) == folded(str(options.bag_col or BAG)) != folded(str(options.id_col))


def _bags(numbers: Sequence[int], records: Sequence[Record], key: str, options: ReadOptions) -> pa.Array:
    def fault(at: int, cause: str) -> LineError:
        names = [options.id_col] if options.id_col else ID_NAMES
        ids = [v for k, v in records[at].items() if k != key and (bare(k) in names or k in names)]
        return LineError(numbers[at], f"bag {shown(ids[0])} {cause}" if ids else f"the bag {cause}")

    values: list[Any] = [record.get(key) for record in records]
    try:
        if not all(isinstance(row, list) for bag in values for row in bag):
            raise TypeError
        bags = pa.array(values, BAG_TYPE)
    except (pa.ArrowException, TypeError, OverflowError):
        for at, value in enumerate(values):
            try:
                values[at] = _parsed_bag(value)
            except (ValueError, OverflowError) as error:
                if options.strict:
                    raise fault(at, str(error)) from None
                values[at] = None
        bags = pa.array(values, BAG_TYPE)
    if options.strict:
        for at, cause in faults(bags, usual_width(bags)):
            raise fault(at, cause)
    return bags


def _parsed_bag(bag: Any) -> list[list[float]] | None:
    def number(cell: Any) -> float:
        value = None if isinstance(cell, list | dict) else Numbers().parse(cell)
        if value is None:
            raise ValueError(f"holds {shown(cell)}, which is not a number")
        return value

    if bag is None:
        return None
    if not isinstance(bag, list) or not all(isinstance(row, list) for row in bag):
        raise ValueError("is not a list of instances, each a list of numbers")
    return [[number(cell) for cell in row] for row in bag]


def _type_of(value: Any) -> pa.DataType:
    if isinstance(value, list):
        return pa.list_(reduce(_merged, map(_type_of, value), pa.null()))
    if isinstance(value, dict):
        return pa.struct([(key, _type_of(item)) for key, item in value.items()])
    return pa.string() if isinstance(value, int) and abs(value) >= 2**63 else _SCALARS[type(value)]


def _merged(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The type that holds both; text if nothing else does."""
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if {one, other} == {pa.int64(), pa.float64()}:
        return pa.float64()
    if pa.types.is_list(one) and pa.types.is_list(other):
        return pa.list_(_merged(one.value_type, other.value_type))
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        types = {item.name: item.type for item in one}
        return pa.struct(
            types | {item.name: _merged(types.get(item.name, pa.null()), item.type) for item in other}
        )
    return pa.string()


def _settled(kind: pa.DataType) -> pa.DataType:
    """Text in place of the types that no value revealed."""
    if pa.types.is_list(kind):
        return pa.list_(_settled(kind.value_type))
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.struct([(item.name, _settled(item.type)) for item in kind])
    return pa.string() if pa.types.is_null(kind) or pa.types.is_struct(kind) else kind


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _coerced(value: Any, kind: pa.DataType, tidy: Callable[[str], str]) -> Any:
    if value is None:
        return None
    if pa.types.is_list(kind):
        return [_coerced(item, kind.value_type, tidy) for item in value]
    if pa.types.is_struct(kind):
        return {item.name: _coerced(value.get(item.name), item.type, tidy) for item in kind}
    if pa.types.is_string(kind):
        return tidy(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return float(value) if pa.types.is_floating(kind) else value
