import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

X, Y = oracle.draw("logit", 0, np.float32)
X = np.round(10 * X)


def spoiled(array, value):
    array = array.copy()
    array[3] = value
    return array


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (X.tolist(), Y.tolist()),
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
        ({"X": pd.DataFrame({"size": ["1"] * len(Y)})}, "X must hold real numbers"),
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


def test_link_has_no_default():
    with pytest.raises(TypeError, match="link"):
        jm.fit_poisson(X, Y)
    with pytest.raises(ValueError, match="link must be"):
        jm.fit_poisson(X, Y, link="sqrt")


def test_statuses_print_as_sentences():
    fits = jax.vmap(jm.fit_logistic, (None, 0))(X, np.stack([Y, Y, X[:, 0] > 5]))
    assert str(fits.status[0]) == "Solved: the optimality conditions hold."
    assert str(fits.status).splitlines()[1].startswith("1 of 3: The data are separated")
