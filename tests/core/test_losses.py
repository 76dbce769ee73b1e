"""The small regressions that weigh views, against scipy's and scikit-learn's."""

import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression

from spark_miml.core.numerics.losses import LOG_LOSS, SQUARED_ERROR, non_negative_fit

SHARES = np.full(200, 1 / 200)


@pytest.mark.parametrize("seed", range(5))
def test_least_squares_equals_scipys_with_its_exact_zeros(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(6, 200)) + random.normal(size=200)
    y = random.normal(size=6) @ x + random.normal(size=200)
    found, expected = non_negative_fit(SQUARED_ERROR, x, y, SHARES, 0)[0], nnls(x.T, y)[0]
    np.testing.assert_allclose(found, expected, atol=1e-8)
    np.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("noise", [0, 2])
def test_logistic_regression_equals_scikit_learns_also_where_features_are_equal_or_separate(noise):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 200))[[0, 0, 1]]
    y = np.sign(x[0] - x[2] + noise * random.normal(size=200))
    expected = LogisticRegression(C=1 / (200 * 1e-4), fit_intercept=False, solver="newton-cg", tol=1e-12).fit(
        x.T, y
    )
    np.testing.assert_allclose(
        non_negative_fit(LOG_LOSS, x, y, SHARES, 1e-4, free=1)[0], expected.coef_[0], rtol=1e-5
    )
