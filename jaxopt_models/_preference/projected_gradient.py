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

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import short_loop, varying_like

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
    support: Array  # (n + 1,) constraint numbers, or EMPTY
    weights: Array  # (n + 1,) their multipliers
    bounded: Array  # the projected gradient vanished
    finished: Array  # one of the two certificates was reached


def _dot(a: Array, b: Array) -> Array:
    # These vectors are so short that products written out fuse, and beat a matrix product.
    return sum((a[k] * b[k] for k in range(1, len(a))), a[0] * b[0])


def _gradients(problem: Envelope) -> Array:
    """Every constraint's gradient in (t, g), one a column."""
    dtype, goods = problem.x.dtype, len(problem.x)
    points = jnp.vstack([problem.level.astype(dtype), problem.points - problem.x[:, None]])
    axes = jnp.eye(goods + 1, goods, -1, dtype)
    return jnp.hstack([points, axes, -axes])


def _play(problem: Envelope, gradients: Array) -> Array:
    """The error in each gradient by which a parallel constraint could seem to block."""
    # A point of level 0 needs more room: rounding alone must not open a way past it.
    loose = 64 * jnp.abs(gradients) + 16 * _magnitude(problem.x)[:, None]
    level = jnp.pad(problem.level, (0, 2 * len(problem.x)), constant_values=True)
    return jnp.finfo(loose.dtype).eps * jnp.where(level[None], 2 * jnp.abs(gradients), loose)


def _magnitude(x: Array) -> Array:
    """The size of x, as far as its rounding counts, along the axes (t, g).

    Far from the origin so few digits are left that the baskets are better taken as exact.
    """
    return jnp.pad(jnp.minimum(jnp.abs(x), 64), (1, 0))


class Projection(NamedTuple):
    weights: Array  # the multipliers that bring the normals' sum nearest to the gradient e₀
    direction: Array  # the rest of the gradient, negated
    error: Array  # the rounding error of each part of the direction, in units of eps
    # Baskets are known to rounding only. That could explain
    noise: Array  # this much of each multiplier,
    vanished: Array  # and perhaps all of the direction.


def _project(points: Array, axes: Array, x: Array) -> Projection:
    # A good whose slope is at a bound drops out exactly, however huge its quantities are.
    normals = jnp.where(axes.any(1, keepdims=True), 0, points)
    size = len(normals)
    identity = jnp.eye(size, dtype=normals.dtype)

    def orthogonalize(k: Array, work: Array) -> Array:
        # Modified Gram-Schmidt. The lower half records each column as a sum of normals.
        column = lax.dynamic_index_in_dim(work, k, 1, allow_negative_indices=False)
        norm = _dot(column[:size], column[:size])
        overlap = _dot(column[:size], work[:size]) / jnp.where(norm > 0, norm, 1)
        return work - column * jnp.where(jnp.arange(size) > k, overlap, 0)[None]

    work = short_loop(size - 1, orthogonalize, jnp.concatenate([normals, identity]))
    basis, recipe = work[:size], work[size:]
    norms = _dot(basis, basis)
    dual_basis = basis / jnp.where(norms > 0, norms, 1)[None]

    # Near the end the projected gradient is tiny, and its direction must still be right.
    weights = _dot(recipe.T, dual_basis[0])
    direction = _dot(normals.T, weights) - identity[0]
    for _ in range(2):
        excess = _dot(dual_basis, direction)
        weights, direction = weights - _dot(recipe.T, excess), direction - _dot(basis.T, excess)

    eps = float(jnp.finfo(x.dtype).eps)
    rounding = 3 * eps * (_dot(jnp.abs(points.T), jnp.abs(weights)) + _magnitude(x) + eps**0.5)
    noise = _dot(jnp.abs(recipe.T), _dot(jnp.abs(dual_basis), rounding))
    noise += _dot(jnp.abs(axes), rounding + _dot(jnp.abs(points.T), noise))
    weights -= _dot(axes, _dot(points.T, weights))
    vanished = _dot(direction, direction) <= _dot(jnp.abs(direction), rounding)
    error = jnp.abs(direction) + _dot(
        jnp.abs(basis.T), _dot(jnp.abs(dual_basis), jnp.abs(direction))
    )
    return Projection(weights, direction, error, jnp.minimum(noise, eps**0.5), vanished)


