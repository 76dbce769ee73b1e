"""The type of a column, judged by its cells or given by a model, and its cells as values of that type."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import unusable
from spark_miml.errors import InputError
from spark_miml.io.arrow import to_numpy
from spark_miml.io.frame import LineError
from spark_miml.io.schema.amounts import Amounts, split_amounts
from spark_miml.io.schema.bag_table import is_instance_type
from spark_miml.io.schema.cells import (
    MISSING,
    Numbers,
    is_number,
    is_numeric,
    is_text,
    numbers_of,
    read_text,
)
from spark_miml.io.schema.columns import folded
from spark_miml.io.schema.dates import ISO, Times, find_times, may_name_dates, names_dates, serial_times
from spark_miml.io.schema.label_cells import ANSWERS, APPLIES, is_unknown, meaning
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr

log = logging.getLogger("spark_miml")

CLOCK_MARK = " + "  # in a saved format, before the name of the column with the time of day

_TYPES = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}
_DECIMAL = r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?"
_FRACTION = r"[-+]?[\d.,'’ ]*[.,]\d+([eE][-+]?\d+)?"
_WHOLE = r"-?(0|[1-9]\d{0,17})"
_DIGIT_CODE = r"0\d+|\d{20,}"  # digits that a number would not give back
# V58, 85123A and 5A1955Z, but not 12kg, 1E5 or the slip 1O0
_LETTER_CODE = r"[A-Za-z]+[-_]?\d[\w.-]*|\d{3,}([A-DF-Z]\w*|E|-\d+)|\d+[A-DF-Z][A-Z\d]*\d[A-Z\d]+"
_NO_DATE = r"0+|0000-00-00.*"  # as SAP and MySQL write a missing date
_CELLS_JUDGED = 200

Faults = dict[int, str]  # the cause for each row that does not fit


class CodesFound(LineError):
    """A column whose first rows are whole numbers turns out to hold codes. `cause` is its name."""


@dataclass(frozen=True)
class Hints:
    """What is known of a column besides its cells."""

    name: str
    path: str
    sep: str | None  # None unless the cells are those of a text file
    options: ReadOptions
    type: str | None = None  # a `type_word`, from a model or from `text_cols`
    format: str | None = None  # from a model
    digits_are_numbers: bool = True  # in a typed table they are codes, since their writer made them text
    finds_codes: bool = True  # not where instances can only be numbers


@dataclass(frozen=True)
class ColumnType:
    arrow: pa.DataType
    times: Times | None = None
    amounts: Amounts | None = None
    doubt: str | None = None  # why the column cannot be read without the user's help
    is_blank: bool = False  # whether the type was chosen without seeing a value
    may_be_codes: str | None = None  # the column's name, if later rows may show that it holds codes

    def floats(self, cells: pa.Array, numbers: Numbers) -> np.ndarray:
        """With NaN for cells that are missing or unusable."""
        values = (self.amounts or numbers).parse_column(cells)
        if self.may_be_codes is not None:
            is_padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
            if (np.isnan(values).any() or pc.any(is_padded).as_py()) and _are_codes(present(cells)):
                raise CodesFound(0, self.may_be_codes)
        return values

    def parse(self, cells: pa.Array, numbers: Numbers, from_text: bool) -> tuple[pa.Array, Faults]:
        """The values, with null for a missing one, and the faults."""
        kind = self.arrow
        if pa.types.is_floating(kind):
            values = self.floats(cells, numbers)
            missing = missing_cells(cells, np.isnan(values))
            wrong = np.flatnonzero(unusable(values) & ~missing).tolist()
            faults = {row: (self.amounts or numbers).fault(cells[row].as_py()) for row in wrong}
            return pa.array(values, mask=missing).cast(kind), faults
        if kind == pa.string():
            return clean_texts(cells) if from_text else cells.cast(kind), {}
        if not is_text(cells.type) and not self.times:
            return cells.cast(kind, safe=False), {}
        texts = texts_of(cells)
        parsed = self.times.parse(texts) if self.times else _each_distinct(texts, kind)
        rows = np.flatnonzero(to_numpy(pc.and_(parsed.is_null(), texts.is_valid())))
        like = f"a {'whole ' * is_numeric(kind)}{type_word(kind)} like the rest of the column"
        if self.times:
            rows = rows[~_matches(texts.take(rows), _NO_DATE)]
            zone = "with a known" if getattr(kind, "tz", None) else "without a"
            like += f" ({self.times.format}, {zone} zone; {option_name('date_format')} gives another format)"
        advice = f"to take the column as text, name it in {option_name('text_cols')}"
        return parsed, {
            row: f"holds {short_repr(texts[row].as_py())}, which is not {like}; {advice}"
            for row in rows.tolist()
        }

    def format(self, cells: pa.Array, numbers: Numbers) -> str | None:
        """What a model saves, so that it reads later files alike. Plain numbers need none."""
        if self.times:
            return self.times.format
        has_commas = (
            is_text(cells.type) and is_numeric(self.arrow) and pc.any(pc.match_substring(cells, ",")).as_py()
        )
        if not self.amounts and not has_commas:
            return None
        amounts = self.amounts or Amounts("", numbers)
        return f"{'1.234,5' if amounts.numbers.decimal == ',' else '1,234.5'} {amounts.unit}".strip()

    def checked(self) -> "ColumnType":
        if self.doubt:
            raise InputError(self.doubt)
        return self


def cells_of(table: pa.Table, position: int, clock: int | None = None) -> pa.Array:
    """One column; with a `clock`, its dates followed by the times of day in that column."""
    cells = table.column(position).combine_chunks()
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if clock is None:
        return cells
    days = texts_of(cells)
    return pc.coalesce(pc.binary_join_element_wise(days, texts_of(cells_of(table, clock)), " "), days)


def clean_texts(cells: pa.Array) -> pa.Array:
    """Cells of a text file as `read_text` gives them, with null for a blank one."""
    encoded = pc.dictionary_encode(cells)
    texts = [read_text(cell) or None for cell in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


def texts_of(cells: pa.Array) -> pa.Array:
    """The cells as trimmed texts, with null for a missing one."""
    texts = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(MISSING)), None, texts)


def present(cells: pa.Array) -> pa.Array:
    return texts_of(cells).drop_null()


def missing_cells(cells: pa.Array, suspects: np.ndarray) -> np.ndarray:
    """Which of the suspects, the cells that gave no value, are blank or say that the value is missing."""
    return (
        suspects & to_numpy(texts_of(cells).is_null()) if is_text(cells.type) and suspects.any() else suspects
    )


def type_word(kind: pa.DataType) -> str:
    """What messages call a field of this type."""
    if is_numeric(kind):
        return "number"
    if is_instance_type(kind):
        return "embedding"
    words = {known: word for word, known in _TYPES.items()}
    return "timestamp" if pa.types.is_timestamp(kind) else words.get(kind, str(kind))


def saved_decimal(format: str | None) -> str | None:
    return {"1.234,5": ",", "1,234.5": "."}.get((format or "").partition(" ")[0])


def column_type(cells: pa.Array, hints: Hints) -> ColumnType | None:
    """The type in which a record holds a column; None if it cannot hold it.

    A column is of a type if half of its cells are, so that a stray word is reported at its line.
    """
    kind, wanted = cells.type, _TYPES.get(hints.type or "")
    wants_times = wanted is not None and pa.types.is_temporal(wanted)
    if wanted == pa.string():
        return ColumnType(wanted)
    may_be_days = wants_times or (
        wanted is None and (may_name_dates(hints.name) or hints.options.date_format)
    )
    if not is_text(kind) and not (may_be_days and (is_numeric(kind) or pa.types.is_null(kind))):
        return _stored_type(kind, wanted)
    texts = present(cells)
    if wanted in (None, pa.date32(), pa.timestamp("us")) and (found := _time_type(texts, hints, wanted)):
        return found
    if not is_text(kind):
        return _stored_type(kind, wanted)
    if not len(texts):
        return ColumnType(
            wanted or (pa.float64() if hints.digits_are_numbers else pa.string()), is_blank=True
        )
    if wanted == pa.bool_() or (hints.digits_are_numbers and _matches(texts, "(?i)true|false").all()):
        return ColumnType(pa.bool_())
    return _number_type(texts, hints) or ColumnType(wanted or pa.string())


def _stored_type(kind: pa.DataType, wanted: pa.DataType | None) -> ColumnType | None:
    if pa.types.is_timestamp(kind):
        return ColumnType(pa.timestamp("us", kind.tz))
    if pa.types.is_date(kind):
        return ColumnType(pa.date32())
    if pa.types.is_signed_integer(kind) or pa.types.is_boolean(kind) or kind == pa.float32():
        return ColumnType(kind)
    if pa.types.is_null(kind):
        return ColumnType(wanted or pa.float64())
    return ColumnType(pa.float64()) if is_numeric(kind) else None


def _time_type(texts: pa.Array, hints: Hints, wanted: pa.DataType | None) -> ColumnType | None:
    given = hints.options.date_format or (hints.format or "").partition(CLOCK_MARK)[0]
    named = wanted is not None or may_name_dates(hints.name)
    # A `date_format` such as %y%m%d takes other columns of numbers only if they have its width.
    width = len(datetime(2000, 12, 30).strftime(given))
    may_fit = named or not _matches(texts, _DECIMAL).all() or _matches(texts, rf"\d{{{width}}}").all()
    dated = _without(texts, _NO_DATE) if named else texts
    times = find_times(dated, given, named) if may_fit else None
    if not times and (wanted or names_dates(hints.name)) and (times := serial_times(dated)):
        log.info(f"{hints.path}: the numbers in {hints.name!r} are read as a spreadsheet's dates.")
    if not times:
        return wanted and ColumnType(wanted, Times(given or ISO, wanted), is_blank=not len(texts))
    if wanted and times.arrow == pa.date32():
        times = replace(times, arrow=wanted)
    doubt = times.rival and (
        f"{hints.path}: in the column {hints.name!r}, dates such as {short_repr(dated[0].as_py())} may be"
        f" {times.format} or {times.rival}. Say which with {option_name('date_format')}, or name the"
        f" column in {option_name('text_cols')}."
    )
    return ColumnType(times.arrow, times, doubt=doubt)


def _number_type(texts: pa.Array, hints: Hints) -> ColumnType | None:
    """None for words and codes."""
    others = _without(texts, _DECIMAL)
    # Whole numbers with only a dash or letters beside them, as in 5- and CAD12, are rather grades and codes.
    are_amounts = _are_amounts(others) & ~_matches(others, r"[\d '’.,]+|\d*-|\w+")
    counted = pc.value_counts(texts)[:_CELLS_JUDGED]
    distinct, counts = counted.field(0), to_numpy(counted.field(1))
    are_numbers = _matches(distinct, _DECIMAL) | (are_amounts.any() and _are_amounts(distinct))
    are_numbers[~are_numbers] = list(map(is_number, distinct.filter(pa.array(~are_numbers)).to_pylist()))
    if hints.type != "number" and 2 * counts[are_numbers].sum() < counts.sum():
        return None
    if are_amounts.any() and (found := _amount_type(texts, hints)):
        return found
    if hints.type != "number" and hints.finds_codes and _are_codes(texts):
        return None
    if hints.type is not None or _has_fractions(texts):
        return ColumnType(pa.float64())
    if not hints.digits_are_numbers:
        return None
    return ColumnType(pa.float64(), may_be_codes=hints.name if hints.sep and hints.finds_codes else None)


def _are_amounts(texts: pa.Array) -> np.ndarray:
    return to_numpy(split_amounts(texts)[0].is_valid())


def _amount_type(texts: pa.Array, hints: Hints) -> ColumnType | None:
    """None for numbers with a stray percentage, or with nothing but signs and spaces."""
    digits, units, is_negative = split_amounts(texts)
    counts = Counter(filter(None, units.to_pylist()))
    unit = (hints.format or "").partition(" ")[2] or max(counts, key=counts.__getitem__, default="")
    if (unit == "%" and 2 * counts[unit] < len(units)) or not (unit or is_negative.any()):
        return None
    cells = pc.unique(digits).drop_null()[: 10 * _CELLS_JUDGED].to_pylist()
    # Where these currencies are written, a comma never marks decimals.
    usual = saved_decimal(hints.format) or ("." if unit[-1:] in (*"$£¥₹",) and unit != "R$" else None)
    try:
        numbers = numbers_of(
            cells, None, hints.options.decimal, f"The column {hints.name!r} of {hints.path}", usual
        )
    except InputError as error:
        return ColumnType(pa.float64(), doubt=str(error))
    return ColumnType(pa.float64(), amounts=Amounts(unit, replace(numbers, given=True)))


def _are_codes(texts: pa.Array) -> bool:
    """Whether a column that is mostly numbers holds codes: 0417 or V58 among numbers that are no measures."""
    has_letters = _matches(texts, _LETTER_CODE).any()
    if not has_letters and not _matches(texts, _DIGIT_CODE).any():
        return False
    # -1 and -9 stand for an unknown code.
    measures = _without(texts.filter(pa.array(_matches(texts, rf"-\d+|{_FRACTION}"))), "-1|-9+")
    return not len(measures) or bool(has_letters and _have_one_width(measures))


def are_measurements(texts: pa.Array) -> bool:
    return _has_fractions(texts) and bool(_matches(texts, _DECIMAL).all())


def _has_fractions(texts: pa.Array) -> bool:
    return bool(_matches(texts, _FRACTION).any()) and not _have_one_width(texts)


def _have_one_width(texts: pa.Array) -> bool:
    """Whether the texts are like the diagnoses 401.9 and 250.00, with three digits before the point."""
    return bool(_matches(texts, r"\d{3}(\.\d\d?)?").all())


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(texts, f"^({pattern})$").fill_null(False))


def _without(texts: pa.Array, pattern: str) -> pa.Array:
    return texts.filter(pa.array(~_matches(texts, pattern)))


def _each_distinct(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Booleans or whole numbers, with null for other texts."""
    if kind == pa.int64():
        return pc.if_else(_matches(texts, _WHOLE), texts, None).cast(kind)
    encoded = pc.dictionary_encode(texts)
    answers = [
        said in APPLIES if said in ANSWERS else None for said in map(meaning, encoded.dictionary.to_pylist())
    ]
    return pa.array(answers, kind).take(encoded.indices)


