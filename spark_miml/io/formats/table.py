"""The table of file formats, and which of them a path is in."""

import logging
import posixpath
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from spark_miml.errors import InputError
from spark_miml.io.formats import arff, arrays, bag_files, csv_files, jsonl, matlab, single_cell, workbook
from spark_miml.io.formats.detection import Executor, InputFiles, data_files, is_hidden, readable, suffix
from spark_miml.io.schema.bag_table import BagTable, TypedTable
from spark_miml.io.schema.options import ReadOptions, listed, option_name

log = logging.getLogger("spark_miml")


@dataclass(frozen=True)
class Format:
    """`read` gives bags, or a table whose columns have yet to be given their roles."""

    read: Callable[[InputFiles, ReadOptions, Executor], BagTable | TypedTable]
    suffixes: Sequence[str]
    options: Collection[str]  # those that apply, besides the ones that every format takes


def _read_parquet(inputs: InputFiles, options: ReadOptions, executor: Executor) -> TypedTable:
    return TypedTable(*executor.parquet(inputs))


_COLUMNS = {"id_col", "feature_cols", "ignore_cols", "label_cols"}
_LABELS = {"label_cols", "label_sep", "unknown_label", "instance_labels", "target_cols"}
_TYPES = {"text_cols", "date_format"}
_ROWS = {*_COLUMNS, *_LABELS, *_TYPES, "order_col", "info_cols", "decimal", "num_features", "first_index"}
_VARIABLES = {"bags_var", "labels_var", "instance_labels"}

FORMATS = {
    "arff": Format(arff.read, ["arff"], {*_COLUMNS, "bag_col"}),
    "mat": Format(matlab.read, ["mat"], _VARIABLES),
    "csv": Format(csv_files.read, ["csv", "txt", "data"], {*_ROWS, "sep", "header"}),
    "tsv": Format(csv_files.read, ["tsv", "tab"], {*_ROWS, "sep", "header"}),
    "jsonl": Format(jsonl.read, ["jsonl", "ndjson", "json"], {*_ROWS, "bag_col"}),
    "parquet": Format(_read_parquet, ["parquet", "pq"], {*_ROWS, "bag_col"}),
    "npy": Format(partial(bag_files.read, arrays.open_npy), ["npy"], {"id_col"}),
    "npz": Format(partial(bag_files.read, arrays.open_npz), ["npz"], {"id_col", *_VARIABLES}),
    "h5": Format(partial(bag_files.read, arrays.open_h5), ["h5", "hdf5"], {"id_col", *_VARIABLES}),
    "h5ad": Format(single_cell.read, ["h5ad"], {*_LABELS, "id_col", "order_col", "info_cols", "bags_var"}),
}
WRITABLE = ("parquet", "csv", "tsv", "jsonl")

_BY_SUFFIX = {ending: name for name, format in FORMATS.items() for ending in format.suffixes}
_ARRAY_FILES = {"npy", "npz", "h5"}
_SIDE_FILES = ("jpg", "jpeg", "png", "gif", "tif", "tiff", "svs", "pdf", "md", "log", "db", "ini", "wav")
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers")
_PICKLES = ("pt", "pth", "pkl", "pickle", "joblib")


def suffix_format(path: str) -> str | None:
    return _BY_SUFFIX.get(suffix(path))


def data_among(inputs: InputFiles) -> InputFiles:
    """Without the pictures and notes that lie beside the data; and the files of a folder for each class."""
    fs, files, by_class = inputs.fs, inputs.files, False
    if inputs.has_subfolders:
        folders = [file for file in files if "=" not in posixpath.basename(file) and fs.is_dir(file)]
        names = {posixpath.basename(folder).lower() for folder in folders}
        if (
            len(folders) < 2
            or names <= _SPLIT_NAMES
            or _format_below(replace(inputs, files=folders)) == "parquet"
        ):
            return inputs
        with readable(inputs.path):
            files, by_class = [file for folder in folders for file in data_files(fs, folder)], True
    kinds = set(map(suffix_format, files))
    if len(kinds & _ARRAY_FILES) == 1:
        data = [file for file in files if suffix_format(file) in _ARRAY_FILES]
    else:
        data = [file for file in files if suffix(file) not in _SIDE_FILES or "parquet" in kinds] or list(
            files
        )
    chosen = set(map(suffix_format, data))
    if by_class and (
        not chosen <= {*_ARRAY_FILES, "csv", "tsv"} or chosen & set(map(suffix_format, inputs.files))
    ):
        return inputs
    if others := sorted(set(files) - set(data)):
        log.warning(
            f"{inputs.path}: these files are of another kind, and are not read:"
            f" {listed(map(posixpath.basename, others))}."
        )
    return replace(inputs, files=data, by_class=by_class)


