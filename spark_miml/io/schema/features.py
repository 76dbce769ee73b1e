"""The ways a row holds its instance: numbers, one array or vector, index:value pairs, or a record.

Each `parse` gives an instance for each row, and for each unusable row the column's position and the cause.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from spark_miml.core.data.bags import unusable
from spark_miml.io.arrow import (
    VectorColumn,
    faults_at_width,
    lists,
    owners,
    to_numpy,
    unpack_lists,
    usable_rows,
)
from spark_miml.io.schema.bag_table import VECTOR, instance_array, is_instance_type, is_vector, usual_width
from spark_miml.io.schema.cells import PAIRS, Numbers, is_number, is_pairs, is_text
from spark_miml.io.schema.fields import ColumnType, cells_of, clean_texts, missing_cells
from spark_miml.io.schema.options import short_repr

CellFaults = dict[int, tuple[int, str]]

_AROUND_NUMBERS = r"np\.\w+|array|tensor|, *dtype=[\w.]+|[\]\[(){}]"  # as numpy, torch or SQL print them
_NUMBER_LIST = re.compile(r"([-+\d.e,;\s]|nan)*+", re.IGNORECASE)


@dataclass(frozen=True)
class NumberColumns:
    """A missing number becomes NaN, and is a fault unless this `allows_gaps`."""

    names: Mapping[int, str]
    types: Mapping[int, ColumnType]
    numbers: Numbers
    allows_gaps: bool = False
    formats: Mapping[str, str] = field(default_factory=dict)
    type = pa.list_(pa.float64())

    def parse(self, table: pa.Table) -> tuple[pa.Array, CellFaults]:
        """Of the unusable rows, only the first is named."""
        positions = list(self.names)
        values = np.column_stack(
            [self.types[at].floats(cells_of(table, at), self.numbers) for at in positions]
        )
        bad = unusable(values)
        for feature in np.flatnonzero(bad.any(axis=0) & self.allows_gaps).tolist():
            bad[:, feature] &= ~missing_cells(
                cells_of(table, positions[feature]), np.isnan(values[:, feature])
            )
        row, feature = divmod(int(bad.argmax()), len(positions))
        at = positions[feature]
        faults = (
            {row: (at, (self.types[at].amounts or self.numbers).fault(table[at][row].as_py()))}
            if bad.any()
            else {}
        )
        return instance_array([values]), faults

    def as_record(self) -> "RecordColumns":
        types = {at: replace(own, arrow=pa.float64()) for at, own in self.types.items()}
        return RecordColumns(self.names, types, self.numbers, False, formats=self.formats)


@dataclass(frozen=True)
class ArrayColumn:
    position: int
    numbers: Numbers
    width: int
    type: pa.DataType

    def dense(self) -> "ArrayColumn":
        return replace(self, type=pa.list_(pa.float64())) if is_vector(self.type) else self

    def parse(self, table: pa.Table) -> tuple[pa.Array, CellFaults]:
        instances = _as_lists(cells_of(table, self.position))
        column = VectorColumn(instances)
        causes = faults_at_width(column, self.width)
        faults = {row: (self.position, cause) for row, cause in causes.items()}
        if is_vector(self.type):
            return instances.cast(VECTOR), faults
        values = np.full((len(table), self.width), np.nan, self.type.value_type.to_pandas_dtype())
        if len(good := usable_rows(len(table), causes)):
            taken = column.take(good)
            values[good] = taken.toarray() if sparse.issparse(taken) else taken
        return instance_array([values]), faults


@dataclass(frozen=True)
class PairColumn:
    position: int
    numbers: Numbers
    first_index: int = 1
    width: int = 0
    type = VECTOR

    def entries(self, table: pa.Table) -> tuple[np.ndarray, pa.Array, np.ndarray, CellFaults]:
        """The indices, the values as text, each row's offsets into them, and the rows that are not pairs."""
        cells = pc.utf8_trim_whitespace(cells_of(table, self.position).fill_null(""))
        good = pc.match_substring_regex(cells, f"^({PAIRS})$")
        wrong = np.flatnonzero(to_numpy(pc.and_not(pc.not_equal(cells, ""), good))).tolist()
        cause = "holds {}, which is not index:value pairs"
        spaced = pc.replace_substring_regex(pc.if_else(good, cells, None), r"[,;]\s*([0-9]+:)", r" \1")
        pairs, offsets = unpack_lists(pc.ascii_split_whitespace(spaced))
        halves = pc.split_pattern(pairs, ":")
        indices = to_numpy(pc.list_element(halves, 0).cast(pa.int64()))
        faults = {row: (self.position, cause.format(short_repr(cells[row].as_py()))) for row in wrong}
        return indices, pc.list_element(halves, 1), offsets, faults

    def parse(self, table: pa.Table) -> tuple[pa.Array, CellFaults]:
        indices, texts, offsets, faults = self.entries(table)
        values, columns = self.numbers.parse_column(texts), indices - self.first_index
        rows, outside = owners(offsets, np.arange(len(values))), (columns < 0) | (columns >= self.width)
        span = f"{self.first_index} to {self.first_index + self.width - 1}"
        for at in np.flatnonzero(outside | unusable(values)).tolist():
            cause = f"has the index {indices[at]}, outside {span}"
            faults[int(rows[at])] = (
                self.position,
                cause if outside[at] else self.numbers.fault(texts[at].as_py()),
            )
        shape = len(table), self.width
        matrix = sparse.csr_array((values[~outside], (rows[~outside], columns[~outside])), shape=shape)
        for row in np.flatnonzero(np.diff(matrix.indptr) < np.diff(offsets)).tolist():
            faults.setdefault(row, (self.position, "has the same index twice"))
        bad = np.array(list(faults), np.int64)
        matrix += sparse.csr_array((np.full(len(bad), np.nan), (bad, np.zeros_like(bad))), shape=shape)
        return instance_array([matrix]), faults


