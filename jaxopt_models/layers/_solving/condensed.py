"""A least-squares problem without its residuals, which the solver would take one by one.

CVXPY writes ‖A x − b‖² as tᵀt with t = A x − b. Putting t back leaves a small dense problem. That
squares its condition number, so the answer is checked on the problem as it was written.
"""

from types import SimpleNamespace

import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._cones.layout import ConeLayout
from jaxopt_models.layers._program.cone_program import ConeData, ConeShape, Pattern
from jaxopt_models.layers._solving.cone_solver import ConeSolution, ConeSolver, Effort, find_units

# Of Mᵀ D M with a unit diagonal. Below it, squaring costs digits that the check cannot see.
_LEAST_EIGENVALUE = 1e-4


def _definitions(shape: ConeShape) -> np.ndarray:
    """The entries of A that each define an unknown, which only the objective then uses."""
    A, P = shape.A, shape.P
    alone = np.bincount(A.columns, minlength=shape.unknowns) == 1
    alone[P.columns[P.rows != P.columns]] = False
    squared = np.isin(A.columns, P.columns)
    entries = np.flatnonzero(alone[A.columns] & squared & shape.cones.is_equality[A.rows])
    return entries[np.unique(A.rows[entries], return_index=True)[1]]


def _others(size: int, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices that are not taken, and the place of each among them."""
    left = ~np.isin(np.arange(size), taken)
    return np.flatnonzero(left), left.cumsum() - 1


def _is_well_conditioned(gram: np.ndarray) -> np.ndarray:
    """In the unknowns that it involves. NaN comes of a pivot that is a parameter, and 0."""
    norms, identity = np.sqrt(gram.diagonal(0, 1, 2)), np.eye(gram.shape[1])
    scale = norms[:, None] * norms[..., None]
    cosines = np.nan_to_num(np.where(scale == 0, identity, gram / scale), posinf=0, neginf=0)
    return np.linalg.eigvalsh(cosines)[:, 0] > _LEAST_EIGENVALUE


class Condensed:
    """With t = c − M x, the objective ½ tᵀ D t + gᵀt adds Mᵀ D M to P, and −Mᵀ(D c + g) to q."""

    @staticmethod
    def pays(shape: ConeShape) -> bool:
        pivots = _definitions(shape)
        kept = shape.unknowns - len(pivots)
        entries = np.isin(shape.A.rows, shape.A.rows[pivots]).sum() - len(pivots)
        is_dense = len(pivots) >= kept > 0 and 4 * entries >= max(len(pivots) * kept, 1600)
        return bool(is_dense and not shape.cones.is_curved)

    def __init__(self, shape: ConeShape) -> None:
        A, P, self._pivots = shape.A, shape.P, _definitions(shape)
        self._t, self._defining = A.columns[self._pivots], A.rows[self._pivots]
        self._x, column = _others(shape.unknowns, self._t)
        self._rows, row = _others(shape.rows, self._defining)
        size, in_definition = len(self._x), np.isin(A.rows, self._defining)

        self._M = np.flatnonzero(in_definition & np.isin(A.columns, self._x))
        defined = np.searchsorted(self._defining, A.rows[self._M])
        self._M_places = defined * size + column[A.columns[self._M]]
        self._D, self._P = P.offsets[self._t], np.flatnonzero(np.isin(P.rows, self._x))
        self._P_places = column[P.rows[self._P]] * size + column[P.columns[self._P]]
        self._A = np.flatnonzero(~in_definition)

        offsets = np.searchsorted(row[A.rows[self._A]], np.arange(len(self._rows) + 1))
        zero = int(shape.cones.is_equality[self._rows].sum())
        counts = {"zero": zero, "nonneg": len(self._rows) - zero, "exp": 0}
        self._shape = ConeShape(
            Pattern(size * np.arange(size + 1), np.tile(np.arange(size), size), size),
            Pattern(offsets, column[A.columns[self._A]], size),
            ConeLayout(SimpleNamespace(**counts, soc=[], psd=[], p3d=[], pnd=[]), []),
        )
        self._solver = ConeSolver(self._shape)

    def solve(self, data: ConeData, effort: Effort) -> tuple[ConeSolution, np.ndarray]:
        members, pivots = len(data.q), data.A[:, self._pivots]
        M = np.zeros((members, len(self._t) * len(self._x)))
        M[:, self._M_places] = data.A[:, self._M]
        M = M.reshape(members, len(self._t), -1) / pivots[..., None]
        c, D, g = data.b[:, self._defining] / pivots, data.P[:, self._D], data.q[:, self._t]
        P = M.transpose(0, 2, 1) @ (D[..., None] * M)
        P = (P + P.transpose(0, 2, 1)) / 2
        P, fit = P.reshape(members, -1), _is_well_conditioned(P)
        P[:, self._P_places] += data.P[:, self._P]
        q = data.q[:, self._x] - ((D * c + g)[:, None] @ M)[:, 0]
        small = ConeData(
            P, data.A[:, self._A], np.where(fit[:, None], q, np.nan), data.b[:, self._rows]
        )
        small, usable = small.made_finite()
        found, code = self._solver.solve(small, find_units(self._shape, small, 1), effort)

        x, z, s = np.zeros_like(data.q), np.zeros_like(data.b), np.zeros_like(data.b)
        x[:, self._x], z[:, self._rows], s[:, self._rows] = found
        x[:, self._t] = t = c - (M @ found.x[..., None])[..., 0]
        z[:, self._defining] = -(D * t + g) / pivots
        return ConeSolution(x, z, s), np.where(usable, code, Status.SOLVER_FAILED)
