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
from jaxopt_models.layers._sensitivity import respond

# The step may move a variable by this share of itself, plus these of the largest one and of 1.
_OWN, _LARGEST, _ABSOLUTE = 5e-3, 1e-4, 1e-6


def polish(program: ConeProgram, data: ConeData, at: ConeSolution) -> tuple[np.ndarray, np.ndarray]:
    """The better x, and its status."""
    A = program.A.matrix(data.A)

    def slack(x: np.ndarray) -> np.ndarray:
        return data.b - (A @ x.ravel()).reshape(data.b.shape)

    gradient = data.q + (program.P.matrix(data.P) @ at.x.ravel()).reshape(data.q.shape)
    x = at.x + respond(program, data, at, gradient, slack(at.x) - at.s)[0]

    # Along an asymptote a step lowers the exponents by about 1, however large the variables are.
    sliding = np.zeros((len(x), 1), bool)
    for rows, kind in program.cones:
        if kind is _cones.exponential:
            fall = (at.s - slack(x))[:, rows[:, 0]] / at.s[:, rows[:, 1]]
            sliding = (fall > 0.3).any(1, keepdims=True)
    before, after = (np.abs(program.primal_recovery @ point.T).T for point in (at.x, x))
    allowed = _OWN * before * ~sliding + _LARGEST * before.max(1, keepdims=True) + _ABSOLUTE
    cases = (abs(after - before) <= allowed).all(1), (after - before > allowed).any(1)
    return x, np.select(cases, [Status.SOLVED, Status.UNBOUNDED], Status.SOLVER_FAILED)
