"""Read bags of any format into numpy arrays, without Spark."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spark_miml.core.data.bags import offsets_of
from spark_miml.errors import InputError
from spark_miml.io.formats import delimited, research_files
from spark_miml.io.formats.detection import Found, check_values, find, load, load_head
from spark_miml.io.formats.text import LineError, split_lines
from spark_miml.io.local_tables import load_jsonl, load_parquet
from spark_miml.io.schema import instances
from spark_miml.io.schema.bag_table import (
    BAG,
    BAG_TYPE,
    FEATURE_NAMES,
    ID,
    LABEL_NAMES_KEY,
    LABELS_COL,
    UNKNOWN_COL,
    BagTable,
    Facts,
    faults,
    flat,
    usual_width,
    with_labels,
)
from spark_miml.io.schema.columns import Header
from spark_miml.io.schema.label_file import join_labels
from spark_miml.io.schema.layout import SAMPLE_ROWS, bag_column, bag_layout, instance_layout, text_layout
from spark_miml.io.schema.options import ReadOptions, shown, spelled
from spark_miml.io.storage.publish import LocalFileSystem


@dataclass(frozen=True)
class LabelledBags:
    """n bags in file order.

    `bags[i]` has a row for each instance. `labels` is n×l, with columns in the order of `label_names`
    (sorted): 1 where a label applies, 0 where it does not, NaN where that is unknown. It is None if the file
    has no labels.
    """

    ids: list[Any]
    bags: list[np.ndarray]
    labels: np.ndarray | None
    label_names: list[Any]
    feature_names: list[str] | None


def read_local(path: str | os.PathLike[str], format: str | None = None, **options: Any) -> LabelledBags:
    """Read a file of bags on this machine. The formats and options are those of `spark_miml.io.read_bags`."""
    settings, fs = ReadOptions.of(options), LocalFileSystem()
    if not settings.strict:
        raise InputError(f"{spelled('bad_bags')} is for Spark's stages; arrays cannot hold a bad bag.")
    found = find(fs, os.path.expanduser(path), format)
    settings.check_apply_to(found.format, found.path)
    research_files.check_label_options(found.format, found.path, settings)
    if found.format in research_files.FORMATS:
        return _arrays(research_files.parse(found, settings, lambda _: fs), found.path)
    bags = _from_text(found, settings) if found.format in ("csv", "tsv") else _from_typed(found, settings)
    if settings.labels:
        bags = join_labels(bags, find(fs, settings.labels, None), found.path, settings, in_order=False)
    return _arrays(bags, found.path)


def _from_text(found: Found, options: ReadOptions) -> BagTable:
    parts, count = [], 0
    dialect = layout = None
    for path in found.files:
        data = load(found.fs, path)
        if dialect is None or layout is None:
            dialect, layout = text_layout(*load_head(found.fs, path), path, options)
        try:
            for lines, cells in delimited.batches(split_lines(data, dialect.encoding), dialect, True):
                count += len(lines) * len(layout.features)
                check_values(count, found.path)
                parts.append(instances.parse(cells, lines, layout))
        except LineError as error:
            raise error.within(path) from None
    assert layout is not None
    return BagTable(instances.gather(pa.concat_tables(parts), layout, found.path, "line"), layout.facts)


def _from_typed(found: Found, options: ReadOptions) -> BagTable:
    path = found.path
    declared: dict[str, Any] = {}
    metadata: dict[str, dict[str, Any]] = {}
    partitions: list[str] = []
    if found.format == "jsonl":
        table, declared = load_jsonl(found, options)
    else:
        table, metadata, partitions = load_parquet(found)
    if not len(table):
        raise InputError(f"{path} has no rows.")
    header, sample, rows = (
        Header(table.column_names, path),
        table.slice(0, SAMPLE_ROWS),
        np.arange(1, len(table) + 1),
    )
    try:
        bag = bag_column(header, table.schema, options)
        if bag is None:
            by_instance = instance_layout(header, sample, options, partitions=partitions)
            parsed = instances.parse(table, rows, by_instance)
            return BagTable(instances.gather(parsed, by_instance, path, "row"), by_instance.facts)
        layout = bag_layout(header, sample, bag, options)
        result = pa.table({name: table.column(at) for at, name in layout.kept.items()})
        for at, name in layout.kept.items():
            if name in (BAG, LABELS_COL):
                declared |= metadata.get(header.names[at], {})
        if layout.labels:
            result = with_labels(result, *layout.labels.parse(table, rows))
            declared[LABEL_NAMES_KEY] = layout.labels.names
    except LineError as error:
        raise error.within(path, "row") from None
    return BagTable(result, Facts(declared.get(FEATURE_NAMES), declared.get(LABEL_NAMES_KEY), layout.id_name))


def _arrays(found: BagTable, path: str) -> LabelledBags:
    table, facts = found.table, found.facts
    numbers = [str(row + 1) for row in range(len(table))]
    ids = table[ID].to_pylist() if ID in table.column_names else numbers
    bags = table[BAG].combine_chunks()
    if pa.types.is_struct(bags.type.value_type):
        bags = pa.array([bag and [_vector(item) for item in bag] for bag in bags.to_pylist()], BAG_TYPE)
    width = usual_width(bags)
    for at, cause in faults(bags, width):
        raise InputError(f"{path}: bag {shown(ids[at])} {cause}.")
    sizes, _, values = flat(bags)
    matrices = np.split(values.reshape(-1, width).copy(), offsets_of(sizes)[1:-1])
    features = None if facts.feature_names is None else list(facts.feature_names)

    labels, unknown = (
        table[name].to_pylist() if name in table.column_names else [None] * len(table)
        for name in (LABELS_COL, UNKNOWN_COL)
    )
    seen = {label for own in labels + unknown for label in own or []} - {None}
    names = sorted(seen.union(facts.label_names or []), key=lambda name: (isinstance(name, str), name))
    if not names and all(own is None for own in labels):
        return LabelledBags(ids, matrices, None, [], features)
    column = {name: at for at, name in enumerate(names)}
    matrix = np.zeros((len(table), len(names)))
    for row, (own, unchecked) in enumerate(zip(labels, unknown, strict=True)):
        if own is None:
            matrix[row] = np.nan
        else:
            matrix[row, [column[name] for name in unchecked or [] if name is not None]] = np.nan
            matrix[row, [column[name] for name in own if name is not None]] = 1
    return LabelledBags(ids, matrices, matrix, names, features)


def _vector(stored: dict[str, Any] | None) -> Any:
    """The values of a Spark vector, from the struct that Parquet holds."""
    if stored is None or stored["indices"] is None:
        return stored and stored["values"]
    values = np.zeros(stored["size"])
    values[stored["indices"]] = stored["values"]
    return values
