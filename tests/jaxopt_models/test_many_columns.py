"""Fits with many columns, which are tried first without a full Hessian."""

import cvxpy as cp
import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import signal, special

import jaxopt_models as jm
from jaxopt_models._regression.families import family_of
from jaxopt_models._regression.solver.wide import WideInverse
from jaxopt_models._regression.task import as_task, run
from jaxopt_models._regression.units.problem import standardize
from jaxopt_models._regression.units.scaling import Scaling
from tests.support import regression_oracle as oracle

WIDE = 50, 70


def draw(link, shape, seed=0):
    """X, y, and the least l1 that zeroes every coefficient."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape).astype(np.float32).astype(float)
    eta = X[:, -8:] @ rng.normal(0, 0.4, 8)
    y = (rng.logistic(2 * eta) > 0 if link == "logit" else rng.poisson(np.exp(eta))).astype(float)
    return X, y, abs((y - y.mean()) @ X).max() / (y.mean() if link == "identity" else 1)


def attempt(link, X, y, **options):
    """A fit without the Newton core to fall back on, which would hide a failure."""
    return run(as_task(family_of(link), X, y, **options)[0], fall_back=False)


def violation(link, fit, X, y, l1, l2=0.0, lower=-np.inf, upper=np.inf, weights=1.0):
    """The steepest descent that any one parameter offers."""
    coef, eta = np.asarray(fit.coef, float), X @ np.asarray(fit.coef, float) + float(fit.intercept)
    pulls = weights * ((special.expit(eta) if link == "logit" else np.exp(eta)) - y)
    gradient = pulls @ X + l2 * coef
    assert (coef >= lower).all()
    assert (coef <= upper).all()
    up = np.where(coef < upper, -gradient - np.where(coef < 0, -l1, l1), 0)
    down = np.where(coef > lower, gradient - np.where(coef > 0, -l1, l1), 0)
    return max(up.max(), down.max(), abs(pulls.sum()))


@pytest.mark.parametrize("seed", range(6))
def test_wide_fits_are_optimal_with_any_options(seed, x64):
    (X, y, top), rng = draw("logit", WIDE, seed), np.random.default_rng(seed)
    X[:, 1], X[:, 2], X[:, 3] = X[:, -1], 3.0, 1e4 + X[:, -2]
    weights = rng.poisson(2, len(y)).astype(float)
    lower = rng.choice([-np.inf, -0.1, 0, 0.02], WIDE[1], p=[0.5, 0.2, 0.25, 0.05])
    options = {
        "l1": np.where(np.arange(WIDE[1]) == 0, 0, top * 0.5**seed / 2),
        "l2": 50.0 * (seed == 5),  # which uses more columns than there are rows
        "lower": lower if seed % 2 == 0 else -np.inf,
        "upper": 0.3 if seed % 2 == 0 else np.inf,
        "weights": weights,
    }
    fit = attempt("logit", np.where(weights[:, None] > 0, X, np.nan), y, **options)
    assert fit.ok
    assert violation("logit", fit, X, y, **options) < 1e-7
    value = oracle.log_likelihood("logit", oracle.parameters(fit), X, y, weights)
    assert fit.log_likelihood == pytest.approx(value, rel=1e-9)


def test_damping_never_passes_for_convergence_in_float32():
    X, y, top = draw("log", WIDE)
    for share in 0.1, 1e-5, 1e-6:
        with jax.enable_x64():
            exact = attempt("log", X, y, l1=top * share)
            assert violation("log", exact, X, y, top * share) < 1e-8
        fit = attempt("log", X.astype(np.float32), y.astype(np.float32), l1=top * share)
        assert fit.ok or share < 0.1
        if fit.ok:
            np.testing.assert_allclose(fit.coef, exact.coef, atol=1e-4)


def test_a_batch_keeps_its_diagnoses_and_its_gradients(x64):
    X, y, top = draw("logit", WIDE)
    X[:, 0], X[:, 1] = y * (np.arange(len(y)) < 20), X[:, 2] + X[:, 3]
    l1 = top * np.array([0.5, 0.02, 0.5, 0.5])[:, None] * np.ones(WIDE[1])
    l1[2, 0] = l1[3, 1:4] = 0
    direction = np.random.default_rng(1).normal(size=WIDE)

    def loss(shift, l1):
        fit = jm.fit_logistic(X + shift * direction, y, l1=l1)
        return jax.numpy.where(fit.ok, fit.coef, 0) @ np.cos(np.arange(WIDE[1])), fit

    batch = jax.jit(jax.vmap(jax.value_and_grad(loss, has_aux=True), (None, 0)))
    (_, fits), slopes = batch(0.0, l1)
    expected = [jm.Status.SOLVED] * 2 + [jm.Status.SEPARATED, jm.Status.RANK_DEFICIENT]
    assert np.asarray(fits.status).tolist() == expected
    assert all(violation("logit", fits[i], X, y, l1[i]) < 1e-7 for i in (0, 1))
    up, down = (batch(h, l1)[0][0] for h in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes[:2], (up - down)[:2] / 2e-6, rtol=1e-4)


def test_the_identity_link_with_means_held_at_zero(x64):
    X, y, top = draw("identity", (40, 256))
    fit = attempt("identity", X, y, l1=top / 4)
    coef, intercept = cp.Variable(256), cp.Variable()
    mean = X @ coef + intercept
    loss = cp.sum(mean) - y[y > 0] @ cp.log(mean[y > 0]) + top / 4 * cp.norm1(coef)
    cp.Problem(cp.Minimize(loss), [mean >= 0]).solve(cp.CLARABEL)
    assert mean.value.min() < 1e-6
    np.testing.assert_allclose(fit.coef, coef.value, atol=2e-4)
    assert (X @ np.asarray(fit.coef) + float(fit.intercept)).min() >= 0


@pytest.mark.parametrize("order", "CF")
def test_a_wide_matrix_that_is_read_in_place(order, x64):
    X, y, top = draw("log", (24, 2800))
    fit = jm.fit_poisson(np.asarray(X, order=order), y, link="log", l1=top / 5)
    assert fit.steps < 30  # so the working set served
    assert violation("log", fit, X, y, top / 5) < 1e-7


def test_a_tall_path_from_few_columns_to_all(x64):
    X, y, top = draw("logit", (1500, 96))
    l1 = top * np.geomspace(1, 1e-3, 12)
    fits = jm.fit_path(X, y, link="logit", l1=l1).fits
    used = np.count_nonzero(fits.coef, axis=1)
    assert used[2] < 16 < 64 < used[-1]
    assert max(violation("logit", fits[i], X, y, l1[i]) for i in range(12)) < 1e-5


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_ridge_with_unpenalised_columns(seed, x64):
    (X, y, _), rng = draw("log", (40, 256), seed), np.random.default_rng(seed)
    X[:, 5], X[:, 6], X[:, 7] = X[:, -1], 3.0, 1e3 + X[:, -2]
    weights, l2 = rng.poisson(3, len(y)).astype(float), 10.0**-seed * rng.uniform(1, 9, 256)
    l2[:seed], weights[-1] = 0, 0
    fit = attempt("log", np.where(weights[:, None] > 0, X, np.nan), y, l2=l2, weights=weights)
    assert fit.ok
    design, beta = np.column_stack([X, np.ones(len(y))]), oracle.parameters(fit)
    mean, ridge = np.exp(design @ beta), np.append(l2, 0)
    hessian = design.T * (weights * mean) @ design + np.diag(ridge)
    error = np.linalg.solve(hessian, weights * (mean - y) @ design + ridge * beta)
    assert abs(error[:-1]).max() < 1e-7


def test_a_wide_ridge_keeps_its_diagnoses_and_its_gradients():
    X, y, _ = draw("logit", (40, 256))
    X[:, 0], X[:, 1] = y * (np.arange(len(y)) < 10), X[:, 2]
    l2 = np.full((4, 256), 2.0)
    l2[1, 0] = l2[2, 1:3] = l2[3, 100:] = 0

    def last_coef(l2):
        fit = jm.fit_logistic(X, y, l2=l2)
        return fit.coef[-1], fit

    slopes, fits = jax.jit(jax.vmap(jax.grad(last_coef, has_aux=True)))(l2)
    expected = [jm.Status.SOLVED, jm.Status.SEPARATED] + [jm.Status.RANK_DEFICIENT] * 2
    assert np.asarray(fits.status).tolist() == expected
    assert violation("logit", fits[0], X, y, 0.0, 2.0) < 1e-3
    design, beta = np.column_stack([X, np.ones(len(y))]), oracle.parameters(fits[0])
    variance = special.expit(design @ beta) * special.expit(-design @ beta)
    hessian = design.T * variance @ design + np.diag(np.append(l2[0], 0))
    np.testing.assert_allclose(slopes[0], (-np.linalg.inv(hessian)[-2] * beta)[:-1], atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_an_elastic_net_that_uses_far_more_columns_than_there_are_rows(seed, dtype):
    (X, y, top), rng = draw("log", (20, 256), seed), np.random.default_rng(seed)
    X[:, 5], X[:, 6] = X[:, -1], 3.0
    l1, l2 = np.full(256, top / 300), rng.uniform(10, 90, 256)
    l1[:seed] = l2[:seed] = 0
    options = {"l1": l1, "l2": l2, "lower": -0.01 if seed % 2 else -np.inf}
    fit = attempt("log", X, y, **options)
    assert fit.ok
    assert np.count_nonzero(fit.coef) > 3 * len(y)
    options["lower"] = dtype(options["lower"])
    assert violation("log", fit, X, y, **options) < (1e-3 if dtype is np.float32 else 1e-7)


def test_the_inverse_for_a_wide_ridges_derivatives_is_accurate_however_weak_it_is(dtype):
    X, y, _ = draw("log", (40, 256))
    design, curvature = np.column_stack([np.ones(40), X]), np.linspace(0, 1, 40, dtype=dtype)
    answer = np.random.default_rng(0).normal(size=40) @ design

    @jax.jit
    def solve(l2, vector):
        task = as_task(family_of("log"), X, y, l2=l2)[0]
        problem = standardize(task.data, task.penalty, Scaling.none(l2))
        inverse = WideInverse.of(problem, curvature, jax.numpy.ones(257, bool))
        return inverse.solve(vector)

    for strength in 1, 1e-2, 1e-6:
        l2 = dtype(strength) * (np.arange(256) > 2)
        hessian = design.T * curvature @ design + np.diag(np.append(0, l2))
        error = np.asarray(solve(l2, hessian @ answer)) - answer
        fitted = np.sqrt(curvature) * (design @ error)
        assert fitted @ fitted + l2 @ error[1:] ** 2 < 1e-5 * answer @ hessian @ answer


def test_a_wide_gradient_keeps_no_matrix_of_columns_by_columns():
    X, y, _ = draw("log", (20, 1000))

    def kept(X):
        return jax.vjp(lambda X: jm.fit_poisson(X, y, link="log", l2=1.0).coef, X)[1]

    assert max(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(kept, X))) < 2 * X.size


@pytest.mark.parametrize("shape", [(40, 256), (3000, 24)])
def test_copies_of_columns_change_no_derivative_of_a_lassos_predictions(shape, x64):
    def predicted(y, l1, X):
        return jm.fit_poisson(X, y, link="log", l1=l1).predict(X[:5]).sum()

    gradient = jax.jit(jax.grad(predicted, (0, 1)))
    for seed in range(12):
        X, y, top = draw("log", shape, seed)
        without, copies = X * (np.arange(shape[1]) >= 4), X.copy()
        copies[:, :4] = X[:, -4:] * [1, -1, 1, -1] + [0, 0, 1, 1]
        found, expected = (np.hstack(gradient(y, top / 8, matrix)) for matrix in (copies, without))
        np.testing.assert_allclose(found, expected, atol=1e-6, equal_nan=False)


def broad(link, kind):
    """1,500 × 130, which starts by L-BFGS."""
    X, y, _ = draw(link, (1500, 130))
    if kind == "a common factor":  # the first step is forty times too long
        X += 3 * np.random.default_rng(1).normal(size=(len(X), 1))
    elif kind == "a chain":  # the sum of the inflation factors is beyond float32
        X = signal.lfilter([1], [1, -0.97], X)
    elif kind == "a rare category":
        X[:, 0] = np.arange(len(X)) < 4
        y[:4] = 0, 1, 0, 1
    return X.astype(np.float32).astype(float), y


@pytest.mark.parametrize("link", ["logit", "log"])
def test_tall_fits_with_many_columns_need_no_newton_core(link, dtype):
    for kind in "independent", "a common factor", "a chain", "a rare category":
        X, y = broad(link, kind)
        fit = attempt(link, X, y)
        model = (sm.Logit if link == "logit" else sm.Poisson)(y, np.c_[X, np.ones(len(y))])
        expected = model.fit(disp=False, tol=1e-12).params[:-1]
        assert fit.ok, kind
        np.testing.assert_allclose(fit.coef, expected, atol=1e-4 if dtype is np.float32 else 3e-8)


def test_a_start_by_gradients_hides_no_diagnosis(sharded):
    X, y = (np.stack([part] * 4) for part in broad("logit", "a rare category"))
    y[1, :4], X[2, :, 5], X[3, 7, 7] = 0, X[2, :, 6] + X[2, :, 7], np.nan
    fits = sharded(jm.fit_logistic)(X, y)
    expected = ["SOLVED", "SEPARATED", "RANK_DEFICIENT", "INVALID_X"]
    assert [jm.Status(code).name for code in np.asarray(fits.status)] == expected
    np.testing.assert_allclose(fits.coef[0], attempt("logit", X[0], y[0]).coef, atol=1e-4)
