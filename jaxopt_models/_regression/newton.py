"""The Newton iteration that every family shares.

Each step solves (Z diag(curvature) Zᵀ + l2) Δ = −gradient, within any bounds. A rule supplies the
curvature, the length of the step and the test of optimality.

Most fits only take steps. A hard one pauses, to change basis, to test the rank or to look for
separation. A test of the rank borrows the steps' own Hessian, so that only one is compiled.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import vecmat
from jaxopt_models._batching import any_member, select, varying_like, when
from jaxopt_models._regression import hessian, separation
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.firth import Firth
from jaxopt_models._regression.interior_point import InteriorPoint
from jaxopt_models._regression.line_search import LineSearch
from jaxopt_models._regression.problem import Problem
from jaxopt_models._regression.separation import RankTest
from jaxopt_models._status import Status, first_failure, first_status

MAX_STEPS = 200
_MAX_PAUSES = 250
_STEPS_BETWEEN_PAUSES = 8


class Iterate(NamedTuple):
    beta: Array
    rows: Any  # the rule's own state
    code: Array  # NOT_CONVERGED while the iteration runs
    steps: Array
    gram: Array  # the last Hessian without its ridge, in the current basis
    trusted: Array  # whether it could be factored accurately


class Run(NamedTuple):
    last: Iterate
    basis: Array
    ridge: Array  # in the basis
    test: RankTest
    divergence: Array  # of each of the user's parameters: 0, ±inf or NaN
    pauses: Array

    def inverse_root(self) -> Array:
        """R of the last Hessian."""
        whiten = hessian.whitener(self.last.gram.astype(self.ridge.dtype) + self.ridge)
        return hessian.Factor(whiten, self.basis).inverse_root()


def rule_for(model: Model) -> Any:
    if isinstance(model.family, PoissonIdentity):
        return InteriorPoint()
    return Firth() if model.firth else LineSearch(model.family)


def _running(state: Iterate) -> Array:
    return (state.code == Status.NOT_CONVERGED) & (state.steps < MAX_STEPS)


def _going(run: Run) -> Array:
    return _running(run.last) & (run.pauses < _MAX_PAUSES)


def _curvature(rule: Any, problem: Problem, state: Iterate, test: RankTest) -> Array:
    return jnp.where(
        test.active, test.rows.astype(problem.y.dtype), rule.curvature(problem, state.rows)
    )


def _take_steps(rule: Any, problem: Problem, run: Run) -> Iterate:
    whitened, pause = problem.design.in_basis(run.basis), run.last.steps + _STEPS_BETWEEN_PAUSES

    def step(carry: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
        state, going = carry
        gram = whitened.gram(_curvature(rule, problem, state, run.test), state.gram.dtype)
        whiten, trusted = hessian.try_whitener(gram + run.ridge.astype(gram.dtype))
        factor = hessian.Factor(whiten.astype(run.basis.dtype), run.basis)
        *new, stalled = rule.step(problem, state.beta, state.rows, factor, state.steps)
        taken = going & trusted & ~run.test.active
        gram, trusted = select(going, (gram, trusted), state[4:])
        beta, rows, code, steps = select(taken, (*new, state.steps + 1), state[:4])
        state = Iterate(beta, rows, code, steps, gram, trusted)
        return state, taken & _running(state) & ~stalled & (state.steps < pause)

    return lax.while_loop(lambda carry: any_member(carry[1]), step, (run.last, _going(run)))[0]


def _pause(rule: Any, problem: Problem, run: Run) -> Run:
    state, test, dtype = run.last, run.test, run.basis.dtype
    tested = test.active & state.trusted

    # What comes next: a test of the rank, or more steps.
    doubtful = ~state.trusted & (state.steps == 0) & ~test.done
    upcoming = test._replace(active=(test.active & ~tested) | doubtful, done=test.done | tested)
    if isinstance(rule, LineSearch):
        stepped = state.trusted & ~test.active
        found = separation.examine(rule.family, problem, state.beta, state.rows)
        beta, rows, upcoming = select(stepped, found, (state.beta, state.rows, upcoming))
        state = state._replace(beta=beta, rows=rows)
    curvature = _curvature(rule, problem, state, upcoming._replace(active=upcoming.active | tested))
    norms, rounding = hessian.column_rounding(problem.design, curvature)
    ridge = jnp.where(upcoming.active, upcoming.ridge, problem.penalty.l2) + rounding**2

    matrix = state.gram.astype(dtype) + run.ridge
    basis = hessian.next_basis(run.basis, matrix, state.trusted, state.gram.dtype)
    open_ = tested & separation.undetermined(problem.design.scaling, basis, norms, rounding)
    code = first_status(
        (open_.any(), jnp.where(state.steps == 0, Status.RANK_DEFICIENT, Status.SEPARATED)),
        default=state.code,
    )
    if isinstance(rule, LineSearch):
        # A row is truly separated only if it has a part in the null space, where R is huge.
        mixture = vecmat(jnp.sqrt(jnp.arange(2, len(basis) + 2, dtype=dtype)), basis)
        inside = jnp.abs(problem.design.predictor(mixture)) < 100 * len(basis)
        upcoming = upcoming._replace(rows=upcoming.rows | (tested & inside & problem.design.live))
    return Run(
        last=state._replace(code=code),
        basis=basis,
        ridge=hessian.ridge_in_basis(basis, ridge),
        test=upcoming,
        divergence=jnp.where(open_, test.signs * jnp.inf, 0),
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
    ridge = identity * jnp.where(test.active, test.ridge, problem.penalty.l2)[None]
    run = Run(state, identity, ridge, test, jnp.zeros_like(test.signs), jnp.int32(0))

    # This marks it all as a batch member's own, which spares `vmap` finding that out by retracing.
    run = select(_going(run), run, run)

    def step_then_pause(run: Run) -> Run:
        run = run._replace(last=_take_steps(rule, problem, run))
        return when(_going(run), lambda run: _pause(rule, problem, run), run)

    run = lax.while_loop(
        lambda run: any_member(_going(run)),
        step_then_pause,
        varying_like(run, problem),
    )

    # The rules follow η by increments, and a wild step can leave it adrift from the coefficients.
    state = run.last
    drift = problem.predictor(state.beta) - rule.predictor(state.rows)
    extent = jnp.abs(state.beta).sum() + jnp.abs(problem.offset) + 1
    limit = float(jnp.finfo(dtype).eps) ** 0.6 * extent
    adrift = ~jnp.all(jnp.abs(drift) <= limit, where=problem.design.live)
    code = first_failure(state.code, first_status((adrift, Status.NOT_CONVERGED)))
    return run._replace(last=state._replace(code=code))
