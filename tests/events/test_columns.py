"""The encoder and the aggregates, against pandas."""

import numpy as np
import pandas as pd
import pytest

from spark_miml.core.data import profile
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.views.statistics import Statistics
from spark_miml.local.events import raw_bags, training_events
from tests.events.samples import bags_and_labels


def fitted(bags):
    _, schema, (raw,) = training_events(bags)
    data = Dataset.of([raw], np.ones((len(bags), 1), np.int8), [0])
    return profile.encoder_of(profile.take_profile(data, schema, 0), schema), raw


def test_numbers_for_the_other_views():
    bag = pd.DataFrame({"kind": ["a", "a", "a", "b", None, "b"], "x": [1, 2, 3, 4, 10, None]})
    encoder, _ = fitted([bag])
    (new,) = raw_bags([pd.DataFrame({"x": [10, None, 3], "kind": ["b", "never seen", None]})], encoder.schema)
    expected = [[0, 1, 0, 0, 7 / bag.x.std(ddof=0), 0], [0, 0, 1, 0, 0, 1], [0, 0, 0, 1, 0, 0]]
    assert encoder(new).instances == pytest.approx(np.array(expected))


def test_a_time_gives_its_hour_and_its_weekday():
    times = pd.to_datetime(pd.Series(["1969-07-20 20:15", "2024-02-29 00:30", None]))
    encoder, raw = fitted([times.to_frame("at")])
    _, hours, weekdays = encoder.measures(raw, 0)
    np.testing.assert_allclose([hours, weekdays], [[20.25, 0.5, np.nan], times.dt.weekday])


def test_the_encoder_stays_small_however_many_categories_there_are(monkeypatch):
    monkeypatch.setattr(profile, "_SAMPLED_ROWS", 2000)
    monkeypatch.setattr(profile, "_MOST_CATEGORIES", 20)
    items = np.random.default_rng(0).permutation(np.arange(40_000) % 10_000).astype(str)
    encoder, raw = fitted([pd.DataFrame({"item": part}) for part in np.split(items, 40)])
    assert (len(encoder.levels), encoder.width) == (20, 22)
    assert np.bincount(encoder.codes(raw, 0)).tolist() == [4] * 20 + [39_920]
    assert "pooled as rare" in encoder.description()["item"]


def test_the_statistics_hold_what_pandas_computes():
    bags, _ = bags_and_labels(60)
    encoder, raw = fitted(bags)
    found = Statistics.of(encoder)(raw).instances.T
    table = pd.concat(bags, keys=range(60))
    amounts = table.amount - table.amount.median()
    wanted = [table.groupby(level=0).size(), (table.kind == "sale").groupby(level=0).sum()]
    for values in (amounts, amounts[table.kind == "refund"], amounts[table.online]):
        groups = values.groupby(level=0)
        wanted += [*map(groups.agg, ["mean", "min", "max", "first", "last"]), groups.std(ddof=0)]
    recency = np.exp(
        4 * (table.groupby(level=0).cumcount(ascending=False) / -wanted[0].repeat(wanted[0]).to_numpy())
    )
    weights = recency.where(amounts.notna() & (table.kind == "sale"), 0)
    recent = (amounts * weights).groupby(level=0).sum() / weights.groupby(level=0).sum()
    wanted += [recent, recent - amounts[table.kind == "sale"].groupby(level=0).mean()]
    wanted += [(recency * (table.kind == "sale")).groupby(level=0).sum()]
    wanted += [(table.age - table.age.median()).groupby(level=0).first()]
    for number, column in enumerate(wanted):
        assert np.isclose(found, column.reindex(range(60)), atol=1e-4, equal_nan=True).all(axis=1).any(), (
            number
        )
