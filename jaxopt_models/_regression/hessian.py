"""Forming and factoring the Hessian."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxopt_models._arrays import matmul

# Up to this size a library call for each batch member costs more than its arithmetic.
_SMALL = 16


def hessian(design: Array, curvature: Array, penalty: Array) -> Array:
    return matmul(design * curvature[None], design.T) + penalty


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
        return jnp.where(index[:, None] > k, jnp.where(index[None] == k, -ratio, work - ratio * row), work)

    work = lax.fori_loop(0, size - 1, eliminate, matrix)
    return (jnp.tril(work, -1) + identity) * lax.rsqrt(jnp.diag(work))[:, None]
