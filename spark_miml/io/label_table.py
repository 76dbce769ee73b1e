"""Open a file of labels, as a table whose columns have yet to be given their roles."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.formats import delimited, workbook
from spark_miml.io.formats.detection import Executor, InputFiles, load, load_head, suffix
from spark_miml.io.formats.lines import FilePart, line_locator, parse_parts
from spark_miml.io.formats.table import FORMATS, identify
from spark_miml.io.formats.text import decode
from spark_miml.io.frame import PLACE_FIELDS, Frame, LineError, LocalFrame, Locate, Tables, with_place
from spark_miml.io.local_executor import LocalExecutor
from spark_miml.io.schema.bag_table import LABEL_NAMES_KEY, TypedTable
from spark_miml.io.schema.cells import read_text
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, Header, bare, items_of
from spark_miml.io.schema.labels import holds_flags
from spark_miml.io.schema.layout import Dialect
from spark_miml.io.schema.options import ReadOptions, option_name
from spark_miml.io.schema.times import CUTOFF_NAMES
from spark_miml.io.schema.typed_columns import cutoff_column

# Lines that describe the columns: above the header in cBioPortal's clinical tables, and below it in TCGA's.
_COLUMN_NOTES = re.compile(
    r"\A(#.*\n){2}#(STRING|NUMBER|BOOLEAN)\t.*\n(#.*\n)*|\A(?P<header>.*\n)(.*\n)?CDE_ID:.*\n"
)
# Up to these sizes a table is read on the driver, which spares Spark a shuffle of the bags.
_MOST_ROWS, _MOST_PARQUET_BYTES, _MOST_TEXT_BYTES = 100_000, 1 << 20, 8 << 20


@dataclass(frozen=True)
class LabelTable:
    header: Header
    rows: pa.Table
    lines: np.ndarray  # each row's number, in `unit`s
    unit: str
    sep: str | None = None  # None unless the cells are those of a text file or a sheet
    declared: Sequence[str] = ()  # label names
    may_have_header: bool = False  # in a table of words, only the bags' ids can tell a header from data
    whole: Frame | None = None  # if Spark reads it: all rows, with the PLACE columns; `rows` are the first
    locate: Locate | None = None  # for those

    @property
    def first_row(self) -> list[str]:
        return [read_text(cells[0].as_py()) for cells in self.rows.columns]

    def with_header(self) -> "LabelTable":
        """With its first row taken as the header."""
        if len(self.rows) < 2:
            raise InputError(f"{self.header.path} has no rows of data.")
        header = Header(self.first_row, self.header.path)
        return replace(self, header=header, rows=self.rows[1:], lines=self.lines[1:], may_have_header=False)

    def possible_labels(self, options: ReadOptions) -> list[str]:
        """The names of the columns that can turn out to hold the labels."""
        header = Header(self.first_row, self.header.path) if self.may_have_header else self.header
        chosen = header.many(options.label_cols, "label_cols", lenient=True)
        if options.label_cols is None and (named := header.usual(LABEL_NAMES)) is not None:
            chosen = {named: header.names[named]}
        others = [name for at, name in enumerate(header.names) if at != self.cutoffs(options)]
        return list(chosen.values() or others) if header.named else []

    def cutoffs(self, options: ReadOptions) -> int | None:
        """The column that makes each row a case: an id at a time."""
        return cutoff_column(self.header, options) if self.header.named else None

    def refusal(self, error: LineError) -> InputError:
        path = self.header.path
        return error.located(path, self.locate) if self.locate else error.within(path, self.unit)


def open_label_tables(executor: Executor, inputs: InputFiles, options: ReadOptions) -> list[LabelTable]:
    """As `load_label_tables`, but a large Parquet or CSV table is left to Spark."""
    if isinstance(executor, LocalExecutor) or suffix(inputs.files[0]) in workbook.SUFFIXES:
        return load_label_tables(inputs, options)
    format = identify(inputs, None)
    size = np.inf if inputs.has_subfolders else sum(map(inputs.fs.size, inputs.files))
    if format == "parquet" and size > _MOST_PARQUET_BYTES:
        return [of_frame(executor.parquet(inputs)[0], inputs.path)]
    is_large = size > _MOST_TEXT_BYTES or len(inputs.files) > 1
    if format in ("csv", "tsv") and is_large and (table := _of_large_text(executor, inputs, options)):
        return [table]
    return load_label_tables(inputs, options)


def of_frame(rows: Frame, path: str) -> LabelTable:
    first = rows.head(_MOST_ROWS + 1)
    table = LabelTable(
        Header(first.column_names, path), first[:_MOST_ROWS], np.arange(len(first))[:_MOST_ROWS] + 1, "row"
    )
    if len(first) <= _MOST_ROWS:
        return table
    return replace(table, whole=rows.numbered(), locate=lambda _: (path, ""))  # Spark does not number rows


def _of_large_text(executor: Executor, inputs: InputFiles, options: ReadOptions) -> LabelTable | None:
    """None unless the table begins with a header."""
    head, complete = load_head(inputs.fs, inputs.files[0])
    text, encoding = decode(head, inputs.path, options.encoding, complete, warn=False), options.encoding
    dialect, first, may_have_header = _dialect(text, complete, inputs.path, options)
    if may_have_header or not dialect.header or _COLUMN_NOTES.match(text):
        return None

    def cut(part: FilePart, lines: Iterator[str]) -> Tables:
        batches = delimited.batches(lines, dialect, from_top=part[1] == 0)
        return (with_place(cells, part, numbers) for numbers, cells in batches)

    lines = executor.lines(inputs, encoding)
    schema = pa.schema([*((name, pa.string()) for name in dialect.positions), *PLACE_FIELDS])
    return LabelTable(
        dialect.columns(inputs.path),
        first,
        np.arange(len(first)) + dialect.first_line + 1,
        "line",
        dialect.sep,
        whole=lines.map(partial(parse_parts, encoding=encoding, parse=cut), schema),
        locate=line_locator(lines, inputs),
    )


def load_label_tables(inputs: InputFiles, options: ReadOptions) -> list[LabelTable]:
    """One table, or one for each sheet that holds a table; none for MATLAB, whose labels go by position."""
    path = inputs.path
    if suffix(inputs.files[0]) in workbook.SUFFIXES:
        sheets = workbook.sheets(load(inputs.fs, inputs.only_file()), path, options.sheet)
        tables, errors = [], []
        for name, text in sheets.items():
            try:
                tables.append(
                    _of_sheet(text, f"{path}, sheet {name!r}" if len(sheets) > 1 else path, options)
                )
            except InputError as error:  # such as a sheet of notes
                errors.append(error)
        if not tables:
            raise errors[0]
        return tables
    format = identify(inputs, None)
    if format == "mat":
        return []
    if format in ("csv", "tsv"):
        return [_of_text(decode(load(inputs.fs, inputs.only_file()), path, options.encoding), path, options)]
    if format not in ("jsonl", "parquet"):
        raise InputError(
            f"{option_name('labels')} must be a table, a MATLAB file or Mulan's XML; {path} is {format}."
        )
    typed = FORMATS[format].read(inputs, ReadOptions(), LocalExecutor())
    assert isinstance(typed, TypedTable) and isinstance(typed.rows, LocalFrame)  # noqa: PT018
    rows, declared = typed.rows.table, list(map(str, typed.declared.get(LABEL_NAMES_KEY, [])))
    return [
        LabelTable(Header(rows.column_names, path), rows, np.arange(1, len(rows) + 1), "row", None, declared)
    ]


def _of_text(text: str, path: str, options: ReadOptions, sep: str | None = None) -> LabelTable:
    if notes := _COLUMN_NOTES.match(text):  # they become blank lines, so that all others keep their numbers
        kept = notes["header"] or ""
        text = kept + "\n" * text.count("\n", len(kept), notes.end()) + text[notes.end() :]
    dialect, _, may_have_header = _dialect(*delimited.head_of(text), path, options, sep)
    rows, lines = delimited.all_rows(text, dialect, path)
    return LabelTable(dialect.columns(path), rows, lines, "line", dialect.sep, (), may_have_header)


def _dialect(
    head: str, complete: bool, path: str, options: ReadOptions, sep: str | None = None
) -> tuple[Dialect, pa.Table, bool]:
    """Also the first rows, and whether the one that is taken for data may be a header."""
    named = (
        *items_of(options.id_col),
        *items_of(options.label_cols),
        options.subject_col,
        options.cutoff_col,
    )
    known = [name for name in named if isinstance(name, str) and name and not name.lstrip("-").isdecimal()]
    known += [*CUTOFF_NAMES, *(options.assembly.ids if options.assembly else ())]
    # The other options describe the file of bags.
    dialect, sample = delimited.sniff(head, complete, path, ReadOptions(sep=sep), known, of_labels=True)
    first = list(dialect.header or [read_text(cells[0].as_py()) for cells in sample.columns])
    is_header = {*map(bare, known), *ID_NAMES, *LABEL_NAMES}.intersection(map(bare, first))
    if unsure := len(first) == len(dialect.names) > 1 and not is_header:
        dialect = replace(dialect, is_numbered=False, names=dialect.positions, header=None)
    return dialect, sample, unsure and not (first[0] and holds_flags(first[1:]))


def _of_sheet(text: str, path: str, options: ReadOptions) -> LabelTable:
    table = _of_text(text, path, options, ",")
    ends_row = [
        mark[0] == "\n" for mark in re.finditer(r'"[^"]*"|\n', text) for _ in range(mark[0].count("\n"))
    ]
    return replace(table, unit="row", lines=np.cumsum([1, *ends_row])[table.lines - 1])
