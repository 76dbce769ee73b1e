"""Bags with cut-offs: fading statistics, forward folds, and what a later cut-off changes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.forward import forward_folds
from spark_miml.core.validation.leave_out import LeaveOut
from spark_miml.local import BagClassifier
from tests.samples import regression_rows, sample_of

DAY, START = pd.Timedelta(days=1), pd.Timestamp("2024-01-01")
QUICK = {"learning_rate": 0.25, "n_estimators": 80}


def cases(seed, days, count=120):
    """Whole histories with a cut-off each, whether the customer buys in the next 30 days, and who she is."""
    random, bags, y = np.random.default_rng(seed), [], []
    for size in random.choice([1, 4, 40], count):
        when = np.sort(random.integers(0, 720, size))
        events = pd.DataFrame({"time": START + when * DAY, "amount": random.normal(20, 15, size)})
        events["kind"] = random.choice(["tea", "jam"], size)
        bags += [events.assign(cutoff=START + day * DAY) for day in days]
        y += [np.any((day <= when) & (when < day + 30)) for day in days]
    return bags, np.array(y), np.repeat(np.arange(count), len(days))


@pytest.fixture(scope="module")
def model():
    bags, y, ids = cases(0, (200, 300, 400))
    return BagClassifier(tree_params=QUICK).fit(bags, y, groups=ids)


def test_the_claim_is_for_later_cases_and_holds_for_them(model):
    bags, y, _ = cases(1, (600,), 400)
    assert model.summary_.heldOutSince == "2025-02-04"
    assert "later cases" in str(model.summary_)
    found = roc_auc_score(y, model.predict_proba(bags)[:, 1])
    assert found > roc_auc_score(y, list(map(len, bags))) - 0.03  # which knows how often each customer buys
    assert model.summary_.heldOutMetrics["areaUnderROC"] == pytest.approx(found, abs=0.08)
    earlier = [
        bag.assign(cutoff=START + 400 * DAY) for bag in bags
    ]  # these customers never change their ways
    assert np.mean(model.predict_proba(bags) - model.predict_proba(earlier), axis=0) == pytest.approx(
        0, abs=0.03
    )
    assert np.mean(model.novelty(bags) > 0.99) < 0.05


def test_only_ages_count_and_later_events_get_no_score(model):
    bags = cases(1, (600,), 20)[0]
    moved = [bag.assign(time=bag.time + 7000 * DAY, cutoff=bag.cutoff + 7000 * DAY) for bag in bags]
    again = [bag.assign(time=bag.time + 7000 * DAY, cutoff=bag.cutoff + 7000 * DAY) for bag in moved]
    np.testing.assert_allclose(model.predict_proba(moved), model.predict_proba(again), atol=1e-6)
    for bag, scores in zip(bags, model.instance_scores(bags), strict=True):
        assert np.isnan(scores[:, 0]).tolist() == (bag.time >= bag.cutoff).tolist()


def test_fading_statistics_follow_their_formulas(model):
    bags = [bag for bag in cases(1, (500,), 30)[0] if len(bag) > 5][:4]
    rows = model._model.mix.heads["statistics"].rows
    (raw,) = model._pieces(bags)
    found, encoder = rows(raw.arranged()[0]).instances.T, rows.encoder
    half_life, length = encoder.horizon / 86_400 / 9, 500 - (encoder.period[0] - START.timestamp()) / 86_400
    allowed, wanted = 1 - 2 ** (-length / half_life), []
    for bag in bags:
        past = bag.assign(age=(bag.cutoff - bag.time) / DAY).query("age > 0")
        weights, visits = 2 ** (-past.age / half_life), np.unique(past.age)
        with_tea = np.unique(past.age[past.kind == "tea"])
        sums = [
            weights.sum(),
            weights @ past.amount,
            *(np.sum(2 ** (-ages / half_life)) for ages in (visits, with_tea)),
        ]
        gaps = [np.diff(visits).mean(), np.diff(visits).max(), np.diff(visits)[0], with_tea[0]]
        mean = np.average(past.amount, weights=weights)
        wanted.append([*np.divide(sums, allowed), *np.multiply(gaps, 86_400), mean, visits[0] / gaps[0]])
    for number, column in enumerate(np.transpose(wanted)):
        assert np.isclose(found, column, rtol=1e-4).all(axis=1).any(), number


def forward(count=90):
    sample = sample_of(*regression_rows(count))
    sample = replace(
        sample, times=np.arange(count) % 3 * 1e6, subjects=np.arange(count, dtype=np.uint64) // 3 + 1
    )
    return sample, forward_folds(Folds.of(sample, 0), sample)


def test_a_fold_trains_on_earlier_cases_of_other_subjects():
    sample, folds = forward()
    trains, judged = folds.masks(sample, 3)
    assert judged.sum(axis=1).tolist() == (sample.times == 2e6).tolist()
    for fitted, tried in zip(trains.T, judged.T, strict=True):
        assert sample.times[fitted].max() < sample.times[tried].min()
        assert set(sample.subjects[fitted]) == set(sample.subjects) - set(sample.subjects[tried])
    assert forward_folds(folds, replace(sample, times=0 * sample.times)) is None


def test_ridge_regression_is_judged_on_forward_folds_too():
    sample, folds = forward()
    found, x, means = LeaveOut(sample, folds).scores(2.0), sample.x, sample.targets.mean(axis=0)
    for fitted, tried in zip(*(mask.T for mask in folds.masks(sample, 3)), strict=True):
        ridge = Ridge(2.0 * x.var(axis=0).sum()).fit(x[fitted], sample.targets[fitted])
        expected = ridge.predict(x[tried]) - sample.targets[fitted].mean(axis=0) + means
        np.testing.assert_allclose(found[tried], expected, atol=1e-8)


@pytest.mark.parametrize("view", ["pooled", "instances"])
def test_a_named_view_of_sets_forecasts_too_and_finds_the_subjects(view):
    bags, y, _ = cases(0, (300, 400), 60)
    model = BagClassifier(views=view, scaling="none").fit(bags, y)
    assert model.summary_.heldOutSince == "2025-02-04"
    assert model.summary_.heldOutMetrics["areaUnderROC"] > 0.7
    assert model.summary_.numSubjects < 90  # a customer counts twice only where a bag of hers is empty
