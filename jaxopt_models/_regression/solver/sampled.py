"""A fast first attempt for large data: exact gradients, with a Hessian from a sample of the rows.

A gradient costs one pass over X, and a full Hessian as much as many. With s rows and n columns, a
sampled Hessian cuts the error by about √(n / s) a step. If it does less, the sample grows. Data on
which that fails too (separation, a boundary, near collinearity) are left to the Newton core.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import any_member, select, varying_like, when
from jaxopt_models._regression.families import Family, Model, PoissonIdentity
from jaxopt_models._regression.likelihood import total_log_density
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver import quasi_newton
from jaxopt_models._regression.solver.active_set import Matrix, constrained_step
from jaxopt_models._regression.solver.line_search import null_level
from jaxopt_models._regression.solver.passes import (
    from_all_rows,
    from_samples,
    row_pulls,
    sample,
    sample_count,
)
from jaxopt_models._regression.solver.subsets import Ranking, in_use, on_subset
from jaxopt_models._regression.units.design import StandardBlock
from jaxopt_models._regression.units.scaling import (
    Scaling,
    block_ranges,
    column_ranges,
    find_scaling,
)

# Gradients come from an eighth of the sample, then from the sample, then from all the rows.
_ROUGH, _SAMPLED, _EXACT = range(3)
_MAX_TRIALS = 30
_MAX_SETBACKS = 5  # steps on all the rows that fail, or that a full Hessian leaves slow


class Start(NamedTuple):
    """Any part may be None for none, and the first two may be NaN."""

    parameters: Any = None  # the intercept, then the coefficients
    hessian: Any = None  # from an `Attempt` on the same data
    transposed: Any = None  # from `transposed_copy`


class Attempt(NamedTuple):
    beta: Array
    scaling: Scaling
    log_likelihood: Array
    steps: Array
    solved: Array
    hessian: Array  # a start for the next fit to these data; NaN unless solved


class _Proposal(NamedTuple):
    """A step from the last accepted point."""

    beta: Array
    gradient: Array
    hessian: Array
    step: Array
    target: Array
    size: Array  # of the step


class _State(NamedTuple):
    proposal: _Proposal
    length: Array  # how much of it to try
    stage: Array
    samples: Array  # how many a Hessian is to use
    refresh: Array  # whether to form one
    comparable: Array  # whether the next gradient is of the same function as the last
    closing: Array  # whether the next step may be the last, so that the likelihood is needed
    value: Array  # the log-likelihood at the target, if it was
    setbacks: Array
    trials: Array
    solved: Array


def _with_secant(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update, unless the gradient's change is too unlike the Hessian's to be believed."""
    expected = matmul(hessian, step)
    assumed, met = matmul(expected, step), matmul(change, step)
    update = jnp.outer(change, change / met) - jnp.outer(expected, expected / assumed)
    return jnp.where((met > assumed / 4) & (met < 4 * assumed), hessian + update, hessian)


