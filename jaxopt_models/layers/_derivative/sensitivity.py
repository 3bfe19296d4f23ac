"""The linearised optimality conditions of a cone program:

    P dx + Aᵀ dz = −dq,    A dx + ds = db,    and each cone's relation between ds and dz.

Moreau can solve these too, but its gradients are wrong near an exponential cone's asymptote, and
where the terms of a problem differ in size by a thousand or more.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from jaxopt_models.layers._cones.derivatives import dot
from jaxopt_models.layers._derivative.sparse_solver import SparseSolver
from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram, block_diagonal
from jaxopt_models.layers._solving.cone_solver import ConeSolution

# From a change in (q, b) to the change in (x, −z): the optimal value's Hessian, so symmetric.
Response = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

# A term this compliant, beside its direction, comes from a multiplier of 0 and is left out.
_ABSENT = 1e40


class Sensitivity:
    """A member's unknowns are dx, then the cones' own unknowns, then one y for each term."""

    def __init__(self, program: ConeProgram) -> None:
        self.program, groups = program, program.cones.groups
        columns, lengths, self._width = [np.zeros(0, int)], [np.zeros(1, int)], program.rows
        for rows, linearize, _ in groups:
            count, size = rows.shape
            terms = linearize(np.ones(rows.shape), np.ones(rows.shape))
            owned = any(size in part.places for part in terms)
            rows = np.c_[rows, self._width + np.arange(count)]
            self._width += count * owned
            columns += [rows[:, part.places].ravel() for part in terms]
            lengths += [np.full(part.compliance.size, part.places.shape[1]) for part in terms]
        # G has a row for each term, and acts on ds followed by the cones' own unknowns.
        self._columns, self._offsets = np.concatenate(columns), np.concatenate(lengths).cumsum()
        self._own, terms_count = self._width - program.rows, len(self._offsets) - 1
        self._primal = program.unknowns + self._own
        self._A_columns = np.append(program.A.columns, program.unknowns + np.arange(self._own))
        self._A_offsets = np.append(
            program.A.offsets, len(program.A.columns) + 1 + np.arange(self._own)
        )
        sizes = program.P.columns, program.A.columns, self._columns, self._offsets[1:]
        _, entries, left, right = self._assemble(*(np.ones((1, len(a))) for a in sizes))
        signs = np.repeat([1, -1], [self._primal, terms_count])
        self._solver = SparseSolver(left, right, signs)
        self.entries = len(entries)

    def _assemble(
        self, P: np.ndarray, A: np.ndarray, directions: np.ndarray, compliance: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray, np.ndarray, np.ndarray]:
        """G, and the entries, rows and columns of [[P, (GA)ᵀ], [GA, −compliance]]."""
        (members, terms), primal, pattern = compliance.shape, self._primal, self.program.P
        G = block_diagonal(directions, self._columns, self._offsets, self._width)
        A = np.hstack([A, np.ones((members, self._own))])
        GA = G @ block_diagonal(A, self._A_columns, self._A_offsets, primal)
        nodes = np.arange(members * (primal + terms)).reshape(members, -1)
        left = nodes[:, primal:].ravel().repeat(np.diff(GA.indptr))
        right = nodes[:, :primal].ravel()[GA.indices]
        diagonal = np.hstack([np.zeros((members, primal)), -compliance])
        return (
            G,
            np.concatenate([P.ravel(), GA.data, GA.data, diagonal.ravel()]),
            np.concatenate([nodes[:, pattern.rows].ravel(), left, right, nodes.ravel()]),
            np.concatenate([nodes[:, pattern.columns].ravel(), right, left, nodes.ravel()]),
        )

    def at(self, data: ConeData, point: ConeSolution, damping: np.ndarray | float = 0) -> Response:
        """The members are the diagonal blocks of one sparse system, which is factorised here.

        `damping`, a column, softens each member's constraints.
        """
        program, members = self.program, len(point.x)
        directions, compliances = [np.zeros((members, 0))], [np.zeros((members, 0))]
        for rows, linearize, _ in program.cones.groups:
            for part in linearize(point.s[:, rows], point.z[:, rows]):
                squares = dot(part.directions, part.directions)[..., 0]
                present = part.compliance < _ABSENT * squares
                to_unit = np.where(present, squares**-0.5, 0)[..., None]
                compliance = np.where(present, part.compliance / squares, 1)
                directions.append((part.directions * to_unit).reshape(members, -1))
                compliances.append(compliance.reshape(members, -1))
        terms = np.hstack(directions), np.hstack(compliances)
        G, entries, left, right = self._assemble(data.P, data.A, *terms)
        units = np.ones((members, self._primal + len(self._offsets) - 1))
        units[:, : program.unknowns] = np.fmax(np.abs(point.x), 1)
        solve = self._solver.factorize(
            entries, left, right, units, damping + np.zeros((members, 1))
        )
        own = np.zeros((members, self._own))

        def respond(dq: np.ndarray, db: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            moved = (G @ np.hstack([db, own]).ravel()).reshape(members, -1)
            step = solve(np.hstack([-dq, own, moved]))
            dz = (G.T @ step[:, self._primal :].ravel()).reshape(members, -1)
            return step[:, : program.unknowns], -dz[:, : program.rows]

        return respond
