"""Join a table of labels to the bags: find its ids and its labels, and let its other columns travel along."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.formats import matlab
from spark_miml.io.formats.detection import InputFiles
from spark_miml.io.frame import PLACE, Frame, LineError, LocalFrame, Tables, only, with_place
from spark_miml.io.label_table import LabelTable
from spark_miml.io.schema.bag_table import ID, LABELS_COL, UNKNOWN_COL, BagTable, spare_name
from spark_miml.io.schema.cells import TOTAL, read_text
from spark_miml.io.schema.columns import ID_JOINER, ID_NAMES, LABEL_NAMES, folded, is_index, items_of
from spark_miml.io.schema.fields import cells_of, whole_column
from spark_miml.io.schema.gathering import gather
from spark_miml.io.schema.id_matching import EXAMPLES, BagIds, id_texts, matches, one_to_one
from spark_miml.io.schema.label_cells import Meaning, meaning
from spark_miml.io.schema.labels import (
    LABELS,
    check_labels,
    distinct,
    holds_answers,
    holds_flags,
    label_columns,
)
from spark_miml.io.schema.layout import SUBJECT_ADVICE, subject_column
from spark_miml.io.schema.options import ReadOptions, listed, option_name

log = logging.getLogger("spark_miml")

_NOTES = re.compile("(note|remark|comment)s?")


@dataclass(frozen=True)
class _Key:
    """Columns of a table that may hold the ids: each row's text, and the texts that name each bag."""

    table: LabelTable
    columns: Sequence[int]
    texts: Sequence[str]
    bags: BagIds
    named: dict[str, list[str]]

    @property
    def name(self) -> str:
        return ",".join(self.table.header.names[at] for at in self.columns)

    def filtered(self, is_kept: Sequence[bool]) -> "_Key":
        table = replace(self.table, rows=self.table.rows.filter(is_kept), lines=self.table.lines[is_kept])
        return replace(self, table=table, texts=list(compress(self.texts, is_kept)))

    def rows(self) -> dict[str, int]:
        """Each named bag's first row."""
        row_of = {text: row for row, text in reversed(list(enumerate(self.texts)))}
        return {bag: row_of[own[0]] for bag, own in self.named.items()}


def join_labels(
    bags: BagTable, inputs: InputFiles, tables: Sequence[LabelTable], path: str, options: ReadOptions
) -> BagTable:
    """`bags` with the labels of a second file, loaded as `tables`. A pass compares the ids."""
    if ID not in bags.rows.schema.names:
        raise InputError(
            f"{path} has no ids to join the labels on. Name their column with {option_name('id_col')}."
        )
    count = len(bags.rows.table) if bags.by_position and isinstance(bags.rows, LocalFrame) else None
    if not tables:
        names, labels, unknown = matlab.read_labels(inputs, options, count)
        bags = replace(bags, metadata=replace(bags.metadata, label_names=sorted(names), labelled=True))
        return _attached(bags, pa.table({LABELS_COL: labels, UNKNOWN_COL: unknown}), None, options)
    keys = [
        _id_column(table, bags.ids or only(bags.rows, [ID]), bags.metadata.id_name, options)
        for table in tables
    ]
    fitting = [key for key in keys if key.named] or keys[:1]
    if len(fitting) > 1:
        raise InputError(
            f"The bags' ids are in {' and in '.join(key.table.header.path for key in fitting)}. Pick a sheet"
            f" with {option_name('sheet')}."
        )
    [key] = fitting
    table = key.table
    if not key.columns and len(table.rows) != count:
        numbers = (
            "" if count is None else f", and its {len(table.rows):,} rows do not match the {count:,} bags"
        )
        raise InputError(
            f"{table.header.path} has no column of ids, such as {bags.metadata.id_name!r}{numbers}."
        )
    text_of = one_to_one(key.named, table.header.path)
    try:
        bags, rows = _rows_by_id(bags, key, options)
    except LineError as error:
        raise error.within(table.header.path, table.unit) from None
    if not key.columns:
        return _attached(bags, rows.drop_columns(ID), None, options)
    row_of = {text: row for row, text in enumerate(rows[ID].to_pylist())}
    _check_ids(key, sorted(row_of.keys() - text_of.values()), path, options)
    return _attached(
        bags, rows.drop_columns(ID), {bag: row_of[text] for bag, text in text_of.items()}, options
    )


