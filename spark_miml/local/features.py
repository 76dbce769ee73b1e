"""Matches the features of bags that are pandas DataFrames by their names."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spark_miml.core.data.bags import Bags, packed_in_pieces
from spark_miml.core.data.blocks import BLOCK_BYTES
from spark_miml.core.data.form import positions_by_name


def feature_names_of(bags: Sequence[Any]) -> list[str] | None:
    """The first bag's columns, if it has any and they are texts."""
    names = list(getattr(bags[0], "columns", ())) if bags else []
    return names if names and all(isinstance(name, str) for name in names) else None


def by_name(bags: Iterable[Any], names: Sequence[str] | None, owner: str = "the model") -> Iterator[Any]:
    """The bags with their columns in the order of `names`. Without names on both sides, nothing moves."""
    for position, bag in enumerate(bags):
        own = names and feature_names_of([bag])
        if names and own and own != list(names):
            bag = bag.iloc[:, positions_by_name(names, own, f"Bag {position} lacks {owner}'s feature")]
        yield bag


def packed(
    bags: Iterable[Any], width: int | None, names: Sequence[str] | None, blocks: int = 1
) -> Iterator[Bags]:
    """The checked bags, matched by name, in pieces of so many blocks."""
    return packed_in_pieces(by_name(bags, names), width, blocks * BLOCK_BYTES / 8)
