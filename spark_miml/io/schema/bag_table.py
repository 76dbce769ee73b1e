"""Bags in memory as an Arrow table with one row a bag: what every Spark-free parser returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.core.data.bags import offsets_of
from spark_miml.io.arrow import BagColumn, faults_at_width

ID, BAG, LABELS_COL, UNKNOWN_COL = "id", "bag", "labels", "unknownLabels"
ORDER = "_instanceOrder"  # each instance's order_col value
STANDARD = (ID, BAG, LABELS_COL, UNKNOWN_COL)
FEATURE_NAMES, LABEL_NAMES_KEY = "featureNames", "labelNames"
BAG_TYPE = pa.list_(pa.list_(pa.float64()))


@dataclass(frozen=True)
class Facts:
    """What a file tells besides its rows."""

    feature_names: Sequence[str] | None = None
    label_names: Sequence[Any] | None = None  # those declared, whether or not a bag has them
    id_name: str = ID
    sep: str = ","
    decimal: str = "."
    labelled: bool = True
    own_columns: bool = False  # one row a bag: the other columns are part of the result


@dataclass(frozen=True)
class BagTable:
    table: pa.Table
    facts: Facts


def bag_array(bags: Sequence[Any]) -> pa.Array:
    """Bags, each a 2-D array or (if ragged) a list of 1-D arrays, as list<list<double>>."""
    widths = [
        np.full(len(bag), bag.shape[1]) if isinstance(bag, np.ndarray) else [len(row) for row in bag]
        for bag in bags
    ]
    parts = [part for bag in bags for part in ([bag.ravel()] if isinstance(bag, np.ndarray) else bag)]
    values = np.concatenate([np.empty(0), *parts], dtype=np.float64)
    ends = offsets_of(np.concatenate([np.empty(0), *widths]).astype(np.int64))
    instances = pa.ListArray.from_arrays(ends.astype(np.int32), values)
    return pa.ListArray.from_arrays(offsets_of([len(bag) for bag in bags]).astype(np.int32), instances)


def flat(bags: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bag's size, each instance's width, and all values. Nulls count as empty, or as NaN."""
    instances = bags.flatten()
    sizes, widths = (pc.list_value_length(lists).fill_null(0).to_numpy() for lists in (bags, instances))
    values = pc.cast(instances.flatten(), pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return sizes, widths, values


def usual_width(bags: pa.Array) -> int:
    widths = pc.list_value_length(bags.flatten()).fill_null(0).to_numpy()
    return int(np.bincount(widths[widths > 0], minlength=1).argmax())


def faults(bags: pa.Array, width: int) -> list[tuple[int, str]]:
    """The position and the cause of each bag that is not a matrix of usable numbers, `width` wide."""
    return sorted(faults_at_width(BagColumn(bags), width).items())


def with_labels(table: pa.Table, labels: pa.Array, unknown: pa.Array) -> pa.Table:
    """`table` with these labels in place of its own; the unknown ones only if there are any."""
    table = table.drop_columns([name for name in (LABELS_COL, UNKNOWN_COL) if name in table.column_names])
    at = table.column_names.index(BAG) + 1
    table = table.add_column(at, LABELS_COL, labels)
    return table.add_column(at + 1, UNKNOWN_COL, unknown) if len(pc.list_flatten(unknown)) else table


def spare_name(name: str) -> str:
    """A name for a column that is carried along, which cannot be taken for a standard one."""
    return f"{name}_" if name.lower() in map(str.lower, (*STANDARD, ORDER)) else name
