"""Random counts, as floats. JAX's own samplers lose their accuracy on large ones in float32."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import any_member, varying_like, vmaps_in_pieces, when


def _expanded(key: Array, mean: Array, variance: Array, skew: Array | float) -> Array:
    """The Cornish-Fisher expansion, whose error in any probability is below 1 / variance."""
    z = jax.random.normal(key, mean.shape, mean.dtype)
    return jnp.round(mean + jnp.sqrt(variance) * z + skew * (z**2 - 1) / 6)


def _by_inversion(key: Array, mean: Array) -> Array:
    """Poisson counts from one uniform number each, in about as many steps as the largest."""
    negligible = jnp.finfo(mean.dtype).eps / 16  # rounding can leave the chances short of 1

    def unfinished(k: Array, chance: Array, left: Array) -> Array:
        return (left >= 0) & ((k < mean) | (chance > negligible))

    def count_on(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, chance, left, count = state
        for _ in range(4):
            count += unfinished(k, chance, left).astype(count.dtype)
            k += 1
            chance *= mean / k
            left -= chance
        return k, chance, left, count

    none = jnp.exp(-mean)
    left = jax.random.uniform(key, mean.shape, mean.dtype) - none
    start = varying_like((jnp.zeros((), mean.dtype), none, left, jnp.zeros_like(mean)))
    *_, count = lax.while_loop(lambda s: any_member(unfinished(*s[:3]).any()), count_on, start)
    return count


def _poisson(key: Array, mean: Array) -> Array:
    keys, small, large = jax.random.split(key, 3), ~(mean > 30), mean > 1e4

    def with_the_others(counts: Array) -> Array:
        exact = jax.random.poisson(keys[1], jnp.where(small | large, 0, mean)).astype(mean.dtype)
        return jnp.where(small, counts, jnp.where(large, _expanded(keys[2], mean, mean, 1), exact))

    counts = _by_inversion(keys[0], jnp.where(small & (mean > 0), mean, 0))
    return when(~small.all(), with_the_others, counts)


def poisson(key: Array, mean: Array) -> Array:
    draw = vmaps_in_pieces(_poisson, 8 * max(mean.nbytes, 1))
    return draw(*varying_like((key, lax.stop_gradient(mean))))


def _few_successes(key: Array, trials: Array, chance: Array) -> Array:
    """How many geometric waits for a success fit into the trials."""

    def wait(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, count, left = state
        key, own = jax.random.split(key)
        failures = jax.random.exponential(own, left.shape, left.dtype) / -jnp.log1p(-chance)
        left -= jnp.floor(failures) + 1
        return key, jnp.where(left >= 0, count + 1, count), left

    start = key, jnp.zeros_like(trials), jnp.where(chance > 0, trials, 0)
    return lax.while_loop(lambda s: (s[2] > 0).any(), wait, varying_like(start, chance))[1]


def _log_factorial_ratio(a: Array, b: Array) -> Array:
    """log(a! / b!) − (a − b) log(b + 1), by Stirling's series, in which no large terms cancel."""

    def remainder(x: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / 1260 / x**2) / x**2) / x

    leading = (a + 0.5) * jnp.log1p((a - b) / (b + 1)) - (a - b)
    return leading + remainder(a + 1) - remainder(b + 1)


def _many_successes(key: Array, n: Array, p: Array) -> Array:
    """Hörmann's transformed rejection (BTRS, 1993), for np ≥ 10 and p ≤ ½."""
    deviation, mode = jnp.sqrt(n * p * (1 - p)), jnp.floor((n + 1) * p)
    b = 1.15 + 2.53 * deviation
    a, height = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * deviation
    slope = jnp.log(p * (n - mode + 1) / ((1 - p) * (mode + 1)))

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, count = state
        key, own = jax.random.split(key)
        u, v = jax.random.uniform(own, (2, *n.shape), n.dtype)
        edge = jnp.minimum(u, 1 - u)
        k = jnp.floor((2 * a / edge + b) * (u - 0.5) + n * p + 0.5)
        against_mode = (
            (k - mode) * slope
            - _log_factorial_ratio(k, mode)
            - _log_factorial_ratio(n - k, n - mode)
        )
        accepted = (
            (k >= 0) & (k <= n) & (jnp.log((1 - v) * height / (a / edge**2 + b)) <= against_mode)
        )
        return key, jnp.where((count < 0) & accepted, k, count)

    start = varying_like((key, jnp.full_like(n, -1)), n, p)
    return lax.while_loop(lambda state: (state[1] < 0).any(), propose, start)[1]


def _exact_binomial(key: Array, trials: Array, chance: Array) -> Array:
    """For a chance up to ½. JAX's own sampler does not work under `shard_map`."""
    trials, chance = lax.stop_gradient((trials, chance))
    keys, many = jax.random.split(key), trials * chance >= 10
    return jnp.where(
        many,
        _many_successes(keys[0], jnp.where(many, trials, 1e4), jnp.where(many, chance, 0.5)),
        _few_successes(keys[1], jnp.where(many, 0, trials), chance),
    )


def binomial(key: Array, trials: Array, chance: Array) -> Array:
    keys, many, rarer = jax.random.split(key, 3), trials > 1e5, jnp.minimum(chance, 1 - chance)
    exact = _exact_binomial(keys[0], jnp.where(many, 0, trials), rarer)
    # Among this many trials, a count that is not large is so rare that it is Poisson.
    mean = trials * rarer
    large = _expanded(keys[1], mean, mean * (1 - rarer), 1 - 2 * rarer)
    count = jnp.where(many, jnp.where(mean > 100, large, poisson(keys[2], mean)), exact)
    return jnp.where(chance > 0.5, trials - count, count)


def deal(key: Array, copies: Array, chance: Array) -> Array:
    """About binomial, and exactly so for a few copies. It needs no loop."""
    few = jnp.arange(8, dtype=copies.dtype)[:, None] < copies[None]
    exact = (few & (jax.random.uniform(key, few.shape, copies.dtype) < chance)).sum(0, copies.dtype)
    mean = copies * chance
    many = jnp.clip(_expanded(key, mean, mean * (1 - chance), 1 - 2 * chance), 0, copies)
    return jnp.where(copies <= len(few), exact, jnp.where(chance % 1 == 0, mean, many))
