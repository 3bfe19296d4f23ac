"""Batches of sparse symmetric systems that are badly scaled, and may be singular."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

# Redundant constraints and variables that no term fixes make the system singular.
_REGULARIZATION = 1e-13

# A dense row that is taken as a pivot fills the factors, so it must be this much the better one.
_RELUCTANCE = 1e4


def _lu(matrix: sparse.csc_array, order: str) -> Any:
    options = {"SymmetricMode": True, "Equil": False}
    return splu(matrix, order, 0.01, relax=1, panel_size=1, options=options)


def _inverse(matrix: sparse.csc_array, blocks: int) -> Callable[[np.ndarray], np.ndarray]:
    """A block that is singular even so gives NaN, and leaves the others alone."""
    try:
        return _lu(matrix, "NATURAL").solve
    except RuntimeError:
        if blocks == 1:
            return lambda rhs: rhs * np.nan
    cut = blocks // 2 * (matrix.shape[0] // blocks)
    first = _inverse(matrix[:cut, :cut], blocks // 2)
    second = _inverse(matrix[cut:, cut:], blocks - blocks // 2)
    return lambda rhs: np.append(first(rhs[:cut]), second(rhs[cut:]))


class SparseSolver:
    """It finds the order of elimination once, from all the places that may have entries.

    Those include the diagonal, whose entries have these `signs` or are 0.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, signs: np.ndarray) -> None:
        size = len(signs)
        # Minimum degree takes quadratic time on dense rows, and would put them last anyway.
        dense = np.bincount(rows) > 10 * np.sqrt(size)
        kept = ~(dense[rows] | dense[columns])
        graph = sparse.csc_array((np.ones(kept.sum()), (rows[kept], columns[kept])), (size, size))
        graph = graph + 4 * size * sparse.eye_array(size, format="csc")
        self._order = np.lexsort((_lu(graph, "MMD_AT_PLUS_A").perm_c, dense))
        self._places = np.argsort(self._order).astype(np.int32)
        self._is_positive = signs[self._order] > 0
        self._weights = np.where(dense, 1 / _RELUCTANCE, 1)[self._order]

    def factorize(
        self,
        entries: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        units: np.ndarray,
        damping: np.ndarray,
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The solver of a matrix with one block for each member. It takes one member a row.

        `units` are sizes for the unknowns, in the same form, which decide what counts as singular.
        `damping` is a larger shift for each member's negative diagonal, to shorten steps there.
        """
        members = len(units)
        starts = len(self._places) * np.arange(members, dtype=np.int32)[:, None]
        places = (starts + self._places).ravel()
        # The factorisation would refuse all the members for one that has overflowed.
        entries = np.fmin(np.fmax(entries, -1e300), 1e300)
        K = sparse.csc_array((entries, (places[rows], places[columns])), (len(places),) * 2)
        rows, columns = K.indices.astype(int), np.arange(len(places)).repeat(np.diff(K.indptr))
        scale, sizes = units[:, self._order].ravel(), np.abs(K.data)
        for _ in range(5):  # Ruiz's equilibration
            largest = np.zeros_like(scale)
            np.maximum.at(largest, rows, sizes * scale[columns])
            scale = np.sqrt(scale / np.where(largest > 0, largest, 1))
        weights = np.tile(self._weights, members)
        shift = np.where(self._is_positive, _REGULARIZATION, -np.fmax(damping, _REGULARIZATION))
        shift = shift.ravel() * weights
        K.data *= (scale * weights)[rows] * scale[columns]
        K.data[rows == columns] += shift
        inverse = _inverse(K, members)

        def solve(rhs: np.ndarray) -> np.ndarray:
            rhs = scale * weights * rhs[:, self._order].ravel()
            solution = inverse(rhs)
            solution += inverse(rhs - K @ solution + shift * solution)
            return (scale * solution)[places].reshape(members, -1)

        return solve
