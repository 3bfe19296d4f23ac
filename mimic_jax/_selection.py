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


def select(
    merits: Array, present: Array, wanted: Array, by_threshold: bool, room: int
) -> tuple[Array, Array]:
    """Which candidates to keep, and the place of one whose fitness is θ.

    θ is the fitness of rank `wanted`, rounded. Ties with θ are kept in order of place: all if
    `by_threshold`, and otherwise up to that count; but never more than `room`.
    """
    count = jnp.clip(jnp.round(wanted), 1, room).astype(jnp.int32)
    merits = jnp.where(present, merits, 0)
    least = kth_largest(merits, count)
    better, tied = merits > least, (merits == least) & present
    places = (room if by_threshold else count) - better.sum(dtype=jnp.int32)
    kept = better | (tied & (jnp.cumsum(tied, dtype=jnp.int32) <= places))
    return kept, jnp.where(kept, merits, ~jnp.zeros_like(merits)).argmin()
