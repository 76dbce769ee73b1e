"""Find the columns of a label table that hold the bags' ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.frame import Frame
from spark_miml.io.label_table import LabelTable
from spark_miml.io.schema.cells import read_text
from spark_miml.io.schema.columns import ID_JOINER, ID_NAMES, LABEL_NAMES, is_index, items_of
from spark_miml.io.schema.id_matching import BagIds, id_texts, matches
from spark_miml.io.schema.labels import (
    distinct,
    holds_flags,
)
from spark_miml.io.schema.layout import following
from spark_miml.io.schema.options import ReadOptions, option_name


@dataclass(frozen=True)
class Key:
    """Columns of a table that may hold the ids: each row's text, and the texts that name each bag."""

    table: LabelTable
    columns: Sequence[int]
    texts: Sequence[str]
    bags: BagIds
    named: dict[str, list[str]]

    @property
    def name(self) -> str:
        return ",".join(self.table.header.names[at] for at in self.columns)

    def filtered(self, is_kept: Sequence[bool]) -> "Key":
        table = replace(self.table, rows=self.table.rows.filter(is_kept), lines=self.table.lines[is_kept])
        return replace(self, table=table, texts=list(compress(self.texts, is_kept)))

    def rows(self) -> dict[str, int]:
        """Each named bag's first row."""
        row_of = {text: row for row, text in reversed(list(enumerate(self.texts)))}
        return {bag: row_of[own[0]] for bag, own in self.named.items()}


def key_texts(rows: pa.Table, columns: Sequence[int], from_text: bool) -> list[str]:
    parts = [id_texts(rows.column(at)) for at in columns]
    parts = [list(map(read_text, part)) for part in parts] if from_text else parts
    return [ID_JOINER.join(row) if all(row) else "" for row in zip(*parts, strict=True)]


def id_column(table: LabelTable, ids: Frame, id_name: str, options: ReadOptions) -> Key:
    """Those that `id_col` names, else the one named as the bags' ids are, else the one that names most bags.

    It has no columns if the table has no ids, so that its rows go by position.
    """
    if table.may_have_header:
        first = table.first_row[:2]
        is_data = first[0] and matches(first, BagIds.near_to(first, ids).near)
        table = table if is_data else table.with_header()
    header = table.header
    if options.assembly and len(options.assembly.ids) > 1:
        options = following(options, header)
    is_one_name = isinstance(options.id_col, str) and header.find(options.id_col) is not None
    given = [
        header.find(str(name)) for name in ([options.id_col] if is_one_name else items_of(options.id_col))
    ]
    if header.named and given and None not in given:
        return _keys(table, [[at for at in given if at is not None]], ids)[0]
    named = header.usual(ID_NAMES) if header.find(id_name) is None else header.find(id_name)
    if named is not None and (by_name := _keys(table, [[named]], ids)[0]).named:
        return by_name
    taken = {
        *header.many(options.label_cols, "label_cols", lenient=True),
        header.usual(LABEL_NAMES),
        table.cutoffs(options),
    }
    free = [at for at in _scalars(table) if at not in taken] if len(header.names) > 1 else []
    may_be_flags = free[1:] if len(table.rows) < 3 else free  # two bags may be named 0 and 1
    free = [at for at in free if at not in may_be_flags or not holds_flags(distinct(table.rows, at))]
    if not free:
        return Key(table, [], list(map(str, table.lines)), BagIds(set(), 0, []), {})
    keys = _keys(table, [[at] for at in free], ids)
    # With two columns, the other one holds the labels. With more, row numbers are the last choice.
    has_choice = len(header.names) > 2
    best = max(
        keys, key=lambda one: (len(one.named), has_choice and not is_index(one.name), one.columns == [named])
    )
    rows = best.rows()
    for other in keys if has_choice else []:
        contradicts = any(rows.get(bag, row) != row for bag, row in other.rows().items())
        if contradicts and 2 * len(other.named) > len(best.named) and not is_index(other.name):
            raise InputError(
                f"{header.path}: the bags' ids may be in"
                f" {repr(best.name) if best.name else 'the unnamed column'} or in {other.name!r}. Say which"
                f" with {option_name('id_col')}."
            )
    return best


def _keys(table: LabelTable, choices: Sequence[Sequence[int]], ids: Frame) -> list[Key]:
    """Each choice of columns, matched with the bags' ids in one pass."""
    if nested := {at for columns in choices for at in columns}.difference(_scalars(table)):
        kind = table.rows.schema[min(nested)].type
        raise InputError(f"{table.header.path}: an id must be a text or a number, not {kind}.")
    texts = [key_texts(table.rows, columns, table.sep is not None) for columns in choices]
    bags = BagIds.near_to((text for own in texts for text in own), ids)
    pairs = zip(choices, texts, strict=True)
    return [Key(table, columns, own, bags, matches(own, bags.near)) for columns, own in pairs]


def _scalars(table: LabelTable) -> list[int]:
    return [at for at, field in enumerate(table.rows.schema) if not pa.types.is_nested(field.type)]
