"""Drawing responses from given coefficients."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import as_key, as_rows, as_scalar, as_vector, cast, float_dtype
from jaxopt_models._regression.draws import binomial, poisson
from jaxopt_models._regression.families import Family, Logistic, poisson_family
from jaxopt_models._regression.likelihood import linear_predictor
from jaxopt_models._status import is_concrete


def _means(family: Family, coef: Any, intercept: Any, X: Any, offset: Any) -> Array:
    X = as_rows("X", X)
    coef, intercept = as_vector("coef", coef, X.shape[1]), as_scalar("intercept", intercept)
    arguments: Any = coef, intercept, X, as_vector("offset", offset, len(X), broadcast=True)
    return family.mean(linear_predictor(family, *cast(arguments, float_dtype(X, coef))))


def _checked(draws: Array, valid: Array, message: str) -> Array:
    if is_concrete(valid) and not valid.all():
        raise ValueError(message)
    return jnp.where(valid, draws, jnp.nan)


def simulate_poisson(
    key: Any, coef: Any, intercept: Any, X: Any, *, link: str, offset: Any = 0.0
) -> Array:
    """A count for each row of X, as floats. An impossible mean raises, or gives NaN when traced.

    >>> simulate_poisson(jax.random.key(0), [2.0], 0.0, [0, 0, 0], link="identity").tolist()
    [0.0, 0.0, 0.0]
    """
    mean = _means(poisson_family(link), coef, intercept, X, offset)
    message = "coef, intercept, X and offset give a mean that is negative, NaN or infinite."
    return _checked(poisson(as_key(key), mean), (mean >= 0) & (mean < jnp.inf), message)


def simulate_logistic(
    key: Any, coef: Any, intercept: Any, X: Any, *, offset: Any = 0.0, trials: Any = None
) -> Array:
    """A label 0 or 1 for each row of X, or with `trials` a number of successes, as floats.

    >>> simulate_logistic(jax.random.key(0), [50.0], 0.0, [-1, 1], trials=7).tolist()
    [0.0, 7.0]
    """
    key, chance = as_key(key), _means(Logistic(), coef, intercept, X, offset)
    if trials is None:
        draws = jax.random.bernoulli(key, chance).astype(chance.dtype)
    else:
        trials = jnp.asarray(as_vector("trials", trials, len(chance), broadcast=True), chance.dtype)
        whole = (trials >= 0) & (trials == jnp.round(trials)) & (trials < jnp.inf)
        draws = binomial(key, jnp.where(whole, trials, 0), jnp.nan_to_num(chance))
        draws = _checked(draws, whole, "trials must be whole numbers, at least 0.")
    return _checked(draws, ~jnp.isnan(chance), "coef, intercept, X or offset holds NaN.")
