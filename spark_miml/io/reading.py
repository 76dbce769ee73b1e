"""From a path to bags: the steps that reading on Spark and on one machine share."""

from dataclasses import replace

from spark_miml.io.formats.detection import find
from spark_miml.io.formats.table import FORMATS, check_options, identify
from spark_miml.io.frame import Executor
from spark_miml.io.schema.bag_table import BagTable, TypedTable
from spark_miml.io.schema.label_file import join_labels
from spark_miml.io.schema.options import ReadOptions
from spark_miml.io.schema.typed import read_typed


def open_files(
    executor: Executor, path: str, format: str | None, options: ReadOptions
) -> BagTable | TypedTable:
    found = find(fs := executor.file_system(path), path)
    if options.labels and len(found.files) > 1:  # the labels may lie among the bags
        labels = executor.file_system(options.labels).absolute(options.labels)
        name = labels.rpartition("/")[2]
        others = [file for file in found.files if not (file.endswith(name) and fs.absolute(file) == labels)]
        found = replace(found, files=others)
    format = identify(found, format)
    check_options(format, path, options)
    return FORMATS[format].read(found, options, executor)


def labelled_bags(
    opened: BagTable | TypedTable, executor: Executor, path: str, options: ReadOptions
) -> BagTable:
    bags = read_typed(opened, path, options) if isinstance(opened, TypedTable) else opened
    if second := options.label_file:
        bags = join_labels(bags, find(executor.file_system(second), second), path, options)
    return replace(bags, facts=replace(bags.facts, compact=True)) if options.compact else bags
