"""Which columns of a table with one row an instance are features, and how they are parsed."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.schema.bag_table import VECTOR
from spark_miml.io.schema.cells import Numbers, is_numeric, is_text, numbers_of
from spark_miml.io.schema.columns import ID_NAMES, bare, is_index
from spark_miml.io.schema.dates import TIME_OF_DAY, names_dates
from spark_miml.io.schema.features import ArrayColumn, Features, NumberColumns, RecordColumns, whole_instances
from spark_miml.io.schema.fields import CLOCK_MARK, ColumnType, cells_of, loose_type, present, saved_decimal
from spark_miml.io.schema.labels import distinct, holds_flags
from spark_miml.io.schema.options import listed, option_name
from spark_miml.io.schema.table_sample import TableSample

log = logging.getLogger("spark_miml")

_ROW_NUMBER = re.compile(r"(row|record|line|obs)?(index|idx|id|nr|no\.?|num|number)?|level0")
_ID_SUFFIX = re.compile(r".*([\s_.-](id|ID|Id)|[a-z](Id|ID))")
_ROWS_THAT_TELL = 20  # in fewer rows, a real feature may well count up, or never repeat


def find_features(sample: TableSample, free: Sequence[int], labels_settled: bool) -> dict[int, str]:
    """The `free` columns that say something about an instance."""
    header, rows, names = sample.header, sample.rows, sample.header.names
    numbers, whole, mixed, blank = {}, {}, {}, dict[int, str]()
    flags, left_out = [], []
    clocks = {clock for date, clock in sample.clocks.items() if date in free or date == sample.order}
    for at, found in sample.types([at for at in free if at not in clocks]).items():
        name, cells, kind = names[at], distinct(rows, at), found and found.arrow
        if _may_be_instances(sample, at, found) and (parser := whole_instances(rows, at, Numbers(), True)):
            whole[at], is_sparse = name, parser.type == VECTOR
        elif kind is None or (is_index(name) and any(cells)) or _identifies_rows(sample, at, kind, len(free)):
            left_out.append(name or at)
        elif sample.sep is not None and found and found.is_blank:
            blank |= {at: name} if name else {}
        elif is_numeric(kind):
            numbers[at] = name
        else:
            mixed[at] = name
        if (
            name
            and (sample.sep or not is_text(rows.schema[at].type))
            and at not in whole
            and holds_flags(cells)
        ):
            flags.append(name)
    if flags and not labels_settled:
        raise InputError(
            f"{header.path}: only 0 and 1 are in {listed(flags)}, which may be labels or features. Name the"
            f" labels with {option_name('label_cols')}, which is '' if there are none, or the features with"
            f" {option_name('feature_cols')}."
        )
    if whole and len(whole | numbers) > 1:
        raise InputError(
            f"{header.path}: a whole instance may be in {listed(whole.values())}, or the features in"
            f" {listed((numbers or whole).values())}. Say which with {option_name('feature_cols')}."
        )
    # The fields of a record need names, and none is sparse.
    as_records = mixed and header.named and not sample.options.numbers_only and not (whole and is_sparse)
    features = dict(sorted((numbers | whole | (mixed | blank if as_records else {})).items()))
    if taken := [name for name in flags if name in features.values()]:
        log.info(
            f"{header.path}: 0/1 columns taken as features, since the labels are elsewhere: {listed(taken)}."
        )
    left_out += [name for at, name in (mixed | blank).items() if at not in features]
    if left_out and features:
        log.warning(
            f"{header.path}: not taken as features, since they name or number the rows, or hold no usable"
            f" values: {listed(left_out)}. To take them, give {option_name('feature_cols')}."
        )
    return features


def _may_be_instances(sample: TableSample, at: int, found: ColumnType | None) -> bool:
    """Whether the column's type leaves room for an embedding, or for index:value pairs."""
    return not (found and (found.times or found.amounts)) and sample.hints(at).type != "text"


def _identifies_rows(sample: TableSample, at: int, kind: pa.DataType, columns: int) -> bool:
    """Whether a column is an id, or has row numbers, or texts that never repeat."""
    name, cells = sample.header.names[at], cells_of(sample.rows, at)
    if sample.header.named and bare(name) in ID_NAMES:
        return True
    if columns < 2 or sample.hints(at).type == "text" or len(pc.unique(cells)) < len(cells):
        return False
    if not is_numeric(kind):
        return kind == pa.string() and len(cells) >= _ROWS_THAT_TELL
    values = Numbers().parse_column(cells)
    if not (values == values.round()).all():
        return False
    counts = len(values) >= _ROWS_THAT_TELL and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return bool(counts or _ROW_NUMBER.fullmatch(bare(name)) or _ID_SUFFIX.fullmatch(name))


