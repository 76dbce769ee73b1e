"""What moved a bag's score: for each column, the score less its mean once that column holds usual values.

A model keeps a few *usual* values of each column. They are the middles or the means of equal shares of the
training values, so they stand for the whole distribution and hold no training row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.data.blocks import dense
from spark_miml.core.data.form import Form
from spark_miml.core.data.hashing import content_keys, priorities
from spark_miml.core.data.raw import RawBags
from spark_miml.core.data.sampling import shuffled_order
from spark_miml.core.outputs.importance import MOST_COLUMNS, Feature, replaced
from spark_miml.core.state import saved

SIZE, RECENCY = "(size)", "(recency)"  # reasons that are no column
_DRAWS = 5
_WEEK = 7 * 86_400
_LEAST_PART = 0.25  # of what the bag's own columns do, for its events to count as a reason

Score = Callable[[Bags], np.ndarray]


@saved("usualValues")
@dataclass(frozen=True)
class Usual:
    values: np.ndarray  # draws × a raw instance's width, with times counted from the bag's own
    sizes: np.ndarray  # by draw
    last_ages: np.ndarray | None = None  # by draw: from the last event to the cut-off

    @staticmethod
    def of(bags: Bags, form: Form) -> Usual | None:
        """From sampled bags: an event table's raw ones, or else in `form`. None for very wide ones."""
        if form.sparse if form.encoder is None else form.raw_width > 20 * MOST_COLUMNS:
            return None
        sizes = _strata(np.maximum(bags.sizes, 1)[:, None], True)[:, 0].astype(np.int64)
        if not isinstance(bags, RawBags):
            if form.raw_width > MOST_COLUMNS:
                return None
            values = np.zeros((_DRAWS, form.raw_width))
            values[:, slice(None) if form.columns is None else form.columns] = _strata(
                dense(bags.instances), False
            )
            return Usual(values, sizes)
        encoder, events = form.encoder, bags.comparable()
        assert encoder
        values = np.tile(np.nan_to_num(events.instances.mean(axis=0)), (_DRAWS, 1))  # stays for embeddings
        for column in encoder.schema.scalars:
            rows = slice(None) if encoder.varying[column] else events.offsets[:-1]
            span, is_listed = encoder.schema.span(column), bool(encoder.level_counts[column])
            values[:, span] = _strata(dense(events.instances[:, span])[rows], is_listed)
        ages = _last_ages(bags) if bags.schema.event_time else np.zeros(0)
        ages = ages[~np.isnan(ages), None]
        return Usual(values, sizes, _strata(ages, False)[:, 0] if len(ages) else None)

    def names(self, features: Sequence[Feature]) -> list[str]:
        return [*(feature.name for feature in features), SIZE, *[RECENCY] * (self.last_ages is not None)]

    def contributions(self, score: Score, bags: Bags, features: Sequence[Feature]) -> np.ndarray:
        """Bags × `names` × labels, for arranged bags."""
        own = score(bags)
        found = [own - _mean(score, self._with_usual, bags, [feature]) for feature in features]
        # Fewer events might leave out the one that matters, so sizes are compared on usual events.
        found.append(
            _mean(score, self._of_usual_events, bags, features, False)
            - _mean(score, self._of_usual_events, bags, features, True)
        )
        if self.last_ages is not None:
            found.append(own - _mean(score, self._at_usual_age, bags))
        return np.stack(found, axis=1)

    def events_matter(
        self, score: Score, bags: Bags, features: Sequence[Feature], own: np.ndarray
    ) -> np.ndarray:
        """Bags × labels: false where the bag's own columns account for its scores, and its events hardly."""
        by_events = own - _mean(score, self._of_usual_events, bags, features, True)
        by_columns = own - _mean(score, self._with_usual, bags, [each for each in features if each.by_bag])
        return (by_events >= _LEAST_PART * by_columns) | (by_columns <= 0)

    def _with_usual(
        self, draw: int, bags: Bags, features: Sequence[Feature], keys: np.ndarray | None = None
    ) -> Bags:
        keys = content_keys(bags.instances) if keys is None else keys
        for feature in features:
            if isinstance(bags, RawBags) and bags.schema.names.index(feature.name) == bags.schema.time_column:
                bags = _shifted(bags, feature, -(draw + 0.5) / _DRAWS * _WEEK)
            else:
                drawn = (
                    np.zeros(len(bags), np.uint64) if feature.by_bag else priorities(keys, feature.span.start)
                )
                bags = replaced(bags, feature, self.values[(drawn % _DRAWS + draw) % _DRAWS, feature.span])
        return bags

    def _of_usual_events(self, draw: int, bags: Bags, features: Sequence[Feature], resized: bool) -> Bags:
        """The bags keep their own columns and the span of their times."""
        sizes = np.full(len(bags), self.sizes[draw]) if resized else bags.sizes
        bags = self._with_an_event(bags, draw) if isinstance(bags, RawBags) else bags
        owners, offsets = np.repeat(np.arange(len(bags)), sizes), offsets_of(sizes)
        from_the_end = offsets[owners + 1] - 1 - np.arange(len(owners))
        rows = bags.offsets[owners + 1] - 1 - from_the_end * bags.sizes[owners] // sizes[owners]
        time = bags.schema.time_column if isinstance(bags, RawBags) else None
        if not (isinstance(bags, RawBags) and bags.schema.ordered):
            rows = shuffled_order(bags)[rows]
        of_events = [each for at, each in enumerate(features) if not each.by_bag and at != time]
        return self._with_usual(draw, bags.regrouped(rows, sizes), of_events, from_the_end.astype(np.uint64))

    def _with_an_event(self, bags: RawBags, draw: int) -> RawBags:
        padded, time = bags.padded(), bags.schema.time_column
        if self.last_ages is None or time is None or padded is bags:
            return padded
        x, blank = dense(padded.instances).copy(), bags.sizes == 0
        x[padded.offsets[:-1][blank], bags.schema.span(time).start] = bags.times[blank] - self.last_ages[draw]
        return replace(padded, instances=x)

    def _at_usual_age(self, draw: int, bags: RawBags) -> RawBags:
        assert self.last_ages is not None
        return replace(bags, times=bags.times + np.nan_to_num(self.last_ages[draw] - _last_ages(bags)))


def _mean(score: Score, changed: Callable[..., Bags], *arguments: object) -> np.ndarray:
    return np.mean([score(changed(draw, *arguments)) for draw in range(_DRAWS)], axis=0)


def _strata(x: np.ndarray, are_listed: bool) -> np.ndarray:
    """For each column, the means of some equal shares of its values; for categories, their middles."""
    shares = np.array_split(np.sort(np.tile(x, (_DRAWS, 1)) if len(x) < _DRAWS else x, axis=0), _DRAWS)
    middles = np.array([share[len(share) // 2] for share in shares], np.float64)
    means = np.array(
        [np.nansum(share, axis=0) / np.maximum(np.sum(share == share, axis=0), 1) for share in shares]
    )
    return middles if are_listed else np.where(np.isnan(middles), np.nan, means)


def _last_ages(bags: RawBags) -> np.ndarray:
    return bags.times - bags.last_times()


def _shifted(bags: RawBags, feature: Feature, seconds: float) -> Bags:
    """At another hour and weekday, with the same ages."""
    column = bags.schema.names.index(feature.name)
    own = bags.last_times() - bags.times if feature.by_bag else bags.values(column) - bags.times[bags.owners]
    return replaced(replace(bags, times=bags.times + seconds), feature, own[:, None])
