"""A fast first attempt for a ridge on many columns: Newton steps by conjugate gradients.

No Hessian is formed. Once the few unpenalised columns are eliminated, it is at least the ridge D.
So a residual r leaves an error of at most √(rᵀ D⁻¹ r), in the norm of D.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import varying_like
from jaxopt_models._regression.solver.active_set import Matrix
from jaxopt_models._regression.solver.hessian import whitener
from jaxopt_models._regression.solver.line_search import LineSearch, Rows
from jaxopt_models._regression.solver.subsets import Ranking
from jaxopt_models._regression.units.problem import NewtonStep, Problem
from jaxopt_models._status import Status

_MOST_UNPENALIZED = 24
_MAX_STEPS = 50


class Attempt(NamedTuple):
    beta: Array
    rows: Rows
    solved: Array
    steps: Array
    products: Array  # with the Hessian
    closing: Array  # whether the last step was so small that the next may be the last
    stuck: Array


class _Descent(NamedTuple):
    point: Array
    residual: Array
    direction: Array
    energy: Array  # of the residual, in the preconditioner's norm
    products: Array


class _Unpenalized(NamedTuple):
    """These columns, under a curvature. Spare `places` have rows of 0."""

    places: Array
    whiten: Array
    basis: Array  # orthonormal
    are_independent: Array


def _unpenalized(problem: Problem, curvature: Array) -> _Unpenalized:
    index = Ranking.of(problem.penalty.l2 == 0).leading(_MOST_UNPENALIZED)
    columns, real = problem.design.subset(index), problem.penalty.l2[index] == 0
    gram = Matrix(columns.gram(curvature))
    whiten = jnp.where(real[:, None], whitener(gram.restricted(real)), 0)
    return _Unpenalized(index, whiten, matmul(whiten, columns.Z), gram.is_definite(real))


def _newton_step(
    rule: LineSearch, problem: Problem, last: Attempt, allowance: Array
) -> tuple[NewtonStep, Array, Array]:
    """The step, the products that it took, and whether the unpenalised columns are independent."""
    design, ridge, beta = problem.design, problem.penalty.l2, last.beta
    curvature = rule.curvature(problem, last.rows)
    inverse_ridge = jnp.where(ridge > 0, 1 / ridge, 0)
    bare, whiten, basis, independent = _unpenalized(problem, curvature)

    def times(vector: Array) -> Array:
        eta = design.predictor(vector)
        eta -= matmul(matmul(basis, curvature * eta), basis)
        return design.gradient(curvature * eta) + ridge * vector

    pulls = problem.weights * rule.slope(problem, last.rows)
    own = matmul(basis, pulls)
    residual = -design.gradient(pulls - curvature * matmul(own, basis)) - ridge * beta
    # With fewer rows than columns, D⁻¹ H has no more distinct eigenvalues than there are rows.
    preconditioner = inverse_ridge
    if len(problem.y) > len(beta):
        preconditioner = jnp.where(ridge > 0, 1 / (ridge + design.gram_diagonal(curvature)), 0)

    def bound(residual: Array) -> Array:
        return jnp.sqrt(matmul(inverse_ridge, residual**2))

    size, first = jnp.sqrt(matmul(ridge, beta**2)), bound(residual)
    enough = max(float(jnp.finfo(beta.dtype).eps) ** 0.5 / 30, 3e-9) * size
    # Far from the optimum a rough step does as well as an exact one.
    share = jnp.where(last.closing, 0, jnp.fmin(0.2, jnp.sqrt(first / size) / 10))
    goal = jnp.maximum(enough, share * first)

    def descend(state: _Descent) -> _Descent:
        point, residual, direction, energy, products = state
        image = times(direction)
        length = energy / matmul(direction, image)
        residual -= length * image
        left = matmul(preconditioner, residual**2)
        turned = preconditioner * residual + left / energy * direction
        return _Descent(point + length * direction, residual, turned, left, products + 1)

    energy = matmul(preconditioner, residual**2)
    start = _Descent(0 * beta, residual, preconditioner * residual, energy, jnp.int32(0))
    d_beta, residual, *_, products = lax.while_loop(
        lambda state: (bound(state.residual) > goal) & (state.products < allowance),
        descend,
        varying_like(start, allowance),
    )
    d_eta = design.predictor(d_beta)
    rest = -own - matmul(basis, curvature * d_eta)
    d_beta, d_eta = d_beta.at[bare].add(matmul(rest, whiten)), d_eta + matmul(rest, basis)
    gradient = design.gradient(pulls) + ridge * beta
    step = NewtonStep(d_beta, d_eta, beta + d_beta, bound(residual) <= enough, gradient)
    return step, products, independent


def minimize(rule: LineSearch, problem: Problem, guess: Array | None, wanted: Array) -> Attempt:
    size, few = problem.design.scaling.size, (problem.penalty.l2 == 0).sum() <= _MOST_UNPENALIZED
    wanted &= few & ~problem.design.scaling.coarse().any()
    budget = size + size**2 // len(problem.y)  # products that cost about what the Newton core would

    def step(last: Attempt) -> Attempt:
        allowance = jnp.where(wanted, budget - last.products, 0)
        newton, products, definite = _newton_step(rule, problem, last, allowance)
        beta, rows, code, _ = rule.advance(problem, last.beta, last.rows, newton, last.steps)
        stuck = ~definite | (products == allowance) | ~jnp.isfinite(beta).all()
        return Attempt(
            beta,
            rows._replace(eta=problem.predictor(beta)),
            solved=(code == Status.SOLVED) & ~stuck,
            steps=last.steps + 1,
            products=last.products + products,
            closing=jnp.abs(newton.d_eta).max() < 1e-3,
            stuck=stuck,
        )

    no, zero = jnp.array(False), jnp.int32(0)
    start = Attempt(*rule.start(problem, guess), no, zero, zero, no, ~wanted)
    return lax.while_loop(
        lambda last: ~last.solved & ~last.stuck & (last.steps < _MAX_STEPS),
        step,
        varying_like(start, problem),
    )
