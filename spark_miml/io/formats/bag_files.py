"""A file for each bag, which is named as the file is. The workers read the files, one at a time."""

import io
import posixpath
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from spark_miml.core.data.bags import EMPTY, unusable, wrong_value, wrong_width
from spark_miml.errors import InputError
from spark_miml.io.arrow import lists
from spark_miml.io.formats import matlab
from spark_miml.io.formats.arrays import Arrays, instances_in, owner_vectors, variables_of
from spark_miml.io.formats.detection import Executor, InputFiles, load, readable
from spark_miml.io.frame import LocalFrame, Tables
from spark_miml.io.schema.bag_table import BAG, ID, INFO, LABELS_COL, BagMetadata, BagTable, bag_array
from spark_miml.io.schema.cells import clean
from spark_miml.io.schema.labels import LABELS
from spark_miml.io.schema.options import ReadOptions, listed, option_name

Open = Callable[[BinaryIO, str], Arrays]


@dataclass(frozen=True)
class _Shape:
    width: int
    precision: type
    coordinates: type | None  # the type of the instances' x and y


def read(open_arrays: Open, inputs: InputFiles, options: ReadOptions, executor: Executor) -> BagTable:
    """One pass checks every file, and finds the width and the precision."""
    id_of, files, strict = file_namer(inputs), executor.files(inputs), options.strict
    is_alone = len(inputs.files) == 1

    def survey(tables: Tables) -> Iterator[tuple[_Shape | None, str]]:
        """A file that holds several bags has no shape."""
        for file, path in opened_files(tables):
            with open_arrays(file, path) as arrays:
                if owner_vectors(arrays, is_alone):
                    yield None, path
                    continue
                values, places = instances_in(arrays, path, options.bags_var)
            if strict and (not values.size or unusable(values).any()):
                cause = wrong_value(values[unusable(values)][0]) if values.size else EMPTY
                raise InputError(f"{path}: bag {id_of(path)!r} {cause}.")
            yield (
                _Shape(values.shape[1], values.dtype.type, None if places is None else places.dtype.type),
                path,
            )

    surveyed = [entry for part in files.collect(lambda tables: list(survey(tables))) for entry in part]
    shapes = {path: shape for shape, path in surveyed if shape}
    if is_alone and not shapes:
        with open_arrays(io.BytesIO(load(inputs.fs, inputs.files[0])), inputs.path) as arrays:
            return matlab.bags_among(variables_of(arrays, inputs.path), inputs.path, options)
    if several := [path for shape, path in surveyed if not shape]:
        raise InputError(
            f"{several[0]} holds several bags, so it must be read by itself, and not with other files."
        )
    for name in ("labels_var", *([] if options.labels or options.combine else ["instance_labels"])):
        if getattr(options, name) is not None:
            raise InputError(
                f"{option_name(name)} does not apply to {inputs.path}, which has a file for each bag."
            )
    width = statistics.mode(shape.width for shape in shapes.values())
    for path, shape in shapes.items():
        if strict and shape.width != width:
            raise InputError(f"{path}: bag {id_of(path)!r} {wrong_width(shape.width, width)}.")
    precision = np.result_type(*{shape.precision for shape in shapes.values()})
    schema = pa.schema({ID: pa.string(), BAG: pa.list_(pa.list_(pa.from_numpy_dtype(precision)))})
    if kinds := {shape.coordinates for shape in shapes.values() if shape.coordinates}:
        point = pa.struct(dict.fromkeys("xy", pa.from_numpy_dtype(np.result_type(*kinds))))
        schema = schema.append(pa.field(INFO, pa.list_(point)))

    def convert(tables: Tables) -> Tables:
        for file, path in opened_files(tables):
            with open_arrays(file, path) as arrays:
                values, places = instances_in(arrays, path, options.bags_var)
            row = {ID: [id_of(path)], BAG: bag_array([values.astype(precision, copy=False)])}
            if kinds:
                axes = [pa.nulls(len(values))] * 2 if places is None else map(pa.array, places.T)
                points = pa.StructArray.from_arrays(
                    [axis.cast(point[0].type) for axis in axes], fields=list(point)
                )
                row[INFO] = lists(points, np.array([0, len(values)]))
            yield pa.table(row)

    return of_files(BagTable(files.map(convert, schema), BagMetadata(labelled=False)), inputs, options)


def of_files(bags: BagTable, inputs: InputFiles, options: ReadOptions) -> BagTable:
    """Bags that are files, with their ids at hand, and with the classes that their folders stand for."""
    ids = list(map(file_namer(inputs), inputs.files))
    id_name = options.id_col if isinstance(options.id_col, str) else ID
    bags = BagTable(bags.rows, replace(bags.metadata, id_name=id_name), LocalFrame(pa.table({ID: ids})))
    if not inputs.by_class or options.labels or options.label_cols == "":
        return bags
    classes = dict(zip(ids, map(_folder_of, inputs.files), strict=True))
    kept = [field for field in bags.rows.schema if field.name != LABELS_COL]

    def with_classes(tables: Tables) -> Tables:
        for table in tables:
            labels = pa.array([[classes[name]] for name in table[ID].to_pylist()], LABELS)
            yield table.select([field.name for field in kept]).append_column(LABELS_COL, labels)

    metadata = replace(
        bags.metadata, labelled=True, label_names=sorted(set(classes.values())), labels_listed=True
    )
    return BagTable(bags.rows.map(with_classes, pa.schema([*kept, (LABELS_COL, LABELS)])), metadata, bags.ids)


def file_namer(inputs: InputFiles) -> Callable[[str], str]:
    """Gives a file's id. That starts with its class's folder if two classes have files of one name."""
    for with_folder in (False, inputs.by_class):
        counts = Counter(_id_of(file, with_folder) for file in inputs.files)
        if not (twice := [name for name, count in counts.items() if count > 1]):
            return partial(_id_of, with_folder=with_folder)
    raise InputError(f"{inputs.path}: each file is a bag, but several are named {listed(twice)}.")


def _folder_of(path: str) -> str:
    return clean(posixpath.basename(posixpath.dirname(path)))


def _id_of(path: str, with_folder: bool) -> str:
    name = clean(posixpath.splitext(re.sub(r"(?i)\.gz$", "", posixpath.basename(path)))[0])
    return f"{_folder_of(path)}/{name}" if with_folder else name


def opened_files(tables: Tables) -> Iterator[tuple[BinaryIO, str]]:
    """Each file of `Executor.files`, open, and its path."""
    for table in tables:
        for path, content in zip(table["path"].to_pylist(), table["content"], strict=True):
            with (
                readable(path),
                io.BytesIO(content.as_py()) if content.is_valid else open(path, "rb") as file,
            ):
                yield file, path
