"""Labels in the columns of a table: a 0/1 column for each, or one column that lists them."""

import ast
import csv
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.formats.text import LineError, clean
from spark_miml.io.schema.cells import as_flag, is_list, is_missing, read_text, split_list
from spark_miml.io.schema.columns import LABEL_PREFIX, Header
from spark_miml.io.schema.options import listed, shown, spelled

log = logging.getLogger("spark_miml")

LABELS = pa.list_(pa.string())
_NO, _YES, _UNKNOWN, _BLANK = range(4)


@dataclass(frozen=True)
class LabelColumns:
    positions: Sequence[int]
    names: Sequence[str] | None = None  # of 0/1 columns; None for one column that lists labels
    seps: str = ""
    blank_is_no: bool = False

    def parse(self, table: pa.Table, lines: np.ndarray) -> tuple[pa.Array, pa.Array]:
        """Each row's labels and unknown labels, sorted. Null labels: nothing is known."""
        columns = [table.column(at).combine_chunks() for at in self.positions]
        if self.names is None:
            none = np.zeros((len(table), 0), dtype=bool)
            return self._parse_lists(columns[0], lines), label_lists(none, [])
        pairs = zip(columns, self.names, strict=True)
        states = np.column_stack([self._parse_flags(column, name, lines) for column, name in pairs])
        unlabelled = (states == _BLANK).all(axis=1)
        unknown = (states >= _UNKNOWN) & ~unlabelled[:, None]
        return label_lists(states == _YES, self.names, unlabelled), label_lists(unknown, self.names)

    def _parse_flags(self, column: pa.Array, name: str, lines: np.ndarray) -> np.ndarray:
        def state(cell: Any) -> int:
            if _is_blank(cell):
                return _NO if self.blank_is_no else _BLANK
            if is_missing(cell):
                return _UNKNOWN
            if (value := as_flag(cell)) is None:
                raise ValueError(f"the label column {name!r} holds {shown(cell)}, not 0, 1 or ? (unknown)")
            return int(value)

        states, codes = _by_value(column, state, lines)
        return np.asarray(np.array(states, dtype=np.int8)[codes])

    def _parse_lists(self, column: pa.Array, lines: np.ndarray) -> pa.Array:
        if is_list(column.type):
            rows = column.to_pylist()
            return pa.array([None if row is None else label_set(row) for row in rows], LABELS)
        lists, codes = _by_value(column, self._split, lines)
        return pa.array(lists, LABELS).take(codes)

    def _split(self, cell: Any) -> list[str] | None:
        if not isinstance(cell, str):
            return None if is_missing(cell) else label_set([cell])
        text = read_text(cell)
        if text == "?":
            return None
        if (items := _written_by_python(text)) is not None:
            return label_set(items)
        bare = _unquoted(text)
        sep = next((sep for sep in self.seps if sep in bare), self.seps[0])
        try:
            return label_set(split_list(text, sep))
        except csv.Error:
            raise ValueError(f"the labels {shown(text)} cannot be split") from None


def label_columns(
    header: Header, sample: pa.Table, chosen: Mapping[int, str], sep: str | None, seps: str = ";|,"
) -> LabelColumns:
    """How to read the `chosen` columns, judged by the first rows. `seps` are the separators to look for."""
    values = {at: distinct(sample, at) for at in chosen}
    prefixed = len(header.prefixed(chosen)) == len(chosen)
    if len(chosen) > 1 and sep:
        raise InputError(f"{spelled('label_sep')} splits one column, not {listed(chosen.values())}.")
    if len(chosen) == 1 and not prefixed:
        [(at, cells)] = values.items()
        if sep or not holds_flags(cells):
            return LabelColumns([at], seps=sep or _separators(cells, seps, header))
    names = [
        clean(header.names[at][len(LABEL_PREFIX) :]) if prefixed else name for at, name in chosen.items()
    ]
    if not header.named:
        names = ["class"] if len(names) == 1 else numbered(len(names))
    if len(set(names)) < len(names) or "" in names:
        raise InputError(
            f"{header.path}: each label column needs a name of its own; they are {listed(names)}."
        )
    cells = [cell for column in values.values() for cell in column]
    flags = set(map(as_flag, cells))
    ticks_only = not prefixed and True in flags and False not in flags and any(map(_is_blank, cells))
    if ticks_only:
        log.warning(f"{header.path}: the label columns hold no 0, so a blank cell is taken as 0.")
    return LabelColumns(list(chosen), names, blank_is_no=ticks_only)


