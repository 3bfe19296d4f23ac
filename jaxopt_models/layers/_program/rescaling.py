"""Units for the objective, and for the unknowns that CVXPY adds: t = A x − b, or t ≥ ‖A x − b‖.

The solver and the checks have one unit for all unknowns. If A and b are tiny, so is t, and any
feasible x would pass for optimal. If they are huge, the derivative loses its constraints.
"""

from typing import NamedTuple

import numpy as np

from jaxopt_models.layers._cones import derivatives
from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram, Maxima

_HARMLESS_BITS = 8  # a size this near to 1 keeps the unit 1


class Rescaling(NamedTuple):
    """The rescaled `data`, and the units of x, s and z in it. All are powers of 2."""

    data: ConeData
    x: np.ndarray
    s: np.ndarray
    z: np.ndarray
    objective: np.ndarray


def _unit(size: np.ndarray) -> np.ndarray:
    """The nearest powers of 2; or all 1, for a member that has no need of them."""
    exponent = np.round(np.log2(size))
    exponent[~(abs(exponent) < 500)] = 0
    return np.exp2(exponent * (abs(exponent) > _HARMLESS_BITS).any(1, keepdims=True))


class Rescaler:
    """Each added variable gets one unit, unless it is in a cone with a logarithm or a power."""

    def __init__(self, program: ConeProgram) -> None:
        self._program, A, count = program, program.A, len(program.is_added)
        self._variable = program.variable_of
        self._cone, scalable = np.arange(program.rows), program.cones.is_linear.copy()
        for rows, kind, _ in program.cones.groups:
            self._cone[rows] = rows[:, :1]
            scalable[rows] |= kind is derivatives.second_order
        variables, cones = self._variable[A.columns], self._cone[A.rows]
        is_added = program.is_added[variables] & ~np.isin(variables, variables[~scalable[A.rows]])
        self._added, self._cones_of_added = np.flatnonzero(is_added), cones[is_added]
        others = np.flatnonzero(~is_added & np.isin(cones, self._cones_of_added))
        self._slopes = Maxima(others, cones[others], program.rows)
        self._levels = Maxima(np.arange(program.rows), self._cone, program.rows)
        self._by_variable = Maxima(np.arange(len(self._added)), variables[is_added], count)
        self._by_cone = Maxima(A.columns[is_added], self._cones_of_added, program.rows)
        self._curvatures = Maxima(np.arange(len(program.P.rows)), program.P.rows, A.width)
        self._terms = Maxima(np.arange(A.width), self._variable, count)

    def _costs(self, data: ConeData, x: np.ndarray | float) -> np.ndarray:
        return np.maximum(self._curvatures(data.P) * x, np.abs(data.q)) * x

    def _unknowns(self, data: ConeData) -> np.ndarray:
        slopes = self._slopes(data.A)
        # A large b beside a usual A means a large x, which the program's own unit allows for.
        sizes = np.maximum(slopes, np.minimum(self._levels(data.b), 1) * (slopes > 0))
        ratios = sizes[:, self._cones_of_added] / data.A[:, self._added]
        x = _unit(self._by_variable(ratios))[:, self._variable]
        if (x == 1).all():
            return x
        # A term that sank beside the others would be lost: the ridge on huge data, say. That is a
        # lesser evil only if the whole objective is far smaller than it looks.
        before, after = (self._terms(self._costs(data, unit)) for unit in (1.0, x))
        fall = before.max(1, keepdims=True) / after.max(1, keepdims=True)
        sinks = before > after * fall * np.maximum(2**_HARMLESS_BITS, np.sqrt(fall))
        return np.where(sinks.any(1, keepdims=True), 1, x)

    def __call__(self, data: ConeData, own: np.ndarray | None = None) -> Rescaling | None:
        """None if every unit is near 1. `own` are any units for the user's unknowns."""
        A, P = self._program.A, self._program.P
        if own is not None:
            data = ConeData(
                data.P * P.outer(own, own), data.A * own[:, A.columns], data.q * own, data.b
            )
        x = self._unknowns(data)
        # The cost nearest to 1 is the unit: a large one may never be paid, nor a small one matter.
        costs = self._costs(data, x)
        least = costs.min(1, initial=np.inf, where=costs > 0, keepdims=True)
        objective = _unit(np.minimum(np.maximum(least, 1), costs.max(1, keepdims=True)))
        if own is None and (x == 1).all() and (objective == 1).all():
            return None
        s = _unit(self._by_cone(x))[:, self._cone]
        scaled = ConeData(
            P=data.P * P.outer(x, x) / objective,
            A=data.A * A.outer(1 / s, x),
            q=data.q * x / objective,
            b=data.b / s,
        )
        return Rescaling(scaled, x if own is None else x * own, s, objective / s, objective)
