"""A start by L-BFGS, for fits with so many columns that one Hessian costs dozens of gradients.

It proves nothing: the method that goes on from it decides whether the fit is solved.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import cast, matmul
from jaxopt_models._batching import select, varying_like


class Whitening(NamedTuple):
    """β = β₀ + T u, where T centres the columns and makes the Hessian's diagonal about 1."""

    means: Array  # 0 for the intercept, or throughout if there is none
    roots: Array

    @staticmethod
    def of(sums: Array, squares: Array, ridge: Array, intercept: bool) -> "Whitening":
        """From Z @ curvature and Z² @ curvature, or estimates of them."""
        means = (sums / sums[0]).at[0].set(0) if intercept else jnp.zeros_like(sums)
        # A column that a sample shows as constant is a rare category, or nearly so.
        spread = jnp.maximum(squares - means * sums, 1e-4 * squares.mean())
        return Whitening(means, jnp.sqrt(spread + ridge))

    def change(self, u: Array) -> Array:
        return (u / self.roots).at[0].add(-matmul(self.means, u / self.roots))

    def transposed(self, gradient: Array) -> Array:
        return (gradient - self.means * gradient[0]) / self.roots


class _Search(NamedTuple):
    point: Array
    loss: Array
    gradient: Array
    step: Array
    memory: Any
    size: Array  # of the step
    trials: Array


def approach(
    loss_and_gradient: Callable[[Array], tuple[Array, Array]],
    beta: Array,
    whitening: Whitening,
    tolerance: float,
    trials: Array,
) -> tuple[Array, Array]:
    """A β nearer the optimum after at most so many `trials`, and whether it has stopped moving."""
    import optax  # which would add a quarter to the time of importing the package

    method = optax.scale_by_lbfgs()

    def try_step(last: _Search) -> _Search:
        point, last = last.point + last.step, last._replace(trials=last.trials + 1)
        loss, gradient = loss_and_gradient(beta + whitening.change(point))
        gradient = whitening.transposed(gradient)
        rise, fall = matmul(gradient, last.step), -matmul(last.gradient, last.step)
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its integers
            direction, memory = method.update(gradient, last.memory, point)
        size = jnp.abs(whitening.change(direction)).max()
        shorter = last.step * jnp.fmin(jnp.fmax(fall / (fall + rise), 0.1), 0.5)
        # Slopes keep their digits to the end, but a logistic loss's level off after a long step.
        rounding = 100 * jnp.finfo(loss.dtype).eps * jnp.abs(loss)
        return select(
            (rise <= 0.8 * fall) & (loss <= last.loss + rounding),
            _Search(point, loss, gradient, -direction, memory, size, last.trials),
            last._replace(step=shorter),
        )

    def going(last: _Search) -> Array:
        spent = last.trials.astype(beta.dtype) / trials.astype(beta.dtype)
        # Slow progress means ill conditioning, which only a Hessian mends.
        on_course = (spent < 0.25) | (last.size <= 2 * tolerance**spent)
        return (last.trials < trials) & (last.size > tolerance / 8) & on_course

    zero = jnp.zeros_like(beta)
    memory = method.init(zero)
    memory = memory._replace(weights_memory=cast(memory.weights_memory, beta.dtype))
    far = jnp.full((), jnp.inf, beta.dtype)
    start = _Search(zero, far, zero, zero, memory, far, jnp.int32(0))
    last = lax.while_loop(going, try_step, varying_like(start, beta, whitening, trials))
    return beta + whitening.change(last.point), last.size <= tolerance
