"""One fit, from arrays in the user's units to parameters in them."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._batching import when
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.likelihood import total_log_density
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver import conjugate, firth, newton, sampled, working_set
from jaxopt_models._regression.solver.hessian import Factor
from jaxopt_models._regression.solver.line_search import LineSearch
from jaxopt_models._regression.solver.optimality import Optimum, Unknowns
from jaxopt_models._regression.solver.sampled import Start
from jaxopt_models._regression.units.blocks import is_large
from jaxopt_models._regression.units.problem import Problem, standardize
from jaxopt_models._regression.units.scaling import Scaling, column_ranges, find_scaling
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


def _lift_intercept(problem: Problem, scaling: Scaling, parameters: Array) -> Array:
    """Raise the intercept by rounding error, so that a mean of 0 does not evaluate below 0."""
    beta = scaling.standard(parameters)
    magnitude = problem.magnitude(beta) + 2 * (scaling.displacement() * jnp.abs(beta)).sum()
    shortfall = jnp.finfo(beta.dtype).eps * magnitude - problem.predictor(beta)
    return parameters.at[0].add(shortfall.max(where=problem.design.live, initial=0))


def _restored(
    model: Model, problem: Problem, scaling: Scaling, penalty: Penalty, beta: Array, rows: Any
) -> Unknowns:
    """A rule's last state, in the units that `scaling` restores."""
    parameters = scaling.restore_within(beta, penalty)
    if not isinstance(model.family, PoissonIdentity):
        return Unknowns(parameters)
    parameters = _lift_intercept(problem, scaling, parameters) if model.intercept else parameters
    return Unknowns(parameters, rows.ratio, rows.mean)


def _has_zero_mean(model: Model, problem: Problem, rows: Any) -> Array:
    if not isinstance(model.family, PoissonIdentity):
        return jnp.array(False)
    return ((problem.y == 0) & (rows.ratio * problem.mean_count() > rows.mean)).any()


def _is_wide(model: Model, problem: Problem) -> bool:
    """Whether derivatives do without the whole Hessian, which is then left out of the `Optimum`."""
    plain = isinstance(newton.rule_for(model), LineSearch)
    return plain and len(problem.design.scaling.scale) >= max(256, 2 * len(problem.y))


def _optimum(model: Model, problem: Problem, penalty: Penalty, run: newton.Run) -> Optimum:
    (beta, rows, *_), rule, scaling = run.last, newton.rule_for(model), problem.design.scaling
    smooth = problem.penalty.is_smooth
    found = _restored(model, problem, scaling.for_shifted(), penalty, beta, rows)
    if _is_wide(model, problem):
        return Optimum(model, found, scaling, None, None)
    if isinstance(rule, LineSearch) and smooth:
        # The last Hessian is one tiny step old, which iterative refinement mends.
        return Optimum(model, found, scaling, Factor(run.inverse_root()), None)
    curvature, free = rule.curvature(problem, rows), problem.penalty.is_free(beta)
    inverse = problem.free_inverse(curvature, free, run.basis if smooth else None)
    if model.firth:
        root = firth.exact_root(problem, rows, inverse.inverse_root())
        return Optimum(model, found, scaling, Factor(root), rows.fisher)
    return Optimum(model, found, scaling, inverse, None)


def _in_standard_units(
    model: Model, data: Data, penalty: Penalty, start: Start, code: Array
) -> tuple[Problem, Array | None, Array]:
    """The problem, the guess, and the status with that of X."""
    weights = data.row_weights()
    ranges = column_ranges(data.X, weights)
    scaling = find_scaling(ranges, weights, penalty.l2, model.intercept)
    problem, guess = standardize(data, penalty, scaling), start.parameters
    guess = None if guess is None else problem.penalty.clip(scaling.standard(guess))
    return problem, guess, first_failure(code, first_status((~ranges.finite, Status.INVALID_X)))


def _by_newton(
    model: Model, data: Data, penalty: Penalty, start: Start, code: Array, linearize: bool
) -> Solution:
    problem, guess, code = _in_standard_units(model, data, penalty, start, code)
    run = newton.minimize(model, problem, guess, code)
    beta, rows, code, steps, *_ = run.last
    found = _restored(model, problem, problem.design.scaling, penalty, beta, rows)
    has_zero_mean = _has_zero_mean(model, problem, rows)
    # In the limit, separated rows are fitted exactly.
    counted = jnp.where((code != Status.SEPARATED) | run.test.rows, data.row_weights(), 0)
    eta = newton.rule_for(model).predictor(rows)
    value = total_log_density(model.family, eta, data._replace(weights=counted))
    optimum = _optimum(model, problem, penalty, run) if linearize else None
    return Solution(
        found.parameters, run.divergence, value, code, steps, has_zero_mean, optimum, start.hessian
    )


def _attempted(
    parameters: Array, value: Array, solved: Array, steps: Array, optimum: Any, hessian: Any
) -> Solution:
    """An attempt leaves every diagnosis to Newton, so its only failure is NOT_CONVERGED."""
    code, finite = first_status((~solved, Status.NOT_CONVERGED)), jnp.zeros_like(parameters)
    return Solution(parameters, finite, value, code, steps, jnp.array(False), optimum, hessian)


