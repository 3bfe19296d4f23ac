"""Random counts, as floats. JAX's own samplers lose their accuracy on large ones in float32."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._batching import varying_like


def _expanded(key: Array, mean: Array, variance: Array, skew: Array | float) -> Array:
    """The Cornish-Fisher expansion, whose error in any probability is below 1 / variance."""
    z = jax.random.normal(key, mean.shape, mean.dtype)
    return jnp.round(mean + jnp.sqrt(variance) * z + skew * (z**2 - 1) / 6)


@jax.jit
def poisson(key: Array, mean: Array) -> Array:
    key = varying_like(key, mean)
    keys, large = jax.random.split(key), mean > 1e4
    exact = jax.random.poisson(keys[0], jnp.where((mean >= 0) & ~large, mean, 0))
    return jnp.where(large, _expanded(keys[1], mean, mean, 1), exact.astype(mean.dtype))


@jax.jit
def binomial(key: Array, trials: Array, chance: Array) -> Array:
    keys, many, rarer = jax.random.split(key, 3), trials > 1e5, jnp.minimum(chance, 1 - chance)
    exact = jax.random.binomial(keys[0], jnp.where(many, 0, trials), rarer, dtype=trials.dtype)
    # Among this many trials, a count that is not large is so rare that it is Poisson.
    mean = trials * rarer
    large = _expanded(keys[1], mean, mean * (1 - rarer), 1 - 2 * rarer)
    count = jnp.where(many, jnp.where(mean > 100, large, poisson(keys[2], mean)), exact)
    return jnp.where(chance > 0.5, trials - count, count)


def deal(key: Array, copies: Array, chance: Array) -> Array:
    """About binomial, and exactly so for a few copies. Unlike JAX's, it works under `shard_map`."""
    few = jnp.arange(8, dtype=copies.dtype)[:, None] < copies[None]
    exact = (few & (jax.random.uniform(key, few.shape, copies.dtype) < chance)).sum(0, copies.dtype)
    mean = copies * chance
    many = jnp.clip(_expanded(key, mean, mean * (1 - chance), 1 - 2 * chance), 0, copies)
    return jnp.where(copies <= len(few), exact, jnp.where(chance % 1 == 0, mean, many))
