"""Each instruction set that this processor has, and the numpy twin, against LightGBM.

tests/distances/test_build.py runs this file again under the sanitisers.
"""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from functools import cache

import lightgbm
import numpy as np
import pytest

from spark_miml.core.distances import library
from spark_miml.core.forest import Forest, Forests, trees, twin
from spark_miml.core.state import from_state, to_state
from spark_miml.errors import InputError
from tests.distances.test_kernel import compiled_kernels

PARAMS = {"min_data_in_leaf": 1, "min_data_per_group": 1, "cat_smooth": 1, "num_threads": 1, "verbosity": -1}
TINY, HUGE = np.float32(1e-35), np.finfo(np.float32).max
ODD_VALUES = [np.nan, 0, 1e-45, 1e-36, TINY, 0.5, 1, 31, 32, 9999, 10_016, 2**31, 2**32, HUGE, np.inf]


@pytest.fixture(params=[*compiled_kernels(), None], ids=lambda k: k.name if k else "numpy")
def kernel(request, monkeypatch):
    monkeypatch.setattr(library, "load_kernel", lambda: request.param)


@cache
def training_rows():
    """Two categories; numbers with nulls, with zeros and with infinities; and a column that tells nothing."""
    random = np.random.default_rng(0)
    x = random.standard_normal((2000, 7), np.float32)
    x[:, 0], x[:, 1] = random.integers(0, 4, len(x)), random.choice(np.arange(99, 10_000, 99), len(x))
    x[:, 2], x[:, 4] = 1, x[:, 4].round()
    for column, value in [(0, np.nan), (3, np.nan), (5, np.inf), (5, -np.inf), (5, np.nan), (6, 0)]:
        x[random.random(len(x)) < 0.15, column] = value
    return x, np.sin(2 * np.nan_to_num(x, nan=0.5, posinf=2, neginf=-7)).sum(axis=1)


@cache
def trained(rounds=12, **params):
    data = lightgbm.Dataset(*training_rows(), categorical_feature=[0, 1])
    return lightgbm.train(PARAMS | params, data, rounds).model_to_string()


def awkward_rows(text, count=1500):
    """Training rows, in which some values are odd ones, or lie at a threshold or just beside one."""
    random, x = np.random.default_rng(1), training_rows()[0][:count].copy()
    lines = [line.partition("=")[2] for line in text.splitlines() if line.startswith("threshold=")]
    limits = np.array(" ".join(lines).split() or [0], float).clip(-HUGE, HUGE).astype(np.float32)
    for values in (limits, np.float32(ODD_VALUES), -np.float32(ODD_VALUES)):
        with np.errstate(over="ignore"):
            beside = [np.nextafter(values, np.float32(side)) for side in ("-inf", "inf")]
        changed = random.random(x.shape) < 0.15
        x[changed] = random.choice(np.concatenate([values, *beside]), changed.sum())
    return x


def by_lightgbm(text, x):
    return lightgbm.Booster(model_str=text).predict(x, raw_score=True, num_threads=1)


def text_of_stump(threshold, decision):
    """A tree of one split, with the given `decision_type`, in place of a trained one."""
    lines = {"threshold": threshold, "decision_type": decision, "split_feature": 3, "num_cat": 0}
    left_out = ("tree_sizes", "cat_boundaries", "cat_threshold")
    pairs = (line.partition("=") for line in trained(1, num_leaves=2).splitlines())
    return "\n".join(
        f"{key}{sign}{lines.get(key, value)}" for key, sign, value in pairs if key not in left_out
    )


@pytest.mark.parametrize(
    "params",
    [
        *({"num_leaves": count} for count in (2, 8, 31, 32, 62, 63, 700)),
        {"zero_as_missing": True},
        {"use_missing": False},
        {"extra_trees": True, "max_cat_to_onehot": 256, "rounds": 40},
        {"min_gain_to_split": 1e9},
    ],
    ids=str,
)
def test_scores_equal_lightgbms(kernel, params):
    text = trained(**params)
    x = awkward_rows(text)
    np.testing.assert_array_equal(Forest.parse(text)(x), by_lightgbm(text, x))


def test_the_trained_trees_have_every_kind_of_split_and_size():
    forest = Forest.parse(trained(num_leaves=700))
    assert len(forest.leaves) == 700 * len(forest.roots)
    assert forest.categories.max() > 9900
    assert {0, 1, 2} <= set(forest.category_counts)
    assert set(forest.nulls_left[forest.features == 3]) == {False, True}
    assert Forest.parse(trained(zero_as_missing=True)).zeros_are_null.any()
    assert Forest.parse(trained(min_gain_to_split=1e9)).roots.tolist() == [-1]


@pytest.mark.parametrize("decision", [0, 2, 4, 6, 8, 10])  # each missing type, with each default direction
def test_values_at_and_beside_a_threshold(kernel, decision):
    for size in (0.0, 1e-50, 1e-35, float(TINY), 0.1, 0.5, float(HUGE), 1e300, np.inf):
        for threshold in (size, -size):
            text = text_of_stump(threshold, decision)
            x = awkward_rows(text, 800)
            np.testing.assert_array_equal(Forest.parse(text)(x), by_lightgbm(text, x), err_msg=str(threshold))


@pytest.mark.parametrize("side", [0, 1])
def test_a_tree_that_is_one_long_branch(kernel, side):
    """Leaf i is reached by the value i."""
    splits = np.arange(99)
    deeper = np.append(splits[1:], ~99 if side else ~0)
    forest = Forest(
        roots=np.array([0]),
        children=np.column_stack([~splits, deeper] if side else [deeper, ~(99 - splits)]),
        features=np.zeros(99, int),
        thresholds=np.float32(splits if side else 98 - splits),
        nulls_left=np.zeros(99, bool),
        zeros_are_null=np.zeros(99, bool),
        category_counts=np.zeros(99, int),
        categories=np.zeros(0, int),
        leaves=np.arange(100.0) + 1,
    )
    assert forest(np.arange(100)[:, None]).tolist() == list(range(1, 101))


