"""CSV and its kin: find the separator and the header, then parse the lines as columns of text."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from spark_miml.errors import EmptyInput, InputError
from spark_miml.io.formats.detection import HEAD_BYTES, check_values
from spark_miml.io.formats.text import decode
from spark_miml.io.frame import LineError
from spark_miml.io.schema.cells import is_number, is_pairs, join_list, quoted, read_text
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, LIST_NAMES, Header, bare
from spark_miml.io.schema.label_cells import FLAGS, meaning
from spark_miml.io.schema.layout import Dialect
from spark_miml.io.schema.options import ReadOptions, listed, option_name

log = logging.getLogger("spark_miml")

UNCLOSED = "a quote that opens here is never closed; the file may be cut short"
_SEPARATORS = "\t;,|"
_GLUED_NUMBERS = re.compile(r"\d\t-?\d|\d\.\d+[;|]-?\d")  # in one cell, if the separator is another
_BATCH_CELLS = 500_000
_SNIFF_ROWS = 60

Record = tuple[int, str]  # a row's first line, and its text
Row = tuple[int, list[str]]  # a row's first line, and its cells


def sniff(
    text: str,
    complete: bool,
    path: str,
    options: ReadOptions,
    known: Iterable[str] = (),
    of_labels: bool = False,
) -> tuple[Dialect, pa.Table]:
    """The dialect of a file and its first rows, from its first lines. `known` are names a header may hold."""
    if not text.strip():
        if complete:
            raise EmptyInput(f"{path} is empty.", path)
        raise InputError(f"{path} does not start with lines of a table.")
    lines = list(_without_comments(text.split("\n")))
    sep = options.sep or _separator(lines)
    top = _some_rows(lines, sep) or [(1, [""])]
    known_names = {*map(bare, known), *ID_NAMES, *LABEL_NAMES}
    dialect = _ragged_labels(top, sep) if of_labels else _ragged_pairs(top, sep, options)
    dialect = dialect or _rectangular(top, lines, sep, path, options, known_names, of_labels)
    return dialect, all_rows(text, dialect, path, complete)[0]


def read_table(
    data: bytes, path: str, options: ReadOptions, known: Iterable[str] = ()
) -> tuple[Header, pa.Table, np.ndarray]:
    """A whole file: its header, its columns of text, and each row's line number."""
    text = decode(data, path, options.encoding)
    dialect, _ = sniff(*head_of(text), path, options, known)
    return dialect.columns(path), *all_rows(text, dialect, path)


def head_of(text: str) -> tuple[str, bool]:
    """The first lines, and whether they are all."""
    end = text.find("\n", HEAD_BYTES)
    return (text, True) if end < 0 else (text[:end], False)


def all_rows(text: str, dialect: Dialect, path: str, complete: bool = True) -> tuple[pa.Table, np.ndarray]:
    check_values(text.count("\n"), path)
    try:
        parts = list(batches(text.split("\n"), dialect, True, complete))
    except LineError as error:
        raise error.within(path) from None
    if not parts:
        raise EmptyInput(f"{path} has no rows of data.", path)
    numbers, tables = zip(*parts, strict=True)
    return pa.concat_tables(tables), np.concatenate(numbers)


