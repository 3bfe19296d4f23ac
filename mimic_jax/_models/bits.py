"""Populations as bit sets: one row a variable, and 32 candidates in each word."""

import jax
import jax.numpy as jnp
from jax import Array, lax

WORD = 32

# Probabilities are multiples of 2⁻¹⁶, so a draw takes 16 random bits rather than 32.
PRECISION = 16


def word_count(count: int) -> int:
    return -(-count // WORD)


def pack(bits: Array) -> Array:
    """(n, count) zeros and ones as (n, words), padded with zeros."""
    n, count = bits.shape
    padded = jnp.pad(bits.astype(jnp.uint32), ((0, 0), (0, -count % WORD))).reshape(n, -1, WORD)
    return (padded << jnp.arange(WORD, dtype=jnp.uint32)[None, None]).sum(-1, dtype=jnp.uint32)


def unpack(words: Array, count: int) -> Array:
    bits = words[:, :, None] >> jnp.arange(WORD, dtype=jnp.uint32)[None, None] & 1
    return bits.reshape(len(words), -1)[:, :count].astype(jnp.int32)


def pair_counts(words: Array) -> Array:
    """(n, n): in how many candidates both variables are 1."""

    def add(counts: Array, word: Array) -> tuple[Array, None]:
        return counts + lax.population_count(word[:, None] & word[None]), None

    # A sum over an (n, n, words) array would hold all of it in memory on a CPU.
    return lax.scan(add, jnp.zeros_like(words, shape=(len(words),) * 2), words.T, unroll=32)[0]


def drawable(probability: Array) -> Array:
    """The nearest probability that `bernoulli` draws exactly, other than 0 and 1."""
    return jnp.clip(jnp.round(probability * 2**PRECISION), 1, 2**PRECISION - 1) / 2**PRECISION


def bernoulli(key: Array, probability: Array, words: int) -> Array:
    """(cases, n, words) draws for probabilities (cases, n). The cases share their random numbers.

    Each draw is a comparison of two 16-bit numbers, made for 32 candidates at once from the lowest
    digit up: the highest digit that differs decides.
    """
    limit = (probability * 2**PRECISION).astype(jnp.uint32)[:, :, None]
    # On a CPU, Philox is several times faster than Threefry, and `split` keeps two words of each
    # block where `bits` keeps one.
    key = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="philox4x32")
    pairs = jax.random.key_data(jax.random.split(key, (PRECISION // 2, 1, limit.shape[1], words)))
    below = jnp.uint32(0)
    for place in range(PRECISION):
        digit = pairs[place // 2, ..., place % 2]
        below = jnp.where(limit >> place & 1, below | digit, below & digit)
    return below
