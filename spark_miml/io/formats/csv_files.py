"""Bags from CSV files: one table with a column that names the bag, or a file for each bag."""

import logging
import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.formats import bag_files, delimited
from spark_miml.io.formats.detection import (
    HEAD_BYTES,
    Executor,
    InputFiles,
    check_values,
    load,
    load_head,
    unpack,
)
from spark_miml.io.formats.lines import FilePart, is_split_by_spark, line_locator, load_lines, parse_parts
from spark_miml.io.formats.text import decode
from spark_miml.io.frame import PLACE, PLACE_FIELDS, Frame, LineError, LocalFrame, Tables, with_place
from spark_miml.io.schema.bag_table import ID, BagTable
from spark_miml.io.schema.cells import TOTAL, is_numeric, numbers_of, swap_marks
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, Header, is_index, items_of
from spark_miml.io.schema.features import Features, NumberColumns, RecordColumns
from spark_miml.io.schema.fields import CodesFound, cells_of
from spark_miml.io.schema.instances import read_instances
from spark_miml.io.schema.layout import SAMPLE_ROWS, Dialect, InstanceLayout, following, instance_layout
from spark_miml.io.schema.options import ReadOptions, listed, option_name

log = logging.getLogger("spark_miml")

_SAMPLE_FILES = 20


def read(inputs: InputFiles, options: ReadOptions, executor: Executor) -> BagTable:
    """The first rows give the types. If later ones show that a column holds codes, reading starts again."""
    try:
        return _read(inputs, options, executor)
    except CodesFound as found:
        log.info(f"{inputs.path}: the column {found.cause!r} holds codes, and is read as text.")
        return read(
            inputs, replace(options, model_types={**options.model_types, found.cause: "text"}), executor
        )


def _read(inputs: InputFiles, options: ReadOptions, executor: Executor) -> BagTable:
    filled = replace(
        inputs, files=[file for file in inputs.files if inputs.fs.size(file)] or inputs.files[:1]
    )
    name = filled.name_of(filled.files[0])
    head, complete = load_head(inputs.fs, filled.files[0])
    text = decode(head, name, options.encoding, complete, warn=False)  # the executor warns
    dialect, sample = delimited.sniff(text, complete, name, options, _named_columns(options))
    header = dialect.columns(name)
    options = following(options, header)
    if _is_file_for_each_bag(inputs, header, options):
        level = logging.INFO if options.labels else logging.WARNING
        log.log(level, f"{inputs.path}: no column names the bag, so each file is taken as one bag.")
        return _read_each(inputs, dialect, options, executor)
    if inputs.by_class:
        raise InputError(
            f"{inputs.path} holds subfolders. Give one of them, or a pattern that matches the files."
        )

    def cut(part: FilePart, lines: Iterator[str]) -> Tables:
        batches = delimited.batches(lines, dialect, from_top=part[1] == 0)
        return (with_place(cells, part, numbers) for numbers, cells in batches)

    def bags_in(lines: Frame) -> BagTable:
        schema = pa.schema([*((name, pa.string()) for name in dialect.positions), *PLACE_FIELDS])
        try:
            cells = lines.map(partial(parse_parts, encoding=options.encoding, parse=cut), schema)
            layout = instance_layout(header, sample, options, dialect, whole=None if is_all else cells)
            if isinstance(cells, LocalFrame):
                check_values(len(cells.table) * len(getattr(layout.features, "names", ())), inputs.path)
            if complete:
                _refuse_totals(sample, layout.features, name)
            if options.id_col is None:
                _refuse_row_numbers(cells, header, sample, filled)
            return read_instances(cells, layout, inputs.path, options)
        except CodesFound:
            raise
        except LineError as error:
            if error.cause == delimited.UNCLOSED and is_split_by_spark(lines):  # maybe inside a quoted cell
                return bags_in(executor.spread(load_lines(filled, options.encoding, in_parts=True)))
            raise error.located(inputs.path, line_locator(lines, filled)) from None

    is_all = complete and len(filled.files) == 1
    return bags_in(executor.lines(filled, options.encoding))


def _named_columns(options: ReadOptions) -> list[str]:
    named = [
        *items_of(options.id_col),
        options.order_col,
        *items_of(options.label_cols),
        *items_of(options.feature_cols),
    ]
    return [name for name in named if isinstance(name, str)]


def _is_file_for_each_bag(inputs: InputFiles, header: Header, options: ReadOptions) -> bool:
    """Whether this is a folder or pattern whose files have neither ids nor labels, and are not Spark's."""
    if inputs.files[0] == inputs.path or posixpath.basename(inputs.files[0]).startswith("part-"):
        return False
    if options.id_col is not None and (not options.labels or header.many(options.id_col, "id_col", True)):
        return False  # otherwise `id_col` names the ids in the file of labels
    ignored = header.many(options.ignore_cols, "ignore_cols") | header.many(options.info_cols, "info_cols")
    free = [at for at in range(len(header.names)) if at not in ignored]
    has_labels = header.prefixed(free) or (options.label_cols and not options.labels)
    return not has_labels and header.usual((*ID_NAMES, *LABEL_NAMES), free) is None


