"""Numeric targets in a table.

While bags are gathered and joined, their targets travel as labels do: as texts such as `spend=12.5`, in the
order of the sorted names. So the rows of a bag must agree on them. The readers make them numbers at the end.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.errors import InputError
from spark_miml.io.arrow import to_numpy
from spark_miml.io.frame import LineError
from spark_miml.io.schema.amounts import Amounts, split_amounts
from spark_miml.io.schema.cells import Numbers, is_list, is_numeric, is_text, numbers_of
from spark_miml.io.schema.label_cells import is_unknown
from spark_miml.io.schema.options import ReadOptions, listed, short_repr

BEFORE_VALUE = "(?s)^.*="


@dataclass(frozen=True)
class TargetColumns:
    """A column for each of the `names`, or one column of lists with a number for each."""

    positions: Sequence[int]
    names: Sequence[str]
    parsers: Sequence[Numbers | Amounts]
    unknown: Collection[str]  # the user's marks for an unknown value

    def parse(self, table: pa.Table, lines: np.ndarray) -> tuple[pa.Array, pa.Array]:
        """As `LabelColumns.parse`. No target is ever in the second list."""
        columns = [_plain(table.column(at)) for at in self.positions]
        if is_list(columns[0].type):
            sizes = to_numpy(pc.list_value_length(columns[0]).fill_null(len(self.names)))
            for row in np.flatnonzero(sizes != len(self.names))[:1]:
                raise LineError(int(lines[row]), f"there are {sizes[row]} targets, not {len(self.names)}")
            columns = [pc.list_element(columns[0], at) for at in range(len(self.names))]
        values = {name: self._values(at, columns[at], lines) for at, name in enumerate(self.names)}
        texts = [[f"{name}={value}" for value in values[name].tolist()] for name in sorted(values)]
        kind = pa.list_(pa.string())
        return pa.array(list(zip(*texts, strict=True)), kind), pa.repeat(pa.scalar([], kind), len(table))

    def _values(self, at: int, cells: pa.Array, lines: np.ndarray) -> np.ndarray:
        values = self.parsers[at].parse_column(cells)
        values = np.where(np.isin(values, Numbers().parse_column(_texts(self.unknown))), np.nan, values)
        for cell in pc.unique(cells.filter(pa.array(~np.isfinite(values)))).drop_null().to_pylist():
            if not is_unknown(cell, self.unknown):
                raise LineError(
                    int(lines[pc.index(cells, cell).as_py()]),
                    f"the target {self.names[at]!r} holds {short_repr(cell)}, not a finite number that is"
                    " written like the others",
                )
        return values + 0.0  # so that -0.0 agrees with 0.0


def target_columns(
    path: str,
    sample: pa.Table,
    chosen: Mapping[int, str],
    options: ReadOptions,
    unknown: Collection[str],
    listed_names: Sequence[str] | None,
    sep: str | None,
) -> TargetColumns:
    """How to read the `chosen` columns. `listed_names` name the entries, where one column holds lists."""
    models = {name.casefold(): name for name in options.model_labels}
    names = listed_names or [models.get(name.casefold(), name) for name in chosen.values()]
    if len(set(names)) < len(names):
        raise InputError(f"{path}: each target needs a name of its own; they are {listed(names)}.")
    parsers: list[Numbers | Amounts] = []
    for at, name in chosen.items():
        cells = _plain(sample.column(at))
        kind = cells.type.value_type if is_list(cells.type) and len(chosen) == 1 else cells.type
        if is_text(cells.type):
            digits, units, _ = split_amounts(pc.unique(cells))
            numbers = numbers_of(digits.drop_null().to_pylist(), sep, options.decimal, path)
            usual = Counter(filter(None, units.to_pylist())).most_common(1)
            parsers.append(Amounts(usual[0][0], numbers) if usual else numbers)
        elif is_numeric(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
            parsers += [Numbers()] * (len(names) if is_list(cells.type) else 1)
        else:
            raise InputError(f"{path}: the target {name!r} must hold numbers, not {cells.type}.")
    return TargetColumns(list(chosen), names, parsers, unknown)


def target_matrix(labels: pa.Array, count: int) -> np.ndarray:
    """Bags × targets, with NaN for unknown. A bag that has no labels, as `unlisted` may say, has 0 of all."""
    values = Numbers().parse_column(pc.replace_substring_regex(labels.flatten(), BEFORE_VALUE, ""))
    sizes = to_numpy(pc.list_value_length(labels).fill_null(-1))
    matrix = np.where(sizes[:, None] < 0, np.nan, np.zeros(count))
    matrix[sizes > 0] = values.reshape(-1, count)
    return matrix


def _texts(texts: Collection[str]) -> pa.Array:
    return pa.array(list(texts), pa.string())


def _plain(column: pa.ChunkedArray) -> pa.Array:
    cells = column.combine_chunks()
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
