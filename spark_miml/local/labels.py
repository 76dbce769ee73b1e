"""Checks the label matrices that users pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from spark_miml.core.data.blocks import dense
from spark_miml.core.data.form import positions_by_name
from spark_miml.core.data.hashing import subject_keys
from spark_miml.errors import InputError


def label_names_of(frame: Any) -> list[Any] | None:
    """A DataFrame's columns, if they are texts, or integers other than pandas' own 0, 1, 2 and so on."""
    names = [name.item() if isinstance(name, np.generic) else name for name in getattr(frame, "columns", ())]
    return names if {*map(type, names)} in ({str}, {int}) and names != list(range(len(names))) else None


def in_order(frame: Any, names: list[Any] | None, lacking: str) -> Any:
    """A DataFrame's columns in the order of `names`. Where none has one of the names, they go by position."""
    own = list(getattr(frame, "columns", ()))
    if not names or not set(names) & set(own):
        return frame
    return frame.iloc[:, positions_by_name(names, own, lacking)]


def signs(indicator: Any, name: str) -> np.ndarray:
    """An indicator matrix as +1, -1, and 0 for unknown."""
    values = number_matrix(indicator, name)
    known = values[~np.isnan(values)]
    if not (np.isin(known, (0, 1)).all() or np.isin(known, (-1, 1)).all()):
        found = ", ".join(f"{value:g}" for value in np.unique(known)[:5])
        raise InputError(f"{name} must hold 1 and 0 (or 1 and -1), and NaN for unknown; it holds {found}.")
    return np.where(np.isnan(values), 0, np.where(values == 1, 1, -1)).astype(np.int8)


def number_matrix(values: Any, name: str) -> np.ndarray:
    try:
        if hasattr(values, "iloc"):  # pandas' NA and numpy's masked entries both become NaN
            values = values.astype(float)
        matrix = np.ma.asarray(dense(values), dtype=float).filled(np.nan).view(np.ndarray)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise InputError(
            f"{name} must be a matrix of numbers, with a row for each bag and a column for each label."
        )
    return matrix.reshape(len(matrix), -1)


def checked_weights(sample_weight: Any, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = number_matrix(sample_weight, "sample_weight")
    if weights.shape != (count, 1) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"sample_weight must hold a finite number of at least 0 for each of {count:,} bags.")
    return weights.ravel()


def checked_subjects(groups: Any, count: int) -> np.ndarray | None:
    """The keys of the bags' subjects. None and NaN stand for a bag that has none."""
    if groups is None:
        return None
    names = np.asarray(groups, dtype=object)
    if names.shape not in ((count,), (count, 1)):
        raise InputError(
            f"groups must name the subject of each of {count:,} bags; its shape is {names.shape}."
        )
    return subject_keys(np.where(pd.isna(names), np.array(None), names).ravel())


def checked_names(label_names: Sequence[Any] | None, count: int) -> list[Any]:
    if label_names is None:
        return list(range(count))
    names = [name.item() if isinstance(name, np.generic) else name for name in label_names]
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"label_names must be {count} different names, one for each column of Y.")
    if {type(name) for name in names} not in ({str}, {int}, {float}):
        raise InputError("label_names must be all strings, all integers or all floats.")
    return names