def feature_parser(sample: TableSample, features: Mapping[int, str]) -> Features:
    header, rows, options = sample.header, sample.rows, sample.options
    if not features:
        raise InputError(f"{header.path} has no features. Its columns are {listed(header.names, 12)}.")
    found = sample.types(features, named=options.feature_cols is not None or options.numbers_only)
    types = {at: own.checked() for at, own in found.items() if own}
    numeric = [at for at, own in types.items() if is_numeric(own.arrow)]
    numbers = _numbers(sample, [at for at in numeric if not types[at].amounts])
    others = [at for at in features if at not in numeric and _may_be_instances(sample, at, found[at])]
    wholes = {at: whole_instances(rows, at, numbers) for at in others}
    if len(features) == 1 and (whole := next(iter(wholes.values()), None)):
        return whole
    embeddings = {at: whole.dense() for at, whole in wholes.items() if isinstance(whole, ArrayColumn)}
    types |= {at: ColumnType(embedding.type) for at, embedding in embeddings.items()}
    for at in features:
        header.find(header.names[at])  # refuses a name that two columns have
        if at not in types:
            raise InputError(
                f"{header.path}: the feature {header.names[at]!r} has type {rows.schema[at].type}, which is"
                " no number, boolean, text, date, timestamp or embedding."
            )
    if len(embeddings) > 1:
        raise InputError(
            f"{header.path}: only one feature may be an embedding, not"
            f" {listed(map(features.get, embeddings))}."
        )
    for at in others:
        if types[at].arrow == pa.string() and names_dates(features[at]) and _has_digits(cells_of(rows, at)):
            log.warning(
                f"{header.path}: {features[at]!r} is read as text. If it holds dates, give their"
                f" {option_name('date_format')}."
            )
    can_be_records = header.named and not options.numbers_only
    formats = {features[at]: own for at in features if (own := _format(sample, at, types[at], numbers))}
    if len(numeric) == len(features) or not (can_be_records or embeddings):
        return NumberColumns(features, types, numbers, can_be_records and options.strict, formats)
    return RecordColumns(features, types, numbers, sample.sep is not None, embeddings, formats, sample.clocks)


def _has_digits(cells: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(present(cells), r"\d.*\d\d")).as_py())


def _numbers(sample: TableSample, columns: Sequence[int]) -> Numbers:
    """One decimal mark serves all columns of plain numbers."""
    texts = [at for at in columns if is_text(cells_of(sample.rows, at).type)]
    cells = (cell for at in texts for cell in distinct(sample.rows, at)[:200] if cell)
    saved = next(filter(None, (saved_decimal(sample.hints(at).format) for at in texts)), None)
    return numbers_of(cells, sample.sep or ",", sample.options.decimal, sample.header.path, saved)


def _format(sample: TableSample, at: int, found: ColumnType, numbers: Numbers) -> str | None:
    format = found.format(cells_of(sample.rows, at), numbers)
    return f"{format}{CLOCK_MARK}{sample.header.names[sample.clocks[at]]}" if at in sample.clocks else format


def orders_by_parsed_values(sample: TableSample, at: int) -> bool:
    """Whether an order column holds times, times of day or amounts, which sort wrongly as text."""
    found = sample.types([at])[at]
    return bool(found and (found.amounts or pa.types.is_temporal(found.arrow))) or sample.holds_clocks(at)


def key_parser(
    sample: TableSample, columns: Mapping[int, str], numbers: Numbers, orders: bool
) -> RecordColumns:
    """For columns that order or filter the rows. They are typed as features are.

    In a column that `orders`, a date has its time of day, and a time of day alone is a time too.
    """
    types = sample.types(columns, with_clocks=orders)
    if orders:
        types |= {at: ColumnType(TIME_OF_DAY.arrow, TIME_OF_DAY) for at in columns if sample.holds_clocks(at)}
    parser = _records(sample, columns, types, numbers, "order_col" if orders else "where")
    formats = {columns[at]: own for at in columns if (own := _format(sample, at, parser.types[at], numbers))}
    return replace(parser, formats=formats, clocks=sample.clocks) if orders else parser


def info_parser(sample: TableSample, columns: Mapping[int, str], numbers: Numbers) -> RecordColumns:
    types = {at: loose_type(cells_of(sample.rows, at), sample.hints(at)) for at in columns}
    return _records(sample, columns, types, numbers, "info_cols")


def _records(
    sample: TableSample,
    columns: Mapping[int, str],
    types: Mapping[int, ColumnType | None],
    numbers: Numbers,
    option: str,
) -> RecordColumns:
    if odd := [columns[at] for at, found in types.items() if found is None]:
        raise InputError(
            f"{sample.header.path}: {option_name(option)} takes numbers, booleans, texts, dates and"
            f" timestamps, which {listed(odd)} are not."
        )
    known = {at: replace(found.checked(), may_be_codes=None) for at, found in types.items() if found}
    return RecordColumns(columns, known, numbers, sample.sep is not None)
