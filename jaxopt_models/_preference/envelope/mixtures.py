"""Mixtures of baskets that a given basket dominates: whether there is one, and the best one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._preference.envelope.projected_gradient import EMPTY, Descent, Envelope, descend
from jaxopt_models._preference.envelope.projection import dot


def _within_reach(points: Array, x: Array, available: Array) -> Array:
    """x, brought to just outside the points. Further out the answer stays, but digits are lost."""
    low = points.min(1, where=available[None], initial=jnp.inf)
    high = points.max(1, where=available[None], initial=-jnp.inf)
    margin = 1 + jnp.maximum(jnp.abs(low), jnp.abs(high)) / 1024
    return jnp.where(available.any(), jnp.clip(x, low - margin, high + margin), x)


def dominates_mixture(
    points: Array, x: Array, available: Array, level: Array, skip: Array | bool = False
) -> Descent:
    """`bounded` says whether x dominates a mixture that puts some weight on points of level 1."""
    return descend(
        Envelope(points, _within_reach(points, x, available), available, level), skip=skip
    )


class Mixture(NamedTuple):
    """The answer to an envelope problem whose points all have level 1."""

    members: Array  # (n + 1,) point numbers
    shares: Array  # (n + 1,) their weights, which sum to 1
    overshoot: Array  # (n,) by how much the mixture exceeds x, which costs max_slope a unit

    def mean(self, values: Array) -> Array:
        return jax.vmap(jnp.multiply, -1)(values[..., self.members], self.shares).sum(0)

    def cost(self, max_slope: Array | None) -> Array | int:
        return 0 if max_slope is None else (self.overshoot * max_slope).sum()

    def height_change(
        self, slope: Array, d_points: Array, d_x: Array, d_max_slope: Array | None
    ) -> Array:
        """The envelope theorem: the first-order change of the height, with the values fixed."""
        return (slope * (d_x - self.mean(d_points))).sum() - self.cost(d_max_slope)


def best_mixture(
    points: Array,
    x: Array,
    available: Array,
    values: Array,
    max_slope: Array | None,
    first_slope: Array,
    skip: Array,
) -> tuple[Mixture, Array, Array, Array]:
    """The best mixture that x dominates, its g, whether it exists, and whether that is proven."""
    goods, count = points.shape
    eps, tiny = float(jnp.finfo(x.dtype).eps), float(jnp.finfo(x.dtype).tiny)
    near = _within_reach(points, x, available)
    problem = Envelope(points, near, available, jnp.ones(count, bool), values, max_slope)
    position, _, support, weights, bounded, finished = descend(problem, first_slope, skip=skip)
    members, is_point = jnp.clip(support, 0, count - 1), (support != EMPTY) & (support < count)
    # A copy of x is in a best mixture only alone; any other weight is rounding error.
    copies = is_point & (points[:, members] == near[:, None]).all(0)
    weights = jnp.where(copies.any(), copies.astype(weights.dtype), weights)
    shares = jnp.where(is_point, weights, 0)
    ceilings = support[None] == count + goods + jnp.arange(goods, dtype=jnp.int32)[:, None]
    mixture = Mixture(
        members=members,
        shares=shares / jnp.maximum(shares.sum(), eps),
        overshoot=jnp.where(ceilings, weights[None], 0).sum(1),
    )
    slope = jnp.clip(position[1:], 0, max_slope)

    # The duality gap: a plane of this slope through the mixture's value must clear every point.
    height = mixture.mean(values) - mixture.cost(max_slope)
    offsets = points - near[:, None]
    gap = values - height - dot(slope, offsets)
    size = dot(slope + first_slope, jnp.abs(offsets) + 1) + jnp.abs(values) + jnp.abs(height)
    closed = jnp.all(gap <= eps**0.6 * size + tiny**0.4, where=available)
    excess = mixture.mean(offsets) - mixture.overshoot
    dominated = (excess <= eps**0.5 * (1 + mixture.mean(jnp.abs(offsets)))).all()
    mixture = mixture._replace(overshoot=mixture.overshoot + jnp.maximum(near - x, 0))
    return mixture, slope, bounded, finished & (closed & dominated | ~bounded)
