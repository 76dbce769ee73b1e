"""Decide, from a table's first rows and the options, what each of its columns is for."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.frame import Frame
from spark_miml.io.schema.assembly import TIME_TYPES, Assembly, time_among
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    ID,
    UNKNOWN_COL,
    BagMetadata,
    holds_records,
    is_instance_type,
    spare_name,
)
from spark_miml.io.schema.cells import is_list
from spark_miml.io.schema.columns import (
    ID_JOINER,
    ID_NAMES,
    LABEL_NAMES,
    SUBJECT_NAMES,
    Header,
    bare,
    folded,
    items_of,
)
from spark_miml.io.schema.feature_choice import (
    feature_parser,
    find_features,
    info_parser,
    orders_by_parsed_values,
)
from spark_miml.io.schema.features import Features, NumberColumns, RecordColumns
from spark_miml.io.schema.fields import type_word
from spark_miml.io.schema.labels import LabelColumns, distinct, holds_flags, label_columns
from spark_miml.io.schema.options import ReadOptions, listed, option_name
from spark_miml.io.schema.row_filter import RowFilter, columns_in
from spark_miml.io.schema.table_sample import TableSample
from spark_miml.io.schema.targets import TargetColumns
from spark_miml.io.schema.typed_columns import column_parser, cutoff_column, cutoff_parser, holds_times

log = logging.getLogger("spark_miml")

SAMPLE_ROWS = 5000
SUBJECT_ADVICE = f"It is taken as the subject. Name another with {option_name('subject_col')}, '' for none."


@dataclass(frozen=True)
class Dialect:
    """How a text file writes its table."""

    sep: str
    names: Sequence[str]  # positions as text where the columns have no names
    header: Sequence[str] | None  # the cells of the header row, if there is one
    first_line: int  # of the header, or else of the data
    label_count: int | None = None  # from a line above the header that holds only a number
    is_numbered: bool = False  # whether the header only counts the columns
    rest: str | None = None  # "pairs" or "labels", if the last column takes all the cells that remain

    def columns(self, path: str) -> Header:
        return Header(self.names, path, named=self.header is not None and not self.is_numbered)

    @property
    def positions(self) -> list[str]:
        return [str(position) for position in range(len(self.names))]


@dataclass(frozen=True)
class InstanceLayout:
    """A table with one row an instance. Columns go by position."""

    names: Sequence[str]
    ids: Sequence[int]
    order: int | None
    order_parser: RecordColumns | None  # if that column must be parsed to be sorted
    cutoffs: RecordColumns | None
    case_features: Mapping[str, RecordColumns]
    row_filter: RowFilter | None
    features: Features
    info: RecordColumns | None
    labels: LabelColumns | TargetColumns | None
    unknown: LabelColumns | TargetColumns | None  # a column that lists the labels that nobody checked
    carried: Mapping[int, str]
    agreeing: Mapping[str, str]  # carried columns that have one value in a bag, and the advice if not
    from_text: bool
    metadata: BagMetadata


def bag_column(header: Header, schema: pa.Schema, options: ReadOptions) -> int | None:
    """The column that holds whole bags; None in a table with one row an instance."""
    nested = [at for at, field in enumerate(schema) if _holds_bags(field.type)]
    records = [at for at, field in enumerate(schema) if holds_records(field.type)]
    if options.bag_col is not None:
        at = header.one(options.bag_col, "bag_col")
    elif (named := header.find(BAG)) is not None and is_list(schema[named].type):
        at = named
    elif len(nested) > 1:
        names = listed(header.names[at] for at in nested)
        raise InputError(f"{header.path} has bags in {names}. Pick one with {option_name('bag_col')}.")
    elif nested:
        at = nested[0]
    else:
        return None
    if at not in nested + records:
        raise InputError(
            f"{header.path}: the column {header.names[at]!r} must hold a list of instances, each a list of"
            f" numbers or a struct; its type is {schema[at].type}."
        )
    return at


def _holds_bags(kind: pa.DataType) -> bool:
    return is_list(kind) and is_instance_type(kind.value_type)


def following(options: ReadOptions, header: Header) -> ReadOptions:
    """`options`, where those that are not given name the model's columns, if the table has them."""
    if (assembly := options.assembly) is None or not header.named:
        return options
    ignored = header.many(options.ignore_cols, "ignore_cols")

    def present(*names: str | None) -> list[str]:
        return [name for name in names if name and header.find(name) not in (None, *ignored)]

    saved: dict[str, Any] = {
        "id_col": present(*assembly.ids) == list(assembly.ids) and assembly.ids,
        "order_col": present(assembly.order) and assembly.order,
        "info_cols": present(*assembly.info),
        "label_cols": not options.labels and present(assembly.labels),
        "subject_col": present(assembly.subject) and assembly.subject,
    }
    open_options = {name: value for name, value in saved.items() if value and getattr(options, name) is None}
    if "label_cols" in open_options and options.model_has_classes and options.label_sep is None:
        open_options["label_sep"] = ""
    return replace(options, **open_options)


