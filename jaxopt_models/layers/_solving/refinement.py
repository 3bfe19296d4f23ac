"""More interior-point steps, for linear constraints, until every row passes its own check."""

import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._derivative.sensitivity import Response, Sensitivity
from jaxopt_models.layers._members import put, take
from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram
from jaxopt_models.layers._solving.cone_solver import ConeSolution, Units, find_units
from jaxopt_models.layers._solving.residuals import TOLERANCE, Errors, find_errors

_MAX_STEPS = 40


def _step(
    program: ConeProgram, respond: Response, at: ConeSolution, errors: Errors, centering: np.ndarray
) -> tuple[ConeSolution, np.ndarray]:
    """A damped Newton step towards s z = centering · mean(s z), and its length."""
    bounded = program.cones.is_inequality
    s, z = (np.where(bounded, np.maximum(part, 1e-60), 1) for part in (at.s, at.z))
    target = centering * (s * z * bounded).sum(1, keepdims=True) / max(bounded.sum(), 1)
    shift = (target / z - s) * bounded
    dx, relief = respond(errors.dual, errors.primal - shift)
    ds, dz = shift + relief * s / z * bounded, -relief
    closing = np.maximum(-ds / s, -dz / z).max(1, initial=0, where=bounded, keepdims=True)
    length = 1 / np.maximum(closing / 0.999, 1)
    s, z = np.where(bounded, s, 0), np.where(bounded, z, at.z)
    return ConeSolution(at.x + length * dx, z + length * dz, s + length * ds), length


def refine(
    sensitivity: Sensitivity, data: ConeData, at: ConeSolution, units: Units | None = None
) -> tuple[ConeSolution, np.ndarray]:
    """The better solution and its status. `units` are those of the check, if not the usual."""
    program, best, members = sensitivity.program, at, np.arange(len(at.x))
    code, length = np.full(len(members), Status.SOLVER_FAILED), np.ones((len(members), 1))
    units = find_units(program, data, 1) if units is None else units
    for _ in range(_MAX_STEPS):
        errors = find_errors(program, data, at, units)
        done = (errors.worst <= TOLERANCE) & errors.is_complementary
        code[members[done]] = Status.SOLVED
        put(best, members[done], take(at, done))
        going = ~done & np.isfinite(errors.dual).all(1) & (length[:, 0] > 1e-6)
        if not going.any():
            break
        members, data, centering = members[going], take(data, going), 1.001 - length[going]
        at, errors, units = take(at, going), take(errors, going), take(units, going)
        at, length = _step(program, sensitivity.at(data, at), at, errors, centering / 2)
    return best, code
