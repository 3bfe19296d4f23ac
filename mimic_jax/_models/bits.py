"""Populations as bit sets: one row a variable, and 32 candidates in each word."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._batching import short_loop, varying_like
from mimic_jax._models.threefry import threefry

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
    start = jnp.zeros_like(words, shape=(len(words),) * 2)
    # A loop of one turn is inlined and redone for each use of its result, which suits few words.
    return lax.scan(add, start, words.T, unroll=min(32, max(words.shape[1] // 2, 16)))[0]


def ones(words: Array) -> Array:
    return lax.population_count(words).sum(-1, dtype=jnp.uint32).astype(jnp.float32)


def count_of(mask: Array) -> Array:
    """How many are true, as a float. The sum is of integers, so its order cannot matter."""
    return mask.sum(dtype=jnp.int32).astype(jnp.float32)


def uniform(key: Array, shape: tuple[int, int]) -> Array:
    """Multiples of 2⁻²⁴ in [0, 1), from both words of each block of the generator."""
    counter = jnp.arange(-(-shape[0] * shape[1] // 2), dtype=jnp.uint32)
    words = jnp.concatenate(
        threefry(jax.random.bits(key, (2,), jnp.uint32), jnp.uint32(0), counter)
    )
    return (words[: shape[0] * shape[1]] >> 8).astype(jnp.float32).reshape(shape) / 2**24


def drawable(probability: Array) -> Array:
    """The nearest probability that `bernoulli` draws exactly, other than 0 and 1."""
    return jnp.clip(jnp.round(probability * 2**PRECISION), 1, 2**PRECISION - 1) / 2**PRECISION


def bernoulli(key: Array, probability: Array, words: int) -> Array:
    """(cases, n, words) draws for probabilities (cases, n). The cases share their random numbers.

    Each draw is a comparison of two 16-bit numbers, made for 32 candidates at once from the lowest
    digit up: the highest digit that differs decides.
    """
    limit = (probability * 2**PRECISION).astype(jnp.uint32)[:, :, None]
    seed = jax.random.bits(key, (2,), jnp.uint32)
    counter = jnp.arange(limit.shape[1] * words, dtype=jnp.uint32).reshape(1, -1, words)

    def compare_two_digits(pair: Array, below: Array) -> Array:
        pair = jnp.asarray(pair, jnp.uint32)
        for place, digit in enumerate(threefry(seed, pair, counter)):
            below = jnp.where(limit >> 2 * pair + place & 1, below | digit, below & digit)
        return below

    start = varying_like(jnp.zeros((*probability.shape, words), jnp.uint32), seed, limit)
    below = short_loop(PRECISION // 2, compare_two_digits, start)
    return jnp.where(limit >> PRECISION, ~start, below)  # a probability of 1 has a 17th digit
