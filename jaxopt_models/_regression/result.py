"""The result of a fit, and its predictions."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._arrays import as_rows, as_vector, cast, differentiable_if, nan_unless
from jaxopt_models._regression.columns import Columns, read_columns
from jaxopt_models._regression.data import Data, as_data
from jaxopt_models._regression.families import Binomial, Family, Logistic, Model
from jaxopt_models._regression.likelihood import linear_predictor
from jaxopt_models._status import Indexable, StatusArray, is_concrete


class Details(NamedTuple):
    """What inference needs to know about a fit."""

    parameters: Array  # the intercept, then the coefficients; finite under separation too
    ridge: Array  # l2, or inf for a coefficient that is held at 0 or at a bound
    caveat: Array  # PENALIZED, ON_BOUNDARY, CONSTRAINED or SOLVED
    total_weight: Array
    has_offset: Array


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class Fit(Indexable):
    """A fitted model.

    Under separation the values are limits, some of them not finite. After any other failure they
    are all NaN.
    """

    coef: Array
    intercept: Array
    log_likelihood: Array  # without any penalty
    status: StatusArray
    steps: Array
    model: Model
    columns: Columns
    details: Details

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient: from the frame or formula, or else x0, x1, …"""
        return self.columns.names or tuple(f"x{j}" for j in range(self.coef.shape[-1]))

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The mean count, or P(y = 1), for each row of X; a batch of fits gives (..., rows)."""
        family, rows = self.model.family, new_rows(self, X, offset)
        return family.mean(_predictor(family, self.ok, self.coef, self.intercept, *rows))

    def residuals(
        self, X: Any, y: Any, *, kind: str = "deviance", offset: Any = None, trials: Any = None
    ) -> Array:
        """Each row's "deviance", "pearson" or "response" residual, without its weight."""
        return means_and_residuals(
            self, observed_rows(self, X, y, offset=offset, trials=trials), kind
        )[1]

    def __repr__(self) -> str:
        fields = "coef", "intercept", "log_likelihood", "steps"
        values = ", ".join(f"{name}={getattr(self, name)}" for name in fields)
        return f"Fit({values})\n{self.status}"


def new_rows(fit: Fit, X: Any, offset: Any) -> tuple[Any, Any]:
    """X and the offset at which to predict, as arrays."""
    matrix = as_rows("X", fit.columns.select(X), fit.coef.shape[-1])
    offset = fit.columns.vector("offset", offset, X)
    offset = as_vector("offset", 0.0 if offset is None else offset, len(matrix), broadcast=True)
    return cast((matrix, offset), fit.coef.dtype)


def observed_rows(fit: Fit, X: Any, y: Any, **vectors: Any) -> Data:
    """Data to hold a fit against, read as its own were."""
    X, y, vectors, *_ = read_columns(X, y, vectors, fit.columns)
    data = cast(as_data(as_rows("X", X, fit.coef.shape[-1]), y, **vectors), fit.coef.dtype)
    if (
        data.offset is None
        and is_concrete(fit.details.has_offset)
        and np.asarray(fit.details.has_offset).any()
    ):
        raise ValueError("offset must be given again, since the fit had one.")
    if data.trials is None and isinstance(fit.model.family, Binomial):
        raise ValueError("trials must be given again, since the fit had them.")
    return data


def means_and_residuals(fit: Fit, data: Data, kind: str) -> tuple[Array, Array]:
    if kind not in ("deviance", "pearson", "response"):
        raise ValueError(f"kind must be 'deviance', 'pearson' or 'response', not {kind!r}.")
    family, rows, y, trials = fit.model.family, (data.X, data.row_offsets()), data.y, data.trials
    eta = _predictor(family, fit.ok, fit.coef, fit.intercept, *rows)
    y, trials = (
        jnp.broadcast_to(a, eta.shape) for a in (y, jnp.ones_like(y) if trials is None else trials)
    )
    mean, share = family.mean(eta), y / trials
    if kind == "response":
        return mean, y - trials * mean
    if kind == "pearson":
        variance = mean * family.mean(-eta) if isinstance(family, Logistic) else mean
        squares = (share - mean) ** 2 / jnp.where(share == mean, 1, variance)
    else:
        squares = 2 * (family.saturated(share) - family.log_density(eta, share))
    return mean, jnp.sign(share - mean) * jnp.sqrt(trials * jnp.maximum(squares, 0))


@jax.jit
def _predictor(
    family: Family, ok: Array, coef: Array, intercept: Array, X: Array, offset: Array
) -> Array:
    def one(ok: Array, coef: Array, intercept: Array) -> Array:
        inputs = differentiable_if(ok, (coef, intercept, X, offset))
        return nan_unless(ok, linear_predictor(family, *inputs))

    return jnp.vectorize(one, signature="(),(n),()->(m)")(ok, coef, intercept)