def _sizes(beta: Array) -> list[int]:
    """For `on_subset`, where the Hessian is large enough for that to pay."""
    return [len(beta) // 3, len(beta)] if len(beta) >= 96 else []


def _is_definite(hessian: Array, penalty: Penalty, beta: Array) -> Array:
    """Whether a float32 Hessian is accurate enough for the coefficients that L1 leaves free."""
    if penalty.is_smooth:
        return Matrix(hessian).is_definite(jnp.ones_like(beta, bool))
    free = in_use(penalty, beta) & (penalty.lower < penalty.upper)
    if not _sizes(beta):
        return Matrix(hessian).is_definite(free)

    def test(index: Array, *_: Array) -> Array:
        return Matrix(hessian).subset(index).is_definite(free[index])

    return on_subset(test, jnp.array(False), Ranking.of(free), _sizes(beta), hessian)


def _newton_step(
    hessian: Array, gradient: Array, beta: Array, penalty: Penalty, noise: Array
) -> tuple[Array, Array, Array]:
    if penalty.is_smooth:
        step = -Matrix(hessian).solve(gradient, jnp.ones_like(beta, bool))
        return step, beta + step, jnp.array(True)
    if not _sizes(beta):
        return constrained_step(Matrix(hessian).damped(jnp.float32), gradient, beta, penalty, noise)

    def within(index: Array, *_: Any) -> tuple[Array, Array, Array]:
        damped = Matrix(hessian).subset(index).damped(jnp.float32)
        change, target, found = constrained_step(
            damped, gradient[index], beta[index], penalty.subset(index), noise
        )
        step = jnp.zeros_like(beta).at[index].set(change)
        left_out = penalty.steepest(beta, gradient + matmul(hessian, step)).at[index].set(0)
        return step, beta.at[index].set(target), found & (left_out <= noise).all()

    ranking, still = Ranking.for_step(penalty, beta, gradient), (beta, beta, jnp.array(False))
    return on_subset(within, still, ranking, _sizes(beta), hessian)


def _step_size(step: Array, beta: Array, hessian: Array, count: Array, rows: int) -> Array:
    """For the identity link, relative to the smaller means, which have the most curvature."""
    unit = jnp.minimum(count, rows / jnp.diag(hessian).max())
    return (jnp.abs(step) / jnp.maximum(unit, jnp.abs(beta))).max()


def _start(model: Model, head: Data, scaling: Scaling, penalty: Penalty, count: Array) -> Array:
    beta = penalty.clip(jnp.zeros(scaling.size, count.dtype))
    if not model.intercept:
        return beta
    eta = head.row_offsets() + StandardBlock(head.X, head.weights > 0, scaling).predictor(beta)
    if isinstance(model.family, PoissonIdentity):
        return beta.at[0].set(count - eta.min(where=head.weights > 0, initial=jnp.inf))
    return beta.at[0].set(null_level(model.family, head.y, head.weights, eta))


def _by_gradients(
    family: Family,
    data: Data,
    head: Data,
    scaling: Scaling,
    ridge: Array,
    beta: Array,
    *stopping: Any,
) -> tuple[Array, Array]:
    """`quasi_newton.approach` from β. `head` is a sample of the data."""

    def row_sums(block: StandardBlock, eta: Array, rows: Data) -> tuple[Any, Array]:
        return block.sums(row_pulls(family, eta, rows)[0]), total_log_density(family, eta, rows)

    def loss_and_gradient(beta: Array) -> tuple[Array, Array]:
        sums, value = from_all_rows(row_sums, data, scaling, beta, jnp.array(False), None)
        gradient = StandardBlock.join(sums, scaling) / scaling.mean_weight + ridge * beta
        return matmul(ridge, beta**2) / 2 - value / scaling.mean_weight, gradient

    block = StandardBlock(head.X, head.weights > 0, scaling)
    _, curvature = row_pulls(family, block.predictor(beta) + head.row_offsets(), head)
    curvature *= sample_count(data) / scaling.mean_weight
    moments = block.join(block.sums(curvature), scaling), block.gram_diagonal(curvature)
    whitening = quasi_newton.Whitening.of(*moments, ridge, scaling.intercept)
    return quasi_newton.approach(loss_and_gradient, beta, whitening, *stopping)


def minimize(model: Model, data: Data, penalty: Penalty, start: Start, wanted: Array) -> Attempt:
    family, identity = model.family, isinstance(model.family, PoissonIdentity)
    rows, dtype, head = len(data.y), data.y.dtype, sample(data, 0)
    eps, all_samples = float(jnp.finfo(dtype).eps), sample_count(data)
    # A rate that shows a Hessian to be out of date, whatever the error of sampling.
    stale = 0.05 + 3 * (data.X.shape[1] / rows) ** 0.5 if start.hessian is not None else 1
    tolerance = min(eps**0.5, 1e-5)
    ranges = block_ranges(head.X, head.weights > 0)
    unseen = (ranges.high <= ranges.low).any()  # a rare category has no scale in a sample
    ranges = when(unseen, lambda _: column_ranges(data.X, data.row_weights()), ranges, data)
    scaling = find_scaling(ranges, data.row_weights(), penalty.l2, model.intercept)
    penalty, count = scaling.penalty(penalty), matmul(head.weights, head.y) / head.weights.sum()

    noise, wanted = eps * rows**0.5 * (1 if identity else count), wanted & ~scaling.coarse().any()

    def evaluate(state: _State, beta: Array) -> tuple[Array, Array, Array, Array]:
        """The gradient, the log-likelihood, the Hessian and whether that can be used."""

        def pulls(eta: Array, rows: Data) -> tuple[Array, Array]:
            usual = row_pulls(family, eta, rows)
            if not identity:
                return usual
            # A first step of least squares needs no feasible start.
            squares = rows.weights * (eta - rows.y) / count, rows.weights / count
            return select((state.trials == 0) & (state.stage == _ROUGH), squares, usual)

        def refresh(_: Any) -> tuple[Array, Array, Array]:
            samples = jnp.where(state.stage == _ROUGH, -(-state.samples // 8), state.samples)
            gradient, hessian = from_samples(pulls, data, scaling, beta, samples)
            hessian = hessian.astype(dtype) + jnp.diag(penalty.l2)
            return gradient, hessian, _is_definite(hessian, penalty, 0 * beta)

        def row_sums(block: StandardBlock, eta: Array, rows: Data) -> tuple[Any, Array]:
            def value() -> Array:
                # The last step is not evaluated, so it must have no boundary within reach.
                margin = jnp.abs(state.proposal.step).sum()
                return total_log_density(
                    family, jnp.where(identity & (eta < margin), jnp.nan, eta), rows
                )

            sums = block.sums(row_pulls(family, eta, rows)[0])
            return sums, lax.cond(any_member(state.closing), value, lambda: 0 * sums[0])

        kept = beta, state.proposal.hessian, jnp.array(True)
        estimate, hessian, trusted = when(state.refresh, refresh, kept, data)
        exact = state.stage == _EXACT
        sums, value = from_all_rows(row_sums, data, scaling, beta, ~exact, start.transposed)
        gradient = StandardBlock.join(sums, scaling) / scaling.mean_weight
        return jnp.where(exact, gradient, estimate) + penalty.l2 * beta, value, hessian, trusted

    def try_step(state: _State) -> _State:
        last, exact = state.proposal, state.stage == _EXACT
        beta = jnp.where(state.length == 1, last.target, last.beta + state.length * last.step)
        gradient, value, hessian, trusted = evaluate(state, beta)
        secant = _with_secant(hessian, state.length * last.step, gradient - last.gradient)
        hessian = jnp.where(state.comparable & ~state.refresh, secant, hessian)
        state = state._replace(trials=state.trials + 1)
        complete = exact & state.refresh & (state.samples == all_samples)
        more = jnp.minimum(4 * state.samples, all_samples)

        # A step descends if the curvature along it is under twice what its length assumed.
        assumed = matmul(matmul(last.hessian, last.step), last.step)
        met = matmul(gradient - last.gradient, last.step)
        descended = jnp.isfinite(gradient).all() & (~state.comparable | (met <= 1.8 * assumed))
        retreated = state._replace(
            length=state.length / 3,
            samples=jnp.where(exact, more, state.samples),
            refresh=jnp.array(True),
            setbacks=jnp.where(exact, state.setbacks + 1, state.setbacks),
        )
        # A singular Hessian can mean only that the sample missed a rare category.
        widened = state._replace(
            stage=jnp.where(
                state.samples == all_samples, _EXACT, jnp.maximum(state.stage, _SAMPLED)
            ),
            samples=jnp.where(state.stage == _ROUGH, state.samples, more),
            refresh=jnp.array(True),
            comparable=state.comparable & exact,
            setbacks=jnp.where(complete, _MAX_SETBACKS, state.setbacks),
        )

        step, target, found = _newton_step(hessian, gradient, beta, penalty, noise)
        size = _step_size(step, beta, hessian, count, rows) if identity else jnp.abs(step).max()
        # The error left is about the step times the rate, which the last two steps show.
        rated = state.comparable & (state.length == 1)
        steady = jnp.sqrt(matmul(matmul(hessian, step), step) / assumed)  # less noisy than sizes
        rate = jnp.where(rated, jnp.clip(jnp.fmax(size / last.size, steady), 0.01, 0.9), 0.5)
        error = size * rate / (1 - rate)
        slow = exact & rated & ((steady > 0.25) | (rate > 0.7)) & (size > 300 * tolerance)
        promoted = ~exact & (size < 0.5)  # this sample has little more to tell
        stage = jnp.where(promoted, state.stage + 1, state.stage)
        loss_change = matmul(
            gradient - penalty.l2 * (beta + step / 2) + matmul(hessian, step) / 2, step
        )
        advanced = _State(
            proposal=_Proposal(beta, gradient, hessian, step, target, size),
            length=jnp.ones_like(size),
            stage=stage,
            samples=jnp.where(slow & (state.refresh | (size < 0.01)), more, state.samples),
            refresh=(stage != _EXACT) | slow | (size > 1) | (exact & rated & (steady > stale)),
            comparable=~promoted & ~(identity & ~exact & (state.trials == 1)),
            closing=exact
            & (size * jnp.where(rated, jnp.fmin(steady, rate), 0.05) ** 2 <= 2 * tolerance),
            value=value - loss_change * scaling.mean_weight,
            setbacks=jnp.where(slow & complete, state.setbacks + 1, state.setbacks),
            trials=state.trials,
            solved=state.closing & found & ((error <= tolerance) | (size <= 500 * eps)),
        )
        return select(
            descended, select(trusted & jnp.isfinite(step).all(), advanced, widened), retreated
        )

    beta = _start(model, head, scaling, penalty, count)
    guess, known = start.parameters, jnp.array(False)
    warm = jnp.array(False) if guess is None else jnp.isfinite(guess).all()
    target = beta if guess is None else jnp.where(warm, penalty.clip(scaling.standard(guess)), beta)
    hessian = jnp.eye(len(beta), dtype=dtype)
    if start.hessian is not None:
        known = warm & jnp.isfinite(start.hessian).all()
        hessian = jnp.where(known, start.hessian, hessian)
    one, enough = jnp.ones((), dtype), max(rows // 8, 200 * scaling.size)
    samples = jnp.int32(min(-(-enough // len(head.y)), all_samples))
    arrived = jnp.array(False)
    # On taller data a sample's Hessian is cheaper than the extra passes.
    costly = len(beta) >= 128 and rows <= len(beta) ** 2 // 4
    if costly and penalty.is_smooth and not identity and start.hessian is None:
        trials = jnp.where(wanted & ~warm, jnp.int32(min(max(len(beta) // 12, 30), 100)), 0)
        near, arrived = _by_gradients(
            family, data, head, scaling, penalty.l2, beta, tolerance, trials
        )
        target, warm = jnp.where(warm, target, near), jnp.array(True)
        # All that is left is to show that the optimum is unique, and as near as it seems.
        samples = jnp.where(arrived, min(-(-3 * len(beta) // len(head.y)), all_samples), samples)
    first = _State(
        proposal=_Proposal(beta, 0 * beta, hessian, target - beta, target, one),
        length=one,
        samples=samples,
        refresh=~known,
        stage=jnp.where(warm, _EXACT, jnp.int32(_ROUGH)),
        closing=arrived,
        value=one,
        comparable=jnp.array(False),
        setbacks=jnp.int32(0),
        trials=jnp.int32(0),
        solved=jnp.array(False),
    )
    last = lax.while_loop(
        lambda s: wanted & ~s.solved & (s.trials < _MAX_TRIALS) & (s.setbacks < _MAX_SETBACKS),
        try_step,
        varying_like(first, data, penalty),
    )
    beta = jnp.where(last.solved, last.proposal.target, last.proposal.beta)
    solved, hessian = last.solved & jnp.isfinite(last.value), last.proposal.hessian
    if not penalty.is_smooth:
        solved &= _is_definite(hessian, penalty, beta)
    return Attempt(
        beta, scaling, last.value, last.trials, solved, jnp.where(solved, hessian, jnp.nan)
    )
