"""The envelope problem, solved exactly by projected gradient.

The concave nondecreasing envelope of values cⱼ at points aⱼ has, at x, the height

    minimise t   subject to   t + g · (aⱼ − x) ≥ cⱼ for all j,   0 ≤ g ≤ max_slope.

This is Rosen's gradient projection. From a feasible (t, g), follow the gradient, projected onto
the constraints in hand (the support), as far as the next constraint, and add that one. The support
is pruned by Lawson and Hanson's rule, so the projected gradient shortens at every addition, and
ties and collinear baskets cannot make it cycle. It ends in one of two certificates:

- The projected gradient vanishes. Its multipliers are then the weights of the best mixture of
  points that x dominates.
- Nothing blocks it. Then x dominates no mixture, and the envelope there is −∞.

The constraints are numbered: the points, then g ≥ 0, then g ≤ max_slope.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.envelope.projection import dot, magnitude, project

EMPTY = -1


class Envelope(NamedTuple):
    """One problem. Points lie along the last axis."""

    points: Array  # (n, m)
    x: Array  # (n,)
    available: Array  # (m,) the points that count
    level: Array  # (m,) the coefficient of t in each point's constraint, 1 or 0
    values: Array | None = None  # (m,); None for all zero
    max_slope: Array | None = None  # (n,)


class Descent(NamedTuple):
    position: Array  # (t, g)
    direction: Array  # the last projected gradient, negated
    support: Array  # (n + 1,) constraint numbers, or EMPTY
    weights: Array  # (n + 1,) their multipliers
    bounded: Array  # the projected gradient vanished
    finished: Array  # one of the two certificates was reached


def _gradients(problem: Envelope) -> Array:
    """Every constraint's gradient in (t, g), one a column."""
    dtype, goods = problem.x.dtype, len(problem.x)
    points = jnp.vstack([problem.level.astype(dtype), problem.points - problem.x[:, None]])
    axes = jnp.eye(goods + 1, goods, -1, dtype)
    return jnp.hstack([points, axes, -axes])


def _play(problem: Envelope, gradients: Array) -> Array:
    """The error in each gradient by which a parallel constraint could seem to block."""
    # A point of level 0 needs more room: rounding alone must not open a way past it.
    loose = 64 * jnp.abs(gradients) + 16 * magnitude(problem.x)[:, None]
    level = jnp.pad(problem.level, (0, 2 * len(problem.x)), constant_values=True)
    return jnp.finfo(loose.dtype).eps * jnp.where(level[None], 2 * jnp.abs(gradients), loose)


def _floors(problem: Envelope) -> Array:
    assert problem.values is not None
    zeros = jnp.zeros_like(problem.x)
    ceiling = zeros if problem.max_slope is None else problem.max_slope
    return jnp.concatenate([problem.values, zeros, -ceiling])


def _most_urgent(urgency: Array) -> tuple[Array, Array]:
    """The first maximum, and whether it is at least 0. On a CPU, argmax is five times slower."""
    urgency = lax.optimization_barrier(urgency)  # both passes must see the same rounding
    top, index = urgency.max(), jnp.arange(len(urgency), dtype=jnp.float32)
    return jnp.where(urgency == top, index, index[-1]).min().astype(jnp.int32), ~(top < 0)


def descend(
    problem: Envelope, slope: Array | None = None, *, skip: Array | bool = False
) -> Descent:
    """Solve the problem from g = `slope`, or 0."""
    goods, count = problem.points.shape
    dtype = problem.x.dtype
    eps, tiny = float(jnp.finfo(dtype).eps), float(jnp.finfo(dtype).tiny)
    available = jnp.concatenate(
        [problem.available, jnp.ones(goods, bool), jnp.full(goods, problem.max_slope is not None)]
    )
    gradients = _gradients(problem)
    play = _play(problem, gradients)
    floors = None if problem.values is None else _floors(problem)

    def step(carry: tuple[Descent, Array, Array]) -> tuple[Descent, Array, Array]:
        (position, _, support, weights, _, _), leeway, steps = carry
        normals = gradients[:, jnp.maximum(support, 0)]
        points = jnp.where(((support != EMPTY) & (support < count))[None], normals, 0)
        axes = jnp.where(support[None] >= count, normals, 0)
        wanted, direction, error, noise, vanished = project(points, axes, problem.x)

        # Move the multipliers toward the wanted ones, and drop the first that reaches zero.
        spent = (wanted <= 0) & (support != EMPTY)
        settled = vanished & (wanted >= -noise).all()
        prune = spent.any() & ~settled
        share = jnp.where(spent, weights / (weights - wanted + tiny), jnp.inf)
        dropped = prune & (jnp.arange(goods + 1) == share.argmin())
        weights = jnp.where(prune, weights + share.min() * (wanted - weights), wanted)
        bounded = settled | (~prune & (support != EMPTY).all())
        # A weight that is only rounding error would turn a closed cycle into a leaking one.
        weights = jnp.where(dropped | (weights < jnp.where(bounded, noise, 0)), 0, weights)
        # Dropping without moving means that a parallel constraint was taken to block.
        leeway = jnp.where(prune & (share.min() < 64 * eps), 2 * leeway, leeway)
        # If that keeps happening, a part of the direction that looks exact is rounding error.
        error += jnp.where(
            (leeway > 8) & (direction != 0), jnp.sqrt(dot(direction, direction)) / 64, 0
        )

        rate, parallel = dot(direction, gradients), leeway * dot(error, play)
        held = jnp.arange(len(rate), dtype=jnp.int32)[None] == support[:, None]
        blocking = available & (rate < -parallel) & ~held.any(0)
        if floors is None:
            urgency = -rate
        else:
            slack = jnp.maximum(dot(position, gradients) - floors, 0)
            urgency = -rate / (slack + eps * jnp.abs(position[0]) + tiny**0.5)
        nearest, blocked = _most_urgent(jnp.where(blocking, urgency, -1))
        advance = ~prune & ~bounded & blocked
        if floors is not None:
            position -= jnp.where(advance, slack[nearest] / rate[nearest], 0) * direction

        vacancy = advance & (jnp.arange(goods + 1) == support.argmin())
        support = jnp.where(dropped, EMPTY, jnp.where(vacancy, nearest, support))
        state = Descent(position, direction, support, weights, bounded, ~prune & ~advance)
        return state, leeway, steps + 1

    position = jnp.zeros(goods + 1, dtype) if slope is None else jnp.pad(slope, (1, 0))
    if problem.values is not None:
        needed = problem.values - dot(position, gradients)[:count]
        lifted = problem.available & problem.level
        position = position.at[0].set(needed.max(where=lifted, initial=-jnp.inf))
    support = jnp.full(goods + 1, EMPTY, jnp.int32)
    zeros = jnp.zeros_like(position)
    start = Descent(position, zeros, support, zeros, jnp.array(False), jnp.array(skip))
    limit = 4 * count + 100 * (goods + 1)
    return lax.while_loop(
        lambda carry: ~carry[0].finished & (carry[1] < eps**-0.5) & (carry[2] < limit),
        step,
        varying_like((start, jnp.ones((), dtype), jnp.int32(0)), problem, slope, skip),
    )[0]
