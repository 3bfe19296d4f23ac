"""Factoring the Hessian H = Z diag(curvature) Zᵀ + diag(ridge).

Cholesky squares the condition number of Z, which float32 cannot afford on correlated columns, near
a boundary or near separation. So when H is ill conditioned, Z is whitened by the factor found so
far and H is formed again in that basis. A basis is lower triangular, like the factor.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul, matvec, vecmat
from jaxopt_models._batching import short_loop, varying_like, when
from jaxopt_models._linalg import cholesky, solve_triangular
from jaxopt_models._regression.units.design import Design

# Up to this size a library call for each batch member costs more than its arithmetic.
_SMALL = 16
_MAX_BASES = 12


class Factor(NamedTuple):
    """H⁻¹ = Rᵀ R, for R = whiten @ basis."""

    whiten: Array
    basis: Array | None = None

    def solve(self, vector: Array) -> Array:
        if self.basis is None:
            return vecmat(matvec(self.whiten, vector), self.whiten)
        return vecmat(Factor(self.whiten).solve(matvec(self.basis, vector)), self.basis)

    def inverse_root(self) -> Array:
        return self.whiten if self.basis is None else matmul(self.whiten, self.basis)


class _Trial(NamedTuple):
    basis: Array
    matrix: Array  # H in it
    whiten: Array
    trusted: Array
    number: Array


@jax.custom_batching.custom_vmap
def _eliminate(matrix: Array) -> Array:
    """`whitener` by Gaussian elimination. A batch lies on the last axes, where it vectorises."""
    size, batch = len(matrix), (1,) * (matrix.ndim - 2)
    i, j = (jnp.arange(size).reshape(shape + batch) for shape in ((size, 1), (1, size)))

    def eliminate(k: Array, work: Array) -> Array:
        # Columns before k hold the inverse so far; the rest hold what is left of the matrix.
        row = lax.dynamic_index_in_dim(work, k, 0, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(work, k, 1, allow_negative_indices=False)
        scale = lax.rsqrt(lax.dynamic_index_in_dim(row, k, 1, allow_negative_indices=False))
        row = jnp.where(j == k, 1, row) * scale
        below = jnp.where(j == k, 0, work) - column * scale * row
        return jnp.where(i > k, below, jnp.where(i == k, jnp.where(j > k, 0, row), work))

    return short_loop(size, eliminate, matrix)


@_eliminate.def_vmap
def _(_size: int, _batched: Any, matrices: Array) -> tuple[Array, bool]:
    return jnp.moveaxis(_eliminate(jnp.moveaxis(matrices, 0, -1)), -1, 0), True


def _diagonal(matrix: Array) -> Array:
    return lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))


def whitener(matrix: Array) -> Array:
    """The inverse W of the Cholesky factor, so that matrix⁻¹ = Wᵀ W; NaN if there is none."""
    factor = cholesky(matrix, symmetrize_input=False)
    return solve_triangular(factor, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


def fast_whitener(matrix: Array) -> Array:
    """The same for code that runs often. It takes longer to compile."""
    return _eliminate(matrix) if len(matrix) <= _SMALL else whitener(matrix)


def most_inflation(precision: Any, size: int) -> float:
    """How large the inverse of a matrix with a unit diagonal may be, to keep about four digits."""
    return 2.5e-4 / float(jnp.finfo(precision).eps) + 4 * size


def try_whitener(matrix: Array, diagonal: Array | None = None) -> tuple[Array, Array]:
    """`whitener`, and whether it is good to about four digits of its own, or another, diagonal."""
    whiten, diagonal = fast_whitener(matrix), _diagonal(matrix) if diagonal is None else diagonal
    inflation, limit = (whiten**2 * diagonal[None]).sum(), most_inflation(matrix.dtype, len(matrix))

    def tighter(_: Array) -> Array:
        return jnp.linalg.norm(matmul(whiten * diagonal[None], whiten.T))

    # Both bound the scaled inverse's largest eigenvalue. With many columns a trace far exceeds it.
    if len(matrix) >= 128:
        inflation = when(inflation >= limit, tighter, inflation, matrix)
    return whiten, inflation < limit


def ridge_in_basis(basis: Array, ridge: Array) -> Array:
    return matmul(basis * ridge[None], basis.T)


def next_basis(basis: Array, matrix: Array, trusted: Array, precision: Any) -> Array:
    """A basis in which `matrix`, formed in `precision`, is nearer the identity; R if `trusted`."""
    limits = jnp.finfo(precision)
    shift = jnp.where(trusted, 0, float(limits.eps) ** 0.5 * matrix + float(limits.tiny) ** 0.8)
    return matmul(whitener(matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * shift), basis)


def column_rounding(design: Design, squares: Array) -> tuple[Array, Array, Array]:
    """From their squares: the columns' norms, rounding errors, and those with X's before its shift.

    Adding the square of the first error to the ridge changes nothing, but keeps H definite. The
    second is for judging rank alone: as a floor, it would hold back steps and derivatives.
    """
    limits = jnp.finfo(squares.dtype)
    norms = jnp.sqrt(squares)
    own = limits.eps * norms + min(float(limits.eps) ** 2, 1e-17)
    return norms, own, own + limits.eps * design.scaling.displacement() * norms[0]


def is_redundant(inverse_root: Array, rounding: Array) -> Array:
    """The columns of which the earlier ones leave nothing but rounding error.

    The matching row of R is a combination of columns that vanishes.
    """
    return ~(matvec(jnp.abs(inverse_root), rounding) < 0.25)


def factorize(
    design: Design, curvature: Array, ridge: Array, basis: Array | None = None
) -> tuple[Array, Array]:
    """R, and which columns are redundant. A `basis` from a similar H saves work."""
    if basis is None:
        gram, basis = design.gram(curvature), jnp.eye(len(ridge), dtype=ridge.dtype)
        squares = _diagonal(gram)
    else:
        gram, squares = design.in_basis(basis).gram(curvature), design.gram_diagonal(curvature)
    _, rounding, as_stored = column_rounding(design, squares)

    def attempt(basis: Array, gram: Array, number: Array) -> _Trial:
        matrix = gram + ridge_in_basis(basis, ridge + rounding**2)
        return _Trial(basis, matrix, *try_whitener(matrix), number)

    def improve(last: _Trial) -> _Trial:
        basis = next_basis(last.basis, last.matrix, jnp.array(False), gram.dtype)
        return attempt(basis, design.in_basis(basis).gram(curvature), last.number + 1)

    last = lax.while_loop(
        lambda last: ~last.trusted & ~jnp.isnan(last.basis).any() & (last.number < _MAX_BASES),
        improve,
        varying_like(attempt(basis, gram, jnp.int32(1)), rounding, ridge),
    )
    inverse_root = matmul(last.whiten, last.basis)
    return inverse_root, is_redundant(inverse_root, as_stored)
