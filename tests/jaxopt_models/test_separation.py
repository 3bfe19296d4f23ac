import itertools

import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

pytestmark = pytest.mark.filterwarnings("ignore:Perfect separation")


def hard_data(link, seed):
    """A strong effect, a rare category, a rare reference category, or a tie in the middle year."""
    rng = np.random.default_rng(seed)
    X, rare = oracle.draw(link, seed)[0], np.arange(oracle.ROWS) < 2
    eta = (X[:, 2] - 0.5) * (3 if seed % 4 else 40)
    y = rng.logistic(eta) > 0 if link == "logit" else rng.poisson(special.expit(eta))
    if seed % 4 == 1:
        X[:, 0] = rare
    if seed % 4 == 2:
        X[:, 0], X[:, 1] = ~rare & (X[:, 0] < 0.5), ~rare & (X[:, 0] >= 0.5)
    if seed % 4 == 3:
        X[:, 0] = np.where(rare, 2000, 2001)
    return X, y.astype(float)


@pytest.mark.parametrize("link", ["logit", "log"])
def test_limits_agree_with_a_linear_program(link, dtype):
    patterns = set()
    for seed in range(48):
        X, y = hard_data(link, seed)
        diverges, limit, value = oracle.separation_limit(link, X, y)
        result = oracle.fit(link, X.astype(dtype), y.astype(dtype))
        found, rtol = oracle.parameters(result), 1e-4 if dtype is np.float32 else 1e-8
        assert result.status == (jm.Status.SEPARATED if diverges.any() else jm.Status.SOLVED)
        np.testing.assert_array_equal(np.isfinite(found), ~diverges)
        # The intercept takes up the error of each coefficient, times its column's location.
        allowed = rtol * np.append(1 + abs(limit[:-1]), 1 + abs(limit[-1]) + X.max() / 100)
        assert (abs(found - limit) <= allowed)[~diverges].all()
        np.testing.assert_allclose(result.log_likelihood, value, rtol / 10)
        assert np.isnan(result.predict(X)).all() == diverges.any()
        patterns.add(tuple(diverges))
    assert len(patterns) >= 4


def test_signs_and_standard_errors_of_a_limit():
    X, y = oracle.draw("logit", 0, np.float32)
    X[:, :2] = np.eye(len(y), 2)
    y[:2] = 1, 0
    result = jm.fit_logistic(X, y)
    assert result.coef[:2].tolist() == [np.inf, -np.inf]
    inference = jm.infer(result, X, y)
    assert inference.status == jm.Status.SEPARATED
    errors = oracle.sm.Logit(y[2:], oracle.sm.add_constant(X[2:, 2])).fit(disp=False).bse
    np.testing.assert_allclose(
        inference.standard_errors, [errors[0], np.nan, np.nan, errors[1]], 1e-4
    )


def test_one_class_under_a_ridge():
    X, y = oracle.draw("logit", 0, np.float32)
    result = jm.fit_logistic(X, np.ones_like(y), l2=1.0)
    assert result.status == jm.Status.SEPARATED
    np.testing.assert_allclose(oracle.parameters(result), [0, 0, 0, np.inf], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"upper": 300}, 300), ({"lower": -1}, np.inf), ({"l1": [0, 1, 1]}, np.inf)],
)
def test_only_a_bound_in_the_way_stops_a_divergence(options, expected):
    X, y = oracle.draw("logit", 0, np.float32)
    X[:, 0] = y * (np.arange(len(y)) < 9)
    result = jm.fit_logistic(X, y, **options)
    assert result.coef[0] == expected
    assert result.ok == np.isfinite(expected)
    rest = X[:, 0] == 0
    limit = oracle.penalized_optimum("logit", X[rest], y[rest], **options)
    np.testing.assert_allclose(oracle.parameters(result)[1:], limit[1:], atol=1e-4)


def test_heavy_tails_are_not_taken_for_separation():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(0, 2, (oracle.ROWS, oracle.COLUMNS)).astype(np.float32)
        y = rng.logistic(X @ rng.uniform(-1, 1, oracle.COLUMNS)) > 0
        separated = oracle.separation_limit("logit", X, y)[0].any()
        assert jm.fit_logistic(X, y.astype(np.float32)).ok != separated


@pytest.mark.parametrize("outlier", [1e5, 1e8])
def test_an_outlier_that_fits_changes_nothing(outlier):
    result = jm.fit_logistic([0, 1, 2, 3, outlier], [0, 1, 0, 1, 1])
    expected = oracle.optimum("logit", [[0], [1], [2], [3]], [0, 1, 0, 1])
    np.testing.assert_allclose(oracle.parameters(result), expected, rtol=1e-5)


