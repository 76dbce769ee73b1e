"""A condition in SQL on the rows of a table. Dates and amounts that are written as text count as such."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pyarrow as pa

from spark_miml.errors import EmptyInput
from spark_miml.io.frame import PLACE, Frame, Tables
from spark_miml.io.schema.cells import is_text
from spark_miml.io.schema.columns import Header, folded
from spark_miml.io.schema.features import RecordColumns
from spark_miml.io.schema.fields import cells_of, clean_texts
from spark_miml.io.schema.table_sample import TableSample
from spark_miml.io.schema.typed_columns import column_parser, parsed


def columns_in(condition: str | None, header: Header) -> dict[int, str]:
    """The columns that a condition names."""
    code = re.sub(r"'[^']*'", "", condition or "")
    words = {folded(word.strip("`")) for word in re.findall(r"`[^`]+`|\w+", code)}
    return {at: name for at, name in enumerate(header.names) if header.named and folded(name) in words}


def no_rows(path: str, condition: str | None) -> EmptyInput:
    return EmptyInput(
        f"No row of {path} passes the filter {condition!r}." if condition else f"{path} has no rows.", path
    )


@dataclass(frozen=True)
class RowFilter:
    condition: str
    columns: Mapping[int, str]  # those that it names
    parsers: Mapping[int, RecordColumns]  # for those among them that are texts, but hold something else
    from_text: bool

    @staticmethod
    def of(condition: str, sample: TableSample, features: Collection[int | None] = ()) -> "RowFilter":
        """Digits outside the `features` stay texts, which SQL compares with numbers too."""
        columns, parsers = columns_in(condition, sample.header), {}
        texts = [at for at in columns if is_text(sample.rows.schema[at].type)]
        for at, found in sample.types(texts, with_clocks=False).items():
            if found and found.arrow != pa.string() and (at in features or not found.may_be_codes):
                parsers[at] = column_parser(sample, at, orders=False)
        return RowFilter(condition, columns, parsers, sample.sep is not None)

    def applied(self, rows: Frame) -> Frame | None:
        """`rows` end in the PLACE columns. None if the condition also names a column that they lack."""
        count = len(rows.schema) - len(PLACE)
        own = [rows.schema.field(at).with_name(f"_{at}") for at in range(count)] + list(rows.schema)[count:]
        shown = {at: rows.schema.field(at) for at in self.columns}
        shown |= {at: parser.type.field(0) for at, parser in self.parsers.items()}
        schema = pa.schema([*own, *(field.with_name(self.columns[at]) for at, field in shown.items())])

        def with_named_columns(tables: Tables) -> Tables:
            for table in tables:
                values = {at: parsed(parser, table) for at, parser in self.parsers.items()}
                for at in shown.keys() - values.keys():
                    values[at] = clean_texts(cells_of(table, at)) if self.from_text else cells_of(table, at)
                yield pa.table([*table.columns, *(values[at] for at in shown)], names=schema.names)

        passing = rows.map(with_named_columns, schema).where(self.condition)
        return passing and passing.select(list(enumerate(rows.schema.names)))
