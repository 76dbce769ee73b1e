"""Columns that are no features, but must be read in their types: the order, the cut-offs, a filter's."""

from collections.abc import Collection

import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.arrow import to_numpy
from spark_miml.io.frame import fault_at
from spark_miml.io.schema.assembly import Assembly
from spark_miml.io.schema.cells import Numbers, is_number, numbers_of
from spark_miml.io.schema.columns import Header
from spark_miml.io.schema.feature_choice import key_parser
from spark_miml.io.schema.features import RecordColumns
from spark_miml.io.schema.fields import CLOCK_MARK
from spark_miml.io.schema.labels import distinct
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr
from spark_miml.io.schema.table_sample import TableSample
from spark_miml.io.schema.times import CUTOFF_NAMES, is_time


def holds_times(sample: TableSample, at: int) -> bool:
    found = sample.types([at])[at]
    return found is not None and is_time(found.arrow)


def numbers_in(sample: TableSample, at: int) -> Numbers:
    cells = [cell for cell in distinct(sample.rows, at)[:200] if isinstance(cell, str) and is_number(cell)]
    return numbers_of(cells, sample.sep or ",", sample.options.decimal, sample.header.path)


def column_parser(sample: TableSample, at: int, orders: bool = True) -> RecordColumns:
    """Where the column `orders`, a date has the time of day that is in a second column."""
    numbers = Numbers() if holds_times(sample, at) else numbers_in(sample, at)
    return key_parser(sample, {at: sample.header.names[at]}, numbers, orders)


def parsed(parser: RecordColumns, table: pa.Table) -> pa.Array:
    """The values of the parser's one column. `table` ends in the PLACE columns."""
    records, faults = parser.parse(table)
    if faults:
        row, (_, cause) = min(faults.items())
        raise fault_at(table, row, f"column {parser.type.field(0).name!r} {cause}")
    return records.field(0)


def refuse_split_times(model: Assembly | None, names: Collection[str]) -> None:
    """The reader joins a date and its time of day. Bags with these columns still have them apart."""
    for name, format in model.formats.items() if model else ():
        if (clock := format.partition(CLOCK_MARK)[2]) in names:
            raise InputError(
                f"In training, {name!r} had its time of day from {clock!r}. Join them into one timestamp"
                f" {name!r}, and drop {clock!r}."
            )


def cutoff_column(header: Header, options: ReadOptions) -> int | None:
    """The column that `cutoff_col` names, if this table has it; by default the model's, or a usual one."""
    if options.cutoff_col is not None:
        return next(iter(header.many(options.cutoff_col, "cutoff_col", lenient=True)), None)
    saved = options.assembly.cutoff if options.assembly else None
    found = header.find(saved) if saved else None
    return header.usual(CUTOFF_NAMES) if found is None else found


def cutoff_parser(sample: TableSample, at: int) -> RecordColumns:
    path, name = sample.header.path, sample.header.names[at]
    if not holds_times(sample, at):
        raise InputError(
            f"{path}: a cut-off must be a date or a timestamp, and the column {name!r} holds"
            f" {short_repr(sample.rows.column(at)[0].as_py())}. If it holds no cut-offs, set"
            f" {option_name('cutoff_col')} to ''."
        )
    if sample.options.cutoff is not None:
        raise InputError(
            f"{path} has cut-offs in the column {name!r}, so {option_name('cutoff')} does not apply. To pass"
            f" over them, set {option_name('cutoff_col')} to ''."
        )
    return column_parser(sample, at)


def parsed_cutoffs(parser: RecordColumns, table: pa.Table) -> pa.Array:
    cutoffs = parsed(parser, table)
    if cutoffs.null_count:
        raise fault_at(table, int(to_numpy(cutoffs.is_null()).argmax()), "the cut-off is missing")
    return cutoffs
