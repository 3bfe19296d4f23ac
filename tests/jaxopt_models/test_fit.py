import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.datasets import longley, randhie

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

links = pytest.mark.parametrize("link", oracle.LINKS)
seeds = st.integers(0, 2**32)


def tolerance(dtype):
    return 1e-5 if dtype is np.float32 else 1e-9


def assert_optimal(link, X, y, dtype, **options):
    result = oracle.fit(link, X, y, **options)
    assert result.ok, result.status
    rows = {name: options[name] for name in ("weights", "offset") if name in options}
    best = oracle.log_likelihood(link, oracle.optimum(link, X, y, **options), X, y, **rows)
    reached = oracle.log_likelihood(link, oracle.parameters(result), X, y, **rows)
    np.testing.assert_allclose([reached, result.log_likelihood], best, rtol=tolerance(dtype))
    return result


@links
def test_coefficients_match_the_oracle(link, dtype):
    for seed in range(10):
        X, y = oracle.draw(link, seed, dtype)
        result = assert_optimal(link, X, y, dtype)
        assert result.coef.dtype == result.intercept.dtype == result.log_likelihood.dtype == dtype
        expected = oracle.optimum(link, X, y)
        np.testing.assert_allclose(oracle.parameters(result), expected, atol=3e-5)


@links
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_uneven_weights_and_offsets(link, fit_intercept, x64):
    for seed in range(10):
        X, y = oracle.draw(link, seed)
        rng = np.random.default_rng(seed)
        rows = {"weights": rng.lognormal(0, 2, len(y)), "offset": rng.normal(0, 0.3, len(y))}
        assert_optimal(link, X, y, np.float64, fit_intercept=fit_intercept, **rows)


def test_sparse_counts_put_means_on_the_boundary(dtype):
    on_boundary = 0
    for seed in range(10):
        X, y = oracle.draw("identity", seed, dtype, level=0.1)
        means = assert_optimal("identity", X, y, dtype).predict(X)
        assert means.min() >= 0
        on_boundary += bool(means.min() < 1e-5)
    assert on_boundary >= 5


@links
def test_columns_of_any_scale_and_location(link, dtype):
    X, y = oracle.draw(link, 0, dtype)
    moved = np.column_stack([np.round(2000 + 30 * X[:, 0]), 1e5 * X[:, 1], 1e-5 * X[:, 2]])
    standard = (moved.astype(float) - moved.mean(0)) / moved.std(0)
    best = oracle.log_likelihood(link, oracle.optimum(link, standard, y), standard, y)
    assert oracle.fit(link, moved, y).log_likelihood == pytest.approx(best, rel=tolerance(dtype))


@links
def test_nearly_collinear_columns(link, dtype):
    X, y = oracle.draw(link, 0, dtype)
    assert_optimal(link, X[:, :1] + dtype(0.003) * X, y, dtype)


@links
def test_ridge_balances_the_gradient(link, x64):
    X, y = oracle.draw(link, 0, level=5)
    result = oracle.fit(link, X, y, l2=3.0)
    mean = np.asarray(result.predict(X))
    score = (y - mean) / (mean if link == "identity" else 1)
    np.testing.assert_allclose(X.T @ score, 3 * result.coef, atol=1e-8)
    assert abs(score.sum()) < 1e-8


def test_a_far_flung_offset_is_not_rank_deficiency():
    result = jm.fit_logistic([0, 1, 2, 3], [0, 1, 0, 1], offset=[0, 0, 0, 40])
    np.testing.assert_allclose(oracle.parameters(result), [0, -np.log(2)], atol=1e-5)


def test_identity_link_under_weights_of_ten_orders():
    rng = np.random.default_rng(5)
    X = rng.random((3000, 40, 3), np.float32)
    data = X, rng.poisson(X.sum(2) / 2 + 0.1), np.float32(10 ** rng.uniform(-5, 5, X.shape[:2]))
    solve = jax.vmap(lambda X, y, w: jm.fit_poisson(X, y, link="identity", weights=w))
    rough = jax.device_get(solve(*data))
    with jax.enable_x64(True):
        exact = jax.device_get(solve(*(a.astype(float) for a in data)))
    assert exact.ok.all()
    assert rough.ok.sum() >= 2970
    np.testing.assert_allclose(rough.log_likelihood[rough.ok], exact.log_likelihood[rough.ok], 1e-3)


@links
def test_redundant_columns(link, dtype):
    X, y = oracle.draw(link, 0, dtype)
    for column in X[:, 0], X[:, 0] - 3 * X[:, 1], np.full(len(X), 0.1, dtype):
        redundant = np.column_stack([X[:, :2], column])
        result = oracle.fit(link, redundant, y)
        assert result.status == jm.Status.RANK_DEFICIENT
        assert np.isnan(result.coef).all()
        assert oracle.fit(link, redundant, y, l2=1.0).ok


@links
def test_all_zero_responses(link):
    X, y = oracle.draw(link, 0, np.float32)
    result = oracle.fit(link, X, 0 * y)
    if link == "identity":
        np.testing.assert_allclose(oracle.parameters(result), 0, atol=1e-5)
    else:
        assert result.status == jm.Status.SEPARATED
        assert result.intercept == -np.inf
        assert result.log_likelihood == 0


def test_no_feasible_means():
    result = jm.fit_poisson([-1.0, 1.0], [1, 2], link="identity", fit_intercept=False)
    assert result.status == jm.Status.INFEASIBLE


