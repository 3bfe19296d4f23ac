"""One Newton step of a fit, with the user's constraints and penalty, as a convex problem:

    minimise  gᵀe + ½ Σ hᵢ eᵢ² + penalty(β)   subject to   β = β₀ + T e  and the constraints.

T makes the likelihood's Hessian a multiple of the identity, but for directions of no curvature.
Only the identity link has rows in this problem, for its means:  μ₀ + R e ≥ 0.
"""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from jaxopt_models.layers._model_terms import ModelTerms
from jaxopt_models.layers._solution_map import SolutionMap


class Quadratic(NamedTuple):
    """The problem's parameters, in order."""

    origin: Any
    basis: Any
    gradient: Any
    curvature: Any
    means: Any
    mean_slopes: Any
    extras: Any  # the user's parameters, flat


class Step(NamedTuple):
    e: Any
    beta: Any
    multipliers: Any  # of the means


class NewtonStep:
    def __init__(self, terms: ModelTerms, columns: int, intercept: bool, rows: int) -> None:
        self.size = size = columns + intercept
        coef = cp.Variable(columns, name="coef")
        constant = cp.Variable(name="intercept") if intercept else cp.Constant(0)
        penalty, constraints = terms.of(coef, constant)
        e, beta = cp.Variable(size), [constant] * intercept + [coef]
        origin, basis, gradient = (cp.Parameter(shape) for shape in (size, (size, size), size))
        curvature = cp.Parameter(size, nonneg=True)
        parameters, outputs = [origin, basis, gradient, curvature], [e, *beta]
        constraints.append(cp.hstack(beta) == origin + basis @ e)
        if rows:
            means, slopes = cp.Parameter(rows), cp.Parameter((rows, size))
            constraints.append(means + slopes @ e >= 0)
            parameters += [means, slopes]
            outputs += constraints[-1].dual_variables
        objective = gradient @ e + curvature @ cp.square(e) / 2 + penalty
        problem = cp.Problem(cp.Minimize(objective), constraints)
        self.map = SolutionMap(problem, parameters + terms.parameters, outputs)

    def read(self, values: Any) -> Step:
        size = self.size
        return Step(values[..., :size], values[..., size : 2 * size], values[..., 2 * size :])

    def solve(self, quadratic: Quadratic) -> Any:
        return self.map.solve(np.hstack([part.reshape(len(part), -1) for part in quadratic]))
