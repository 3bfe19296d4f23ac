"""Newton steps for the logit and log links, with a line search."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import varying_like
from jaxopt_models._regression.families import CanonicalFamily
from jaxopt_models._regression.solver.active_set import Hessian
from jaxopt_models._regression.solver.hessian import Factor
from jaxopt_models._regression.units.problem import NewtonStep, Problem
from jaxopt_models._status import Status, first_status


class Rows(NamedTuple):
    eta: Array
    direction: Array  # the last Newton step in β
    floor: Array  # on the first curvature, which far-flung offsets can take to nothing


def null_level(family: CanonicalFamily, y: Array, weights: Array, offset: Array) -> Array:
    """About the best intercept when the other coefficients are 0."""
    shares = weights / weights.sum()
    level = family.link(matmul(shares, y))
    return jnp.where(jnp.isfinite(level), level, 0) - jax.nn.logsumexp(offset, b=shares)


@dataclasses.dataclass(frozen=True)
class LineSearch:
    """For both links, a row's curvature changes by at most a factor exp|Δη|.

    So a step that moves no η by more than 1 always descends, and a full Newton step that small
    proves that the optimum exists and is within about max|Δη|² of where the step lands.
    """

    family: CanonicalFamily
    # Only the gradient decides where the steps end, so the Hessian can be rough.
    hessian_dtype = jnp.float32

    def start(self, problem: Problem, guess: Array | None) -> tuple[Array, Rows]:
        beta, eta = problem.origin()
        if problem.design.scaling.intercept:
            level = null_level(self.family, problem.y, problem.weights, eta)
            beta, eta = beta.at[0].set(level), eta + level
        if guess is not None:

            def loss(beta: Array, eta: Array) -> Array:
                fit = matmul(problem.weights, self.family.log_density(eta, problem.y))
                return problem.penalty.value(beta) - fit

            guessed = problem.predictor(guess)
            better = loss(guess, guessed) < loss(beta, eta)
            beta, eta = jnp.where(better, guess, beta), jnp.where(better, guessed, eta)
        eta = jnp.where(problem.design.live, eta, 1)
        floor = problem.average(self.family.slope_and_curvature(eta, problem.y)[1]) / 100
        return beta, Rows(eta, jnp.zeros_like(beta), floor)

    def predictor(self, rows: Rows) -> Array:
        return rows.eta

    def realign(self, problem: Problem, beta: Array, rows: Rows) -> tuple[Rows, Array]:
        """The state that agrees with β, and whether this one is adrift from that."""
        eta = problem.predictor(beta)
        extent = jnp.abs(beta).sum() + jnp.abs(problem.offset) + 1
        limit = float(jnp.finfo(eta.dtype).eps) ** 0.6 * extent
        return rows._replace(eta=eta), ~(jnp.abs(eta - rows.eta) <= limit).all()

    def slope(self, problem: Problem, rows: Rows) -> Array:
        return self.family.slope_and_curvature(rows.eta, problem.y)[0]

    def curvature(self, problem: Problem, rows: Rows) -> Array:
        curvature = self.family.slope_and_curvature(rows.eta, problem.y)[1]
        return problem.weights * jnp.maximum(curvature, rows.floor)

    def step(
        self, problem: Problem, beta: Array, rows: Rows, factor: Factor | Hessian, steps: Array
    ) -> tuple[Array, Rows, Array, Array]:
        """The next β and state, a status, and whether the gain was small enough to examine."""
        newton = problem.newton_step(factor, beta, self.slope(problem, rows))
        return self.advance(problem, beta, rows, newton, steps)

    def advance(
        self, problem: Problem, beta: Array, rows: Rows, newton: NewtonStep, steps: Array
    ) -> tuple[Array, Rows, Array, Array]:
        eta, penalty = rows.eta, problem.penalty
        eps = float(jnp.finfo(eta.dtype).eps)
        d_beta, d_eta = newton.d_beta, newton.d_eta
        reach = jnp.abs(d_eta).max()
        # The chord of the L1 term lies above it, and is smooth.
        chord = 0 if penalty.is_smooth else matmul(penalty.l1, abs(newton.target) - abs(beta))

        def along_step(slope: Array, beta: Array) -> Array:
            return (
                (problem.weights * d_eta * slope).sum() + (penalty.l2 * d_beta * beta).sum() + chord
            )

        def derivative(length: Array) -> Array:
            slope = self.family.slope_and_curvature(eta + length * d_eta, problem.y)[0]
            return along_step(slope, beta + length * d_beta)

        # The search reads derivatives, since differences of float32 losses drown in rounding.
        def overshoots(trial: tuple[Array, Array]) -> Array:
            length, rise = trial
            allowed = jnp.where(reach < 3, decrement / 8, 0)
            return ~(rise <= allowed) & (length * reach > 1) & (length > 0)

        def shorten(trial: tuple[Array, Array]) -> tuple[Array, Array]:
            length, rise = trial
            secant = decrement / (decrement + rise)
            length = length * jnp.where(secant > 0.2, jnp.minimum(secant, 0.95), 0.2)
            return length, derivative(length)

        decrement = -(newton.gradient * d_beta).sum() - chord
        # An outlying row's η is so large that only its relative change means anything.
        change = (jnp.abs(d_eta) / (1 + jnp.abs(eta) / 8)).max()
        # A longer step could descend all the way to where the rows' curvature underflows.
        longest = 1 / jnp.maximum(change / 6, 1)
        start = varying_like((longest, derivative(longest)))
        length, rise = lax.while_loop(overshoots, shorten, start)
        if penalty.is_smooth:
            # A secant correction of the length saves about one step in five. Under separation it
            # would keep the finite coefficients from settling, so it is for the first steps only.
            extra = -rise / (decrement + rise)
            small = (length == 1) & (jnp.abs(rise) < decrement / 3) & (reach > 1e-2) & (steps < 3)
            length = jnp.where(small, 1 + jnp.clip(extra, -1 / reach, 1 / reach), length)

        # Separation is best seen just before its gain drowns in the gradient's rounding error.
        count = problem.mean_count()
        level = eps**0.85 * (len(eta) * count * (1 + count)) ** 0.5
        stalled = (decrement <= 4 * level * jnp.abs(d_beta).sum()) & (reach >= 0.5)
        tolerance = max(eps**0.4, 1e-5)  # the error left is about its square
        solved = (change <= tolerance) & (rows.floor == 0) & newton.found
        code = first_status((solved, Status.SOLVED), default=Status.NOT_CONVERGED)
        rows = Rows(eta + length * d_eta, d_beta, jnp.zeros_like(rows.floor))
        return newton.advance(beta, length), rows, code, stalled
