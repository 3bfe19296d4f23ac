"""The ready layers against the native solvers, CVXPY's own likelihoods and finite differences."""

import functools

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxopt_models as jm
from jaxopt_models import Status
from jaxopt_models.layers import LogisticLayer, PoissonLayer, UtilityLayer

pytestmark = pytest.mark.usefixtures("x64")
LINKS = "logit", "log", "identity"
strength = cp.Parameter(nonneg=True, name="strength")


def layer_for(link, **terms):
    return LogisticLayer(**terms) if link == "logit" else PoissonLayer(link=link, **terms)


def simulate(link, rows=40, columns=3):
    rng = np.random.default_rng(3)
    X = rng.uniform(size=(rows, columns))
    eta = (X - 0.5) @ np.linspace(3, -1, columns)
    if link == "logit":
        return X, 1.0 * (rng.uniform(size=rows) < 1 / (1 + np.exp(-eta)))
    return X, 1.0 * rng.poisson(np.exp(eta) if link == "log" else 2 * eta.clip(0))


def summary(fit):
    return jnp.concatenate([fit.coef, jnp.stack([fit.intercept, fit.log_likelihood])])


@pytest.mark.parametrize("link", LINKS)
def test_values_and_gradients_are_the_native_ones_and_agree_with_differences(link):
    layer = layer_for(
        link,
        constraints=lambda coef, _: [coef <= 1.5],
        penalty=lambda coef, _: strength * cp.norm1(coef),
        parameters=[strength],
    )
    native = jm.fit_logistic if link == "logit" else functools.partial(jm.fit_poisson, link=link)
    X, y = simulate(link)
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, len(y)) * (np.arange(len(y)) != 4)
    arguments = X, y, np.float64(0.3), weights, rng.uniform(0, 0.1, len(y)), np.float64(0.1)

    def ours(X, y, l1, weights, offset, l2):
        return layer(X, y, l1, weights=weights, offset=offset, l2=l2)

    def theirs(X, y, l1, weights, offset, l2):
        return native(X, y, l1=l1, upper=1.5, weights=weights, offset=offset, l2=l2)

    def with_gradients(solver):
        def loss(*arguments):
            fit = solver(*arguments)
            return fit.coef @ np.array([1.0, 2, 3]) + fit.intercept, fit

        return jax.jit(jax.value_and_grad(loss, range(6), has_aux=True))

    differentiate = with_gradients(ours)
    (value, fit), gradients = differentiate(*arguments)
    (_, expected), native_gradients = with_gradients(theirs)(*arguments)
    assert fit.ok
    assert jax.tree.structure(fit) == jax.tree.structure(expected)
    np.testing.assert_allclose(summary(fit), summary(expected), atol=1e-8)
    assert np.isclose(fit.coef[0], 1.5)
    if link == "identity":  # a mean is held at 0
        assert abs(X @ fit.coef + fit.intercept + arguments[4]).min() < 1e-9
    for i, gradient in enumerate(gradients):
        np.testing.assert_allclose(gradient, native_gradients[i], atol=1e-6)
        # Counts, labels and weights can only move inwards.
        direction = rng.uniform(size=gradient.shape) * (
            1 - 2 * y if (i, link) == (1, "logit") else 1
        )
        moved = [a + 1e-6 * direction if j == i else a for j, a in enumerate(arguments)]
        difference = (differentiate(*moved)[0][0] - value) / 1e-6
        np.testing.assert_allclose(np.vdot(gradient, direction), difference, rtol=1e-3, atol=1e-3)


