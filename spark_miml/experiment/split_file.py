"""Splits as a table: a row for each bag, named by `id` or `row`, and a column for each split."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from spark_miml.errors import InputError
from spark_miml.experiment.plan import MAX_SPLITS
from spark_miml.experiment.splits import TEST, TRAIN, UNUSED, Splits
from spark_miml.io.formats import delimited
from spark_miml.io.formats.detection import load
from spark_miml.io.frame import LineError
from spark_miml.io.schema.bag_table import CUTOFF
from spark_miml.io.schema.cells import Numbers, clean, is_missing, read_text, write_text
from spark_miml.io.schema.columns import ID_NAMES, bare, folded
from spark_miml.io.schema.options import ReadOptions, listed, short_repr
from spark_miml.io.storage.publish import Files

log = logging.getLogger("spark_miml")

_ROW, _FOLD = "row", "fold"
_WORDS = {UNUSED: "", TRAIN: "train", TEST: "test"}
# Every method makes its choices inside its training bags, so bags set aside for validation train too.
_ROLES = dict.fromkeys(("train", "training", "val", "valid", "validation", "dev"), TRAIN)
_ROLES |= {"test": TEST, "testing": TEST}
_FLAGS = dict.fromkeys(("true", "1", "yes"), True) | dict.fromkeys(("false", "0", "no", ""), False)
_GROUPED = Numbers(given=True)


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    """Rows of finished cells, as a spreadsheet opens them."""
    return "\ufeff" + "".join(",".join(row) + "\r\n" for row in rows)


def splits_text(splits: Splits, ids: Sequence[str | None], cutoffs: np.ndarray | None = None) -> str:
    keys = {"id": ids} | ({} if cutoffs is None else {CUTOFF: cutoffs.tolist()})
    rows = (
        [str(row), *(write_text(key or "") for key in own), *map(_WORDS.__getitem__, roles.tolist())]
        for row, (roles, *own) in enumerate(zip(splits.roles.T, *keys.values(), strict=True), 1)
    )
    return csv_text([map(write_text, [_ROW, *keys, *splits.names]), *rows])


def read_splits(fs: Files, path: str, ids: Sequence[str | None], id_name: str = "id") -> Splits:
    """The splits of the bags with these ids: the columns that say train or test, or else a column `fold`."""
    if not fs.exists(path) or fs.is_dir(path):
        raise InputError(f"There is no file {path}, which --splits names.")
    try:
        read = partial(delimited.read_table, load(fs, path), path, ReadOptions(header=True))
        header, table, numbers = read((_ROW, _FOLD, id_name))
        if header.usual((_ROW, bare(id_name), *ID_NAMES)) is None:  # then `train` and `test` mark the header
            header, table, numbers = read(_ROLES)
        lines, columns = list(map(int, numbers)), [column.to_pylist() for column in table.columns]
        id_at, row_at = header.usual((bare(id_name), *ID_NAMES)), header.usual([_ROW])
        keys = [clean(name or "") for name in ids]
        by_role = {at: _ROLES[folded(name)] for at, name in enumerate(header.names) if folded(name) in _ROLES}
        has_role_columns = {TRAIN, TEST} <= set(by_role.values())
        if has_role_columns and not all(folded(cell) in _FLAGS for at in by_role for cell in columns[at]):
            return _from_lists({at: columns[at] for at in by_role}, by_role, lines, keys, path)
        if id_at is None and row_at is None and not header.names[0]:
            id_at = 0  # pandas gives its index no name
        if id_at is not None and all(keys) and len(set(keys)) == len(keys):
            bags = _match(columns[id_at], lines, keys, "id", path)
        elif row_at is not None:
            bags = _match(columns[row_at], lines, [str(row + 1) for row in range(len(ids))], _ROW, path)
        else:
            advice = "a column 'id', or " if id_at is None else "(as the bags lack distinct ids) "
            raise InputError(
                f"{path} must name its bags by {advice}a column 'row' that counts them from 1. "
                f"Its columns are {listed(header.names)}."
            )
        rest = [at for at in range(len(columns)) if at not in (id_at, row_at, header.usual([CUTOFF]))]
        used = [at for at in rest if _ROLES.keys() & map(folded, set(columns[at]))]
        if has_role_columns:
            used, splits = list(by_role), _from_flags(columns, by_role, lines)
        elif not used and (fold_at := header.usual([_FOLD])) is not None:
            used, splits = [fold_at], Splits.of_folds("file", _folds(columns[fold_at], path))
        else:
            _check_count(len(used), path)
            names = [header.names[at] or f"column{at + 1}" for at in used]
            if name := next((name for name in names if names.count(name) > 1), None):
                raise InputError(
                    f"{path} has {names.count(name)} columns named {name!r}. Rename all but one."
                )
            roles = [_roles(columns[at], lines, name) for at, name in zip(used, names, strict=True)]
            splits = Splits("file", names, np.array(roles, np.int8))
    except LineError as error:
        raise error.within(path) from None
    if ignored := [header.names[at] for at in rest if at not in used and header.names[at]]:
        log.warning(f"{path}: these columns never say train or test, and are ignored: {listed(ignored)}.")
    return replace(splits, roles=splits.roles[:, np.argsort(bags)])


def _from_flags(columns: list[list[str]], by_role: dict[int, int], lines: list[int]) -> Splits:
    """One split, from columns such as `train` and `test` that hold true or false."""
    flags = np.array([[_FLAGS[folded(cell)] for cell in columns[at]] for at in by_role])
    if (flags.sum(axis=0) > 1).any():
        raise LineError(
            lines[int((flags.sum(axis=0) > 1).argmax())], "the bag is in several parts of the split"
        )
    return Splits.numbered("file", (np.array(list(by_role.values())) @ flags)[None])


def _from_lists(
    columns: dict[int, list[str]], by_role: dict[int, int], lines: list[int], keys: list[str], path: str
) -> Splits:
    """One split, from columns such as `train` and `test` that list ids. A bag in no list is left out."""
    if len(set(keys)) < len(keys):
        raise InputError(f"{path} lists bags by their ids, but the bags lack distinct ids.")
    listed_bags = [
        (cell, line, by_role[at])
        for at, cells in columns.items()
        for cell, line in zip(cells, lines, strict=True)
        if clean(cell)
    ]
    cells, at_lines, parts = map(list, zip(*listed_bags, strict=True))
    roles = np.full((1, len(keys)), UNUSED)
    roles[0, _bags_of(cells, at_lines, keys, "id")] = parts
    if unused := int((roles == UNUSED).sum()):
        log.warning(f"{path} does not list {unused:,} of the {len(keys):,} bags, which are left out.")
    return Splits.numbered("file", roles)


def _match(cells: list[str], lines: list[int], keys: list[str], noun: str, path: str) -> np.ndarray:
    """Each line's bag. Every bag must have exactly one line."""
    bags = _bags_of(cells, lines, keys, noun)
    if absent := [keys[at] for at in np.setdiff1d(np.arange(len(keys)), bags)]:
        raise InputError(
            f"{path} has no line for the {noun} {listed(absent, 3)}. To leave a bag out, give it empty cells."
        )
    return bags


def _bags_of(cells: list[str], lines: list[int], keys: list[str], noun: str) -> np.ndarray:
    """The bag that each cell names. None may be named twice."""
    positions = {key: at for at, key in enumerate(keys)}
    found: dict[int, int] = {}
    for cell, line in zip(cells, lines, strict=True):
        key = read_text(cell)
        if key not in positions and (value := _GROUPED.parse(key)) is not None and value.is_integer():
            key = str(int(value))  # a spreadsheet shows 1000 as 1,000 or 1000.00
        if key not in positions:
            raise LineError(line, f"no bag has the {noun} {short_repr(read_text(cell))}")
        if positions[key] in found:
            raise LineError(line, f"the {noun} {short_repr(key)} is also on line {found[positions[key]]}")
        found[positions[key]] = line
    return np.array(list(found))


def _roles(cells: list[str], lines: list[int], name: str) -> list[int]:
    meanings = {cell: UNUSED if is_missing(cell) else _ROLES.get(folded(cell), -1) for cell in set(cells)}
    roles = [meanings[cell] for cell in cells]
    if -1 in roles:
        at = roles.index(-1)
        raise LineError(
            lines[at],
            f"the column {name!r} holds {short_repr(cells[at])} in place of train, val, test or nothing",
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
