"""Each view against its formula, the mix, and what holds for all of them."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from spark_miml import InputError
from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Limits, Workers
from spark_miml.core.data.sampling import Sample, thinned
from spark_miml.core.data.survey import take_survey
from spark_miml.core.heads.measures import Mean, MeanKernel
from spark_miml.core.heads.view import Distances
from spark_miml.core.numerics.lbfgs import Search, minimise
from spark_miml.core.outputs.calibration import alignment
from spark_miml.core.outputs.mixing import Mixer
from spark_miml.core.state import from_state, to_state
from spark_miml.core.validation.folds import Folds
from spark_miml.core.views.instance_features import KernelFeatures
from spark_miml.core.views.pooled import statistics
from spark_miml.core.views.prototypes import ProfileDistances
from spark_miml.core.views.suspects import loss_sums, working_set
from spark_miml.core.views.table import VIEWS
from spark_miml.local import BagClassifier, MIMLGlocalClassifier
from tests.samples import dataset, in_blocks, labelled_bags, regression_rows, sample_of, train

BAGS, TRUTH = labelled_bags(140)
Y = 2 * TRUTH[:80] - 1
BAGS, NEW = BAGS[:80], Bags.of(BAGS[80:])
every_view = pytest.mark.parametrize(
    "view", [name for name in VIEWS if name != "categories"]
)  # that needs texts


def test_measures_follow_their_formulas():
    points = np.random.default_rng(0).normal(size=(7, 4))
    for bags in (BAGS, [np.random.default_rng(1).normal(size=(700, 4)), BAGS[0]]):
        packed = Bags.of(bags)
        pooled = [
            np.concatenate([each(bag, axis=0) for each in (np.mean, np.min, np.max, np.std)]) for bag in bags
        ]
        np.testing.assert_allclose(statistics(packed), pooled, atol=1e-6)
        np.testing.assert_allclose(Mean(4)(packed), np.array(pooled)[:, :4])
        kernel = [np.exp(-0.3 * cdist(bag, points, "sqeuclidean")).mean(axis=0) for bag in bags]
        np.testing.assert_allclose(MeanKernel(singletons(points), 0.3)(packed), kernel, atol=1e-6)


def test_profile_distances_follow_their_formula_also_far_from_all_prototypes():
    points = np.random.default_rng(0).normal(size=(7, 4))
    bags = [*BAGS[:9], BAGS[0] + 1000]
    closeness = softmax([-0.3 * cdist(bag, points, "sqeuclidean").min(axis=0) for bag in bags], axis=1)
    expected = normalize(closeness)
    measure = ProfileDistances(Distances(singletons(points), "min"), 0.3, expected[:4])
    np.testing.assert_allclose(
        measure(Bags.of(bags)), cdist(expected, expected[:4], "sqeuclidean"), atol=1e-5
    )
    # The bag holds the first prototype, which must then count for nothing.
    bag = np.vstack([BAGS[0], points[0]])
    closeness = np.exp(-0.3 * cdist(bag, points, "sqeuclidean").min(axis=0)) * (np.arange(7) > 0)
    np.testing.assert_allclose(
        measure(Bags.of([bag])), cdist(normalize([closeness]), expected[:4], "sqeuclidean"), atol=1e-5
    )


def test_lbfgs_solves_each_column_on_its_own():
    x, y = regression_rows(100, 6, 3)

    def objective(w):
        margins = y * (x @ w)
        return np.logaddexp(0, -margins).sum(axis=0) + (w**2).sum(axis=0), 2 * w - x.T @ (
            y / (1 + np.exp(margins))
        )

    expected = minimize(lambda w: objective(w.reshape(6, 3))[0].sum(), np.zeros(18), tol=1e-10).x.reshape(
        6, 3
    )
    np.testing.assert_allclose(
        minimise(objective, Search(np.zeros((6, 3))), 40, 0).point, expected, atol=1e-5
    )


def documents(count, seed, width=3000):
    """Bags of sparse sentences. Label j applies when some sentence has the word j."""
    random, bags = np.random.default_rng(seed), []
    y = random.random((count, 3)) < 0.4
    for labels in y:
        words = np.zeros((5, 3000))
        words[np.arange(5)[:, None], random.integers(3, 3000, (5, 6))] = 1
        words[np.flatnonzero(labels), np.flatnonzero(labels)] = 2
        bag = sparse.csr_array(words)
        bags.append(
            sparse.csr_array((bag.data, bag.indices.astype(int) * (width // 3000), bag.indptr), (5, width))
        )
    return bags, 2 * y - 1


def test_the_loss_on_a_working_set_is_that_of_whole_bags_or_a_little_below():
    random, data = np.random.default_rng(0), dataset(BAGS, Y * (np.arange(len(Y)) % 4 > 0)[:, None])
    block = data.fold(lambda block: block, lambda a, b: Block.concat([a, b]))
    folds, labels = Folds.of(Sample.of(block), 0), np.arange(Y.shape[1])
    point = random.normal(size=(block.x.width + 1, len(labels)))

    def naive(point):
        logits = np.array([logsumexp(bag @ point[:-1] + point[-1], axis=0) for bag in block.x.to_list()])
        return np.sum(np.logaddexp(0, -block.y * logits) * (block.y != 0), axis=0), logits

    loss, gradient = loss_sums(point, labels, folds, working_set(point[:-1], 1000, block))
    np.testing.assert_allclose(loss, naive(point)[0], rtol=1e-5)
    step = 1e-5 * random.normal(size=point.shape)
    change = (naive(point + step)[0] - naive(point - step)[0]) / 2
    np.testing.assert_allclose((gradient * step).sum(axis=0), change, rtol=1e-3)

    large = Bags.of(list(random.normal(size=(len(block), 60, block.x.width))))
    block = block.with_x(large)
    working = working_set(point[:-1], 10, block).x
    logits = np.array(
        [logsumexp(bag[:, :-1] @ point[:-1] + bag[:, -1:], axis=0) for bag in working.to_list()]
    )
    gaps = naive(point)[1] - point[-1] - logits
    assert working.sizes.max() <= 5 * len(labels) + 1
    assert gaps.min() > -1e-9
    assert np.median(gaps) < 0.2


@every_view
def test_a_view_learns_alone_ignores_the_order_of_rows_and_survives_saving(view):
    y = Y * (np.random.default_rng(0).random(Y.shape) < 0.8)
    scaling = {} if VIEWS[view].reads_raw else {"scaling": "standard"}
    models = [train("glocal", in_blocks(dataset(BAGS, y), n, n), views=view, **scaling) for n in (1, 5)]
    scores = models[0].scores(NEW)
    assert models[0].summary.viewWeights == {view: 1}
    assert roc_auc_score(TRUTH[80:], scores) > 0.85
    np.testing.assert_allclose(models[1].scores(NEW), scores, atol=1e-6)
    np.testing.assert_array_equal(from_state(to_state(models[0])).scores(NEW), scores)


@pytest.mark.parametrize("view", ["similarities", "pooled"])
def test_the_iterative_solver_gives_the_same_head(view):
    gram, iterative = (
        train("glocal", dataset(BAGS, Y), views=view, scaling="none", solver=each, tol=1e-9, max_iter=500)
        for each in ("gram", "iterative")
    )
    np.testing.assert_allclose(iterative.scores(NEW), gram.scores(NEW), atol=1e-5)


@pytest.mark.parametrize("view", ["distances", "similarities", "prototypes", "pooled", "instances"])
@pytest.mark.parametrize("text", [False, True])
def test_older_models_key_instance_is_the_one_that_scores_highest_alone(view, text):
    bags, y = documents(60, 0) if text else (BAGS, Y)
    quick = {} if view == "instances" else {"max_iter": 3, "tol": 1}
    model = train("glocal", dataset(bags[:50], y[:50]), views=view, scaling="unit", **quick)
    new = [*bags[50:], bags[0][[0, 0, 0]]]
    scores = model.scores(Bags.of(new))
    positions, drops = replace(model, instance_scorer=None).key_instances(
        Bags.of(new), scores, scores < np.inf
    )
    for i, bag in enumerate(new):
        others = [bag[np.delete(np.arange(bag.shape[0]), k)] for k in range(bag.shape[0])]
        without = model.scores(Bags.of(others)) if len(others) > 1 else y[:50].mean(axis=0, keepdims=True)
        alone = model.scores(singletons(bag))
        np.testing.assert_allclose(alone[positions[i], np.arange(y.shape[1])], alone.max(axis=0), atol=1e-4)
        np.testing.assert_allclose(
            drops[i], scores[i] - without[positions[i], np.arange(y.shape[1])], atol=1e-4
        )


def test_the_mix_is_a_non_negative_logistic_regression_and_drops_what_adds_nothing():
    x, y = regression_rows(400, 6, 3)
    sample = sample_of(x, y)
    random = np.random.default_rng(0)
    noisy = {name: sample.targets + random.normal(0, size, y.shape) for name, size in (("a", 1), ("b", 1.5))}
    views = noisy | {"wrong": -sample.targets + random.normal(0, 2, y.shape)}
    columns = np.column_stack([each.ravel() for each in noisy.values()])
    expected = LogisticRegression(C=1e6, tol=1e-8).fit(columns, sample.targets.ravel()).coef_[0]
    np.testing.assert_allclose(
        list(Mixer(views, sample, Folds.of(sample, 0)).weights().values()),
        [*expected / expected.sum(), 0],
        atol=1e-3,
    )
    mixer = Mixer(views | {"copy": noisy["a"]}, sample, Folds.of(sample, 0))
    assert mixer.worth_keeping(["copy", "wrong", "b", "a"]) == ["a", "b"]
    assert mixer.worth_keeping(["a", "wrong", "b", "copy"]) == ["b", "copy"]


def test_a_weak_view_is_kept_once_there_are_enough_bags_to_show_its_worth():
    def share_kept(count):
        sample, kept = sample_of(*regression_rows(count, 6, 3)), []
        for random in map(np.random.default_rng, range(8)):
            views = {name: random.normal(sample.targets, size) for name, size in (("a", 1), ("b", 10))}
            kept += Mixer(views, sample, Folds.of(sample, 0)).worth_keeping(["b", "a"])
        return kept.count("b") / kept.count("a")

    assert share_kept(40) < 0.3
    assert share_kept(4000) == 1


def needles(count, side):
    images, digits = (each[side::2] for each in load_digits(return_X_y=True))
    random = np.random.default_rng(side)
    y = random.random((count, 2)) < 0.5
    picks = random.choice(np.flatnonzero(digits >= 5), (count, 20))
    for digit in range(2):  # instance 0 or 1 shows that digit
        picks[y[:, digit], digit] = random.choice(np.flatnonzero(digits == digit), y[:, digit].sum())
    return list(images[picks].astype(np.float32)), y


def test_auto_finds_the_one_instance_that_causes_a_label(monkeypatch):
    """The sample is made too small for the bags, so the passes over all of them are needed too."""
    monkeypatch.setattr("spark_miml.core.flow.preparation.SAMPLED_BAGS", 200)
    (bags, y), (new, truth) = needles(300, 0), needles(100, 1)
    model = train("glocal", dataset(bags, 2 * y - 1), scaling="none")
    weights = model.summary.viewWeights
    assert list(weights) == list(VIEWS)
    assert max(weights, key=weights.get) == "instances"
    assert set(model.scorer.heads) == {name for name in weights if weights[name]} != set(VIEWS)
    assert roc_auc_score(truth, model.scores(Bags.of(new))) > 0.98
    tops = model.instance_scores(Bags.of(new)).reshape(100, 20, 2).argmax(axis=1)
    assert np.mean((tops == [0, 1])[truth]) > 0.95


def test_samples_take_part_of_each_large_bag_and_not_fewer_bags(monkeypatch):
    for module in ("data.form", "medoids.search"):
        monkeypatch.setattr(f"spark_miml.core.{module}.SAMPLE_BYTES", 2**19)
    (bags, y), (new, truth) = needles(120, 0), needles(100, 1)
    with pytest.warns(UserWarning, match="limit numMedoids to .* and medoidSize to 16 instances"):
        model = train("glocal", dataset(bags, 2 * y - 1), views="distances,instances", scaling="none")
    assert model.summary.numMedoids >= 50
    assert roc_auc_score(truth, model.scores(Bags.of(new))) > 0.98


def test_thinning_is_a_fair_draw_that_ignores_order():
    random = np.random.default_rng(0)
    bags = [np.vstack([np.zeros((60, 2)), random.normal(size=(40, 2))]) for _ in range(200)] + [np.eye(2)]
    thin = thinned(Bags.of(bags), 10)
    np.testing.assert_array_equal(
        thinned(Bags.of([random.permutation(bag) for bag in bags[:-1]]), 10).instances, thin.instances[:-2]
    )
    blanks = [np.sum(~bag.any(axis=1)) for bag in thin.to_list()[:-1]]
    assert np.mean(blanks) == pytest.approx(6, abs=0.3)
    assert np.std(blanks) == pytest.approx(1.48, abs=0.3)  # the hypergeometric distribution's
    np.testing.assert_array_equal(thin.to_list()[-1], np.eye(2))


def test_sparse_dense_and_hashed_forms_of_the_same_bags_give_one_model():
    def scores(form, width=3000):
        (bags, y), new = documents(70, 0, width), documents(40, 1, width)[0]
        model = train("glocal", dataset(list(map(form, bags)), y), tol=1e-3)
        assert model.form.sparse
        assert set(model.summary.scalingScores) == {"none", "unit", "tfidf"}
        return model.scores(Bags.of(map(form, new)))

    found = scores(sparse.csr_array)
    assert roc_auc_score(documents(40, 1)[1], found) > 0.99
    np.testing.assert_allclose(scores(lambda bag: bag.toarray()), found, atol=1e-6)
    # No array as wide as this could exist. Other positions hash otherwise, so samples and folds differ.
    assert np.abs(scores(sparse.csr_array, 2**40) - found).mean() < 0.05


def test_features_that_are_always_0_change_nothing():
    def padded(bags):
        return [sparse.hstack([sparse.csr_array(bag), sparse.csr_array((len(bag), 2**18))]) for bag in bags]

    plain, wide = (
        train("glocal", dataset(each, Y), views="distances,pooled") for each in (BAGS, padded(BAGS))
    )
    np.testing.assert_allclose(wide.scores(Bags.of(padded(NEW.to_list()))), plain.scores(NEW), atol=1e-6)


def test_auto_goes_on_without_a_view_that_does_not_fit_and_says_so():
    data = replace(dataset(BAGS, Y), workers=Workers(Limits(result=150_000)))
    with pytest.warns(UserWarning, match="The prototypes view was not tried; name it in views"):
        assert train("glocal", data, scaling="none", solver="gram").summary.viewWeights["prototypes"] == 0
    with pytest.raises(InputError, match="maxResultSize"):
        train("glocal", data, views="prototypes", scaling="none", solver="gram")


def test_threads_and_a_full_cache_change_nothing():
    y = Y * (np.random.default_rng(0).random(Y.shape) < 0.8)
    data, settings = in_blocks(dataset(BAGS, y), 5), {"views": "distances", "scaling": "none"}
    expected = train("glocal", data, **settings).scores(NEW)
    found = train("glocal", replace(data, workers=Workers(threads=2)), **settings).scores(
        NEW, Workers(threads=2)
    )
    np.testing.assert_allclose(found, expected, atol=1e-8)
    calls = []
    counted = replace(data, workers=Workers(Limits(driver=3))).map(lambda block: calls.append(1) or block)
    with counted.cached() as cached:
        assert [cached.fold(len, int.__add__) for _ in range(2)] == [80, 80]
    assert len(calls) == 1 + 2 * 4  # one block is kept, and the others are computed in each pass


def test_the_number_of_blas_threads_does_not_change_the_instances_view():
    (bags, y), scores = labelled_bags(300), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            scores.append(MIMLGlocalClassifier(views="instances").fit(bags, y).decision_function(bags))
    np.testing.assert_allclose(*scores, rtol=0, atol=1e-9)


def test_scores_are_aligned_only_where_that_ranks_labels_better():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 2, (1000, 6))
    y = np.where(random.logistic(size=logits.shape) < logits, 1, -1)
    sample, counts = sample_of(logits, y), take_survey(dataset(logits, y)).counts
    factors, shifts = alignment(sample.x, sample, counts, Folds.of(sample, 0))
    assert (factors == 1).all()
    assert (shifts == 0).all()
    shrunk = sample.x * [1, 1, 1, 1, 0.2, 0.2] + [0, 0, 0, 0, 0, -2]
    factors, shifts = alignment(shrunk, sample, counts, Folds.of(sample, 0))
    assert np.abs(shrunk * factors + shifts - sample.x).mean() < 0.3


def test_the_manuals_recipe_for_a_new_view_works(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    recipe = {}
    exec(page.split("```python")[1].split("```")[0], recipe)
    monkeypatch.setitem(VIEWS, "squares", recipe["SQUARES"])
    random = np.random.default_rng(0)
    y = np.arange(200) % 2
    bags = [random.normal(0, 1 + label, (8, 3)) for label in y]  # the classes differ in spread alone
    model = BagClassifier(views="squares").fit(bags[:100], y[:100])
    assert model.summary_.viewWeights == {"squares": 1}
    assert pickle.loads(pickle.dumps(model)).score(bags[100:], y[100:]) > 0.9
    assert np.abs(bags[101][model.explain(bags[101:102])[0][0, 1]]).max() > 2


def test_kernel_features_and_their_gradient_agree_with_the_formulas():
    random = np.random.default_rng(0)
    x = random.normal(100, 1, (60, 4)).astype(np.float32)
    features, (block,) = KernelFeatures.of(singletons(x[:20])), dataset(x).source
    (values,) = features.kernel_values(iter([block]))
    expected = rbf_kernel(block.x.instances.astype(float), x[:20].astype(float), features.kernel.gamma)
    np.testing.assert_allclose(values.x.instances, expected, atol=1e-5)
    point, direction = random.normal(size=(2, 21, 3))
    assert np.vdot(direction, features.coefficients(point)) == pytest.approx(
        np.vdot(features.gradient(direction), point)
    )
