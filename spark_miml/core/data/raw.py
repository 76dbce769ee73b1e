"""The bags of an event table, before anything is learned about their columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, Matrix, offsets_of, singletons, stack_columns, stack_rows
from spark_miml.core.data.blocks import dense
from spark_miml.core.data.hashing import content_keys, mix, order_keys
from spark_miml.core.data.schema import TIME, Schema


@dataclass(frozen=True)
class RawBags(Bags):
    """The instances are events, with values as schema.py defines them. A bag may have none."""

    schema: Schema
    columns: Matrix  # bags × the values of the bag's own columns
    times: np.ndarray  # each bag's cut-off; without cut-offs NaN, until `arranged` finds its last event

    @staticmethod
    def of_numbers(schema: Schema, bags: Bags) -> RawBags:
        """From bags whose instances hold all columns, the bag's own too."""
        x, width = bags.instances, schema.instance_width
        events = x[:, :width] if schema.bag_columns else x
        own = x[bags.offsets[:-1]][:, width:] if schema.bag_columns else np.zeros((len(bags), 0))
        return RawBags(events, bags.offsets, schema, own, np.full(len(bags), np.nan))

    @staticmethod
    def example(schema: Schema) -> RawBags:
        """One bag with one event of zeros."""
        return RawBags.of_numbers(schema, singletons(np.zeros((1, schema.width)))).arranged()[0]

    @staticmethod
    def concat(parts: Sequence[RawBags]) -> RawBags:  # type: ignore[override]
        events, columns = Bags.concat(parts), stack_rows([part.columns for part in parts])
        times = np.concatenate([part.times for part in parts])
        return RawBags(events.instances, events.offsets, parts[0].schema, columns, times)

    def __getitem__(self, which: slice | np.ndarray) -> RawBags:
        events = super().__getitem__(which)
        return RawBags(events.instances, events.offsets, self.schema, self.columns[which], self.times[which])

    def regrouped(self, rows: np.ndarray, sizes: np.ndarray, sources: np.ndarray | None = None) -> RawBags:
        which = slice(None) if sources is None else sources
        events = self.instances[rows], offsets_of(sizes)
        return RawBags(*events, self.schema, self.columns[which], self.times[which])

    def values(self, column: int) -> np.ndarray:
        """For each event, its value in a column that is no embedding."""
        return dense(self.matrix([column]))[:, 0].astype(np.float64)

    def matrix(self, columns: Sequence[int] | None = None) -> Matrix:
        """A row for each event, with the values of these columns, or of all. The bag's own are repeated."""
        schema, x = self.schema, self.instances
        columns = range(len(schema.names)) if columns is None else columns
        of_events = [column for column in columns if column < schema.instance_columns]
        if len(of_events) < schema.instance_columns:
            x = x[:, schema.positions(of_events)]
        if len(of_events) == len(columns):
            return x
        own = self.columns[:, schema.positions(columns[len(of_events) :]) - schema.instance_width]
        return stack_columns([x, own[self.owners]])

    def padded(self) -> RawBags:
        """With one event of nulls in each bag that has none, for the code that needs an instance."""
        if self.sizes.all():
            return self
        # A null embedding has NaN for its first number alone.
        firsts = offsets_of(self.schema.widths)[: self.schema.instance_columns]
        nulls = sparse.csr_array((np.full(len(firsts), np.nan), firsts, [0, len(firsts)]), (1, self.width))
        x = stack_rows(
            [self.instances, nulls if self.is_sparse else dense(nulls).astype(self.instances.dtype)]
        )
        rows = np.insert(np.arange(self.offsets[-1]), self.offsets[:-1][self.sizes == 0], self.offsets[-1])
        return replace(self, instances=x).regrouped(rows, np.maximum(self.sizes, 1))

    def comparable(self) -> Bags:
        """All columns as plain bags, with times counted from the bag's own, so that bags can trade values."""
        padded, schema = self.padded(), self.schema
        x, times = padded.matrix(), [column for column, kind in enumerate(schema.kinds) if kind == TIME]
        if times:
            x = dense(x).astype(np.float64)
            x[:, schema.positions(times)] -= np.nan_to_num(self.times)[padded.owners, None]
        return Bags(x, padded.offsets)

    def arranged(self) -> tuple[RawBags, np.ndarray]:
        schema, bags, rows = self.schema, self, np.arange(self.offsets[-1])
        if not (kept := self._is_read()).all():
            rows = rows[kept]
            bags = self.regrouped(rows, np.diff(offsets_of(kept)[self.offsets]))
        if schema.sorted_by:
            order = bags._order_by(schema.names.index(schema.sorted_by))
            bags, rows = bags.regrouped(order, bags.sizes), rows[order]
        if schema.time_column is not None and np.isnan(bags.times).any():
            bags = replace(bags, times=np.where(np.isnan(bags.times), bags.last_times(), bags.times))
        return bags, rows

    def _is_read(self) -> np.ndarray:
        """For each event, whether the model reads it."""
        schema = self.schema
        if schema.event_time:
            ages = self.ages()
            return (ages > 0) & (ages <= (schema.window or np.inf))
        is_null = np.isnan(dense(self.instances[:, :1])[:, 0]) & schema.skips_null_events
        if is_null.any():
            firsts = offsets_of(schema.widths)[: schema.instance_columns]
            is_null[is_null] = np.isnan(dense(self.instances[np.flatnonzero(is_null)][:, firsts])).all(axis=1)
        return ~is_null

    def ages(self) -> np.ndarray:
        """The seconds from each event to its bag's time."""
        assert self.schema.time_column is not None
        return self.times[self.owners] - self.values(self.schema.time_column)

    def last_times(self) -> np.ndarray:
        """Of each bag's last event; NaN if it has none."""
        assert self.schema.time_column is not None
        padded = self.padded()
        return np.fmax.reduceat(padded.values(self.schema.time_column), padded.offsets[:-1])

    def _order_by(self, column: int) -> np.ndarray:
        """Nulls come first. Events that tie are ordered by a hash of their other values."""
        values, owners = np.nan_to_num(self.values(column), nan=-np.inf), self.owners
        order, same_bag = np.arange(len(values)), owners[1:] == owners[:-1]
        if np.any(same_bag & (values[1:] < values[:-1])):
            order = np.lexsort((values, owners))
        ties = same_bag & (values[order[1:]] == values[order[:-1]])
        others = [other for other in range(self.schema.instance_columns) if other != column]
        if not ties.any() or not others:
            return order
        runs, half = np.cumsum(np.append(False, ~ties), dtype=np.uint64), np.uint64(32)
        return order[np.argsort(runs << half | content_keys(self.matrix(others))[order] >> half)]


def keyed(bags: Bags) -> tuple[Bags, np.ndarray]:
    """Training bags, arranged, and a key for each: two bags with the same key are copies of one another."""
    bags = bags.arranged()[0]
    if not isinstance(bags, RawBags):
        return bags, content_keys(bags)
    padded, schema = bags.padded(), bags.schema
    events = Bags(padded.matrix(), padded.offsets)
    # Where the events are sorted by one of their values, those decide the order too.
    keys = order_keys(events) if schema.ordered and not schema.sorted_by else content_keys(events)
    return bags, mix(keys + bags.times.view(np.uint64)) if schema.event_time else keys


def cutoffs_of(bags: Bags) -> np.ndarray | None:
    return bags.times if isinstance(bags, RawBags) and bags.schema.event_time else None