def test_a_score_depends_on_its_row_alone(kernel, monkeypatch):
    forest, x = Forest.parse(trained()), awkward_rows(trained(), 200)
    expected = by_lightgbm(trained(), x)
    for count in (0, 1, 7, 63, 64, 65, 129):
        np.testing.assert_array_equal(forest(x[:count].copy()), expected[:count])
    np.testing.assert_array_equal(forest(np.asfortranarray(x)[::-2]), expected[::-2])
    np.testing.assert_array_equal(forest(np.hstack([x, x])), expected)
    monkeypatch.setattr(twin, "_ROWS", 50)
    monkeypatch.setattr(trees, "_CALL_COST", 70 * forest.cost)
    np.testing.assert_array_equal(forest(x), expected)


def test_joined_forests_give_the_weighted_sum(kernel):
    texts = [trained(num_leaves=63), trained(min_gain_to_split=1e9), trained(zero_as_missing=True)]
    x, weights = awkward_rows(texts[0]), [0.5, -2, 1 / 3]
    expected = sum(weight * by_lightgbm(text, x) for text, weight in zip(texts, weights, strict=True))
    joined = Forest.join([Forest.parse(text) for text in texts], weights)
    np.testing.assert_allclose(joined(x), expected, rtol=0, atol=1e-12)
    assert Forest.join([], [])(x[:3]).tolist() == [0, 0, 0]


def test_several_forests_give_a_column_each(kernel):
    texts, nothing = [trained(num_leaves=63), trained(num_leaves=8)], Forest.join([], [])
    x = awkward_rows(texts[0])
    first, second = (by_lightgbm(text, x) for text in texts)
    forests = Forests([nothing, Forest.parse(texts[0]), nothing, Forest.parse(texts[1]), nothing])
    np.testing.assert_array_equal(forests(x).T, [0 * first, first, 0 * first, second, 0 * first])
    assert Forests([])(x).shape == (len(x), 0)


def test_wide_rows_are_read_only_where_they_are_used(kernel):
    narrow, x = Forest.parse(trained()), awkward_rows(trained(), 100)
    forests = Forests([replace(narrow, features=200 * narrow.features + shift) for shift in (0, 299)])
    wide = np.full((len(x), 1500), np.nan, np.float32)
    wide[:, :1400:200], wide[:, 299::200] = x, x[::-1]
    expected = by_lightgbm(trained(), x)
    np.testing.assert_array_equal(forests(wide).T, [expected, expected[::-1]])
    assert narrow.used_features.tolist() == [0, 1, 3, 4, 5, 6]
    assert set(forests.used_features) == {200 * j + shift for j in narrow.used_features for shift in (0, 299)}


def test_threads_share_a_forest(kernel):
    forest, x = Forest.parse(trained()), awkward_rows(trained())
    with ThreadPoolExecutor(4) as pool:
        found = np.concatenate(list(pool.map(forest, np.array_split(x, 12))))
    np.testing.assert_array_equal(found, by_lightgbm(trained(), x))


def test_copies_score_the_same_and_hold_no_layout():
    forest, x = Forest.parse(trained()), awkward_rows(trained(), 100)
    for scorer in (forest, Forests([forest, forest])):
        before, expected = pickle.dumps(scorer), scorer(x)
        assert pickle.dumps(scorer) == before
        np.testing.assert_array_equal(pickle.loads(before)(x), expected)
    np.testing.assert_array_equal(from_state(to_state(forest))(x), forest(x))


def test_the_saved_fields():
    for forest in (Forest.parse(trained()), Forest.join([Forest.parse(trained())], [2]), Forest.join([], [])):
        assert {each.name: getattr(forest, each.name).dtype.name for each in fields(forest)} == {
            **dict.fromkeys(["roots", "children", "features", "category_counts", "categories"], "int32"),
            **dict.fromkeys(["nulls_left", "zeros_are_null"], "bool"),
            "thresholds": "float32",
            "leaves": "float64",
        }


def test_cost_grows_with_the_trees_and_features_are_paid_for_once():
    small, large = (Forest.parse(trained(num_leaves=count)) for count in (8, 31))
    assert (
        0
        == Forest.join([], []).cost
        < small.cost
        < large.cost
        < Forests([large, large]).cost
        < 2 * large.cost
    )


def test_scoring_needs_no_lightgbm():
    program = (
        "import sys; sys.modules['lightgbm'] = None; from spark_miml.core.forest import Forest; "
        "print(Forest.parse(sys.stdin.read())([[1] * 7])[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], input=trained(), text=True)
    assert float(printed) == by_lightgbm(trained(), np.ones((1, 7)))[0]


def test_what_cannot_be_scored_is_refused():
    forest, x = Forest.parse(trained()), training_rows()[0]
    for rows in (x[:, :6], x[0]):
        with pytest.raises(ValueError, match="at least 7 features"):
            forest(rows)
    classes = lightgbm.train(
        PARAMS | {"objective": "multiclass", "num_class": 2}, lightgbm.Dataset(x, x[:, 6] > 0), 1
    )
    for text, cause in [
        (trained()[:2000], "not a whole"),
        (trained(1, linear_tree=True), "linear_tree"),
        (classes.model_to_string(), "several scores"),
    ]:
        with pytest.raises(InputError, match=cause):
            Forest.parse(text)
    with pytest.raises(InputError, match="damaged"):
        replace(forest, children=np.zeros_like(forest.children))
