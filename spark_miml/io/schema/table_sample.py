"""The first rows of a table, and the types of its columns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.frame import Frame, Tables
from spark_miml.io.schema.cells import is_numeric, is_text
from spark_miml.io.schema.columns import Header, bare, items_of
from spark_miml.io.schema.dates import are_clocks, days_of
from spark_miml.io.schema.fields import (
    CLOCK_MARK,
    ColumnType,
    Hints,
    are_measurements,
    cells_of,
    column_type,
    present,
)
from spark_miml.io.schema.options import ReadOptions, option_name

MIXED = {b"mixed": b"1"}  # the metadata of a text column whose file has numbers in it too, as JSON may

_DATE_WORD = re.compile("date|day|datum|fecha|data|dt$")
_CLOCK_WORD = re.compile("timeofday|clocktime|time|clock|hour|(uhr)?zeit|heure|h?ora|tm$")
_MOST_SURVEYED = 5000  # cells of a column


@dataclass(frozen=True)
class TableSample:
    """`sep` is None unless the cells are those of a text file. `whole` has all rows, if there are more."""

    header: Header
    rows: pa.Table
    sep: str | None
    options: ReadOptions
    whole: Frame | None = None
    _types: dict[tuple[int, int | None, bool], ColumnType | None] = field(default_factory=dict)

    def hints(self, at: int, named: bool = False) -> Hints:
        """Digits in a typed table's text column are numbers only if the user `named` it as a feature."""
        is_mixed = self.whole is not None and self.whole.schema[at].metadata == MIXED
        return Hints(
            self.header.names[at],
            self.header.path,
            self.sep,
            self.options,
            self._given_types.get(at),
            self._saved_formats.get(at),
            digits_are_numbers=self.sep is not None or named or is_mixed or self._has_only_quoted_numbers,
            finds_codes=self.header.named and not self.options.numbers_only,
        )

    def types(
        self, columns: Collection[int], named: bool = False, with_clocks: bool = True
    ) -> dict[int, ColumnType | None]:
        """One pass over all rows settles the columns that the first rows leave blank or unclear."""
        clocks = self.clocks if with_clocks else {}
        keys = {at: (at, clocks.get(at), named and self.sep is None) for at in columns}
        new = {at: key for at, key in keys.items() if key not in self._types}
        found = {
            at: column_type(cells_of(self.rows, at, clocks.get(at)), self.hints(at, named)) for at in new
        }
        unsettled = {at: clocks.get(at) for at, own in found.items() if own and (own.is_blank or own.doubt)}
        if self.whole and unsettled:
            parts = self.whole.collect(partial(_survey, unsettled))
            for at, clock in unsettled.items():
                later = _one_a_day(pa.concat_arrays([part[at] for part in parts]))
                cells = pa.concat_arrays([present(cells_of(self.rows, at, clock)), later])
                found[at] = column_type(cells, self.hints(at, named))
        self._types.update({new[at]: own for at, own in found.items()})
        return {at: self._types[key] for at, key in keys.items()}

    @cached_property
    def order(self) -> int | None:
        """The column that `order_col` names; the first, if it names a date and its time of day."""
        return next(iter(self._order_columns), None)

    @cached_property
    def clocks(self) -> dict[int, int]:
        """For each column of dates whose times of day are in another column, that column."""
        if len(self._order_columns) == 2:
            date, clock = self._order_columns
            if not (self._holds_dates(date) and self.holds_clocks(clock)):
                raise InputError(
                    f"{self.header.path}: {option_name('order_col')} takes one column, or a date and then a"
                    " time of day."
                )
            return self._usual_clocks() | {date: clock}
        return self._usual_clocks()

    def _usual_clocks(self) -> dict[int, int]:
        """Those that a model names, or else by name: `order_date` with `order_time`, or with `time`."""
        header, pairs = self.header, {}
        for date, format in self._saved_formats.items():
            if (name := format.partition(CLOCK_MARK)[2]) and (clock := header.find(name)) is not None:
                pairs[date] = clock
            elif name and self._holds_dates(date):
                raise InputError(f"{header.path} lacks {name!r}, the time of day for {header.names[date]!r}.")
        aside = {*header.many(self.options.ignore_cols, "ignore_cols"), *self._given_types}
        free = {at: bare(name) for at, name in enumerate(header.names) if at not in aside}
        for clock in [at for at, name in free.items() if _CLOCK_WORD.search(name) and self.holds_clocks(at)]:
            stem = _CLOCK_WORD.sub("", free[clock])
            dates = [at for at, name in free.items() if stem in name and self._holds_dates(at)]
            alike = [at for at in dates if _DATE_WORD.sub("", free[at]) == stem]
            if len(dates := alike if alike or stem else dates) == 1:
                pairs[dates[0]] = clock
        return pairs

    def _holds_dates(self, at: int) -> bool:
        hints = replace(self.hints(at), type=None)
        return bool((found := column_type(cells_of(self.rows, at), hints)) and found.arrow == pa.date32())

    def holds_clocks(self, at: int) -> bool:
        cells = cells_of(self.rows, at)
        return (is_text(cells.type) or pa.types.is_time(cells.type)) and are_clocks(present(cells))

    @cached_property
    def _has_only_quoted_numbers(self) -> bool:
        """Whether the writer made texts of all values, fractions too, so that digits need not be codes."""
        if any(is_numeric(kind) for kind in self.rows.schema.types):
            return False
        columns = (
            present(cells_of(self.rows, at)) for at, own in enumerate(self.rows.schema) if is_text(own.type)
        )
        return any(map(are_measurements, columns))

    @cached_property
    def _order_columns(self) -> list[int]:
        given = self.options.order_col
        if given is None:
            return []
        is_pair = len(items_of(given)) == 2 and self.header.find(str(given)) is None
        return [self.header.one(name, "order_col") for name in (items_of(given) if is_pair else [given])]

    @cached_property
    def _given_types(self) -> dict[int, str]:
        options = self.options
        texts = self.header.many(options.text_cols, "text_cols", lenient=bool(options.labels))
        saved = self._by_position({**dict.fromkeys(options.model_texts, "text"), **options.model_types})
        return saved | dict.fromkeys(texts, "text")

    @cached_property
    def _saved_formats(self) -> dict[int, str]:
        return self._by_position(self.options.model_formats)

    def _by_position(self, by_name: Mapping[str, str]) -> dict[int, str]:
        return {at: value for name, value in by_name.items() if (at := self.header.find(name)) is not None}


def _survey(clocks: Mapping[int, int | None], tables: Tables) -> dict[int, pa.Array]:
    """Some cells of each of these columns, from all over a partition."""
    cells = dict.fromkeys(clocks, pa.array([], pa.string()))
    for table in tables:
        for at, clock in clocks.items():
            cells[at] = _one_a_day(pa.concat_arrays([cells[at], present(cells_of(table, at, clock))]))
    return cells


def _one_a_day(texts: pa.Array) -> pa.Array:
    """The first text of each day; of texts that are no times, the distinct ones."""
    days = days_of(texts)
    return texts.take(pc.index_in(pc.unique(days)[:_MOST_SURVEYED], days))
