"""D-MIMLSVM and ML-LOC against naive solvers of their objectives."""

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.optimize import LinearConstraint, minimize
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from benchmarks.synthetic import BagGenerator
from spark_miml import InputError
from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.learners.mlloc import _first_codes
from spark_miml.core.learners.table import LEARNERS
from spark_miml.core.params import Settings
from spark_miml.ml.methods import METHODS, stage_of
from tests.samples import bag_frame, dataset, train, vectors


def small_problem(count, labels):
    """With unknown entries and uneven weights."""
    bags, y = BagGenerator(sizes=(1, 3), width=3, concepts=3, labels=labels, known=0.85, seed=1).take(count)
    y, bags = y[y.any(axis=1)], bags[np.flatnonzero(y.any(axis=1))]
    return bags, y, np.random.default_rng(0).uniform(0.5, 2, len(y))


@pytest.mark.parametrize(("gap", "mean_reg"), [(0.0, 1.0), (0.5, 0.2)])
def test_dmimlsvm_reaches_the_objective_of_exact_quadratic_programs(gap, mean_reg):
    bags, y, weights = small_problem(12, 2)
    cost, gamma, costs = 2.0, 0.3, 2.0 * weights[:, None] * (y != 0)
    x = sqrtm(rbf_kernel(bags.instances, gamma=gamma)).real  # exact features, with a row for each instance
    parts = Bags(x, bags.offsets).to_list()
    phi = normalize([part.sum(axis=0) for part in parts])

    def penalty(w):
        mean = w.mean(axis=1, keepdims=True)
        return (np.sum((w - mean) ** 2) + mean_reg * 2 * np.sum(mean**2)) / 2

    def objective(w, scores, of_instances):
        largest = np.maximum.reduceat(of_instances, bags.offsets[:-1])
        return penalty(w) + np.sum(costs * (np.maximum(1 - y * scores, 0) + gap * np.abs(scores - largest)))

    def unpacked(v):
        """w, b, the hinge losses and the gaps."""
        return v[: 2 * len(x)].reshape(-1, 2), v[2 * len(x) :][:2], *v[-2 * y.size :].reshape(2, *y.shape)

    def margins(v, best):
        w, b, hinges, gaps = unpacked(v)
        over = (gaps + phi @ w)[bags.owners] - x @ w
        under = gaps - phi @ w + np.einsum("itk,kt->it", best, w)
        return np.concatenate([y * (phi @ w + b) + hinges - 1, hinges, over, under], axis=None)

    def total(v):
        w, _, hinges, gaps = unpacked(v)
        return penalty(w) + np.sum(costs * (hinges + gap * gaps))

    v = np.zeros(2 * len(x) + 2 + 2 * y.size)
    best = np.array([[part.mean(axis=0)] * 2 for part in parts])
    for _ in range(3):
        at_zero = margins(0 * v, best)
        matrix = np.array([margins(unit, best) - at_zero for unit in np.eye(len(v))]).T
        v = minimize(total, v, method="SLSQP", constraints=LinearConstraint(matrix, -at_zero), tol=1e-7).x
        w, b = unpacked(v)[:2]
        best = np.array([part[(part @ w).argmax(axis=0)] for part in parts])

    model = train(
        "dmimlsvm", dataset(bags, y, weights), scaling="none", gamma=gamma, cost=cost, max_iter=8,
        gap_param=gap, mean_reg_param=mean_reg,
    )  # fmt: skip
    history, scores = model.summary.objectiveHistory, model.scores(bags)
    reached = objective(model.scorer.varying.coefficients, scores, model.scores(singletons(bags.instances)))
    assert history[-1] == pytest.approx(reached, rel=1e-4)
    assert reached == pytest.approx(objective(w, phi @ w + b, x @ w + b), rel=0.003)
    np.testing.assert_allclose(scores, phi @ w + b, atol=0.05)


