"""Join a table of labels to the bags: find its ids and its labels, and let its other columns travel along."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.cases import KEY, Cases, Census, Ids, SpreadCases, empty_bags, joined_schema, side_by_side
from spark_miml.io.formats import matlab
from spark_miml.io.formats.detection import InputFiles
from spark_miml.io.frame import PLACE, Frame, LineError, LocalFrame, fault_at, only, with_place
from spark_miml.io.label_ids import Key, id_column, key_texts
from spark_miml.io.label_table import LabelTable, load_label_tables
from spark_miml.io.schema.assembly import Assembly
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    ID,
    LABELS_COL,
    UNKNOWN_COL,
    BagMetadata,
    BagTable,
    holds_records,
    spare_name,
)
from spark_miml.io.schema.cells import TOTAL, is_text
from spark_miml.io.schema.columns import LABEL_NAMES, folded, is_index
from spark_miml.io.schema.feature_choice import info_parser
from spark_miml.io.schema.features import RecordColumns
from spark_miml.io.schema.fields import cells_of, whole_column
from spark_miml.io.schema.gathering import bag_numbers, gather
from spark_miml.io.schema.id_matching import one_to_one
from spark_miml.io.schema.label_cells import Meaning, meaning
from spark_miml.io.schema.labels import (
    LABELS,
    LabelColumns,
    check_labels,
    distinct,
    holds_answers,
    holds_flags,
    label_columns,
)
from spark_miml.io.schema.layout import SUBJECT_ADVICE, subject_column
from spark_miml.io.schema.options import ReadOptions, listed, option_name, short_repr
from spark_miml.io.schema.table_sample import TableSample
from spark_miml.io.schema.targets import TargetColumns
from spark_miml.io.schema.typed_columns import cutoff_parser, numbers_in, parsed, parsed_cutoffs

log = logging.getLogger("spark_miml")

_NOTES = re.compile("(note|remark|comment)s?")


@dataclass(frozen=True)
class _CaseColumns:
    """How the rows of a label table become cases. Columns go by position."""

    ids: Sequence[int]
    from_text: bool
    labels: LabelColumns | TargetColumns | None
    unknown: LabelColumns | TargetColumns | None
    cutoffs: RecordColumns | None
    kept: Mapping[str, Callable[[pa.Table], pa.Array]]
    agreeing: Sequence[tuple[str, str]]
    union: bool

    def parse(self, table: pa.Table) -> pa.Table:
        """`table` ends in the PLACE columns, and so does the result."""
        keys = key_texts(table, self.ids, self.from_text) if self.ids else list(map(str, range(len(table))))
        if "" in keys:
            raise fault_at(table, keys.index(""), "the bag's id is missing")
        labels, unknown = pa.nulls(len(table), LABELS), pa.repeat(pa.scalar([], LABELS), len(table))
        try:
            if self.labels:
                labels, unknown = self.labels.parse(table, np.arange(len(table)))
            if self.unknown:
                unknown = self.unknown.parse(table, np.arange(len(table)))[0].fill_null([])
        except LineError as error:
            raise fault_at(table, error.line, error.cause) from None
        columns = {KEY: pa.array(keys, pa.string()), LABELS_COL: labels, UNKNOWN_COL: unknown}
        if self.cutoffs:
            columns[CUTOFF] = parsed_cutoffs(self.cutoffs, table)
        columns |= {name: values(table) for name, values in self.kept.items()}
        return pa.table(columns | dict(zip(PLACE, table.columns[-len(PLACE) :], strict=True)))

    def gathered(self, rows: pa.Table) -> pa.Table:
        """One row for each case. Without cut-offs, a bag may have a row for each of its labels."""
        if self.cutoffs:
            numbers = bag_numbers(rows, [KEY, CUTOFF])
            if len(repeats := np.flatnonzero(numbers != np.arange(len(rows)))):
                key, cutoff = (rows[name][repeats[0]].as_py() for name in (KEY, CUTOFF))
                raise fault_at(rows, repeats[0], f"the id {short_repr(key)} has the cut-off {cutoff} twice")
            return rows
        rows = rows.rename_columns([ID, *rows.column_names[1:]])
        rows = gather(rows, self.union, self.labels.names if self.labels else None, self.agreeing, True)
        return rows.rename_columns([KEY, *rows.column_names[1:]])


def join_labels(
    bags: BagTable, inputs: InputFiles | None, tables: Sequence[LabelTable], path: str, options: ReadOptions
) -> BagTable:
    """`bags` with the labels of a second file, opened as `tables`. A pass compares the ids."""
    if ID not in bags.rows.schema.names:
        raise InputError(
            f"{path} has no ids to join the labels on. Name their column with {option_name('id_col')}."
        )
    count = len(bags.rows.table) if bags.by_position and isinstance(bags.rows, LocalFrame) else None
    if inputs and not tables:
        names, labels, unknown = matlab.read_labels(inputs, options, count)
        bags = replace(bags, metadata=replace(bags.metadata, label_names=sorted(names), labelled=True))
        return _in_order(bags, pa.table({LABELS_COL: labels, UNKNOWN_COL: unknown}))
    ids = bags.ids or only(bags.rows, [ID])
    keys = [id_column(table, ids, bags.metadata.id_name, options) for table in tables]
    fitting = [key for key in keys if key.named] or keys[:1]
    if len(fitting) > 1:
        raise InputError(
            f"The bags' ids are in {' and in '.join(key.table.header.path for key in fitting)}. Pick a sheet"
            f" with {option_name('sheet')}."
        )
    [key] = fitting
    table = key.table
    if table.whole and inputs and any(texts != [bag] for bag, texts in key.named.items()):
        # Spark joins ids that are equal. Matching s1.svs to s1 takes all of them in one place.
        return join_labels(bags, inputs, load_label_tables(inputs, options), path, options)
    if not key.columns and len(table.rows) != count:
        numbers = (
            "" if count is None else f", and its {len(table.rows):,} rows do not match the {count:,} bags"
        )
        raise InputError(
            f"{table.header.path} has no column of ids, such as {bags.metadata.id_name!r}{numbers}."
        )
    try:
        return _joined(bags, ids, key, path, options)
    except LineError as error:
        raise table.refusal(error) from None


def _joined(bags: BagTable, ids: Frame, key: Key, path: str, options: ReadOptions) -> BagTable:
    text_of = one_to_one(key.named, key.table.header.path)
    key, columns, metadata = _case_columns(bags, key, options)
    table, spread = key.table, None
    rows = columns.parse(with_place(table.rows, ("", 0), table.lines))
    if table.whole:
        cases = table.whole.map(lambda tables: map(columns.parse, tables), rows.schema)
        spread = SpreadCases(cases, columns.gathered)
        census = spread.census(ids)
    else:
        rows, census = columns.gathered(rows).drop_columns(list(PLACE)), Census(bool(key.named))
        census.see(rows)
        census.unlisted.add(key.bags.near - key.named.keys())
        census.unlisted.add(key.bags.examples, key.bags.others)
        census.stray.add(stray := sorted(set(key.texts).difference(text_of.values())))
    declared = columns.labels.names if columns.labels else None
    label_names = sorted(declared or census.labels)
    check_labels(label_names, table.header.path)
    bags = replace(bags, metadata=replace(metadata, label_names=label_names, labels_listed=not declared))
    if not key.columns:
        return _in_order(bags, rows.drop_columns(KEY))

    # With cut-offs the table says which bags there are, and a log has other ids too.
    has_cutoffs = columns.cutoffs is not None or options.cutoff is not None
    is_left_out = columns.cutoffs is not None or (has_cutoffs and options.unlisted == "error")
    unlisted: dict[str, list[str] | None] | None = (
        None if is_left_out else {LABELS_COL: [] if options.unlisted == "none" else None, UNKNOWN_COL: []}
    )
    adds_empty = census.stray.count > 0 and _has_all_events(bags, options)
    _check_ids(key, census, path, options, is_left_out, adds_empty)
    if spread:
        joined = spread.joined(bags.rows, unlisted, adds_empty, bool(options.in_order))
    else:
        present, bag_of = bags.rows, {text: bag for bag, text in text_of.items()}
        if adds_empty:
            empty, ids_of_empty = empty_bags(stray, present.schema)
            present, bag_of = present.followed_by(LocalFrame(empty)), bag_of | ids_of_empty
        keys = pa.array([bag_of.get(text, text) for text in rows[KEY].to_pylist()], pa.string())
        held = Cases(rows.set_column(0, KEY, keys), unlisted)
        joined = present.map(
            lambda tables: (part for table in tables for part in held.attached(table)),
            joined_schema(present.schema, rows.schema),
        )
    return BagTable(
        joined if census.any_unknown else only(joined, set(joined.schema.names) - {UNKNOWN_COL}),
        bags.metadata,
    )


def _has_all_events(bags: BagTable, options: ReadOptions) -> bool:
    """Whether an id that has no rows is a bag without events. A filter may have left it out on purpose."""
    assembly = bags.metadata.assembly
    if not (options.empty_bags and assembly and assembly.ids and not bags.metadata.own_columns):
        return False
    if not holds_records(bags.rows.schema.field(BAG).type):
        return False
    named = set(bags.metadata.filtered_on or ())
    return named <= {*assembly.features, assembly.order} or named <= set(assembly.ids)


def _in_order(bags: BagTable, rows: pa.Table) -> BagTable:
    """The bags in memory get one of the `rows` each."""
    if not len(pc.list_flatten(rows[UNKNOWN_COL])):
        rows = rows.drop_columns(UNKNOWN_COL)
    schema = joined_schema(bags.rows.schema, rows.schema)
    return BagTable(
        bags.rows.map(lambda tables: (side_by_side(t, rows) for t in tables), schema), bags.metadata
    )


def _check_ids(
    key: Key, census: Census, path: str, options: ReadOptions, is_left_out: bool, adds_empty: bool
) -> None:
    """Refuse, or tell of, ids on one side only."""

    def counted(ids: Ids) -> str:
        more = ", ..." if ids.count > len(ids.examples) else ""
        return f"{ids.count:,} ({listed(ids.examples)}{more})" if ids.count else "none"

    unlisted, stray = census.unlisted, census.stray
    message = (
        f"Bags of {path} that {key.table.header.path} does not list{', and are left out' * is_left_out}:"
        f" {counted(unlisted)}. Ids in its column {key.name!r} that"
        f" {'have no events, and are empty bags' if adds_empty else 'name no bag'}: {counted(stray)}."
    )
    if not census.any_match:
        raise InputError(f"No id matches. {message}")
    if unlisted.count and options.unlisted == "error" and not is_left_out:
        raise InputError(f"{message} Mend the ids, or set {option_name('unlisted')} to none or unknown.")
    if unlisted.count or (stray.count and not options.where):  # a filter leaves ids without bags on purpose
        log.log(logging.WARNING if stray.count else logging.INFO, message)


def _case_columns(bags: BagTable, key: Key, options: ReadOptions) -> tuple[Key, _CaseColumns, BagMetadata]:
    """The key without the rows that are no cases, how to read the others, and what they tell of the bags."""
    header, metadata, cutoff = key.table.header, bags.metadata, key.table.cutoffs(options)
    matched = {text for texts in key.named.values() for text in texts}
    heading = {key.name} - {""}  # tables that were pasted together repeat their header
    is_row = [text in matched or not (TOTAL.fullmatch(text) or text in heading) for text in key.texts]
    is_row[0] &= bool(key.texts[0]) or len(is_row) == 1  # under the header, a row without an id gives units
    key = key.filtered(is_row)
    taken = {*key.columns, cutoff}
    others = [at for at, name in enumerate(header.names) if at not in taken and not is_index(name)]
    chosen, features, subject = _roles(key, others, options)

    def is_note(row: int) -> bool:
        cells = (key.table.rows.column(at)[row].as_py() for at in chosen or features)
        return all(meaning(cell) == Meaning.BLANK for cell in cells)

    key = key.filtered([bool(text) or not is_note(row) for row, text in enumerate(key.texts)])
    table, labels, unknown = key.table, None, None
    count = len(set(key.texts)) if cutoff is None else len(key.texts)
    repeats = count < len(key.texts)
    if chosen:
        labels = label_columns(header, table.rows, chosen, options, count, table.declared, repeats, table.sep)
    if labels and labels.names is None and (at := header.find(UNKNOWN_COL)) is not None:
        unknown = label_columns(header, table.rows, {at: UNKNOWN_COL}, options, row_a_label=repeats)
        others = [other for other in others if other != at]

    travelling = [at for at in others if at not in chosen] if header.named else []
    # A filter may use this table's name for the ids, and a label column may be one that is to be kept.
    at_hand = [at for at in key.columns if not metadata.own_columns and folded(header.names[at]) != ID]
    at_hand += [at for at in map(header.find, options.carried) if at in chosen]
    sample = TableSample(header, table.rows, table.sep, options, table.whole)
    wanted = {*travelling, *(at_hand if header.named else []), subject}
    kept = _kept_columns(key, sample, wanted, subject, bags)
    names = {at: name for at, (name, _) in kept.items()}
    columns = _CaseColumns(
        key.columns,
        table.sep is not None,
        labels,
        unknown,
        None if cutoff is None else cutoff_parser(sample, cutoff),
        dict(kept.values()),
        [(names[subject], SUBJECT_ADVICE)] if subject in names and not metadata.subject_name else [],
        labels is None or labels.names is None or options.instance_labels == "any",
    )
    assembly = metadata.assembly
    if cutoff is not None:
        if assembly and assembly.cutoff:
            raise InputError(f"Both the bags and {header.path} have cut-offs. Give them in one place.")
        assembly = replace(assembly or Assembly(), cutoff=header.names[cutoff])
    metadata = replace(
        metadata,
        bag_columns=[*metadata.bag_columns, *(names[at] for at in travelling if at in names)],
        subject_name=metadata.subject_name or names.get(subject),
        labelled=bool(chosen),
        has_targets=isinstance(labels, TargetColumns),
        assembly=assembly,
    )
    return key, columns, metadata


def _roles(
    key: Key, others: Sequence[int], options: ReadOptions
) -> tuple[dict[int, str], set[int], int | None]:
    """Among the columns other than the ids: the labels, the bag's own features, and the subject."""
    header, subject = key.table.header, None
    chosen = header.many(options.label_cols, options.label_option)
    if len(others) > 1 or chosen or options.subject_col:
        free = [at for at in others if at not in chosen] + (list(key.columns) if len(key.columns) > 1 else [])
        subject = subject_column(header, free, options, key.table.rows)
    rest = {at: header.names[at] for at in others if at != subject}
    features = rest.keys() & set(map(header.find, options.bag_features))
    free, has_cutoffs = [at for at in rest if at not in features], key.table.cutoffs(options) is not None
    # A list of new bags or cases need not have labels.
    if chosen or options.label_cols == "" or (not free and (has_cutoffs or options.model_labels)):
        return chosen, features, subject
    if options.has_targets:
        named = set(map(header.find, options.model_labels))
        return {at: rest[at] for at in free if at in named}, features, subject
    if options.model_labels and (features or (has_cutoffs and len(free) > 1)):
        named = {*map(header.find, options.model_labels), header.usual(LABEL_NAMES, rest)}
        return {at: rest[at] for at in free if at in named}, features, subject
    return _label_columns(key.table, free), features, subject


