"""Lays bags out so that one cache-sized matrix product gives all squared distances between two panels.

With a = (x, ‖x‖², 1) and b = (-2y, 1, ‖y‖²), a·b = ‖x - y‖². Bags of about one size share a panel,
stored slot by slot (every first instance, then every second...), so a minimum over a bag's instances
runs along long contiguous axes. A smaller bag is padded with its last instance, which changes no minimum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.bags import Bags

_NARROW = 96


@dataclass(frozen=True)
class TileShape:
    """The most instances on each side of one product, and the share of padding that a panel may hold."""

    rows: int
    columns: int
    padding: float = 0.03

    @staticmethod
    def for_width(width: int) -> TileShape:
        # Narrow products are bound by the minima, which want long rows and a tile that stays in cache.
        # Wide ones are bound by BLAS, which wants both sides long.
        if width <= 24:
            return TileShape(128, 4608)
        if width <= _NARROW:
            return TileShape(256, 4096)
        return TileShape(768, 1024)


@dataclass(frozen=True)
class Panel:
    """Some bags, padded to `slots` instances each."""

    span: slice  # their places in the layout's order
    sizes: np.ndarray
    slots: int
    points: np.ndarray  # (slots · bags) × (width + 2)
    bag_major: bool  # few large bags are stored bag by bag, to keep the contiguous axis long
    real: np.ndarray | None  # slots × bags, 0 at padding; None when there is no padding

    def by_slot(self, values: np.ndarray) -> np.ndarray:
        """View rows × points as rows × slots × bags."""
        if self.bag_major:
            return values.reshape(len(values), len(self.sizes), -1).swapaxes(1, 2)
        return values.reshape(len(values), -1, len(self.sizes))


class Reference:
    """Bags laid out once as the columns of many products. Safe to share between threads."""

    def __init__(self, bags: Bags, tile: TileShape | None = None) -> None:
        self.tile = tile or TileShape.for_width(bags.width)
        # The product form loses the digits that the data's offset takes up.
        self._centre = bags.instances.mean(axis=0)
        self.order = np.argsort(bags.sizes, kind="stable")
        self.panels = list(self._panels(bags, self.order, self.tile.columns, self.tile.padding, columns=True))

    def __len__(self) -> int:
        return len(self.order)

    def row_panels(self, bags: Bags, padding: float) -> tuple[np.ndarray, Iterator[Panel]]:
        order = np.argsort(bags.sizes, kind="stable")
        return order, self._panels(bags, order, self.tile.rows, padding, columns=False)

    def products(self, a: Panel, b: Panel, buffer: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Squared distances between the panels' points, as (rows, columns, tile), valid until the next.

        There is one tile unless a panel is a single bag that is larger than a tile. Entries are slightly
        negative where the distance is 0.
        """
        for i in range(0, len(a.points), self.tile.rows):
            rows = slice(i, i + self.tile.rows)
            for j in range(0, len(b.points), self.tile.columns):
                columns = slice(j, j + self.tile.columns)
                left, right = a.points[rows], b.points[columns]
                out = buffer[: len(left) * len(right)].reshape(len(left), len(right))
                yield rows, columns, np.matmul(left, right.T, out=out)

    def new_buffer(self) -> np.ndarray:
        return np.empty(self.tile.rows * self.tile.columns)

    def matrix(self, bags: Bags, reduce: Callable[[Panel, Panel, np.ndarray], np.ndarray]) -> np.ndarray:
        """The len(bags) × len(self) matrix whose block for each pair of panels is `reduce(a, b, buffer)`."""
        out = np.empty((len(bags), len(self)))
        buffer = self.new_buffer()
        unsort = np.argsort(self.order) if np.any(np.diff(self.order) < 0) else slice(None)
        order, panels = self.row_panels(bags, self.tile.padding)
        for a in panels:
            stripe = np.empty((len(a.sizes), len(self)))
            for b in self.panels:
                stripe[:, b.span] = reduce(a, b, buffer)
            out[order[a.span]] = stripe[:, unsort]
        return out

    def _panels(
        self, bags: Bags, order: np.ndarray, limit: int, padding: float, columns: bool
    ) -> Iterator[Panel]:
        width = bags.width
        all_sizes, starts = bags.sizes[order], bags.offsets[order]
        # Norms shrink by the product's rounding error, so that equal instances come out at or below 0
        # and are clipped to exactly 0. Otherwise the root would turn noise of 1e-16 into 1e-8.
        shrink = 1 - (16 + width / 8) * np.finfo(float).eps
        for span in _spans(all_sizes, limit, padding):
            sizes = all_sizes[span]
            slots = int(sizes[-1])
            slot = np.arange(slots)[:, None]
            index = starts[span] + np.minimum(slot, sizes - 1)
            bag_major = columns and slots > len(sizes)
            x = bags.instances.take((index.T if bag_major else index).ravel(), axis=0)
            x -= self._centre
            norms = np.einsum("ij,ij->i", x, x) * shrink
            points = np.empty((len(x), width + 2))
            np.multiply(x, -2 if columns else 1, out=points[:, :width])
            points[:, width], points[:, width + 1] = (1, norms) if columns else (norms, 1)
            real = None if sizes[0] == slots else (slot < sizes).astype(float)
            # BLAS packs a narrow right-hand side faster when it is stored column by column.
            stored = np.asfortranarray(points) if columns and width <= _NARROW else points
            yield Panel(span, sizes, slots, stored, bag_major, real)


def _spans(sizes: np.ndarray, limit: int, padding: float) -> Iterator[slice]:
    """Cut ascending sizes into runs that fit `limit` once padded, and waste little."""
    # Every panel has a fixed cost, so a little padding is always cheaper than one more panel.
    allowance = limit * padding / 2
    start = 0
    while start < len(sizes):
        ahead = sizes[start : start + max(1, limit // sizes[start])]
        count = len(ahead)
        if ahead[0] != ahead[-1]:
            padded = ahead * np.arange(1, count + 1)
            fits = (padded <= limit) & (padded - np.cumsum(ahead) <= np.maximum(padding * padded, allowance))
            count = int(np.flatnonzero(fits)[-1]) + 1
        yield slice(start, start + count)
        start += count