def batches(
    lines: Iterable[str], dialect: Dialect, from_top: bool, complete: bool = True
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Line numbers and columns of text, a bounded number of cells at a time."""
    records = _records(_without_comments(lines) if from_top else lines, dialect.sep, complete)
    records = _below_header(records, dialect) if from_top else records
    while batch := dict(islice(records, max(1, _BATCH_CELLS // len(dialect.names)))):
        yield np.fromiter(batch, np.int64), _columns(batch, dialect)


def _records(lines: Iterable[str], sep: str, complete: bool) -> Iterator[Record]:
    """The rows that are not blank. Unless the lines are `complete`, the last may be cut, and is dropped."""
    numbered, blank = enumerate(lines, 1), f'{sep} \t\xa0\u3000"`'
    for line, text in numbered:
        if '"' in text and text.count('"') % 2 and _ends_in_quotes(text, sep):
            parts = [text]
            for _, text in numbered:
                parts.append(text)
                if not _ends_in_quotes(f'"{text}', sep):
                    break
            else:
                if complete:
                    raise LineError(line, UNCLOSED)
                return
            text = "\n".join(parts)
        if text.strip(blank) or (text != "```" and _filled(_cells(text, sep))):
            yield line, text


def _cells(text: str, sep: str) -> list[str]:
    return next(csv.reader([text], delimiter=sep, skipinitialspace=True))


def _ends_in_quotes(text: str, sep: str) -> bool:
    return _cells(f"{text}\n", sep)[-1].endswith("\n")


def _below_header(records: Iterator[Record], dialect: Dialect) -> Iterator[Record]:
    def is_title(record: Record) -> bool:
        fits = dialect.rest or _filled(_cells(record[1], dialect.sep)) <= len(dialect.names)
        return record[0] < dialect.first_line and bool(fits)

    records = dropwhile(is_title, records)
    if dialect.header and (first := next(records, None)):
        names = [read_text(cell).casefold() for cell in _cells(first[1], dialect.sep)]
        if names[: len(dialect.header)] != [name.casefold() for name in dialect.header]:
            raise LineError(first[0], f"the columns differ from the first file's, {listed(dialect.names)}")
    return records


def _columns(records: dict[int, str], dialect: Dialect) -> pa.Table:
    """pyarrow cuts the rows. One that it would misread, or has refused, is first written in standard form."""
    sep, refused = dialect.sep if dialect.sep.isascii() else ",", set[str]()

    def refuse(row: pyarrow.csv.InvalidRow) -> str:
        refused.add(row.text)
        return "skip"

    def parse() -> pa.Table:
        all_odd = dialect.rest or sep != dialect.sep
        texts = [
            _standard(line, text, dialect, sep)
            if all_odd
            or ' "' in text
            or (sep == " " and "  " in f" {text} ")
            or (refused and text in refused)
            else text
            for line, text in records.items()
        ]
        return pyarrow.csv.read_csv(
            pa.py_buffer(data := "\n".join([*texts, ""]).encode()),
            pyarrow.csv.ReadOptions(column_names=dialect.positions, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(delimiter=sep, invalid_row_handler=refuse),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(dialect.positions, pa.string())),
        )

    table = parse()
    if refused:
        table = parse()
    if len(table) < len(records):  # a stray quote in one cell hid an open one in another
        unclosed = (line for line, text in records.items() if _ends_in_quotes(text, dialect.sep))
        raise LineError(next(unclosed, min(records)), UNCLOSED)
    return table


def _standard(line: int, text: str, dialect: Dialect, sep: str) -> str:
    """A row with exactly one quoted cell for each column."""
    cells, width = _cells(text, dialect.sep), len(dialect.names)
    if dialect.rest and len(cells) >= width - 1:
        rest = [cell.strip() for cell in cells[width - 1 :] if cell.strip()]
        cells[width - 1 :] = [" ".join(rest) if len(rest) < 2 or dialect.rest == "pairs" else join_list(rest)]
    if len(cells) < width or _filled(cells[width:]):
        cause = (
            "the row is cut short" if len(cells) < width else f"a cell may hold an unquoted {dialect.sep!r}"
        )
        raise LineError(line, f"there are {len(cells)} cells where {width} are expected; {cause}")
    return sep.join(map(quoted, cells[:width]))


def _without_comments(lines: Iterable[str]) -> Iterator[str]:
    """Lines that start with `# ` at the top are comments. The last may be a header, as numpy writes it."""
    lines = iter(lines)
    comments = []
    for line in lines:
        if not line.startswith("# "):
            lines = chain([line], lines)
            break
        comments.append(line)
    if not comments:
        return lines
    has_numbers = any(map(is_number, re.split(f"[{_SEPARATORS} ]", last := comments[-1])))
    return chain([""] * (len(comments) - 1), [last if has_numbers else last[2:]], lines)


def _some_rows(lines: Sequence[str], sep: str) -> list[Row]:
    return [(line, _cells(text, sep)) for line, text in islice(_records(lines, sep, False), _SNIFF_ROWS)]


def _separator(lines: Sequence[str]) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0].strip(" "), re.IGNORECASE):
        return declared[1]
    top = list(islice(filter(str.strip, lines), _SNIFF_ROWS))
    marked = sum(any(sep in line for sep in _SEPARATORS) for line in top)
    spaced = sum(" " in line.strip() for line in top)
    if 2 * marked <= len(top) < 2 * spaced and not any(sep in top[-1] for sep in _SEPARATORS):
        return " "
    return max(_SEPARATORS, key=lambda sep: _fit(lines, sep))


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
    glued = any(_GLUED_NUMBERS.search(cell) for cells in rows[-5:] for cell in cells)
    return count, named, not glued, numbers, -mixed, width


def _ragged_labels(top: Sequence[Row], sep: str) -> Dialect | None:
    """Under a header such as `id,labels`, a row may have a cell for each label."""
    for index, (line, cells) in enumerate(top[:5]):
        if _used(cells) == _filled(cells) == 2 and re.sub(r"\W", "", bare(cells[1])) in LIST_NAMES:
            names = [read_text(cell) for cell in cells[:2]]
            ragged = any(len(row) < 2 or _used(row) > 2 for _, row in top[index + 1 :])
            return Dialect(sep, names, names, line, rest="labels") if ragged else None
    return None


def _ragged_pairs(top: Sequence[Row], sep: str, options: ReadOptions) -> Dialect | None:
    """Rows that end in a cell for each index:value pair."""
    starts = [next((at for at, cell in enumerate(cells) if is_pairs([cell], True)), None) for _, cells in top]
    start = min((at for at in starts if at is not None), default=0)
    rests = [" ".join(cells[start:]) for (_, cells), at in zip(top, starts, strict=True) if at is not None]
    if not start or not is_pairs(rests) or 2 * len(rests) < len(top) - 1:
        return None
    line, cells = top[0]
    is_header = starts[0] is None and not any(map(is_number, cells)) and _used(cells) > start
    if options.header or (is_header and options.header is None):
        names = [read_text(cell) for cell in cells[: start + 1]]
        ragged = any(_used(row) > _used(cells) for _, row in top)
        return Dialect(sep, names, names, line, rest="pairs") if ragged and len(names) > start else None
    return Dialect(sep, [str(position) for position in range(start + 1)], None, line, rest="pairs")


def _rectangular(
    top: Sequence[Row],
    lines: Sequence[str],
    sep: str,
    path: str,
    options: ReadOptions,
    known: set[str],
    of_labels: bool,
) -> Dialect:
    width = _width(top)
    start = _table_start(top, width)
    # Without a header, a row above that has the table's cells and a number is data with gaps, not a title.
    first = next(
        (row for row in top[:start] if len(row[1]) == width and any(map(is_number, row[1]))), top[start]
    )
    plain = Dialect(sep, [str(position) for position in range(width)], None, first[0])
    if options.header is False:
        return plain
    numbered = False
    for at in (start, start - 1) if start else (start,):
        if _filled(top[at][1]) > width / 2 and _is_header(top[at][1], top[at + 1 :], known):
            start = at
            break
    else:
        numbered = not options.header and (
            _is_numbered_header(top[start:], path, of_labels) or _heads_fractions(top[start:], path)
        )
        if not options.header and not numbered:
            return plain
    line, cells = top[start]
    header = [read_text(cell) for cell in cells[: max(width, _used(cells))]]
    dialect = Dialect(sep, header, header, line, is_numbered=numbered and header == plain.names)
    if len(header) == width - 1 and _has_row_names(top[start + 1 :], lines[line - 1]):
        return replace(dialect, names=["", *header])
    above = top[0][1] if start == 1 else []
    is_count = _used(above) == 1 and re.fullmatch(r"\s*[0-9]{1,6}\s*", above[0])
    return replace(dialect, label_count=int(above[0])) if is_count else dialect


def _is_numbered_header(rows: Sequence[Row], path: str, of_labels: bool) -> bool:
    """Whether the first row is 0, 1, 2 and so on, as pandas heads columns that have no names."""
    cells = [cell.strip() for cell in rows[0][1][: _used(rows[0][1])]]
    numbers = cells if cells[:1] != [""] else cells[1:]
    if len(rows) < 2 or len(numbers) < 2 or numbers != [str(at) for at in range(len(numbers))]:
        return False
    if of_labels:
        return len(cells) > 2
    if (
        len(cells) < 4
        and numbers == cells
        and all(cell.strip().isdecimal() for _, row in rows for cell in row)
    ):
        raise _data_or_header(cells, path)
    log.info(f"{path}: the first row counts the columns, and is taken as a header.")
    return True


def _heads_fractions(rows: Sequence[Row], path: str) -> bool:
    """Whether the first row names the features 0, 1, 2 and so on, among other names.

    Other rising whole numbers, such as wavelengths, may be names or data. Both stand out only above
    fractions.
    """
    cells = [cell.strip() for cell in rows[0][1]]
    numbers = {at: int(cell) for at, cell in enumerate(cells) if re.fullmatch("[0-9]{1,9}", cell)}
    values, below = list(numbers.values()), [row[at : at + 1] for _, row in rows[1:] for at in numbers]
    if (
        len(rows) < 4
        or values != sorted(set(values))
        or (len(values) < 3 and cells not in (["0"], ["", "0"]))
    ):
        return False
    if not all(cell and is_number(cell[0]) and re.search("[.,]", cell[0]) for cell in below):
        return False
    if values != list(range(len(values))) or cells == ["0"]:
        raise _data_or_header(cells, path)
    return True


def _data_or_header(cells: Sequence[str], path: str) -> InputError:
    return InputError(
        f"{path} starts with {','.join(cells[:8])}, which may be data or a header."
        f" Say which with {option_name('header')}."
    )


def _has_row_names(rows: Sequence[Row], header_line: str) -> bool:
    """R gives each row a name of its own, and that column no cell in the header."""
    names = [cells[0].strip() for _, cells in rows]
    counted = any(names == [str(first + at) for at in range(len(names))] for first in (0, 1))
    return len(set(names)) == len(names) and (counted or header_line.startswith('"'))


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
        return is_number(cell) or meaning(cell) in FLAGS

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