def instance_layout(
    header: Header,
    rows: pa.Table,
    options: ReadOptions,
    dialect: Dialect | None = None,
    aside: Collection[str] = (),
    file_ids: bool = False,
    whole: Frame | None = None,
) -> InstanceLayout:
    """`dialect` is None for a table with typed columns. Columns set `aside` are features only on request.

    With `file_ids`, the ids are in a column of `rows` that follows those of the header. `rows` are the
    first of the `whole` table.
    """
    path, names, options = header.path, header.names, following(options, header)
    sample = TableSample(header, rows, dialect.sep if dialect else None, options, whole)
    ids = [len(names)] if file_ids else id_columns(header, options)
    order = sample.order
    ignored = header.many(options.ignore_cols, "ignore_cols")
    info = header.many(options.info_cols, "info_cols")
    features = header.many(options.feature_cols, "feature_cols")
    chosen = {} if options.labels else header.many(options.label_cols, options.label_option)
    if both := sorted((features.keys() | ids) & chosen.keys()):
        raise InputError(
            f"{path}: the column {names[both[0]]!r} cannot be a label and also an id or a feature."
        )
    features = {at: name for at, name in features.items() if at not in ignored and at not in ids}
    if options.feature_cols is None and header.named:
        features = _models_features(header, options)
    cutoff = _cutoffs_among_events(sample, {*ids, order, *ignored, *info, *features, *chosen})
    is_parsed = order is not None and orders_by_parsed_values(sample, order)
    order_parser = column_parser(sample, order) if order is not None and is_parsed else None
    is_time = order is not None and holds_times(sample, order)  # then it may also be a feature
    taken = {*ids, None if is_time else order, cutoff, *ignored, *info, *features, *chosen}
    free = [at for at in range(len(names)) if at not in taken]

    settled = options.label_cols is not None or options.labels is not None or file_ids
    # What the file itself marks as labels is never a feature, even when the labels are taken from elsewhere.
    marked, no_others = _find_labels(header, free, options, dialect)
    if not settled:
        chosen, settled = marked, no_others
    labels = None
    if chosen:
        labels = label_columns(header, rows, chosen, options, len(_first_rows(rows, ids)), sep=sample.sep)
    unchecked = header.find((options.assembly and options.assembly.unknown_labels) or UNKNOWN_COL)
    unknown = None
    if labels and labels.names is None and unchecked is not None and unchecked in free:
        unknown = label_columns(header, rows, {unchecked: UNKNOWN_COL}, options)
        free.remove(unchecked)
    if options.label_sep and not chosen and not options.labels:
        raise InputError(
            f"{path}: name the column that {option_name('label_sep')} splits with"
            f" {option_name('label_cols')}."
        )
    may_be_subject = [at for at in free if at not in marked] + (ids if len(ids) > 1 else [])
    subject = subject_column(header, may_be_subject, options, rows)

    filtered_on = columns_in(options.where, header)
    if options.feature_cols is None and not features:
        named = map(header.find, (*options.carried, *options.labels_elsewhere, *aside))
        not_features = {
            *marked,
            *named,
            subject,
            *(at for at in filtered_on if _is_of_the_bag(rows, ids, at)),
        }
        free = [at for at in free if at not in not_features]
        settled = settled or (labels is not None and labels.names is None)
        features = (
            {len(names) - 1: names[-1]} if dialect and dialect.rest else find_features(sample, free, settled)
        )
    own = [at for at in map(header.find, options.bag_features) if at is not None and at not in chosen]
    # The features of a case must outlast its events, all of which may be cut off.
    of_cases = {} if cutoff is None else {at: column_parser(sample, at, orders=False) for at in own}
    features = {at: name for at, name in features.items() if at not in of_cases}
    features |= {at: names[at] for at in own if at not in of_cases}
    parser = feature_parser(sample, features)
    if not header.named:
        log.info(f"{path} has no header. Feature columns, counted from 0: {listed(features, 12)}.")

    parts = ids if len(ids) > 1 else []
    kept = {subject, *parts, *map(header.find, options.carried)} - features.keys() | {subject}
    used = {*ids, *info, *features, *chosen} - kept | {cutoff, *of_cases}
    spare = [(at, spare_name(names[at], CUTOFF)) for at in range(len(names)) if at not in used and names[at]]
    carried = dict(sorted({folded(name): (at, name) for at, name in reversed(spare)}.values()))
    agreeing = {carried[at]: f"Their ids are alike once joined by {ID_JOINER!r}. Rename one." for at in parts}
    if subject is not None:
        agreeing[carried[subject]] = SUBJECT_ADVICE
    types = _feature_types(parser, features)
    order_name = None if order is None else features.get(order, names[order])
    times = {at: name for at, name in features.items() if types.get(name) in TIME_TYPES}
    varying = [name for at, name in times.items() if len(times) > 1 and not _is_of_the_bag(rows, ids, at)]
    saved_time = options.assembly.time if options.assembly else None
    assembly = Assembly(
        ids=[] if file_ids else [names[at] for at in ids],
        order=order_name,
        time=time_among(times.values(), saved_time, order_name, *varying),
        features=types,
        listed=options.feature_cols is not None,
        formats={**(order_parser.formats if order_parser else {}), **getattr(parser, "formats", {})},
        info=list(info.values()),
        cutoff=None if cutoff is None else names[cutoff],
    )
    zones = [
        field.type.tz for field in getattr(parser, "fields", {}).values() if getattr(field.type, "tz", None)
    ]
    assembly = assembly.in_zone(options.time_zone, next(iter(zones), None), options.session_zone, bool(zones))
    metadata = BagMetadata(
        feature_names=list(features.values())
        if header.named and isinstance(parser, NumberColumns | RecordColumns)
        else None,
        label_names=sorted(labels.names) if labels and labels.names else None,
        id_name=(header.named and not parts and not file_ids and names[ids[0]]) or ID,
        sep=dialect.sep if dialect else ",",
        decimal=parser.numbers.decimal,
        labelled=labels is not None,
        has_targets=isinstance(labels, TargetColumns),
        bag_columns=[*(carried[at] for at in parts), *(spare_name(names[at]) for at in of_cases)],
        subject_name=None if subject is None else carried[subject],
        assembly=assembly if header.named else None,
    )
    records = info_parser(sample, info, parser.numbers) if info else None
    # Spark has already filtered a typed table. Labels are lists, and can be filtered on, only in the bags.
    on_rows = dialect and filtered_on.keys() - set(ids) and not filtered_on.keys() & chosen.keys()
    return InstanceLayout(
        [*names, ID],
        ids,
        order,
        order_parser,
        None if cutoff is None else cutoff_parser(sample, cutoff),
        {spare_name(names[at]): parser for at, parser in of_cases.items()},
        RowFilter.of(str(options.where), sample, {*features, order}) if on_rows else None,
        parser,
        records,
        labels,
        unknown,
        carried,
        agreeing,
        dialect is not None,
        metadata,
    )


