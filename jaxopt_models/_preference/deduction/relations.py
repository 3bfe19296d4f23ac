"""Relations between baskets, held as (m, m) tables in which [i, j] leads from i to j."""

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import short_loop
from jaxopt_models._preference.indexing import line


def dominance(points: Array) -> Array:
    return (points[:, :, None] >= points[:, None]).all(0)


def packed(flags: Array) -> Array:
    """The last axis as bits, 32 to a word."""
    words = -(-flags.shape[-1] // 32)
    padding = [(0, 0)] * (flags.ndim - 1) + [(0, 32 * words - flags.shape[-1])]
    bits = jnp.pad(flags, padding).reshape(*flags.shape[:-1], words, 32).astype(jnp.uint32)
    places = lax.broadcasted_iota(jnp.uint32, bits.shape, bits.ndim - 1)
    return (bits << places).sum(-1, dtype=jnp.uint32)


def count_into(relation: Array, chosen: Array) -> Array:
    """For each basket, how many of the chosen ones a `packed` relation leads it to."""
    return lax.population_count(relation & packed(chosen)[None]).astype(jnp.int32).sum(1, jnp.int32)


def closure(relation: Array) -> Array:
    """The transitive closure, by Warshall's method on rows packed into bits."""

    def pass_through(k: Array, bits: Array) -> Array:
        leads_to_k = (line(bits, k >> 3, 1) >> (k & 7).astype(jnp.uint8)) & 1
        return bits | (leads_to_k * line(bits, k, 0))

    bits = short_loop(len(relation), pass_through, jnp.packbits(relation, 1, "little"))
    return jnp.unpackbits(bits, 1, len(relation), "little").astype(bool)


def distances(lengths: Array) -> Array:
    """The length of the shortest path between any two baskets, by Floyd's method."""

    def pass_through(k: Array, known: Array) -> Array:
        return jnp.minimum(known, line(known, k, 1) + line(known, k, 0))

    return short_loop(len(lengths), pass_through, lengths)
