import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxopt_models as jm
from jaxopt_models import plots
from tests.support import regression_oracle as oracle

X, Y = oracle.draw("logit", 0, np.float32)
X = np.round(10 * X)
FRAME, KEY = pd.DataFrame(X, columns=list("abc")), jax.random.key(0)


def spoiled(array, value):
    array = array.copy()
    array[3] = value
    return array


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (X.tolist(), Y.tolist()),
        (FRAME.set_axis(FRAME.index + 7), pd.Series(Y)),
        (X.astype(np.uint8), Y.astype(bool)),
        (X.astype(np.float16), Y[:, None]),
        (jnp.asarray(X, jnp.bfloat16), jnp.asarray(Y, int)),
        (pd.DataFrame(X).astype({0: "Int64", 1: int}), pd.Series(Y).astype("boolean")),
    ],
)
def test_data_as_users_hold_it(features, labels):
    np.testing.assert_array_equal(
        jm.fit_logistic(features, labels).coef, jm.fit_logistic(X, Y).coef
    )


def test_a_zero_weight_masks_a_missing_value_in_a_frame():
    frame, weights = pd.DataFrame(spoiled(X, np.nan)).astype("Int64"), spoiled(np.ones(len(Y)), 0)
    fits = (jm.fit_logistic(features, Y, weights=weights) for features in (frame, X))
    np.testing.assert_array_equal(*(fit.coef for fit in fits))


def test_float32_stays_float32_under_x64(x64):
    fit = jm.fit_logistic(X, Y.astype(int), l2=0.5)
    assert fit.coef.dtype == fit.predict(X).dtype == np.float32


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[None]}, "X must have shape"),
        ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
        ({"X": [[1, 2], [3]]}, "X must be a dense"),
        ({"X": pd.DataFrame({"size": ["1"] * len(Y)})}, "real numbers.*columns size"),
        ({"X": pd.DataFrame(X).assign(day=pd.Timestamp(0))}, "X must be .*columns day"),
        ({"X": KEY}, "X must hold real numbers, but is a random key"),
        ({"l2": 10**400}, "l2 holds an integer too large"),
        ({"y": None}, "y must hold real numbers, but is None"),
        ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "y has the labels of the frame's rows in another"),
        ({"X": FRAME, "l2": pd.Series([9, 0, 0], list("cba"))}, "l2 has the labels of X's columns"),
        ({"fit_intercept": "no"}, "fit_intercept must be True or False"),
        ({"firth": None}, "firth must be True or False"),
        ({"X": np.ma.masked_equal(X, 3)}, "X holds NaN"),
        ({"y": Y[1:]}, r"y must have shape \(60,\)"),
        ({"y": 2 * Y - 1}, "Code the classes as 0 and 1"),
        ({"l2": [1, 2]}, "l2 must be a scalar"),
        ({"l1": -1}, "l1 must be finite"),
        ({"lower": 1, "upper": 0}, "lower and upper must"),
        ({"lower": [0, np.nan, 0]}, "lower and upper must"),
        ({"start": np.zeros(3)}, "start must be a Fit or a tuple"),
        ({"X": np.zeros((2, 10_001)), "y": [0, 1]}, "the limit is 10,000"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        jm.fit_logistic(**{"X": X, "y": Y} | changes)


@pytest.mark.parametrize(
    ("name", "value", "status"),
    [
        ("X", spoiled(X, np.inf), jm.Status.INVALID_X),
        ("y", spoiled(Y, -1), jm.Status.INVALID_COUNTS),
        ("weights", spoiled(Y, -1), jm.Status.INVALID_WEIGHTS),
        ("weights", 0 * Y, jm.Status.INVALID_WEIGHTS),
        ("offset", spoiled(Y, np.nan), jm.Status.INVALID_OFFSET),
        ("l2", -1.0, jm.Status.INVALID_L2),
    ],
)
def test_bad_values_raise_or_set_a_status_when_traced(name, value, status):
    arguments = {"X": X, "y": Y, "weights": Y + 1, "offset": Y, "l2": 0.0, name: value}
    with pytest.raises(ValueError, match=f"^{name} "):
        jm.fit_poisson(link="log", **arguments)
    fit = traced_fit(link="log", **arguments)
    assert fit.status == status
    assert np.isnan([*fit.coef, fit.intercept, fit.log_likelihood]).all()


traced_fit = jax.jit(jm.fit_poisson, static_argnames="link")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": Y + 1}, "Code the classes as 0 and 1"),
        ({"y": 2 * Y - 1}, "Code the classes as 0 and 1"),
        ({"y": Y[1:]}, "y must have shape"),
        ({"fit": X}, "fit must be a Fit, not ndarray"),
    ],
)
@pytest.mark.parametrize("call", [jm.Fit.residuals, jm.infer, plots.plot_fit, plots.plot_residuals])
def test_data_held_against_a_fit_are_checked(call, changes, message):
    arguments = {"fit": jm.fit_logistic(X[:, 0], Y), "X": X[:, 0], "y": Y} | changes
    with pytest.raises(ValueError, match=message):
        call(*arguments.values())


