"""A CVXPY problem as a cone program whose data are affine in the parameters θ:

    minimise ½ xᵀ P x + qᵀ x   subject to   A x + s = b,  s in a cone K.

cvxpylayers does the reduction. This file reads its internals, which is why its version
is bounded: its own layer changes JAX's settings and drops the solver's status.
Everything here is NumPy, with one batch member a row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.utilities import scopes
from cvxpylayers.utils.parse_args import parse_args
from scipy import sparse

from jaxopt_models.layers._cones.layout import ConeLayout


class ConeData(NamedTuple):
    """P and A hold the entries of their `Pattern`."""

    P: np.ndarray
    A: np.ndarray
    q: np.ndarray
    b: np.ndarray

    def made_finite(self) -> tuple["ConeData", np.ndarray]:
        """With 0 for the members that are not finite, which can panic the solver; and which are."""
        finite = np.isfinite(np.hstack(self)).all(1)
        if finite.all():
            return self, finite
        return ConeData(*(np.where(finite[:, None], part, 0) for part in self)), finite


def block_diagonal(
    entries: np.ndarray, columns: np.ndarray, offsets: np.ndarray, width: int
) -> sparse.csr_array:
    """One block for each row of `entries`, all with the same compressed-row pattern."""
    members = np.arange(len(entries))[:, None]
    ends = offsets[None, 1:] + members * len(columns)
    return sparse.csr_array(
        (entries.ravel(), (columns[None] + members * width).ravel(), np.append(0, ends)),
        (ends.size, len(entries) * width),
    )


class Pattern:
    """Where a sparse matrix has entries, in compressed rows."""

    def __init__(self, offsets: np.ndarray, columns: np.ndarray, width: int) -> None:
        self.offsets, self.columns, self.width = offsets, columns, width
        self.rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        self._by_row = _selection(self.rows, len(offsets) - 1).T.tocsr()
        self._by_column = _selection(columns, width).T.tocsr()

    def sum_rows(self, entries: np.ndarray) -> np.ndarray:
        return (self._by_row @ entries.T).T

    def sum_columns(self, entries: np.ndarray) -> np.ndarray:
        return (self._by_column @ entries.T).T

    def times(self, entries: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return self.sum_rows(entries * vector[:, self.columns])

    def transpose_times(self, entries: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return self.sum_columns(entries * vector[:, self.rows])

    def largest_in_rows(self, entries: np.ndarray) -> np.ndarray:
        padded = np.hstack([np.abs(entries), np.zeros((len(entries), 1))])
        return np.maximum.reduceat(padded, self.offsets, 1)[:, :-1] * (np.diff(self.offsets) > 0)

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        return block_diagonal(entries, self.columns, self.offsets, self.width)

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left[:, self.rows] * right[:, self.columns]


class Maxima:
    """For each of `count` groups, the largest of the values at its `places`, or 0."""

    def __init__(self, places: np.ndarray, groups: np.ndarray, count: int) -> None:
        order = np.argsort(groups, kind="stable")
        self._places, self._count = places[order], count
        self._present, self._starts = np.unique(groups[order], return_index=True)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        largest = np.zeros((len(values), self._count))
        if self._places.size:
            sizes = np.abs(values[:, self._places])
            largest[:, self._present] = np.maximum.reduceat(sizes, self._starts, 1)
        return largest


def _selection(indices: np.ndarray, size: int, scale: Any = 1.0) -> sparse.csr_array:
    """The matrix that takes `scale * vector[indices]`."""
    count = len(indices)
    return sparse.csr_array((np.ones(count) * scale, (np.arange(count), indices)), (count, size))


def _symmetric_places(size: int, triangle: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    places = np.zeros((size, size), int)
    places[triangle] = places[triangle[::-1]] = np.arange(len(triangle[0]))
    return places


def _stacking(context: Any) -> sparse.csr_array:
    """From (θ, 1), with each parameter flat in C order, to CVXPY's order."""
    parameters = context.parameters
    starts = np.cumsum([0, *(parameter.size for parameter in parameters)])
    size, blocks = starts[-1] + 1, []
    for i in np.argsort(context.user_order_to_col_order):
        places = starts[i] + np.arange(parameters[i].size).reshape(parameters[i].shape)
        if (triangle := context.param_triu_indices[i]) is None:
            blocks.append(_selection(places.ravel("F"), size))
        else:  # the mean of both halves, so that gradients are symmetric
            halves = [_selection(half[triangle], size, 0.5) for half in (places, places.T)]
            blocks.append(halves[0] + halves[1])
    return sparse.vstack([*blocks, _selection(starts[-1:], size)], format="csr")


