"""Splits as a table: a row for each bag, named by `id` or `row`, and a column for each split."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from spark_miml.cli.experiment.plan import MAX_SPLITS
from spark_miml.cli.experiment.splits import TEST, TRAIN, UNUSED, Splits
from spark_miml.errors import InputError
from spark_miml.io import delimited
from spark_miml.io.cells import Numbers, is_missing, read_text, write_text
from spark_miml.io.columns import ID_NAMES, Header, bare, folded
from spark_miml.io.formats import load
from spark_miml.io.options import ReadOptions, listed, shown
from spark_miml.io.publish import Files
from spark_miml.io.text import LineError, clean, split_lines

_ROW, _FOLD = "row", "fold"
_WORDS = {UNUSED: "", TRAIN: "train", TEST: "test"}
_ROLES = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
_GROUPED = Numbers(given=True)


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    """Rows of finished cells, as a spreadsheet opens them."""
    return "\ufeff" + "".join(",".join(row) + "\r\n" for row in rows)


def splits_text(splits: Splits, ids: Sequence[str | None]) -> str:
    rows = (
        [str(row), write_text(name or ""), *map(_WORDS.__getitem__, roles.tolist())]
        for row, (name, roles) in enumerate(zip(ids, splits.roles.T, strict=True), 1)
    )
    return csv_text([map(write_text, [_ROW, "id", *splits.names]), *rows])


def read_splits(fs: Files, path: str, ids: Sequence[str | None], id_name: str = "id") -> Splits:
    """The splits of the bags with these ids. A lone column called `fold` gives one split for each value."""
    if not fs.exists(path) or fs.is_dir(path):
        raise InputError(f"There is no file {path}, which --splits names.")
    data, id_names = load(fs, path), (bare(id_name), *ID_NAMES)
    dialect, _ = delimited.sniff(data, True, path, ReadOptions(header=True), (_ROW, _FOLD, id_name))
    header = Header(dialect.names, path)
    id_at, row_at = header.usual(id_names), header.usual([_ROW])
    try:
        batches = list(delimited.batches(split_lines(data, dialect.encoding), dialect, True))
        lines = np.concatenate([numbers for numbers, _ in batches]).tolist()
        columns = [
            [cell for _, table in batches for cell in table.column(at).to_pylist()]
            for at in range(len(dialect.names))
        ]
        keys = [clean(name or "") for name in ids]
        if id_at is not None and all(keys) and len(set(keys)) == len(keys):
            bags = _match(columns[id_at], lines, keys, "id", path)
        elif row_at is not None:
            bags = _match(columns[row_at], lines, [str(row + 1) for row in range(len(ids))], _ROW, path)
        else:
            advice = "a column 'id', or " if id_at is None else "(as the bags lack distinct ids) "
            raise InputError(
                f"{path} must name its bags by {advice}a column 'row' that counts them from 1. "
                f"Its columns are {listed(dialect.names)}."
            )
        # A column without a name is a data frame's index, unless it says train or test.
        own = [
            at
            for at, name in enumerate(dialect.names)
            if at not in (id_at, row_at) and (name or any(folded(cell) in _ROLES for cell in columns[at]))
        ]
        names = [dialect.names[at] or f"column{at + 1}" for at in own]
        if list(map(bare, names)) == [_FOLD] and not _ROLES.keys() & map(folded, columns[own[0]]):
            return Splits.of_folds("file", _folds(columns[own[0]], path)[np.argsort(bags)])
        _check_count(len(own), path)
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"{path} has {names.count(name)} columns named {name!r}. Rename all but one.")
        roles = np.array(
            [_roles(columns[at], lines, name) for at, name in zip(own, names, strict=True)], np.int8
        )
    except LineError as error:
        raise error.within(path) from None
    return Splits("file", names, roles[:, np.argsort(bags)])


def _match(cells: list[str], lines: list[int], keys: list[str], noun: str, path: str) -> np.ndarray:
    """Each line's bag. Every bag must have exactly one line."""
    positions = {key: at for at, key in enumerate(keys)}
    found: dict[int, int] = {}
    for cell, line in zip(cells, lines, strict=True):
        key = read_text(cell)
        if key not in positions and (value := _GROUPED.parse(key)) is not None and value.is_integer():
            key = str(int(value))  # a spreadsheet shows 1000 as 1,000 or 1000.00
        if key not in positions:
            raise LineError(line, f"no bag has the {noun} {shown(read_text(cell))}")
        if found.setdefault(positions[key], line) != line:
            raise LineError(line, f"the {noun} {shown(key)} is also on line {found[positions[key]]}")
    if absent := [key for at, key in enumerate(keys) if at not in found]:
        raise InputError(
            f"{path} has no line for the {noun} {listed(absent, 3)}. To leave a bag out, give it empty cells."
        )
    return np.array(list(found))


def _roles(cells: list[str], lines: list[int], name: str) -> list[int]:
    meanings = {cell: UNUSED if is_missing(cell) else _ROLES.get(folded(cell), -1) for cell in set(cells)}
    roles = [meanings[cell] for cell in cells]
    if -1 in roles:
        at = roles.index(-1)
        raise LineError(
            lines[at],
            f"the column {name!r} holds {shown(cells[at])} where train, test or nothing is expected; "
            f"numbers of folds go in a single column called {_FOLD!r}",
        )
    return roles


def _folds(cells: list[str], path: str) -> np.ndarray:
    """Folds numbered from 0 in their natural order: 2 before 10."""
    values = [None if is_missing(cell) else re.sub(r"(?<=\d)[.,]0+$", "", folded(cell)) for cell in cells]
    distinct = sorted({value for value in values if value}, key=lambda value: (len(value), value))
    _check_count(len(distinct), path)
    numbers = {value: number for number, value in enumerate(distinct)}
    return np.array([numbers.get(value or "", -1) for value in values])


def _check_count(count: int, path: str) -> None:
    if not 0 < count <= MAX_SPLITS:
        raise InputError(
            f"{path} holds {count:,} splits, and must hold 1 to {MAX_SPLITS:,}: a column of train and test "
            f"for each, or one column {_FOLD!r}."
        )
