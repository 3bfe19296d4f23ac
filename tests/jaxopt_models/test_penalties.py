import numpy as np
import pytest

import jaxopt_models as jm
from tests.support import regression_oracle as oracle


@pytest.mark.parametrize("link", oracle.LINKS)
def test_l1_and_bounds_match_the_oracle_with_exact_zeros(link, dtype):
    zeros = bounded = 0
    for seed in range(18):
        X, y = oracle.draw(link, seed, dtype, level=0.3 if seed % 2 else 2)
        rng = np.random.default_rng(seed)
        options = {"l1": rng.uniform(0, 3, 3) * (seed % 3 > 0), "l2": rng.choice([0, 0.5])}
        if seed % 3 < 2:
            options |= {"lower": np.r_[0.1, -np.inf, 0], "upper": np.r_[np.inf, 0.3, 0.7]}
        result = oracle.fit(link, X, y, **options)
        expected = oracle.penalized_optimum(link, X, y, **options)
        np.testing.assert_allclose(oracle.parameters(result), expected, atol=5e-5)
        for value in 0, 0.1, 0.3, 0.7:
            np.testing.assert_array_equal(
                result.coef == dtype(value), abs(expected[:3] - value) < 1e-9
            )
        zeros += (result.coef == 0).sum()
        bounded += (result.coef == dtype(0.3)).sum()
    assert zeros >= 5
    assert bounded >= 3


def test_a_lasso_with_more_columns_than_rows(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 50)).astype(dtype)
    y = (rng.logistic(2 * X[:, 0]) > 0).astype(dtype)
    for l1 in 2, 0.05:
        expected = oracle.penalized_optimum("logit", X, y, l1=l1)
        np.testing.assert_allclose(
            oracle.parameters(jm.fit_logistic(X, y, l1=l1)), expected, atol=1e-3
        )
    assert jm.fit_logistic(X, y, l1=0).status == jm.Status.RANK_DEFICIENT


def test_collinear_columns_need_a_penalty_or_equal_bounds():
    X, y = oracle.draw("log", 0, np.float32)
    X[:, 2] = X[:, 1]
    assert oracle.fit("log", X, y, lower=-9, upper=9).status == jm.Status.RANK_DEFICIENT
    dropped = oracle.fit("log", X, y, lower=[-9, -9, 0], upper=[9, 9, 0])
    expected = np.insert(oracle.optimum("log", X[:, :2], y), 2, 0)
    np.testing.assert_allclose(oracle.parameters(dropped), expected, atol=1e-5)
    coef = np.asarray(oracle.fit("log", X, y, l1=0.5).coef)
    expected = oracle.penalized_optimum("log", X[:, :2], y, l1=0.5)
    np.testing.assert_allclose([coef[0], coef[1:].sum()], expected[:2], atol=1e-5)


def test_bounds_can_leave_no_feasible_means():
    X, y = oracle.draw("identity", 0, np.float32)
    result = oracle.fit("identity", X, y, fit_intercept=False, upper=-0.1)
    assert result.status == jm.Status.INFEASIBLE