def identify(inputs: InputFiles, given: str | None) -> str:
    """The format that is given, or else that of the suffixes."""
    path, first, nested = inputs.path, inputs.files[0], inputs.has_subfolders
    kinds = {_format_below(inputs)} if nested else set(map(suffix_format, inputs.files))
    if not given and len(kinds) > 1:
        names = listed(map(posixpath.basename, inputs.files))
        raise InputError(f"{path} holds files of several kinds ({names}). Give one, or a pattern like *.csv.")
    with readable(path):
        magic = b"" if nested else inputs.fs.read_bytes(first, 8)
    _refuse_unread_kinds(path, suffix(first), magic)
    format = checked_format(given, FORMATS) if given else suffix_format(path) or kinds.pop()
    if format is None and not magic.startswith(b"PAR1"):
        choices = ", ".join(FORMATS)
        raise InputError(f"The format of {path} is not clear. Give {option_name('format')}: {choices}.")
    if format in (None, "parquet"):
        return "parquet"
    if nested:
        raise InputError(f"{path} holds subfolders. Give one of them, or a pattern that matches the files.")
    return str(format)


def _format_below(inputs: InputFiles) -> str | None:
    """Of the first file in the first subfolder. Parquet's files need no suffix."""
    first = inputs.files[0]
    names = inputs.fs.list(first) if inputs.fs.is_dir(first) else []
    return next(filter(None, (suffix_format(name) for name in names if not is_hidden(name))), "parquet")


def _refuse_unread_kinds(path: str, ending: str, magic: bytes) -> None:
    if ending in _PICKLES:
        raise InputError(
            f"{path} holds pickles, which are never opened, since they can run code. If you trust them, save"
            " each bag as .npy: numpy.save(name, torch.load(file).numpy())."
        )
    if ending == "zip":
        raise InputError(f"{path} is a zip archive. Unpack it first.")
    if ending in _WORKBOOKS or (ending != "npz" and magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))):
        raise InputError(
            f"{path} is a workbook. Save each of its sheets as CSV; only labels can be read from .xlsx."
        )


def check_options(format: str, path: str, options: ReadOptions) -> None:
    """An option that would be accepted and ignored is refused."""
    second = options.label_file
    if options.labels and not second and format != "arff":
        raise InputError(f"Mulan's XML goes with an ARFF file, and {path} is read as {format}.")
    if options.unlisted != "error" and not second:
        raise InputError(f"{option_name('unlisted')} needs a second file of labels, {option_name('labels')}.")
    is_workbook = suffix(second or "") in workbook.SUFFIXES
    if options.sheet is not None and not is_workbook:
        raise InputError(f"{option_name('sheet')} needs a workbook of labels, {option_name('labels')}.")
    for name in sorted({name for other in FORMATS.values() for name in other.options}):
        file, kind = path, format
        if second and (
            name in (*_LABELS, "labels_var")
            or (name in ("id_col", *_TYPES) and name not in FORMATS[kind].options)
        ):
            file, kind = second, "csv" if is_workbook else suffix_format(second) or "parquet"
        is_idle = getattr(options, name) is not None and name not in FORMATS[kind].options
        if (
            is_idle
            and not (name == "label_cols" and options.label_cols in ("", options.target_cols))
            and (name, options.combine) != ("instance_labels", "subject")
        ):
            raise InputError(f"{option_name(name)} does not apply to {file}, which is read as {kind}.")


def checked_format(format: str, choices: Collection[str]) -> str:
    name = _BY_SUFFIX.get(format.lower(), "")
    if name not in choices:
        raise InputError(f"The format must be one of {', '.join(choices)}, not {format!r}.")
    return name


def output_format(path: str, format: str | None) -> str:
    """The format given, else that of the suffix, else Parquet."""
    if path.lower().endswith(".gz") or suffix(path) in _WORKBOOKS:
        raise InputError(f"{path} cannot be written as its suffix says. Use one of {', '.join(WRITABLE)}.")
    return checked_format(format or suffix_format(path) or "parquet", WRITABLE)
