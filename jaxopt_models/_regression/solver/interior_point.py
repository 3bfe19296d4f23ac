"""Newton steps for the identity link: a primal-dual interior-point rule.

With zᵢ = yᵢ / μᵢ, or the multiplier of μᵢ ≥ 0 where yᵢ = 0, the optimum satisfies

    Σ wᵢ (1 − zᵢ) xᵢ + penalty · β = 0,    zᵢ μᵢ = yᵢ,    z ≥ 0,  μ ≥ 0.

Positive counts are their own barrier. Zero and lightly weighted counts get a small addition that
shrinks to nothing, by Mehrotra's predictor and corrector.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._regression.solver.hessian import Factor
from jaxopt_models._regression.units.problem import NewtonStep, Problem
from jaxopt_models._status import Status, first_status


class Rows(NamedTuple):
    mean: Array  # always positive; the linear predictor is mean + mismatch
    ratio: Array  # z
    mismatch: Array  # nonzero until the coefficients are feasible


def _least_count(problem: Problem) -> Array:
    return jnp.minimum(problem.mean_count(), jnp.where(problem.y == 0, jnp.inf, problem.y).min())


def _room(value: Array, change: Array) -> Array:
    """The step length at which the first value reaches zero."""
    return 1 / jnp.maximum((-change / value).max(), 1e-3)


class InteriorPoint:
    hessian_dtype = None  # the test of optimality relies on exact steps

    def start(self, problem: Problem, guess: Array | None) -> tuple[Array, Rows]:
        live, count = problem.design.live, problem.mean_count()
        beta, eta = problem.origin()
        if problem.design.scaling.intercept:
            level = count - problem.average(eta)
            beta, eta = beta.at[0].set(level), eta + level
        mean, ratio = jnp.maximum(jnp.abs(eta), count), jnp.ones_like(eta)
        if guess is not None:
            # The method needs some distance from the boundary, so it goes only most of the way.
            guessed = problem.predictor(guess)
            near = problem.average(jnp.abs(guessed - problem.y)) < 2 * count
            beta, eta = jnp.where(near, guess, beta), jnp.where(near, guessed, eta)
            mean = jnp.where(near, jnp.maximum(eta, count / 10), mean)
            ratio = jnp.where(near, jnp.clip(problem.y / mean, 0.1, 10), ratio)
        eta, mean = jnp.where(live, eta, 1), jnp.where(live, mean, 1)
        ratio = jnp.where(live, jnp.maximum(0.1 / problem.weights, ratio), 1)
        return beta, Rows(mean, ratio, eta - mean)

    def predictor(self, rows: Rows) -> Array:
        return rows.mean

    def realign(self, problem: Problem, beta: Array, rows: Rows) -> tuple[Rows, Array]:
        """The state that agrees with β, and whether this one is adrift from that."""
        mismatch = problem.predictor(beta) - rows.mean
        extent = problem.magnitude(beta) + _least_count(problem)
        limit = float(jnp.finfo(beta.dtype).eps) ** 0.7 * extent
        return rows._replace(mismatch=mismatch), ~(jnp.abs(mismatch - rows.mismatch) <= limit).all()

    def slope(self, problem: Problem, rows: Rows) -> Array:
        return 1 - rows.ratio

    def curvature(self, problem: Problem, rows: Rows) -> Array:
        return problem.weights * rows.ratio / rows.mean

    def step(
        self, problem: Problem, beta: Array, rows: Rows, factor: Factor, steps: Array
    ) -> tuple[Array, Rows, Array, Array]:
        mean, ratio, mismatch = rows
        y, zero = problem.y, problem.y == 0
        eps = float(jnp.finfo(y.dtype).eps)
        count = problem.mean_count()
        tolerance = eps**0.8 * _least_count(problem)

        def toward(target: Array) -> tuple[NewtonStep, Array, Array]:
            newton = problem.newton_step(factor, beta, (mean - target + ratio * mismatch) / mean)
            d_mean = newton.d_eta + mismatch
            return newton, d_mean, (target - ratio * d_mean) / mean - ratio

        # A row whose weighted count is small is too weak a barrier for itself.
        live = problem.weights > 0
        weights = jnp.where(live, problem.weights, 1)
        weak = live & (weights * y < count / 100)
        allowance = jnp.where(zero, tolerance, eps**0.8 * y)

        def gap(mean: Array, ratio: Array) -> Array:
            excess = jnp.where(weak, weights * jnp.maximum(mean * ratio - y - allowance / 4, 0), 0)
            return excess.sum() / jnp.maximum(weak.sum(dtype=y.dtype), 1)

        _, d_mean, d_ratio = toward(y)
        primal, dual = jnp.minimum(_room(mean, d_mean), 1), jnp.minimum(_room(ratio, d_ratio), 1)
        now = gap(mean, ratio)
        progress = gap(mean + primal * d_mean, ratio + dual * d_ratio) / (now + eps**4)
        barrier = jnp.where(weak, now * jnp.clip(progress, 0, 1) ** 3 / weights, 0)
        target = y + barrier + jnp.where(zero, tolerance / 8, 0)
        correction = jnp.minimum(primal, dual) * d_mean * d_ratio
        # Left free, the correction can drive a row's z and μ to zero together.
        target = jnp.where(zero, target - correction, jnp.maximum(target - correction, y / 2))
        newton, d_mean, d_ratio = toward(target)

        caution = 1 - jnp.clip(now / count, 1e-4, 0.02)
        primal = jnp.minimum(caution * _room(mean, d_mean), 1)
        dual = jnp.minimum(caution * _room(ratio, d_ratio), 1)
        new = Rows(mean + primal * d_mean, ratio + dual * d_ratio, (1 - primal) * mismatch)

        # A full dual step makes the gradient vanish, and a full primal step the mismatch.
        feasible = jnp.abs(new.mismatch).max() <= eps * tolerance
        residual = jnp.abs(new.mean * new.ratio - y) - allowance
        solved = feasible & (dual == 1) & (residual.max() <= 0)
        if not problem.penalty.is_smooth:
            solved &= newton.found & (primal == 1)
        # Multipliers that grow without limit while a mean stays out of reach: Farkas's lemma.
        stuck = (new.mean + new.mismatch <= 0) & (problem.weights * new.ratio > 1 / eps)
        code = first_status(
            (solved, Status.SOLVED),
            (
                (stuck & ~zero).any() | ((stuck & (new.mismatch < -tolerance)).any()),
                Status.INFEASIBLE,
            ),
            default=Status.NOT_CONVERGED,
        )
        return newton.advance(beta, primal), new, code, jnp.array(False)