def test_gradients_agree_where_means_are_held_at_zero_and_columns_are_collinear():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(200, 30, 3)), 1.0 * rng.poisson(0.3, (200, 30))
    X[..., 1] = 2 * X[..., 0]
    layer = PoissonLayer(link="identity", penalty=lambda coef, _: 0.3 * cp.norm1(coef))
    native = functools.partial(jm.fit_poisson, link="identity", l1=0.3)

    def gradients(solver):
        def total(y, X):
            fit = solver(X, y)
            return fit.coef.sum(), fit.ok

        return map(np.asarray, jax.jit(jax.vmap(jax.grad(total, has_aux=True)))(y, X))

    (found, ok), (expected, layer_ok) = gradients(native), gradients(layer)
    assert layer_ok.all()
    assert ok.all()
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_many_rows_give_the_native_fit_however_many_means_are_at_zero():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(4, 400, 3))
    X[3, :100] = 0  # more equal rows than the step problem watches
    means = X @ [3, 1, 2] + np.array([2, -2.5, -4, -1])[:, None]
    y = 1.0 * rng.poisson(means.clip(0))
    weights = rng.uniform(0.5, 2, 400) * (np.arange(400) % 7 != 0)
    layer = PoissonLayer(
        link="identity", penalty=lambda coef, _: strength * cp.norm1(coef), parameters=[strength]
    )

    def answers(solver):
        def values(scale, y, l1, X):
            return summary(solver(X * scale[None], y, l1))

        def member(X, y):
            at, fn = (np.ones(3), y, 0.5), functools.partial(values, X=X)
            value, change = jax.jvp(fn, at, (np.arange(3.0), y, 1.0))
            return value, change, *jax.grad(lambda *at: fn(*at)[:-1].sum(), (0, 1, 2))(*at)

        return jax.jit(jax.vmap(member))(X, y)

    ours = answers(functools.partial(layer, weights=weights))
    native = answers(lambda X, y, l1: jm.fit_poisson(X, y, link="identity", l1=l1, weights=weights))
    fitted = np.einsum("kij,kj->ki", X, ours[0][:, :3]) + ours[0][:, 3:4]
    at_zero = ((fitted < 1e-7) & (weights > 0)[None]).sum(1)
    assert at_zero[0] == 0 < at_zero[1] <= 4 < 80 < at_zero[3]
    ours, native = (
        [*parts[:3], np.where(y > 0, parts[3], 0), parts[4]] for parts in (ours, native)
    )
    for found, expected in zip(ours, native, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize(
    ("link", "constraints", "penalty"),
    [
        ("logit", lambda coef, _: [cp.diff(coef) >= 0], None),
        ("logit", lambda coef, intercept: [cp.norm(coef) <= 1, intercept == 1], None),
        ("log", None, lambda coef, _: 2 * cp.tv(coef)),
        ("identity", lambda coef, _: [coef >= 0, cp.sum(coef) == 1], None),
    ],
)
def test_added_terms_agree_with_cvxpy(link, constraints, penalty):
    X, y = simulate(link, 60, 5)
    X[:, :2] = X[:, 1::-1]
    coef, intercept = cp.Variable(5), cp.Variable()
    eta = X @ coef + intercept
    kept = constraints(coef, intercept) if constraints else []
    if link == "identity":
        loss, kept = cp.sum(eta) - y[y > 0] @ cp.log(eta[y > 0]), [*kept, eta >= 0]
    else:
        loss = cp.sum((cp.logistic if link == "logit" else cp.exp)(eta)) - y @ eta
    objective = cp.Minimize(loss + (penalty(coef, intercept) if penalty else 0))
    cp.Problem(objective, kept).solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    fit = layer_for(link, constraints=constraints, penalty=penalty)(X, y)
    np.testing.assert_allclose(summary(fit)[:-1], [*coef.value, intercept.value], atol=2e-4)


@pytest.mark.parametrize("link", LINKS)
def test_each_failure_has_its_status_and_stays_to_itself(link, sharded):
    least = cp.Parameter()
    layer = layer_for(
        link, constraints=lambda coef, _: [coef[2] >= least, coef[2] <= 9], parameters=[least]
    )
    X, y = (np.stack([a] * 6).astype(np.float32) for a in simulate(link))
    floors = np.array([-9, 10, np.nan, -9, -9, -9], np.float32)
    X[3, :, 1] = 2 * X[3, :, 0]
    X[4, 0, 0] = np.nan
    X[5, :, 1] = (y[5] == 0) & (np.arange(40) % 2 == 0)

    def loss(X, y, least):
        fit = layer(X, y, least)
        return jnp.where(fit.ok, fit.coef.sum() + fit.log_likelihood, 0), fit

    gradients, fits = sharded(jax.grad(loss, (0, 1, 2), has_aux=True))(X, y, floors)
    failures = Status.INFEASIBLE, Status.INVALID_PARAMETERS, Status.RANK_DEFICIENT, Status.INVALID_X
    last = Status.SOLVED if link == "identity" else Status.SEPARATED
    assert fits.status.code.tolist() == [Status.SOLVED, *failures, last]
    assert fits.coef.dtype == np.float32
    ok = np.asarray(fits.ok)
    assert np.isnan(np.asarray(fits.coef)[~ok]).all()
    for gradient in map(np.asarray, gradients):
        assert np.isfinite(gradient).all()
        assert not gradient[~ok].any()
    assert np.asarray(gradients[0])[0].any()


def test_constraints_can_fix_what_the_data_leave_open():
    groups, y = np.eye(2)[[0, 0, 1, 1]], [1, 3, 4, 8]
    effects = PoissonLayer(link="log", constraints=lambda coef, _: [cp.sum(coef) == 0])
    half = np.log(3) / 2
    np.testing.assert_allclose(summary(effects(groups, y))[:3], [-half, half, np.log(2) + half])
    bounded = LogisticLayer(constraints=lambda coef, _: [coef <= 4])
    np.testing.assert_allclose(summary(bounded([-1, 1], [0, 1]))[:2], [4, 0], atol=1e-8)


@pytest.mark.parametrize("order", [1, 2])
def test_a_penalty_of_weight_zero_has_its_derivative(order):
    X, y = simulate("log")
    layer = PoissonLayer(
        link="log", penalty=lambda coef, _: strength * cp.norm(coef, order), parameters=[strength]
    )
    coef, change = jax.jit(lambda: jax.jvp(lambda s: layer(X, y, s).coef, [0.0], [1.0]))()
    coef, rows = np.asarray(coef), np.c_[X, np.ones(len(X))]
    means = np.exp(X @ coef) * y.sum() / np.exp(X @ coef).sum()
    slope = np.sign(coef) if order == 1 else coef / np.linalg.norm(coef)
    expected = -np.linalg.solve(rows.T * means @ rows, np.r_[slope, 0])[:-1]
    np.testing.assert_allclose(change, expected, atol=1e-4)


@pytest.mark.parametrize(("link", "l1"), [("log", 1e-7), ("logit", 1e-2)])
def test_a_weak_lasso_fixes_wide_data_unless_columns_repeat(link, l1):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15, 30))
    y = 1.0 + rng.poisson(2, 15) if link == "log" else 1.0 * (X[:, 0] + rng.normal(size=15) > 0)
    layer = layer_for(link, penalty=lambda coef, _: l1 * cp.norm1(coef))
    fit = layer(X, y)
    coef = np.asarray(fit.coef)
    score, used = X.T @ (y - np.asarray(fit.predict(X))) / l1, np.abs(coef) > 1e-4
    np.testing.assert_allclose(score[used], np.sign(coef[used]), atol=1e-3)
    assert np.abs(score[~used]).max() < 1
    X[:, np.argmin(used)] = X[:, np.abs(coef).argmax()]
    assert layer(X, y).status == Status.RANK_DEFICIENT


