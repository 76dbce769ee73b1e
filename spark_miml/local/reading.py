"""Read bags of any format into numpy arrays or DataFrames, without Spark."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_miml.errors import InputError
from spark_miml.io.arrow import BagColumn, faults_at_width, label_entries, label_signs
from spark_miml.io.frame import LocalFrame
from spark_miml.io.local_executor import LocalExecutor
from spark_miml.io.reading import labelled_bags, open_files
from spark_miml.io.schema.bag_table import (
    BAG,
    CUTOFF,
    ID,
    INFO,
    LABELS_COL,
    STANDARD,
    SUBJECT,
    UNKNOWN_COL,
    BagMetadata,
    holds_records,
    of_one_kind,
    record_faults,
    usual_width,
)
from spark_miml.io.schema.cells import is_list
from spark_miml.io.schema.labels import LABELS, check_label_count
from spark_miml.io.schema.options import ReadOptions, option_name, short_repr
from spark_miml.io.schema.subjects import combined
from spark_miml.io.schema.targets import target_matrix
from spark_miml.local.features import with_feature_names
from spark_miml.local.tables import EventTables

_MOST_LABEL_ENTRIES = 500_000_000


@dataclass(frozen=True)
class LabelledBags:
    """n bags in file order; with a table of cases, in its order.

    `bags[i]` has a row for each instance. `labels` is n×l, with columns in the order of
    `label_names` (sorted): 1 where a label applies, 0 where it does not, NaN where that is unknown. It is
    None if the file has no labels. `subjects` has each bag's subject, `instance_info[i]` a row for each
    instance of bag i, and `bag_columns` a row for each bag; each is None if the file has none.
    """

    ids: list[Any]
    bags: Sequence[Any]
    labels: np.ndarray | None
    label_names: list[Any]
    feature_names: list[str] | None
    subjects: list[Any] | None = None
    instance_info: list[pd.DataFrame] | None = None
    bag_columns: pd.DataFrame | None = None


def read_bags(path: str | os.PathLike[str], format: str | None = None, **options: Any) -> LabelledBags:
    """Read bags without Spark, as `ids`, `bags`, `labels`, `label_names` and `feature_names`.

    Each bag has a row for each instance. It is a numpy array, a CSR array if it is sparse, or a DataFrame if
    it is not only numbers. `labels` has a row for each bag and a column for each of the sorted `label_names`:
    1, 0, or NaN for unknown. It is None if the file has no labels. So are `subjects`, `instance_info` and
    `bag_columns`, the other columns of a label file, where there are none. The arrays know their
    features' names, by which a model finds its own.

    With `target_cols`, `labels` holds those numbers, with NaN for unknown, and `label_names` names them.

    With cut-offs, each DataFrame and `bag_columns` have the column `cutoff`. `bags` then makes its DataFrames
    on demand, and takes a mask or an array of positions as an index.

    Parameters
    ----------
    path : a file, a folder or a pattern on this machine.
    format, **options : as for `spark_miml.io.read_bags`.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("songs.csv").write_text("id,pitch,labels\\na,1.5,owl\\na,2.5,owl\\nb,0.5,frog\\n")
    >>> data = read_bags("songs.csv")
    >>> data.bags[0].tolist(), data.label_names, data.labels.tolist()
    ([[1.5], [2.5]], ['frog', 'owl'], [[0.0, 1.0], [1.0, 0.0]])
    """
    settings, executor, path = ReadOptions.of(options), LocalExecutor(), os.path.expanduser(path)
    if not settings.strict:
        raise InputError(f"{option_name('bad_bags')} is for Spark's stages; arrays cannot hold a bad bag.")
    if settings.label_table:
        raise InputError(f"{settings.labels} is a table of Spark's catalog, which only Spark can read.")
    found = labelled_bags({path: partial(open_files, executor, path, format)}, executor, settings)
    found = combined(found, path, settings)
    assert isinstance(found.rows, LocalFrame)
    table, metadata = found.rows.table, found.metadata
    if not len(table):
        raise InputError(f"{path} has no rows.")
    ids = table[ID].to_pylist() if ID in table.column_names else [str(row + 1) for row in range(len(table))]
    if metadata.has_targets and (names := list(metadata.label_names or ())):
        labels: np.ndarray | None = target_matrix(table[LABELS_COL].combine_chunks(), len(names))
    else:
        labels, names = _label_matrix(table, metadata, path)
    features = None if metadata.feature_names is None else list(metadata.feature_names)
    own = [name for name in table.column_names if name not in (*STANDARD, SUBJECT, INFO)]
    own = own if metadata.own_columns else [name for name in own if name in (CUTOFF, *metadata.bag_columns)]
    assembly = metadata.assembly
    bags: Sequence[Any]
    if holds_records(table[BAG].type):
        bags = EventTables(_checked_records(table[BAG], ids, path), assembly)
        if assembly and assembly.cutoff:
            subjects = table[SUBJECT].combine_chunks() if SUBJECT in table.column_names else None
            bags = replace(bags, own={CUTOFF: table[CUTOFF].combine_chunks()}, subjects=subjects)
        else:
            bags = list(bags)
    else:
        bags, noted = _matrices(table[BAG], ids, path), assembly.to_json() if assembly else None
        bags = [with_feature_names(bag, features, noted) for bag in bags] if features else bags
    return LabelledBags(
        ids,
        bags,
        labels,
        names,
        features,
        table[SUBJECT].to_pylist() if SUBJECT in table.column_names else None,
        list(EventTables(table[INFO].combine_chunks())) if INFO in table.column_names else None,
        table.select(own).to_pandas(ignore_metadata=True) if own else None,
    )


def _checked_records(column: pa.ChunkedArray, ids: list[Any], path: str) -> pa.Array:
    if faults := record_faults(records := column.combine_chunks()):
        at, cause = min(faults.items())
        raise InputError(f"{path}: bag {short_repr(ids[at])} {cause}.")
    return records


def _matrices(column: pa.ChunkedArray, ids: list[Any], path: str) -> list[Any]:
    chunks = [BagColumn(chunk) for chunk in column.chunks if len(chunk)]
    width = usual_width(np.concatenate([chunk.widths for chunk in chunks]))
    matrices: list[Any] = []
    for chunk in chunks:
        if bad := faults_at_width(chunk, width):
            at, cause = min(bad.items())
            raise InputError(f"{path}: bag {short_repr(ids[len(matrices) + at])} {cause}.")
        matrices += chunk.take(np.arange(len(chunk.widths))).to_list()
    return of_one_kind(matrices)


def _label_matrix(table: pa.Table, metadata: BagMetadata, path: str) -> tuple[np.ndarray | None, list[Any]]:
    labels, unknown = (
        table[name].combine_chunks()
        if name in table.column_names and is_list(table[name].type)
        else pa.nulls(len(table), LABELS)
        for name in (LABELS_COL, UNKNOWN_COL)
    )
    seen = {*label_entries(labels)[2], *label_entries(unknown)[2]}
    names = sorted(seen.union(metadata.label_names or []), key=lambda name: (isinstance(name, str), name))
    if not names and labels.null_count == len(labels):
        return None, []
    check_label_count(len(names), path)
    if len(table) * len(names) > _MOST_LABEL_ENTRIES:
        raise InputError(
            f"{path} has {len(table):,} bags and {len(names):,} labels, past the limit of"
            f" {_MOST_LABEL_ENTRIES:,} bags × labels on one machine."
        )
    signs = label_signs(labels, unknown, {name: at for at, name in enumerate(names)})
    return np.array([0.0, np.nan, 1.0])[signs + 1], names
