"""One fit, from arrays in the user's units to parameters in them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._batching import when
from jaxopt_models._regression import firth, newton, sampled
from jaxopt_models._regression.blocks import is_large
from jaxopt_models._regression.data import Data
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.likelihood import total_log_density
from jaxopt_models._regression.line_search import LineSearch
from jaxopt_models._regression.penalty import Penalty
from jaxopt_models._regression.problem import Problem, standardize
from jaxopt_models._regression.scaling import Scaling, column_ranges, find_scaling
from jaxopt_models._status import Status, first_failure, first_status


class Linearization(NamedTuple):
    """What derivatives need."""

    inverse_root: Array  # R of the Hessian in the free standard coefficients
    rows: Any  # the identity link's z and μ, or R of the information for Firth's fit


class Solution(NamedTuple):
    parameters: Array  # the intercept, then the coefficients; finite under separation too
    divergence: Array  # what separation adds to each: 0, ±inf or NaN
    log_likelihood: Array
    code: Array
    steps: Array
    has_zero_mean: Array
    scaling: Scaling
    linearization: Linearization | None


def _lift_intercept(problem: Problem, parameters: Array) -> Array:
    """Raise the intercept by rounding error, so that a mean of 0 does not evaluate below 0."""
    design, scaling = problem.design, problem.design.scaling
    beta = scaling.standard(parameters)
    magnitude = design.map_rows(lambda Z: (jnp.abs(Z) * jnp.abs(beta)[:, None]).sum(0), beta)
    magnitude += 2 * (scaling.displacement() * jnp.abs(beta)).sum() + jnp.abs(problem.offset)
    shortfall = jnp.finfo(beta.dtype).eps * magnitude - problem.predictor(beta)
    return parameters.at[0].add(shortfall.max(where=design.live, initial=0))


def _linearize(model: Model, problem: Problem, run: newton.Run) -> Linearization:
    (beta, rows, *_), rule = run.last, newton.rule_for(model)
    if isinstance(rule, LineSearch) and problem.penalty.is_smooth:
        return Linearization(run.inverse_root(), None)  # one tiny step old, which refinement mends
    basis = run.basis if problem.penalty.is_smooth else None
    root, _ = problem.free_root(rule.curvature(problem, rows), problem.penalty.is_free(beta), basis)
    if model.firth:
        return Linearization(firth.exact_root(problem, rows, root, jnp.array(True)), rows.fisher)
    return Linearization(root, None if isinstance(rule, LineSearch) else (rows.ratio, rows.mean))


def _by_newton(
    model: Model, data: Data, penalty: Penalty, start: Array | None, code: Array, linearize: bool
) -> Solution:
    weights = data.row_weights()
    ranges = column_ranges(data.X, weights)
    scaling = find_scaling(ranges, weights, penalty.l2, model.intercept)
    code = first_failure(code, first_status((~ranges.finite, Status.INVALID_X)))
    problem = standardize(data, penalty, scaling)
    guess = None if start is None else problem.penalty.clip(scaling.standard(start))
    run = newton.minimize(model, problem, guess, code)
    beta, rows, code, steps, *_ = run.last
    parameters = scaling.restore_within(beta, penalty)
    has_zero_mean = jnp.array(False)
    if isinstance(model.family, PoissonIdentity):
        eta = rows.mean
        has_zero_mean = ((problem.y == 0) & (rows.ratio * problem.mean_count() > eta)).any()
        parameters = _lift_intercept(problem, parameters) if model.intercept else parameters
    else:
        eta = newton.rule_for(model).predictor(rows)
    # In the limit, separated rows are fitted exactly.
    counted = jnp.where((code != Status.SEPARATED) | run.test.rows, weights, 0)
    value = total_log_density(model.family, eta, data._replace(weights=counted))
    linearization = _linearize(model, problem, run) if linearize else None
    return Solution(
        parameters, run.divergence, value, code, steps, has_zero_mean, scaling, linearization
    )


def _by_sampling(
    model: Model, data: Data, penalty: Penalty, start: Array | None, code: Array, linearize: bool
) -> Solution:
    """It leaves every diagnosis to Newton, so its only failure is NOT_CONVERGED."""
    beta, scaling, value, steps, solved = sampled.minimize(
        model, data, penalty, start, code == Status.SOLVED
    )
    linearization = None
    if linearize:
        problem = standardize(data, penalty, scaling)
        eta = problem.predictor(beta)
        slope, curvature = model.family.slope_and_curvature(eta, problem.y)
        linearization = Linearization(
            problem.free_root(problem.weights * curvature, problem.penalty.is_free(beta))[0],
            (1 - slope, eta) if isinstance(model.family, PoissonIdentity) else None,
        )
    parameters = scaling.restore_within(beta, penalty)
    code = first_status((~solved, Status.NOT_CONVERGED))
    finite, no = jnp.zeros_like(parameters), jnp.array(False)
    return Solution(parameters, finite, value, code, steps, no, scaling, linearization)


def suits_sampling(model: Model, data: Data) -> bool:
    return is_large(data.X) and data.X.shape[0] >= 4 * data.X.shape[1] and not model.firth


def solve(
    model: Model,
    data: Data,
    penalty: Penalty,
    start: Array | None,
    code: Array,
    *,
    linearize: bool = False,
    fall_back: bool = True,
) -> Solution:
    """Nothing is done unless `code`, the status of everything but X, is SOLVED."""
    if not suits_sampling(model, data):
        return _by_newton(model, data, penalty, start, code, linearize)
    attempt = _by_sampling(model, data, penalty, start, code, linearize)
    if not fall_back:
        return attempt

    def go_on(attempt: Solution) -> Solution:
        solution = _by_newton(model, data, penalty, attempt.parameters, code, linearize)
        return solution._replace(steps=solution.steps + attempt.steps)

    return when(attempt.code != Status.SOLVED, go_on, attempt, data)
