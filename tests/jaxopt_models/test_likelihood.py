from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxopt_models as jm
from tests.support import regression_oracle as oracle


def likelihood(link):
    if link == "logit":
        return jm.logistic_log_likelihood
    return partial(jm.poisson_log_likelihood, link=link)


@pytest.mark.parametrize("link", oracle.LINKS)
def test_matches_scipy(link, dtype):
    X, y = oracle.draw(link, 0, dtype)
    beta, weights, offset = np.array([0.3, 0.5, 0.1, 0.2], dtype), X[:, 0], X[:, 1]
    value = likelihood(link)(beta[:-1], beta[-1], X, y, weights=weights, offset=offset)
    expected = oracle.log_likelihood(link, beta, X, y, weights, offset)
    assert value.dtype == dtype
    np.testing.assert_allclose(value, expected, rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("eta", "y", "value", "slope"),
    [(1e30, 1, 0, 0), (1e30, 0, -1e30, -1), (-1e4, 1, -1e4, 1), (0.0, 1, -np.log(2), 0.5)],
)
def test_logistic_is_stable(eta, y, value, slope):
    result = jax.value_and_grad(jm.logistic_log_likelihood, 1)([0.0], eta, [[0.0]], [y])
    np.testing.assert_allclose(result, (value, slope), rtol=1e-6)


def test_logistic_curvature_at_zero():
    second = jax.hessian(jm.logistic_log_likelihood, 1)([0.0], 0.0, [[0.0]], [1])
    assert second == pytest.approx(-0.25)


@pytest.mark.parametrize(
    ("link", "eta", "y", "value", "slope"),
    [("identity", 0.0, 0, 0, -1), ("log", -1e4, 0, 0, 0), ("log", -1e4, 2, -2e4 - np.log(2), 2)],
)
def test_poisson_at_a_mean_of_zero(link, eta, y, value, slope):
    result = jax.value_and_grad(likelihood(link), 1)([0.0], eta, [[0.0]], [y])
    np.testing.assert_allclose(result, (value, slope), rtol=1e-6)


@pytest.mark.parametrize(
    ("link", "eta", "y"),
    [("identity", 0.0, 1), ("identity", -0.1, 0), ("log", 1e4, 3), ("log", 1e4, 30)],
)
def test_impossible_counts(link, eta, y):
    assert likelihood(link)([0.0], eta, [[0.0]], [y]) == -np.inf


@pytest.mark.parametrize("count", [15, 16, 1000, 10**6])
def test_large_counts_do_not_cancel_in_float32(count):
    mean = np.float32(count + np.sqrt(count))
    value = likelihood("identity")([0.0], mean, [[0.0]], [count])
    assert value == pytest.approx(stats.poisson.logpmf(count, float(mean)), rel=3e-4)


@pytest.mark.parametrize("y", [1e-10, 1e-5, 9e-4])
def test_tiny_fractional_counts(y, dtype):
    value = likelihood("identity")(dtype([0]), y, dtype([[0]]), dtype([y]))
    expected = y * np.log(y) - y - special.gammaln(1 + y)
    np.testing.assert_allclose(value, expected, rtol=1e-6)


def test_a_huge_row_does_not_excuse_anothers_negative_mean():
    assert likelihood("identity")([1.0], 0.0, [-0.4, 1e6], [0, 1e6]) == -np.inf


def test_invalid_data_raise_or_give_nan_when_traced():
    arguments = np.ones(1), 0.0, np.ones((2, 1)), np.array([1, 2])
    with pytest.raises(ValueError, match="y holds"):
        jm.logistic_log_likelihood(*arguments)
    assert np.isnan(jax.jit(jm.logistic_log_likelihood)(*arguments))
