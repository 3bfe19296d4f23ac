"""The Newton iteration that every family shares.

Each step solves (Z diag(curvature) Zᵀ + l2) Δ = −gradient, within any bounds. A rule supplies the
curvature, the length of the step and the test of optimality.

Most fits only take steps. A hard one pauses, to change basis, to test the rank or to look for
separation. A test of the rank borrows the steps' own Hessian, so that only one is compiled.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import any_member, select, varying_like, when
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.solver import hessian, separation
from jaxopt_models._regression.solver.firth import Firth
from jaxopt_models._regression.solver.interior_point import InteriorPoint
from jaxopt_models._regression.solver.line_search import LineSearch
from jaxopt_models._regression.solver.separation import RankTest
from jaxopt_models._regression.units.problem import Problem
from jaxopt_models._status import Status, first_failure, first_status

MAX_STEPS = 200
_MAX_PAUSES = 250
_STEPS_BETWEEN_PAUSES = 8


class Iterate(NamedTuple):
    beta: Array
    rows: Any  # the rule's own state
    code: Array  # NOT_CONVERGED while the iteration runs
    steps: Array
    hessian: Array  # the last one, in the current basis
    trusted: Array  # whether it could be factored accurately


class Run(NamedTuple):
    last: Iterate
    basis: Array
    ridge: Array  # in the basis
    norms: Array  # of the weighted columns, at the last pause
    rounding: Array  # of those; its square is a floor that the ridge includes
    test: RankTest
    divergence: Array  # of each of the user's parameters: 0, ±inf or NaN
    pauses: Array

    def inverse_root(self) -> Array:
        """R of the last Hessian."""
        whiten = hessian.fast_whitener(self.last.hessian.astype(self.basis.dtype))
        return hessian.Factor(whiten, self.basis).inverse_root()


def rule_for(model: Model) -> Any:
    if isinstance(model.family, PoissonIdentity):
        return InteriorPoint()
    return Firth() if model.firth else LineSearch(model.family)


def _running(state: Iterate) -> Array:
    return (state.code == Status.NOT_CONVERGED) & (state.steps < MAX_STEPS)


def _going(run: Run) -> Array:
    return _running(run.last) & (run.pauses < _MAX_PAUSES)


def _is_unconfirmed(rule: Any, run: Run, code: Array) -> Array:
    """After a pause the Hessian has a floor, which can stop a diverging coefficient."""
    separable = isinstance(rule, LineSearch)
    return separable & (code == Status.SOLVED) & (run.pauses > 0) & ~run.test.is_last


def _curvature(rule: Any, problem: Problem, state: Iterate, test: RankTest) -> Array:
    return jnp.where(
        test.active, test.rows.astype(problem.y.dtype), rule.curvature(problem, state.rows)
    )


def _take_steps(rule: Any, problem: Problem, run: Run) -> Iterate:
    whitened, pause = problem.design.in_basis(run.basis), run.last.steps + _STEPS_BETWEEN_PAUSES

    def step(carry: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
        state, going = carry
        gram = whitened.gram(_curvature(rule, problem, state, run.test), state.hessian.dtype)
        gram += run.ridge.astype(gram.dtype)
        whiten, trusted = hessian.try_whitener(gram)
        factor = hessian.Factor(whiten.astype(run.basis.dtype), run.basis)
        *new, stalled = rule.step(problem, state.beta, state.rows, factor, state.steps)
        taken = going & trusted & ~run.test.active & ~run.test.due
        gram, trusted = select(going, (gram, trusted), state[4:])
        beta, rows, code, steps = select(taken, (*new, state.steps + 1), state[:4])
        state = Iterate(beta, rows, code, steps, gram, trusted)
        return state, taken & _running(state) & ~stalled & (state.steps < pause)

    return lax.while_loop(lambda carry: any_member(carry[1]), step, (run.last, _going(run)))[0]


def _next_test(rule: Any, problem: Problem, run: Run, root: Array) -> tuple[Iterate, RankTest]:
    """The iterate to go on from, and the test to run on it, if any."""
    state, test = run.last, run.test
    tested = test.active & state.trusted
    doubtful = (test.due | ~state.trusted) & (state.steps == 0) & ~test.done
    upcoming = test._replace(
        active=(test.active | doubtful) & ~tested, due=jnp.array(False), done=test.done | tested
    )
    if not isinstance(rule, LineSearch):
        return state, upcoming
    inside = separation.outside_null_space(problem, root)
    upcoming = upcoming._replace(rows=upcoming.rows | (tested & inside))
    stepped = state.trusted & ~test.active & (state.steps > 0)
    solved = state.code == Status.SOLVED
    floored = solved & hessian.is_redundant(root, run.rounding).any()
    found = separation.examine(rule.family, problem, state.beta, state.rows, floored)
    beta, rows, upcoming = select(stepped & (floored | ~solved), found, (*state[:2], upcoming))
    code = first_status((floored, Status.NOT_CONVERGED), default=state.code)
    return state._replace(beta=beta, rows=rows, code=code), upcoming


def _floor(problem: Problem, rounding: Array) -> Array:
    """On the Hessian's diagonal. It keeps that definite, and does not move the optimum.

    Columns that L1 or equal bounds allow to be collinear get more: their step inverts R, which a
    direction that is all rounding error would leave without a digit.
    """
    if problem.penalty.is_smooth:
        return rounding**2
    margin = float(jnp.finfo(rounding.dtype).eps) ** -0.25
    return jnp.where(problem.penalty.allows_collinear(), margin * rounding, rounding) ** 2


def _pause(rule: Any, problem: Problem, run: Run) -> Run:
    last, dtype = run.last, run.basis.dtype
    root = hessian.next_basis(
        run.basis, last.hessian.astype(dtype), last.trusted, last.hessian.dtype
    )
    open_ = separation.undetermined(problem.design.scaling, root, run.norms, run.rounding)
    open_ &= run.test.active & last.trusted
    state, test = _next_test(rule, problem, run, root)
    failure = jnp.where(state.steps == 0, Status.RANK_DEFICIENT, Status.SEPARATED)
    code = first_status((open_.any(), failure), default=state.code)

    squares = problem.design.gram_diagonal(_curvature(rule, problem, state, test))
    norms, own, as_stored = hessian.column_rounding(problem.design, squares)
    rounding = jnp.where(test.active, as_stored, own)
    ridge = jnp.where(test.active, test.ridge, problem.penalty.l2) + _floor(problem, rounding)
    # A test's matrix is nothing like a step's, so neither can use the other's basis.
    identity = jnp.eye(len(ridge), dtype=dtype)
    basis = jnp.where(
        test.active == run.test.active, root, identity * lax.rsqrt(norms**2 + ridge)[None]
    )
    return Run(
        # A fit that ends here has R for its basis, and so the identity for its Hessian.
        last=state._replace(code=code, hessian=identity.astype(last.hessian.dtype)),
        basis=basis,
        ridge=hessian.ridge_in_basis(basis, ridge),
        norms=norms,
        rounding=rounding,
        test=test,
        divergence=jnp.where(open_, run.test.signs * jnp.inf, 0),
        pauses=run.pauses + 1,
    )


def minimize(model: Model, problem: Problem, guess: Array | None, code: Array) -> Run:
    """Nothing is done unless the input's `code` is SOLVED."""
    rule, dtype = rule_for(model), problem.y.dtype
    identity = jnp.eye(problem.design.scaling.size, dtype=dtype)
    code = first_failure(code, jnp.int32(Status.NOT_CONVERGED))
    gram = identity.astype(rule.hessian_dtype or dtype)
    beta, rows = rule.start(problem, guess)
    state = Iterate(beta, rows, code, jnp.int32(0), gram, jnp.array(True))
    test = separation.first_test(problem, model.firth)
    zero, finite = jnp.zeros_like(beta), jnp.zeros_like(test.signs)
    run = Run(state, identity, jnp.diag(problem.penalty.l2), zero, zero, test, finite, jnp.int32(0))

    # This marks it all as a batch member's own, which spares `vmap` finding that out by retracing.
    run = select(_going(run), run, run)

    def step_then_pause(run: Run) -> Run:
        state = _take_steps(rule, problem, run)
        # The rules follow η by increments, which a long way can leave adrift from β.
        rows, adrift = rule.realign(problem, state.beta, state.rows)
        adrift &= _going(run) & (state.code == Status.SOLVED)
        code = first_status((adrift, Status.NOT_CONVERGED), default=state.code)
        pause = _going(run) & (_running(state) | _is_unconfirmed(rule, run, code))
        run = run._replace(last=state._replace(rows=select(adrift, rows, state.rows), code=code))
        return when(pause, lambda run: _pause(rule, problem, run), run)

    return lax.while_loop(
        lambda run: any_member(_going(run)), step_then_pause, varying_like(run, problem)
    )
