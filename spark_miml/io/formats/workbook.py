"""The sheets of an Excel workbook, each as the CSV text that it would be saved as."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from spark_miml.errors import InputError, suggestion
from spark_miml.io.formats.detection import import_extra
from spark_miml.io.schema.options import listed, option_name

SUFFIXES = ("xlsx", "xlsm")
MOST_XML_BYTES = 30_000_000
MOST_CELLS = 1_000_000  # with the blank ones above and to the left of a filled one

_CELL = re.compile(rb"<(?:\w+:)?c[\s/>]")
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"')
_FORMULA_VALUE = re.compile(rb"(?:</f>|<f [^>]*/>)(?:<v ?/>|<v>([^<]*)</v>)?</c>")
_CELL_START = re.compile(rb'<c r="(([A-Z]+)\d+)"([^>]*)>')
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")


def sheets(data: bytes, path: str, wanted: str | None) -> dict[str, str]:
    """The wanted sheet, or else the visible ones that are not empty. A line of the text is a row."""
    openpyxl = import_extra("openpyxl", "excel", path)
    try:
        _check_size(archive := zipfile.ZipFile(io.BytesIO(data)), path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it does not know
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            names = [sheet.title for sheet in book.worksheets]
            if wanted is not None and wanted not in names:
                raise InputError(
                    f"{path} has no sheet {wanted!r}, which {option_name('sheet')} names."
                    f"{suggestion(wanted, names)} It has {listed(names)}."
                )
            chosen = [
                name for name in names if (name == wanted if wanted else book[name].sheet_state == "visible")
            ]
            budget = iter(range(MOST_CELLS))
            settings = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
            is_stale = any(b'fullCalcOnLoad="1"' in xml for xml in settings)
            texts = {name: _as_csv(book[name], path, budget, is_stale) for name in chosen}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on the errors of zip and XML parsers, and adds its own
        raise InputError(f"{path} is not a workbook, or is damaged, cut short or locked ({error}).") from None
    if not (filled := {name: text for name, text in texts.items() if text.strip(',\n"')}):
        raise InputError(f"{path} is empty.")
    return filled


def _check_size(archive: zipfile.ZipFile, path: str) -> None:
    """Before any XML is parsed, which takes far more time and memory than counting its cells."""
    parts = [part for part in archive.infolist() if "/media/" not in part.filename]
    if sum(part.file_size for part in parts) > MOST_XML_BYTES:
        raise _past_limit(path, f"{MOST_XML_BYTES // 10**6} MB unpacked")
    for sheet in (part for part in parts if "/worksheets/" in part.filename):
        if next(islice(_CELL.finditer(archive.read(sheet)), MOST_CELLS, None), None):
            raise _past_limit(path, f"{MOST_CELLS:,} cells")


def _past_limit(path: str, limit: str) -> InputError:
    return InputError(f"{path} is past the limit of {limit} for a workbook. Save the sheet as CSV.")


def _as_csv(sheet: Any, path: str, budget: Iterator[int], is_stale: bool) -> str:
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # a sheet may claim any size
    rows = []
    for cells in sheet.iter_rows():
        rows.append([_text(cell) for cell, _ in zip(cells, budget, strict=False)])
        if next(budget, None) is None:
            raise _past_limit(path, f"{MOST_CELLS:,} cells")
    with sheet._get_source() as source:  # a sheet that is read row by row tells of these in no other way
        xml = source.read()
    if cell := _first_not_computed(xml, is_stale):
        raise InputError(
            f"{path}: the formula in {sheet.title}!{cell} has never been computed. Open the workbook in a"
            " spreadsheet program, recalculate it, and save it."
        )
    while rows and not any(rows[-1]):
        rows.pop()
    width = max((at + 1 for row in rows for at, text in enumerate(row) if text), default=0)
    if width * len(rows) > MOST_CELLS:
        raise _past_limit(path, f"{MOST_CELLS:,} cells")
    rows = [row[:width] + [""] * (width - len(row)) for row in rows]
    for merged in _MERGED.findall(xml):  # a cell merged down a column holds for each of those rows
        left, top, _, bottom = range_boundaries(merged.decode())
        for row, _ in zip(rows[top:bottom] if left <= width else [], budget, strict=False):
            row[left - 1] = rows[top - 1][left - 1]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _first_not_computed(xml: bytes, is_stale: bool) -> str | None:
    """A formula without a value. Some writers save 0 for each, and mark the workbook as stale."""
    first_cells, computed = dict[bytes, str](), set[bytes]()
    for formula in _FORMULA_VALUE.finditer(xml):
        if cell := _CELL_START.match(xml, xml.rfind(b"<c ", 0, formula.start())):
            name, column, attributes = cell.groups()
            if not formula[1] and b't="str"' not in attributes:  # which is a formula that gives an empty text
                return name.decode()
            first_cells.setdefault(column, name.decode())
            if formula[1] not in (None, b"", b"0"):
                computed.add(column)
    return next((name for column, name in first_cells.items() if is_stale and column not in computed), None)


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
        return str(int(value)).zfill(digits)  # 7, shown as 007
    text = _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), "" if value is None else str(value))
    return text.replace("\r\n", "\n").replace("\r", "\n")
