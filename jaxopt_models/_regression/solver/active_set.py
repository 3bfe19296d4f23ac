"""The Newton step under an L1 penalty and bounds, by a primal active-set method.

It minimises  gᵀd + dᵀH d / 2 + Σ l1 |β + d|  with lower ≤ β + d ≤ upper. Between its kinks and
bounds the model is quadratic, so the method ends exactly, with exact zeros.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import varying_like
from jaxopt_models._linalg import cho_solve, cholesky, qr_triangle, solve_triangular
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver.hessian import Factor, try_whitener


class _Search(NamedTuple):
    point: Array
    change: Array  # point − β, which can be far smaller than the rounding of β
    free: Array  # the coefficients that the next move may change
    rising: Array  # those that are to leave a kink upward
    done: Array
    moves: Array


class Hessian(Protocol):
    """What a step needs of H. Vectors lie along the last axis."""

    def times(self, vectors: Array) -> Array: ...

    def squares(self, vectors: Array) -> Array: ...

    def solve(self, vector: Array, free: Array) -> Array: ...


class Root(NamedTuple):
    """H = rootᵀ root. Working on the root keeps its accuracy, however ill conditioned H is."""

    root: Array

    @staticmethod
    def of(factor: Factor) -> "Root":
        identity = jnp.eye(len(factor.whiten), dtype=factor.whiten.dtype)
        return Root(solve_triangular(factor.inverse_root(), identity, lower=True).T)

    def times(self, vectors: Array) -> Array:
        return matmul(matmul(vectors, self.root.T), self.root)

    def squares(self, vectors: Array) -> Array:
        return (matmul(vectors, self.root.T) ** 2).sum(-1)

    def solve(self, vector: Array, free: Array) -> Array:
        # With the free columns first, the leading block of the triangle is their own factor.
        order = jnp.argsort(~free, stable=True)
        triangle = qr_triangle(self.root[:, order])
        triangle = jnp.where(free[order][None], triangle, jnp.eye(len(free), dtype=vector.dtype))
        return jnp.zeros_like(vector).at[order].set(cho_solve(triangle, vector[order], lower=False))


def damping(precision: Any) -> float:
    """A share of the diagonal that outweighs the rounding of a Hessian formed in this precision."""
    return 1e-5 if precision == jnp.float32 else 1e-12


class Matrix(NamedTuple):
    """A well-conditioned H, which is several times as fast."""

    matrix: Array

    def times(self, vectors: Array) -> Array:
        return matmul(vectors, self.matrix)

    def squares(self, vectors: Array) -> Array:
        return (self.times(vectors) * vectors).sum(-1)

    def subset(self, index: Array) -> "Matrix":
        return self if len(index) == len(self.matrix) else Matrix(self.matrix[index][:, index])

    def damped(self, precision: Any) -> "Matrix":
        """For L1, which may free collinear columns on the way, though seldom at the end."""
        identity = jnp.eye(len(self.matrix), dtype=self.matrix.dtype)
        return Matrix(self.matrix * (1 + damping(precision) * identity))

    def is_definite(self, free: Array) -> Array:
        """Whether float32 is accurate enough for these coefficients."""
        return try_whitener(self.restricted(free).astype(jnp.float32))[1]

    def restricted(self, free: Array) -> Array:
        identity = jnp.eye(len(free), dtype=self.matrix.dtype)
        return jnp.where(free[None] & free[:, None], self.matrix, identity)

    def solve(self, vector: Array, free: Array) -> Array:
        factor = cholesky(self.restricted(free), symmetrize_input=False)
        return cho_solve(factor, vector, lower=True)


def constrained_step(
    hessian: Hessian, gradient: Array, beta: Array, penalty: Penalty, noise: Array
) -> tuple[Array, Array, Array]:
    """The step, where it lands, and whether it was found. `noise` is the gradient's error."""
    size, dtype = len(beta), beta.dtype
    eps, (_, l1, lower, upper) = float(jnp.finfo(dtype).eps), penalty

    def model_gradient(change: Array) -> Array:
        return gradient + hessian.times(change)

    def release(point: Array, change: Array, settled: bool) -> tuple[Array, Array, Array]:
        """The free coefficients and the held ones that most want to move."""
        slope, free = model_gradient(change), penalty.is_free(point)
        up, down = penalty.urges(point, slope)
        error = noise + 8 * eps * (jnp.abs(gradient) + jnp.abs(slope))
        if settled:  # what is left of the free slopes is rounding error, which a duplicate shares
            error += 2 * jnp.abs(down).max(where=free, initial=0)
        urge = jnp.where(free, 0, jnp.maximum(up, down) - error)
        # Releasing too many at once makes the free columns collinear when X is wide.
        quota = jnp.clip(free.sum(dtype=jnp.int32), min(16, size), size)
        released = (urge > 0) & (urge >= jnp.sort(urge)[size - quota])
        return free | released, up > down, released.any()

    def move(search: _Search) -> _Search:
        point, change, free, rising, _, moves = search
        positive = (point > 0) | ((point == 0) & rising)
        low = jnp.where(positive & (l1 > 0), jnp.maximum(lower, 0), lower)
        high = jnp.where(~positive & (l1 > 0), jnp.minimum(upper, 0), upper)
        slope = jnp.where(free, model_gradient(change) + jnp.where(positive, l1, -l1), 0)
        step = -hessian.solve(slope, free)

        wall = jnp.where(step > 0, high, low)
        room = jnp.where(step == 0, jnp.inf, (wall - point) / step)
        first = jnp.minimum(room.min(), 1)
        # Stopping at the first wall always descends; going on along the walls is often better.
        lengths = jnp.maximum(first, jnp.array([0, 1 / 64, 1 / 16, 1 / 4, 1], dtype))[:, None]
        trials = jnp.minimum(room[None], lengths) * step[None]
        best = jnp.argmin(matmul(trials, slope) + hessian.squares(trials) / 2)
        stopped = room <= lengths[best, 0]
        change = jnp.where(stopped, wall - beta, change + trials[best])
        new = jnp.where(stopped, wall, jnp.clip(point + trials[best], low, high))

        arrived = first == 1
        next_free, next_rising, any_released = release(new, change, True)
        return _Search(
            new,
            change,
            jnp.where(arrived, next_free, free & ~stopped),
            jnp.where(arrived, next_rising, rising),
            arrived & ~any_released,
            moves + 1,
        )

    zero = jnp.zeros_like(beta)
    start = _Search(beta, zero, *release(beta, zero, False)[:2], jnp.array(False), jnp.int32(0))
    search = lax.while_loop(
        lambda s: ~s.done & (s.moves < 4 * size + 20) & jnp.isfinite(s.point).all(),
        move,
        varying_like(start, hessian, gradient, penalty),
    )
    return search.change, search.point, search.done
