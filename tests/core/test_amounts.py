"""Numeric targets, on the flow that labels use."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.metrics import mean_absolute_error, mean_tweedie_deviance, r2_score, root_mean_squared_error

from spark_miml import InputError
from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.numerics.losses import LOG_LOSS, SQUARED_ERROR, Tweedie
from spark_miml.core.validation.figures import errors_of_amounts
from spark_miml.core.validation.folds import Folds
from tests.samples import in_blocks, regression_rows, sample_of, train


def bags_and_targets(count, seed):
    """A sum that is never negative, and a mean far from 0."""
    random = np.random.default_rng(seed)
    bags = [random.normal(size=(size, 3)) for size in random.integers(1, 12, count)]
    return bags, np.array([[np.sum(bag[:, 0] ** 2), 1e6 + bag[:, 1].mean()] for bag in bags])


def fit(bags, y, blocks=1, **settings):
    return train(
        "regressor", in_blocks(Dataset.of(Bags.of(bags), y, list("ab")[: y.shape[1]]), blocks), **settings
    )


def predict(model, bags):
    return model.predictions(model.scores(Bags.of(bags)))


def test_a_sum_and_a_mean_are_learned_together_with_unknown_values():
    (bags, y), (new, truth) = bags_and_targets(200, 0), bags_and_targets(2000, 1)
    y[np.random.default_rng(0).random(y.shape) < 0.2] = np.nan
    model = fit(bags, y, views="sums,pooled", scaling="none")
    found = predict(model, new)
    assert r2_score(truth, found, multioutput="raw_values").min() > 0.7
    assert found[:, 0].min() >= 0
    assert model.summary.heldOutMetrics["r2"] == pytest.approx(r2_score(truth, found), abs=0.08)
    np.testing.assert_allclose(
        predict(fit(bags, y, 4, views="sums,pooled", scaling="none"), new), found, atol=1e-4
    )


def test_noise_gets_its_mean_and_no_claim():
    bags, y = bags_and_targets(150, 0)[0], np.random.default_rng(1).normal(5, 1, (150, 1))
    model = fit(bags, y)
    assert model.summary.heldOutIntervals["r2"][0] < 0
    assert np.abs(predict(model, bags_and_targets(50, 1)[0]) - 5).mean() < 0.25


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, np.inf, 2], "'a' has an infinite value"),
        ([2, 2, np.nan], "'a' is 2 in every"),
        ([np.nan] * 3, "known target"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(y, message):
    with pytest.raises(InputError, match=message):
        fit(bags_and_targets(3, 0)[0], np.array(y, float)[:, None])


@pytest.mark.parametrize("loss", [LOG_LOSS, SQUARED_ERROR, Tweedie(2.0)])
def test_a_loss_has_its_derivatives_and_is_least_at_its_link(loss):
    margins, targets = np.array([-1.0, 0.3, 2.0]), np.array([0.8, -0.4, 0.1])
    first, second = loss.derivatives(margins, targets)
    np.testing.assert_allclose(
        first, approx_fprime(margins, lambda m: loss.values(m, targets).sum()), atol=1e-5
    )
    np.testing.assert_allclose(
        second, approx_fprime(margins, lambda m: loss.derivatives(m, targets)[0].sum()), atol=1e-5
    )
    np.testing.assert_allclose(loss.derivatives(loss.margins(targets), targets)[0], 0, atol=1e-12)


def test_the_tweedie_loss_is_half_the_deviance():
    loss, amounts, margins = Tweedie(2.0), np.array([0.0, 0.5, 7.0]), np.array([-1.0, 0.3, 2.0])
    found = np.mean(loss.values(margins, (amounts - 1) / 2) - loss.values(0 * margins, (amounts - 1) / 2))
    deviances = [mean_tweedie_deviance(amounts, np.exp(each), power=1.5) for each in (margins, 0 * margins)]
    assert 2 * found == pytest.approx(deviances[0] - deviances[1])


def test_the_figures_are_scikit_learns_and_their_variance_the_bootstraps():
    random, sample = np.random.default_rng(0), sample_of(*regression_rows(400, labels=2))
    truth = random.normal(size=(400, 2))
    predicted = truth + random.normal(0, [0.5, 1], (400, 2))
    figures = errors_of_amounts(predicted, truth, truth.mean(axis=0), sample, Folds.of(sample, 0))
    for name, metric in (("r2", r2_score), ("rmse", root_mean_squared_error), ("mae", mean_absolute_error)):
        assert figures[name].value == pytest.approx(metric(truth, predicted))
        drawn = [metric(truth[rows], predicted[rows]) for rows in random.integers(400, size=(150, 400))]
        assert figures[name].variance / 2 == pytest.approx(np.var(drawn), rel=0.35)
