"""Bags that are DataFrames, and the views that boost trees."""

import json
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from spark_miml import InputError, local
from spark_miml.core.data import survey
from spark_miml.core.flow import preparation
from spark_miml.core.views import booster, boosting, shards
from spark_miml.mlflow import save_model
from tests.events.samples import bags_and_labels, is_loss

BAGS, Y = bags_and_labels()
NEW, NEW_Y = bags_and_labels(seed=1)
both_views = pytest.mark.parametrize("view", ["statistics", "trees"])


def fit(bags=BAGS, y=Y, views="trees", **arguments):
    return local.MIMLGlocalClassifier(views=views).fit(bags, y, **arguments)


def auc(model):
    return roc_auc_score(NEW_Y, model.predict_proba(NEW), average=None).min()


@pytest.fixture(autouse=True, scope="module")
def few_rounds():
    """These labels have no noise, so boosting would go on improving."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(booster, "_LEAST_GAIN", 0.02)
        yield


@pytest.fixture(scope="module")
def model():
    return fit(views="auto")


def test_the_default_learns_from_raw_columns_and_says_how_it_took_them(model):
    assert auc(model) > 0.98
    assert model.summary_.viewWeights["trees"] > 0
    assert model.summary_.columns == {
        "at": "time",
        "kind": "category, 2 values, with nulls",
        "amount": "number, with nulls",
        "online": "boolean",
        "age": "number, one value a bag",
    }
    assert "column 'amount': number, with nulls" in str(model.summary_)


def test_events_are_explained(model):
    causes = np.concatenate([is_loss(bag) for bag in NEW])
    assert roc_auc_score(causes, np.vstack(model.instance_scores(NEW))[:, 0]) > 0.98
    keys = model.explain(NEW)[0][:, 0]
    assert np.mean([is_loss(bag).iloc[key] for bag, key in zip(NEW, keys, strict=True) if key >= 0]) > 0.9
    ranked = model.feature_importances(NEW, NEW_Y).groupby("label").feature.agg(list)
    assert (set(ranked["loss"][:2]), ranked["old"][0]) == ({"kind", "amount"}, "age")


def test_other_units_are_novel_and_later_times_are_not(model):
    later = [bag.assign(at=bag["at"] + pd.Timedelta(days=700)) for bag in NEW]
    assert np.array_equal(model.novelty(later), model.novelty(NEW))
    cents = [bag.assign(amount=100 * bag.amount) for bag in NEW if bag.amount.notna().any()]
    assert np.mean(model.novelty(cents) >= 0.99) > 0.95


def test_new_categories_new_nulls_and_other_columns_are_scored(model):
    bag = next(bag for bag in NEW if is_loss(bag).any())
    reordered = bag.assign(note="x", kind=bag.kind.astype("category")).iloc[:, ::-1]
    changed = [bag.assign(kind="gift"), bag.assign(kind="loan"), bag.assign(at=None, online=None, age=None)]
    usual, same, gift, loan, blank = model.predict_proba([bag, reordered, *changed])
    assert (usual.tolist(), gift.tolist()) == (same.tolist(), loan.tolist())
    assert gift[0] < 0.5 < min(usual[0], blank[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda bag: bag.rename(columns={"amount": "amounts"}), "lacks the model's feature 'amount'"),
        (lambda bag: bag.assign(amount="12"), "'amount' held numbers in training, and is now of type string"),
        (lambda bag: bag.assign(kind=1), "'kind' held texts"),
        (lambda bag: bag.assign(at="2024-01-01"), "'at' held dates or timestamps"),
        (lambda bag: bag.assign(amount=np.inf), "in the column 'amount'"),
        (lambda bag: np.zeros((2, 5)), "must be a DataFrame"),
    ],
)
def test_a_column_that_is_missing_or_of_another_type_is_named(model, change, message):
    with pytest.raises(InputError, match=message):
        model.predict([change(NEW[0])])


def test_a_saved_model_scores_without_lightgbm(model, tmp_path):
    model.save(tmp_path / "trees")
    for copy in (local.load_model(tmp_path / "trees"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict_proba(NEW), model.predict_proba(NEW))
    NEW[0].to_parquet(tmp_path / "bag")
    code = "import sys, pandas; from spark_miml import local; "
    code += "local.load_model(sys.argv[1]).predict([pandas.read_parquet(sys.argv[2])]); "
    code += "assert 'lightgbm' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "trees", tmp_path / "bag"], check=True)


def test_mlflow_scores_events_that_come_as_json(model, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    save_model(model, tmp_path / "served")
    served = mlflow.pyfunc.load_model(str(tmp_path / "served"))
    records = [json.loads(bag.to_json(orient="records", date_format="iso")) for bag in NEW]
    found = pd.DataFrame(served.predict(pd.DataFrame({"bag": records})).probability.tolist())
    assert found.to_numpy() == pytest.approx(model.predict_proba(NEW))
    assert len(served.predict(served.input_example)) == 1


def test_without_lightgbm_auto_goes_on_and_a_named_view_says_why_not(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(InputError, match="needs LightGBM"):
        fit()
    with pytest.warns(UserWarning, match="view was not tried.*needs LightGBM"):
        assert fit(BAGS[:40], Y[:40], "auto").summary_.viewWeights["trees"] == 0


@both_views
def test_unknown_labels_and_bags_without_weight_teach_nothing(view):
    decoys, wrong = bags_and_labels(200, seed=2)
    y = pd.concat([Y, 1 - wrong])
    assert auc(fit(BAGS + decoys, y, view, sample_weight=[1] * 120 + [1e-6] * 200)) > 0.9
    hidden = pd.concat([Y, wrong.assign(old=np.nan)])  # taken for negatives, they would be the majority
    assert fit(BAGS + decoys, hidden, view).predict_proba(NEW)[NEW_Y.old == 1, 1].mean() > 0.8


@both_views
def test_small_probabilities_are_told_apart(view, monkeypatch):
    monkeypatch.setattr(booster, "_LEAST_GAIN", 1e-4)
    random, risks = np.random.default_rng(0), np.array([0.002, 0.08, 0.7])
    kinds = random.choice(3, 1500, p=[0.5, 0.4, 0.1])
    table = pd.DataFrame({"kind": kinds.astype(str), "noise": random.random(1500)})
    bags = [table[row : row + 1] for row in range(1500)]
    model = fit(bags, random.random(1500) < risks[kinds], view, groups=range(1500))
    means = np.bincount(kinds, model.predict_proba(bags)[:, 0]) / np.bincount(kinds)
    assert means == pytest.approx(risks, rel=0.3, abs=0.01)


@both_views
def test_trees_do_not_claim_what_they_remember_of_a_subject(view):
    subjects = np.arange(360) // 6
    y = np.random.default_rng(0).permutation(60)[subjects] % 2
    bags = [
        bag.assign(age=subject + 0.5) for bag, subject in zip(bags_and_labels(360)[0], subjects, strict=True)
    ]
    assert fit(bags, y, view, groups=subjects).summary_.heldOutMetrics["areaUnderROC"] < 0.65


@both_views
def test_trees_learn_from_the_bags_beyond_the_sample(view, monkeypatch):
    for module in (preparation, survey):
        monkeypatch.setattr(module, "SAMPLED_BAGS", 20)
    assert auc(fit(*bags_and_labels(300), view)) > 0.97


@pytest.mark.filterwarnings("error")
def test_trees_learn_from_every_bag_though_one_task_holds_only_some(monkeypatch):
    for module in (preparation, survey):
        monkeypatch.setattr(module, "SAMPLED_BAGS", 20)
    monkeypatch.setattr(shards, "_MOST_BYTES", 50_000)
    seen, part = [], booster.Boosting._part

    def noted(self, *arguments, **keywords):
        seen.append(self.data.keys)
        return part(self, *arguments, **keywords)

    monkeypatch.setattr(booster.Boosting, "_part", noted)
    assert auc(fit(*bags_and_labels(600))) > 0.97
    assert max(map(len, seen)) < 300
    assert len(np.unique(np.concatenate(seen))) == 600


@pytest.mark.parametrize("has_cutoffs", [False, True])
def test_trees_on_shards_give_the_frequencies_of_all_bags(monkeypatch, has_cutoffs):
    """Shards draw a rare label's bags more often, which the leaves' values must undo."""
    for module in (preparation, survey):
        monkeypatch.setattr(module, "SAMPLED_BAGS", 300)
    monkeypatch.setattr(preparation, "_FORECAST_CASES", 300)
    monkeypatch.setattr(shards, "_MOST_BYTES", 100_000)
    monkeypatch.setattr(booster, "_LEAST_GAIN", 1e-4)
    random = np.random.default_rng(0)
    kinds = random.integers(2, size=3000)
    y = random.random(len(kinds)) < np.where(kinds, 0.3, 0.02)
    rows = pd.DataFrame({"kind": np.where(kinds, "a", "b"), "noise": random.random(len(y))})
    if has_cutoffs:
        rows["cutoff"] = pd.to_datetime(random.choice(["2024-02-01", "2024-03-01", "2024-04-01"], len(y)))
        rows["time"] = rows.cutoff - pd.Timedelta(days=3)
    bags = [rows[at : at + 1] for at in range(len(y))]
    steps = mock.Mock(wraps=boosting.InSteps)
    monkeypatch.setattr(boosting, "InSteps", steps)
    model = fit(bags, y[:, None])
    logits = 4 * model._scores(bags)[:, 0]  # before calibration
    assert steps.called
    for kind in (0, 1):
        assert expit(logits[kinds == kind]).mean() == pytest.approx(y[kinds == kind].mean(), rel=0.25)


@pytest.mark.parametrize("cause", ["a", "z"])
def test_of_two_classes_the_trees_find_the_one_that_events_cause(cause):
    model = local.BagClassifier(views="trees").fit(BAGS, np.where(Y.loss, cause, "m"))
    assert model.score(NEW, np.where(NEW_Y.loss, cause, "m")) > 0.95


def test_an_embedding_beside_other_columns():
    def embedded(bags):
        return [
            bag[["online"]].assign(
                text=[
                    None if kind is None else [hit, 1.0] * 20
                    for hit, kind in zip(is_loss(bag) * 1.0, bag.kind, strict=True)
                ]
            )
            for bag in bags
        ]

    model = fit(embedded(BAGS), Y.loss, "statistics,trees,pooled")
    assert model.summary_.columns["text"] == "embedding, 40 wide, with nulls"
    assert model.score(embedded(NEW), NEW_Y.loss) > 0.99


@pytest.mark.parametrize("views", ["distances,pooled,instances", "statistics,trees"])
def test_numeric_bags_give_the_same_model_as_tables_and_as_arrays(views):
    arrays = list(np.random.default_rng(0).normal(size=(60, 3, 2)))
    frames, y = [pd.DataFrame(bag, columns=["x", "y"]) for bag in arrays], [bag.max() > 1 for bag in arrays]
    assert np.array_equal(
        fit(frames, y, views).predict_proba(frames), fit(arrays, y, views).predict_proba(arrays)
    )


@pytest.mark.parametrize(("width", "codes", "tried"), [(3, True, True), (3, False, False), (80, True, False)])
def test_auto_tries_trees_on_arrays_only_if_they_look_like_a_table(width, codes, tried, monkeypatch):
    monkeypatch.setattr("spark_miml.core.views.tables._MANY_BAGS", 40)
    x = np.random.default_rng(0).normal(size=(40, 2, width))
    x[..., 0] = x[..., 0].round() if codes else x[..., 0]
    assert ("boosting" in fit(list(x), x[:, 0, 1] > 0, "auto").summary_.seconds) == tried


@pytest.mark.filterwarnings("ignore:There are too few subjects")
def test_copies_of_a_few_bags_are_told_apart_by_a_category():
    bags = [pd.DataFrame({"kind": ["sale", kind], "amount": [1.5, 2.5]}) for kind in ("gift", "refund")]
    assert local.BagClassifier().fit(bags * 20, [0, 1] * 20).predict(bags).tolist() == [0, 1]
