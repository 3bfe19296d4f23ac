"""Products with the standard columns Z, which has a row for each coefficient."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul, matvec, vecmat
from jaxopt_models._batching import any_member, varying_like, when
from jaxopt_models._regression.units.blocks import (
    Block,
    block_size,
    is_large,
    map_blocks,
    reduce_blocks,
    take_columns,
)
from jaxopt_models._regression.units.scaling import Scaling


def _gram(columns: Array, weights: Array, dtype: Any) -> Array:
    weighted = (columns * jnp.sqrt(weights)[None]).astype(dtype)
    return matmul(weighted, weighted.T)


class StandardBlock:
    """Z for a block of X. Only the shift is applied to its entries, since only that is lossy."""

    def __init__(self, block: Block, live: Array | None, scaling: Scaling) -> None:
        values = block.values - block.of_columns(scaling.center)
        if live is not None:
            values = jnp.where(block.of_rows(live), values, 0)
        self.block, self.live, self.scaling = block._replace(values=values), live, scaling

    def predictor(self, beta: Array) -> Array:
        """beta @ Z, for a vector or a matrix."""
        first, scale = int(self.scaling.intercept), self.scaling.scale
        coef = beta[..., first:] / jnp.broadcast_to(scale, beta[..., first:].shape)
        eta = self.block.after(coef, over_rows=False) + (beta[..., :1] if first else 0)
        return (
            eta if self.live is None else jnp.where(jnp.broadcast_to(self.live, eta.shape), eta, 0)
        )

    def columns(self) -> Array:
        values = self.block.values.T if self.block.row_axis == 0 else self.block.values
        ones = jnp.ones(values.shape[1], bool) if self.live is None else self.live
        ones = ones.astype(values.dtype)[None][: int(self.scaling.intercept)]
        return jnp.concatenate([ones, values / self.scaling.scale[:, None]])

    def sums(self, slopes: Array) -> tuple[Array, Array]:
        """Z @ slopes in two parts, for `join`. Slopes must be 0 on masked rows."""
        return slopes.sum(), self.block.after(slopes, over_rows=True)

    @staticmethod
    def join(sums: tuple[Array, Array], scaling: Scaling) -> Array:
        return jnp.append(sums[0], sums[1] / scaling.scale)[1 - scaling.intercept :]

    def gram_diagonal(self, weights: Array) -> Array:
        squares = (self.block.values * self.block.of_columns(1 / self.scaling.scale)) ** 2
        sums = self.block._replace(values=squares).after(weights, over_rows=True)
        return jnp.append(weights.sum(), sums)[1 - self.scaling.intercept :]

    def gram(self, weights: Array, dtype: Any) -> Array:
        block, root = self.block, jnp.sqrt(weights)
        values = block.values * block.of_columns(1 / self.scaling.scale) * block.of_rows(root)
        block, root = block._replace(values=values.astype(dtype)), root.astype(dtype)
        axes = block.row_axis, block.row_axis
        inner = jnp.tensordot(block.values, block.values, axes, precision="highest")
        if not self.scaling.intercept:
            return inner
        edge = block.after(root, over_rows=True)
        top = jnp.append(matmul(root, root), edge)
        return jnp.concatenate([top[None], jnp.concatenate([edge[:, None], inner], 1)])


def _vecmat_in_runs(vector: Array, matrix: Array) -> Array:
    """`vecmat` by partial sums. JAX 0.12 forms its own, faster; 0.10 adds the rows one by one."""
    if jax.__version_info__ >= (0, 12):
        return vecmat(vector, matrix)
    runs = len(vector) // 128
    whole, columns = 128 * runs, matrix.shape[1]
    parts = jax.vmap(vecmat)(
        vector[:whole].reshape(runs, 128), matrix[:whole].reshape(runs, 128, columns)
    )
    return lax.optimization_barrier(parts).sum(0) + vecmat(vector[whole:], matrix[whole:])


class UnshiftedBlock(StandardBlock):
    """`predictor` and `sums` for all of X, without a copy. It masks no row."""

    def __init__(self, X: Array, scaling: Scaling) -> None:
        self.block, self.live, self.scaling = Block(X, 0), None, scaling

    def is_accurate(self) -> Array:
        """Whether shifting the products, and not the entries, loses no digit that matters."""
        eps = float(jnp.finfo(self.scaling.scale.dtype).eps)
        return (self.scaling.displacement() <= max(1, 1e-13 / eps)).all()

    def _times(self, coef: Array) -> Array:
        return matmul(self.block.values, coef)

    def _after(self, slopes: Array) -> Array:
        # A product adds the rows one by one, which float32 cannot afford if they are sorted.
        times = _vecmat_in_runs if slopes.dtype == jnp.float32 else matmul
        return times(slopes, self.block.values)

    def predictor(self, beta: Array) -> Array:
        first = int(self.scaling.intercept)
        coef = beta[first:] / self.scaling.scale
        return self._times(coef) + (beta[:first].sum() - matmul(self.scaling.center, coef))

    def sums(self, slopes: Array) -> tuple[Array, Array]:
        return slopes.sum(), self._after(slopes) - slopes.sum() * self.scaling.center


class TransposedBlock(UnshiftedBlock):
    """The same from Xᵀ, where a sparse β reads only its own columns."""

    def __init__(self, transposed: Array, scaling: Scaling) -> None:
        self.block, self.live, self.scaling = Block(transposed, 1), None, scaling

    def _times(self, coef: Array) -> Array:
        columns, count = self.block.values, jnp.count_nonzero(coef)
        (places,), is_dense = jnp.nonzero(coef, size=len(coef)), 3 * count > len(coef)

        def add_column(k: Array, total: Array) -> Array:
            return total + coef[places[k]] * columns[places[k]]

        total = when(is_dense, lambda _: matmul(coef, columns), jnp.zeros_like(columns[0]), coef)
        return lax.fori_loop(0 * count, jnp.where(is_dense, 0, count), add_column, total)

    def _after(self, slopes: Array) -> Array:
        return matmul(self.block.values, slopes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class KeptDesign:
    """A Z that is small enough to keep. Masked rows are 0 in it."""

    Z: Array
    live: Array
    scaling: Scaling

    def in_basis(self, basis: Array) -> "KeptDesign":
        """The design basis @ Z."""
        return dataclasses.replace(self, Z=matmul(basis, self.Z))

    def subset(self, index: Array) -> "KeptDesign":
        """The design for these places in β, which begin with any intercept's."""
        return KeptDesign(self.Z[index], self.live, self.scaling.subset(index))

    def sum_rows(self, fn: Callable[[Array, Array], Array], vector: Array, like: Array) -> Array:
        """`fn(Z, vector)`: a sum over the rows, shaped `like` this, to which a 0 adds nothing."""
        return fn(self.Z, vector)

    def map_rows(self, fn: Callable[[Array], Array], argument: Array) -> Array:
        """`fn(Z)`, which must give one value a row, and close over `argument` alone."""
        return fn(self.Z)

    def predictor(self, beta: Array) -> Array:
        return matmul(beta, self.Z)

    def gradient(self, slopes: Array) -> Array:
        return matmul(self.Z, slopes)

    def gram(self, weights: Array, dtype: Any = None) -> Array:
        """Z diag(weights) Zᵀ, multiplied out in `dtype`. No weight may be negative."""
        return _gram(self.Z, weights, dtype or weights.dtype)

    def gram_diagonal(self, weights: Array) -> Array:
        return matvec(self.Z * self.Z, weights)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BlockDesign:
    """The same for a large X, from which Z is made a block at a time."""

    X: Any
    live: Array
    scaling: Scaling
    basis: Array | None = None  # for `sum_rows`, `map_rows` and `gram`

    def in_basis(self, basis: Array) -> "BlockDesign":
        return dataclasses.replace(self, basis=basis)

    def subset(self, index: Array) -> KeptDesign:
        scaling = self.scaling.subset(index)
        X = take_columns(self.X, self.scaling.columns_at(index))
        return KeptDesign(scaling.columns(X, self.live), self.live, scaling)

    def _columns(self, block: StandardBlock) -> Array:
        return block.columns() if self.basis is None else block.predictor(self.basis)

    def _sum(self, fn: Callable[..., Any], vector: Array, zeros: Any, for_products: bool) -> Any:
        def term(new: Array, block: Block, parts: Any) -> Any:
            live = parts[0] & new
            return fn(StandardBlock(block, live, self.scaling), jnp.where(live, parts[1], 0))

        size = block_size(self.X, for_products=for_products)
        return reduce_blocks(term, varying_like(zeros, self), self.X, (self.live, vector), size)

    def _map(self, fn: Callable[[StandardBlock], Array], argument: Array) -> Array:
        def values(block: Block, live: Array) -> Array:
            return fn(StandardBlock(block, live, self.scaling))

        zero = varying_like(jnp.zeros((), argument.dtype), argument, self)
        size = block_size(self.X, for_products=argument.ndim > 1)
        return map_blocks(values, zero, self.X, self.live, size)

    def sum_rows(self, fn: Callable[[Array, Array], Array], vector: Array, like: Array) -> Array:
        zeros = jnp.zeros_like(like)
        return self._sum(lambda block, v: fn(self._columns(block), v), vector, zeros, like.ndim > 1)

    def map_rows(self, fn: Callable[[Array], Array], argument: Array) -> Array:
        return self._map(lambda block: fn(self._columns(block)), argument)

    def predictor(self, beta: Array) -> Array:
        return self._map(lambda block: block.predictor(beta), beta)

    def gradient(self, slopes: Array) -> Array:
        zeros = jnp.zeros((), slopes.dtype), jnp.zeros_like(self.scaling.scale)
        return StandardBlock.join(self._sum(StandardBlock.sums, slopes, zeros, False), self.scaling)

    def gram_diagonal(self, weights: Array) -> Array:
        zeros = jnp.zeros(self.scaling.size, weights.dtype)
        return self._sum(StandardBlock.gram_diagonal, weights, zeros, False)

    def gram(self, weights: Array, dtype: Any = None) -> Array:
        dtype, size = dtype or weights.dtype, self.scaling.size
        zeros = jnp.zeros((size, size), dtype)

        def plain() -> Array:
            return self._sum(lambda block, w: block.gram(w, dtype), weights, zeros, True)

        def in_basis() -> Array:
            return self.sum_rows(lambda Z, w: _gram(Z, w, dtype), weights, zeros)

        if self.basis is None:
            return plain()
        changed = (self.basis != jnp.eye(size, dtype=weights.dtype)).any()
        return lax.cond(any_member(changed), in_basis, plain)


Design = KeptDesign | BlockDesign


def design_of(X: Any, live: Array, scaling: Scaling) -> Design:
    if is_large(X):
        return BlockDesign(X, live, scaling)
    return KeptDesign(scaling.columns(X, live), live, scaling)
