"""From parameters θ to a problem's solution, its status and its derivatives, in NumPy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._derivative.sensitivity import Response
from jaxopt_models.layers._members import put, take
from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram
from jaxopt_models.layers._solving.attempts import Attempts
from jaxopt_models.layers._solving.cone_solver import ConeSolution, find_units


class Solved(NamedTuple):
    values: np.ndarray  # of all the variables, flat
    state: np.ndarray  # θ and the cone program's solution: what derivatives need
    code: np.ndarray


class SolutionMap:
    def __init__(
        self,
        problem: cp.Problem,
        parameters: Sequence[cp.Parameter],
        variables: Sequence[Any],
        *,
        last_digits: bool = False,
    ) -> None:
        self.program = program = ConeProgram(problem, parameters, variables)
        self._solver = Attempts(program, last_digits)
        self._gathering = program.recovery.T
        sizes = [parameter.size for parameter in parameters]
        signed = [parameter.is_nonneg() or parameter.is_nonpos() for parameter in parameters]
        signs = np.array([1 if parameter.is_nonneg() else -1 for parameter in parameters])
        signs = np.repeat(signs * signed * ~np.array(program.log_parameters, bool), sizes)
        costs = program.costs.sum(0)
        self._weight_units = signs / np.where(costs > 0, costs, np.inf)
        parts = sum(sizes), program.unknowns, program.rows, program.rows
        self._ends = np.cumsum(parts)
        self.theta_size, self.state_size = sum(sizes), sum(parts)
        self.value_size = program.recovery.shape[0]
        entries = self._solver.sensitivity.entries
        self.member_bytes = 8 * max(program.data_size + self.state_size, entries)

    def solve(self, theta: np.ndarray, eps: float = 0) -> Solved:
        """`eps` is the precision that θ was held in."""
        solution, code = self._solver.solve(self.program.data(theta), eps)
        values = (self.program.recovery @ np.hstack(solution[:2]).T).T
        return Solved(values, np.hstack([theta, *solution]), code)

    def force(self, theta: np.ndarray) -> np.ndarray:
        """The size of the objective's slopes."""
        return self._solver.force(self.program.data(theta))

    def _least_weight(self, data: ConeData, at: ConeSolution) -> np.ndarray:
        """One that stands out from the solver's error, and not from the objective."""
        x = np.abs(at.x)
        costs = np.abs(data.q) + self.program.P.times(np.abs(data.P), x)
        # A prohibitive cost, on a variable that is 0, says nothing of the objective's size.
        paid = (costs * x).max(1) / np.maximum(x.max(1), np.finfo(float).tiny)
        smallest = np.abs(data.q).min(1, initial=np.inf, where=data.q != 0)
        size = np.where(paid > 0, np.maximum(paid, np.minimum(smallest, 1)), 1)
        # At the bottom of a quadratic bowl nothing is paid, and its curvature sets the size.
        units = find_units(self.program, data, 1)
        bowl = np.minimum(units.x * np.abs(data.P).max(1, initial=0, keepdims=True), units.z)
        size = np.maximum(size, bowl[:, 0])
        error = np.abs((at.s * at.z).sum(1)) / max(self.program.rows, 1)
        return (size * np.clip(np.sqrt(error / size), 1e-7, 1e-3))[:, None]

    def _linearized(self, state: np.ndarray) -> tuple[ConeSolution, Response]:
        """The solution to differentiate at, and its response.

        A term of weight 0 leaves its bound, t ≥ f(x), slack, which hides what a little weight would
        do. Such problems are solved again with a little weight.
        """
        theta, *parts = np.split(state.copy(), self._ends[:-1], axis=1)
        data, at = self.program.data(theta), ConeSolution(*parts)
        respond = self._solver.response(data, at)
        absent = (theta == 0) & (self._weight_units != 0)[None]
        if not absent.any():
            return at, respond
        least = self._least_weight(data, at)
        forces = self.program.A.transpose_times(np.abs(data.A), np.abs(at.z))
        absent &= (forces < least) @ self.program.costs > 0
        # A cost on a variable that the values are tied to needs no such help.
        dx, _ = respond(self.program.push(absent * self._weight_units).q, np.zeros_like(at.z))
        values = np.abs(self.program.primal_recovery @ dx.T).max(0)[:, None]
        absent &= (np.abs(dx) > 1e4 * values) @ self.program.costs > 0
        if not (members := np.flatnonzero(absent.any(1))).size:
            return at, respond
        for factor in 1, 30, 1000:  # the solver may lose sight of the least weight
            weights = absent * factor * least * self._weight_units
            nudged = self.program.data((theta + weights)[members])
            solution, code = self._solver.solve(nudged, fine=True)
            solved = code == Status.SOLVED
            put((*data, *at), members[solved], (*take(nudged, solved), *take(solution, solved)))
            if not (members := members[~solved]).size:
                break
        return at, self._solver.response(data, at)

    # The solution depends on the data only through P x + q + Aᵀ z and b − A x.

    def push(self, state: np.ndarray, d_theta: np.ndarray) -> np.ndarray:
        """The change in the values for a change in θ."""
        program, (at, respond), d = (
            self.program,
            self._linearized(state),
            self.program.push(d_theta),
        )
        dq = d.q + program.P.times(d.P, at.x) + program.A.transpose_times(d.A, at.z)
        dx, minus_dz = respond(dq, d.b - program.A.times(d.A, at.x))
        return np.hstack([dx, -minus_dz]) @ program.recovery.T

    def pull(self, state: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The transpose of `push`."""
        program, (at, respond) = self.program, self._linearized(state)
        x, z = np.split((self._gathering @ gradient.T).T, [program.unknowns], axis=1)
        q, b = respond(x, -z)
        A = program.A.outer(at.z, q) - program.A.outer(b, at.x)
        return program.pull(ConeData(program.P.outer(q, at.x), A, q, b))
