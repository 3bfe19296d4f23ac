"""The least values that meet a table of margins, with the flattest plane at each basket."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._preference.convergence import if_proven
from jaxopt_models._preference.scheduling import solve_each
from jaxopt_models._preference.valuation.policy_iteration import Solution, least_values
from jaxopt_models._preference.valuation.subgradients import Plane, flattest_plane
from jaxopt_models._status import Status, first_failure


class Surface(NamedTuple):
    """A utility in the solvers' units, without derivatives."""

    solution: Solution
    planes: Plane
    code: Array


def with_floor(points: Array) -> Array:
    """The target is only a floor here: no mixture may use it."""
    return jnp.pad(points, ((0, 0), (0, 1)))


def least_surface(points: Array, margins: Array, code: Array) -> Surface:
    count = points.shape[1]
    active = jnp.pad(jnp.full(count, code == Status.SOLVED), (0, 1))
    solution = least_values(with_floor(points), margins, active, None)
    code = first_failure(code, solution.code)

    def plane_at(basket: Array) -> tuple[Plane, Array]:
        values, slope = solution.values.above(basket)[:-1], solution.slopes[basket]
        return flattest_plane(points, points[:, basket], values, slope, code != Status.SOLVED)

    planes, proven = solve_each(plane_at, jnp.arange(count), points)
    return Surface(solution, planes, if_proven(code, proven))
