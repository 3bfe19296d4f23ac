"""Ordering fitness values exactly, and keeping the best of them."""

import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._batching import short_loop


def merit(fitness: Array, minimize: bool) -> Array:
    """Unsigned integers that rise as fitness gets better; NaN is 0, below even an infinity.

    Unlike negating or converting to float, this keeps the order of every value of every dtype.
    """
    unsigned = jnp.dtype(f"uint{8 * fitness.dtype.itemsize}")
    sign = unsigned.type(1 << 8 * unsigned.itemsize - 1)
    bits = lax.bitcast_convert_type(fitness, unsigned)
    if jnp.issubdtype(fitness.dtype, jnp.floating):
        bits = jnp.where(fitness < 0, ~bits, bits | sign)
    elif jnp.issubdtype(fitness.dtype, jnp.signedinteger):
        bits ^= sign
    return jnp.where(jnp.isnan(fitness), 0, ~bits if minimize else bits)


def kth_largest(merits: Array, k: Array) -> Array:
    """Found bit by bit: a sort is several times slower, and `top_k` needs a static k."""

    def decide_bit(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        found, bit = carry
        enough = (merits >= found | bit).sum(dtype=jnp.int32) >= k
        return jnp.where(enough, found | bit, found), bit >> 1

    width = 8 * merits.dtype.itemsize
    start = jnp.zeros_like(merits[0]), jnp.array(1 << width - 1, merits.dtype)
    return short_loop(width, decide_bit, start)[0]


def select(fitness: Array, keep_fraction: Array, minimize: bool) -> tuple[Array, Array]:
    """Which candidates are at least as good as θ, and θ. NaN is never kept.

    θ is the k-th best fitness, where k is `keep_fraction` of the population, rounded.
    """
    merits = merit(fitness, minimize)
    k = jnp.maximum(jnp.round(keep_fraction * len(fitness)), 1).astype(jnp.int32)
    kept = (merits >= kth_largest(merits, k)) & ~jnp.isnan(fitness)
    return kept, fitness[jnp.where(kept, merits, ~jnp.zeros_like(merits)).argmin()]
