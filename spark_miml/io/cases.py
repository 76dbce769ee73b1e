"""Join bags to their cases. A case is a row of a label table: a bag's id, its labels, perhaps a cut-off.

Cases that this machine holds travel to the bags. Others meet them in one shuffle.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import offsets_of, slices_within, take_runs
from spark_miml.io.arrow import to_numpy
from spark_miml.io.frame import PLACE, PLACE_FIELDS, Frame, Tables, only, widened
from spark_miml.io.schema.bag_table import BAG, CUTOFF, ID, LABELS_COL, PER_INSTANCE, UNKNOWN_COL
from spark_miml.io.schema.cells import is_text
from spark_miml.io.schema.id_matching import EXAMPLES, id_texts
from spark_miml.io.schema.label_cells import class_name
from spark_miml.io.schema.labels import MOST_LABELS

KEY = "_key"  # the id of a case's bag, as text
_IS_CASE = "_isCase"
_INSTANCES_AT_ONCE = 500_000  # a bag is copied for each of its cases


@dataclass(frozen=True)
class Cases:
    """`rows` have KEY, and the columns for the bags. A bag without a case gets `unlisted`, or is left out."""

    rows: pa.Table
    unlisted: dict[str, list[str] | None] | None

    @cached_property
    def _runs(self) -> tuple[dict[str, int], np.ndarray, np.ndarray, pa.Table]:
        """Each key's number, the rows in the order of those, their offsets, and the rows to take from."""
        keys = pc.dictionary_encode(self.rows[KEY].combine_chunks())
        numbers = np.append(to_numpy(keys.indices), [len(keys.dictionary)] * (self.unlisted is not None))
        numbers = numbers.astype(np.int64)
        rows = self.rows.drop_columns(KEY)
        rows = pa.concat_tables([rows, pa.Table.from_pylist([self.unlisted or {}], rows.schema)])
        return (
            {key: number for number, key in enumerate(keys.dictionary.to_pylist())},
            np.argsort(numbers, kind="stable"),
            offsets_of(np.bincount(numbers, minlength=len(keys.dictionary) + 1)),
            rows.combine_chunks(),
        )

    def attached(self, bags: pa.Table) -> Tables:
        """A row for each case of these bags: in the cases' order if they have cut-offs, else in the bags'."""
        number_of, by_number, offsets, rows = self._runs
        numbers = np.array([number_of.get(key, len(number_of)) for key in id_texts(bags[ID])], np.int64)
        positions, offsets = take_runs(offsets, numbers)
        cases, owners = by_number[positions], np.repeat(np.arange(len(bags)), np.diff(offsets))
        if CUTOFF in rows.column_names:
            cases, owners = np.sort(cases), owners[np.argsort(cases, kind="stable")]
        if np.array_equal(owners, np.arange(len(bags))):
            yield side_by_side(bags, rows.take(cases))
            return
        sizes = to_numpy(pc.list_value_length(bags[BAG]).fill_null(0).combine_chunks())
        bags = bags.combine_chunks()
        for piece in slices_within(sizes[owners] + 1, _INSTANCES_AT_ONCE):
            yield side_by_side(bags.take(owners[piece]), rows.take(cases[piece]))


def side_by_side(bags: pa.Table, cases: pa.Table) -> pa.Table:
    bags = bags.drop_columns([name for name in bags.column_names if name in cases.column_names])
    return pa.table([*bags.columns, *cases.columns], names=[*bags.column_names, *cases.column_names])


def joined_schema(bags: pa.Schema, cases: pa.Schema) -> pa.Schema:
    own = [field for field in cases if field.name not in (KEY, *PLACE)]
    replaced = {LABELS_COL, UNKNOWN_COL, *(field.name for field in own)}
    return pa.schema([*(field for field in bags if field.name not in replaced), *own])


def empty_bags(keys: Sequence[str], schema: pa.Schema) -> tuple[pa.Table, dict[str, str]]:
    """A bag without instances for each key that can be an id here, and each key as that id's text."""
    kind, ids = schema.field(ID).type, dict[str, pa.Scalar]()
    for key in keys:
        try:
            ids[key] = pa.scalar(key if is_text(kind) else class_name(key)).cast(kind)
        except pa.ArrowException:
            continue
    values = pa.array([value.as_py() for value in ids.values()], kind)
    columns = {ID: pc.unique(values)}
    for name in set(PER_INSTANCE).intersection(schema.names):
        columns[name] = pa.array([[]] * len(columns[ID]), schema.field(name).type)
    return widened(pa.table(columns), schema), dict(zip(ids, id_texts(values), strict=True))


