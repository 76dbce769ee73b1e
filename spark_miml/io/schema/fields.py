"""The type of a column that is not only numbers, and its cells as values of that type."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import unusable
from spark_miml.errors import InputError
from spark_miml.io.arrow import to_numpy
from spark_miml.io.schema.bag_table import is_instance_type
from spark_miml.io.schema.cells import (
    Numbers,
    is_missing,
    is_number,
    is_numeric,
    is_text,
    numbers_of,
    read_text,
)
from spark_miml.io.schema.label_cells import is_unknown
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = rf"{_DATE}([T ]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?)?"
_WHOLE = r"-?(0|[1-9]\d{0,17})"
_CODE = r"0\d+|\d{19,}"  # digits that a number would not give back
_CELLS_JUDGED = 200


def cells_of(table: pa.Table, position: int) -> pa.Array:
    cells = table.column(position).combine_chunks()
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def clean_texts(cells: pa.Array) -> pa.Array:
    """Cells of a text file as `read_text` gives them, with null for a blank one."""
    encoded = pc.dictionary_encode(cells)
    texts = [read_text(cell) or None for cell in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


def field_type(cells: pa.Array, from_text: bool, is_feature: bool = True) -> pa.DataType | None:
    """The type in which a record holds a column, judged by some of its cells; None if it cannot hold it.

    Texts are searched for dates and times. Only cells `from_text` may also be numbers or booleans. A column
    is of a type if half of its cells are, so that a stray word is reported at its line. Unless it
    `is_feature`, all must be, and whole numbers stay whole.
    """
    kind = cells.type
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_date(kind):
        return pa.date32()
    if pa.types.is_signed_integer(kind) or pa.types.is_boolean(kind) or kind == pa.float32():
        return kind
    if is_numeric(kind) or pa.types.is_null(kind):
        return pa.float64()
    if not is_text(kind):
        return None
    counted = pc.value_counts(cells)[: _CELLS_JUDGED if is_feature else None]
    pairs = zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True)
    texts = [(text.strip(), count) for text, count in pairs if not is_missing(text)]

    def holds(test: Any, share: float = 0.5 if is_feature else 1.0) -> bool:
        matches = re.compile(test).fullmatch if isinstance(test, str) else test
        return sum(count for text, count in texts if matches(text)) >= share * sum(
            count for _, count in texts
        )

    if not texts:
        return pa.float64() if from_text else pa.string()
    if from_text and holds(is_number) and (is_feature or not any(re.fullmatch(_CODE, t) for t, _ in texts)):
        return pa.int64() if not is_feature and holds(_WHOLE) else pa.float64()
    if from_text and holds("(?i)true|false", 1.0):
        return pa.bool_()
    if holds(_DATE, 1.0):
        return pa.date32()
    if holds(rf"{_TIME}(Z|[+-]\d\d(:?\d\d)?)"):
        return pa.timestamp("us", "UTC")
    return pa.timestamp("us") if holds(_TIME) else pa.string()


def whole_column(
    cells: pa.Array, name: str, path: str, sep: str | None, options: ReadOptions, as_text: bool = False
) -> pa.Array | None:
    """A column in the type that fits all its cells, or else as text; None if no record could hold it.

    `sep` is None unless the cells are those of a text file.
    """
    known = cells = cells if sep is None else clean_texts(cells)
    if is_text(cells.type):
        gaps = [text for text in pc.unique(cells).drop_null().to_pylist() if is_unknown(text)]
        known = pc.if_else(pc.is_in(cells, pa.array(gaps, cells.type)), None, cells)
        if as_text:
            return known.cast(pa.string())
    if (kind := field_type(known, sep is not None, is_feature=False)) is None:
        return None
    with suppress(InputError):  # the decimal mark may be unclear
        texts = pc.unique(known).drop_null().to_pylist() if sep and kind == pa.float64() else []
        values, faults = converted(known, kind, numbers_of(texts, sep or ",", None, path), False)
        if not faults and kind != pa.string():
            return values
    return cells.cast(pa.string())


def type_word(kind: pa.DataType) -> str:
    """What messages call a field of this type."""
    if is_numeric(kind):
        return "number"
    if is_instance_type(kind):
        return "embedding"
    words = {pa.bool_(): "boolean", pa.string(): "text", pa.date32(): "date"}
    return "timestamp" if pa.types.is_timestamp(kind) else words.get(kind, str(kind))


def converted(
    cells: pa.Array, kind: pa.DataType, numbers: Numbers, from_text: bool
) -> tuple[pa.Array, dict[int, str]]:
    """The cells as `kind`, with null for a missing one; and the cause for each row of another type."""
    if pa.types.is_floating(kind):
        values = numbers.parse_column(cells)
        missing = missing_cells(cells, np.isnan(values))
        wrong = np.flatnonzero(unusable(values) & ~missing).tolist()
        return pa.array(values, mask=missing).cast(kind), {
            row: numbers.fault(cells[row].as_py()) for row in wrong
        }
    if kind == pa.string():
        return clean_texts(cells) if from_text else cells.cast(kind), {}
    if not is_text(cells.type):
        return cells.cast(kind, safe=False), {}
    texts = pc.utf8_trim_whitespace(cells)
    with suppress(pa.ArrowInvalid):
        return texts.cast(kind), {}
    texts = pc.if_else(missing_cells(cells, np.ones(len(cells), bool)), None, texts)
    with suppress(pa.ArrowInvalid):
        return texts.cast(kind), {}
    odd = pc.is_in(texts, pa.array(_not_of_type(pc.unique(texts).drop_null(), kind), texts.type))
    like = f"a {'whole ' * is_numeric(kind)}{type_word(kind)} like the cells above"
    advice = f"; to take the column as text, name it in {option_name('text_cols')}"
    rows = np.flatnonzero(to_numpy(odd)).tolist()
    faults = {row: f"holds {short_repr(texts[row].as_py())}, which is not {like}{advice}" for row in rows}
    return pc.if_else(odd, None, texts).cast(kind), faults


def missing_cells(cells: pa.Array, suspects: np.ndarray) -> np.ndarray:
    """Which of the suspects, the cells that gave no value, are blank or say that the value is missing."""
    if not is_text(cells.type) or not suspects.any():
        return suspects
    words = [text for text in pc.unique(cells.filter(pa.array(suspects))).to_pylist() if is_missing(text)]
    return suspects & to_numpy(pc.is_in(cells, pa.array(words, cells.type)))


def _not_of_type(texts: pa.Array, kind: pa.DataType) -> Sequence[str]:
    """Arrow refuses a whole array for one text, so the odd ones are found by halving."""
    try:
        texts.cast(kind)
    except pa.ArrowInvalid:
        half = len(texts) // 2
        return (
            [*_not_of_type(texts[:half], kind), *_not_of_type(texts[half:], kind)]
            if half
            else texts.to_pylist()
        )
    return []