def _floors(problem: Envelope) -> Array:
    assert problem.values is not None
    zeros = jnp.zeros_like(problem.x)
    ceiling = zeros if problem.max_slope is None else problem.max_slope
    return jnp.concatenate([problem.values, zeros, -ceiling])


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
        (position, support, weights, _, _), leeway, steps = carry
        normals = gradients[:, jnp.maximum(support, 0)]
        points = jnp.where(((support != EMPTY) & (support < count))[None], normals, 0)
        axes = jnp.where(support[None] >= count, normals, 0)
        wanted, direction, error, noise, vanished = _project(points, axes, problem.x)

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

        rate, parallel = _dot(direction, gradients), leeway * _dot(error, play)
        held = jnp.arange(len(rate), dtype=jnp.int32)[None] == support[:, None]
        blocking = available & (rate < -parallel) & ~held.any(0)
        if floors is None:
            urgency = -rate
        else:
            slack = jnp.maximum(_dot(position, gradients) - floors, 0)
            urgency = -rate / (slack + eps * jnp.abs(position[0]) + tiny**0.5)
        nearest = jnp.where(blocking, urgency, 0).argmax().astype(jnp.int32)
        advance = ~prune & ~bounded & blocking[nearest]
        if floors is not None:
            position -= jnp.where(advance, slack[nearest] / rate[nearest], 0) * direction

        vacancy = advance & (jnp.arange(goods + 1) == support.argmin())
        support = jnp.where(dropped, EMPTY, jnp.where(vacancy, nearest, support))
        return Descent(position, support, weights, bounded, ~prune & ~advance), leeway, steps + 1

    position = jnp.zeros(goods + 1, dtype) if slope is None else jnp.pad(slope, (1, 0))
    if problem.values is not None:
        needed = problem.values - _dot(position, gradients)[:count]
        position = position.at[0].set(needed.max(where=problem.available, initial=-jnp.inf))
    support = jnp.full(goods + 1, EMPTY, jnp.int32)
    start = Descent(position, support, jnp.zeros_like(position), jnp.array(False), jnp.array(skip))
    limit = 4 * count + 100 * (goods + 1)
    return lax.while_loop(
        lambda carry: ~carry[0].finished & (carry[1] < eps**-0.5) & (carry[2] < limit),
        step,
        varying_like((start, jnp.ones((), dtype), jnp.int32(0)), problem, slope, skip),
    )[0]


def _within_reach(points: Array, x: Array, available: Array) -> Array:
    """x, brought to just outside the points. Further out the answer stays, but digits are lost."""
    low = points.min(1, where=available[None], initial=jnp.inf)
    high = points.max(1, where=available[None], initial=-jnp.inf)
    margin = 1 + jnp.maximum(jnp.abs(low), jnp.abs(high)) / 1024
    return jnp.where(available.any(), jnp.clip(x, low - margin, high + margin), x)


def dominates_mixture(points: Array, x: Array, available: Array, level: Array) -> Descent:
    """`bounded` says whether x dominates a mixture that puts some weight on points of level 1."""
    return descend(Envelope(points, _within_reach(points, x, available), available, level))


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
    skip: Array | bool = False,
) -> tuple[Mixture, Array, Array, Array]:
    """The best mixture that x dominates, its g, whether it exists, and whether that is proven."""
    goods, count = points.shape
    eps, tiny = float(jnp.finfo(x.dtype).eps), float(jnp.finfo(x.dtype).tiny)
    near = _within_reach(points, x, available)
    problem = Envelope(points, near, available, jnp.ones(count, bool), values, max_slope)
    position, support, weights, bounded, finished = descend(problem, first_slope, skip=skip)
    shares = jnp.where(support < count, weights, 0)
    ceilings = support[None] == count + goods + jnp.arange(goods, dtype=jnp.int32)[:, None]
    mixture = Mixture(
        members=jnp.clip(support, 0, count - 1),
        shares=shares / jnp.maximum(shares.sum(), eps),
        overshoot=jnp.where(ceilings, weights[None], 0).sum(1),
    )
    slope = jnp.clip(position[1:], 0, max_slope)

    # The duality gap: a plane of this slope through the mixture's value must clear every point.
    height = mixture.mean(values) - mixture.cost(max_slope)
    offsets = points - near[:, None]
    gap = values - height - _dot(slope, offsets)
    size = _dot(slope + first_slope, jnp.abs(offsets) + 1) + jnp.abs(values) + jnp.abs(height)
    closed = jnp.all(gap <= eps**0.6 * size + tiny**0.4, where=available)
    excess = mixture.mean(offsets) - mixture.overshoot
    dominated = (excess <= eps**0.5 * (1 + mixture.mean(jnp.abs(offsets)))).all()
    mixture = mixture._replace(overshoot=mixture.overshoot + jnp.maximum(near - x, 0))
    return mixture, slope, bounded, finished & (closed & dominated | ~bounded)
