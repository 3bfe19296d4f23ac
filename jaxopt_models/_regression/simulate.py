"""Drawing responses from given coefficients."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import as_key, as_rows, as_scalar, as_vector, cast, float_dtype
from jaxopt_models._frames import check_order
from jaxopt_models._regression.draws import binomial, poisson
from jaxopt_models._regression.families import Family, Logistic, poisson_family
from jaxopt_models._regression.likelihood import linear_predictor
from jaxopt_models._status import is_concrete


def _as_arrays(coef: Any, intercept: Any, X: Any, offset: Any) -> tuple[Any, ...]:
    check_order(getattr(X, "index", None), "the frame's rows", offset=offset)
    check_order(getattr(X, "columns", None), "X's columns", coef=coef)
    X = as_rows("X", X)
    coef, intercept = as_vector("coef", coef, X.shape[1]), as_scalar("intercept", intercept)
    arguments = coef, intercept, X, as_vector("offset", offset, len(X), broadcast=True)
    return cast(arguments, float_dtype(X, coef))


@jax.jit
def _counts(key: Array, family: Family, arrays: tuple[Array, ...]) -> Array:
    mean = family.mean(linear_predictor(family, *arrays))
    return jnp.where((mean >= 0) & (mean < jnp.inf), poisson(key, mean), jnp.nan)


@jax.jit
def _successes(key: Array, arrays: tuple[Array, ...], trials: Array | None) -> Array:
    chance = Logistic().mean(linear_predictor(Logistic(), *arrays))
    if trials is None:
        labels = jax.random.bernoulli(key, chance).astype(chance.dtype)
        return jnp.where(jnp.isnan(chance), jnp.nan, labels)
    valid = (trials >= 0) & (trials == jnp.round(trials)) & (trials < jnp.inf) & ~jnp.isnan(chance)
    draws = binomial(key, jnp.where(valid, trials, 0), jnp.nan_to_num(chance))
    return jnp.where(valid, draws, jnp.nan)


@jax.jit
def _has_nan(draws: Array) -> Array:
    return jnp.isnan(draws).any()


def _checked(draws: Array, message: str) -> Array:
    if is_concrete(faulty := _has_nan(draws)) and faulty:
        raise ValueError(message)
    return draws


def simulate_poisson(
    key: Any, coef: Any, intercept: Any, X: Any, *, link: str, offset: Any = 0.0
) -> Array:
    """A count for each row of X, as floats. An impossible mean raises, or gives NaN when traced.

    >>> simulate_poisson(jax.random.key(0), [2.0], 0.0, [0, 0, 0], link="identity").tolist()
    [0.0, 0.0, 0.0]
    """
    draws = _counts(as_key(key), poisson_family(link), _as_arrays(coef, intercept, X, offset))
    message = "coef, intercept, X and offset give a mean that is negative, NaN or infinite."
    return _checked(draws, message)


def simulate_logistic(
    key: Any, coef: Any, intercept: Any, X: Any, *, offset: Any = 0.0, trials: Any = None
) -> Array:
    """A label 0 or 1 for each row of X, or with `trials` a number of successes, as floats.

    >>> simulate_logistic(jax.random.key(0), [50.0], 0.0, [-1, 1], trials=7).tolist()
    [0.0, 7.0]
    """
    arrays, message = (
        _as_arrays(coef, intercept, X, offset),
        "coef, intercept, X or offset holds NaN",
    )
    if trials is not None:
        check_order(getattr(X, "index", None), "the frame's rows", trials=trials)
        trials = cast(as_vector("trials", trials, len(arrays[2]), broadcast=True), arrays[2].dtype)
        message = f"trials must be whole numbers, at least 0; or else {message}"
    return _checked(_successes(as_key(key), arrays, trials), f"{message}.")