def distinct(sample: pa.Table, position: int) -> list[Any]:
    column = sample.column(position)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return list(column.slice(0, 20).to_pylist())
    return list(pc.unique(column).to_pylist())


def holds_flags(cells: Sequence[Any]) -> bool:
    """Whether the cells are 0/1 (or -1/1, true/false, yes/no), gaps aside."""
    present = [cell for cell in cells if not is_missing(cell)]
    if not present or any(as_flag(cell) is None for cell in present):
        return False
    return len({str(cell).strip().startswith("-") for cell in present if not as_flag(cell)}) < 2


def label_lists(mask: np.ndarray, names: Sequence[str], null: np.ndarray | None = None) -> pa.Array:
    """For each row of an n×l mask, the sorted names of its true columns."""
    order = sorted(range(len(names)), key=names.__getitem__)
    offsets = np.concatenate([[0], np.cumsum(mask.sum(axis=1))]).astype(np.int32)
    values = pa.array(sorted(names), pa.string()).take(np.nonzero(mask[:, order])[1])
    return pa.ListArray.from_arrays(offsets, values, mask=None if null is None else pa.array(null))


def label_set(items: Iterable[Any]) -> list[str]:
    """Labels as clean, distinct, sorted text."""
    whole = (int(item) if isinstance(item, float) and item.is_integer() else item for item in items)
    return sorted({clean(str(item)) for item in whole if item is not None} - {""})


def numbered(count: int) -> list[str]:
    """Names for labels that have none, which sort in file order."""
    return [f"label{number:0{len(str(count))}d}" for number in range(1, count + 1)]


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _unquoted(text: str) -> str:
    return re.sub(r'"[^"]*"', "", text)


def _written_by_python(text: str) -> list[Any] | None:
    """The items of ['a', 'b'], which is how pandas saves a column of lists."""
    if re.fullmatch(r"\[.*\]", text, re.DOTALL) and not re.search(r"""['"]\s+['"]""", text):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return list(ast.literal_eval(text))
    if re.fullmatch(r"\[('[^']*'\s*)+\]", text):  # numpy's arrays have no commas
        return re.findall(r"'([^']*)'", text)
    return None


def _separators(cells: Sequence[Any], seps: str, header: Header) -> str:
    texts = [_unquoted(cell) for cell in cells if isinstance(cell, str)]
    seen = [sep for sep in seps if any(sep in text for text in texts)]
    if ";" in seen and "|" in seen:
        raise InputError(f"{header.path} has both ';' and '|' among its labels. Give {spelled('label_sep')}.")
    return seen[0] if seen else seps


def _by_value(
    column: pa.Array, parse: Callable[[Any], Any], lines: np.ndarray
) -> tuple[list[Any], np.ndarray]:
    """Parse each distinct cell once. Returns the results, and for each row the index of its result."""
    if pa.types.is_null(column.type) or pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    if pa.types.is_nested(column.type):
        raise LineError(int(lines[0]), f"a label column holds values of type {column.type}")
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    codes = encoded.indices.to_numpy()
    results = []
    for code, cell in enumerate(encoded.dictionary.to_pylist()):
        try:
            results.append(parse(cell))
        except ValueError as error:
            raise LineError(int(lines[np.argmax(codes == code)]), str(error)) from None
    return results, codes