def _refuse_row_numbers(cells: Frame, header: Header, sample: pa.Table, inputs: InputFiles) -> None:
    """A column `id` that counts the rows of each file may name bags, or only the instances of one bag."""
    if len(inputs.files) < 2 or (at := header.usual(ID_NAMES)) is None:
        return
    ids = sample.column(at).to_pylist()
    if ids not in ([str(first + row) for row in range(max(2, len(ids)))] for first in (0, 1)):
        return

    def files_with_the_first_id(tables: Tables) -> set[str]:
        rows = (table.filter(pc.equal(table.column(at), ids[0])) for table in tables)
        return {file for table in rows for file in table[PLACE[0]].to_pylist()}

    if len(set().union(*cells.collect(files_with_the_first_id))) > 1:
        raise InputError(
            f"{inputs.path}: {header.names[at]!r} numbers the rows, and recurs in several files. If it names"
            f" the bags, give it as {option_name('id_col')}; if each file is a bag, leave it out with"
            f" {option_name('ignore_cols')}."
        )


def _read_each(inputs: InputFiles, first: Dialect, options: ReadOptions, executor: Executor) -> BagTable:
    """A file for each bag. Each is examined by itself, since they may have been saved in different ways."""
    header, id_of = first.columns(inputs.name_of(inputs.files[0])), bag_files.file_namer(inputs)
    ignored = header.many(options.ignore_cols, "ignore_cols")
    takes_all = options.feature_cols is None and not options.model_features
    names = [*first.positions, ID]

    def cells_in(data: bytes, path: str, layout: InstanceLayout | None = None) -> pa.Table:
        """The file's cells in the first file's columns, then its id. A `layout` tells which must be there."""
        text = decode(data, path, options.encoding, warn=False)
        dialect = delimited.sniff(*delimited.head_of(text), path, options, filter(None, first.header or ()))[
            0
        ]
        own, (table, lines) = dialect.columns(path), delimited.all_rows(text, dialect, path)
        places = [own.find(name) for name in header.names]
        if layout:
            known = {*places, *own.many(options.ignore_cols, "ignore_cols", lenient=True)}
            extra = [name for at, name in enumerate(own.names) if at not in known and not is_index(name)]
            lacking = [at for at, place in enumerate(places) if place is None and at not in ignored]
            lacking = [
                at
                for at in lacking
                if not is_index(header.names[at]) and (takes_all or at not in layout.carried)
            ]
            if lacking or (extra and takes_all):
                has, usual = (
                    listed(one.names) if one.named else f"{len(one.names)} columns and no header"
                    for one in (own, header)
                )
                raise InputError(f"{path} has {has}, where the first file has {usual}.")
        columns = [pa.repeat("", len(table)) if at is None else table.column(at) for at in places]
        if layout and dialect.sep != first.sep and isinstance(layout.features, NumberColumns):
            cells = (cell for at in layout.features.names for cell in columns[at][:200].to_pylist())
            numbers = numbers_of(cells, dialect.sep, options.decimal, path)
            for at in layout.features.names if numbers.decimal != layout.features.numbers.decimal else ():
                columns[at] = pa.array([swap_marks(cell) for cell in columns[at].to_pylist()])
        if layout:
            _refuse_totals(pa.table(columns, first.positions), layout.features, path)
        return with_place(pa.table([*columns, pa.repeat(id_of(path), len(table))], names), (path, 0), lines)

    parts: list[pa.Table] = []
    for file in inputs.files[:_SAMPLE_FILES]:
        if sum(part.nbytes for part in parts) < HEAD_BYTES:
            parts.append(cells_in(load(inputs.fs, file), file)[:SAMPLE_ROWS])

    def all_cells(layout: InstanceLayout | None) -> Frame:
        def cut(tables: Tables) -> Tables:
            files = bag_files.opened_files(tables)
            return (cells_in(unpack(file.read(), path), path, layout) for file, path in files)

        return executor.files(inputs).map(cut, parts[0].schema)

    layout = instance_layout(
        header, pa.concat_tables(parts), options, first, file_ids=True, whole=all_cells(None)
    )
    if isinstance(layout.features, RecordColumns) and takes_all and not options.labels:
        _refuse_unnamed_ids(parts, layout.features, header.path)
    try:
        bags = read_instances(all_cells(layout), layout, inputs.path, options, whole_bags=True)
    except CodesFound:
        raise
    except LineError as error:
        raise error.located(inputs.path, lambda place: (place[0], f"line {place[2]}")) from None
    return bag_files.of_files(bags, inputs, options)


def _refuse_unnamed_ids(files: Sequence[pa.Table], features: RecordColumns, path: str) -> None:
    """A text that stands in one run of rows, in one file, may be the id of a bag in a table of many parts."""
    for at, field in features.fields.items():
        runs = [text for file in files for text, _ in groupby(file.column(at).to_pylist())]
        if field.type == pa.string() and len(set(runs)) == len(runs):
            raise InputError(
                f"{path}: if the column {field.name!r} names the bags, give it as {option_name('id_col')}. If"
                f" each file is a bag, leave it out with {option_name('ignore_cols')}, or give"
                f" {option_name('feature_cols')}."
            )


def _refuse_totals(table: pa.Table, features: Features, path: str) -> None:
    last = [column[-1].as_py().strip() for column in table.columns]
    if (
        len(table) > 2
        and any(map(TOTAL.fullmatch, last))
        and isinstance(features, NumberColumns | RecordColumns)
    ):
        for at in (at for at, own in features.types.items() if is_numeric(own.arrow)):
            values = features.types[at].floats(cells_of(table, at), features.numbers)
            if values[-1] and math.isclose(np.nansum(values[:-1]), values[-1], rel_tol=1e-3):
                raise InputError(f"{path}: the last row holds totals, not an instance. Remove it.")
