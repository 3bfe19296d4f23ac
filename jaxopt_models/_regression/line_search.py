"""Newton steps for the logit and log links: a line search, and the test for separation."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._regression.families import CanonicalFamily
from jaxopt_models._regression.problem import NewtonSolve, Problem
from jaxopt_models._status import Status, first_status


@dataclasses.dataclass(frozen=True)
class LineSearch:
    """The rows' state is the linear predictor η.

    For both links, a row's curvature changes by at most a factor exp|Δη|. So a step that moves no
    η by more than 1 always descends, and a full Newton step that small proves that the optimum
    exists and is within about max|Δη|² of where the step lands.
    """

    family: CanonicalFamily

    def start(self, problem: Problem, intercept: bool) -> tuple[Array, Array, Array]:
        """The first intercept, the rows' state and a status."""
        live = problem.weights > 0
        level = jnp.zeros((), problem.y.dtype)
        if intercept:
            shares = problem.weights / problem.weights.sum()
            exposure = jax.nn.logsumexp(problem.offset, b=shares)
            mean = problem.average(problem.y)
            level = jnp.nan_to_num(self.family.link(mean), posinf=0, neginf=0) - exposure
        escape = self.family.escape(problem.y)
        one_class = jnp.all(escape == 1, where=live) | jnp.all(escape == -1, where=live)
        code = first_status((intercept & one_class, Status.SEPARATED), default=Status.NOT_CONVERGED)
        return level, jnp.where(live, problem.offset + level, 0), code

    def predictor(self, eta: Array) -> Array:
        return eta

    def curvature(self, problem: Problem, eta: Array, first: Array) -> Array:
        curvature = self.family.slope_and_curvature(eta, problem.y)[1]
        # The first Hessian also tests the rank, so far-flung offsets must not hide rows from it.
        return jnp.where(first, jnp.maximum(curvature, problem.average(curvature) / 100), curvature)

    def step(
        self, problem: Problem, beta: Array, eta: Array, solve: NewtonSolve, first: Array
    ) -> tuple[Array, Array, Array]:
        slope, curvature = self.family.slope_and_curvature(eta, problem.y)
        d_beta, d_eta = solve(slope)
        reach = jnp.abs(d_eta).max()
        eps = float(jnp.finfo(eta.dtype).eps)

        def along_step(slope: Array, beta: Array) -> Array:
            return matmul(problem.weights * d_eta, slope) + matmul(problem.penalty * d_beta, beta)

        def derivative(length: Array | float) -> Array:
            slope = self.family.slope_and_curvature(eta + length * d_eta, problem.y)[0]
            return along_step(slope, beta + length * d_beta)

        # The search reads derivatives, since differences of float32 losses drown in rounding.
        def overshoots(trial: tuple[Array, Array]) -> Array:
            length, rise = trial
            return ~(rise <= 0) & (length * reach > 1)

        def shorten(trial: tuple[Array, Array]) -> tuple[Array, Array]:
            length, rise = trial
            secant = jnp.nan_to_num(decrement / (decrement + rise))
            length = length * jnp.clip(0.95 * secant, 0.2, 0.95)
            return length, derivative(length)

        decrement = -along_step(slope, beta)
        length, _ = lax.while_loop(overshoots, shorten, (jnp.ones_like(reach), derivative(1.0)))

        noise = jnp.sqrt((problem.weights**2 * (slope**2 + curvature**2)).sum())
        flat = decrement <= eps**0.85 * noise * jnp.abs(d_beta).sum()
        # An outlying row's η is so large that only its relative change means anything.
        change = (jnp.abs(d_eta) / (1 + jnp.abs(eta) / 8)).max()
        tolerance = max(eps**0.4, 1e-5)  # the error left is about its square
        # A row that moves suggests separation only while it has a part in the gain.
        gain_of_movers = jnp.where(jnp.abs(d_eta) > 0.25, problem.weights * curvature * d_eta**2, 0)
        fading = flat & (2 * gain_of_movers.sum() >= decrement)
        code = first_status(
            ((change <= tolerance) & ~first, Status.SOLVED),
            (self._is_separated(problem, eta, d_eta, fading), Status.SEPARATED),
            default=Status.NOT_CONVERGED,
        )
        return beta + length * d_beta, eta + length * d_eta, code

    def _is_separated(self, problem: Problem, eta: Array, d_eta: Array, flat: Array) -> Array:
        """Whether the iterate or the step is a direction along which no row ever loses.

        Under quasi-complete separation the step is such a direction only in the limit, so it also
        counts once it nearly is and the likelihood along it is flat to rounding.
        """
        escape = self.family.escape(problem.y)
        complete = jnp.all(escape * (eta - problem.offset) > 0, where=problem.weights > 0)
        reach = jnp.abs(d_eta).max()
        loss = jnp.where(escape == 0, jnp.abs(d_eta), -escape * d_eta).max()
        receding = (reach >= 0.5) & (loss <= jnp.where(flat, 0.01 * reach, 0))
        return (complete | receding) & (problem.penalty == 0).all()
