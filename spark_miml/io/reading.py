"""From a path to bags: the steps that reading on Spark and on one machine share."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from spark_miml.errors import EmptyInput
from spark_miml.io.formats.detection import Executor, find
from spark_miml.io.formats.table import FORMATS, check_options, data_among, identify
from spark_miml.io.frame import Frame, LocalFrame, only
from spark_miml.io.label_file import join_labels
from spark_miml.io.label_table import of_frame, open_label_tables
from spark_miml.io.schema.bag_table import RANK, BagTable, TypedTable
from spark_miml.io.schema.cutoffs import cut_off
from spark_miml.io.schema.merging import merged
from spark_miml.io.schema.options import ReadOptions
from spark_miml.io.schema.row_filter import no_rows
from spark_miml.io.schema.subjects import with_subjects
from spark_miml.io.schema.typed import read_typed

log = logging.getLogger("spark_miml")

Open = Callable[[ReadOptions], BagTable | TypedTable]


def open_files(
    executor: Executor, path: str, format: str | None, options: ReadOptions
) -> BagTable | TypedTable:
    inputs = find(fs := executor.file_system(path), path)
    if (
        options.labels and not options.label_table and len(inputs.files) > 1
    ):  # the labels may lie among the bags
        labels = executor.file_system(options.labels).absolute(options.labels)
        name = labels.rpartition("/")[2]
        others = [file for file in inputs.files if not (file.endswith(name) and fs.absolute(file) == labels)]
        inputs = replace(inputs, files=others)
    inputs = data_among(inputs)
    format = identify(inputs, format)
    check_options(format, path, options)
    return FORMATS[format].read(inputs, options, executor)


def labelled_bags(
    tables: Mapping[str, Open], executor: Executor, options: ReadOptions, catalog: Frame | None = None
) -> BagTable:
    """The bags of these `tables`, by path. `catalog` is the label table, if that is in Spark's catalog.

    The labels are opened first, since a column of the data that repeats them is no feature.
    """
    path, label_files, label_tables = ", ".join(tables), None, []
    if second := options.label_file:
        if catalog:
            label_tables = [of_frame(catalog, second)]
        else:
            label_files = find(executor.file_system(second), second)
            label_tables = open_label_tables(executor, label_files, options)
    has_cases = any(table.cutoffs(options) is not None for table in label_tables)
    if options.in_order is None:
        options = replace(options, in_order=not has_cases and options.cutoff is None)
    for_events = replace(
        options,
        labels_elsewhere=[name for table in label_tables for name in table.possible_labels(options)],
        cutoff_col="" if has_cases else options.cutoff_col,
    )
    parts = {}
    for name, open_data in tables.items():
        try:
            opened = open_data(for_events)
            parts[name] = read_typed(opened, name, for_events) if isinstance(opened, TypedTable) else opened
        except EmptyInput as error:
            if len(tables) == 1:
                raise
            log.info(str(error))
    if not parts:
        raise no_rows(path, options.where)
    if len(parts) > 1:  # some formats are read on the driver, and others not
        for name, part in parts.items():
            if isinstance(part.rows, LocalFrame):
                parts[name] = replace(part, rows=executor.spread(part.rows.table))
    bags = merged(parts, options)
    if second:
        bags = join_labels(bags, label_files, label_tables, path, options)
    bags = cut_off(bags, path, options)
    if RANK in bags.rows.schema.names:
        bags = replace(bags, rows=only(bags.rows, set(bags.rows.schema.names) - {RANK}))
    return with_subjects(bags, path, options)
