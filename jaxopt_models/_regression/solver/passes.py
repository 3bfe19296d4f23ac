"""Sums over the rows of a large X: estimates from samples, and exact ones from a single pass."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._batching import select, varying_like, when
from jaxopt_models._regression.families import Family
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.units.blocks import (
    Block,
    block_size,
    reduce_blocks,
    stays_in_cache,
    take,
    take_rows,
)
from jaxopt_models._regression.units.design import StandardBlock, TransposedBlock, UnshiftedBlock
from jaxopt_models._regression.units.scaling import (
    Scaling,
)
from jaxopt_models._shards import part_count


def sample_count(data: Data) -> int:
    rows, columns = data.X.shape
    most = part_count(data.X) * block_size(data.X, for_products=True)
    return -(-rows // min(most, max(rows // 16, 200 * (columns + 1))))


def sample(data: Data, number: Array | int) -> Data:
    """One row from each of many even strata. All the samples together hold every row once."""
    parts, count = part_count(data.X), sample_count(data)
    rows = len(data.y) // parts
    stratum = jnp.arange(-(-rows // count), dtype=jnp.uint32)
    # The jitter keeps periodic data from fooling it.
    jitter = (stratum * np.uint32(2654435769) >> 8).astype(jnp.int32)
    index = stratum.astype(jnp.int32) * count + (jitter + number) % count
    inside, index = index < rows, jnp.minimum(index, rows - 1)
    drawn = jax.tree.map(lambda a: take(a, index, parts), data._replace(X=None))
    weights = jnp.where(jnp.tile(inside, parts), drawn.row_weights(), 0)
    return drawn._replace(X=take_rows(data.X, index), weights=weights).weighted_rows()


def row_pulls(family: Family, eta: Array, rows: Data) -> tuple[Array, Array]:
    """The rows' weighted slopes and curvatures."""
    terms = family.slope_and_curvature(eta, rows.y)
    return jax.tree.map(lambda a: jnp.where(rows.weights > 0, rows.weights * a, 0), terms)


def from_samples(
    pulls: Callable[..., Any], data: Data, scaling: Scaling, beta: Array, samples: Array
) -> tuple[Array, Array]:
    """Estimates of the gradient and the Hessian."""
    share = samples.astype(beta.dtype) / sample_count(data) * scaling.mean_weight

    def add(number: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = sample(data, number)
        block = StandardBlock(rows.X, rows.weights > 0, scaling)
        slope, curvature = pulls(block.predictor(beta) + rows.row_offsets(), rows)
        # Rounding to float32 is far finer than the error of sampling.
        return (
            total[0] + block.join(block.sums(slope / share), scaling),
            total[1] + block.gram(curvature / share, jnp.float32),
        )

    zeros = 0 * beta, jnp.zeros((len(beta), len(beta)), jnp.float32)
    return lax.fori_loop(jnp.int32(0), samples, add, varying_like(zeros, data, beta))


def from_all_rows(
    fn: Callable[..., Any],
    data: Data,
    scaling: Scaling,
    beta: Array,
    skip: Array,
    transposed: Array | None,
) -> Any:
    """The sum of `fn(block, η, rows)`, which gives the block's `sums` and a scalar."""
    zero = jnp.zeros((), beta.dtype)
    zeros = (zero, jnp.zeros_like(scaling.scale)), zero

    def term(new: Array, X: Block, rows: Data) -> Any:
        block = StandardBlock(X, None if rows.weights is None else rows.weights > 0, scaling)
        rows = rows._replace(weights=jnp.where(new, rows.row_weights(), 0))
        return fn(block, block.predictor(beta) + rows.row_offsets(), rows)

    def by_blocks(skip: Array) -> Any:
        size, vectors = block_size(data.X, for_products=False), data._replace(X=None)
        return reduce_blocks(term, varying_like(zeros, beta), data.X, vectors, size, skip=skip)

    if not stays_in_cache(data.X):
        return by_blocks(skip)
    rows, whole = data._replace(weights=data.row_weights()), UnshiftedBlock(data.X, scaling)
    whole = whole if transposed is None else TransposedBlock(transposed, scaling)

    def at_once(_: Any) -> Any:
        return fn(whole, whole.predictor(beta) + rows.row_offsets(), rows)

    total = when(~skip & whole.is_accurate(), at_once, zeros, data, beta)
    # A masked row may hold NaN.
    skip |= whole.is_accurate() & jnp.isfinite(total[0][1]).all()
    return select(skip, total, by_blocks(skip))