@given(link=st.sampled_from(oracle.LINKS), seed=seeds)
def test_row_order_does_not_matter(link, seed):
    X, y = oracle.draw(link, seed, np.float32)
    order = np.argsort(y)
    first, second = oracle.fit(link, X, y), oracle.fit(link, X[order], y[order])
    np.testing.assert_allclose(oracle.parameters(first), oracle.parameters(second), atol=2e-4)


@given(link=st.sampled_from(oracle.LINKS), seed=seeds)
def test_weights_repeat_and_mask_rows(link, seed):
    X, y = oracle.draw(link, seed, np.float32)
    picks = np.random.default_rng(seed).integers(0, len(y), len(y))
    weights = np.bincount(picks, minlength=len(y))
    repeated = oracle.fit(link, X[picks], y[picks])
    X[weights == 0], y[weights == 0] = np.nan, np.nan
    weighted = oracle.fit(link, X, y, weights=weights)
    assert weighted.status == repeated.status
    np.testing.assert_allclose(oracle.parameters(weighted), oracle.parameters(repeated), atol=2e-4)


@pytest.mark.parametrize("link", ["logit", "identity"])
def test_any_start_gives_the_same_fit(link):
    X, y = oracle.draw(link, 0, np.float32, level=3)
    cold = oracle.fit(link, X, y)
    for start in cold, ([1e4, -1e4, 0], 50), ([np.nan, 0, 0], np.inf):
        warm = oracle.fit(link, X, y, start=start)
        np.testing.assert_allclose(oracle.parameters(warm), oracle.parameters(cold), atol=1e-4)
    assert oracle.fit(link, X, y, start=cold).steps < cold.steps


def test_binomial_counts(dtype):
    X, _ = oracle.draw("logit", 0, dtype)
    rng = np.random.default_rng(0)
    trials = rng.integers(0, 5, len(X)) * 10 ** rng.integers(0, 6, len(X))
    y = rng.binomial(trials, 0.2 + 0.5 * X[:, 0])
    result = jm.fit_logistic(X, y, trials=trials)
    expected = oracle.optimum("logit", X, y / np.maximum(trials, 1), weights=trials)
    np.testing.assert_allclose(oracle.parameters(result), expected, atol=tolerance(dtype))
    value = stats.binom.logpmf(y, trials, stats.logistic.cdf(X @ expected[:3] + expected[3])).sum()
    given = jm.logistic_log_likelihood(result.coef, result.intercept, X, y, trials=trials)
    np.testing.assert_allclose([result.log_likelihood, given], value, rtol=tolerance(dtype))
    with pytest.raises(ValueError, match="0 ≤ y ≤ trials"):
        jm.fit_logistic(X, y + 1, trials=trials)


def test_identity_link_on_longleys_collinear_data():
    data = longley.load_pandas()
    X, y = data.exog.to_numpy(np.float32), data.endog.to_numpy(int)
    center, spread = X.mean(0, dtype=float), X.std(0, dtype=float)
    model = oracle.sm.GLM(
        y, oracle.sm.add_constant((X - center) / spread), oracle.family("identity")
    )
    expected, result = model.fit(tol=1e-12), jm.fit_poisson(X, y, link="identity")
    np.testing.assert_allclose(result.coef, expected.params[1:] / spread, 1e-3)
    assert result.log_likelihood == pytest.approx(expected.llf, rel=2e-6)


def test_identity_link_with_means_of_3_and_ten_million():
    X, _ = oracle.draw("identity", 0, np.float32)
    X[:] = np.eye(4)[np.arange(len(X)) % 4, 1:]
    y = np.random.default_rng(0).poisson(3 + X @ [1e7, 2, 0]).astype(np.float32)
    means = y.reshape(-1, 4).mean(0, dtype=float)
    result = jm.fit_poisson(X, y, link="identity")
    np.testing.assert_allclose(result.predict(X[:4]), means, 1e-5)


def test_tall_real_data():
    data = randhie.load_pandas()
    X, y = np.tile(data.exog, (3, 1)), np.tile(data.endog, 3)
    expected = oracle.optimum("log", data.exog, data.endog)
    result = jm.fit_poisson(X, y, link="log")
    np.testing.assert_allclose(oracle.parameters(result), expected, atol=1e-5)


def test_many_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 30))
    assert_optimal("logit", X, rng.logistic(X[:, 0]) > 0, np.float32)


def test_reference_data(reference_data, dtype):
    for name, case in json.loads((reference_data / "references.json").read_text()).items():
        table, model = pd.read_csv(reference_data / f"{name}.csv", dtype=dtype), case["model"]
        X, y = table[model["columns"]], table[model["response"]]
        result = oracle.fit(model["link"], X, y, offset=table.get(model["offset"]))
        assert result.status == (jm.Status.SOLVED if case["mle_exists"] else jm.Status.SEPARATED)
        assert result.log_likelihood == pytest.approx(case["loglik"], rel=tolerance(dtype))
        found = oracle.parameters(result)
        expected = np.roll(np.array(case["coef"] or [None] * len(found), float), -1)
        np.testing.assert_allclose(np.where(np.isfinite(found), found, np.nan), expected, atol=1e-4)
        if name == "endometrial" and dtype is np.float64:
            assert result.coef[0] == np.inf
            errors = jm.infer(result, X, y).standard_errors
            np.testing.assert_allclose(errors, np.array(case["se_observed_info"], float), 1e-6)
            firth = jm.infer(jm.fit_logistic(X, y, firth=True), X, y)
            np.testing.assert_allclose(firth.parameters, case["firth"]["coef"], 1e-6)
            np.testing.assert_allclose(firth.standard_errors, case["firth"]["se"], 1e-6)
