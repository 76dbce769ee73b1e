"""Matches the features of bags by their names, which DataFrames and the arrays of `read_bags` have."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from spark_miml.core.data.bags import Bags, packed_in_pieces
from spark_miml.core.data.blocks import BLOCK_BYTES
from spark_miml.core.data.form import positions_by_name


class NamedArray(np.ndarray):
    """An array whose columns have names. Whatever is cut or computed from it has none."""

    feature_names: Sequence[str] = ()
    assembly: str | None = None  # as JSON

    def __array_wrap__(self, array: np.ndarray, *_: Any) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def with_feature_names(matrix: Any, names: Sequence[str], assembly: str | None = None) -> Any:
    named: Any = matrix.view(NamedArray) if isinstance(matrix, np.ndarray) else matrix
    named.feature_names, named.assembly = names, assembly
    return named


def feature_names_of(bags: Sequence[Any]) -> list[str] | None:
    """The first bag's columns as texts, if it has any."""
    names = getattr(bags[0], "columns", getattr(bags[0], "feature_names", ())) if bags else ()
    return list(map(str, names)) or None


def are_positions(names: Sequence[str] | None) -> bool:
    """Whether these are the 0, 1, 2 and so on that pandas gives to columns that have no names."""
    return names is not None and list(names) == list(map(str, range(len(names))))


def by_name(bags: Iterable[Any], names: Sequence[str] | None, owner: str = "the model") -> Iterator[Any]:
    """The bags with their columns in the order of `names`. Without names on both sides, nothing moves."""
    for position, bag in enumerate(bags):
        own = names and feature_names_of([bag])
        if names and own and own != list(names):
            unnamed = set(own) != set(names) and (are_positions(own) or are_positions(names))
            if not unnamed:
                bag = getattr(bag, "iloc", bag)[
                    :, positions_by_name(names, own, f"Bag {position} lacks {owner}'s feature")
                ]
        yield bag


def packed(
    bags: Iterable[Any], width: int | None, names: Sequence[str] | None, blocks: int = 1
) -> Iterator[Bags]:
    """The checked bags, matched by name, in pieces of so many blocks."""
    return packed_in_pieces(by_name(bags, names), width, blocks * BLOCK_BYTES / 8)