def loose_type(cells: pa.Array, hints: Hints) -> ColumnType | None:
    """For a column that is no feature: the type that fits all the cells, or else text. Digits stay exact."""
    found = column_type(cells, hints)
    if found is None or not is_text(cells.type) or found.arrow == pa.string():
        return found
    found, texts = replace(found, may_be_codes=None), present(cells)
    if found.doubt:
        log.warning(f"{found.doubt} Until then it is read as text.")
    elif found.arrow == pa.float64() and len(texts) and _matches(texts, _WHOLE).all():
        return ColumnType(pa.int64())
    elif not _matches(texts, r"\d{19,}").any() and (numbers := _own_numbers(texts, hints)):
        return found if not found.parse(cells, numbers, False)[1] else ColumnType(pa.string())
    return ColumnType(pa.string())


def _own_numbers(texts: pa.Array, hints: Hints) -> Numbers | None:
    """None if the decimal mark is unclear."""
    cells: Sequence[str] = pc.unique(texts)[: 10 * _CELLS_JUDGED].to_pylist()
    try:
        return numbers_of(
            cells, hints.sep or ",", hints.options.decimal, hints.path, saved_decimal(hints.format)
        )
    except InputError:
        return None


def _hints(name: str, path: str, sep: str | None, options: ReadOptions) -> Hints:
    saved = next((known for known in options.model_types if folded(known) == folded(name)), name)
    return Hints(
        name,
        path,
        sep,
        options,
        options.model_types.get(saved),
        options.model_formats.get(saved),
        sep is not None,
    )


