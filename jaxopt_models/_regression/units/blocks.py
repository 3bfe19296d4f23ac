"""Reading a large X a block of rows at a time, so that it is never copied whole."""

import dataclasses
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import as_strided

from jaxopt_models._arrays import ALIGNMENT, matmul
from jaxopt_models._batching import piece_size, varying_like
from jaxopt_models._shards import in_parts, joined, over_parts, part_count


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Borrowed:
    """A NumPy matrix that XLA reads in place. Its entries begin at `buffer[skip]`."""

    buffer: Any
    skip: Any
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    by_column: bool = dataclasses.field(metadata={"static": True})

    def runs(self, starts: Array, length: int) -> Array:
        return jax.vmap(lambda s: lax.dynamic_slice_in_dim(self.buffer, s, length))(
            self.skip + starts.astype(jnp.int32)
        )


def is_large(X: Any) -> bool:
    """Whether blocks and a sampled Hessian pay. They do so sooner when there are many columns."""
    rows, columns = X.shape
    return rows * columns >= (2**16 if columns >= 24 else 2**19)


def stays_in_cache(X: Any) -> bool:
    """Whether a second product with all of X is cheaper than copying it out block by block."""
    return not isinstance(X, Borrowed) and X.size * X.dtype.itemsize <= 32 * piece_size(1)


def transposed_copy(X: Any) -> Array | None:
    """Xᵀ, if it pays a long sequence of fits. An accelerator gains nothing by skipping columns."""
    if not (jax.default_backend() == "cpu" and stays_in_cache(X) and part_count(X) == 1):
        return None
    return lax.optimization_barrier(lax.stop_gradient(X).T)


def borrow(X: Any) -> Any:
    """X, in a form that `jit` does not copy. On a CPU that copy takes longer than the fit.

    XLA shares only memory that starts on a 64-byte boundary, which NumPy's seldom does. So the
    buffer has a margin at each end. It lies on X's own pages, and its contents are never used.
    """
    if not (isinstance(X, np.ndarray) and X.size < 2**31 - ALIGNMENT):
        return X
    by_column = X.flags.f_contiguous and not X.flags.c_contiguous
    entries, margin = X.ravel("F" if by_column else "C"), ALIGNMENT // X.itemsize
    if -(entries.ctypes.data + X.nbytes) % mmap.PAGESIZE < ALIGNMENT:
        entries = np.pad(entries, (0, margin))
    skip = entries.ctypes.data % ALIGNMENT // X.itemsize
    before = as_strided(entries, (skip + 1,), (-X.itemsize,))[-1:]
    buffer = as_strided(before, (X.size + margin,), (X.itemsize,), writeable=False)
    return Borrowed(buffer, np.array(skip, np.int32), X.shape, by_column)


class Block(NamedTuple):
    """Some rows of X, in the order that they have in memory: transposing costs more than using."""

    values: Array
    row_axis: int

    def of_rows(self, vector: Array) -> Array:
        return jnp.expand_dims(vector, 1 - self.row_axis)

    def of_columns(self, vector: Array) -> Array:
        return jnp.expand_dims(vector, self.row_axis)

    def after(self, left: Array, *, over_rows: bool) -> Array:
        """left @ X if `over_rows`, and otherwise left @ Xᵀ."""
        axis = self.row_axis if over_rows else 1 - self.row_axis
        if left.ndim > 1:
            return jnp.tensordot(left, self.values, (1, axis), precision="highest")
        return matmul(left, self.values) if axis == 0 else matmul(self.values, left)


def take(array: Array, index: Array, parts: int) -> Array:
    """The rows with this index within each part."""
    return array[index] if parts == 1 else joined(in_parts(array, parts)[:, index])


def take_rows(X: Any, index: Array) -> Block:
    if not isinstance(X, Borrowed):
        return Block(take(X, index, part_count(X)), 0)
    rows, columns = X.shape
    if not X.by_column:
        return Block(X.runs(index * columns, columns), 0)
    starts = rows * jnp.arange(columns, dtype=index.dtype)[:, None] + index[None]
    return Block(X.runs(starts.ravel(), 1).reshape(starts.shape), 1)