def _recovery(variable: Any, unknowns: int, size: int) -> sparse.csr_array:
    """From x, followed by the multipliers, to one variable, flat in C order."""
    if variable.source == "primal":
        stored = np.arange(size)[variable.primal]
    else:
        stored = unknowns + np.array(variable.dual_indices or np.arange(size)[variable.dual])
    if variable.unpack_fn == "reshape":
        return _selection(stored.reshape(variable.shape, order="F").ravel(), size)
    side, is_dual = variable.shape[0], variable.unpack_fn == "svec_dual"
    places = _symmetric_places(side, np.tril_indices(side) if is_dual else np.triu_indices(side))
    scale = np.where(np.eye(side), 1, 0.5**0.5).ravel() if is_dual else 1
    return _selection(stored[places.ravel()], size, scale)


def _variables(problem: cp.Problem, unknowns: int, geometric: bool) -> tuple[np.ndarray, ...]:
    """Where each variable starts in x, and whether CVXPY added it."""
    if geometric:
        return np.zeros(1, int), np.zeros(1, bool)
    with scopes.quad_form_dpp_scope():
        data, chain, _ = problem.get_problem_data("MOREAU")  # which CVXPY has cached
    renamed, starts = chain.compose_var_id_map(), data[cp.settings.PARAM_PROB].var_id_to_col
    own = {starts.get(renamed.get(v.id, [v.id])[0]) for v in problem.variables()}
    ordered = np.unique([start for start in starts.values() if start < unknowns])
    return ordered, ~np.isin(ordered, [start for start in own if start is not None])


class ConeShape:
    """What all the members of a batch share."""

    def __init__(self, P: Pattern, A: Pattern, cones: ConeLayout) -> None:
        self.P, self.A, self.cones = P, A, cones
        self.unknowns, self.rows = A.width, len(cones.order)


class ConeProgram(ConeShape):
    """The maps from θ to the data, and from a solution (x, z) to the variables' values."""

    def __init__(
        self, problem: cp.Problem, parameters: Sequence[cp.Parameter], variables: Sequence[Any]
    ) -> None:
        geometric = not problem.is_dcp()
        context: Any = parse_args(problem, [*variables], [*parameters], "MOREAU", gp=geometric)
        layout = context.solver_ctx
        cones = ConeLayout(layout.dims, layout.dir_cones)
        order, unknowns = cones.order, layout.P_shape[0]
        P = Pattern(layout.P_row_offsets, layout.P_col_indices, unknowns)
        direct = np.array([i for cone in layout.dir_cones for i in cone.indices], int)
        columns = np.append(layout.A_col_indices, direct)
        lengths = np.append(np.diff(layout.A_row_offsets), np.ones_like(direct))
        entries = np.argsort(np.argsort(order).repeat(lengths), kind="stable")
        A = Pattern(np.append(0, lengths[order].cumsum()), columns[entries], unknowns)
        super().__init__(P, A, cones)

        starts, self.is_added = _variables(problem, unknowns, geometric)
        self.variable_of = np.searchsorted(starts, np.arange(unknowns), "right") - 1

        # A geometric program is convex in the logarithms of these.
        self.log_parameters = context.gp_log_mask or (False,) * len(parameters)
        self.log_variables = [geometric and v.source == "primal" for v in context.var_recover]

        stacking, quadratic = _stacking(context), context.reduced_P.reduced_mat
        width = stacking.shape[1]
        A_and_b = sparse.csr_array(context.reduced_A.reduced_mat @ stacking)
        ones = _selection(np.full(len(direct), width - 1), width)
        maps = (
            sparse.csr_array((0, width)) if quadratic is None else quadratic @ stacking,
            -sparse.vstack([A_and_b[: layout.nnz_A], ones], format="csr")[entries],
            sparse.csr_array(context.q @ stacking)[:-1],
            _selection(np.argsort(order)[layout.b_idx], self.rows).T @ A_and_b[layout.nnz_A :],
        )
        self._ends = np.cumsum([matrix.shape[0] for matrix in maps])
        affine = sparse.vstack(maps, format="csr")
        self._linear, self._constant = affine[:, :-1], affine[:, [-1]].toarray().T
        self._transposed = self._linear.T
        self.data_size = affine.shape[0]
        # How strongly each entry of θ acts on each of q.
        self.costs = abs(maps[2])[:, :-1]

        size = self.unknowns + self.rows
        scale = np.pad(layout.primal_scale, (0, size - self.unknowns), constant_values=1)
        blocks = [_recovery(variable, self.unknowns, size) for variable in context.var_recover]
        places = np.append(np.arange(self.unknowns), self.unknowns + np.argsort(order))
        self.recovery = sparse.vstack(blocks, format="csr") @ _selection(places, size, scale)
        self.primal_recovery = self.recovery[:, : self.unknowns]

    def _split(self, flat: np.ndarray) -> ConeData:
        return ConeData(*np.split(flat, self._ends[:-1], axis=1))

    def data(self, theta: np.ndarray) -> ConeData:
        return self._split((self._linear @ theta.T).T + self._constant)

    def push(self, d_theta: np.ndarray) -> ConeData:
        return self._split((self._linear @ d_theta.T).T)

    def pull(self, gradient: ConeData) -> np.ndarray:
        return (self._transposed @ np.hstack(gradient).T).T
