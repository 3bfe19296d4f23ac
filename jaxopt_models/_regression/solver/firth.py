"""Newton steps for Firth's bias-reduced fit, which adds ½ log det(information) to the likelihood.

With leverages h, its gradient is that of a logistic fit in which each row gains h / 2 successes
and h / 2 failures. That fit's likelihood minorises Firth's, so its Newton steps are safe. They
converge only linearly, so later steps use the exact Hessian wherever that is definite.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import when
from jaxopt_models._regression.families import Logistic
from jaxopt_models._regression.solver.hessian import Factor, factorize, whitener
from jaxopt_models._regression.solver.line_search import LineSearch, Rows
from jaxopt_models._regression.units.problem import Problem
from jaxopt_models._status import Status, first_status


class FirthRows(NamedTuple):
    search: Rows
    fisher: Array  # R of the information
    leverage: Array


def _with_leverage(problem: Problem, search: Rows) -> FirthRows:
    curvature = problem.weights * Logistic().slope_and_curvature(search.eta, problem.y)[1]
    fisher, _ = factorize(problem.design, curvature, jnp.zeros_like(search.direction))
    spread = problem.design.in_basis(fisher).map_rows(lambda Z: (Z**2).sum(0), fisher)
    return FirthRows(search, fisher, curvature * spread / problem.design.scaling.mean_weight)


def _rough_steps(problem: Problem) -> int:
    """With many rows the correction is slight, so the first steps take all leverages as equal."""
    return 3 if len(problem.y) >= 100 * problem.design.scaling.size else 0


def _has_few_rows(problem: Problem) -> bool:
    """Whether the hat matrix is small. The minorant is then at its worst, too."""
    return len(problem.y) <= 10 * problem.design.scaling.size


def exact_root(problem: Problem, rows: FirthRows, inverse_root: Array) -> Array:
    """From R of the minorant's Hessian, R of Firth's own; NaN if that is indefinite.

    With many rows it costs one Gram matrix for each coefficient.
    """
    design, eta = problem.design, rows.search.eta
    skew = -jnp.tanh(eta / 2)
    third = problem.weights * Logistic().slope_and_curvature(eta, problem.y)[1] * skew

    def cross(Z: Array, weights: Array) -> Array:
        return matmul(matmul(inverse_root, Z) * weights[None], matmul(rows.fisher, Z).T)

    def add_slice(k: Array, total: Array) -> Array:
        part = design.sum_rows(cross, third * design.predictor(rows.fisher[k]), total)
        return total + matmul(part, part.T) / design.scaling.mean_weight

    gap = -design.in_basis(inverse_root).gram(rows.leverage * skew**2)
    if _has_few_rows(problem):
        Z = design.subset(jnp.arange(design.scaling.size, dtype=jnp.int32)).Z
        outer, inner = matmul(inverse_root, Z) * third[None], matmul(rows.fisher, Z)
        hat = matmul(inner.T, inner)
        gap += matmul(matmul(outer, hat**2), outer.T) / design.scaling.mean_weight
    else:
        gap = lax.fori_loop(0, design.scaling.size, add_slice, gap)
    identity = jnp.eye(design.scaling.size, dtype=eta.dtype)
    return matmul(whitener(identity + gap / 2), inverse_root)


def _minorant(problem: Problem, rows: FirthRows) -> Problem:
    weights = problem.weights + rows.leverage
    share = rows.leverage / jnp.where(problem.design.live, weights, 1)
    return problem._replace(weights=weights, y=problem.y + share * (0.5 - problem.y))


class Firth:
    hessian_dtype = LineSearch.hessian_dtype
    search = LineSearch(Logistic())

    def start(self, problem: Problem, guess: Array | None) -> tuple[Array, FirthRows]:
        # A guess that suits the plain likelihood can be far out, where the information vanishes.
        beta, search = self.search.start(problem, None)
        if not _rough_steps(problem):
            return beta, _with_leverage(problem, search)
        share = problem.weights / (problem.weights.sum() * problem.design.scaling.mean_weight)
        return beta, FirthRows(search, jnp.eye(len(beta), dtype=beta.dtype), len(beta) * share)

    def predictor(self, rows: FirthRows) -> Array:
        return rows.search.eta

    def realign(self, problem: Problem, beta: Array, rows: FirthRows) -> tuple[FirthRows, Array]:
        search, adrift = self.search.realign(problem, beta, rows.search)
        return rows._replace(search=search), adrift

    def curvature(self, problem: Problem, rows: FirthRows) -> Array:
        return self.search.curvature(_minorant(problem, rows), rows.search)

    def step(
        self, problem: Problem, beta: Array, rows: FirthRows, factor: Factor, steps: Array
    ) -> tuple[Array, FirthRows, Array, Array]:
        # With many rows for each coefficient, the minorant is nearly exact and ends first.
        cheap = _has_few_rows(problem) or len(problem.y) * len(beta) ** 3 < 1e7
        wanted = steps >= (4 if cheap else 12)
        safe = factor.inverse_root()
        root = when(wanted, lambda safe: exact_root(problem, rows, safe), safe, rows)
        exact = wanted & jnp.isfinite(root).all()
        beta, search, code, _ = self.search.step(
            _minorant(problem, rows), beta, rows.search, Factor(jnp.where(exact, root, safe)), steps
        )
        tolerance = float(jnp.finfo(beta.dtype).eps) ** 0.65
        settled = (jnp.abs(search.direction).max() <= tolerance) & (steps >= _rough_steps(problem))
        code = first_status((exact | settled, code), default=Status.NOT_CONVERGED)
        due = (steps + 1 >= _rough_steps(problem)) & ~(settled & (code == Status.SOLVED))
        rows = when(due, lambda _: _with_leverage(problem, search), rows._replace(search=search))
        return beta, rows, code, jnp.array(False)
