"""A fast first attempt for an L1 penalty on many columns, few of which matter.

Each round solves the fit on a working set: the coefficients in use, and the zeros that most want to
move. One pass over X then tests the optimality of all of them.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like, when
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.solver import newton
from jaxopt_models._regression.solver.active_set import Matrix, damping
from jaxopt_models._regression.solver.hessian import Factor
from jaxopt_models._regression.solver.subsets import Ranking, in_use, on_subset
from jaxopt_models._regression.solver.wide import RowSpace
from jaxopt_models._regression.units.problem import Problem
from jaxopt_models._status import Status, first_status

_STEPS_IN_A_ROUND = 30
_MAX_DOUBTS = 8


class Round(NamedTuple):
    beta: Array
    rows: Any  # the rule's own state
    settled: Array  # whether the steps on its set came to an end
    trusted: Array  # whether that end is the optimum on the set
    steps: Array


class _Search(NamedTuple):
    last: Round  # for all the coefficients, with the steps of all the rounds
    members: Array  # of its set
    doubts: Array  # rounds that were not trusted


def compiled_sizes(model: Model, rows: int, size: int, tall: bool) -> list[int]:
    """Of the sets. Each takes time to compile, so they are close only where a lasso's would be."""
    # The Hessian of the first costs about as much as a pass over X.
    sizes = [max(32, 2 * math.isqrt(size))]
    if isinstance(model.family, PoissonIdentity):
        largest = min(2 * rows, size // 3)
        return [2 * sizes[0], largest] if largest > 3 * sizes[0] else [2 * sizes[0]]
    # Sampling is faster once many columns of a tall X are in use.
    largest = size // 4 if tall else size
    while 4 * sizes[-1] <= 3 * largest:
        sizes.append(sizes[-1] * (2 if sizes[-1] < rows else 4))
    return [*sizes[:-1], largest]


def _by_line_search(model: Model, problem: Problem, beta: Array, rows: Any, wanted: Array) -> Round:
    """The Newton core's steps without its diagnoses, which are slow to compile."""
    rule = newton.rule_for(model)

    def hessian_at(curvature: Array) -> Matrix | RowSpace:
        if len(beta) >= 3 * len(curvature):
            return RowSpace.of(problem, curvature)
        return Matrix(problem.design.gram(curvature) + jnp.diag(problem.penalty.l2))

    def step(carry: tuple[Round, Any]) -> tuple[Round, Any]:
        beta, rows, _, trusted, steps = carry[0]
        hessian = hessian_at(rule.curvature(problem, rows))
        beta, rows, code, _ = rule.step(problem, beta, rows, hessian.damped(beta.dtype), steps)
        return Round(beta, rows, code == Status.SOLVED, trusted, steps + 1), hessian

    def going(carry: tuple[Round, Any]) -> Array:
        beta, _, settled, _, steps = carry[0]
        return wanted & ~settled & (steps < _STEPS_IN_A_ROUND) & jnp.isfinite(beta).all()

    no = jnp.array(False)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(hessian_at, rows.eta))
    start = Round(beta, rows._replace(direction=beta), no, no, jnp.int32(0)), blank
    last, hessian = lax.while_loop(going, step, varying_like(start, problem, wanted))
    # Only the columns that L1 leaves alone can be redundant, or separate the classes. The others
    # matter too if the damping may have held the last step back.
    damped = damping(beta.dtype) * jnp.abs(last.rows.direction).max() > 1e-10
    tested = ~problem.penalty.allows_collinear() | (damped & problem.penalty.is_free(last.beta))
    trusted = when(
        last.settled & (tested.sum() > int(model.intercept)),
        lambda _: hessian.is_definite(tested),
        last.settled,
    )
    rows = last.rows._replace(eta=problem.predictor(last.beta), direction=rows.direction)
    return last._replace(rows=rows, trusted=trusted)


def _by_newton(model: Model, problem: Problem, beta: Array, _: Any, wanted: Array) -> Round:
    code = first_status((~wanted, Status.INVALID_X))  # any fault keeps it from running
    beta, rows, code, steps, *_ = newton.minimize(model, problem, beta, code).last
    return Round(beta, rows, code == Status.SOLVED, code == Status.SOLVED, steps)


