"""Checking a solution row by row and, for linear constraints, improving it until it passes.

The solver measures its errors against the whole problem. Beside one entry of 1e9, as for a masked
logit, it passes answers that are wrong in their first digit. Here each condition is measured
against its own terms, so a solution that passes is exact for data that differ only in late digits.
"""

from typing import NamedTuple

import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._cone_program import ConeData, ConeProgram
from jaxopt_models.layers._cone_solver import ConeSolution, find_units
from jaxopt_models.layers._members import put, take
from jaxopt_models.layers._sensitivity import respond

_TOLERANCE, _MAX_STEPS = 1e-8, 40


class Errors(NamedTuple):
    primal: np.ndarray  # b − A x − s
    dual: np.ndarray  # P x + q + Aᵀ z
    violation: np.ndarray  # the worst of `primal`, as a share of its row's terms
    is_optimal: np.ndarray


def find_errors(program: ConeProgram, data: ConeData, at: ConeSolution) -> Errors:
    A, P = program.A, program.P
    x_unit, z_unit, _ = find_units(program, data, 1)
    products, pulls = data.A * at.x[:, A.columns], data.A * at.z[:, A.rows]
    bends = data.P * at.x[:, P.columns]
    primal = data.b - A.sum_rows(products) - at.s
    dual = data.q + P.sum_rows(bends) + A.sum_columns(pulls)
    row_sizes = np.abs(data.b) + A.sum_rows(np.abs(products) + np.abs(data.A) * x_unit)
    row_sizes = np.where(row_sizes > 0, row_sizes, x_unit)
    forces = np.abs(data.q) + P.sum_rows(np.abs(bends)) + A.sum_columns(np.abs(pulls)) + z_unit
    is_tight = at.s <= _TOLERANCE * row_sizes
    is_idle = A.sum_rows(np.abs(pulls) / forces[:, A.columns]) <= _TOLERANCE
    is_optimal = (is_tight | is_idle).all(1) & (np.abs(dual) <= _TOLERANCE * forces).all(1)
    violation = (np.abs(primal) / row_sizes).max(1, initial=0)
    return Errors(primal, dual, violation, is_optimal)


def _step(
    program: ConeProgram, data: ConeData, at: ConeSolution, errors: Errors, centering: np.ndarray
) -> tuple[ConeSolution, np.ndarray]:
    """A damped Newton step towards s z = centering · mean(s z), and its length."""
    bounded = program.cones.is_inequality
    s, z = (np.where(bounded, np.maximum(part, 1e-60), 1) for part in (at.s, at.z))
    target = centering * (s * z * bounded).sum(1, keepdims=True) / max(bounded.sum(), 1)
    shift = (target / z - s) * bounded
    dx, relief = respond(program, data, at, errors.dual, errors.primal - shift)
    ds, dz = shift + relief * s / z * bounded, -relief
    closing = np.maximum(-ds / s, -dz / z).max(1, initial=0, where=bounded, keepdims=True)
    length = 1 / np.maximum(closing / 0.999, 1)
    s, z = np.where(bounded, s, 0), np.where(bounded, z, at.z)
    return ConeSolution(at.x + length * dx, z + length * dz, s + length * ds), length


def refine(
    program: ConeProgram, data: ConeData, at: ConeSolution
) -> tuple[ConeSolution, np.ndarray]:
    """More interior-point steps for the members that need them."""
    best, members = at, np.arange(len(at.x))
    code, length = np.full(len(members), Status.SOLVER_FAILED), np.ones((len(members), 1))
    for _ in range(_MAX_STEPS):
        errors = find_errors(program, data, at)
        done = (errors.violation <= _TOLERANCE) & errors.is_optimal
        code[members[done]] = Status.SOLVED
        put(best, members[done], take(at, done))
        going = ~done & np.isfinite(errors.dual).all(1) & (length[:, 0] > 1e-6)
        if not going.any():
            break
        members, data, centering = members[going], take(data, going), 1.001 - length[going]
        at, length = _step(program, data, take(at, going), take(errors, going), centering / 2)
    return best, code
