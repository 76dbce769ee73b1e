"""CSV and its kin: find the separator and the header, then cut lines into columns of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.formats.text import LineError, encoding_of, split_lines
from spark_miml.io.schema.cells import as_flag, is_number, read_text
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, Header, bare
from spark_miml.io.schema.options import ReadOptions, listed

UNCLOSED = "a quote that opens here is never closed; the file may be cut short"
_SEPARATORS = "\t;,|"
_END = "\uffff"
_BATCH_CELLS = 500_000
_SNIFF_ROWS = 60

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Dialect:
    encoding: str | None
    sep: str
    names: Sequence[str]  # positions as text where there is no header
    has_header: bool
    first_line: int  # of the header, or else of the data
    label_count: int | None  # from a line above the header that holds only a number


def sniff(
    head: bytes, complete: bool, path: str, options: ReadOptions, known: Iterable[str] = ()
) -> tuple[Dialect, pa.Table]:
    """The dialect of a file and its first rows, from its first bytes. `known` are names a header may hold."""
    encoding = encoding_of(head, options.encoding, path)
    try:
        lines = list(split_lines(head, encoding, complete))
    except LineError as error:
        raise error.within(path) from None
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty." if complete else f"{path} does not start with lines of a table.")
    declared = re.fullmatch(r'"?sep=(.)"?', lines[0].strip(" "), re.IGNORECASE)
    sep = options.sep or (declared[1] if declared else max(_SEPARATORS, key=lambda sep: _fit(lines, sep)))
    top = _some_rows(lines, sep)
    width = _width(top)
    start = _table_start(top, width)
    known_names = {*map(bare, known), *ID_NAMES, *LABEL_NAMES}
    has_header = options.header
    if has_header is not False:
        for candidate in (start, start - 1):
            cells = top[candidate][1] if 0 <= candidate < len(top) else []
            if _filled(cells) > width / 2 and _is_header(cells, top[candidate + 1 :], known_names):
                start, has_header = candidate, True
                break
    if not top:
        top = [(1, [""])]
    cells = top[start][1]
    if has_header:
        names = [read_text(cell) for cell in cells[: max(width, _used(cells))]]
    else:
        names = [str(position) for position in range(width)]
    above = top[0][1] if has_header and start == 1 else []
    count = int(above[0]) if _used(above) == 1 and re.fullmatch(r"\s*[0-9]{1,6}\s*", above[0]) else None
    dialect = Dialect(encoding, sep, names, bool(has_header), top[start][0], count)
    rows: list[list[str]] = []
    try:
        rows.extend(cells for _, cells in _data_rows(lines, dialect, True))
    except LineError as error:
        if complete or error.cause != UNCLOSED:
            raise error.within(path) from None
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    return dialect, _columns(rows)


def read_table(
    data: bytes, path: str, options: ReadOptions, known: Iterable[str] = ()
) -> tuple[Header, pa.Table, np.ndarray]:
    """A whole file: its header, its columns of text, and each row's line number."""
    dialect, _ = sniff(data, True, path, options, known)
    numbers, tables = zip(*batches(split_lines(data, dialect.encoding), dialect, True), strict=True)
    return Header(dialect.names, path, dialect.has_header), pa.concat_tables(tables), np.concatenate(numbers)


def batches(lines: Iterable[str], dialect: Dialect, from_top: bool) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Line numbers and columns of text, a bounded number of cells at a time."""
    rows = _data_rows(lines, dialect, from_top)
    while batch := list(islice(rows, max(1, _BATCH_CELLS // len(dialect.names)))):
        yield np.array([line for line, _ in batch], dtype=np.int64), _columns([cells for _, cells in batch])


def _columns(rows: Sequence[Sequence[str]]) -> pa.Table:
    columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
    return pa.table(columns, names=[str(position) for position in range(len(columns))])


def _rows(lines: Iterable[str], sep: str) -> Iterator[Row]:
    """Rows that are not blank, each with its first line."""
    # The csv module accepts a quote left open at the end; then it also swallows our last line.
    ended = chain((line + "\n" for line in lines), [_END])
    reader = csv.reader(ended, delimiter=sep, skipinitialspace=True)
    line = 1
    with suppress(csv.Error):
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                break
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    raise LineError(line, UNCLOSED)


def _data_rows(lines: Iterable[str], dialect: Dialect, from_top: bool) -> Iterator[Row]:
    width = len(dialect.names)
    expect_header = from_top and dialect.has_header
    for line, cells in _rows(lines, dialect.sep):
        if from_top and line < dialect.first_line and _filled(cells) <= width:
            continue
        if expect_header:
            expect_header = False
            if [read_text(cell).casefold() for cell in cells[:width]] != [
                n.casefold() for n in dialect.names
            ]:
                raise LineError(line, f"the columns differ from the first file's, {listed(dialect.names)}")
        elif len(cells) == width:
            yield line, cells
        elif len(cells) > width and _used(cells) <= width:
            yield line, cells[:width]
        elif cells[0].strip() != "```":
            cause = (
                "the row is cut short"
                if len(cells) < width
                else f"a cell may hold an unquoted {dialect.sep!r}"
            )
            raise LineError(line, f"there are {len(cells)} cells where {width} are expected; {cause}")


def _some_rows(lines: Sequence[str], sep: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(LineError):
        rows.extend(islice(_rows(lines, sep), _SNIFF_ROWS))
    return rows


def _fit(lines: Sequence[str], sep: str) -> tuple[int, ...]:
    """How well a separator explains the lines: it splits them evenly, into usual names and clean numbers."""
    rows = [cells for _, cells in _some_rows(lines, sep)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return ()
    width, count = widths.most_common(1)[0]
    mixed = sum(";" in cell or "\t" in cell for cells in rows for cell in cells)
    numbers = sum(is_number(cell) for cells in rows[-5:] for cell in cells)
    named = any(bare(cell) in ID_NAMES for cells in rows for cell in cells)
    return count, named, numbers, -mixed, width


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _used(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at].strip()), 0)


def _width(rows: Sequence[Row]) -> int:
    """The number of columns: that of most rows, less the blank ones at the end."""
    lengths = Counter(len(cells) for _, cells in rows if _filled(cells) > 1)
    usual = max(lengths, key=lambda length: (lengths[length], length), default=1)
    return max((_used(cells) for _, cells in rows if len(cells) == usual), default=1)


def _table_start(rows: Sequence[Row], width: int) -> int:
    """The first row that fills the table's columns or holds numbers in most; titles above do neither."""
    in_use = {at for _, cells in rows for at, cell in enumerate(cells[:width]) if cell.strip()}
    for index, (_, cells) in enumerate(rows):
        if len(cells) >= width and all(cells[at].strip() for at in in_use):
            return index
        if sum(map(is_number, cells)) >= max(2, len(in_use) / 2):
            return index
    return 0


def _is_header(cells: Sequence[str], below: Sequence[Row], known: set[str]) -> bool:
    def is_value(cell: str) -> bool:
        return is_number(cell) or as_flag(cell) is not None

    def recurs(at: int) -> bool:
        return any(row[at : at + 1] == [cells[at]] for _, row in below)

    if any(bare(cell) in known and not is_number(cell) and not recurs(at) for at, cell in enumerate(cells)):
        return True
    if not below:
        return not any(map(is_value, cells))
    sample = [row for _, row in below[:10]]
    numeric = [
        cell
        for at, cell in enumerate(cells)
        if 2 * sum(is_value(row[at]) for row in sample if at < len(row)) >= len(sample)
    ]
    return 2 * sum(bool(cell.strip()) and not is_value(cell) for cell in numeric) > len(numeric)
