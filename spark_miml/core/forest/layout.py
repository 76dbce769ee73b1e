"""Lays a forest out for kernel.c and its twin. The structures in kernel.c say what each field holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from spark_miml.core.data.bags import offsets_of

if TYPE_CHECKING:
    from spark_miml.core.forest.trees import Forest

LEAVES = 31  # in a piece
_SETS = 32  # in a column
_NULLS_LEFT, _NULLS_RIGHT, _IN_SET = KINDS = range(3)
_PIECE = np.dtype([("leaves", "f8", LEAVES + 1), ("test_counts", "i4", len(KINDS)), ("continues", "i4")])
_TEST = np.dtype([("column", "u4"), ("operand", "u4"), ("struck", "u4")])
_DERIVED = np.dtype([("source", "i8"), ("first", "i8"), ("codes", "i8")])


class Layout:
    """The same for every instruction set."""

    def __init__(self, forest: Forest) -> None:
        self.features = forest.used_features.astype(np.int64)
        columns, operands, self.derived, self.tables = _columns(forest)
        trees, firsts, counts = _leaves_below(forest)
        piece_counts = -(-counts[forest.roots] // LEAVES)
        self.first_pieces = offsets_of(piece_counts)
        # Places number the leaves of all pieces in turn, from left to right.
        places = self.first_pieces[trees] * LEAVES + firsts

        # A split is tested in each piece that has some of the leaves on its left.
        starts, stops = places[forest.children].T
        spans = (stops - 1) // LEAVES - starts // LEAVES + 1
        splits = np.repeat(np.arange(len(spans)), spans)
        pieces = starts[splits] // LEAVES + np.arange(len(splits)) - offsets_of(spans)[splits]
        low, high = (np.clip(each[splits] - pieces * LEAVES, 0, LEAVES) for each in (starts, stops))
        tests = np.empty(len(splits), _TEST)
        tests["column"], tests["operand"] = columns[splits], operands[splits]
        tests["struck"] = (1 << high) - (1 << low)
        kinds = np.select(
            [forest.category_counts > 0, forest.nulls_left], [_IN_SET, _NULLS_LEFT], _NULLS_RIGHT
        )
        self.tests = tests[np.lexsort([kinds[splits], pieces])]

        self.pieces = np.zeros(self.first_pieces[-1], _PIECE)
        homes, bits = np.divmod(places[~np.arange(len(forest.leaves))], LEAVES)
        self.pieces["leaves"][homes, bits] = forest.leaves
        np.add.at(self.pieces["test_counts"], (pieces, kinds[splits]), 1)
        self.pieces["continues"] = True
        self.pieces["continues"][self.first_pieces[:-1]] = False


def _leaves_below(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each node: its tree, the position of its first leaf in that tree, and how many leaves it has.

    Leaves are negative nodes, so they lie at the end of these arrays.
    """
    levels, nodes = [], forest.roots
    while len(splits := nodes[nodes >= 0]):
        levels.append((splits, *forest.children[splits].T))
        nodes = forest.children[splits].ravel()
    trees, firsts, counts = np.zeros((3, len(forest.features) + len(forest.leaves)), np.int64)
    trees[forest.roots], counts[:] = np.arange(len(forest.roots)), 1
    for splits, left, right in reversed(levels):
        counts[splits] = counts[left] + counts[right]
    for splits, left, right in levels:
        trees[left] = trees[right] = trees[splits]
        firsts[left], firsts[right] = firsts[splits], firsts[splits] + counts[left]
    return trees, firsts, counts


def _columns(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each split's column and operand; and the derived columns, with their tables."""
    used = forest.used_features
    sources = np.searchsorted(used, forest.features)
    columns, operands = sources.copy(), forest.thresholds.astype(np.float32).view(np.uint32)

    with_zeros, numbers = np.unique(sources[forest.zeros_are_null], return_inverse=True)
    columns[forest.zeros_are_null] = len(used) + numbers
    derived, tables, first = [(source, 0, 0) for source in with_zeros], [np.zeros(0, np.uint32)], 0
    for source, sets in _distinct_sets(forest, sources).items():
        for start in range(0, len(sets), _SETS):
            together = sets[start : start + _SETS]
            table = np.zeros(max(max(codes) for codes, _ in together) + 2, np.uint32)
            for bit, (codes, splits) in enumerate(together):
                table[list(codes)] |= np.uint32(1 << bit)
                columns[splits], operands[splits] = len(used) + len(derived), 1 << bit
            derived.append((source, first, len(table) - 1))
            tables.append(table)
            first += len(table)
    return columns, operands, np.array(derived, _DERIVED), np.concatenate(tables)


def _distinct_sets(forest: Forest, sources: np.ndarray) -> dict[int, list[tuple[tuple[int, ...], list[int]]]]:
    """For each column of categories, its distinct sets, each with the splits that test it."""
    found: dict[int, dict[tuple[int, ...], list[int]]] = {}
    codes, offsets = forest.categories.tolist(), offsets_of(forest.category_counts).tolist()
    for split in np.flatnonzero(forest.category_counts).tolist():
        own = tuple(codes[offsets[split] : offsets[split + 1]])
        found.setdefault(sources[split], {}).setdefault(own, []).append(split)
    return {source: list(sets.items()) for source, sets in found.items()}
