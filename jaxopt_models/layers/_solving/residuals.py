"""How far a point is from meeting the optimality conditions, row by row.

The solver measures its errors against the whole problem. Beside one entry of 1e9, as for a masked
logit, it passes answers that are wrong in their first digit. Here each condition is measured
against its own terms, so a solution that passes is exact for data that differ only in late digits.
"""

from typing import NamedTuple

import numpy as np

from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram
from jaxopt_models.layers._solving.cone_solver import ConeSolution, Units

TOLERANCE = 1e-8


class Errors(NamedTuple):
    primal: np.ndarray  # b − A x − s
    dual: np.ndarray  # P x + q + Aᵀ z
    worst: np.ndarray  # of those two, as a share of its own terms
    is_complementary: np.ndarray  # each row is tight or idle, as linear ones must be


def find_errors(program: ConeProgram, data: ConeData, at: ConeSolution, units: Units) -> Errors:
    A, P = program.A, program.P
    products, pulls = data.A * at.x[:, A.columns], data.A * at.z[:, A.rows]
    bends = data.P * at.x[:, P.columns]
    primal = data.b - A.sum_rows(products) - at.s
    dual = data.q + P.sum_rows(bends) + A.sum_columns(pulls)
    row_sizes = np.abs(data.b) + A.sum_rows(np.abs(products) + np.abs(data.A) * units.x)
    row_sizes = np.where(row_sizes > 0, row_sizes, units.x)
    forces = np.abs(data.q) + P.sum_rows(np.abs(bends)) + A.sum_columns(np.abs(pulls)) + units.z
    is_tight = at.s <= TOLERANCE * row_sizes
    is_idle = A.sum_rows(np.abs(pulls) / forces[:, A.columns]) <= TOLERANCE
    worst = np.abs(np.hstack([primal / row_sizes, dual / forces])).max(1)
    return Errors(primal, dual, worst, np.all(is_tight | is_idle, axis=1))
