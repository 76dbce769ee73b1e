"""What the cells of a table mean, and how to write cells that a spreadsheet leaves alone."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import wrong_value
from spark_miml.errors import InputError
from spark_miml.io.schema.options import option_name, short_repr

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat")
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.ASCII | re.IGNORECASE)
_GROUP_MARK = "[, '’\xa0\u202f]"
_GROUPED = (
    rf"[+-]?([1-9]\d{{0,2}}({_GROUP_MARK}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})(\.\d*)?"  # or in India's way
)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SWAP_MARKS = str.maketrans(".,", ",.")
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]")
_TIMES = re.compile(r"(\d\d?:[0-5]\d([ap]m)?\s*)+", re.IGNORECASE)
PAIRS = r"[0-9]{1,9}:[^\s:]+(\s+[0-9]{1,9}:[^\s:]+)*|[0-9]{1,9}:[^\s:,;]+([,;]\s*[0-9]{1,9}:[^\s:,;]+)+"
LIST_SEP = ";"
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)

csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document, or an embedding


@dataclass(frozen=True)
class Numbers:
    """How a file writes numbers. Unless the mark is `given`, by the user or a 1,234.5, a 1,234 is refused."""

    decimal: str = "."
    given: bool = False

    def parse(self, cell: Any) -> float | None:
        """The number in a cell: NaN if it is missing, None if it is text."""
        if not isinstance(cell, str):
            return np.nan if cell is None else float(cell)
        text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
        if text.lower() in MISSING:
            return np.nan
        if self.decimal == ",":
            text = swap_marks(text)
        if _NUMBER.fullmatch(text):
            return float(text)
        if re.fullmatch(_GROUPED, text) and (self.given or not _EITHER_WAY.fullmatch(text)):
            return float(re.sub(_GROUP_MARK, "", text))
        return None

    def parse_column(self, cells: pa.Array) -> np.ndarray:
        """float64, with NaN for cells that are missing or text."""
        plain = cells
        if is_text(cells.type):
            plain = pc.utf8_trim_whitespace(cells)
            plain = pc.if_else(
                pc.is_in(plain, pa.array(["", "NA"], plain.type)), None, plain
            )  # the usual gaps
            if self.decimal == ",":
                plain = pc.replace_substring(pc.replace_substring(plain, ".", "'"), ",", ".")
            if self.given:
                is_grouped = pc.match_substring_regex(plain, f"^{_GROUPED}$")
                plain = pc.if_else(is_grouped, pc.replace_substring_regex(plain, _GROUP_MARK, ""), plain)
        try:
            return np.asarray(pc.cast(plain, pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            encoded = pc.dictionary_encode(cells, null_encoding="encode")
            values = np.array([self.parse(cell) for cell in encoded.dictionary.to_pylist()], np.float64)
            return values[encoded.indices.to_numpy()]

    def fault(self, cell: Any) -> str:
        """Why a cell is of no use as a feature."""
        value = self.parse(cell)
        if value is not None:
            return wrong_value(value)
        if is_number(cell):
            return (
                f"holds {short_repr(cell)}, but the decimal mark was taken to be {self.decimal!r};"
                f" write every number the same way, or give {option_name('decimal')}"
            )
        return (
            f"holds {short_repr(cell)}, which is not a number; if the column holds categories, name it in"
            f" {option_name('text_cols')}"
        )


def clean(text: str) -> str:
    """A name without the differences that nobody can see: outer spaces, no-break spaces, split accents."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\0")


def swap_marks(text: str) -> str:
    """1.234,5 as 1,234.5, and back."""
    return text.translate(_SWAP_MARKS)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_missing(cell: Any) -> bool:
    return cell is None or str(cell).strip().lower() in MISSING


def is_number(cell: str) -> bool:
    """Whether a text is a number under either decimal mark."""
    return not is_missing(cell) and any(Numbers(mark, True).parse(cell) is not None for mark in ".,")


def is_pairs(cells: Sequence[str], or_times: bool = False) -> bool:
    """Whether the cells hold index:value pairs. Times of day look alike, and count only with `or_times`."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_times = not or_times and all(map(_TIMES.fullmatch, filled))
    return bool(filled) and all(re.fullmatch(PAIRS, cell) for cell in filled) and not is_times


def numbers_of(
    cells: Iterable[str], sep: str | None, given: str | None, path: str, expected: str | None = None
) -> Numbers:
    """Find the decimal mark from some cells. 1,234 alone is no evidence.

    It is then read by the `expected` mark, such as a model's, or by the one that is usual with this `sep`.
    """
    if given:
        return Numbers(given, True)
    usual = "," if sep == ";" else "."
    marked = [cell.strip() for cell in cells if "," in cell or "." in cell]
    unclear = [cell for cell in marked if _EITHER_WAY.fullmatch(cell)]
    votes = {
        mark: sum(Numbers(mark).parse(cell) is not None for cell in {*marked} - {*unclear}) for mark in ".,"
    }
    if any(votes.values()):
        groups_thousands = any("," in cell and "." in cell and is_number(cell) for cell in marked)
        return Numbers(max(votes, key=lambda mark: (votes[mark], mark == usual)), groups_thousands)
    if not unclear:
        return Numbers(usual)
    # Among commas or tabs, 1.234 is how any program writes a fraction, whatever the model saw.
    if expected and (expected == "." or sep in (";", None) or "," in unclear[0]):
        return Numbers(expected, True)
    if expected or sep is None or any(usual not in cell for cell in unclear):
        raise InputError(
            f"{path} holds numbers such as {unclear[-1]!r}, whose mark may be decimal or may group thousands."
            f" Say which is the decimal mark with {option_name('decimal')}."
        )
    return Numbers(usual)


def write_text(text: str) -> str:
    """A quoted CSV cell. A leading apostrophe keeps a spreadsheet from running it; `read_text` removes it."""
    return quoted("'" + text if _FORMULA.match(text) else text)


def read_text(cell: str) -> str:
    text = clean(cell)
    return clean(text[1:]) if text.startswith("'") and _FORMULA.match(text) else text


def write_number(value: float | str | None, decimal: str) -> str:
    text = "" if value is None else str(value).replace(".", decimal)
    return quoted(text) if "," in text else text


def join_list(items: Iterable[Any]) -> str:
    """Items in one cell. One that holds a separator or a quote is quoted, as in a CSV row."""
    texts = (str(item) for item in items)
    return f"{LIST_SEP} ".join(
        quoted(text) if re.search(r'[;|,"\n]|^[\[({?]', text) else text for text in texts
    )


def split_list(text: str, sep: str) -> list[str]:
    return next(
        csv.reader([text if '"' in text else text.replace("\n", sep)], delimiter=sep, skipinitialspace=True)
    )


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
