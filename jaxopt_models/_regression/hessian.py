"""Forming and factoring the Hessian."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import piece_size, short_loop

# Up to this size a library call for each batch member costs more than its arithmetic.
_SMALL = 16


def hessian(design: Array, curvature: Array, penalty: Array) -> Array:
    def gram(columns: Array, weights: Array) -> Array:
        return matmul(columns * weights[None], columns.T)

    def add_block(index: Array, total: Array) -> Array:
        block = (lax.dynamic_slice_in_dim(a, index * rows, rows, -1) for a in (design, curvature))
        return total + gram(*block)

    # A piece at a time, so that the weighted copy of a tall design stays small.
    rows = max(piece_size(len(design) * design.dtype.itemsize), 4 * len(design))
    blocks = len(curvature) // rows
    total = gram(design[:, blocks * rows :], curvature[blocks * rows :]) + penalty
    return lax.fori_loop(0, blocks, add_block, total) if blocks else total


def penalty_in_basis(basis: Array, penalty: Array) -> Array:
    return matmul(basis * penalty[None], basis.T)


def whitener(matrix: Array, shift: float) -> Array:
    """The inverse W of the Cholesky factor, so that matrix⁻¹ = Wᵀ W.

    The diagonal is first raised by the fraction `shift`.
    """
    size = len(matrix)
    identity = jnp.eye(size, dtype=matrix.dtype)
    matrix = matrix + identity * (shift * matrix + jnp.finfo(matrix.dtype).tiny ** 0.9)
    if size > _SMALL:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        return solve_triangular(factor, identity, lower=True)
    index = jnp.arange(size)

    def eliminate(k: Array, work: Array) -> Array:
        # Columns before k hold the inverse so far; the rest hold what is left of the matrix.
        row = lax.dynamic_index_in_dim(work, k, 0, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(work, k, 1, allow_negative_indices=False)
        ratio = column / lax.dynamic_index_in_dim(row, k, 1, allow_negative_indices=False)
        return jnp.where(
            index[:, None] > k, jnp.where(index[None] == k, -ratio, work - ratio * row), work
        )

    work = short_loop(size - 1, eliminate, matrix)
    return (jnp.tril(work, -1) + identity) * lax.rsqrt(jnp.diag(work))[:, None]
