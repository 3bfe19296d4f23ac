"""The standard units of a fit: columns of unit size that reach 0, and weights of mean one."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.units.blocks import Block, block_size, is_large, reduce_blocks


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scaling:
    """The change of units between the user's parameters and the standard coefficients β.

    Parameters are the intercept, which is 0 if it is not fitted, and then the coefficients.
    """

    center: Array
    scale: Array
    mean_weight: Array
    intercept: bool = dataclasses.field(metadata={"static": True})

    @staticmethod
    def none(like: Array) -> "Scaling":
        """The user's own units, for coefficients `like` these."""
        return Scaling(jnp.zeros_like(like), jnp.ones_like(like), jnp.ones((), like.dtype), True)

    @property
    def size(self) -> int:
        """The length of β."""
        return len(self.scale) + self.intercept

    def _pad(self, values: Array, first: float) -> Array:
        padding = [(int(self.intercept), 0, 0)] + [(0, 0, 0)] * (values.ndim - 1)
        return lax.pad(values, jnp.asarray(first, values.dtype), padding)

    def columns(self, X: Array, live: Array) -> Array:
        """The standard columns, one a row, with 0 for masked rows: (coefficients, data rows)."""
        columns = (X.T - self.center[:, None]) * (1 / self.scale)[:, None]
        return jnp.where(live[None], self._pad(columns, 1), 0)

    def for_shifted(self) -> "Scaling":
        """The same for X − center."""
        return dataclasses.replace(self, center=jnp.zeros_like(self.center))

    def displacement(self) -> Array:
        """How far each standard column was moved. Its rounding error is eps times that, too."""
        return self._pad(jnp.abs(self.center) / self.scale, 0)

    def coarse(self) -> Array:
        """The columns that are within a few roundings of a constant, which shifting hides."""
        return self.displacement() * jnp.finfo(self.scale.dtype).eps > 0.01

    def columns_at(self, index: Array) -> Array:
        """The columns of X for these places in β, which begin with any intercept's."""
        return index[int(self.intercept) :] - int(self.intercept)

    def subset(self, index: Array) -> "Scaling":
        columns = self.columns_at(index)
        return dataclasses.replace(self, center=self.center[columns], scale=self.scale[columns])

    def penalty(self, penalty: Penalty) -> Penalty:
        l2 = self._pad(penalty.l2 / self.mean_weight / self.scale / self.scale, 0)
        if penalty.is_smooth:
            return Penalty(l2)
        return Penalty(
            l2,
            self._pad(penalty.l1 / self.mean_weight / self.scale, 0),
            self._pad(penalty.lower * self.scale, -jnp.inf),
            self._pad(penalty.upper * self.scale, jnp.inf),
        )

    def standard(self, parameters: Array) -> Array:
        level = parameters[:1] + matmul(self.center, parameters[1:])
        return jnp.concatenate([level[: int(self.intercept)], parameters[1:] * self.scale])

    def restore(self, beta: Array) -> Array:
        coef = beta[int(self.intercept) :] / self.scale
        level = (
            beta[:1] - (self.center * coef).sum() if self.intercept else jnp.zeros(1, beta.dtype)
        )
        return jnp.concatenate([level, coef])

    def restore_within(self, beta: Array, penalty: Penalty) -> Array:
        """`restore`, such that a coefficient at its bound equals the user's bound exactly."""
        parameters = self.restore(beta)
        if penalty.is_smooth:
            return parameters
        coef, beta = penalty.clip(parameters[1:]), beta[int(self.intercept) :]
        for bound in penalty.lower, penalty.upper:
            coef = jnp.where(beta == bound * self.scale, bound, coef)
        return parameters.at[1:].set(coef)


class Ranges(NamedTuple):
    """Of the live entries in each column."""

    low: Array
    high: Array
    finite: Array  # whether all of them are


def block_ranges(block: Block, live: Array) -> Ranges:
    (values, axis), live = block, block.of_rows(live)
    low = values.min(axis, where=live, initial=jnp.inf)
    high = values.max(axis, where=live, initial=-jnp.inf)
    return Ranges(low, high, jnp.isfinite(values).all(where=live))


def column_ranges(X: Any, weights: Array) -> Ranges:
    if not is_large(X):
        return block_ranges(Block(X, 0), weights > 0)

    def extremes(_: Array, block: Block, weights: Array) -> tuple[Array, Array, Array]:
        low, high, finite = block_ranges(block, weights > 0)
        return -low, high, ~finite

    far = jnp.full(X.shape[1], -jnp.inf, weights.dtype)
    start, size = (far, far, jnp.array(False)), block_size(X, for_products=False)
    depth, high, faulty = reduce_blocks(extremes, start, X, weights, size, operation=jnp.maximum)
    return Ranges(-depth, high, ~faulty)


def find_scaling(ranges: Ranges, weights: Array, l2: Array, intercept: bool) -> Scaling:
    low, high, _ = ranges
    # Moving a column only toward 0 loses no digits, where one outlier in its mean would lose many.
    center = jnp.clip(0, low, high) if intercept else jnp.zeros_like(low)
    spread = jnp.maximum(high - center, center - low)
    # The floor keeps the penalty on a tiny column from overflowing.
    scale = jnp.maximum(spread, jnp.sqrt(l2 / weights.sum()))
    scale = jnp.where(scale >= jnp.finfo(scale.dtype).tiny, scale, 1)
    mean_weight = weights.sum() / (weights > 0).sum(dtype=weights.dtype)
    return Scaling(center, scale, mean_weight, intercept)
