"""Solving cone programs to a checked answer, with further attempts for the members that fail."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.linalg import lsmr

from jaxopt_models._status import Status
from jaxopt_models.layers._derivative.sensitivity import Response, Sensitivity
from jaxopt_models.layers._members import put, take
from jaxopt_models.layers._program.balancing import Balancer
from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram
from jaxopt_models.layers._program.rescaling import Rescaler, Rescaling
from jaxopt_models.layers._solving.condensed import Condensed
from jaxopt_models.layers._solving.cone_solver import (
    ConeSolution,
    ConeSolver,
    Effort,
    Units,
    find_units,
)
from jaxopt_models.layers._solving.polish import polish
from jaxopt_models.layers._solving.refinement import refine
from jaxopt_models.layers._solving.residuals import find_errors

_FINE = Effort(aim=1e-12, accept=1e-8, step_fraction=0.99, refines=False)
# On curved cones the solver takes three times as long again for the digits that `polish` adds.
_ROUGH = Effort(aim=1e-6, accept=1e-5, step_fraction=0.99, refines=False)
# Curved cones often stall near 1e-7, and the check decides whether that will do.
_CAREFUL = Effort(aim=1e-12, accept=1e-6, step_fraction=0.9, refines=True)


def _reconciled(program: ConeProgram, data: ConeData, eps: float) -> ConeData | None:
    """One member whose redundant equalities disagree only by rounding, with b moved to agree."""
    rows = np.flatnonzero(program.cones.is_equality)
    A, b = program.A.matrix(data.A)[rows], data.b.copy()
    b[0, rows] = A @ lsmr(A, b[0, rows], atol=1e-14, btol=1e-14, maxiter=10 * len(rows) + 1)[0]
    change, size = (np.abs(part[0, rows]).max(initial=0) for part in (b - data.b, b))
    return data._replace(b=b) if 1e-13 * size < change <= 16 * eps * size else None


def _rescaled(at: ConeSolution, units: Rescaling) -> ConeSolution:
    return ConeSolution(at.x / units.x, at.z / units.z, at.s / units.s)


def _restored(at: ConeSolution, units: Rescaling | None) -> ConeSolution:
    return at if units is None else ConeSolution(at.x * units.x, at.z * units.z, at.s * units.s)


class Attempts:
    def __init__(self, program: ConeProgram, last_digits: bool) -> None:
        """`last_digits` asks for more than the check does, and takes about 1.4 times as long."""
        self._fine = _FINE._replace(refines=last_digits and not program.cones.is_curved)
        self._program, self._solver = program, ConeSolver(program)
        self._condensed = Condensed(program) if Condensed.pays(program) else None
        self._rescaled, self._balanced = Rescaler(program), Balancer(program)
        self.sensitivity = Sensitivity(program)

    def _checked(
        self, data: ConeData, units: Units, effort: Effort
    ) -> tuple[ConeSolution, np.ndarray]:
        solution, code = self._solver.solve(data, units, effort)
        curved = self._program.cones.is_curved
        # The solver often stalls beside a flat optimum, which Newton's method can still reach.
        if (near := (code == Status.SOLVED) | (curved & (code == Status.SOLVER_FAILED))).any():
            found = self.sensitivity, take(data, near), take(solution, near)
            if curved:
                better, code[near] = polish(*found, take(units, near), effort is _ROUGH)
            else:
                better, code[near] = refine(*found)
            put(solution, near, better)
        return solution, code

    def _first(self, data: ConeData, effort: Effort) -> tuple[ConeSolution, np.ndarray]:
        if self._condensed is None:
            return self._checked(data, find_units(self._program, data, 1), effort)
        solution, code = self._condensed.solve(data, effort)
        if (near := code == Status.SOLVED).any():
            better, code[near] = refine(self.sensitivity, take(data, near), take(solution, near))
            put(solution, near, better)
        if (failed := code != Status.SOLVED).any():
            rest = take(data, failed)
            better, code[failed] = self._checked(rest, find_units(self._program, rest, 1), effort)
            put(solution, failed, better)
        return solution, code

    def _remedies(self, data: ConeData, code: int, eps: float) -> Iterator[tuple[ConeData, Units]]:
        program = self._program
        usual, large = (find_units(program, data, largest) for largest in (1, np.inf))
        if not (program.cones.is_curved and code == Status.UNBOUNDED):  # or luck might pass it
            yield data, usual
        if max(large.x, large.z) > 100:
            yield data, large
        if (steepness := np.sqrt(np.abs(data.P).max(1, initial=0, keepdims=True))) > 100:
            yield data, usual._replace(x=1 / steepness, z=steepness)
        if eps > 1e-10 and (reconciled := _reconciled(program, data, eps)) is not None:
            yield reconciled, usual

    def _again(self, data: ConeData, code: int, eps: float) -> tuple[ConeSolution | None, int]:
        """One member, alone: a panic in the solver fails all that it was given."""
        for changed, units in self._remedies(data, code, eps):
            solution, [found] = self._checked(changed, units, _CAREFUL)
            if found == Status.SOLVED:
                return solution, found
            code = found if code == Status.SOLVER_FAILED else code
        return None, code

    def _in_units(
        self, data: ConeData, units: Rescaling | None, eps: float, fine: bool
    ) -> tuple[ConeSolution, np.ndarray]:
        data, finite = (data if units is None else units.data).made_finite()
        effort = _ROUGH if self._program.cones.is_curved and not fine else self._fine
        solution, code = self._first(data, effort)
        for member in np.flatnonzero(finite & (code != Status.SOLVED))[:, None]:
            better, code[member] = self._again(take(data, member), code[member[0]], eps)
            if better is not None:
                put(solution, member, better)
        return _restored(solution, units), np.where(finite, code, Status.SOLVER_FAILED)

    def _force_units(self, data: ConeData, units: Rescaling | None, largest: float) -> np.ndarray:
        """The size of the objective's slope in each unknown, as it appears in these units."""
        if units is None:
            return find_units(self._program, data, largest).z
        return find_units(self._program, units.data, largest).z * units.objective / units.x

    def force(self, data: ConeData) -> np.ndarray:
        """The size of the objective's slopes, in the unknowns that have the unit 1."""
        own = self._balanced(data)
        units = None if own is None else self._rescaled(data, own)
        return self._force_units(data, units, np.inf).min(1, keepdims=True)

    def _confirmed(
        self, data: ConeData, own: np.ndarray, at: ConeSolution
    ) -> tuple[ConeSolution, np.ndarray]:
        """A solution that passes both with the unknowns' `own` units and without, and its status.

        Those units make every check stricter, except the balance of forces on such an unknown.
        """
        program, units = self._program, self._rescaled(data, own)
        assert units is not None
        floors = self._force_units(data, self._rescaled(data), 1) * self._balanced.shares(data)
        sizes = find_units(program, units.data, 1)
        sizes = sizes._replace(z=np.minimum(sizes.z, floors * units.x / units.objective))
        if program.cones.is_curved:
            error = find_errors(program, units.data, _rescaled(at, units), sizes).worst
            return at, np.where(error <= _CAREFUL.accept, Status.SOLVED, Status.SOLVER_FAILED)
        better, code = refine(self.sensitivity, units.data, _rescaled(at, units), sizes)
        return _restored(better, units), code

    def solve(
        self, data: ConeData, eps: float = 0, fine: bool = False
    ) -> tuple[ConeSolution, np.ndarray]:
        """`eps` is the precision that the parameters were held in. `fine` skips `_ROUGH`."""
        own = self._balanced(data)
        solution, code = self._in_units(data, self._rescaled(data, own), eps, fine)
        if own is None:
            return solution, code

        def confirm(members: np.ndarray) -> None:
            if members.any():
                parts = take(data, members), own[members], take(solution, members)
                better, code[members] = self._confirmed(*parts)
                put(solution, members, better)

        lopsided = (own != 1).any(1)
        confirm(lopsided & (code == Status.SOLVED))
        if (again := lopsided & (code != Status.SOLVED)).any():
            rest, first = take(data, again), code.copy()
            other, code[again] = self._in_units(rest, self._rescaled(rest), eps, fine)
            put(solution, again, other)
            confirm(again & (code == Status.SOLVED) & self._balanced.binds(data, solution.s))
            code = np.where(code == Status.SOLVER_FAILED, first, code)
        return solution, code

    def response(self, data: ConeData, at: ConeSolution) -> Response:
        """That of a solution, found in the units in which it was solved."""
        if (units := self._rescaled(data, self._balanced(data))) is None:
            return self.sensitivity.at(data, at)
        respond = self.sensitivity.at(units.data, _rescaled(at, units))

        def restored(dq: np.ndarray, db: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            dx, relief = respond(dq * units.x / units.objective, db / units.s)
            return dx * units.x, relief * units.z

        return restored
