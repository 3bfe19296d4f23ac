"""Going on from an earlier run."""

from typing import Any

import jax
import jax.numpy as jnp

from mimic_jax._models.gaussian_tree import GaussianTree
from mimic_jax._state import State


def _layout(state: State) -> tuple[Any, list[tuple[int, ...]]]:
    """What must match for one run's distribution to serve in another."""
    leaves, structure = jax.tree.flatten((state.best, state.distribution))
    return structure, [jnp.shape(leaf) for leaf in leaves]


def _in_dtype_of(old: Any, new: Any) -> jax.Array:
    return jnp.asarray(old, jnp.result_type(new))


def resumed(earlier: State, fresh: State) -> State:
    """`fresh`, with the distribution and the population size that `earlier` had reached.

    No fitness carries over, since the fitness function may have changed.
    """
    if _layout(earlier) != _layout(fresh):
        raise ValueError(
            "start comes from a batch, or from a run with another space, model or kind of "
            "population. Start from one member, results[i], or from its candidates."
        )
    distribution = jax.tree.map(_in_dtype_of, earlier.distribution, fresh.distribution)
    if isinstance(distribution, GaussianTree):  # the box may have changed too
        distribution = distribution.moved_to(fresh.distribution)
    growth = fresh.growth
    if growth is not None and earlier.growth is not None:
        growth = growth._replace(rounds=jnp.asarray(earlier.growth.rounds), champion=distribution)
    return fresh._replace(distribution=distribution, growth=growth)
