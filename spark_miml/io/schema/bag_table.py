"""Bags as an Arrow table with one row a bag, which is what every reader comes to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from spark_miml.core.data.bags import NULL, offsets_of
from spark_miml.io.arrow import BagColumn, faults_at_width, lists, owners, to_numpy, unpack_lists
from spark_miml.io.frame import PLACE, Frame, LocalFrame
from spark_miml.io.schema.assembly import Assembly
from spark_miml.io.schema.cells import is_list, is_numeric

ID, BAG, LABELS_COL, UNKNOWN_COL = "id", "bag", "labels", "unknownLabels"
SUBJECT, INFO, CUTOFF = "subject", "instanceInfo", "cutoff"
ORDER, RANK = "_instanceOrder", "_rank"  # each instance's order_col value, and that as a number
PER_INSTANCE = (BAG, INFO, ORDER, RANK)  # lists with an entry for each instance
STANDARD = (ID, BAG, LABELS_COL, UNKNOWN_COL)
TIME_ZONE = "timeZone"  # in the metadata of a Spark timestamp, if its file names its zone
FEATURE_NAMES, LABEL_NAMES_KEY, FIRST_INDEX = (
    "featureNames",
    "labelNames",
    "firstIndex",
)  # keys of column metadata
LABELS_LISTED = "labelsListed"  # true beside LABEL_NAMES_KEY where `BagMetadata.labels_listed` is
SPARK_FIELD = b"spark"  # the key of Arrow field metadata that holds the Spark field, as JSON

BAG_TYPE = pa.list_(pa.list_(pa.float64()))
# How Spark stores a vector; `type` is 0 for a sparse one.
VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@dataclass(frozen=True)
class BagMetadata:
    """What a file tells besides its rows."""

    feature_names: Sequence[str] | None = None
    label_names: Sequence[Any] | None = None  # those declared, whether or not a bag has them
    id_name: str = ID
    sep: str = ","
    decimal: str = "."
    labelled: bool = True
    own_columns: bool = False  # one row a bag: the other columns are part of the result
    bag_columns: Sequence[str] = ()  # otherwise these are, beside the usual ones
    subject_name: str | None = None  # the column that names the bag's subject
    first_index: int | None = None  # of index:value rows
    assembly: Assembly | None = None  # if the bags were gathered from rows
    labels_listed: bool = False  # `label_names` are merely those that occur, and had no columns
    has_targets: bool = False  # the labels are numeric targets, as `TargetColumns` gives them
    filtered_on: Sequence[str] | None = None  # the columns that the filter names, if the rows have passed it


@dataclass(frozen=True)
class BagTable:
    rows: Frame
    metadata: BagMetadata
    ids: Frame | None = None  # the same ids, if there is a cheaper way to them
    by_position: bool = False  # whether labels without ids may be matched to the bags in order

    @staticmethod
    def of(
        ids: Sequence[str | None],
        matrices: Sequence[Any],
        more: Mapping[str, pa.Array],
        metadata: BagMetadata,
    ) -> "BagTable":
        """Bags in memory. `more` has the labels and any other columns."""
        table = pa.table({ID: pa.array(ids, pa.string()), BAG: bag_array(of_one_kind(matrices)), **more})
        if UNKNOWN_COL in more and not len(more[UNKNOWN_COL].flatten()):
            table = table.drop_columns(UNKNOWN_COL)
        return BagTable(LocalFrame(table), metadata, by_position=True)


@dataclass(frozen=True)
class TypedTable:
    """A table with named and typed columns, and with one row a bag or one row an instance."""

    rows: Frame
    aside: Collection[str] = ()  # columns that are features only on request, such as partitions
    declared: Mapping[str, Any] = field(default_factory=dict)  # what column metadata would hold


def is_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind)) and [item.name for item in kind] == [item.name for item in VECTOR]


def is_instance_type(kind: pa.DataType) -> bool:
    return is_vector(kind) or (is_list(kind) and is_numeric(kind.value_type))


def holds_records(kind: pa.DataType) -> bool:
    """Whether this is the type of bags whose instances have named fields of any type."""
    return is_list(kind) and bool(pa.types.is_struct(kind.value_type)) and not is_vector(kind.value_type)


def of_one_kind(matrices: Sequence[Any]) -> list[Any]:
    """All as CSR arrays if any is sparse, and otherwise as they are."""
    if any(map(sparse.issparse, matrices)):
        return [sparse.csr_array(matrix, dtype=np.float64) for matrix in matrices]
    return list(matrices)


def instance_array(matrices: Sequence[Any]) -> pa.Array:
    """The rows of arrays as lists, or those of CSR arrays as Spark's sparse vectors."""
    widths = np.repeat([matrix.shape[1] for matrix in matrices], [matrix.shape[0] for matrix in matrices])
    if not sparse.issparse(matrices[0]):
        values = [matrix.ravel() for matrix in matrices]
        return lists(pa.array(np.concatenate(values) if len(values) > 1 else values[0]), offsets_of(widths))
    for matrix in matrices:
        matrix.sum_duplicates()  # which also sorts the indices
    offsets = offsets_of(np.concatenate([np.diff(matrix.indptr) for matrix in matrices]))
    indices = lists(pa.array(np.concatenate([matrix.indices for matrix in matrices]), pa.int32()), offsets)
    values = lists(pa.array(np.concatenate([matrix.data for matrix in matrices])), offsets)
    kinds, sizes = np.zeros(len(widths), np.int8), widths.astype(np.int32)
    return pa.StructArray.from_arrays([kinds, sizes, indices, values], fields=list(VECTOR))


def bag_array(matrices: Sequence[Any]) -> pa.Array:
    return lists(instance_array(matrices), offsets_of([matrix.shape[0] for matrix in matrices]))


def usual_width(widths: np.ndarray) -> int:
    values, counts = np.unique(widths[widths > 0], return_counts=True)
    return int(values[counts.argmax()]) if len(values) else 0


def first_fault(bags: pa.Array) -> tuple[int, str] | None:
    """The position of the first bag that is not a matrix of usable numbers of the usual width, and why."""
    column = BagColumn(bags)
    return min(faults_at_width(column, usual_width(column.widths)).items(), default=None)


def record_faults(bags: pa.Array) -> dict[int, str]:
    """For bags of records, the cause for each that is null, or has a null instance."""
    records, offsets = unpack_lists(bags)
    with_null = owners(offsets, np.flatnonzero(to_numpy(records.is_null())))
    faults = dict.fromkeys(with_null.tolist(), f"has an instance that {NULL}")
    return faults | dict.fromkeys(np.flatnonzero(to_numpy(bags.is_null())).tolist(), NULL)


def spare_name(name: str, *others: str) -> str:
    """A name for a column that is carried along, which cannot be taken for a standard one."""
    return f"{name}_" if name.lower() in map(str.lower, (*STANDARD, *PER_INSTANCE, *PLACE, *others)) else name
