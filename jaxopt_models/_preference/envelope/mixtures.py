"""Mixtures of baskets that a given basket dominates: whether there is one, and the best one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.envelope.projected_gradient import EMPTY, Descent, Envelope, descend
from jaxopt_models._preference.envelope.projection import dot

_MAX_DESCENTS = 3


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


class _Attempt(NamedTuple):
    mixture: Mixture
    slope: Array
    bounded: Array
    proven: Array  # to the rounding of the slope that it started from
    blurred: Array  # whether the proof needs that allowance


def _attempt(problem: Envelope, first_slope: Array, skip: Array) -> _Attempt:
    points, near, available, _, values, max_slope = problem
    assert values is not None
    goods, count = points.shape
    eps, tiny = float(jnp.finfo(near.dtype).eps), float(jnp.finfo(near.dtype).tiny)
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
    size = dot(slope, jnp.abs(offsets) + 1) + jnp.abs(values) + jnp.abs(height)
    left = jnp.where(available, gap - eps**0.6 * size - tiny**0.4, 0)
    closed = (left <= eps**0.6 * dot(first_slope, jnp.abs(offsets) + 1)).all()
    excess = mixture.mean(offsets) - mixture.overshoot
    dominated = (excess <= eps**0.5 * (1 + mixture.mean(jnp.abs(offsets)))).all()
    proven = finished & (closed & dominated | ~bounded)
    return _Attempt(mixture, slope, bounded, proven, bounded & (left > 0).any())


def best_mixture(
    points: Array,
    x: Array,
    available: Array,
    values: Array,
    max_slope: Array | None,
    first_slope: Array,
    skip: Array,
) -> tuple[Mixture, Array, Array, Array]:
    """The best mixture that x dominates, its g, whether it exists, and whether that is proven.

    The rounding of a first slope far steeper than g can hide a better mixture. The descent is then
    repeated from where it ended.
    """
    near = _within_reach(points, x, available)
    problem = Envelope(points, near, available, jnp.ones_like(available), values, max_slope)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(_attempt, problem, first_slope, skip))
    start = blank._replace(slope=first_slope, blurred=jnp.array(True)), jnp.int32(0)
    (mixture, slope, bounded, proven, _), _ = lax.while_loop(
        lambda carry: carry[0].blurred & (carry[1] < _MAX_DESCENTS),
        lambda carry: (_attempt(problem, carry[0].slope, skip), carry[1] + 1),
        varying_like(start, problem, skip),
    )
    overshoot = mixture.overshoot + jnp.maximum(near - x, 0)
    return mixture._replace(overshoot=overshoot), slope, bounded, proven
