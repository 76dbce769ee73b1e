"""Fading statistics: what a history says at its cut-off, when each event counts less as it ages.

An event weighs 2^(-age / half-life), for each of four half-lives. A *visit* is a bag's events of one time.
Sums and counts are divided by the weight that the log's own length allows. Otherwise every history would look
quiet at an early cut-off, and busy at a late one.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.data.encoder import Encoder
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.schema import CATEGORY, TIME

HALF_LIVES = np.array([1 / 27, 1 / 9, 1 / 3, 1])  # as shares of the encoder's horizon
_MOST_COMMON, _LEAST_SHARE = 30, 0.005  # of a column's categories, and of the events that one must hold


def fading_statistics(encoder: Encoder, bags: RawBags) -> Iterator[np.ndarray]:
    """Columns with a row for each bag."""
    schema, ages = encoder.schema, bags.ages()
    visit_of, visits = _visits(bags, ages)
    weights, allowed = encoder.fading(bags, visits.instances[:, 0], HALF_LIVES)

    def by_visit(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(visit_of, values, len(weights))

    def faded(of_visits: np.ndarray) -> np.ndarray:
        return visits.sums(weights * of_visits[:, None])

    def visits_with(events: np.ndarray) -> Iterator[np.ndarray]:
        has = by_visit(events) > 0
        yield faded(has) / allowed
        yield _reduced(np.fmin, visits, np.where(has, visits.instances[:, 0], np.nan))

    yield faded(by_visit(None)) / allowed
    yield from visits_with(np.ones(len(ages)))
    yield from _gaps(visits)
    for column in (j for j in encoder.scalars if j < schema.instance_columns and schema.kinds[j] != TIME):
        if schema.kinds[column] != CATEGORY:
            values = bags.values(column)
            sums, counts = faded(by_visit(np.nan_to_num(values))), faded(by_visit(~np.isnan(values)))
            yield sums / allowed
            yield sums / np.where(counts > 0, counts, np.nan)
            yield from visits_with(values < 0)
        elif encoder.varying[column]:
            codes, common = encoder.codes(bags, column), np.sum(encoder.shares(column) >= _LEAST_SHARE)
            for code in range(min(int(common), _MOST_COMMON)):
                yield from visits_with(codes == code)


def _visits(bags: RawBags, ages: np.ndarray) -> tuple[np.ndarray, Bags]:
    """Each event's visit, and the visits' ages as bags, the oldest first."""
    owners, schema = bags.owners, bags.schema
    order = np.arange(len(ages)) if schema.sorted_by == schema.event_time else np.lexsort((-ages, owners))
    is_first = (np.diff(ages[order], prepend=np.nan) != 0) | (np.diff(owners, prepend=-1) != 0)
    visit_of = np.empty(len(ages), np.int64)
    visit_of[order] = np.cumsum(is_first) - 1
    return visit_of, Bags(ages[order[is_first], None], offsets_of(is_first)[bags.offsets])


def _gaps(visits: Bags) -> Iterator[np.ndarray]:
    """The mean, longest and last time between visits, and the last age over that mean."""
    ages = visits.instances[:, 0]
    gaps = np.where(np.diff(visits.owners, prepend=-1) == 0, -np.diff(ages, prepend=np.nan), np.nan)
    first, last = _reduced(np.fmax, visits, ages), _reduced(np.fmin, visits, ages)
    mean = (first - last) / np.where(visits.sizes > 1, visits.sizes - 1, np.nan)[:, None]
    yield from (mean, _reduced(np.fmax, visits, gaps), last / mean)
    yield _reduced(np.fmax, visits, np.where(ages == last[visits.owners, 0], gaps, np.nan))


def _reduced(extreme: np.ufunc, visits: Bags, values: np.ndarray) -> np.ndarray:
    """One column, with NaN for a bag that has no visit."""
    found, filled = np.full(len(visits), np.nan), visits.sizes > 0
    found[filled] = extreme.reduceat(values, visits.offsets[:-1][filled])
    return found[:, None]