def _kept_columns(
    key: Key, sample: TableSample, wanted: set[int | None], subject: int | None, bags: BagTable
) -> dict[int | None, tuple[str, Callable[[pa.Table], pa.Array]]]:
    """For each of the `wanted` columns, a name that the bags do not use, and what gives its typed values."""
    table, header, options = key.table, key.table.header, sample.options
    in_use = set(map(folded, bags.rows.schema.names))
    texts = {subject, *key.columns, *map(header.find, options.model_texts)}
    texts.update(header.many(options.text_cols, "text_cols", lenient=True))
    kept: dict[int | None, tuple[str, Callable[[pa.Table], pa.Array]]] = {}
    for at in sorted(at for at in wanted if at is not None):
        name = spare_name(header.names[at], CUTOFF)
        name += "_" * (folded(name) in in_use)
        column = partial(_whole_column, at, name, header.path, table.sep, options)
        if (values := column(at in texts, table.rows)) is None or is_index(name) or folded(name) in in_use:
            continue
        if not table.whole:
            kept[at] = name, partial(_same, values)
        elif is_text(values.type):
            kept[at] = name, partial(column, True)
        else:  # the first rows settle the type
            kept[at] = name, partial(parsed, info_parser(sample, {at: name}, numbers_in(sample, at)))
        in_use.add(folded(name))
    return kept


def _whole_column(
    at: int, name: str, path: str, sep: str | None, options: ReadOptions, as_text: bool, table: pa.Table
) -> pa.Array | None:
    return whole_column(cells_of(table, at), name, path, sep, options, as_text)


def _same(values: pa.Array, table: pa.Table) -> pa.Array:
    return values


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
        f"{header.path}: say which columns hold the labels with {option_name('label_cols')}, or amounts"
        f" with {option_name('target_cols')}. Its columns are {listed(header.names, 12)}."
    )
