"""Making loops fit for `vmap` and `shard_map`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def short_loop(count: int, body: Callable[[Array, Any], Any], start: Any) -> Any:
    """`lax.fori_loop`, unrolled on accelerators, where each turn of a loop launches kernels."""
    return lax.fori_loop(0, count, body, start, unroll=1 if jax.default_backend() == "cpu" else 16)


@jax.custom_batching.custom_vmap
def in_any_population(flag: Array) -> Array:
    """`flag`, or under `vmap` whether it holds anywhere.

    With a condition for each population, `vmap` would copy the whole history every generation.
    """
    return flag


@in_any_population.def_vmap
def _reduce_over_batch(_: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return in_any_population(flags.any()), False


def choose(condition: Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def when(needed: Array, update: Callable[[Any], Any], value: Any, *inputs: Any) -> Any:
    """`update(value)` if needed; skipped unless some population needs it. It reads `inputs`."""
    return lax.cond(
        in_any_population(needed),
        lambda value: choose(needed, update(value), value),
        lambda value: value,
        varying_like(value, value, needed, inputs),
    )


def varying_like(start: Any, *inputs: Any) -> Any:
    """`shard_map` refuses a loop whose state begins as a constant and then differs by device."""
    axes = {axis for a in jax.tree.leaves(inputs) for axis in jax.typeof(a).mat.varying}
    return jax.tree.map(
        lambda a: lax.pcast(a, tuple(axes - jax.typeof(a).mat.varying), to="varying"), start
    )
