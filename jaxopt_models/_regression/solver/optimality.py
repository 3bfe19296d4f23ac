"""The optimality conditions of a fit, and an approximate inverse of their Jacobian.

With each row's slope r = −∂ log-density / ∂η, a free coefficient satisfies

    Xᵀ (w · r) + l2 · coef + l1 · sign(coef) = 0,

and a held one equals its bound, or 0. For the identity link, z = 1 − r and μ are unknowns too:

    z μ − y = 0,    μ − η = 0.

Those also hold on rows whose mean is held at 0, so such rows need no case of their own.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import matmul
from jaxopt_models._linalg import solve
from jaxopt_models._regression.families import Model
from jaxopt_models._regression.likelihood import usable_rows
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver.wide import WideInverse
from jaxopt_models._regression.units.problem import standardize
from jaxopt_models._regression.units.scaling import Scaling


class Unknowns(NamedTuple):
    """The conditions have the same shapes."""

    parameters: Array  # the intercept, then the coefficients
    ratio: Any = None  # z, for the identity link
    mean: Any = None


def _sums(pulls: Array, X: Array) -> Array:
    return jnp.append(pulls.sum(), matmul(pulls, X))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Optimum:
    """A solution, and what is constant near it.

    Its unknowns, and the data that it is given, are those of X − center. In a sum over a column
    far from 0, the intercept's share would cancel, and take the digits with it.
    """

    model: Model
    found: Unknowns
    scaling: Scaling
    inverse: Any  # of the Hessian in the free standard coefficients; see `with_wide_inverse`
    fisher: Array | None  # R of the information, for Firth's fit

    def with_wide_inverse(self, ok: Array, data: Data, penalty: Penalty) -> "Optimum":
        """For a fit whose solver leaves the inverse out. It costs little unless the fit is `ok`."""
        scaling = self.scaling.for_shifted()
        problem = standardize(data, penalty, scaling)
        eta = problem.predictor(scaling.standard(self.found.parameters))
        curvature = problem.weights * self.model.family.slope_and_curvature(eta, problem.y)[1]
        free = self._free(penalty)[int(not scaling.intercept) :] & ok
        return dataclasses.replace(self, inverse=WideInverse.of(problem, curvature, free))

    def refinements(self) -> int:
        """How many rounds of iterative refinement `solve_linearized` needs."""
        if isinstance(self.inverse, WideInverse):
            return 0
        return 1 if self.found.ratio is None else 3

    def _rows(self, parameters: Array, data: Data) -> tuple[Data, Array]:
        """The data made harmless where they are masked, and η."""
        found = self.found.parameters
        data, usable = usable_rows(self.model.family, found[1:], found[0], data)
        eta = matmul(data.X, parameters[1:]) + parameters[0] + data.row_offsets()
        return data, jnp.where(usable, eta, 1)

    def _free(self, penalty: Penalty) -> Array:
        return jnp.append(self.model.intercept, penalty.is_free(self.found.parameters[1:]))

    def _gradient(self, unknowns: Unknowns, data: Data, penalty: Penalty) -> Array:
        """Of everything but the L1 term."""
        data, eta = self._rows(unknowns.parameters, data)
        weights = data.row_weights()
        if unknowns.ratio is None:
            slope, variance = self.model.family.slope_and_curvature(eta, data.y)
        else:
            slope = 1 - unknowns.ratio
        if self.fisher is not None:
            columns = self.scaling.for_shifted().columns(data.X, jnp.ones(len(eta), bool))
            Z = matmul(self.fisher, columns)
            spread = Z * solve(matmul(Z * (weights * variance)[None], Z.T), Z)
            slope += variance * spread.sum(0) * (slope + data.y - 0.5)
        return _sums(weights * slope, data.X).at[1:].add(penalty.l2 * unknowns.parameters[1:])

    def _anchors(self, data: Data, penalty: Penalty) -> Array:
        """The parameters, as functions of the bounds that hold them."""
        found = self.found.parameters
        if penalty.is_smooth:
            return found
        coef = found[1:]
        left, right = penalty.slopes(coef, self._gradient(self.found, data, penalty)[1:])
        for bound, pushed in (penalty.lower, left > 0), (penalty.upper, right < 0):
            coef = jnp.where((found[1:] == bound) & pushed, bound, coef)
        return found.at[1:].set(coef)

    def conditions(self, unknowns: Unknowns, data: Data, penalty: Penalty) -> Unknowns:
        free, anchors = self._free(penalty), self._anchors(data, penalty)
        parameters = jnp.where(free, unknowns.parameters, anchors)
        force = self._gradient(unknowns._replace(parameters=parameters), data, penalty)
        if not penalty.is_smooth:
            force = force.at[1:].add(penalty.l1 * jnp.sign(self.found.parameters[1:]))
        balance = jnp.where(free, force, unknowns.parameters - anchors)
        if unknowns.ratio is None:
            return Unknowns(balance)
        data, eta = self._rows(parameters, data)
        return Unknowns(balance, unknowns.ratio * unknowns.mean - data.y, unknowns.mean - eta)

    def solve_linearized(self, rhs: Unknowns, data: Data, penalty: Penalty) -> Unknowns:
        """The change of the unknowns that changes the conditions by about `rhs`."""
        free, (found, ratio, mean), force = self._free(penalty), self.found, rhs.parameters
        if ratio is not None:
            rows = self._rows(found, data)[0]
            pulls = rows.row_weights() * (rhs.ratio - ratio * rhs.mean) / mean
            force += jnp.where(free, _sums(pulls, rows.X), 0)
        restore = self.scaling.for_shifted().restore
        (standard,) = jax.linear_transpose(restore, self.scaling.standard(found))(force)
        change = restore(self.inverse.solve(standard))
        change = jnp.where(free, change / self.scaling.mean_weight, 0)
        parameters = jnp.where(free, change, force)
        if ratio is None:
            return Unknowns(parameters)
        d_mean = rhs.mean + jax.jvp(lambda p: self._rows(p, data)[1], (found,), (change,))[1]
        return Unknowns(parameters, (rhs.ratio - ratio * d_mean) / mean, d_mean)
