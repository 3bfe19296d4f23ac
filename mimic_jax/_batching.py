"""Making loops fit for `vmap` and `shard_map`."""

from collections.abc import Callable
from typing import Any

import jax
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


def varying_like(start: Any, *inputs: Any) -> Any:
    """`shard_map` refuses a loop whose state begins as a constant and then differs by device."""
    axes = {axis for a in jax.tree.leaves(inputs) for axis in jax.typeof(a).mat.varying}
    return jax.tree.map(
        lambda a: lax.pcast(a, tuple(axes - jax.typeof(a).mat.varying), to="varying"), start
    )
