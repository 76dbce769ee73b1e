"""Labels in a second file: a row for each bag and label, a column that lists them, or 0/1 columns."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.formats import delimited
from spark_miml.io.formats.detection import HEAD_BYTES, Found, load
from spark_miml.io.formats.matlab import find_labels
from spark_miml.io.formats.matlab_variables import load_variables
from spark_miml.io.formats.text import LineError, split_lines
from spark_miml.io.local_tables import load_jsonl, load_parquet
from spark_miml.io.schema.bag_table import ID, LABELS_COL, UNKNOWN_COL, BagTable, with_labels
from spark_miml.io.schema.cells import is_text, read_text
from spark_miml.io.schema.columns import ID_NAMES, LABEL_NAMES, Header, bare, items_of
from spark_miml.io.schema.instances import disagreement
from spark_miml.io.schema.labels import LABELS, distinct, holds_flags, label_columns
from spark_miml.io.schema.options import ReadOptions, listed, spelled

log = logging.getLogger("spark_miml")

EXAMPLES = 5


@dataclass(frozen=True)
class LabelFile:
    """`table` has a row for each id, which is text: its labels and its unknown labels."""

    path: str
    table: pa.Table
    names: Sequence[str]
    by_position: bool = False


def read_label_file(
    found: Found,
    options: ReadOptions,
    id_name: str,
    is_bag_id: Callable[[str], bool],
    count: int | None = None,
) -> LabelFile:
    """`count` is the number of bags, where they have an order that labels without ids could follow."""
    path = found.path
    if found.format == "mat":
        return _from_matlab(found, options, count)
    if found.format == "arff":
        raise InputError(
            f"{spelled('labels')} must be a table, a MATLAB file or Mulan's XML; {path} is ARFF."
        )
    if found.format in ("csv", "tsv"):
        header, table, lines = _load_text(found, options, id_name, is_bag_id)
    else:
        table = (load_jsonl(found, ReadOptions()) if found.format == "jsonl" else load_parquet(found))[0]
        header, lines = Header(table.column_names, path), np.arange(1, len(table) + 1)
    unit = "line" if found.format in ("csv", "tsv") else "row"
    try:
        return _from_table(header, table, lines, options, id_name, count, unit)
    except LineError as error:
        raise error.within(path, unit) from None


def _from_matlab(found: Found, options: ReadOptions, count: int | None) -> LabelFile:
    if count is None:
        raise InputError(
            f"Labels in {found.path} go by position, so the bags must be in a MATLAB or ARFF file."
        )
    variables = load_variables(load(found.fs, found.only_file()), found.path)
    labels = find_labels(variables, count, found.path, options)
    if labels is None:
        raise InputError(
            f"{found.path} has no matrix of 0/1 or ±1 with a row or column for each of {count} bags."
        )
    return LabelFile(
        found.path, pa.table({LABELS_COL: labels[1], UNKNOWN_COL: labels[2]}), sorted(labels[0]), True
    )


def _load_text(
    found: Found, options: ReadOptions, id_name: str, is_bag_id: Callable[[str], bool]
) -> tuple[Header, pa.Table, np.ndarray]:
    data = load(found.fs, found.only_file())
    known = [id_name, *(name for name in items_of(options.label_cols) if isinstance(name, str))]
    own = ReadOptions(encoding=options.encoding)  # the other options describe the file of bags
    dialect, sample = delimited.sniff(data[:HEAD_BYTES], len(data) <= HEAD_BYTES, found.path, own, known)
    # In a table of words, only the bags' ids can tell a header from a first row of data.
    first = (
        list(dialect.names)
        if dialect.has_header
        else [read_text(cells[0].as_py()) for cells in sample.columns]
    )
    if len(first) > 1 and not {*map(bare, known), *ID_NAMES, *LABEL_NAMES}.intersection(map(bare, first)):
        is_data = holds_flags(first[1:]) or any(map(is_bag_id, first[:2]))
        names = [str(position) for position in range(len(first))] if is_data else first
        dialect = replace(dialect, names=names, has_header=not is_data)
    try:
        parts = list(delimited.batches(split_lines(data, dialect.encoding), dialect, True))
    except LineError as error:
        raise error.within(found.path) from None
    if not parts:
        raise InputError(f"{found.path} has no rows of data.")
    header = Header(dialect.names, found.path, dialect.has_header)
    return (
        header,
        pa.concat_tables(table for _, table in parts),
        np.concatenate([lines for lines, _ in parts]),
    )


def _from_table(
    header: Header,
    table: pa.Table,
    lines: np.ndarray,
    options: ReadOptions,
    id_name: str,
    count: int | None,
    unit: str,
) -> LabelFile:
    path = header.path
    chosen = header.many(options.label_cols, "label_cols")
    id_at = header.find(id_name)
    id_at = header.usual(ID_NAMES) if id_at is None else id_at
    if id_at is None:
        free = [at for at in range(len(header.names)) if at not in chosen]
        words = header.usual(LABEL_NAMES)
        id_at = next((at for at in free[:2] if at != words), None)
        if id_at is not None and len(table) > 2 and holds_flags(distinct(table, id_at)):
            id_at = None
    chosen = chosen or _label_columns(header, table, id_at)
    if id_at is None:
        if len(table) != count:
            bags = "" if count is None else f", and its {len(table):,} rows do not match the {count:,} bags"
            raise InputError(f"{path} has no column of ids, such as {id_name!r}{bags}.")
        ids = [str(row) for row in range(len(table))]
    else:
        ids = _ids(table.column(id_at), lines, unit == "line")
    # Where a bag has several rows, each holds one label, and a comma is part of its name.
    seps = ";|" if len(set(ids)) < len(ids) else ";|,"
    columns = label_columns(header, table, chosen, options.label_sep, seps)
    known, unchecked = columns.parse(table, lines)
    if columns.names is None and (at := header.find(UNKNOWN_COL)) is not None:
        unchecked = label_columns(header, table, {at: UNKNOWN_COL}, options.label_sep, seps).parse(
            table, lines
        )[0]
    rows = zip(ids, lines, known.to_pylist(), [own or [] for own in unchecked.to_pylist()], strict=True)
    merged: dict[str, tuple[int, list[str] | None, list[str]]] = {}
    for bag, line, labels, unknown in rows:
        first_line, before, unknown_before = merged.setdefault(bag, (line, labels, unknown))
        if (before, unknown_before) != (labels, unknown):
            if columns.names is not None:
                earlier = (f"{unit} {first_line}", before, unknown_before)
                raise disagreement(path, bag, earlier, (f"{unit} {line}", labels, unknown))
            merged[bag] = (
                first_line,
                sorted({*(before or []), *(labels or [])}),
                sorted({*unknown_before, *unknown}),
            )
    lists = [pa.array([entry[part] for entry in merged.values()], LABELS) for part in (1, 2)]
    names = sorted(columns.names or pc.unique(lists[0].flatten()).to_pylist())
    result = pa.table({ID: pa.array(list(merged), pa.string()), LABELS_COL: lists[0], UNKNOWN_COL: lists[1]})
    return LabelFile(path, result, names, id_at is None)


def _label_columns(header: Header, table: pa.Table, id_at: int | None) -> dict[int, str]:
    others = {at: name for at, name in enumerate(header.names) if at != id_at and name}
    if prefixed := header.prefixed(others):
        return prefixed
    flags = [at for at in others if holds_flags(distinct(table, at))]
    named = header.usual(LABEL_NAMES, others)
    if len(others) == 1 or (others and len(flags) == len(others)):
        return others
    if named is not None and not flags:
        return {named: others[named]}
    raise InputError(
        f"{header.path}: say which columns hold the labels with {spelled('label_cols')}."
        f" Its columns are {listed(header.names, 12)}."
    )


def _ids(column: pa.ChunkedArray, lines: np.ndarray, from_text: bool) -> list[str]:
    ids = [read_text(cell) if from_text else cell for cell in id_texts(column)]
    if "" in ids:
        raise LineError(int(lines[ids.index("")]), "the bag's id is missing")
    return ids


def id_texts(column: pa.ChunkedArray) -> list[str]:
    """Ids as the text by which they are matched."""
    texts = column if is_text(column.type) else column.cast(pa.string())
    return [(text or "").strip(" ") for text in texts.to_pylist()]


def report_mismatch(
    path: str,
    labels: LabelFile,
    options: ReadOptions,
    unlisted: tuple[int, list[str]],
    stray: tuple[int, list[str]],
) -> None:
    """Refuse, or warn of, ids on one side only. Each side gives a count and a few examples."""

    def told(side: tuple[int, list[str]]) -> str:
        more = side[0] - len(side[1])
        return f"{side[0]:,} ({listed(side[1])}{', ...' if more else ''})" if side[0] else "none"

    message = (
        f"Bags of {path} that {labels.path} does not list: {told(unlisted)}."
        f" Ids in {labels.path} that name no bag: {told(stray)}."
    )
    if stray[0] == len(labels.table):
        raise InputError(f"No id matches. {message}")
    if unlisted[0] and options.unlisted == "error":
        raise InputError(f"{message} Mend the ids, or set {spelled('unlisted')} to none or unknown.")
    if stray[0]:
        log.warning(message)
    elif unlisted[0]:
        log.info(message)


def join_labels(bags: BagTable, found: Found, path: str, options: ReadOptions, in_order: bool) -> BagTable:
    """`bags` with the labels of a second file. `in_order` allows labels that go by position."""

    if ID not in bags.table.column_names:
        raise needs_ids(path)
    ids = id_texts(bags.table[ID])
    known = set(ids)
    file = read_label_file(
        found, options, bags.facts.id_name, known.__contains__, len(ids) if in_order else None
    )
    labels, unknown = (file.table[name].combine_chunks() for name in (LABELS_COL, UNKNOWN_COL))
    if not file.by_position:
        row_of = {bag: row for row, bag in enumerate(file.table[ID].to_pylist())}
        unlisted, stray = sorted(known - row_of.keys()), sorted(row_of.keys() - known)
        report_mismatch(
            path, file, options, (len(unlisted), unlisted[:EXAMPLES]), (len(stray), stray[:EXAMPLES])
        )
        rows = [row_of.get(bag, len(row_of)) for bag in ids]
        labels = pa.concat_arrays(
            [labels, pa.array([[] if options.unlisted == "none" else None], LABELS)]
        ).take(rows)
        unknown = pa.concat_arrays([unknown, pa.array([[]], LABELS)]).take(rows)
    return BagTable(
        with_labels(bags.table, labels, unknown), replace(bags.facts, label_names=file.names, labelled=True)
    )


def needs_ids(path: str) -> InputError:
    return InputError(f"{path} has no ids to join the labels on. Name their column with {spelled('id_col')}.")
