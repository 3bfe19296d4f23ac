"""Drawing responses from given coefficients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._arrays import as_key, as_rows, as_scalar, as_vector, cast, float_dtype
from jaxopt_models._regression.draws import binomial, poisson
from jaxopt_models._regression.families import Family, Logistic, poisson_family
from jaxopt_models._regression.likelihood import check_labels, linear_predictor
from jaxopt_models._status import is_concrete


def _as_arrays(coef: Any, intercept: Any, X: Any, offset: Any, trials: Any = None) -> tuple:
    check_labels(X, coef, offset=offset, trials=trials)
    X = as_rows("X", X)
    coef, intercept = as_vector("coef", coef, X.shape[1]), as_scalar("intercept", intercept)
    arguments = coef, intercept, X, as_vector("offset", offset, len(X), broadcast=True)
    trials = None if trials is None else as_vector("trials", trials, len(X), broadcast=True)
    return cast((arguments, trials), float_dtype(X, coef))


@jax.jit
def _counts(key: Array, family: Family, arrays: tuple[Array, ...]) -> tuple[Array, Array]:
    mean = family.mean(linear_predictor(family, *arrays))
    valid = (mean >= 0) & (mean < jnp.inf)
    return jnp.where(valid, poisson(key, mean), jnp.nan), valid.all()[None]


@jax.jit
def _successes(key: Array, arrays: tuple[Array, ...], trials: Array | None) -> tuple[Array, Array]:
    chance = Logistic().mean(linear_predictor(Logistic(), *arrays))
    known = ~jnp.isnan(chance)
    if trials is None:
        labels = jax.random.bernoulli(key, chance).astype(chance.dtype)
        return jnp.where(known, labels, jnp.nan), known.all()[None]
    whole = (trials >= 0) & (trials == jnp.round(trials)) & (trials < jnp.inf)
    draws = binomial(key, jnp.where(known & whole, trials, 0), jnp.nan_to_num(chance))
    return jnp.where(known & whole, draws, jnp.nan), jnp.stack([known.all(), whole.all()])


def _checked(result: tuple[Array, Array], *messages: str) -> Array:
    """The draws, unless one of the tests that come with them has failed."""
    draws, passed = result
    if is_concrete(passed) and not np.asarray(passed).all():
        raise ValueError(messages[np.asarray(passed).argmin()])
    return draws


def simulate_poisson(
    key: Any, coef: Any, intercept: Any, X: Any, *, link: str, offset: Any = 0.0
) -> Array:
    """A count for each row of X, as floats. An impossible mean raises, or gives NaN when traced.

    >>> simulate_poisson(jax.random.key(0), [2.0], 0.0, [0, 0, 0], link="identity").tolist()
    [0.0, 0.0, 0.0]
    """
    arrays, _ = _as_arrays(coef, intercept, X, offset)
    message = "coef, intercept, X and offset give a mean that is negative, NaN or infinite."
    return _checked(_counts(as_key(key), poisson_family(link), arrays), message)


def simulate_logistic(
    key: Any, coef: Any, intercept: Any, X: Any, *, offset: Any = 0.0, trials: Any = None
) -> Array:
    """A label 0 or 1 for each row of X, or with `trials` a number of successes, as floats.

    >>> simulate_logistic(jax.random.key(0), [50.0], 0.0, [-1, 1], trials=7).tolist()
    [0.0, 7.0]
    """
    return _checked(
        _successes(as_key(key), *_as_arrays(coef, intercept, X, offset, trials)),
        "coef, intercept, X or offset holds NaN.",
        "trials must be whole numbers, at least 0.",
    )
