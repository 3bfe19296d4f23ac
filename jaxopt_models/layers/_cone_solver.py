"""Moreau's interior-point method, in float64 on the host, with no state between calls."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import moreau
import moreau_cpu
import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._cone_program import ConeData, ConeProgram
from jaxopt_models.layers._members import put, take

# Derivatives on curved cones are only as good as the root of the gap.
_TOLERANCE = 1e-12


class Effort(NamedTuple):
    accept: float  # for the gap and the residuals, if progress stops short of the tolerance
    step_fraction: float


_STATUSES = {
    moreau.SolverStatus.Solved: Status.SOLVED,
    moreau.SolverStatus.AlmostSolved: Status.SOLVED,
    moreau.SolverStatus.PrimalInfeasible: Status.INFEASIBLE,
    moreau.SolverStatus.AlmostPrimalInfeasible: Status.INFEASIBLE,
    moreau.SolverStatus.DualInfeasible: Status.UNBOUNDED,
    moreau.SolverStatus.AlmostDualInfeasible: Status.UNBOUNDED,
}


class ConeSolution(NamedTuple):
    x: np.ndarray
    z: np.ndarray
    s: np.ndarray


def _largest(array: np.ndarray) -> np.ndarray:
    return np.abs(array).max(1, initial=0, keepdims=True)


def _in_units(data: ConeData) -> tuple[ConeData, np.ndarray, np.ndarray]:
    """The problem with small x and z magnified, and their units.

    Below 1 the solver's tolerances are absolute, so that anything would pass for a tiny solution.
    """

    def unit(size: np.ndarray) -> np.ndarray:
        return np.where(size > 0, np.minimum(size, 1), 1)

    P, q = _largest(data.P), _largest(data.q)
    x = unit(np.maximum(_largest(data.b), q / np.where(P > 0, P, np.inf)))
    z = unit(np.maximum(x * P, q))
    return ConeData(data.P * (x / z), data.A, data.q / z, data.b / x), x, z


class ConeSolver:
    def __init__(self, program: ConeProgram) -> None:
        self._program = program
        self._rows = program.rows - len(program.direct)
        self._entries = program.A.offsets[self._rows]
        self._idle: dict[Effort, deque[Any]] = defaultdict(deque)

    def _build(self, effort: Effort) -> Any:
        program, measures = self._program, ("gap_abs", "gap_rel", "feas")
        settings = moreau.IPMSettings(
            **{f"tol_{measure}": _TOLERANCE for measure in measures},
            **{f"reduced_tol_{measure}": effort.accept for measure in measures},
            tol_infeas_abs=_TOLERANCE,
            tol_infeas_rel=_TOLERANCE,
            reduced_tol_infeas_rel=1e-8,
            max_step_fraction=effort.step_fraction,
            chordal_decomposition_enable=False,  # it would assume that zeros in b stay 0
        )
        return moreau_cpu.Solver(
            program.unknowns,
            self._rows,
            program.P.offsets,
            program.P.columns,
            program.A.offsets[: self._rows + 1],
            program.A.columns[: self._entries],
            program.moreau_cones,
            moreau.Settings(solver="ipm", ipm_settings=settings),
        )

    @contextlib.contextmanager
    def _borrowed(self, effort: Effort) -> Iterator[Any]:
        """A solver that no other thread is using."""
        try:
            solver = self._idle[effort].pop()
        except IndexError:
            solver = self._build(effort)
        yield solver
        self._idle[effort].append(solver)

    def _attempt(self, data: ConeData, effort: Effort) -> tuple[ConeSolution, np.ndarray]:
        data, x_unit, z_unit = _in_units(data)
        with self._borrowed(effort) as solver:
            solver.setup(data.P, data.A[:, : self._entries])
            found = solver.solve(data.q, data.b[:, : self._rows])
        x = found["x"] * x_unit
        z = np.hstack([found["z"], found["z_x"]]) * z_unit
        s = np.hstack([found["s"] * x_unit, x[:, self._program.direct]])
        codes = [_STATUSES.get(status, Status.SOLVER_FAILED) for status in found["status"]]
        return ConeSolution(x, z, s), np.array(codes, np.int32)

    def solve(self, data: ConeData) -> tuple[ConeSolution, np.ndarray]:
        solution, code = self._attempt(data, Effort(1e-8, 0.99))
        if (stalled := code == Status.SOLVER_FAILED).any():
            # Curved cones often stall near 1e-7. Their solutions are polished and checked later.
            effort = Effort(1e-6 if self._program.is_curved else 1e-8, 0.9)
            retried, code[stalled] = self._attempt(take(data, stalled), effort)
            put(solution, stalled, retried)
        return solution, code
