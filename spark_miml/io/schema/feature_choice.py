"""Which columns of a table with one row an instance are features, and how they are parsed."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.frame import Frame
from spark_miml.io.schema.bag_table import VECTOR
from spark_miml.io.schema.cells import Numbers, is_missing, is_numeric, is_text, numbers_of
from spark_miml.io.schema.columns import ID_NAMES, Header, bare, is_index
from spark_miml.io.schema.features import ArrayColumn, Features, NumberColumns, RecordColumns, whole_instances
from spark_miml.io.schema.fields import cells_of, field_type
from spark_miml.io.schema.labels import distinct, holds_flags
from spark_miml.io.schema.options import ReadOptions, listed, option_name

log = logging.getLogger("spark_miml")

_ROW_NUMBER = re.compile(r"(row|record|line|obs)?(index|idx|id|nr|no\.?|num|number)?|level0")
_ID_SUFFIX = re.compile(r".*([\s_.-](id|ID|Id)|[a-z](Id|ID))")
_ROWS_THAT_TELL = 20  # in fewer rows, a real feature may well count up, or never repeat


@dataclass(frozen=True)
class TableSample:
    """The first rows of a table. `sep` is None unless its cells are those of a text file."""

    header: Header
    rows: pa.Table
    sep: str | None
    options: ReadOptions
    whole: Frame | None = None  # all the rows

    @property
    def texts(self) -> set[int | None]:
        """The columns that are categories whatever their cells look like."""
        named = self.header.many(self.options.text_cols, "text_cols", lenient=bool(self.options.labels))
        return {*named, *map(self.header.find, self.options.model_texts)}

    def types(
        self, columns: Collection[int], named: bool, are_features: bool = True
    ) -> dict[int, pa.DataType | None]:
        """As `field_type` gives them. Texts in typed columns may be numbers only if the user `named` them."""
        texts, as_cells = self.texts, self.sep is not None or named
        return {
            at: pa.string() if at in texts else field_type(cells_of(self.rows, at), as_cells, are_features)
            for at in columns
        }


def find_features(sample: TableSample, free: Sequence[int], labels_settled: bool) -> dict[int, str]:
    """The `free` columns that say something about an instance."""
    header, rows, names = sample.header, sample.rows, sample.header.names
    numbers, whole, mixed, blank = {}, {}, {}, dict[int, str]()
    flags, left_out = [], []
    for at, kind in sample.types(free, False).items():
        name, cells = names[at], distinct(rows, at)
        if parser := whole_instances(rows, at, Numbers(), evenly=True):
            whole[at], is_sparse = name, parser.type == VECTOR
        elif kind is None or (is_index(name) and any(cells)) or _identifies_rows(sample, at, kind, len(free)):
            left_out.append(name or at)
        elif sample.sep is not None and all(map(is_missing, cells)):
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


def _identifies_rows(sample: TableSample, at: int, kind: pa.DataType, columns: int) -> bool:
    """Whether a column is an id, or has row numbers, or texts that never repeat."""
    name, cells = sample.header.names[at], cells_of(sample.rows, at)
    if sample.header.named and bare(name) in ID_NAMES:
        return True
    if columns < 2 or at in sample.texts or len(pc.unique(cells)) < len(cells):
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
    named = options.feature_cols is not None or options.numbers_only
    types = sample.types(features, named)
    numeric = [at for at, kind in types.items() if kind is not None and is_numeric(kind)]
    cells = (
        cell for at in numeric if is_text(rows.schema[at].type) for cell in distinct(rows, at)[:200] if cell
    )
    numbers = numbers_of(cells, sample.sep or ",", options.decimal, header.path)
    wholes = {at: whole_instances(rows, at, numbers) for at in features if at not in numeric}
    if len(features) == 1 and (whole := next(iter(wholes.values()), None)):
        return whole
    embeddings = {at: whole.dense() for at, whole in wholes.items() if isinstance(whole, ArrayColumn)}
    types |= {at: embedding.type for at, embedding in embeddings.items()}
    for at, kind in types.items():
        header.find(header.names[at])  # refuses a name that two columns have
        if kind is None:
            raise InputError(
                f"{header.path}: the feature {header.names[at]!r} has type {rows.schema[at].type}, which is"
                " no number, boolean, text, date, timestamp or embedding."
            )
    if len(embeddings) > 1:
        raise InputError(
            f"{header.path}: only one feature may be an embedding, not"
            f" {listed(map(features.get, embeddings))}."
        )
    can_be_records = header.named and not options.numbers_only
    if len(numeric) == len(features) or not (can_be_records or embeddings):
        return NumberColumns(features, numbers, allows_gaps=can_be_records and options.strict)
    fields = {at: pa.field(name, types[at]) for at, name in features.items()}
    return RecordColumns(fields, numbers, sample.sep is not None, embeddings)


def info_parser(sample: TableSample, columns: Mapping[int, str], numbers: Numbers) -> RecordColumns:
    types = sample.types(columns, False, are_features=False)
    if odd := [columns[at] for at, kind in types.items() if kind is None]:
        raise InputError(
            f"{sample.header.path}: {option_name('info_cols')} takes numbers, booleans, texts, dates and"
            f" timestamps, which {listed(odd)} are not."
        )
    return RecordColumns(
        {at: pa.field(columns[at], types[at]) for at in columns}, numbers, sample.sep is not None
    )