@pytest.mark.parametrize("link", LINKS)
def test_the_units_of_X_do_not_matter(link):
    X, y = simulate(link)
    layer = layer_for(link, constraints=lambda coef, _: [coef >= 0])
    units = np.array([1, 1e-4, 1e5])
    fits = jax.vmap(layer, (0, None))(units[:, None, None] * X, y)
    coefs = np.asarray(fits.coef) * units[:, None]
    assert fits.ok.all()
    np.testing.assert_allclose(coefs[1:], coefs[[0, 0]], atol=1e-6)


def test_constraints_may_force_predictors_that_overflow():
    layer = PoissonLayer(link="log", constraints=lambda coef, _: [coef >= 800])
    fit = layer([0, 0.5, 1], [1, 2, 3])
    np.testing.assert_allclose([fit.coef[0], fit.intercept], [800, np.log(6) - 800])


def test_a_positive_count_whose_mean_must_be_zero_is_infeasible():
    layer = PoissonLayer(link="identity", fit_intercept=False)
    assert layer([1, 0, 2], [1, 1, 1]).status == Status.INFEASIBLE
    np.testing.assert_allclose(layer([1, 0, 2], [1, 0, 5]).coef, [2])


def test_frames_trials_and_large_data():
    X, y = simulate("logit", 3000, 24)
    layer = LogisticLayer(constraints=lambda coef, _: [coef[1:] == 0])
    frame = pd.DataFrame(X).add_prefix("c")
    fit = layer(frame, 2 * y, trials=2)
    assert fit.names == tuple(frame)
    residuals = y - fit.predict(frame)
    np.testing.assert_allclose([residuals.sum(), residuals @ X[:, 0]], 0, atol=1e-7)


