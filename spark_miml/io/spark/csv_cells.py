"""Turns whole Arrow columns into the cells of a CSV file."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.io.arrow import lists, unpack_lists
from spark_miml.io.schema.cells import is_list, join_list, write_number, write_text


def joined_cells(columns: Sequence[pa.Array], sep: str, decimal: str) -> pa.Array:
    """A text for each row. A list of structs gives a cell for each field of each struct, all else one."""
    return pc.binary_join_element_wise(*(_cells(column, sep, decimal) for column in columns), sep)


def _cells(column: pa.Array, sep: str, decimal: str) -> pa.Array:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        texts = column.cast(pa.string()).fill_null("")
        return texts if decimal == "." else _texts([write_number(x, decimal) for x in texts.to_pylist()])
    if is_list(kind):
        items, offsets = unpack_lists(column)
        if pa.types.is_struct(items.type):
            return pc.binary_join(lists(joined_cells(items.flatten(), sep, decimal), offsets), sep)
        if pa.types.is_floating(items.type):
            numbers = pc.replace_substring(items.cast(pa.string()).fill_null(""), ".", decimal)
            column = pc.if_else(column.is_valid(), pc.binary_join(lists(numbers, offsets), "; "), None)
    return _texts(list(map(_text_cell, column.to_pylist())))


def _text_cell(value: object) -> str:
    return "" if value is None else write_text(join_list(value) if isinstance(value, list) else str(value))


def _texts(values: list[str]) -> pa.Array:
    return pa.array(values, pa.string())