def _models_features(header: Header, options: ReadOptions) -> dict[int, str]:
    """A model that was trained on several tables takes the features of the one that this is like."""
    sources = options.assembly.sources.values() if options.assembly else ()
    return max((_all_of(header, names) for names in sources or [options.model_features]), key=len)


def _cutoffs_among_events(sample: TableSample, taken: Collection[int | None]) -> int | None:
    """The cut-offs of a table of cases that were joined to their events.

    A column that only has a usual name holds them if it holds times, and the events have another time.
    """
    at = cutoff_column(sample.header, sample.options)
    if at is None or sample.options.cutoff_col is not None:
        return at
    others = (other for other in range(len(sample.header.names)) if other != at)
    is_usual = at not in taken and holds_times(sample, at)
    return at if is_usual and any(holds_times(sample, other) for other in others) else None


def _feature_types(parser: Features, features: Mapping[int, str]) -> dict[str, str]:
    if isinstance(parser, RecordColumns):
        return {field.name: type_word(field.type) for field in parser.fields.values()}
    return dict.fromkeys(features.values(), "number" if isinstance(parser, NumberColumns) else "embedding")


def id_columns(header: Header, options: ReadOptions) -> list[int]:
    """With a file of labels, `id_col` may name a column of that file alone."""
    usual = [at for at, name in enumerate(header.names) if bare(name) in ID_NAMES]
    lenient = bool(options.label_file) and len(usual) == 1 and len(items_of(options.id_col)) == 1
    if given := header.many(options.id_col, "id_col", lenient):
        return list(given)
    if not header.named:
        raise InputError(
            f"{header.path} has no header. Give the positions of its columns, counted from 0, with"
            f" {option_name('id_col')} and {option_name('label_cols')}."
        )
    if len(usual) != 1:
        raise InputError(
            f"{header.path}: say which column names each row's bag with {option_name('id_col')}."
            f" The columns are {listed(header.names, 12)}."
        )
    return usual