def _by_sampling(
    model: Model, data: Data, penalty: Penalty, start: Start, code: Array, linearize: bool
) -> Solution:
    beta, scaling, value, steps, solved, hessian = sampled.minimize(
        model, data, penalty, start, code == Status.SOLVED
    )
    parameters, optimum = scaling.restore_within(beta, penalty), None
    if linearize:
        problem = standardize(data, penalty, scaling)
        eta = problem.predictor(beta)
        slope, curvature = model.family.slope_and_curvature(eta, problem.y)
        inverse = problem.free_inverse(problem.weights * curvature, problem.penalty.is_free(beta))
        rows = (1 - slope, eta) if isinstance(model.family, PoissonIdentity) else ()
        found = Unknowns(scaling.for_shifted().restore_within(beta, penalty), *rows)
        optimum = Optimum(model, found, scaling, inverse, None)
    passed_on = None if start.hessian is None else hessian
    return _attempted(parameters, value, solved, steps, optimum, passed_on)


def _by_working_set(
    model: Model, data: Data, penalty: Penalty, start: Start, code: Array, linearize: bool
) -> Solution:
    problem, guess, code = _in_standard_units(model, data, penalty, start, code)
    rule, scaling = newton.rule_for(model), problem.design.scaling
    tall = suits_sampling(model, data, start.hessian is not None)
    sizes = working_set.compiled_sizes(model, len(data.y), scaling.size, tall)
    last, solved = working_set.minimize(model, problem, guess, code == Status.SOLVED, sizes)
    parameters = _restored(model, problem, scaling, penalty, last.beta, last.rows).parameters
    optimum = None
    if linearize:
        free, inverse = problem.penalty.is_free(last.beta) & solved, None
        if not _is_wide(model, problem):
            curvature = rule.curvature(problem, last.rows)
            inverse = working_set.free_inverse(problem, curvature, free, sizes)
        found = _restored(model, problem, scaling.for_shifted(), penalty, last.beta, last.rows)
        optimum = Optimum(model, found, scaling, inverse, None)
    value = total_log_density(model.family, rule.predictor(last.rows), data)
    solution = _attempted(parameters, value, solved, last.steps, optimum, start.hessian)
    return solution._replace(has_zero_mean=_has_zero_mean(model, problem, last.rows))


def _by_conjugate_gradients(
    model: Model, data: Data, penalty: Penalty, start: Start, code: Array, linearize: bool
) -> Solution:
    problem, guess, code = _in_standard_units(model, data, penalty, start, code)
    rule, scaling = newton.rule_for(model), problem.design.scaling
    problem = problem.subset(jnp.arange(scaling.size, dtype=jnp.int32))  # which keeps Z
    beta, rows, solved, steps, *_ = conjugate.minimize(rule, problem, guess, code == Status.SOLVED)
    parameters, optimum = scaling.restore(beta), None
    if linearize:
        found, inverse = Unknowns(scaling.for_shifted().restore(beta)), None
        if not _is_wide(model, problem):
            curvature = rule.curvature(problem, rows)
            inverse = problem.free_inverse(curvature, jnp.ones_like(beta, bool))
        optimum = Optimum(model, found, scaling, inverse, None)
    value = total_log_density(model.family, rows.eta, data)
    return _attempted(parameters, value, solved, steps, optimum, start.hessian)


def suits_sampling(model: Model, data: Data, in_sequence: bool) -> bool:
    """It pays sooner in a sequence of fits, which hand their Hessian on."""
    rows, columns = data.X.shape
    large = is_large(data.X) or (in_sequence and rows * columns >= 2**15)
    return large and rows >= 4 * columns and not model.firth


def attempts(model: Model, data: Data, penalty: Penalty, in_sequence: bool) -> list[Any]:
    """The fast methods to try before Newton's, in order."""
    (rows, columns), identity = data.X.shape, isinstance(model.family, PoissonIdentity)
    tall = suits_sampling(model, data, in_sequence)
    if model.firth:
        return []
    if penalty.is_smooth and 256 <= columns > rows // 4 and not identity:
        return [_by_conjugate_gradients]
    sparse = not penalty.is_smooth and columns >= (512 if tall else 256 if identity else 48)
    return [_by_working_set] * sparse + [_by_sampling] * tall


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
    methods = attempts(model, data, penalty, start.hessian is not None)
    first, *others = methods + [_by_newton] * (fall_back or not methods)

    def go_on(method: Any, attempt: Solution) -> Solution:
        reached = start._replace(parameters=attempt.parameters, hessian=attempt.hessian)
        solution = method(model, data, penalty, reached, code, linearize)
        return solution._replace(steps=solution.steps + attempt.steps)

    solution = first(model, data, penalty, start, code, linearize)
    for method in others:
        solution = when(solution.code != Status.SOLVED, partial(go_on, method), solution, data)
    return solution