@dataclass
class Ids:
    """How many ids there are of some kind, with a few of them."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, ids: Collection[str], count: int | None = None) -> None:
        self.count += len(ids) if count is None else count
        self.examples = sorted({*self.examples, *ids})[:EXAMPLES]


@dataclass
class Census:
    """What the bags and the cases have in common."""

    any_match: bool = False
    unlisted: Ids = field(default_factory=Ids)  # bags without a case
    stray: Ids = field(default_factory=Ids)  # the ids of cases without a bag
    labels: set[str] = field(default_factory=set)
    any_unknown: bool = False

    def see(self, cases: pa.Table) -> None:
        self.any_unknown |= len(pc.list_flatten(cases[UNKNOWN_COL])) > 0
        if len(self.labels) <= MOST_LABELS:
            self.labels.update(pc.unique(pc.list_flatten(cases[LABELS_COL])).to_pylist())


@dataclass(frozen=True)
class SpreadCases:
    """Cases that lie on the cluster. `gathered` makes a row of each, from all the rows of some keys."""

    rows: Frame
    gathered: Callable[[pa.Table], pa.Table]

    def census(self, ids: Frame) -> Census:
        """One shuffle of the cases and the bags' ids. Raises LineError."""

        names, gathered = self.rows.schema.names, self.gathered

        def count(tables: Tables) -> Census:
            found = Census()
            for table in tables:
                bags, cases = _sides(table, [ID], names, gathered)
                found.see(cases)
                named, present = set(cases[KEY].to_pylist()), set(id_texts(bags[ID]))
                found.any_match |= not named.isdisjoint(present)
                found.unlisted.add(present - named)
                found.stray.add(named - present)
            return found

        total = Census()
        for part in self._with(ids).collect(count):
            total.any_match |= part.any_match
            total.any_unknown |= part.any_unknown
            total.labels |= part.labels
            total.unlisted.add(part.unlisted.examples, part.unlisted.count)
            total.stray.add(part.stray.examples, part.stray.count)
        return total

    def joined(
        self, bags: Frame, unlisted: dict[str, list[str] | None] | None, adds_empty: bool, in_order: bool
    ) -> Frame:
        bags = only(bags, set(bags.schema.names) - {LABELS_COL, UNKNOWN_COL})
        own, names, gathered = pa.schema([*bags.schema, *PLACE_FIELDS]), self.rows.schema.names, self.gathered

        def join(tables: Tables) -> Tables:
            for table in tables:
                present, cases = _sides(table, own.names, names, gathered)
                if adds_empty:
                    stray = set(cases[KEY].to_pylist()).difference(id_texts(present[ID]))
                    present = pa.concat_tables([present, empty_bags(sorted(stray), present.schema)[0]])
                yield from Cases(cases, unlisted).attached(present)

        rows = self._with(bags).map(join, joined_schema(own, self.rows.schema))
        return only(rows.in_file_order() if in_order else rows, set(rows.schema.names) - set(PLACE))

    def _with(self, bags: Frame) -> Frame:
        """The rows of both, with those of one id in one batch."""
        schema = pa.schema([*bags.schema, (_IS_CASE, pa.bool_()), *self.rows.schema])

        def of_bags(tables: Tables) -> Tables:
            for table in tables:
                yield widened(table.append_column(KEY, pa.array(id_texts(table[ID]), pa.string())), schema)

        def of_cases(tables: Tables) -> Tables:
            return (widened(t.append_column(_IS_CASE, pa.repeat(True, len(t))), schema) for t in tables)

        return bags.numbered().map(of_bags, schema).followed_by(self.rows.map(of_cases, schema)).grouped(KEY)


def _sides(
    table: pa.Table, of_bags: Sequence[str], of_cases: Sequence[str], gathered: Callable[[pa.Table], pa.Table]
) -> tuple[pa.Table, pa.Table]:
    cases = table.filter(table[_IS_CASE].is_valid()).select(of_cases)
    cases = gathered(cases) if len(cases) else cases
    return table.filter(table[_IS_CASE].is_null()).select(of_bags), cases.drop_columns(list(PLACE))
