"""Data large enough to be read in blocks and sampled."""

import jax
import numpy as np
import pytest

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

ROWS, COLUMNS = 90_001, 6


def draw(link, dtype=np.float64):
    """Rows sorted by y, with a year and a category that a sample is likely to miss."""
    rng = np.random.default_rng(0)
    X = rng.random((ROWS, COLUMNS))
    X[:, 0], X[:, 1] = rng.integers(1990, 2020, ROWS), np.arange(ROWS) < 12
    eta = X[:, 1:] @ rng.random(COLUMNS - 1) + (X[:, 0] - 1990) / 30
    if link == "logit":
        y = rng.logistic(eta - 2) > 0
    else:
        y = rng.poisson(np.exp(eta) if link == "log" else eta + 1)
    order = np.argsort(y, kind="stable")
    return X[order].astype(dtype), y[order].astype(dtype)


def newton_step(link, result, X, y):
    """From the result to the optimum, in float64."""
    design = np.column_stack([X.astype(float), np.ones(len(y))])
    family = oracle.family(link)
    mean = family.link.inverse(design @ oracle.parameters(result))
    if link == "identity":
        slope, curvature = 1 - y / mean, y / mean**2
    else:
        slope, curvature = mean - y, family.variance(mean)
    return np.linalg.solve(design.T * curvature @ design, slope @ design)


@pytest.mark.parametrize(
    ("link", "dtype", "order"),
    [("logit", np.float32, "C"), ("log", np.float64, "F"), ("identity", np.float64, "C")],
)
def test_sorted_rows_in_either_layout(link, dtype, order, compilations):
    X, y = draw(link, dtype)
    precise = dtype is np.float64
    with jax.enable_x64(precise):
        for skip in 0, 1, 5:  # at any address
            moved = np.empty(X.size + skip, dtype)[skip:].reshape(X.shape, order=order)
            moved[:] = X
            compilations.clear()
            result = oracle.fit(link, moved, y)
            assert skip == 0 or not compilations
            assert abs(newton_step(link, result, X, y)[:-1]).max() < (1e-7 if precise else 1e-4)
        value = oracle.log_likelihood(link, oracle.parameters(result), X, y)
        assert result.log_likelihood == pytest.approx(value, rel=1e-12 if precise else 1e-5)


def test_hard_cases_and_faults_are_still_found(x64):
    X, y = draw("logit")
    weights = np.ones(ROWS)
    weights[[0, -1]], X[[0, -1]] = 0, np.nan
    solve = jax.jit(lambda X, y: jm.fit_logistic(X, y, weights=weights))
    expected = oracle.optimum("logit", X[1:-1], y[1:-1])
    np.testing.assert_allclose(oracle.parameters(solve(X, y)), expected, 1e-6)

    rest = X[:, 1] == 0
    limit = np.insert(oracle.optimum("logit", np.delete(X[rest], 1, 1), y[rest]), 1, np.inf)
    np.testing.assert_allclose(oracle.parameters(solve(X, np.where(rest, y, 1))), limit, 1e-6)
    X[:, 2] = X[:, 3]
    assert solve(X, y).status == jm.Status.RANK_DEFICIENT
    X[:, 2] = np.where(X[:, 3] < 0.5, 0.3, 0.1 + 0.2)
    assert solve(X, y).status == jm.Status.RANK_DEFICIENT
    X[5, 5] = np.inf
    assert solve(X, y).status == jm.Status.INVALID_X


def test_a_plain_call_finds_a_boundary(x64):
    X, _ = draw("identity")
    y = np.random.default_rng(0).poisson(X[:, 2] + X[:, 3]) * (X[:, 1] == 0)
    result = jm.fit_poisson(X, y, link="identity")
    mean = np.asarray(result.predict(X))
    assert 0 <= mean.min() < 1e-9
    # At the optimum, scaling all the means by one factor gains nothing.
    assert mean.sum() == pytest.approx(y.sum(), rel=1e-9)
    assert result.log_likelihood > oracle.log_likelihood(
        "identity", np.r_[0, 0, 1, 1, 0, 0, 0], X, y
    )


def test_lasso_and_its_derivative(x64):
    X, y = draw("log")

    @jax.jit
    def solve(l1):
        return jax.jvp(lambda l1: jm.fit_poisson(X, y, link="log", l1=l1), (l1,), (1.0,))

    result, tangent = solve(300.0)
    score, coef = (y - np.asarray(result.predict(X))) @ X, np.asarray(result.coef)
    assert coef[1] == 0
    assert abs(score[1]) < 300
    np.testing.assert_allclose(score[coef != 0], 300 * np.sign(coef[coef != 0]), 1e-2)
    expected = (solve(310.0)[0].coef - solve(290.0)[0].coef) / 20
    np.testing.assert_allclose(tangent.coef, expected, 1e-3)


def test_a_path_is_as_accurate_with_shifted_columns_or_masked_rows():
    X, y = (a[::12] for a in draw("log", np.float32))
    X[:, 0], X[:, 1], weights = X[:, 0] - 2000, X[:, 2] ** 2 + 0.25, np.arange(len(y)) % 5 > 0
    far = X + np.float32([2**16, 0, 0, 0, 0, 0])
    expected = oracle.optimum("log", X[weights], y[weights])[:-1]
    for matrix in X, far, np.where(weights[:, None], X, np.nan):
        fits = jm.fit_path(matrix, y, link="log", l2=[1.0, 0.0], weights=weights).fits
        np.testing.assert_allclose(fits.coef[1], expected, atol=2e-5)
        assert fits.steps[1] < 8
