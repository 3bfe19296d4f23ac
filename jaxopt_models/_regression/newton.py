"""The Newton iteration that every family shares.

Each step solves (Zᵀ diag(w · curvature) Z + penalty) Δ = −gradient by Cholesky. That squares the
condition number, which float32 cannot afford on correlated columns, near a boundary or near
separation. So when a pivot becomes small, the columns are whitened by the current Hessian and the
iteration goes on in that basis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import varying_like
from jaxopt_models._regression.families import Family, PoissonIdentity
from jaxopt_models._regression.hessian import hessian, penalty_in_basis, whitener
from jaxopt_models._regression.interior_point import InteriorPoint
from jaxopt_models._regression.line_search import LineSearch
from jaxopt_models._regression.problem import Problem
from jaxopt_models._status import Status, first_failure, first_status

MAX_STEPS = 200
_MAX_BASES = 16


class Iterate(NamedTuple):
    beta: Array
    rows: Any  # the step rule's own state
    code: Array  # NOT_CONVERGED while the iteration runs
    steps: Array
    hessian: Array  # in the current basis
    needs_basis: Array


def minimize(
    family: Family, problem: Problem, intercept: bool, code: Array
) -> tuple[Iterate, Array]:
    """The last iterate and its basis. Nothing is done unless the input's `code` is SOLVED."""
    rule: Any = InteriorPoint() if isinstance(family, PoissonIdentity) else LineSearch(family)
    size, dtype = len(problem.design), problem.design.dtype
    eps = float(jnp.finfo(dtype).eps)

    def running(state: Iterate) -> Array:
        return (state.code == Status.NOT_CONVERGED) & (state.steps < MAX_STEPS)

    def iterate_in_basis(carry: tuple[Iterate, Array, Array]) -> tuple[Iterate, Array, Array]:
        state, basis, bases = carry
        basis = matmul(whitener(state.hessian, eps**0.5), basis)
        design = matmul(basis, problem.design)
        penalty = penalty_in_basis(basis, problem.penalty)
        noise = 2 * matmul(jnp.abs(basis), problem.resolution)

        def step(state: Iterate) -> Iterate:
            first = state.steps == 0
            curvature = problem.weights * rule.curvature(problem, state.rows, first)
            matrix = hessian(design, curvature, penalty)
            whiten = whitener(matrix, eps)
            pull = matmul(basis, problem.penalty * state.beta)

            def solve(slope: Array) -> tuple[Array, Array]:
                gradient = matmul(design, problem.weights * slope) + pull
                change = -matmul(matmul(whiten, gradient), whiten)
                return matmul(change, basis), matmul(change, design)

            beta, rows, code = rule.step(problem, state.beta, state.rows, solve, first)
            pivots = jnp.diag(whiten) ** -2
            trusted = (pivots > 1000 * eps * jnp.diag(matrix)).all()
            # A column is redundant if the others leave nothing of it but rounding error.
            redundant = (pivots <= noise**2 * curvature.sum()) | (jnp.diag(matrix) == 0)
            code = first_status(
                (first & redundant.any(), Status.RANK_DEFICIENT),
                (~trusted, Status.NOT_CONVERGED),
                default=code,
            )
            beta, rows = jax.tree.map(
                lambda new, old: jnp.where(trusted, new, old), (beta, rows), state[:2]
            )
            return Iterate(
                beta, rows, code, jnp.where(trusted, state.steps + 1, state.steps), matrix, ~trusted
            )

        state = state._replace(needs_basis=jnp.zeros_like(state.needs_basis))
        state = lax.while_loop(lambda s: running(s) & ~s.needs_basis, step, state)
        return state, basis, bases + 1

    level, rows, start_code = rule.start(problem, intercept)
    identity = jnp.eye(size, dtype=dtype)
    code = jnp.where(code == Status.SOLVED, start_code, code)
    start = Iterate(level * identity[0], rows, code, jnp.int32(0), identity, jnp.array(False))
    state, basis, _ = lax.while_loop(
        lambda carry: running(carry[0]) & (carry[2] < _MAX_BASES),
        iterate_in_basis,
        varying_like((start, identity, jnp.int32(0)), problem),
    )

    # The rules follow η by increments, and a wild step can leave it adrift from the coefficients.
    drift = matmul(state.beta, problem.design) + problem.offset - rule.predictor(state.rows)
    extent = jnp.abs(state.beta).sum() + jnp.abs(problem.offset) + 1
    adrift = jnp.any(jnp.abs(drift) > eps**0.6 * extent, where=problem.weights > 0)
    code = first_failure(state.code, first_status((adrift, Status.NOT_CONVERGED)))
    return state._replace(code=code), basis
