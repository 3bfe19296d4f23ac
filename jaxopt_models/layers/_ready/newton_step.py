"""One Newton step of a fit, with the user's constraints and penalty, as a convex problem:

    minimise  gᵀe + ½ Σ hᵢ eᵢ² + penalty(β)   subject to   β = β₀ + T e  and the constraints.

T makes the likelihood's Hessian a multiple of the identity, but for directions of no curvature.
Only the identity link has rows in this problem, for its means:  μ₀ + R e ≥ 0.
"""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._program.solution_map import SolutionMap, Solved
from jaxopt_models.layers._ready.model_terms import ModelTerms
from jaxopt_models.layers._ready.watched_means import WatchedMeans

_HARMLESS_BITS = 11


class Quadratic(NamedTuple):
    """The problem's parameters, in order, after those of `_flat`."""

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


def _flat(quadratic: Quadratic) -> np.ndarray:
    """θ, led by a factor for each row of β = β₀ + T e, which shows β's units to `Balancer`."""
    reach = np.abs(quadratic.basis).max(2)
    factors = np.where((reach > 0) & (np.abs(np.log2(reach)) > _HARMLESS_BITS), 1 / reach, 1)
    scaled = quadratic._replace(
        origin=factors * quadratic.origin, basis=factors[..., None] * quadratic.basis
    )
    return np.hstack([part.reshape(len(part), -1) for part in (factors, *scaled)])


def _posed(terms: ModelTerms, columns: int, intercept: bool, rows: int) -> SolutionMap:
    size, coef = columns + intercept, cp.Variable(columns, name="coef")
    constant = cp.Variable(name="intercept") if intercept else cp.Constant(0)
    penalty, constraints = terms.of(coef, constant)
    e, beta = cp.Variable(size), [constant] * intercept + [coef]
    origin, basis, gradient = (cp.Parameter(shape) for shape in (size, (size, size), size))
    factors, curvature = cp.Parameter(size), cp.Parameter(size, nonneg=True)
    parameters, outputs = [factors, origin, basis, gradient, curvature], [e, *beta]
    constraints.append(cp.multiply(factors, cp.hstack(beta)) == origin + basis @ e)
    if rows:
        means, slopes = cp.Parameter(rows), cp.Parameter((rows, size))
        constraints.append(means + slopes @ e >= 0)
        parameters += [means, slopes]
        outputs += constraints[-1].dual_variables
    objective = gradient @ e + curvature @ cp.square(e) / 2 + penalty
    problem = cp.Problem(cp.Minimize(objective), constraints)
    return SolutionMap(problem, parameters + terms.parameters, outputs, last_digits=True)


class NewtonStep:
    def __init__(self, terms: ModelTerms, columns: int, intercept: bool, rows: int) -> None:
        self.size = size = columns + intercept
        self._whole = whole = _posed(terms, columns, intercept, rows)
        self.map: SolutionMap | WatchedMeans = whole
        # At most `size` distinct means bind. On few rows Python's overhead is all the cost.
        if rows >= max(8 * size, 150):
            self.map = WatchedMeans(whole, _posed(terms, columns, intercept, 3 * size), size)

    def read(self, values: Any) -> Step:
        size = self.size
        return Step(values[..., :size], values[..., size : 2 * size], values[..., 2 * size :])

    def solve(self, quadratic: Quadratic) -> Solved:
        return self.map.solve(_flat(quadratic))

    def is_unique(self, quadratic: Quadratic, e: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """Whether the user's terms fix what the likelihood leaves free: no tilt can move it.

        The tilt must be small beside those terms, but not lost beside the curvature. So that is
        lowered to their size, which changes neither the solution e nor whether it is the only one.
        """
        curvature = quadratic.curvature
        flat = quadratic._replace(gradient=quadratic.gradient + curvature * e, curvature=0 * e)
        force = self._whole.force(_flat(quadratic))
        share = np.clip(self._whole.force(_flat(flat)) / force, 1e-6, 1)
        soft = flat._replace(curvature=share * curvature)
        size = 1e-7 * share * np.minimum(1 / unit, force)
        tilt = size * (curvature == 0) * np.sqrt(1 + np.arange(e.shape[1]))
        unique = np.ones(len(e), bool)
        for sign in (1, -1):
            gradient = flat.gradient - soft.curvature * e + sign * tilt
            solved = self.solve(soft._replace(gradient=gradient))
            move = self.read(solved.values).e - e
            # A long move is no sign of freedom if it is the curvature that takes up the work.
            resisted = (soft.curvature * move**2).sum(1) > 0.9 * np.abs((tilt * move).sum(1))
            moved = (np.abs(move) > 1e-2 * unit).any(1) & ~resisted
            unique &= (solved.code == Status.SOLVED) & ~moved
        return unique