def test_inference_refuses_a_constrained_fit():
    X, y = simulate("logit")
    fit = LogisticLayer(constraints=lambda coef, _: [coef >= 0])(X, y)
    inference = jm.infer(fit, X, y)
    assert inference.status == Status.CONSTRAINED
    assert np.isnan([inference.aic, *inference.standard_errors]).all()


@pytest.mark.parametrize(
    ("terms", "values", "message"),
    [
        ({"constraints": [cp.Variable() >= 0]}, (), "constraints must be a function"),
        ({"constraints": lambda coef, _: [True]}, (), "list of CVXPY Constraints"),
        ({"constraints": lambda coef, _: [cp.norm(coef) >= 1]}, (), "not convex"),
        ({"penalty": lambda coef, _: cp.abs(coef)}, (), "one scalar"),
        ({"penalty": lambda coef, _: strength * cp.norm(coef)}, (), "lacks strength"),
        ({"penalty": lambda c, _: strength * cp.norm(c), "parameters": [strength]}, (), "got 0"),
        (
            {"penalty": lambda c, _: strength * cp.norm(c), "parameters": [strength]},
            (-1,),
            "nonneg",
        ),
    ],
)
def test_faults_in_the_terms_are_named(terms, values, message):
    with pytest.raises(ValueError, match=message):
        LogisticLayer(**terms)(*simulate("logit"), *values)


def test_size_limits():
    with pytest.raises(ValueError, match="1 to 500 columns"):
        LogisticLayer()(np.ones((2, 501)), [0, 1])
    with pytest.raises(ValueError, match="limit is 200"):
        UtilityLayer()(jm.Preferences(np.ones((201, 2))))


def test_the_utility_is_the_native_one_and_agrees_with_differences():
    rng = np.random.default_rng(0)
    baskets, layer = rng.uniform(size=(10, 2)), UtilityLayer()
    scores, direction = np.sqrt(baskets).sum(1), rng.normal(size=(10, 2))

    def with_change(solver):
        def numbers(baskets, scores):
            u = solver(jm.Preferences.from_scores(baskets, scores, basket_mask=np.arange(10) != 3))
            return jnp.concatenate([u.values, u.subgradients.ravel(), u([[0.4, 0.5]])]), u.status

        return jax.jit(
            lambda a, s: jax.jvp(lambda a: numbers(a, s), [a], [direction], has_aux=True)
        )

    ours = with_change(layer)
    value, change, _ = ours(baskets, scores)
    expected = with_change(jm.fit_utility)(baskets, scores)
    np.testing.assert_allclose([value, change], expected[:2], rtol=1e-5, atol=1e-5)
    later, earlier = (ours(baskets + h * direction, scores)[0] for h in (1e-5, -1e-5))
    known = np.isfinite(value)
    assert known.sum() == 28
    np.testing.assert_allclose(change[known], (later - earlier)[known] / 2e-5, rtol=1e-3, atol=1e-2)
    assert ours(baskets, -scores)[2] == Status.INCONSISTENT


