"""How unusual a bag is, beside the training bags.

A bag's *outline* is each feature's mean and root mean square, and the bag's size counts as one more feature.
Other units multiply the root mean square, so it is compared on a log scale; a shift or a change of sign shows
in the mean. Each value is measured from the training bags' median, in units of the distance from there to
their 0.5% or 99.5% quantile. A bag's *excess* is the largest of those, and its novelty is the share of
held-out training bags with a smaller excess.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.form import Form
from spark_miml.core.data.scaling import squared_lengths
from spark_miml.core.state import saved

UNUSUAL = 0.99  # the novelty from which a bag is called unusual

_TAIL = 0.005
_RECENT = 1 / 9  # a half-life, as a share of the encoder's horizon
_LARGE_BAG = 2000  # values, from which a loop over the bags is faster
_LEAST_REACH = 0.1  # so that a feature which never moved in training may move by a tenth


def outlines(bags: Bags, sizes: np.ndarray | None = None) -> np.ndarray:
    """Bags × (the means, the root mean squares, and that of all features together). Nulls are left out.

    Sparse bags have only their size and the last: most of their features are too rare to have a usual value.
    """
    x, counts, sizes = bags.instances, bags.sizes[:, None], bags.sizes if sizes is None else sizes
    if bags.is_sparse:
        return np.column_stack([sizes, sizes, magnitudes(bags)])
    sums, squares = _moments(bags, x)
    if np.isnan(squares).any():
        counts = np.maximum(bags.sums(~np.isnan(x)), 1)
        sums, squares = _moments(bags, np.nan_to_num(x))
    squares = np.minimum(squares / counts, 1e300)  # float32 may have overflowed
    return np.column_stack([sums / counts, sizes, np.sqrt(squares), sizes, np.sqrt(squares.sum(axis=1))])


def event_outlines(form: Form, raw: Bags) -> np.ndarray:
    """Those of an event table's own columns. The form decides between dense and sparse, not the storage."""
    assert form.encoder
    is_wide = form.sparse and max(form.encoder.schema.widths) > form.input_width / 10
    bags, schema = form.raw(raw), form.encoder.schema
    sizes = bags.sizes
    if schema.event_time:  # histories grow from one cut-off to the next, so only recent events are counted
        weights, allowed = form.encoder.fading(bags, bags.ages(), np.array([_RECENT]))
        sizes = 1 + (bags.sums(weights) / allowed)[:, 0]
    return outlines(form.encoder.watched(bags, is_wide), sizes)


def magnitudes(bags: Bags) -> np.ndarray:
    """The last column of the outlines."""
    return np.sqrt(bags.sums(np.nan_to_num(squared_lengths(bags.instances))) / bags.sizes)


def _moments(bags: Bags, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's sums of values and of squares."""
    if x.size < _LARGE_BAG * len(bags):
        return bags.sums(x), bags.sums(np.square(x, dtype=np.float64))
    parts = np.split(x, bags.offsets[1:-1])  # no copies, and each is read the second time from the cache
    both = np.array([(np.einsum("ij->j", part), np.einsum("ij,ij->j", part, part)) for part in parts], float)
    return both[:, 0], both[:, 1]


@saved("usualRanges")
@dataclass(frozen=True)
class Ranges:
    """`centres` and `units` have an entry for each mean, and the others for each column of the outlines."""

    centres: np.ndarray
    units: np.ndarray
    medians: np.ndarray
    below: np.ndarray  # from the median down to the low quantile
    above: np.ndarray
    of_zero: np.ndarray  # the excess of a feature that is 0 or null throughout a bag

    @staticmethod
    def of(outlines: np.ndarray) -> Ranges:
        width, count = outlines.shape[1] // 2, len(outlines)
        blank = _blank(outlines)
        values = np.where(blank, np.nan, outlines)
        low, centres, high = _quantiles(values[:, :width], [0.1, 0.5, 0.9])
        units = (high - low + _LEAST_REACH * _quantiles(values[:, width:-1], [0.5])[0]).clip(1e-100)
        low, medians, high = _quantiles(_compressed(values, centres, units), [_TAIL, 0.5, 1 - _TAIL])
        # The range of a feature that few bags have is known only roughly.
        floor = _LEAST_REACH + 10 / np.maximum(count - blank.sum(axis=0), 1)
        of_zero = np.log((blank.sum(axis=0) + 0.5) / (count + 0.5)) / np.log(max(_TAIL, 1 / (count + 1)))
        if blank[:, -1].mean() < _TAIL:
            of_zero[-1] = 1e6  # a bag of nothing but zeros is past any other
        return Ranges(centres, units, medians, medians - low + floor, high - medians + floor, of_zero)

    def excess(self, outlines: np.ndarray) -> np.ndarray:
        """For each entry of the outlines."""
        gaps = _compressed(outlines, self.centres, self.units) - self.medians
        return np.where(_blank(outlines), self.of_zero, np.maximum(gaps / self.above, -gaps / self.below))


def _blank(outlines: np.ndarray) -> np.ndarray:
    """Which entries belong to a feature that is 0 or null throughout the bag."""
    width = outlines.shape[1] // 2
    return np.hstack([outlines[:, width:-1], outlines[:, width:]]) == 0


def _compressed(outlines: np.ndarray, centres: np.ndarray, units: np.ndarray) -> np.ndarray:
    """On scales that shorten long tails."""
    means, sizes = np.hsplit(outlines, [len(centres)])
    return np.hstack([np.arcsinh((means - centres) / units), np.log(np.maximum(sizes, 1e-300))])


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    """Of each column, without its NaN; 0 for a column of nothing else."""
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    rows = np.rint(np.outer(shares, last)).astype(np.int64)  # np.nanquantile loops over the columns
    return np.nan_to_num(np.take_along_axis(np.sort(values, axis=0), rows, axis=0))


@saved("novelty")
@dataclass(frozen=True)
class Novelty:
    ranges: Ranges
    held_out: np.ndarray  # the sampled bags' excesses, ascending
    watches_size: bool = True  # false for models of format 3

    @staticmethod
    def of(outlines: np.ndarray, splits: Iterable[tuple[np.ndarray, np.ndarray]]) -> Novelty:
        """`splits` gives, for each fold, the rows outside it and those in it."""
        ranges = Ranges.of(outlines)
        excess = ranges.excess(outlines).max(axis=1)
        for outside, inside in splits:
            excess[inside] = Ranges.of(outlines[outside]).excess(outlines[inside]).max(axis=1)
        return Novelty(ranges, np.sort(excess.astype(np.float32)))

    def __call__(self, outlines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each bag's novelty, and its most unusual feature; -1 where no single feature is unusual."""
        features = outlines.shape[1] // 2 - 1
        if not self.watches_size:
            outlines = np.delete(outlines, [features, -2], axis=1)
        excess, width = self.ranges.excess(outlines), len(self.ranges.centres)
        shares = np.searchsorted(self.held_out, excess.max(axis=1).astype(np.float32)) / len(self.held_out)
        if not width:
            return shares, np.full(len(shares), -1)
        by_feature = np.maximum(excess[:, :width], excess[:, width:-1])
        top = by_feature.argmax(axis=1)
        return shares, np.where(
            (outlines[:, -1] > 0) & (by_feature.max(axis=1) > 1) & (top < features), top, -1
        )
