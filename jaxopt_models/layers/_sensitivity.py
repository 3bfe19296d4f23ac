"""The linearised optimality conditions of a cone program:

    P dx + Aᵀ dz = −dq,    A dx + ds = db,    and each cone's relation between ds and dz.

Moreau can solve these too, but its gradients are wrong near an exponential cone's asymptote, and
where the terms of a problem differ in size by a thousand or more.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from jaxopt_models.layers._cone_program import ConeData, ConeProgram, block_diagonal
from jaxopt_models.layers._cone_solver import ConeSolution

# Redundant constraints and variables that no term fixes make the system singular.
_REGULARIZATION = 1e-13


def _cone_terms(program: ConeProgram, at: ConeSolution) -> tuple[sparse.csr_array, np.ndarray]:
    """The directions of all cones as the rows of one matrix G, and their compliances."""
    members = len(at.x)
    empty = np.zeros((members, 0))
    entries, compliances, columns, lengths = [empty], [empty], [np.zeros(0, int)], [[0]]
    for rows, linearize in program.cones.groups:
        directions, compliance = linearize(at.s[:, rows], at.z[:, rows])
        entries.append(directions.reshape(members, -1))
        compliances.append(compliance.reshape(members, -1))
        columns.append(np.broadcast_to(rows[:, None], directions.shape[1:]).ravel())
        lengths.append([rows.shape[1]] * compliance[0].size)
    offsets = np.cumsum(np.concatenate(lengths))
    G = block_diagonal(np.hstack(entries), np.concatenate(columns), offsets, at.s.shape[1])
    return G, np.hstack(compliances).ravel()


def _solve_balanced(K: sparse.csc_array, signs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """K⁻¹ rhs for a symmetric K, whose diagonal is stored and has these signs or is 0."""
    rows, columns = K.indices, np.repeat(np.arange(len(rhs)), np.diff(K.indptr))
    scale = np.ones_like(rhs)
    for _ in range(5):  # Ruiz's equilibration
        largest = np.maximum.reduceat(np.abs(K.data), K.indptr[:-1])
        factor = np.where(largest > 0, largest, 1) ** -0.5
        K.data *= factor[rows] * factor[columns]
        scale *= factor
    shift = _REGULARIZATION * signs
    K.data[rows == columns] += shift
    options = {"SymmetricMode": True, "Equil": False}
    factors = splu(K, "MMD_AT_PLUS_A", 0.01, relax=1, panel_size=1, options=options)
    rhs = scale * rhs
    solution = factors.solve(rhs)
    return scale * (solution + factors.solve(rhs - K @ solution + shift * solution))


def respond(
    program: ConeProgram, data: ConeData, at: ConeSolution, dq: np.ndarray, db: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The change in (x, −z) for a change in (q, b): the optimal value's Hessian, so symmetric.

    The members are the diagonal blocks of one sparse system.
    """
    G, compliance = _cone_terms(program, at)
    GA, starts = G @ program.A.matrix(data.A), program.unknowns * np.arange(len(dq))[:, None]
    unknowns, diagonal = dq.size, np.arange(dq.size + compliance.size)
    terms = diagonal[unknowns:].repeat(np.diff(GA.indptr))
    entries = np.concatenate([data.P.ravel(), GA.data, GA.data, np.zeros(unknowns), -compliance])
    rows = np.concatenate([(starts + program.P.rows).ravel(), terms, GA.indices, diagonal])
    columns = np.concatenate([(starts + program.P.columns).ravel(), GA.indices, terms, diagonal])
    # The factorisation would refuse all the members for one that has overflowed.
    entries = np.nan_to_num(entries, posinf=1e300, neginf=-1e300)
    K = sparse.csc_array((entries, (rows, columns)), (len(diagonal),) * 2)
    rhs = np.concatenate([-dq.ravel(), G @ db.ravel()])
    step = _solve_balanced(K, np.where(diagonal < unknowns, 1, -1), rhs)
    dz = np.bincount(G.indices, G.data * step[unknowns:].repeat(np.diff(G.indptr)), db.size)
    return step[:unknowns].reshape(dq.shape), -dz.reshape(db.shape)
