"""`fit_poisson`, `fit_logistic` and their result."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import (
    as_rows,
    as_scalar,
    as_vector,
    cast,
    differentiable_if,
    float_dtype,
    matmul,
    nan_unless,
)
from jaxopt_models._batching import vmaps_in_pieces
from jaxopt_models._regression import newton
from jaxopt_models._regression.data import Data, as_data, data_status
from jaxopt_models._regression.families import Family, Logistic, PoissonIdentity, poisson_family
from jaxopt_models._regression.implicit import Solution, differentiable_beta
from jaxopt_models._regression.likelihood import (
    linear_predictor,
    log_likelihood,
    predictor_rounding,
)
from jaxopt_models._regression.problem import standardize
from jaxopt_models._status import (
    Result,
    Status,
    StatusArray,
    first_failure,
    first_status,
    raise_if_invalid,
)


@chex.dataclass(frozen=True, mappable_dataclass=False)
class Fit(Result):
    """A fitted model. Unless `ok`, its coefficients and log-likelihood are NaN."""

    coef: Array
    intercept: Array
    log_likelihood: Array  # without the penalty
    status: StatusArray
    steps: Array
    family: Family

    def predict(self, X: Any, *, offset: Any = 0.0) -> Array:
        """The mean count, or P(y = 1), for each row of X; a batch of fits gives (..., rows)."""
        X = as_rows("X", X, self.coef.shape[-1])
        offset = as_vector("offset", offset, len(X), broadcast=True)
        return _predict(self, *cast((X, offset), self.coef.dtype))


@jax.jit
def _predict(fit: Fit, X: Array, offset: Array) -> Array:
    if fit.intercept.ndim:
        return jax.vmap(_predict, (0, None, None))(fit, X, offset)
    inputs = differentiable_if(fit.ok, (fit.coef, fit.intercept, X, offset))
    return fit.family.mean(linear_predictor(fit.family, *inputs))


def _solve(family: Family, intercept: bool, data: Data, l2: Array) -> tuple[Solution, Array, Array]:
    code = first_failure(
        data_status(family, data),
        first_status(
            ((data.row_weights() == 0).all(), Status.INVALID_WEIGHTS),
            (~((l2 >= 0) & (l2 < jnp.inf)), Status.INVALID_L2),
        ),
    )
    problem, scaling = standardize(data, l2, intercept)
    last, basis = newton.minimize(family, problem, intercept, code)
    rows = last.rows if isinstance(family, PoissonIdentity) else None
    return Solution(last.beta, rows, basis, scaling), last.code, last.steps


def _keep_means_nonnegative(coef: Array, intercept: Array, data: Data) -> Array:
    """Raise the intercept by rounding error, so that a mean of 0 does not evaluate below 0."""
    X, offset = data.weighted_rows().X, data.weighted_rows().row_offsets()
    mean = matmul(X, coef) + intercept + offset
    shortfall = predictor_rounding(coef, intercept, X, offset) - mean
    return intercept + lax.stop_gradient(shortfall.max(where=data.row_weights() > 0, initial=0))


@functools.partial(jax.jit, static_argnames="fit_intercept")
def _fit(family: Family, data: Data, l2: Array, fit_intercept: bool) -> Fit:
    member_bytes = (data.X.size + len(data.y)) * data.X.dtype.itemsize
    solve = vmaps_in_pieces(functools.partial(_solve, family, fit_intercept), member_bytes)
    solution, code, steps = solve(*lax.stop_gradient((data, l2)))
    ok = code == Status.SOLVED
    data, l2 = differentiable_if(ok, (data, l2))
    beta = differentiable_beta(family, fit_intercept, solution, data, l2)
    coef, intercept = solution.scaling.restore(beta, fit_intercept)
    if isinstance(family, PoissonIdentity) and fit_intercept:
        intercept = _keep_means_nonnegative(coef, intercept, data)
    value = log_likelihood(family, coef, intercept, data)
    coef, intercept, value = nan_unless(ok, (coef, intercept, value))
    return Fit(
        coef=coef,
        intercept=intercept,
        log_likelihood=value,
        status=StatusArray(code),
        steps=steps,
        family=family,
    )


def _checked_fit(family: Family, data: Data, l2: Any, fit_intercept: bool) -> Fit:
    if data.X.shape[1] == 0 and not fit_intercept:
        raise ValueError("X has no columns and fit_intercept is False: there is nothing to fit.")
    data, l2 = cast((data, as_scalar("l2", l2)), float_dtype(*data))
    fit = _fit(family, data, l2, bool(fit_intercept))
    raise_if_invalid(fit.status.code)
    return fit


def fit_poisson(
    X: Any,
    y: Any,
    *,
    link: str,
    fit_intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
) -> Fit:
    """Maximise Σ wᵢ (yᵢ log μᵢ − μᵢ) − l2 / 2 · |coef|².

    Args:
        X: (m, n) features; a vector is one column.
        y: (m,) counts.
        link: "identity" for μ = η, kept ≥ 0 on every row, or "log" for μ = exp η, where
            η = X @ coef + intercept + offset.
        fit_intercept: if False, the intercept is 0. It is never penalised.
        weights: (m,) weights. A zero masks its row, whatever the row holds.
        offset: (m,) known terms of η.
        l2: the ridge penalty.

    >>> fit = fit_poisson([0, 1, 2, 3], [1, 3, 5, 7], link="identity")
    >>> print(f"{fit.coef[0]:.3f} {fit.intercept:.3f}")
    2.000 1.000
    """
    return _checked_fit(poisson_family(link), as_data(X, y, weights, offset), l2, fit_intercept)


def fit_logistic(
    X: Any,
    y: Any,
    *,
    fit_intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
) -> Fit:
    """Maximise Σ wᵢ (yᵢ ηᵢ − log(1 + exp ηᵢ)) − l2 / 2 · |coef|².

    y holds labels 0 and 1, or proportions. The other arguments are those of `fit_poisson`.

    >>> fit = fit_logistic([0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1])
    >>> print(f"{fit.predict([1])[0]:.3f}")
    0.750
    """
    return _checked_fit(Logistic(), as_data(X, y, weights, offset), l2, fit_intercept)
