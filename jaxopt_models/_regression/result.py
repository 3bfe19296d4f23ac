"""The result of a fit, and its predictions."""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._arrays import as_rows, as_vector, cast, differentiable_if, nan_unless
from jaxopt_models._frames import check_order
from jaxopt_models._limits import check_memory
from jaxopt_models._regression.families import Binomial, Family, Logistic, Model
from jaxopt_models._regression.likelihood import linear_predictor
from jaxopt_models._regression.printing import all_concrete, describe_fit
from jaxopt_models._regression.reading.columns import Columns, read_columns
from jaxopt_models._regression.reading.data import Data, as_data, valid_responses, vectors_status
from jaxopt_models._results import Indexable
from jaxopt_models._shards import part_count
from jaxopt_models._status import (
    Status,
    StatusArray,
    first_failure,
    first_status,
    is_concrete,
    raise_if_invalid,
)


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
        return _means(_curve(self), *new_rows(self, X, offset))

    def residuals(
        self, X: Any, y: Any, *, kind: str = "deviance", offset: Any = None, trials: Any = None
    ) -> Array:
        """Each row's "deviance", "pearson" or "response" residual, without its weight."""
        return means_and_residuals(
            self, observed_rows(self, X, y, offset=offset, trials=trials), kind
        )[1]

    def _shown(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("coef", "intercept", "log_likelihood")}

    def __repr__(self) -> str:
        return describe_fit(self) if all_concrete(self) else super().__repr__()


class _Curve(NamedTuple):
    """The part of a fit that predicts."""

    family: Family
    code: Array
    coef: Array
    intercept: Array


def _curve(fit: Fit) -> _Curve:
    return _Curve(fit.model.family, fit.status.code, fit.coef, fit.intercept)


def unnamed(fit: Fit) -> Fit:
    """For a compiled program, which should not depend on the columns' names."""
    return fit if fit.columns.names is None else dataclasses.replace(fit, columns=Columns())


def check_is_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise ValueError(
            f"fit must be a Fit, not {type(fit).__name__}. It is the first argument. A Path holds "
            "its own as .fits, and a CrossValidation or an Inference as .fit."
        )


def check_batch_size(fit: Fit, X: Any, each: int = 1) -> None:
    """Refuse a batch of fits if `each` numbers for every fit and row are too many."""
    if fit.intercept.ndim:
        fits, rows = fit.intercept.size, len(X)
        check_memory(
            fits * rows // part_count(X) * each * fit.coef.dtype.itemsize,
            f"{fits:,} fits at {rows:,} rows of X",
            "Take some of the fits, as fits[:100], or some of the rows at a time.",
        )


def new_rows(fit: Fit, X: Any, offset: Any) -> tuple[Any, Any]:
    """X and the offset at which to predict, as arrays."""
    matrix = as_rows("X", fit.columns.select(X), fit.coef.shape[-1])
    offset = fit.columns.vector("offset", offset, X)
    check_order(getattr(X, "index", None), "the frame's rows", offset=offset)
    check_batch_size(fit, matrix)
    offset = as_vector("offset", 0.0 if offset is None else offset, len(matrix), broadcast=True)
    return cast((matrix, offset), fit.coef.dtype)


def observed_rows(fit: Fit, X: Any, y: Any, **vectors: Any) -> Data:
    """Data to hold a fit against, read as its own were."""
    check_is_fit(fit)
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
    if data.trials is not None and not isinstance(fit.model.family, Logistic):
        raise ValueError("trials are for logistic fits only.")
    return data


def means_and_residuals(fit: Fit, data: Data, kind: str) -> tuple[Array, Array]:
    if kind not in ("deviance", "pearson", "response"):
        raise ValueError(f"kind must be 'deviance', 'pearson' or 'response', not {kind!r}.")
    check_batch_size(fit, data.X, 2)
    means, residuals, code = _residuals(_curve(fit), data, kind)
    raise_if_invalid(code)
    return means, residuals


def _predictor(curve: _Curve, X: Array, offset: Array) -> Array:
    def one(ok: Array, coef: Array, intercept: Array) -> Array:
        inputs = differentiable_if(ok, (coef, intercept, X, offset))
        return nan_unless(ok, linear_predictor(curve.family, *inputs))

    each = jnp.vectorize(one, signature="(),(n),()->(m)")
    return each(curve.code == Status.SOLVED, curve.coef, curve.intercept)


@jax.jit
def _means(curve: _Curve, X: Array, offset: Array) -> Array:
    return curve.family.mean(_predictor(curve, X, offset))


def _observed_status(family: Family, data: Data) -> Array:
    """As for a fit, except that a missing value costs only its own row's residual."""
    missing = jnp.isnan(data.y) | ~jnp.isfinite(data.row_offsets())
    if data.trials is not None:
        missing |= jnp.isnan(data.trials)
    unweighted = first_status(((data.row_weights() == 0).all(), Status.INVALID_WEIGHTS))
    return first_failure(unweighted, vectors_status(family, data.keep_rows(~missing)))


@functools.partial(jax.jit, static_argnames="kind")
def _residuals(curve: _Curve, data: Data, kind: str) -> tuple[Array, Array, Array]:
    family, eta = curve.family, _predictor(curve, data.X, data.row_offsets())
    trials = jnp.ones_like(data.y) if data.trials is None else data.trials
    y = nan_unless(valid_responses(family, data)[0], data.y)
    y, trials = jnp.broadcast_to(y, eta.shape), jnp.broadcast_to(trials, eta.shape)
    mean, share, code = family.mean(eta), y / trials, _observed_status(family, data)
    if kind == "response":
        return mean, y - trials * mean, code
    if kind == "pearson":
        variance = mean * family.mean(-eta) if isinstance(family, Logistic) else mean
        squares = (share - mean) ** 2 / jnp.where(share == mean, 1, variance)
    else:
        squares = 2 * (family.saturated(share) - family.log_density(eta, share))
    return mean, jnp.sign(share - mean) * jnp.sqrt(trials * jnp.maximum(squares, 0)), code