def test_a_utility_with_added_terms():
    layer = UtilityLayer(
        constraints=lambda _, slopes: [slopes[:, 0] >= strength, slopes <= 5], parameters=[strength]
    )
    prefs = jm.Preferences([[0.0], [1.0], [3.0]], strict=[(1, 0)])
    change, u = jax.jit(
        jax.vmap(jax.grad(lambda least: ((u := layer(prefs, least)).values[0], u), has_aux=True))
    )(np.array([2.0, 6.0]))
    assert u.status.code.tolist() == [Status.SOLVED, Status.INFEASIBLE]
    np.testing.assert_allclose(u.values[0], [-6, -4, 0], atol=1e-8)
    np.testing.assert_allclose(change, [-3, 0], atol=1e-6)


def test_a_bound_on_the_coefficient_of_a_huge_column_holds_in_the_derivative():
    layer = LogisticLayer(
        constraints=lambda coef, _: [coef >= 0], penalty=lambda coef, _: 1e-6 * cp.norm1(coef)
    )
    (X, y), direction = simulate("logit", 200), np.cos(np.arange(200))

    @jax.jit
    def coef(scales, shift):
        fit = functools.partial(layer, X * scales[None], y)
        return jax.jvp(lambda t: fit(weights=1 + t * direction).coef * scales, (shift,), (1.0,))

    (values, _), (up, _), (down, _) = (coef(np.ones(3), h) for h in (0.0, 1e-4, -1e-4))
    assert abs(values[2]) < 1e-9
    for scales in [1, 1, 1e6], [1, 1e5, 1e8], [1e6, 1e6, 1e6]:
        found = coef(np.array(scales), 0.0)
        np.testing.assert_allclose(found, [values, (up - down) / 2e-4], atol=1e-5)


def test_terms_on_huge_columns_fix_what_they_would_on_others():
    X, y = simulate("logit", 80)
    copies = 1e4 * X[:, [0, 1, 0]]
    ridge = LogisticLayer(penalty=lambda coef, _: cp.sum_squares(coef))(copies, y)
    np.testing.assert_allclose(ridge.coef, jm.fit_logistic(copies, y, l2=2.0).coef, rtol=1e-3)
    tied = LogisticLayer(constraints=lambda coef, _: [cp.sum(coef) == 0])(X * [1e9, 1, 1], y)
    expected = jm.fit_logistic(np.c_[X[:, 0] - X[:, 2] / 1e9, X[:, 1] - X[:, 2]], y).coef
    np.testing.assert_allclose(tied.coef[:2] * np.array([1e9, 1]), expected, rtol=1e-6)


def with_years(count):
    """The years since 2015, the columns year and year², which float32 holds exactly, and y."""
    rng = np.random.default_rng(0)
    since = rng.integers(0, count, 300)
    y = rng.logistic((since - since.mean()) ** 2 / since.var() - 1) > 0
    return since, np.float32([2015 + since, (2015 + since) ** 2]).T, np.float32(y)


def test_float32_gradients_on_years_and_their_squares():
    (since, X, y), layer = with_years(11), LogisticLayer()

    def gradient(fit, X, y):
        return jax.grad(lambda w: (f := fit(X, y, weights=w)).coef[1] + f.log_likelihood / 1e4)

    exact = gradient(jm.fit_logistic, 1.0 * np.c_[since, since**2], np.float64(y))(np.ones(300))
    rough = gradient(layer, X, y)(np.ones(300, np.float32))
    np.testing.assert_allclose(np.asarray(rough), exact, atol=1e-4 * abs(exact).max())


def test_a_penalty_does_not_hide_columns_that_are_only_nearly_collinear():
    layer = LogisticLayer(penalty=lambda coef, _: 1e-3 * cp.norm1(coef))
    _, X, y = with_years(4)
    assert layer(X, y).status == Status.RANK_DEFICIENT
    centimetres = np.random.default_rng(0).normal(170, 10, 300)
    lengths = np.c_[centimetres, centimetres / 2.54]
    expected = jm.fit_logistic(lengths[:, :1], y, l1=1e-3).coef
    np.testing.assert_allclose(layer(np.float32(lengths), y).coef, [*expected, 0], atol=1e-6)