def take_columns(X: Any, index: Array) -> Array:
    """`index` must ascend."""
    rows, columns = X.shape
    if len(index) == columns:
        values, row_axis = _slice_rows(X, jnp.int32(0), rows)
        return jnp.moveaxis(values, row_axis, 0)
    if not isinstance(X, Borrowed):
        return X[:, index]
    if X.by_column:
        return X.runs(index * rows, rows).T
    starts = columns * jnp.arange(rows, dtype=index.dtype)[:, None] + index[None]
    return X.runs(starts.ravel(), 1).reshape(starts.shape)


def _slice(array: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


def _slice_rows(X: Any, start: Array, size: int) -> Block:
    if not isinstance(X, Borrowed):
        return Block(_slice(X, start, size), 0)
    rows, columns = X.shape
    if X.by_column:
        return Block(X.runs(start + rows * jnp.arange(columns, dtype=start.dtype), size), 1)
    return Block(_slice(X.buffer, X.skip + start * columns, size * columns).reshape(size, -1), 0)


def block_size(X: Any, *, for_products: bool) -> int:
    """Rows of a part that stay in cache; matrix products need more of them to use every core."""
    rows, columns = X.shape[0] // part_count(X), X.shape[1]
    size = piece_size(8 * columns) if for_products else piece_size(64 * columns)
    count = -(-rows // max(size // 64 * 64, 4 * columns if for_products else 64))
    # Even blocks leave the last one little to repeat of the one before.
    return min(-(-rows // (16 * count)) * 16, rows)


def _fold(
    fn: Callable[..., Any], start: Any, X: Any, vectors: Any, size: int, skip: Array | None = None
) -> Any:
    """Fold `fn(value, first row, new, block of X, blocks of vectors)` over the rows.

    The last block overlaps the one before it, and `new` marks the rows not seen before.
    """
    rows = X.shape[0]

    def add_block(index: Array, value: Any) -> Any:
        first = jnp.minimum(index * size, rows - size)
        new = first + jnp.arange(size, dtype=jnp.int32) >= index * size
        parts = jax.tree.map(lambda a: _slice(a, first, size), vectors)
        return fn(value, first, new, _slice_rows(X, first, size), parts)

    count: Any = np.int32(-(-rows // size))
    count = count if skip is None else jnp.where(skip, 0, count)
    return lax.fori_loop(np.int32(0), count, add_block, varying_like(start, X, vectors, skip))


def reduce_blocks(
    fn: Callable[..., Any],
    start: Any,
    X: Any,
    vectors: Any,
    size: int,
    *,
    skip: Array | None = None,
    operation: Any = jnp.add,
) -> Any:
    """The sum, or the maximum, of `fn(new, block of X, blocks of vectors)` over the blocks.

    Blocks can overlap, and `new` marks the rows not seen before. Devices meet only at the end.
    """

    def add(total: Any, _: Array, *block: Any) -> Any:
        return jax.tree.map(operation, total, fn(*block))

    return over_parts(
        lambda X, vectors: _fold(add, start, X, vectors, size, skip),
        lambda totals: jax.tree.map(operation.reduce, totals),
        X,
        vectors,
    )


def map_blocks(fn: Callable[..., Array], zero: Array, X: Any, vectors: Any, size: int) -> Array:
    """One value like `zero` for each row, from `fn(block of X, blocks of vectors)`."""

    def write(out: Array, first: Array, _: Array, *block: Any) -> Array:
        return lax.dynamic_update_slice_in_dim(out, fn(*block), first, 0)

    def fill(X: Any, vectors: Any) -> Array:
        return _fold(write, jnp.broadcast_to(zero, X.shape[:1]), X, vectors, size)

    return over_parts(fill, joined, X, vectors)
