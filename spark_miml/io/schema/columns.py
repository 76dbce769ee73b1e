"""Find the columns that a user names."""

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from numbers import Integral

from spark_miml.errors import InputError, suggestion
from spark_miml.io.schema.cells import clean
from spark_miml.io.schema.options import Column, Columns, listed, option_name

ID_NAMES = ("id", "bagid", "bag", "bagname")
LABEL_NAMES = ("labels", "label", "class", "classes")
LIST_NAMES = ("labels", "classes", "tags", "unknownlabels")  # of columns that list several labels
LABEL_PREFIX = "label:"
SUBJECT_NAMES = tuple(name + end for name in ("subject", "patient", "donor", "case") for end in ("", "id"))
ID_JOINER = "_"  # between the parts of an id of several columns


def folded(name: str) -> str:
    return clean(name).casefold()


def bare(name: str) -> str:
    """`Bag ID` and `bag_id` alike."""
    return re.sub(r"[\s_#-]", "", folded(name))


def is_index(name: str) -> bool:
    """Whether a column of this name only numbers the rows, as pandas and R write it."""
    return bool(re.fullmatch(r"|Unnamed: [\d.]+|\.\.\.\d+|__index_level_\d+__", name))


def items_of(columns: Columns | None) -> list[Column]:
    """Columns given as a list, or as one comma-separated text."""
    if columns is None:
        return []
    if isinstance(columns, str):
        return [item.strip() for item in columns.split(",") if item.strip()]
    return list(columns) if isinstance(columns, Iterable) else [columns]


class Header:
    """The column names of a table. Letter case matters only between names that differ in nothing else."""

    def __init__(self, names: Sequence[str], path: str, named: bool = True) -> None:
        self.names, self.path, self.named = list(names), path, named
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._exact.setdefault(clean(name), []).append(position)
            self._folded.setdefault(folded(name), []).append(position)

    def find(self, name: str) -> int | None:
        found = self._exact.get(clean(name)) or self._folded.get(folded(name), [])
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None

    def usual(self, choices: Sequence[str], among: Iterable[int] | None = None) -> int | None:
        """The column that has the earliest of these usual names."""
        positions = range(len(self.names)) if among is None else list(among)
        matches = (self.names[at] for choice in choices for at in positions if bare(self.names[at]) == choice)
        return next(map(self.find, matches), None)

    def prefixed(self, among: Iterable[int]) -> dict[int, str]:
        """The columns that call themselves labels, as `label:bird` does."""
        return {at: self.names[at] for at in among if folded(self.names[at]).startswith(LABEL_PREFIX)}

    def one(self, column: Column, option: str) -> int:
        """A column by name, or else by position: from 0, or from -1 for the last."""
        found = None if isinstance(column, Integral) else self.find(str(column))
        count = len(self.names)
        if found is None and re.fullmatch("-?[0-9]{1,9}", str(column)) and -count <= int(column) < count:
            found = int(column) % count
        if found is None:
            if self.named:
                hint = suggestion(str(column), self.names) + f" Its columns are {listed(self.names, 12)}."
            else:
                hint = f" It has no header, so its columns go by position: 0 to {count - 1}."
            raise InputError(
                f"{self.path} has no column {column!r}, which {option_name(option)} names.{hint}"
            )
        return found

    def many(self, columns: Columns | None, option: str, lenient: bool = False) -> dict[int, str]:
        """Positions, each with its name as the user spelled it. `a..c` is a run, `f*` a pattern.

        If `lenient`, columns that the table lacks are passed over, as they may be in another.
        """
        whole = isinstance(columns, str) and columns and self.find(columns) is not None
        found: dict[int, str] = {}
        for item in [str(columns)] if whole else items_of(columns):
            if isinstance(item, str) and (position := self.find(item)) is not None:
                found[position] = clean(item)
            else:
                with suppress(InputError) if lenient else nullcontext():
                    found |= {position: self.names[position] for position in self._expand(item, option)}
        return found

    def _expand(self, item: Column, option: str) -> Sequence[int]:
        if isinstance(item, str) and ".." in item:
            first, last = sorted(self.one(end.strip(), option) for end in item.split("..", 1))
            return range(first, last + 1)
        if isinstance(item, str) and "*" in item:
            pattern = re.compile(".*".join(map(re.escape, folded(item).split("*"))))
            if found := [at for at, name in enumerate(self.names) if pattern.fullmatch(folded(name))]:
                return found
        return [self.one(item, option)]
