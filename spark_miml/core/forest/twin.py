"""The numpy twin of kernel.c, for processes that cannot load the library. It takes the same steps."""

import numpy as np

from spark_miml.core.data.bags import offsets_of
from spark_miml.core.forest.layout import KINDS, LEAVES, Layout

ZERO = np.float32(1e-35)  # LightGBM takes values up to this size as 0
_LAST_BIT = np.uint32(1 << LEAVES)
_ROWS = 4096  # of a block


def fill(out: np.ndarray, x: np.ndarray, layout: Layout, ends: np.ndarray) -> None:
    """Compute `out`, which is rows × forests. Forest f ends before piece `ends[f]`."""
    tests = np.split(layout.tests, offsets_of(layout.pieces["test_counts"].ravel())[1:-1])
    owners = np.searchsorted(ends, np.arange(len(layout.pieces)), side="right")
    for start in range(0, len(x), _ROWS):
        columns = _columns(x[start : start + _ROWS], layout)
        rows = columns.shape[1]
        sums, remaining = np.zeros((len(ends), rows)), np.zeros(rows, np.uint32)
        for number, piece in enumerate(layout.pieces):
            searching = remaining == _LAST_BIT if piece["continues"] else True
            struck = _struck(columns, *tests[len(KINDS) * number : len(KINDS) * (number + 1)])
            remaining = ~struck * searching
            bits = remaining | _LAST_BIT
            exponents = (bits & -bits).astype(np.float32).view(np.int32) >> 23  # 127 + i for bit i
            sums[owners[number]] += piece["leaves"].take(exponents - 127)
        out[start : start + _ROWS] = sums.T


def _columns(x: np.ndarray, layout: Layout) -> np.ndarray:
    """Columns × rows, in float32. Those of sets are to be viewed as words."""
    columns = np.empty((len(layout.features) + len(layout.derived), len(x)), np.float32)
    columns[: len(layout.features)] = x.T[layout.features]
    for number, (source, first, codes) in enumerate(layout.derived.tolist(), len(layout.features)):
        values = columns[source]
        if codes:
            places = np.where((values > -1) & (values < codes), values, codes).astype(np.int64)
            columns.view(np.uint32)[number] = layout.tables[first + places]
        else:
            columns[number] = np.where(np.abs(values) <= ZERO, np.nan, values)
    return columns


def _struck(
    columns: np.ndarray, nulls_left: np.ndarray, nulls_right: np.ndarray, in_set: np.ndarray
) -> np.ndarray:
    """For each row, the leaves of a piece that its tests of the three kinds strike out."""
    right = np.concatenate(
        [
            columns[nulls_left["column"]] > nulls_left["operand"].view(np.float32)[:, None],
            ~(columns[nulls_right["column"]] <= nulls_right["operand"].view(np.float32)[:, None]),
            columns.view(np.uint32)[in_set["column"]] & in_set["operand"][:, None] == 0,
        ]
    )
    struck = np.concatenate([nulls_left["struck"], nulls_right["struck"], in_set["struck"]])
    return np.bitwise_or.reduce(right * struck[:, None], axis=0)