def test_mlloc_alternates_as_a_naive_solver_does_and_predicts_the_codes():
    (bags, y, weights), gamma, cost, tie = small_problem(60, 3), 0.2, 2.0, 0.1
    model = train(
        "mlloc", dataset(bags, y, weights), scaling="none", gamma=gamma, cost=cost, n_clusters=2,
        code_param=tie, max_iter=3,
    )  # fmt: skip
    new = BagGenerator(sizes=(1, 3), width=3, concepts=3, labels=3, seed=1).take(9, first_chunk=1)[0]
    features, new_features = map(model.scorer.varying.medoids, (bags, new))
    kernel, known = rbf_kernel(features, gamma=gamma), weights[:, None] * (y != 0)
    codes = _first_codes(known * (y > 0), known * (y < 0), Settings(n_clusters=2))
    first, grid, history = codes, np.linspace([0, 1], [1, 0], 2001), []

    def loss(scores, codes, centres):
        """By bag."""
        apart = np.stack([np.sum(known * (y - centre) ** 2, axis=1) for centre in centres], axis=1)
        return cost * np.sum(known * np.maximum(1 - y * scores, 0), axis=1) + tie * np.sum(
            codes * apart, axis=1
        )

    for done in range(3):
        both, alphas, intercepts = kernel + codes @ codes.T, np.zeros(y.shape), np.zeros(3)
        for t, rows in enumerate(map(np.flatnonzero, y.T)):
            svm = SVC(C=cost, kernel="precomputed").fit(both[np.ix_(rows, rows)], y[rows, t], weights[rows])
            alphas[rows[svm.support_], t], intercepts[t] = svm.dual_coef_[0], svm.intercept_[0]
        centres, by_code = codes.T @ (known * y) / (codes.T @ known), codes.T @ alphas
        history.append(
            np.sum(alphas * (both @ alphas)) / 2 + loss(both @ alphas + intercepts, codes, centres).sum()
        )
        if done < 2:
            plain = kernel @ alphas + intercepts
            codes = grid[np.argmin([loss(plain + code @ by_code, code, centres) for code in grid], axis=0)]

    assert np.abs(codes - first).max() > 0.5
    assert history[0] > history[1] > history[2]
    np.testing.assert_allclose(model.summary.objectiveHistory[1:], history, rtol=2e-3)
    mean = np.average(codes, axis=0, weights=weights)
    ridge = KernelRidge(alpha=1 / cost, kernel="rbf", gamma=gamma).fit(features, codes - mean, weights)
    expected = rbf_kernel(new_features, features, gamma) @ alphas + intercepts
    np.testing.assert_allclose(
        model.scores(new), expected + (ridge.predict(new_features) + mean) @ by_code, atol=0.03
    )


@pytest.mark.parametrize("method", ["dmimlsvm", "mlloc"])
def test_too_many_pairs_are_refused(method, monkeypatch):
    monkeypatch.setattr(f"spark_miml.core.learners.{method}.MAX_PAIRS", 50)
    with pytest.raises(InputError, match=r"at most 50 .*pairs.*there are \d+\. MIMLGlocal"):
        train(method, dataset(*small_problem(60, 3)))


def test_a_line_in_the_table_of_learners_makes_a_stage(spark, tmp_path, monkeypatch):
    assert list(METHODS) == [method for method in LEARNERS if method not in ("vectors", "regressor")]
    monkeypatch.setitem(LEARNERS, "mine", LEARNERS["knn"])
    bags, y, _ = small_problem(30, 3)
    df = bag_frame(spark, bags.to_list(), np.where(y == 0, np.nan, y > 0))
    stage = stage_of("mine")
    stage(scaling="none", numCiters=2).fit(df).save(str(tmp_path / "model"))
    found = vectors(stage._model_class().load(str(tmp_path / "model")).transform(df))
    expected = train("knn", dataset(bags, y), scaling="none", n_citers=2).scores(bags)
    np.testing.assert_allclose(found, expected, atol=1e-9)