def _attached(
    bags: BagTable, rows: pa.Table, row_of: Mapping[str, int] | None, options: ReadOptions
) -> BagTable:
    """`rows` go to the bags by `row_of`, or else in order."""
    if not len(pc.list_flatten(rows[UNKNOWN_COL])):
        rows = rows.drop_columns(UNKNOWN_COL)
    unlisted: dict[str, Any] = {LABELS_COL: [] if options.unlisted == "none" else None, UNKNOWN_COL: []}
    rows = pa.concat_tables([rows, pa.Table.from_pylist([unlisted], rows.schema)]).combine_chunks()
    kept = [field for field in bags.rows.schema if field.name not in (LABELS_COL, UNKNOWN_COL)]

    def attach(tables: Tables) -> Tables:
        for table in tables:
            own = (
                range(len(table))
                if row_of is None
                else [row_of.get(i, len(rows) - 1) for i in id_texts(table[ID])]
            )
            taken, table = rows.take(pa.array(own, pa.int64())), table.select([field.name for field in kept])
            yield pa.table([*table.columns, *taken.columns], names=[*table.column_names, *taken.column_names])

    return BagTable(bags.rows.map(attach, pa.schema([*kept, *rows.schema])), bags.metadata)


def _check_ids(key: _Key, stray: list[str], path: str, options: ReadOptions) -> None:
    """Refuse, or warn of, ids on one side only."""

    def counted(count: int, names: list[str]) -> str:
        return (
            f"{count:,} ({listed(names[:EXAMPLES])}{', ...' if count > EXAMPLES else ''})"
            if count
            else "none"
        )

    label_path, alone = key.table.header.path, key.bags.near - key.named.keys()
    unlisted = len(alone) + key.bags.others
    message = (
        f"Bags of {path} that {label_path} does not list:"
        f" {counted(unlisted, sorted({*alone, *key.bags.examples}))}. Ids in its column {key.name!r} that"
        f" name no bag: {counted(len(stray), stray)}."
    )
    if not key.named:
        raise InputError(f"No id matches. {message}")
    if unlisted and options.unlisted == "error":
        raise InputError(f"{message} Mend the ids, or set {option_name('unlisted')} to none or unknown.")
    if unlisted or (stray and not options.where):  # a filter leaves ids without bags on purpose
        log.log(logging.WARNING if stray else logging.INFO, message)


def _texts(table: LabelTable, columns: Sequence[int]) -> list[str]:
    parts = [id_texts(table.rows.column(at)) for at in columns]
    parts = [list(map(read_text, part)) for part in parts] if table.sep else parts
    return [ID_JOINER.join(row) if all(row) else "" for row in zip(*parts, strict=True)]


def _id_column(table: LabelTable, ids: Frame, id_name: str, options: ReadOptions) -> _Key:
    """Those that `id_col` names, else the one named as the bags' ids are, else the one that names most bags.

    It has no columns if the table has no ids, so that its rows go by position.
    """
    if table.may_have_header:
        first = table.first_row[:2]
        is_data = first[0] and matches(first, BagIds.near_to(first, ids).near)
        table = table if is_data else table.with_header()
    header = table.header
    is_one_name = isinstance(options.id_col, str) and header.find(options.id_col) is not None
    given = [
        header.find(str(name)) for name in ([options.id_col] if is_one_name else items_of(options.id_col))
    ]
    if header.named and given and None not in given:
        return _keys(table, [[at for at in given if at is not None]], ids)[0]
    named = header.usual(ID_NAMES) if header.find(id_name) is None else header.find(id_name)
    if named is not None and (by_name := _keys(table, [[named]], ids)[0]).named:
        return by_name
    taken = {*header.many(options.label_cols, "label_cols", lenient=True), header.usual(LABEL_NAMES)}
    free = [at for at in _scalars(table) if at not in taken] if len(header.names) > 1 else []
    may_be_flags = free[1:] if len(table.rows) < 3 else free  # two bags may be named 0 and 1
    free = [at for at in free if at not in may_be_flags or not holds_flags(distinct(table.rows, at))]
    if not free:
        return _Key(table, [], list(map(str, table.lines)), BagIds(set(), 0, []), {})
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


