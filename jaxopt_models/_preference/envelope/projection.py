"""Projecting the gradient onto the constraints in hand, with estimates of its rounding error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import short_loop
from jaxopt_models._preference.indexing import line

# Short products that are written out fuse, and beat a matrix product. Long ones compile slowly.
_WRITTEN_OUT = 32


def dot(a: Array, b: Array) -> Array:
    if len(a) > _WRITTEN_OUT:
        return jax.vmap(jnp.multiply)(a, b).sum(0)
    return sum((a[k] * b[k] for k in range(1, len(a))), a[0] * b[0])


def magnitude(x: Array) -> Array:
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


def project(points: Array, axes: Array, x: Array) -> Projection:
    # A good whose slope is at a bound drops out exactly, however huge its quantities are.
    normals = jnp.where(axes.any(1, keepdims=True), 0, points)
    size = len(normals)
    identity = jnp.eye(size, dtype=normals.dtype)

    def orthogonalize(k: Array, work: Array) -> Array:
        # Modified Gram-Schmidt. The lower half records each column as a sum of normals.
        column = line(work, k, 1)
        norm = dot(column[:size], column[:size])
        overlap = dot(column[:size], work[:size]) / jnp.where(norm > 0, norm, 1)
        return work - column * jnp.where(jnp.arange(size) > k, overlap, 0)[None]

    work = short_loop(size - 1, orthogonalize, jnp.concatenate([normals, identity]))
    basis, recipe = work[:size], work[size:]
    norms = dot(basis, basis)
    dual_basis = basis / jnp.where(norms > 0, norms, 1)[None]

    # Near the end the projected gradient is tiny, and its direction must still be right.
    weights = dot(recipe.T, dual_basis[0])
    direction = dot(normals.T, weights) - identity[0]
    for _ in range(2):
        # A correction fits one rounding of the direction, which XLA might otherwise compute twice.
        direction = lax.optimization_barrier(direction)
        excess = dot(dual_basis, direction)
        weights, direction = weights - dot(recipe.T, excess), direction - dot(basis.T, excess)

    eps = float(jnp.finfo(x.dtype).eps)
    rounding = 3 * eps * (dot(jnp.abs(points.T), jnp.abs(weights)) + magnitude(x) + eps**0.5)
    noise = dot(jnp.abs(recipe.T), dot(jnp.abs(dual_basis), rounding))
    noise += dot(jnp.abs(axes), rounding + dot(jnp.abs(points.T), noise))
    weights -= dot(axes, dot(points.T, weights))
    vanished = dot(direction, direction) <= dot(jnp.abs(direction), rounding)
    error = jnp.abs(direction) + dot(jnp.abs(basis.T), dot(jnp.abs(dual_basis), jnp.abs(direction)))
    return Projection(weights, direction, error, jnp.minimum(noise, eps**0.5), vanished)
