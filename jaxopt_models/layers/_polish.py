"""One Newton step after the cone solver, which doubles the digits and checks the answer.

On curved cones the solver's x is only as good as the root of its gap. Its residuals are relative
to x, so it also accepts points on the way to infinity, as for a logistic loss on separated data.
From such a point the step keeps going.
"""

import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers import _cones
from jaxopt_models.layers._cone_program import ConeData, ConeProgram
from jaxopt_models.layers._cone_solver import ConeSolution
from jaxopt_models.layers._refinement import find_errors
from jaxopt_models.layers._sensitivity import respond

# The step may move a variable by this share of itself, plus these of the largest one and of 1.
_OWN, _LARGEST, _ABSOLUTE = 5e-3, 1e-4, 1e-6
_MAX_VIOLATION = 1e-4


def polish(
    program: ConeProgram, data: ConeData, at: ConeSolution
) -> tuple[ConeSolution, np.ndarray]:
    """The solution with a better x, and its status."""
    errors = find_errors(program, data, at)
    dx, _ = respond(program, data, at, data.q + program.P.times(data.P, at.x), errors.primal)
    x, ds = at.x + dx, errors.primal - program.A.times(data.A, dx)

    # Along an asymptote a step lowers the exponents by about 1, however large the variables are.
    sliding = np.zeros((len(x), 1), bool)
    for rows, kind in program.cones.groups:
        if kind is _cones.exponential:
            sliding = (ds[:, rows[:, 0]] < -0.3 * at.s[:, rows[:, 1]]).any(1, keepdims=True)
    before, after = (np.abs(program.primal_recovery @ point.T).T for point in (at.x, x))
    largest = before.max(1, keepdims=True)
    allowed = _OWN * before * ~sliding + _LARGEST * largest + _ABSOLUTE
    slides = sliding & (after - before > _LARGEST * (before + np.minimum(largest, 1)) + _ABSOLUTE)
    grows = (slides | (after - before > allowed)).any(1)
    stays = (errors.violation <= _MAX_VIOLATION) & (np.abs(after - before) <= allowed).all(1)
    code = np.select([grows, stays], [Status.UNBOUNDED, Status.SOLVED], Status.SOLVER_FAILED)
    return at._replace(x=x), code