def _keys(table: LabelTable, choices: Sequence[Sequence[int]], ids: Frame) -> list[_Key]:
    """Each choice of columns, matched with the bags' ids in one pass."""
    if nested := {at for columns in choices for at in columns}.difference(_scalars(table)):
        kind = table.rows.schema[min(nested)].type
        raise InputError(f"{table.header.path}: an id must be a text or a number, not {kind}.")
    texts = [_texts(table, columns) for columns in choices]
    bags = BagIds.near_to((text for own in texts for text in own), ids)
    pairs = zip(choices, texts, strict=True)
    return [_Key(table, columns, own, bags, matches(own, bags.near)) for columns, own in pairs]


def _scalars(table: LabelTable) -> list[int]:
    return [at for at, field in enumerate(table.rows.schema) if not pa.types.is_nested(field.type)]


def _rows_by_id(bags: BagTable, key: _Key, options: ReadOptions) -> tuple[BagTable, pa.Table]:
    """`bags` with what the table tells of them, and a row for each id, with its labels and other columns."""
    header, metadata = key.table.header, bags.metadata
    matched = {text for texts in key.named.values() for text in texts}
    heading = {key.name} - {""}  # tables that were pasted together repeat their header
    is_row = [text in matched or not (TOTAL.fullmatch(text) or text in heading) for text in key.texts]
    is_row[0] &= bool(key.texts[0]) or len(is_row) == 1  # under the header, a row without an id gives units
    key = key.filtered(is_row)
    others = [at for at, name in enumerate(header.names) if at not in key.columns and not is_index(name)]
    chosen, features, subject = _roles(key, others, options)

    # A row with neither an id nor a label is a note.
    cells = zip(key.texts, *(key.table.rows.column(at).to_pylist() for at in chosen or features), strict=True)
    key = key.filtered(
        [bool(text) or any(meaning(cell) != Meaning.BLANK for cell in row) for text, *row in cells]
    )
    table, ids = key.table, key.texts
    if "" in ids:
        raise LineError(int(table.lines[ids.index("")]), "the bag's id is missing")
    bag_count, declared = len(set(ids)), None
    labels, unknown = pa.nulls(len(ids), LABELS), pa.array([[]] * len(ids), LABELS)
    if chosen:
        parser = label_columns(
            header, table.rows, chosen, options, bag_count, table.declared, bag_count < len(ids)
        )
        (labels, unknown), declared = parser.parse(table.rows, table.lines), parser.names
    if chosen and declared is None and (at := header.find(UNKNOWN_COL)) is not None:
        parser = label_columns(
            header, table.rows, {at: UNKNOWN_COL}, options, row_a_label=bag_count < len(ids)
        )
        unknown = parser.parse(table.rows, table.lines)[0].fill_null([])
        others = [other for other in others if other != at]

    travelling = [at for at in others if at not in chosen] if header.named else []
    # A filter may use this table's name for the ids, and a label column may be one that is to be kept.
    at_hand = [at for at in key.columns if not metadata.own_columns and folded(header.names[at]) != ID]
    at_hand += [at for at in map(header.find, options.carried) if at in chosen]
    kept = _kept_columns(
        key, {*travelling, *(at_hand if header.named else []), subject}, subject, bags, options
    )
    names = {at: name for at, (name, _) in kept.items()}
    rows = pa.table(
        {ID: pa.array(ids, pa.string()), LABELS_COL: labels, UNKNOWN_COL: unknown, **dict(kept.values())}
    )
    subject_name = metadata.subject_name or names.get(subject)
    agreeing = [(names[subject], SUBJECT_ADVICE)] if subject in names and not metadata.subject_name else []
    union = declared is None or options.instance_labels == "any"
    gathered = gather(with_place(rows, ("", 0), table.lines), union, declared, agreeing, True)
    label_names = sorted(declared or pc.unique(labels.flatten()).to_pylist())
    check_labels(label_names, header.path)
    bag_columns = [*metadata.bag_columns, *(names[at] for at in travelling if at in names)]
    metadata = replace(metadata, label_names=label_names, bag_columns=bag_columns, subject_name=subject_name)
    metadata = replace(metadata, labelled=bool(chosen))
    return replace(bags, metadata=metadata), gathered.drop_columns(list(PLACE))