def subject_column(
    header: Header, free: Sequence[int], options: ReadOptions, rows: pa.Table | None = None
) -> int | None:
    """The column that `subject_col` names, if this table has it; by default a `free` one with a usual name.

    A column of 0 and 1, such as `case` beside the controls, names no subjects.
    """
    if options.subject_col is not None:
        return next(iter(header.many(options.subject_col, "subject_col", lenient=True)), None)
    named = [at for at in free if bare(header.names[at]) in SUBJECT_NAMES]
    return header.usual(
        SUBJECT_NAMES, [at for at in named if rows is None or not holds_flags(distinct(rows, at))]
    )


def _first_rows(rows: pa.Table, columns: Sequence[int]) -> pa.Table:
    """The first row for each combination of values in these columns."""
    keys = zip(*(map(str, rows.column(at).to_pylist()) for at in columns), strict=True)
    return rows.take(sorted({key: row for row, key in reversed(list(enumerate(keys)))}.values()))


def _is_of_the_bag(rows: pa.Table, ids: Sequence[int], at: int) -> bool:
    """Whether a column describes whole bags, as `split` does."""
    return len(_first_rows(rows, [*ids, at])) == len(_first_rows(rows, ids))


def _all_of(header: Header, names: Sequence[str]) -> dict[int, str]:
    """The columns with these names; none unless all are there."""
    found = {at: name for name in names if (at := header.find(name)) is not None}
    return found if len(found) == len(names) else {}


def _find_labels(
    header: Header, free: Sequence[int], options: ReadOptions, dialect: Dialect | None
) -> tuple[dict[int, str], bool]:
    """The label columns, and whether the file or the model says that there are no others."""
    names = header.names
    if options.model_has_targets:
        known = _all_of(header, options.model_labels)
        return known if known.keys() <= set(free) else {}, True
    if prefixed := header.prefixed(free):
        return prefixed, True
    count = dialect.label_count if dialect else None
    if count is not None and count < len(names) - 1:
        return {at: names[at] for at in free if at >= len(names) - count}, True
    if header.named and (known := _all_of(header, options.model_labels)) and known.keys() <= set(free):
        return known, True
    at = header.usual(LABEL_NAMES, free)
    return ({} if at is None else {at: names[at]}), False
