"""One fit, from arrays in the user's units to parameters in them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._batching import when
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.likelihood import total_log_density
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver import firth, newton, sampled
from jaxopt_models._regression.solver.line_search import LineSearch
from jaxopt_models._regression.solver.optimality import Optimum, Unknowns
from jaxopt_models._regression.solver.sampled import Start
from jaxopt_models._regression.units.blocks import is_large
from jaxopt_models._regression.units.problem import Problem, standardize
from jaxopt_models._regression.units.scaling import column_ranges, find_scaling
from jaxopt_models._status import Status, first_failure, first_status


class Solution(NamedTuple):
    parameters: Array  # the intercept, then the coefficients; finite under separation too
    divergence: Array  # what separation adds to each: 0, ±inf or NaN
    log_likelihood: Array
    code: Array
    steps: Array
    has_zero_mean: Array
    optimum: Optimum | None  # if derivatives are wanted
    hessian: Array | None  # for the next `Start`, if this one had one


def _lift_intercept(problem: Problem, parameters: Array) -> Array:
    """Raise the intercept by rounding error, so that a mean of 0 does not evaluate below 0."""
    design, scaling = problem.design, problem.design.scaling
    beta = scaling.standard(parameters)
    magnitude = problem.magnitude(beta) + 2 * (scaling.displacement() * jnp.abs(beta)).sum()
    shortfall = jnp.finfo(beta.dtype).eps * magnitude - problem.predictor(beta)
    return parameters.at[0].add(shortfall.max(where=design.live, initial=0))


def _optimum(model: Model, problem: Problem, run: newton.Run, parameters: Array) -> Optimum:
    (beta, rows, *_), rule, scaling = run.last, newton.rule_for(model), problem.design.scaling
    found, smooth = Unknowns(parameters), problem.penalty.is_smooth
    if isinstance(rule, LineSearch) and smooth:
        # The last Hessian is one tiny step old, which iterative refinement mends.
        return Optimum(model, found, scaling, run.inverse_root(), None)
    curvature, free = rule.curvature(problem, rows), problem.penalty.is_free(beta)
    root, _ = problem.free_root(curvature, free, run.basis if smooth else None)
    if model.firth:
        root = firth.exact_root(problem, rows, root)
        return Optimum(model, found, scaling, root, rows.fisher)
    if isinstance(model.family, PoissonIdentity):
        found = Unknowns(parameters, rows.ratio, rows.mean)
    return Optimum(model, found, scaling, root, None)


def _by_newton(
    model: Model, data: Data, penalty: Penalty, start: Start, code: Array, linearize: bool
) -> Solution:
    weights = data.row_weights()
    ranges = column_ranges(data.X, weights)
    scaling = find_scaling(ranges, weights, penalty.l2, model.intercept)
    code = first_failure(code, first_status((~ranges.finite, Status.INVALID_X)))
    problem = standardize(data, penalty, scaling)
    guess = start.parameters
    guess = None if guess is None else problem.penalty.clip(scaling.standard(guess))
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
    optimum = _optimum(model, problem, run, parameters) if linearize else None
    return Solution(
        parameters, run.divergence, value, code, steps, has_zero_mean, optimum, start.hessian
    )


def _by_sampling(
    model: Model, data: Data, penalty: Penalty, start: Start, code: Array, linearize: bool
) -> Solution:
    """It leaves every diagnosis to Newton, so its only failure is NOT_CONVERGED."""
    beta, scaling, value, steps, solved, hessian = sampled.minimize(
        model, data, penalty, start, code == Status.SOLVED
    )
    parameters, optimum = scaling.restore_within(beta, penalty), None
    if linearize:
        problem = standardize(data, penalty, scaling)
        eta = problem.predictor(beta)
        slope, curvature = model.family.slope_and_curvature(eta, problem.y)
        root, _ = problem.free_root(problem.weights * curvature, problem.penalty.is_free(beta))
        rows = (1 - slope, eta) if isinstance(model.family, PoissonIdentity) else ()
        optimum = Optimum(model, Unknowns(parameters, *rows), scaling, root, None)
    code = first_status((~solved, Status.NOT_CONVERGED))
    finite, no = jnp.zeros_like(parameters), jnp.array(False)
    passed_on = None if start.hessian is None else hessian
    return Solution(parameters, finite, value, code, steps, no, optimum, passed_on)


def suits_sampling(model: Model, data: Data, in_sequence: bool) -> bool:
    """It pays sooner in a sequence of fits, which hand their Hessian on."""
    rows, columns = data.X.shape
    large = is_large(data.X) or (in_sequence and rows * columns >= 2**15)
    return large and rows >= 4 * columns and not model.firth


def solve(
    model: Model,
    data: Data,
    penalty: Penalty,
    start: Start,
    code: Array,
    *,
    linearize: bool = False,
    fall_back: bool = True,
) -> Solution:
    """Nothing is done unless `code`, the status of everything but X, is SOLVED."""
    if not suits_sampling(model, data, start.hessian is not None):
        return _by_newton(model, data, penalty, start, code, linearize)
    attempt = _by_sampling(model, data, penalty, start, code, linearize)
    if not fall_back:
        return attempt

    def go_on(attempt: Solution) -> Solution:
        solution = _by_newton(
            model, data, penalty, Start(attempt.parameters, attempt.hessian), code, linearize
        )
        return solution._replace(steps=solution.steps + attempt.steps)

    return when(attempt.code != Status.SOLVED, go_on, attempt, data)
