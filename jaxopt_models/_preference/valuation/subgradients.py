"""The flattest plane that supports the utility values at a basket.

Many planes may do. A definite choice makes the utility between the baskets a function of the data,
with a derivative. The flattest rises least across the box that holds the baskets.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matvec
from jaxopt_models._batching import varying_like
from jaxopt_models._derivatives import first_order_only
from jaxopt_models._linalg import pinv
from jaxopt_models._preference.envelope.projected_gradient import EMPTY, Envelope, descend
from jaxopt_models._preference.envelope.projection import dot


class Plane(NamedTuple):
    slope: Array  # (n,)
    touching: Array  # (n + 1,) the points that it rests on, or EMPTY


def flattest_plane(
    points: Array, x: Array, values: Array, slope: Array, skip: Array
) -> tuple[Plane, Array]:
    """The plane and whether it is proven, from `values` relative to x and a `slope` that fits."""
    count, eps = points.shape[1], float(jnp.finfo(x.dtype).eps)
    width = jnp.ptp(points, axis=1)
    offsets, goods = points - x[:, None], jnp.arange(len(x), dtype=jnp.int32)
    # One more point, the only one of level 1, makes t the rise.
    corners = jnp.hstack([offsets, -jnp.where(width > 0, width, 1)[:, None]])
    rise = jnp.arange(count + 1) == count

    def attempt(carry: tuple[Plane, Array, Array]) -> tuple[Plane, Array, Array]:
        # Coming down from a steep plane loses digits. Then every second turn, an ordinary envelope
        # problem makes the plane clear the points again.
        plane, _, turn = carry
        repairing = turn % 2 == 1
        problem = Envelope(
            corners,
            jnp.zeros_like(x),
            ~(repairing & rise),
            rise ^ repairing,
            jnp.pad(values, (0, 1)),
        )
        end = descend(problem, plane.slope)
        is_zero = (end.support[:, None] == count + 1 + goods[None]).any(0)
        slope = jnp.where(is_zero, 0, jnp.maximum(end.position[1:], 0))
        size = dot(slope, jnp.abs(offsets) + 1) + jnp.abs(values) + 1
        error = ((values - dot(slope, offsets)) / size).max()
        plane = Plane(slope, jnp.where(end.support < count, end.support, EMPTY))
        return plane, jnp.where(end.bounded & ~repairing, error, jnp.inf), turn + 1

    nothing = jnp.full(len(x) + 1, EMPTY, jnp.int32)
    start = Plane(slope, nothing), jnp.where(skip, 0, jnp.inf).astype(x.dtype), jnp.int32(0)
    plane, error, _ = lax.while_loop(
        lambda carry: (carry[1] > 16 * eps) & (carry[2] < 7),
        attempt,
        varying_like(start, points, values),
    )
    return plane, error <= eps**0.6


@jax.custom_jvp
def differentiable_slope(plane: Plane, points: Array, values: Array, basket: Array) -> Array:
    """The slope, which changes so that the plane keeps touching the same points."""
    return plane.slope


@differentiable_slope.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (slope, touching), points, _, basket = primals
    _, d_points, d_values, _ = tangents
    touching = jnp.where(touching == EMPTY, basket, touching)
    offsets = jnp.where(slope[None] > 0, points.T[touching] - points.T[basket][None], 0)
    d_offsets = d_points.T[touching] - d_points.T[basket][None]
    d_gaps = d_values[touching] - d_values[basket] - matvec(d_offsets, slope)
    lengths = jnp.abs(offsets).max(1)
    lengths = jnp.where(lengths > 0, lengths, 1)
    inverse = pinv(offsets / lengths[:, None], rtol=jnp.finfo(slope.dtype).eps)
    return first_order_only(slope, primals[1:3]), matvec(inverse, d_gaps / lengths)
