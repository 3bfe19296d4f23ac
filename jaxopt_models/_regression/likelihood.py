"""Linear predictors and log-likelihoods of given coefficients."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import (
    as_scalar,
    as_vector,
    cast,
    differentiable_if,
    float_dtype,
    matmul,
    nan_unless,
)
from jaxopt_models._frames import check_order
from jaxopt_models._regression.families import (
    Binomial,
    Family,
    Logistic,
    PoissonIdentity,
    poisson_family,
)
from jaxopt_models._regression.reading.data import Data, as_data, finite_rows, vectors_status
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import Status, first_failure, first_status, raise_if_invalid


def predictor_rounding(coef: Array, intercept: Array, X: Array, offset: Array) -> Array:
    """How far rounding can move each row's X @ coef + intercept + offset."""
    magnitude = (jnp.abs(X) * jnp.abs(coef)[None]).sum(1) + jnp.abs(intercept) + jnp.abs(offset)
    return jax.lax.stop_gradient(jnp.finfo(X.dtype).eps * magnitude)


def linear_predictor(
    family: Family, coef: Array, intercept: Array, X: Array, offset: Array
) -> Array:
    eta = matmul(X, coef) + intercept + offset
    if not isinstance(family, PoissonIdentity):
        return eta
    # A mean of exactly 0 often rounds to just below it, and must not become impossible.
    rounding = predictor_rounding(coef, intercept, X, offset)
    # A coefficient of 0 is only known to the rounding of the others, and of the other rows.
    own = predictor_rounding(
        jnp.full_like(coef, jnp.abs(coef).max(initial=0)), intercept, X, offset
    )
    slack = 4 * jnp.minimum(own, jnp.max(rounding, where=jnp.isfinite(rounding), initial=0))
    return jnp.where((eta < 0) & (eta >= -slack), eta - jax.lax.stop_gradient(eta), eta)


def usable_rows(
    family: Family, coef: Array, intercept: Array, data: Data
) -> tuple[Data, Array | bool]:
    """The data with harmless values in masked rows, and the rows that were not replaced.

    A row of zero weight is kept if the derivative in its weight is finite.
    """
    if data.weights is None:
        return data, True
    X, finite = finite_rows(data.X)
    eta = matmul(X, coef) + intercept + data.row_offsets()
    finite &= jnp.isfinite(family.log_density(eta, data.y)) & jnp.isfinite(eta)
    usable = (data.weights != 0) | (finite & family.is_valid(data.y))
    return data._replace(X=X).keep_rows(usable), usable


def total_log_density(family: Family, eta: Array, data: Data) -> Array:
    """The log-likelihood at η, whatever the masked rows hold. It is not for differentiating."""
    weights = data.row_weights()
    return (weights * family.log_density(eta, data.y)).sum(where=weights != 0)


def log_likelihood(family: Family, coef: Array, intercept: Array, data: Data) -> Array:
    data, usable = usable_rows(family, coef, intercept, data)
    eta = linear_predictor(family, coef, intercept, data.X, data.row_offsets())
    return (data.row_weights() * family.log_density(jnp.where(usable, eta, 1), data.y)).sum()


@jax.jit
@on_any_mesh
def checked_log_likelihood(
    family: Family, coef: Array, intercept: Array, data: Data
) -> tuple[Array, Array]:
    """The log-likelihood, and the status of the data."""
    # Half a row's mean is finite just if its entries are, and is quicker to test.
    halves = matmul(data.X, jnp.full_like(coef, 0.5) / len(coef))
    valid_X = jnp.all(jnp.isfinite(halves), where=data.as_proportions()[0].row_weights() != 0)
    code = first_failure(vectors_status(family, data), first_status((~valid_X, Status.INVALID_X)))
    ok = (code == Status.SOLVED) & jnp.isfinite(coef).all() & jnp.isfinite(intercept)
    coef, intercept, data = differentiable_if(ok, (coef, intercept, data))
    data, constant = data.as_proportions()
    return nan_unless(ok, log_likelihood(family, coef, intercept, data) + constant), code


def check_labels(X: Any, coef: Any, **vectors: Any) -> None:
    check_order(getattr(X, "index", None), "the frame's rows", **vectors)
    check_order(getattr(X, "columns", None), "X's columns", coef=coef)


def _evaluate(family: Family, coef: Any, intercept: Any, X: Any, y: Any, **vectors: Any) -> Array:
    check_labels(X, coef, y=y, **vectors)
    data = as_data(X, y, **vectors)
    coef = as_vector("coef", coef, data.X.shape[1])
    arguments = coef, as_scalar("intercept", intercept), data
    value, code = checked_log_likelihood(family, *cast(arguments, float_dtype(coef, *data)))
    raise_if_invalid(code)
    return value


def poisson_log_likelihood(
    coef: Any, intercept: Any, X: Any, y: Any, *, link: str, weights: Any = None, offset: Any = None
) -> Array:
    """Σ wᵢ (yᵢ log μᵢ − μᵢ − log yᵢ!), where link(μ) = X @ coef + intercept + offset.

    With `link="identity"` the value is −inf if a mean is negative, or zero where y > 0.
    Invalid data raise `ValueError`, or give NaN when traced.

    >>> float(poisson_log_likelihood([2.0], 0.0, [[0.0], [1.0]], [0, 0], link="identity"))
    -2.0
    """
    return _evaluate(poisson_family(link), coef, intercept, X, y, weights=weights, offset=offset)


def logistic_log_likelihood(
    coef: Any,
    intercept: Any,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
) -> Array:
    """Σ wᵢ (yᵢ ηᵢ − log(1 + exp ηᵢ)), where η = X @ coef + intercept + offset.

    With `trials`, y counts successes and the value is binomial, log C(trials, y) included.
    Invalid data raise `ValueError`, or give NaN when traced.

    >>> float(logistic_log_likelihood([1000.0], 0.0, [[1.0], [2.0]], [0, 1]))
    -1000.0
    """
    family = Logistic() if trials is None else Binomial()
    return _evaluate(family, coef, intercept, X, y, weights=weights, offset=offset, trials=trials)
