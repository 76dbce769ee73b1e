from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import label_ranking_average_precision_score, roc_auc_score

from benchmarks.synthetic import BagGenerator
from spark_miml import InputError
from spark_miml.core.data.bags import singletons
from spark_miml.core.data.dataset import Limits, Workers
from spark_miml.core.distances import Hausdorff
from spark_miml.core.glocal.training import cheaper_solver
from spark_miml.core.outputs.calibration import calibrate
from spark_miml.core.validation.folds import Folds
from spark_miml.core.validation.leave_out import LeaveOut
from tests import samples
from tests.samples import dataset, regression_rows, sample_of


def train(x, y, limits=None, **settings):
    return samples.train("vectors", replace(dataset(x, y), workers=Workers(limits)), **settings)


def scores(model, x):
    return model.scores(singletons(x))


@pytest.mark.parametrize(("width", "known"), [(5, 1), (50, 1), (5, 0.6), (25, 0.6), (50, 0.6)])
def test_leave_out_equals_refitting_without_a_row_and_its_copies(width, known):
    x, y = regression_rows(30, width, 2)
    y = y * (np.random.default_rng(0).random(y.shape) < known)
    x, y = (np.concatenate([each, each[:8]])[np.concatenate([y, y[:8]]).any(axis=1)] for each in (x, y))
    sample = sample_of(x, y)
    errors = LeaveOut(sample, Folds.of(sample, 0)).errors
    ridge, spread, squares = list(errors)[7], x.var(axis=0).sum(), []
    for i, j in zip(*np.nonzero(y), strict=True):
        rest = (y[:, j] != 0) & (x != x[i]).any(axis=1)
        squares.append((Ridge(ridge * spread).fit(x[rest], y[rest, j]).predict(x[[i]])[0] - y[i, j]) ** 2)
    assert errors[ridge] == pytest.approx(np.mean(squares))


@pytest.mark.parametrize(("medoids", "known"), [(8, 1), (30, 1), (8, 0.6), (30, 0.6)])
def test_a_medoid_is_left_out_with_its_feature(medoids, known):
    points, y = regression_rows(30, 4, 2)
    y = y * (np.random.default_rng(0).random(y.shape) < known)
    x = cdist(points, points[:medoids])
    x, y = (np.concatenate([each, each[:4]])[np.concatenate([y, y[:4]]).any(axis=1)] for each in (x, y))
    sample = sample_of(x, y)
    leave_out = LeaveOut(
        sample, Folds.of(sample, 0), sample.keys[sample.x.argmin(axis=0)] * (sample.x.min(axis=0) == 0)
    )
    errors = leave_out.errors
    ridge, squares = list(errors)[4], []
    model = Ridge(ridge * x.var(axis=0).sum())
    for i, j in zip(*np.nonzero(y), strict=True):
        rest, others = (y[:, j] != 0) & (x != x[i]).any(axis=1), x[:, x[i] != 0]
        left_out = model.fit(others[rest], y[rest, j]).predict(others[[i]])[0]
        squares.append((left_out - y[i, j]) ** 2)
        left_out += y[y[:, j] != 0, j].mean() - y[rest, j].mean()  # without the intercept's lean
        row = np.flatnonzero((sample.x == x[i]).all(axis=1))[0]
        assert leave_out.scores(ridge)[row, j] == pytest.approx(left_out)
    assert errors[ridge] == pytest.approx(np.mean(squares))


def test_many_rare_labels_get_a_ridge_that_ranks_them_well():
    bags, y = BagGenerator(concepts=300, labels=300).take(2000)
    x, test = Hausdorff(bags[:600], "average")(bags), np.arange(2000) >= 1000

    def precision(scores):
        return label_ranking_average_precision_score(y[test] > 0, scores)

    weights = np.logspace(-3, 1, 9) * x.var(axis=0).sum()
    best = max(precision(Ridge(each).fit(x[~test], y[~test]).predict(x[test])) for each in weights)
    by_squared_error = precision(RidgeCV(weights).fit(x[~test], y[~test]).predict(x[test]))
    data = replace(dataset(x[~test], y[~test]), medoid_distances=True)
    ours = precision(scores(samples.train("vectors", data, tol=1e-2), x[test]))
    assert ours > best - 0.01 > by_squared_error


def test_the_shared_fit_for_many_patterns_chooses_nearly_the_same_ridge(monkeypatch):
    x, y = regression_rows(400, 100, 12)
    y = y * (np.random.default_rng(0).random(y.shape) < 0.5)
    exact = train(x, y).summary.regParam
    monkeypatch.setattr("spark_miml.core.validation.leave_out._EXACT_WORK", 0)
    assert 1 / 4 < train(x, y).summary.regParam / exact < 4


@pytest.mark.filterwarnings("ignore:GLOCAL stopped at maxIter")
@pytest.mark.parametrize("known", [1, 0.5])
def test_repeated_data_and_unlabelled_rows_change_no_score(known):
    x, y = regression_rows(150)
    y = y * (np.random.default_rng(0).random(y.shape) < known)
    settings = {"reg_param": 0.01, "max_iter": 15, "tol": 0}
    expected = scores(train(x, y, **settings), x)
    repeated = train(np.tile(x, (10, 1)), np.tile(y, (10, 1)), **settings)
    padded = train(
        np.vstack([x, regression_rows(7500, seed=1)[0] + 3]), np.vstack([y, np.zeros((7500, 4))]), **settings
    )
    for other in (repeated, padded):
        np.testing.assert_allclose(scores(other, x), expected, rtol=0, atol=1e-6)