def _without_gaps(cells: pa.Array) -> pa.Array:
    """With null for texts such as `not reported`."""
    if not is_text(cells.type):
        return cells
    words = pc.unique(_without(cells, r".*\d\d.*")).drop_null().to_pylist()
    return pc.if_else(pc.is_in(cells, pa.array(filter(is_unknown, words), cells.type)), None, cells)


def whole_column(
    cells: pa.Array, name: str, path: str, sep: str | None, options: ReadOptions, as_text: bool = False
) -> pa.Array | None:
    """A column of a label file in the type that fits all its cells; None if no record could hold it."""
    cells = cells if sep is None else clean_texts(cells)
    known, hints = _without_gaps(cells), _hints(name, path, sep, options)
    if as_text and is_text(cells.type):
        return known.cast(pa.string())
    is_used = folded(name) in {
        *map(folded, options.bag_features),
        *re.findall(r"\w+", folded(options.where or "")),
    }
    if is_used and (strict := column_type(known, hints)):
        strict.checked()
    if (found := loose_type(known, replace(hints, type="text") if as_text else hints)) is None:
        return None
    numbers = _own_numbers(present(known), hints) if is_text(cells.type) else None
    values, faults = found.parse(known, numbers or Numbers(), False)
    return cells.cast(pa.string()) if faults or found.arrow == pa.string() else values
