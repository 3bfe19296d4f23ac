"""A fit in standard form: columns of unit size that reach 0, and weights of mean one."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import matmul
from jaxopt_models._regression.data import Data

# Maps the rows' slopes to the Newton step, in the coefficients and in the linear predictor.
NewtonSolve = Callable[[Array], tuple[Array, Array]]


class Scaling(NamedTuple):
    """The change of units. The intercept, if there is one, is the first standard coefficient."""

    center: Array
    scale: Array
    mean_weight: Array

    def design(self, X: Array, intercept: bool) -> Array:
        """The standard columns, one a row: (coefficients, data rows)."""
        columns = (X.T - self.center[:, None]) / self.scale[:, None]
        return jnp.pad(columns, ((int(intercept), 0), (0, 0)), constant_values=1)

    def penalty(self, l2: Array, intercept: bool) -> Array:
        return jnp.pad(l2 / self.mean_weight / self.scale / self.scale, (int(intercept), 0))

    def restore(self, beta: Array, intercept: bool) -> tuple[Array, Array]:
        """Coefficients and intercept in the user's units."""
        coef = beta[int(intercept) :] / self.scale
        return coef, beta[0] - matmul(self.center, coef) if intercept else jnp.zeros((), beta.dtype)


class Problem(NamedTuple):
    """Minimise Σ weights · loss(beta @ design + offset, y) + Σ penalty · beta² / 2.

    A masked row has a zero column in `design`, and y = offset = 1.
    """

    design: Array
    y: Array
    weights: Array
    offset: Array
    penalty: Array
    resolution: Array  # the rounding error of each standard column

    def average(self, values: Array) -> Array:
        return (self.weights * values).sum() / self.weights.sum()


def standardize(data: Data, l2: Array, intercept: bool) -> tuple[Problem, Scaling]:
    X, y, *_ = data = data.weighted_rows()
    weights = data.row_weights()
    live, total = weights > 0, weights.sum()
    low = X.min(0, where=live[:, None], initial=jnp.inf)
    high = X.max(0, where=live[:, None], initial=-jnp.inf)
    # Moving a column only toward 0 loses no digits, where one outlier in its mean would lose many.
    center = jnp.clip(0, low, high) if intercept else jnp.zeros_like(low)
    spread = jnp.maximum(high - center, center - low)
    # The floor keeps the penalty on a tiny column from overflowing.
    scale = jnp.maximum(spread, jnp.sqrt(l2 / total))
    scale = jnp.where(scale > 0, scale, 1)
    scaling = Scaling(center, scale, total / live.sum(dtype=X.dtype))
    magnitude = jnp.pad((jnp.abs(center) + spread) / scale, (int(intercept), 0), constant_values=1)
    problem = Problem(
        design=jnp.where(live[None], scaling.design(X, intercept), 0),
        y=y,
        weights=weights / scaling.mean_weight,
        offset=jnp.where(live, data.row_offsets(), 1),
        penalty=scaling.penalty(l2, intercept),
        resolution=jnp.finfo(X.dtype).eps * magnitude,
    )
    return problem, scaling
