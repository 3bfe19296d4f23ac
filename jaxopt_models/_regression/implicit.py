"""Derivatives of a fit, from its optimality conditions.

The unknowns are the coefficients β and each row's slope r = −∂ log-density / ∂η:

    Zᵀ (w · r) + penalty · β = 0
    r − slope(η, y) = 0          for the logit and log links
    y − (1 − r) η = 0            for the identity link

The last form also holds on rows whose mean is held at 0, so active constraints need no case of
their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._regression.data import Data
from jaxopt_models._regression.families import Family, PoissonIdentity
from jaxopt_models._regression.hessian import hessian, penalty_in_basis, whitener
from jaxopt_models._regression.interior_point import Rows
from jaxopt_models._regression.likelihood import usable_rows
from jaxopt_models._regression.problem import Scaling

Unknowns = tuple[Array, Array]


class Solution(NamedTuple):
    beta: Array
    rows: Rows | None  # for the identity link
    basis: Array  # in which the last Hessian was well conditioned
    scaling: Scaling


def differentiable_beta(
    family: Family, intercept: bool, solution: Solution, data: Data, l2: Array
) -> Array:
    """`solution.beta`, with derivatives in the data and the penalty."""
    beta, rows, basis, scaling = solution
    usable: Array | bool = True
    if data.weights is not None:
        usable = usable_rows(family, *scaling.restore(beta, intercept), data)
        data = data.keep_rows(usable)
    y, weights = data.y, data.row_weights() / scaling.mean_weight
    design, penalty = scaling.design(data.X, intercept), scaling.penalty(l2, intercept)
    whitened = matmul(basis, design)
    eps = float(jnp.finfo(y.dtype).eps)

    def predictor(beta: Array) -> Array:
        return jnp.where(usable, matmul(beta, design) + data.row_offsets(), 1)

    eta = lax.stop_gradient(predictor(beta))
    if isinstance(family, PoissonIdentity):
        assert rows is not None
        # The solver's means are positive and exact where recomputed ones are rounding error.
        mean = jnp.where(weights > 0, rows.mean, jnp.where(eta > 0, eta, 1))
        slope = 1 - jnp.where(weights > 0, rows.ratio, y / mean)
    else:
        slope = family.slope_and_curvature(eta, y)[0]

    def conditions(unknowns: Unknowns) -> Unknowns:
        beta, slope = unknowns
        gradient = matmul(whitened, weights * slope) + matmul(basis, penalty * beta)
        if isinstance(family, PoissonIdentity):
            return gradient, y - (1 - slope) * (mean + (predictor(beta) - eta))
        return gradient, slope - family.slope_and_curvature(predictor(beta), y)[0]

    def solve_linearized(jacobian: Callable[[Unknowns], Unknowns], rhs: Unknowns) -> Unknowns:
        # The row conditions have the derivative  pivot · (dr − curvature · dη).
        if isinstance(family, PoissonIdentity):
            pivot = mean
            curvature = lax.stop_gradient(1 - slope) / mean
        else:
            pivot = jnp.ones_like(y)
            curvature = family.slope_and_curvature(eta, y)[1]
        matrix = hessian(whitened, weights * curvature, penalty_in_basis(basis, penalty))
        whiten = whitener(matrix, eps)

        def eliminate(gradient: Array, row_terms: Array) -> Unknowns:
            shift = row_terms / pivot
            reduced = gradient - matmul(whitened, weights * shift)
            change = matmul(matmul(whiten, reduced), whiten)
            return matmul(change, basis), shift + curvature * matmul(change, whitened)

        answer = eliminate(*rhs)
        for _ in range(2):  # iterative refinement
            residual = jax.tree.map(jnp.subtract, rhs, jacobian(answer))
            answer = jax.tree.map(jnp.add, answer, eliminate(*residual))
        return answer

    guess = beta, lax.stop_gradient(slope)
    return lax.custom_root(conditions, guess, lambda _, root: root, solve_linearized)[0]
