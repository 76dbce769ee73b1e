"""Find the bags, the labels and the label names among a MATLAB file's variables, by their shapes."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from spark_miml.errors import InputError, suggestion
from spark_miml.io.formats.detection import check_values
from spark_miml.io.formats.matlab_variables import load_variables
from spark_miml.io.formats.text import clean
from spark_miml.io.schema.bag_table import (
    BAG,
    ID,
    BagTable,
    Facts,
    bag_array,
    faults,
    usual_width,
    with_labels,
)
from spark_miml.io.schema.labels import LABELS, label_lists, numbered
from spark_miml.io.schema.options import ReadOptions, listed, spelled

log = logging.getLogger("spark_miml")

Labels = tuple[list[str], pa.Array, pa.Array]  # the names, and each bag's labels and unknown labels


def parse_matlab(data: bytes, path: str, options: ReadOptions, labelled: bool) -> BagTable:
    """`labelled` is False when a second file gives the labels."""
    variables = load_variables(data, path)
    cells = {name: value for name, value in variables.items() if _is_matrices(value)}
    likely = [name for name, value in cells.items() if _label_matrix(value, len(value), path) is None]
    name = _pick(variables, list(cells), likely or list(cells), options.bags_var, "bags_var", path)
    if name is None:
        raise InputError(
            f"{path} has no cell array of matrices, one for each bag. It has {_told(variables)}."
        )
    matrices = variables.pop(name)
    check_values(sum(rows * columns for rows, columns in (matrix.shape for matrix in matrices)), path)
    bags = bag_array([_dense(matrix, path) for matrix in _upright(matrices, path)])
    if options.strict:
        for at, cause in faults(bags, usual_width(bags)):
            raise InputError(f"{path}: bag {at + 1} of {name!r} {cause}.")
    table = pa.table({ID: pa.array([str(at + 1) for at in range(len(bags))]), BAG: bags})
    found = find_labels(variables, len(bags), path, options) if labelled else None
    if found is None:
        return BagTable(
            with_labels(table, pa.nulls(len(bags), LABELS), pa.nulls(len(bags), LABELS)),
            Facts(labelled=False),
        )
    return BagTable(with_labels(table, *found[1:]), Facts(label_names=sorted(found[0])))


def find_labels(variables: Mapping[str, Any], count: int, path: str, options: ReadOptions) -> Labels | None:
    """The labels of `count` bags."""
    matrices = {name: _label_matrix(value, count, path) for name, value in variables.items()}
    fitting = {name: matrix for name, matrix in matrices.items() if matrix is not None}
    name = _pick(variables, list(fitting), list(fitting), options.labels_var, "labels_var", path)
    if name is None:
        if any(map(_is_matrix, variables.values())):
            log.warning(
                f"{path} has no matrix of 0/1 or ±1 for {count} bags, so no labels: {_told(variables)}."
            )
        return None
    matrix = fitting[name]
    if matrix.shape[1] == count > 1 and _is_matrix(variables[name]):
        log.warning(f"{path}: {name!r} is square; its rows are taken as labels and its columns as bags.")
    unknown = np.isnan(matrix)
    if (matrix == -1).any() and (matrix == 0).any():
        log.warning(f"{path}: {name!r} holds -1, 0 and 1; 0 is taken to mean unknown.")
        unknown |= matrix == 0
    names = _label_names(variables, matrix.shape[1], path)
    return names, label_lists(matrix == 1, names), label_lists(unknown, names)


def _pick(
    variables: Mapping[str, Any],
    fit: Sequence[str],
    likely: Sequence[str],
    given: str | None,
    option: str,
    path: str,
) -> str | None:
    if given is None:
        if len(likely) > 1:
            told = _told({name: variables[name] for name in likely})
            raise InputError(f"{path} has several candidates: {told}. Pick one with {spelled(option)}.")
        return likely[0] if likely else None
    if given not in variables:
        raise InputError(
            f"{path} has no variable {given!r}.{suggestion(given, variables)} It has {_told(variables)}."
        )
    if given not in fit:
        needed = (
            "a cell array of matrices" if option == "bags_var" else "0/1 or ±1, a row or column for each bag"
        )
        raise InputError(
            f"{path}: {spelled(option)} must be {needed}; {_told({given: variables[given]})} is not."
        )
    return given


def _told(variables: Mapping[str, Any]) -> str:
    def kind(value: Any) -> str:
        if _is_matrix(value):
            return "{}×{}".format(*value.shape)
        return f"{len(value)} cells" if isinstance(value, list) else "not a matrix"

    return (
        ", ".join(f"{name} ({kind(value)})" for name, value in list(variables.items())[:20]) or "no variables"
    )


def _is_matrix(value: Any) -> bool:
    return (isinstance(value, np.ndarray) or scipy.sparse.issparse(value)) and value.dtype.kind in "biuf"


def _is_matrices(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_matrix, value))


def _dense(matrix: Any, path: str) -> np.ndarray:
    if scipy.sparse.issparse(matrix):
        check_values(matrix.shape[0] * matrix.shape[1], path)
        try:
            matrix = matrix.tocsc()
            matrix.check_format(full_check=True)  # toarray trusts the indices
        except ValueError as error:
            raise InputError(f"{path} is damaged: a sparse matrix is invalid ({error}).") from None
        matrix = matrix.toarray()
    return np.asarray(matrix, dtype=np.float64)


def _upright(matrices: Sequence[Any], path: str) -> Sequence[Any]:
    """Bags with a row for each instance. Columns are instances only if their counts vary widely."""
    shapes = [matrix.shape for matrix in matrices if min(matrix.shape)]
    heights, widths = (Counter(shape[axis] for shape in shapes) for axis in (0, 1))
    if len(heights) == 1 and len(shapes) > 2 and 2 * max(widths.values()) <= len(shapes):
        log.warning(
            f"{path}: the bags differ in width and not in height, so each column is taken as an instance."
        )
        return [matrix.T for matrix in matrices]
    return matrices


def _label_matrix(value: Any, count: int, path: str) -> np.ndarray | None:
    """`value` as n×l, if it can be the labels of `count` bags."""
    if _is_matrices(value) and len(value) == count:
        if len({item.shape for item in value}) > 1 or min(value[0].shape) != 1:
            return None
        check_values(count * max(value[0].shape), path)
        matrix = np.array([_dense(item, path).ravel() for item in value])
    elif _is_matrix(value) and count in value.shape and min(value.shape):
        matrix = _dense(value.T if value.shape[1] == count else value, path)
    else:
        return None
    return matrix if (np.isin(matrix, (-1, 0, 1)) | np.isnan(matrix)).all() else None


def _label_names(variables: Mapping[str, Any], count: int, path: str) -> list[str]:
    def texts(value: Any) -> list[str]:
        items = value if isinstance(value, list) else [value]
        items = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in items]
        return [clean(item) for item in items] if all(isinstance(item, str) for item in items) else []

    found = {name: texts(value) for name, value in variables.items()}
    found = {name: names for name, names in found.items() if len(names) == len(set(names) - {""}) == count}
    telling = {
        name: names for name, names in found.items() if re.search("class|label|target", name, re.IGNORECASE)
    }
    found = telling or (found if count > 1 else {})
    if len({tuple(names) for names in found.values()}) > 1:
        log.warning(f"{path}: any of {listed(found)} may hold the label names, so the labels are numbered.")
        return numbered(count)
    return next(iter(found.values()), numbered(count))