def test_a_missing_or_traced_bad_value_spoils_only_its_own_residual():
    fit = jm.fit_logistic(X[:, 0], Y)
    expected = spoiled(np.array(fit.residuals(X[:, 0], Y)), np.nan)
    np.testing.assert_array_equal(fit.residuals(X[:, 0], spoiled(Y, np.nan)), expected)
    traced = jax.jit(jm.Fit.residuals)(fit, X[:, 0], spoiled(Y, 2))
    np.testing.assert_allclose(traced, expected, 1e-6)


def test_a_failure_stays_nan_through_compiled_arithmetic():
    fit = jm.fit_poisson(X[:, [0, 0, 1]], Y, link="log")
    assert np.isnan(fit.predict(X)).all()
    assert np.isnan(jax.jit(jm.Fit.predict)(fit, X)).all()


def many(fit, count=10**7):
    return jax.tree.map(lambda a: np.broadcast_to(a, (count, *a.shape)), fit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: jm.infer(fit, spoiled(X[:, 0], np.nan), Y), "X holds NaN"),
        (lambda fit: jm.infer(fit, X[:, 0], Y, covariance=np.eye(2)), "covariance must be one of"),
        (lambda fit: jm.infer(fit, X[:, 0], Y).summary(95), "level must be a fraction"),
        (lambda fit: jm.likelihood_ratio_test(many(fit, 2), many(fit, 3)), "matching shapes"),
        (lambda fit: many(fit).predict(np.broadcast_to(X[0, 0], 10**7)), "GB.*some of the fits"),
        (lambda fit: plots.plot_path(fit), "path must be a Path"),
        (lambda fit: plots.plot_residuals(fit, X[:, 0], np.nan * Y), "no complete row"),
        (lambda _: jm.logistic_log_likelihood(X[0], 0, FRAME, FRAME.a[::-1]), "another order"),
        (lambda _: jm.logistic_log_likelihood(FRAME.loc[0][::-1], 0, FRAME, Y), "another order"),
        (lambda _: jax.jit(jm.fit_logistic)(X, Y, firth=True), "firth cannot be traced"),
        (lambda _: jm.fit_path(X, Y, link="log", wieghts=Y), "wieghts is not an option"),
        (lambda _: jm.fit_path(X, Y, link="log", length=10**13), "length=.* GB.*fewer"),
        (lambda _: jm.fit_path(X, Y, link="log", l2=[[1], [1, 2]]), "l2 must be a dense"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(jm.fit_logistic(X[:, 0], Y))


@pytest.mark.parametrize("term", ["name", "C(number)", "C(number // 200):C(number)", "shop:town"])
def test_a_formula_refuses_too_many_categories(term):
    number = np.arange(40_000)
    table = pd.DataFrame({"y": 1, "number": number, "shop": number % 200, "town": number // 200})
    table = table.assign(name=number.astype(str)).astype({"shop": "category", "town": str})
    with pytest.raises(ValueError, match="columns, and the limit is 10,000"):
        jm.fit_poisson(f"y ~ {term}", table, link="log")


def test_link_has_no_default():
    with pytest.raises(TypeError, match="link"):
        jm.fit_poisson(X, Y)
    with pytest.raises(ValueError, match="link must be"):
        jm.fit_poisson(X, Y, link="sqrt")


def test_statuses_print_as_sentences():
    fits = jax.vmap(jm.fit_logistic, (None, 0))(X, np.stack([Y, Y, X[:, 0] > 5]))
    assert str(fits.status[0]) == "Solved: the optimality conditions hold."
    assert str(fits.status).splitlines()[1].startswith("1 of 3: The data are separated")
