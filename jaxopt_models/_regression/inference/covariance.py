"""The covariance of a fit's parameters: H⁻¹, or the sandwich H⁻¹ (Σ score scoreᵀ) H⁻¹.

It is kept as Rᵀ M R with M near the identity, since H⁻¹ itself loses twice as many digits. R is a
constant, so derivatives pass through M alone.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import differentiable_if, matmul, nan_unless
from jaxopt_models._batching import varying_like, when
from jaxopt_models._linalg import inv
from jaxopt_models._regression.families import Family, PoissonIdentity
from jaxopt_models._regression.likelihood import total_log_density
from jaxopt_models._regression.reading.data import Data, vectors_status
from jaxopt_models._regression.reading.groups import number_groups
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.solver.hessian import ridge_in_basis
from jaxopt_models._regression.units.problem import Problem, standardize
from jaxopt_models._regression.units.scaling import column_ranges, find_scaling
from jaxopt_models._shards import part_count
from jaxopt_models._status import Status, first_status

KINDS = "observed", "expected", "robust", "clustered"


class Wald(NamedTuple):
    root: Array
    middle: Array
    deviance: Array
    degrees_of_freedom: Array
    code: Array


def _whitened_gram(problem: Problem, root: Array, weights: Array) -> Array:
    def gram(Z: Array, weights: Array) -> Array:
        return matmul(Z * weights[None], Z.T)

    return problem.design.in_basis(root).sum_rows(gram, weights, root)


def _squared_totals(terms: Array, number: Array, count: Array, root: Array) -> Array:
    """Σ t tᵀ over the clusters, for t = root @ the sum of a cluster's terms.

    Every device holds the totals, and they can be as large as X. So they come a piece at a time.
    """
    pieces = part_count(terms)
    size = len(number) // pieces

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add_piece(total: Array, first: Array) -> tuple[Array, None]:
        def add(total: Array) -> Array:
            totals = matmul(jax.ops.segment_sum(terms, number - first, size), root.T)
            return total + matmul(totals.T, totals)

        return when(first < count, add, total), None

    zeros = varying_like(jnp.zeros_like(root), terms, number)
    return lax.scan(add_piece, zeros, size * jnp.arange(pieces, dtype=number.dtype))[0]


def _cluster_variance(
    problem: Problem, root: Array, rows: Data, scores: Array, clusters: Array, freedom: Array
) -> Array:
    """With the small-sample factor that statsmodels and Stata use; not finite for one cluster."""
    live, weights = problem.design.live, rows.row_weights()
    number, count = number_groups(clusters, live)
    parts = problem.design.scaling.columns(rows.X, live) * (weights * scores)[None]
    groups = count.astype(scores.dtype)
    total = jnp.where(rows.has_whole_weights(), weights.sum(), live.sum(dtype=scores.dtype))
    factor = groups / (groups - 1) * (total - 1) / jnp.maximum(total - freedom, 0)
    return factor * _squared_totals(parts.T, number, count, root)


def _is_stationary(
    problem: Problem, parameters: Array, root: Array, slope: Array, curvature: Array, family: Family
) -> Array:
    """Whether the optimum is within a tenth of a standard error, or what rounding allows."""
    scaling, eps = problem.design.scaling, float(jnp.finfo(slope.dtype).eps)
    distance = jnp.linalg.norm(matmul(root, problem.design.gradient(problem.weights * slope)))
    unit = problem.mean_count() if isinstance(family, PoissonIdentity) else 1
    extent = ((jnp.abs(scaling.center) + scaling.scale) * jnp.abs(parameters[1:])).sum()
    error = 10 * min(eps**0.5, 1e-5) * unit + 8 * eps * (extent + jnp.abs(parameters[0]))
    return distance <= 0.1 / jnp.sqrt(scaling.mean_weight) + error * jnp.sqrt(curvature.sum())


def wald(fit: Fit, rows: Data, clusters: Array | None, kind: str) -> Wald:
    model, (parameters, ridge, caveat, *_) = fit.model, fit.details
    family, separated = model.family, fit.status == Status.SEPARATED
    fault = vectors_status(family, rows)
    parameters, ridge, rows = differentiable_if(fit.ok, (parameters, ridge, rows.weighted_rows()))
    data, constant = rows.as_proportions()
    weights, eps = data.row_weights(), float(jnp.finfo(parameters.dtype).eps)
    free, l2 = ridge < jnp.inf, jnp.where(ridge < jnp.inf, ridge, 0)
    X, *fixed = lax.stop_gradient((data.X, weights, l2))
    ranges = column_ranges(X, fixed[0])
    scaling = find_scaling(ranges, fixed[0], fixed[1], model.intercept)
    problem = standardize(data, Penalty(l2), scaling)
    free = jnp.pad(free, (int(model.intercept), 0), constant_values=True)

    eta = problem.predictor(scaling.standard(parameters))
    if isinstance(family, PoissonIdentity):
        eta = jnp.maximum(eta, eps * problem.mean_count())
    slope, curvature = family.slope_and_curvature(eta, problem.y)
    if kind == "expected" and isinstance(family, PoissonIdentity):
        curvature = 1 / eta
    # Separated rows add nothing in the limit. A trace of them keeps H definite.
    floor = jnp.where(separated, eps * problem.average(curvature), 0)
    curvature = problem.weights * jnp.maximum(curvature, floor)
    root, redundant = lax.stop_gradient(problem).free_root(lax.stop_gradient(curvature), free)
    singular = redundant.any()

    shrinkage = ridge_in_basis(root, problem.penalty.l2)
    held = jnp.diag(~free).astype(eta.dtype)
    middle = inv(_whitened_gram(problem, root, curvature) + shrinkage + held)
    freedom = free.sum(dtype=eta.dtype) - jnp.where(l2.any(), (middle * shrinkage).sum(), 0)
    if kind in ("robust", "clustered"):
        scores = slope if rows.trials is None else slope * rows.trials
        if clusters is None:
            variance = _whitened_gram(problem, root, rows.row_weights() * scores**2)
        else:
            variance = _cluster_variance(problem, root, rows, scores, clusters, freedom)
        middle = matmul(matmul(middle, variance), middle) / scaling.mean_weight

    value = fit.log_likelihood - constant
    same = jnp.abs(total_log_density(family, eta, data) - value) <= eps**0.55 * (1 + jnp.abs(value))
    if not isinstance(family, PoissonIdentity):
        # Complete separation is proved long before its rows have faded.
        margins = family.escape(problem.y) * (eta - problem.offset)
        same |= separated & jnp.all(margins > 0, where=problem.design.live)
    if not model.firth:
        stationary = _is_stationary(problem, parameters, root, slope, curvature, family)
        same &= stationary | ~fit.ok | (caveat != Status.SOLVED) | singular
    code = first_status(
        (~fit.ok & ~separated, fit.status.code),
        (fault != Status.SOLVED, fault),
        (~ranges.finite, Status.INVALID_X),
        (~same, Status.OTHER_DATA),
        (caveat != Status.SOLVED, caveat),
        (separated, Status.SEPARATED),
        (singular | ~jnp.isfinite(middle).all(), Status.NO_INFORMATION),
    )
    valid = (code == Status.SOLVED) | ((code == Status.SEPARATED) & ~singular)
    freedom = nan_unless(caveat != Status.CONSTRAINED, freedom)  # a layer can tie coefficients
    saturated = (weights * family.saturated(problem.y)).sum()
    return Wald(
        jax.vmap(scaling.restore)(root),
        nan_unless(valid, middle / scaling.mean_weight),
        *nan_unless(same, (jnp.maximum(2 * (saturated - value), 0), freedom)),
        code,
    )