def _next_round(
    model: Model, problem: Problem, index: Array, wanted: Array, search: _Search
) -> _Search:
    last, members, doubts = search
    method = _by_newton if isinstance(model.family, PoissonIdentity) else _by_line_search
    new = method(model, problem.subset(index), last.beta[index], last.rows, wanted)
    return _Search(
        new._replace(beta=last.beta.at[index].set(new.beta), steps=last.steps + new.steps),
        jnp.zeros_like(members).at[index].set(True),
        jnp.where(new.trusted, doubts, doubts + 1),
    )


def _optimality(model: Model, problem: Problem, search: _Search) -> tuple[Array, Array]:
    """The gradient, and whether it shows that no coefficient wants to move."""
    (beta, rows, *_), members, penalty = search.last, search.members, problem.penalty
    rule, eps = newton.rule_for(model), float(jnp.finfo(beta.dtype).eps)
    pulls = problem.weights * rule.slope(problem, rows)
    gradient = problem.design.gradient(pulls) + penalty.l2 * beta
    urge = penalty.steepest(beta, gradient)
    residual, margin = urge.max(where=members, initial=0), 16 * eps * penalty.l1
    if isinstance(model.family, PoissonIdentity):
        # The multipliers of means near 0 can be rough, by about what they leave of the gradient.
        return gradient, (members | (urge <= margin - 4 * residual)).all()
    # What the rounding of η, and the square of a last step, leave of the gradient.
    extent = 1 + jnp.abs(rows.eta) + jnp.linalg.norm(beta)
    level = jnp.linalg.norm(pulls) + (rule.curvature(problem, rows) * extent).sum()
    return gradient, (members | (urge <= margin)).all() & (residual <= max(4 * eps, 1e-10) * level)


def minimize(
    model: Model, problem: Problem, guess: Array | None, wanted: Array, sizes: list[int]
) -> tuple[Round, Array]:
    """The last round, and whether it is optimal. It gives up on a set that no size holds."""
    update, no = functools.partial(_next_round, model, problem), jnp.array(False)

    def test_then_solve(carry: tuple[_Search, Array, Array]) -> tuple[_Search, Array, Array]:
        search, last = carry[0], carry[0].last
        gradient, optimal = _optimality(model, problem, search)
        solved = last.trusted & optimal
        priority, count = Ranking.for_step(problem.penalty, last.beta, gradient)
        room = (in_use(problem.penalty, last.beta).sum() < sizes[-1]) | (count <= sizes[-1])
        going = ~solved & last.settled & room & jnp.isfinite(gradient).all()
        going &= (last.steps < newton.MAX_STEPS) & (search.doubts < _MAX_DOUBTS)
        ranking = Ranking(priority, jnp.where(going, jnp.minimum(count, sizes[-1]), 0))
        return on_subset(update, search, ranking, sizes, problem), solved, going

    beta, rows = newton.rule_for(model).start(problem, guess)
    if isinstance(model.family, PoissonIdentity):
        rows = rows._replace(ratio=problem.y / rows.mean)  # the true slopes, to choose a set by
    zero = jnp.int32(0)
    search = _Search(Round(beta, rows, ~no, no, zero), jnp.zeros_like(beta, bool), zero)
    start = varying_like((search, no, wanted), problem, beta)
    (last, *_), solved, _ = lax.while_loop(lambda carry: carry[2], test_then_solve, start)
    coarse = problem.design.scaling.coarse() & in_use(problem.penalty, last.beta)
    return last, solved & ~coarse.any()


def free_inverse(problem: Problem, curvature: Array, free: Array, sizes: list[int]) -> Factor:
    """`problem.free_inverse`, at the cost of the free columns alone."""

    def update(index: Array, _: Array, root: Array) -> Array:
        part = problem.subset(index).free_inverse(curvature, free[index]).inverse_root()
        return root.at[jnp.ix_(index, index)].set(part)

    zeros = jnp.zeros((len(free), len(free)), curvature.dtype)
    return Factor(on_subset(update, zeros, Ranking.of(free), sizes[::-2][::-1], problem, curvature))
