"""Working on some of the coefficients, when L1 holds the others at 0.

Shapes are static, so the work is compiled for several sizes, and the smallest that suffices runs.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import when
from jaxopt_models._regression.reading.penalty import Penalty


def in_use(penalty: Penalty, beta: Array) -> Array:
    """The coefficients that no subset may leave out."""
    return (beta != 0) | ~penalty.allows_collinear()


class Ranking(NamedTuple):
    priority: Array
    needed: Array  # how many coefficients a subset should hold; 0 for no work at all

    @staticmethod
    def of(chosen: Array) -> "Ranking":
        return Ranking(chosen.astype(jnp.float32), jnp.maximum(chosen.sum(dtype=jnp.int32), 1))

    @staticmethod
    def for_step(penalty: Penalty, beta: Array, gradient: Array) -> "Ranking":
        """Those in use, at most as many again that want to move, and a few that nearly do."""
        used, urge = in_use(penalty, beta), penalty.steepest(beta, gradient)
        kept, waiting = used.sum(dtype=jnp.int32), (~used & (urge > 0)).sum(dtype=jnp.int32)
        priority = jnp.where(used, jnp.inf, jnp.minimum(urge / penalty.l1, 1e30))
        count = kept + jnp.minimum(waiting, kept) + kept // 8 + 1
        return Ranking(priority.astype(jnp.float32), jnp.minimum(count, len(beta)))

    def leading(self, size: int) -> Array:
        """The index of that many, in their own order, which keeps the intercept first."""
        if size == len(self.priority):
            return jnp.arange(size, dtype=jnp.int32)
        return jnp.sort(lax.top_k(self.priority, size)[1])


def on_subset(
    update: Callable[[Array, Array, Any], Any],
    value: Any,
    ranking: Ranking,
    sizes: list[int],
    *inputs: Any,
) -> Any:
    """`update(index, wanted, value)` for the leading coefficients, unless no size holds them.

    A batch member that is only along for the ride is not `wanted`. `inputs` are as for `when`.
    """

    def of_size(size: int, wanted: Array, value: Any) -> Any:
        return update(ranking.leading(size), wanted, value)

    for smaller, size in zip([0, *sizes], sizes, strict=False):
        wanted = (smaller < ranking.needed) & (ranking.needed <= size)
        value = when(wanted, functools.partial(of_size, size, wanted), value, ranking, inputs)
    return value