def test_a_very_rare_label_is_learned_as_well_as_by_ridge():
    x, y = regression_rows(200_000, 20)
    signal = x[:, :5].sum(axis=1) + np.random.default_rng(1).normal(size=len(x))
    y[:, 0] = np.where(signal > np.quantile(signal, 0.9995), 1, -1)
    model = train(x[:100_000], y[:100_000])
    ridge = Ridge().fit(x[:100_000], y[:100_000, 0]).predict(x[100_000:])
    found = scores(model, x[100_000:])
    assert roc_auc_score(y[100_000:, 0], found[:, 0]) >= roc_auc_score(y[100_000:, 0], ridge) - 0.01
    assert 0.0002 < model.task.probabilities(found)[:, 0].mean() < 0.001


def test_a_capped_rank_loses_nothing_but_a_chosen_one_is_kept(monkeypatch):
    x, y = regression_rows(400, 30, 20)
    full = train(x, y)
    assert np.linalg.matrix_rank(train(x, y, rank=4).scorer.heads["features"].coefficients) == 4
    monkeypatch.setattr("spark_miml.core.glocal.training.MAX_RANK", 4)
    capped = train(x, y)
    assert (capped.summary.rank, capped.summary.rankCapped, full.summary.rankCapped) == (4, True, False)
    assert np.abs(scores(capped, x) - scores(full, x)).max() < 0.1


def test_constant_labels_score_their_mean():
    x, y = regression_rows()
    y[:, 0], y[:, 2] = 1, -1
    trained = train(x, y)
    found = scores(trained, x)
    assert (found[:, [0, 2]] == [1, -1]).all()
    assert np.abs(trained.task.probabilities(found)[:, [0, 2]] - [1, 0]).max() < 0.01
    np.testing.assert_allclose(found[:, [1, 3]], scores(train(x, y[:, [1, 3]]), x), atol=1e-9)
    with pytest.warns(UserWarning, match="No label varies"):
        assert train(x, y[:, [0, 2]]).summary.stopReason == "constantLabels"


def test_features_that_say_nothing_give_the_label_means():
    y = regression_rows()[1]
    model = train(np.full((200, 3), 0.1), y)
    np.testing.assert_allclose(scores(model, np.ones((1, 3)))[0], y.mean(axis=0), atol=1e-12)


def test_a_large_offset_changes_nothing():
    x, y = regression_rows()
    plain, shifted = (scores(train(each, y, n_groups=1), each) for each in (x, x + 1e6))
    np.testing.assert_allclose(shifted, plain, atol=1e-6)


def test_a_label_with_no_known_negative_is_refused():
    x, y = regression_rows()
    y[y[:, 2] < 0, 2] = 0
    with pytest.raises(InputError, match=r"lack the label 2, so it would be predicted for every row\. Mark"):
        train(x, y)
    with pytest.raises(InputError, match="no training row has a known label"):
        train(x, 0 * y)


def test_stopping_early_warns():
    with pytest.warns(UserWarning, match="maxIter=1 while its objective was still improving"):
        summary = train(*regression_rows(), max_iter=1).summary
    assert (summary.stopReason, summary.totalIterations) == ("maxIter", 1)


def test_the_solver_follows_memory_and_both_agree_beyond_the_sketch(monkeypatch):
    monkeypatch.setattr("spark_miml.core.glocal.sums.SKETCH_RANK", 20)
    x, y = regression_rows(500, 300)
    x = sparse.csr_array(np.maximum(x - 1, 0) * np.geomspace(1, 0.05, 300))
    tight = Limits(result=1_300_000)
    gram, iterative = train(x, y, tol=1e-10, n_groups=4), train(x, y, tight, tol=1e-10, n_groups=4)
    assert (gram.summary.solver, iterative.summary.solver) == ("gram", "iterative")
    np.testing.assert_allclose(scores(iterative, x), scores(gram, x), atol=1e-3)
    with pytest.raises(InputError, match=r"spark\.driver\.maxResultSize.* Set solver to 'iterative'"):
        train(x, y, tight, solver="gram", n_groups=4)


@pytest.mark.parametrize(
    ("rows", "width", "values", "rank", "solver"),
    [
        (100, 20, 20, 3, "gram"),
        (1500, 1500, 1500, 5, "gram"),
        (10**6, 2000, 2000, 320, "gram"),
        (10**6, 4096, 4096, 10, "gram"),  # the features would fill 33 GB
        (5000, 4000, 100, 10, "iterative"),
        (5000, 8000, 8000, 10, "iterative"),
        (10**7, 50_000, 100, 10, "iterative"),
    ],
)
def test_covariances_are_stored_unless_they_are_large_beside_the_data(rows, width, values, rank, solver):
    assert cheaper_solver(rows, width, values, 3, rank) == solver


def test_an_unknown_entry_is_held_out_as_it_is():
    x, y = regression_rows(200, 6, 12)
    y = y * (np.random.default_rng(0).random(y.shape) < 0.3)
    with mock.patch("spark_miml.core.objectives.labels.calibrate", wraps=calibrate) as spy:
        model = train(x, y)
    held_out, sample, *_ = spy.call_args.args
    fitted = scores(model, sample_of(x[y.any(axis=1)], y[y.any(axis=1)]).x)
    np.testing.assert_allclose(held_out[sample.known == 0], fitted[sample.known == 0], atol=1e-9)
    assert np.all(held_out[sample.known > 0] != fitted[sample.known > 0])