@dataclass(frozen=True)
class RecordColumns:
    """A struct with a field for each column. Any field may be null, and the struct of an unusable row is."""

    names: Mapping[int, str]
    types: Mapping[int, ColumnType]
    numbers: Numbers
    from_text: bool
    embeddings: Mapping[int, ArrayColumn] = field(default_factory=dict)
    formats: Mapping[str, str] = field(default_factory=dict)  # see `ColumnType.format`
    clocks: Mapping[int, int] = field(default_factory=dict)  # for a date, the column with its time of day

    @property
    def fields(self) -> dict[int, pa.Field]:
        return {at: pa.field(name, self.types[at].arrow) for at, name in self.names.items()}

    @property
    def type(self) -> pa.DataType:
        return pa.struct(self.fields.values())

    def parse(self, table: pa.Table) -> tuple[pa.Array, CellFaults]:
        columns, faults = [], CellFaults()
        for at in self.names:
            cells = cells_of(table, at, self.clocks.get(at))
            if at in self.embeddings:
                values, found = self.embeddings[at].parse(table)
                absent = to_numpy((clean_texts(cells) if is_text(cells.type) else cells).is_null())
                values = values.take(pa.array(np.arange(len(values)), mask=absent))
                faults |= {row: fault for row, fault in found.items() if not absent[row]}
            else:
                values, causes = self.types[at].parse(cells, self.numbers, self.from_text)
                faults |= {row: (at, cause) for row, cause in causes.items()}
            columns.append(values)
        bad = pa.array(np.isin(np.arange(len(table)), list(faults))) if faults else None
        return pa.StructArray.from_arrays(columns, fields=list(self.fields.values()), mask=bad), faults


Features = NumberColumns | ArrayColumn | PairColumn | RecordColumns


def whole_instances(sample: pa.Table, at: int, numbers: Numbers, evenly: bool = False) -> Features | None:
    """The parser for a column with a whole instance in each cell; `evenly` asks that most have one width."""
    cells = cells_of(sample, at)
    if is_text(cells.type):
        texts = [text for text in cells[:200].to_pylist() if text and text.strip()]
        if is_pairs(texts):
            return PairColumn(at, numbers)
        if 2 * sum(map(_is_number_list, texts)) <= len(texts):
            return None
    elif not is_instance_type(cells.type):
        return None
    cells = _as_lists(cells)
    widths = VectorColumn(cells).widths
    width = usual_width(widths)
    if not width or (evenly and (widths == width).mean() <= 0.5):
        return None
    if is_vector(cells.type):
        any_sparse = pc.any(pc.equal(cells.field("type"), 0)).as_py()
        return ArrayColumn(at, numbers, width, VECTOR if any_sparse else pa.list_(pa.float64()))
    single = cells.type.value_type in (pa.float16(), pa.float32())
    return ArrayColumn(at, numbers, width, pa.list_(pa.float32() if single else pa.float64()))


def _is_number_list(text: str) -> bool:
    """Numbers in brackets; without brackets, several numbers that are not one number with its marks."""
    plain = re.sub(_AROUND_NUMBERS, "", text)
    if not _NUMBER_LIST.fullmatch(plain):
        return False
    items = re.split(r"[\s,;]+", plain.strip())
    return is_number(items[0]) and ("[" in text or (len(items) > 1 and "." in text and not is_number(text)))


def _as_lists(cells: pa.Array) -> pa.Array:
    """Arrays that pandas or numpy printed into text cells, as lists; other cells as they are."""
    if not is_text(cells.type):
        return cells
    plain = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, _AROUND_NUMBERS, ""))
    plain = pc.if_else(pc.equal(plain, ""), None, plain)
    items, offsets = unpack_lists(pc.split_pattern_regex(plain, r"\s*[,;]\s*|\s+"))
    return lists(pa.array(Numbers().parse_column(items)), offsets)