def test_firth_maximises_its_objective(dtype):
    for seed in range(12):
        X, y = hard_data("logit", seed)
        X[:, 0] -= X[:, 0].min()
        weights = np.random.default_rng(seed).integers(1, 4, len(y))
        result = jm.fit_logistic(X.astype(dtype), y.astype(dtype), weights=weights, firth=True)

        def loss(beta, data=(X, y, weights)):
            return -oracle.firth_objective(beta, *data)

        best = optimize.minimize(loss, np.zeros(4), jac="3-point", tol=1e-9).x
        np.testing.assert_allclose(oracle.parameters(result), best, rtol=1e-4, atol=1e-4)


def test_firth_on_many_rows_with_a_separated_category(dtype):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=600), np.arange(600) < 3]).astype(dtype)
    y = (rng.logistic(X[:, 0] - 1) > 0) & (X[:, 1] == 0)
    result = jm.fit_logistic(X, y, firth=True)
    Z, best = np.column_stack([X, np.ones(600)]), np.zeros(3)
    for _ in range(100):  # Fisher scoring on Firth's modified score
        chance = special.expit(Z @ best)
        Q, R = np.linalg.qr(Z * np.sqrt(chance * (1 - chance))[:, None])
        best += np.linalg.solve(R.T @ R, (y - chance + (Q**2).sum(1) * (0.5 - chance)) @ Z)
    np.testing.assert_allclose(oracle.parameters(result), best, 30 * np.finfo(dtype).eps + 1e-7)
    assert jm.fit_logistic(X[:, [0, 0]], y, firth=True).status == jm.Status.RANK_DEFICIENT


def test_firth_is_the_same_for_columns_far_from_zero():
    X = np.round(16 * np.random.default_rng(0).normal(size=(600, 2))) / 16  # exact when shifted
    y = X[:, 0] > 0.7 * X[:, 1]
    near, far = (jm.fit_logistic(X + shift, y, firth=True).coef for shift in (0, 2**18))
    np.testing.assert_allclose(far, near, rtol=2e-3, equal_nan=False)


def test_firths_derivative_with_few_rows(x64):
    rng = np.random.default_rng(0)
    X, direction = rng.normal(size=(2, 14, 6))
    y, weights = X[:, 0] > 0, rng.uniform(0.5, 2, 14)

    def coef(shift):
        return jm.fit_logistic(X + shift * direction, y, weights=weights, firth=True).coef

    (_, slope), (up, _), (down, _) = (jax.jvp(coef, (h,), (1.0,)) for h in (0.0, 1e-5, -1e-5))
    np.testing.assert_allclose(slope, (up - down) / 2e-5, rtol=1e-5, equal_nan=False)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    result = jm.fit_logistic([0, 1], [0, 7], trials=[5, 7], firth=True)
    odds = np.log([0.5 / 5.5, 7.5 / 0.5])
    np.testing.assert_allclose(oracle.parameters(result), [odds[1] - odds[0], odds[0]], 1e-5)


@pytest.mark.parametrize("firth", [False, True])
def test_tables_with_rare_events(firth, dtype):
    """One Newton step on these reaches far beyond where the curvature underflows."""
    sizes = [300, 3000, 1e5], [1, 10], [0, 1], [1, 5, 19]
    tables = np.array(list(itertools.product(*sizes)), dtype)
    for table in tables:
        result = jm.fit_logistic(dtype([0, 0, 1, 1]), [0, 1, 0, 1], weights=table, firth=firth)
        with np.errstate(divide="ignore"):
            logs = np.log(table + 0.5 * firth)
        odds = logs[1] - logs[0], logs[3] - logs[2]
        np.testing.assert_allclose(oracle.parameters(result), [odds[1] - odds[0], odds[0]], 1e-4)


def test_a_group_with_little_exposure():
    offset = np.log([1e6, 1e6, 1e6, 1])
    assert jm.fit_poisson([0, 0, 0, 1], [5, 3, 4, 0], link="log", offset=offset).coef == -np.inf
    result = jm.fit_poisson([0, 0, 0, 1], [5, 3, 4, 12e-6], link="log", offset=offset)
    np.testing.assert_allclose(result.coef, np.log(3), 1e-5)


def test_two_directions_of_separation_at_once(x64):
    rng = np.random.default_rng(1)
    X = (rng.random((3000, 12, 3)) < 0.4).astype(float)
    X[..., 0] = rng.integers(-3, 4, X.shape[:2])
    y = rng.poisson(np.exp(X @ [0.3, 1, -1] - 2))
    fits = jax.vmap(lambda X, y: jm.fit_poisson(X, y, link="log"))(X, y)
    eventless = np.einsum("bmn,bm->bn", X, y)[:, 1:] == 0
    assert eventless.sum() > 1000
    assert not np.isfinite(fits.coef)[:, 1:][eventless].any()
    assert not (fits.status == jm.Status.NOT_CONVERGED).any()
