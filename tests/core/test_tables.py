"""What training makes of an event table's order, dates, codes and running numbers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from spark_miml import InputError
from spark_miml.local import BagClassifier, MIMLGlocalClassifier

DAY = pd.Timedelta(days=1)


def histories(seed, count=150, sizes=(3, 8), start="2024-01-01", days=90):
    random = np.random.default_rng(seed)
    return [
        pd.DataFrame(
            {
                "time": pd.Timestamp(start) + np.sort(random.random(size) * days) * DAY,
                "kind": random.choice(["Tea", "Jam", "Refund"], size),
                "amount": random.uniform(1, 100, size),
            }
        )
        for size in random.integers(*sizes, count)
    ]


def ends_large(bags):
    return np.array([bag.amount.iloc[-1] > 50 for bag in bags])


def fit(bags, y, views="statistics", **params):
    quick = {"tree_params": {"learning_rate": 0.25, "n_estimators": 100}} if views != "categories" else {}
    return BagClassifier(views=views, **quick | params).fit(bags, y)


def claimed(model):
    return model.summary_.heldOutMetrics["areaUnderROC"]


def area(model, bags, y):
    return roc_auc_score(y, model.predict_proba(bags)[:, 1])


@pytest.fixture(scope="module")
def by_last():
    return fit(histories(0), ends_large(histories(0)))


def test_histories_are_read_in_time_order_however_they_come_and_however_long(by_last):
    bags = histories(1, 60, (30, 40))
    assert area(by_last, bags, ends_large(bags)) > 0.95
    bags = [bag.assign(time=bag.time.dt.floor("10D")) for bag in bags[:10]]  # with ties
    mixed = [bag.sample(frac=1, random_state=0) for bag in bags]
    assert np.array_equal(by_last.predict_proba(mixed), by_last.predict_proba(bags))
    np.testing.assert_array_equal(
        by_last.instance_scores(mixed)[0], by_last.instance_scores(bags)[0][mixed[0].index]
    )


def test_bags_that_differ_only_in_order_are_no_copies():
    y = np.arange(80) % 2
    bags = [pd.DataFrame({"step": ["order", *["pay", "ship"][:: 1 if label else -1]]}) for label in y]
    model = fit(bags, y)
    assert claimed(model) == area(model, bags, y) == 1


def test_dates_count_within_the_training_period_and_are_not_claimed():
    def weeks(seed, first):
        random = np.random.default_rng(100 + seed)
        week = random.integers(first, first + 12, 400)
        bags = [
            bag.assign(time=bag.time + 7 * DAY * n)
            for bag, n in zip(histories(seed, 400, days=6), week, strict=True)
        ]
        return bags, random.random(400) < np.where(week % 6 < 3, 0.9, 0.1)

    model, (same, y), (later, truth) = fit(*weeks(0, 0)), weeks(1, 0), weeks(2, 13)
    assert log_loss(y, model.predict_proba(same)) < 0.5
    assert claimed(model) < 0.58
    assert log_loss(truth, model.predict_proba(later)) < 0.72


def test_a_column_that_only_tells_the_date_is_not_trusted_later():
    def weeks(seed, first):
        random = np.random.default_rng(100 + seed)
        week = random.integers(first, first + 24, 700)
        bags = [
            bag.assign(time=bag.time + 7 * DAY * n, price=n % 24 // 4 + random.random(len(bag)))
            for bag, n in zip(histories(seed, 700, days=6), week, strict=True)
        ]
        wanders = random.random(700) < 0.5 + 0.4 * np.sin(week * np.pi / 8)
        return bags, np.column_stack([wanders, ends_large(bags)])

    (bags, y), (same, known), (later, truth) = weeks(0, 0), weeks(1, 0), weeks(2, 24)
    quick = {"learning_rate": 0.25, "n_estimators": 100}
    model = MIMLGlocalClassifier(views="statistics", tree_params=quick).fit(bags, y)
    found = roc_auc_score(truth, model.predict_proba(later), average=None)
    assert found[0] == 0.5 and found[1] > 0.95  # noqa: PT018
    assert claimed(model) == pytest.approx(found.mean(), abs=0.03)
    assert roc_auc_score(known[:, 0], model.predict_proba(same)[:, 0]) > 0.75


def test_a_running_number_is_no_feature_but_a_count_is():
    bags, y = histories(0), np.arange(150) < 75
    starts = np.cumsum([0, *map(len, bags)])
    bags = [
        bag.assign(ref=np.arange(len(bag)) + start, items=bag.amount.round())
        for bag, start in zip(bags, starts, strict=False)
    ]
    model = fit([bag.drop(columns="time") for bag in bags], y)
    assert (model.summary_.columns["ref"], model.summary_.columns["items"]) == (
        "a running number, left out",
        "number",
    )
    assert claimed(model) < 0.65


def test_columns_that_never_change_tell_who_a_bag_belongs_to():
    random, owners = np.random.default_rng(0), np.arange(300) // 5
    heights, y = random.normal(170, 9, 60).round(2), (random.random(60) < 0.5)[owners]
    model = fit([bag.assign(height=heights[n]) for bag, n in zip(histories(0, 300), owners, strict=True)], y)
    assert model.summary_.numSubjects == len(set(heights))
    assert claimed(model) < 0.65
    aged = fit([bag.assign(age=random.integers(18, 90)) for bag in histories(0, 300)], y)
    assert aged.summary_.numSubjects > 250  # ages repeat by chance


def test_a_new_spelling_of_one_known_value_is_that_value():
    bags = histories(0)
    bags = [bag.assign(kind=bag.kind.replace("Jam", "JAM")) if n % 2 else bag for n, bag in enumerate(bags)]
    model = fit(bags, [bag.kind.isin(["Refund", "JAM"]).any() for bag in bags])

    def score(kind):
        return model.decision_function([bags[0].assign(kind=kind)])[0]

    assert score(" REFUND") == score("Refund") != score("gift")
    assert score("jam") == score("gift") != score("JAM")  # it could be either


def test_a_thousand_categories_are_told_apart():
    def orders(seed, count):
        products = np.random.default_rng(seed).integers(400, size=count)
        table = pd.DataFrame({"product": products.astype(str)})
        return [table[n : n + 1] for n in range(count)], products % 2

    model = fit(*orders(0, 2500), views="auto", scaling="none")
    assert model.summary_.viewWeights["categories"] > 0.5
    assert min(claimed(model), area(model, *orders(1, 300))) > 0.95


def test_a_column_whose_values_repeat_with_a_period_is_still_learned(monkeypatch):
    monkeypatch.setattr("spark_miml.core.views.booster._BINNED_ROWS", 200)
    random, y = np.random.default_rng(0), np.arange(150) % 2
    bags = [pd.DataFrame({"kind": ["open", "pay"], "amount": [None, random.random() + label]}) for label in y]
    assert area(fit(bags, y, "trees"), bags, y) > 0.99


def test_the_column_that_a_label_was_made_from_is_refused():
    y = pd.DataFrame({"churn": np.arange(40) % 2})
    bags = [bag.assign(is_churn=label) for bag, label in zip(histories(0, 40), y.churn, strict=True)]
    with pytest.raises(InputError, match="'is_churn' is a copy of the label 'churn'"):
        MIMLGlocalClassifier().fit(bags, y)


def test_half_a_load_and_a_double_one_are_novel():
    model = fit(*(bags := histories(0, 100, (30, 40)), ends_large(bags)))
    new = histories(1, 30, (30, 40))
    assert np.mean(model.novelty(new) > 0.99) < 0.15
    for wrong in ([bag[::2] for bag in new], [pd.concat([bag, bag]) for bag in new]):
        assert np.mean(model.novelty(wrong) > 0.99) > 0.9


def test_no_event_is_the_key_where_the_bags_own_column_decides():
    ages = np.random.default_rng(0).integers(18, 90, 150)
    bags = [bag.assign(age=age) for bag, age in zip(histories(0), ages, strict=True)]
    y = np.column_stack([ages > 60, [(bag.amount > 85).any() for bag in bags]])
    model = MIMLGlocalClassifier(views="trees", tree_params={"num_iterations": 60}).fit(bags, y)
    keys = model.explain(bags)[0]
    assert np.mean(keys[:, 0] >= 0) < 0.03
    assert np.mean(keys[y[:, 1], 1] >= 0) > 0.9


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"reg_param": 1.0}, "reg_param has no effect with views='statistics'"),
        ({"views": "pooled"}, "tree_params has no effect"),
        ({"tree_params": {"num_leafs": 3}}, "'num_leafs', which LightGBM does not know.*'num_leaf"),
        ({"tree_params": {"boosting_type": "dart"}}, "cannot set 'boosting_type'"),
        ({"tree_params": {"num_leaves": 1}}, "LightGBM refuses"),
        ({"tree_params": {"eta": 0}}, "LightGBM refuses"),
    ],
)
def test_a_param_that_could_not_work_is_refused(params, message):
    with pytest.raises(InputError, match=message):
        fit(histories(0, 20), np.arange(20) % 2, **params)


def test_tree_params_shape_the_trees():
    model = fit(*(bags := histories(0), ends_large(bags)), tree_params={"max_leaves": 2, "n_estimators": 10})
    (forest,) = model._model.mix.heads["statistics"].forests.values()
    assert (len(forest.roots), len(forest.leaves)) == (3 * 10, 3 * 20)  # the trees of three folds
