"""ARFF and MATLAB files with the files that go with them. Both are always parsed on one machine."""

import posixpath
from collections.abc import Callable

from spark_miml.errors import InputError
from spark_miml.io.formats.arff import mulan_labels, parse_arff
from spark_miml.io.formats.detection import Found, find, load, suffix_format
from spark_miml.io.formats.matlab import parse_matlab
from spark_miml.io.schema.bag_table import BagTable
from spark_miml.io.schema.label_file import join_labels
from spark_miml.io.schema.options import ReadOptions, spelled
from spark_miml.io.storage.publish import Files

FORMATS = ("arff", "mat")


def check_label_options(format: str, path: str, options: ReadOptions) -> None:
    """Refuse the label options that would have no effect."""
    second = _second_file(options)
    source = (suffix_format(second) or "") if second else format
    if options.labels and not second and format != "arff":
        raise InputError(f"Mulan's XML goes with an ARFF file, and {path} is read as {format}.")
    useless = {
        "labels_var": source != "mat",
        "label_cols": source == "mat",
        "label_sep": source in FORMATS,
    }
    for name, idle in useless.items():
        if idle and getattr(options, name) is not None:
            raise InputError(f"{spelled(name)} does not apply to {second or path}.")
    if options.unlisted != "error" and not second:
        raise InputError(f"{spelled('unlisted')} needs a second file of labels, {spelled('labels')}.")


def parse(found: Found, options: ReadOptions, file_system: Callable[[str], Files]) -> BagTable:
    file, path = found.only_file(), found.path
    second = _second_file(options)
    data = load(found.fs, file)
    if found.format == "mat":
        bags = parse_matlab(data, path, options, labelled=not second)
    else:
        mulan = None if second else _mulan(found, options, file_system)
        bags = parse_arff(data, path, options, mulan, labelled=not second)
    return join_labels(bags, find(file_system(second), second, None), path, options, True) if second else bags


def _second_file(options: ReadOptions) -> str | None:
    """The file that holds the labels themselves; Mulan's XML only names them."""
    return None if not options.labels or options.labels.lower().endswith(".xml") else options.labels


def _mulan(
    found: Found, options: ReadOptions, file_system: Callable[[str], Files]
) -> tuple[str, list[str]] | None:
    """The XML file that is given, or else the one named as the ARFF file is, and its label names."""
    if options.labels:
        names = mulan_labels(load(file_system(options.labels), options.labels), options.labels)
        if not names:
            raise InputError(f"{options.labels} lists no labels.")
        return options.labels, names
    beside = posixpath.splitext(found.files[0].removesuffix(".gz"))[0] + ".xml"
    if options.label_cols is None and found.fs.exists(beside):
        names = mulan_labels(load(found.fs, beside), beside)
        return (beside, names) if names else None
    return None