def _roles(
    key: _Key, others: Sequence[int], options: ReadOptions
) -> tuple[dict[int, str], set[int], int | None]:
    """Among the columns other than the ids: the labels, the bag's own features, and the subject."""
    header, subject = key.table.header, None
    chosen = header.many(options.label_cols, "label_cols")
    if len(others) > 1 or chosen or options.subject_col:
        free = [at for at in others if at not in chosen] + (list(key.columns) if len(key.columns) > 1 else [])
        subject = subject_column(header, free, options, key.table.rows)
    rest = {at: header.names[at] for at in others if at != subject}
    features = rest.keys() & set(map(header.find, options.bag_features))
    if (
        not chosen and features and options.model_labels
    ):  # new bags need their features, and may have no labels
        named = {*map(header.find, options.model_labels), header.usual(LABEL_NAMES, rest)}
        return {at: name for at, name in rest.items() if at in named - features}, features, subject
    return chosen or _label_columns(key.table, [at for at in rest if at not in features]), features, subject


def _kept_columns(
    key: _Key, wanted: set[int | None], subject: int | None, bags: BagTable, options: ReadOptions
) -> dict[int | None, tuple[str, pa.Array]]:
    """The `wanted` columns in their own types, each under a name that the bags do not use."""
    table, header = key.table, key.table.header
    in_use = set(map(folded, bags.rows.schema.names))
    texts = {subject, *key.columns, *map(header.find, options.model_texts)}
    texts.update(header.many(options.text_cols, "text_cols", lenient=True))
    kept: dict[int | None, tuple[str, pa.Array]] = {}
    for at in sorted(at for at in wanted if at is not None):
        name = spare_name(header.names[at])
        name += "_" * (folded(name) in in_use)
        values = whole_column(cells_of(table.rows, at), name, header.path, table.sep, options, at in texts)
        if values is not None and not is_index(name) and folded(name) not in in_use:
            kept[at] = name, values
            in_use.add(folded(name))
    return kept


def _label_columns(table: LabelTable, free: Sequence[int]) -> dict[int, str]:
    header = table.header
    others = {at: header.names[at] for at in free}
    if prefixed := header.prefixed(others):
        return prefixed
    cells = {at: distinct(table.rows, at) for at in others}
    filled = [at for at in others if any(meaning(cell) != Meaning.BLANK for cell in cells[at])]
    filled = [at for at in filled if not _NOTES.fullmatch(folded(others[at]))]
    others = {at: others[at] for at in filled} or others
    named = header.usual(LABEL_NAMES, others)
    if len(others) == 1 or (named is None and others and all(holds_answers(cells[at]) for at in others)):
        return others
    flags = {at for at in others if holds_flags(cells[at])}
    if others and flags == others.keys():
        return others
    # Beside nothing but 0/1 columns, those may be labels too, or say whether each row's label applies.
    if named is not None and (flags <= {named} or others.keys() - flags - {named}):
        return {named: others[named]}
    raise InputError(
        f"{header.path}: say which columns hold the labels with {option_name('label_cols')}."
        f" Its columns are {listed(header.names, 12)}."
    )
