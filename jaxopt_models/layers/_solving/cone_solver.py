"""Moreau's interior-point method, in float64 on the host."""

from collections import defaultdict, deque
from typing import Any, NamedTuple

import moreau
import moreau_cpu
import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._program.cone_program import ConeData, ConeShape

_STATUSES = {
    moreau.SolverStatus.Solved: Status.SOLVED,
    moreau.SolverStatus.AlmostSolved: Status.SOLVED,
    moreau.SolverStatus.PrimalInfeasible: Status.INFEASIBLE,
    moreau.SolverStatus.AlmostPrimalInfeasible: Status.INFEASIBLE,
    moreau.SolverStatus.DualInfeasible: Status.UNBOUNDED,
    moreau.SolverStatus.AlmostDualInfeasible: Status.UNBOUNDED,
}

# A bound beyond this many times its row of A is probably a stand-in for no bound.
_FAR_BOUND = 1e3


class Effort(NamedTuple):
    aim: float  # for the gap and the residuals
    accept: float  # if progress stops short of the aim
    step_fraction: float
    refines: bool  # each linear solve


class ConeSolution(NamedTuple):
    x: np.ndarray
    z: np.ndarray
    s: np.ndarray


class Units(NamedTuple):
    x: np.ndarray
    z: np.ndarray
    rows: np.ndarray


def _largest(array: np.ndarray) -> np.ndarray:
    return np.abs(array).max(1, initial=0, keepdims=True)


def find_units(program: ConeShape, data: ConeData, largest: float) -> Units:
    """Sizes for x, z and the linear rows.

    Below 1 the solver's tolerances are absolute, so that anything would pass for a tiny solution.
    Above 1 they are relative to the largest entry, which may be the only large one.
    """

    def unit(size: np.ndarray) -> np.ndarray:
        return np.where(size > 0, np.minimum(size, largest), 1)

    rows = program.A.largest_in_rows(data.A)
    if program.cones.is_curved:
        # A row that is scaled down loses digits, which only `refine` restores.
        rows = np.minimum(rows, largest)
    rows = np.where(program.cones.is_linear & (rows > 0), rows, 1)
    P, q = _largest(data.P), _largest(data.q)
    x = unit(np.maximum(_largest(data.b / rows), q / np.where(P > 0, P, np.inf)))
    rows = np.maximum(rows, program.cones.is_inequality * data.b / (_FAR_BOUND * x))
    return Units(x, unit(np.maximum(x * P, q)), rows)


class ConeSolver:
    """It keeps the solvers that are idle, since two threads cannot share one."""

    def __init__(self, program: ConeShape) -> None:
        self._program = program
        self._idle: dict[Effort, deque[Any]] = defaultdict(deque)

    def _build(self, effort: Effort) -> Any:
        program, measures = self._program, ("gap_abs", "gap_rel", "feas")
        method = moreau.IPMSettings(
            **{f"tol_{measure}": effort.aim for measure in measures},
            **{f"reduced_tol_{measure}": effort.accept for measure in measures},
            tol_infeas_abs=1e-12,
            tol_infeas_rel=1e-12,
            reduced_tol_infeas_rel=1e-8,
            max_step_fraction=effort.step_fraction,
            chordal_decomposition_enable=False,  # it would assume that zeros in b stay 0
        )
        settings = moreau_cpu.settings_to_cpu(moreau.Settings(solver="ipm", ipm_settings=method))
        options = settings.ipm  # a copy
        options.iterative_refinement_enable = effort.refines
        settings.ipm = options
        return moreau_cpu.Solver(
            program.unknowns,
            program.rows,
            program.P.offsets,
            program.P.columns,
            program.A.offsets,
            program.A.columns,
            program.cones.for_moreau,
            settings,
        )

    def solve(
        self, data: ConeData, units: Units, effort: Effort
    ) -> tuple[ConeSolution, np.ndarray]:
        program, members = self._program, len(data.q)
        x_unit, z_unit, rows = units
        A, b = data.A / rows[:, program.A.rows], data.b / (rows * x_unit)
        try:
            solver = self._idle[effort].pop()
        except IndexError:
            solver = self._build(effort)
        try:
            solver.setup(data.P * (x_unit / z_unit), A)
            found = solver.solve(data.q / z_unit, b)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
                raise
            nothing = ConeSolution(*map(np.zeros_like, (data.q, data.b, data.b)))
            return nothing, np.full(members, Status.SOLVER_FAILED)
        self._idle[effort].append(solver)
        x, z, s = found["x"] * x_unit, found["z"] * z_unit / rows, found["s"] * x_unit * rows
        codes = [_STATUSES.get(status, Status.SOLVER_FAILED) for status in found["status"]]
        finite = np.isfinite(np.hstack([x, z, s])).all(1) | np.not_equal(codes, Status.SOLVED)
        return ConeSolution(x, z, s), np.where(finite, codes, Status.SOLVER_FAILED)
