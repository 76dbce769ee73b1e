"""Instance scores, key instances, importances and novelty, without Spark."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import log_loss, r2_score

from spark_miml import InputError, local
from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.heads.view import Batch
from spark_miml.core.outputs.explanation import instance_scorer
from spark_miml.core.outputs.novelty import outlines
from tests.samples import labelled_bags

NAMES = ["pitch", "noise", "length"]


def calls(count, seed):
    """One sound of a high pitch means an owl, and a long one a frog."""
    random = np.random.default_rng(seed)
    y, bags = random.random((count, 2)) < 0.5, []
    for owl, frog in y:
        bag = random.normal(10, 1, (6, 3))
        bag[random.integers(6), 0] += 6 * owl
        bag[random.integers(6), 2] += 6 * frog
        bags.append(pd.DataFrame(bag, columns=NAMES))
    return bags, pd.DataFrame(y, columns=["owl", "frog"])


BAGS, Y = calls(300, 0)
NEW, TRUTH = calls(300, 1)


@pytest.fixture(scope="module")
def model():
    return local.MIMLGlocalClassifier(views="similarities,pooled", n_medoids=60, scaling="standard").fit(
        BAGS, Y
    )


def test_instance_scores_are_close_to_those_of_bags_of_one(model):
    alone = model.decision_function([row[None] for bag in NEW[:50] for row in bag.to_numpy()])
    found = np.vstack(model.instance_scores(NEW[:50]))
    assert r2_score(alone, found) > 0.95


def test_heads_that_score_instances_need_no_stand_in():
    model = local.MIMLGlocalClassifier(views="instances", scaling="standard").fit(BAGS[:80], Y[:80])
    alone = model.decision_function([row[None] for row in NEW[0].to_numpy()])
    np.testing.assert_allclose(model.instance_scores(NEW[:1])[0], alone, atol=1e-12)


def test_in_large_bags_the_head_that_learned_from_instances_leads():
    random, y = np.random.default_rng(0), np.arange(60) % 2
    bags = random.normal(size=(60, 50, 4))
    bags[y == 1, :2, 0] += 4
    whole, single = (
        local.BagClassifier(views=view, n_medoids=count, scaling="none").fit(bags, y)._model.scorer
        for view, count in (("similarities", 20), ("instances", None))
    )
    mix = replace(single, heads=whole.heads | single.heads, weights={"similarities": 0.8, "instances": 0.2})
    singles = Batch(singletons(np.vstack(bags[:20])))
    found = instance_scorer(mix, singles, single.heads["instances"].scaler, 50)(singles)
    assert r2_score(single(singles), found) > 0.9 > r2_score(single(singles), mix(singles))


def test_the_key_instance_scores_highest_and_its_drop_is_that_of_rescoring():
    bags, y = labelled_bags(56)
    model = local.MIMLGlocalClassifier(n_medoids=9, min_labels=2, views="similarities").fit(bags[:40], y[:40])
    new = [*bags[40:], np.tile(bags[0], (2, 1))]
    scores, (positions, drops) = model.decision_function(new), model.explain(new)
    np.testing.assert_array_equal(positions >= 0, model.predict(new))
    assert any(len(bag) == 1 for bag in new)
    for i, (bag, own) in enumerate(zip(new, model.instance_scores(new), strict=True)):
        for j in np.flatnonzero(positions[i] >= 0):
            assert positions[i, j] == own[:, j].round(9).argmax()
            rest = np.delete(bag, positions[i, j], axis=0)
            without = model.decision_function([rest])[0, j] if len(rest) else 2 * y[:40, j].mean() - 1
            assert drops[i, j] == pytest.approx(scores[i, j] - without, abs=1e-7)


def test_importances_are_those_of_a_plain_shuffle(model):
    table = model.feature_importances(NEW, TRUTH[["frog", "owl"]])
    assert table.groupby("label", sort=False)["feature"].first().to_dict() == {
        "owl": "pitch",
        "frog": "length",
    }
    found, random = table.set_index(["label", "feature"])["importance"], np.random.default_rng(0)
    for column, name in enumerate(NAMES):
        x = np.vstack(NEW)
        x[:, column] = random.permutation(x[:, column])
        before, after = (model.predict_proba(bags) for bags in (NEW, np.split(x, len(NEW))))
        for j, label in enumerate(TRUTH):
            rise = log_loss(TRUTH[label], after[:, j]) - log_loss(TRUTH[label], before[:, j])
            assert found[label, name] == pytest.approx(rise, rel=0.25, abs=0.03)
    backwards = model.feature_importances([bag[::-1] for bag in NEW[::-1]], TRUTH[::-1])
    pd.testing.assert_frame_equal(backwards, table)


def test_importances_leave_out_unknown_labels(model):
    assert set(model.feature_importances(NEW[:20], TRUTH[:20].assign(owl=np.nan))["label"]) == {"frog"}
    with pytest.raises(InputError, match="no label of these is known"):
        model.feature_importances(NEW[:20], np.full((20, 2), np.nan))
    with pytest.raises(InputError, match="Y must be 20 × 2"):
        model.feature_importances(NEW[:20], TRUTH)


def test_usual_bags_have_an_even_novelty(model):
    found = model.novelty(NEW)
    assert np.mean(found >= 0.99) <= 0.03
    np.testing.assert_allclose(np.quantile(found, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).novelty(NEW), found)


@pytest.mark.parametrize("change", [lambda x: x * 2.54, lambda x: x / 1000, lambda x: x + 32, np.negative])
def test_a_column_in_other_units_is_noticed_and_named(model, change):
    changed = [bag.assign(noise=change(bag["noise"])) for bag in NEW]
    assert model.novelty(changed).min() >= 0.99
    assert set(model._model.novelties(Bags.of(changed))[1]) == {1}


def test_bags_of_zeros_are_unusual_even_where_zeros_are_not():
    random = np.random.default_rng(0)
    for width in (20, 3000):  # dense, and sparse
        bags = [sparse.random_array((3, width), density=6 / width, random_state=random) for _ in range(120)]
        model = local.BagClassifier(views="pooled", scaling="none").fit(bags[:100], [0, 1] * 50)
        assert model.novelty([np.zeros((3, width))]) == [1]
        assert np.median(model.novelty(bags[100:])) < 0.8


@pytest.mark.parametrize("size", [3, 1500])
def test_outlines_leave_out_nulls(size):
    bags = np.random.default_rng(0).normal(size=(2, size, 2))
    bags[0, 0, 0] = bags[1, :, 1] = np.nan
    found = outlines(Bags(bags.reshape(-1, 2), np.arange(3) * size))
    masked = np.ma.masked_invalid(bags)
    np.testing.assert_allclose(
        found[:, [0, 1, 3, 4]], np.ma.hstack([masked.mean(1), (masked**2).mean(1) ** 0.5]).filled(0)
    )


def test_a_model_from_before_novelty_says_so():
    model = local.load_model(Path(__file__).parents[1] / "fixtures/format-2/MIMLGlocalModel")
    with pytest.raises(InputError, match="older than novelty"):
        model.novelty([np.ones((2, model._model.form.input_width))])
