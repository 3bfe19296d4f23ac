"""Which variables depend on which: chains, trees and blocks, from the strength of each pair."""

import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._batching import short_loop
from mimic_jax._repeatable import quotient


def grow(root: Array, gain: Array, *, branch: bool) -> tuple[Array, Array]:
    """Parents and their order, from always adding the variable j of greatest gain[i, j].

    Its parent i is any variable already added if `branch`, and otherwise the last one.
    """
    index = jnp.arange(len(gain), dtype=jnp.int32)

    def add(turn: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        last, offer, parent, order = carry
        offer = jnp.where(index == last, -jnp.inf, offer)
        row = lax.dynamic_index_in_dim(gain, last, keepdims=False, allow_negative_indices=False)
        take = (offer > -jnp.inf) & (row > offer if branch else True)
        offer = jnp.where(take, row, offer)
        # On a CPU two plain reductions are twice as fast as argmax.
        chosen = jnp.where(offer == offer.max(), index, len(index) - 1).min()
        return chosen, offer, jnp.where(take, last, parent), order.at[turn + 1].set(chosen)

    roots = jnp.full_like(index, root)
    start = root, jnp.full_like(gain[0], jnp.finfo(gain.dtype).min), roots, roots
    return short_loop(len(gain) - 1, add, start)[2:]


def cluster(strength: Array, sizes: Array, most_states: int, least_strength: float) -> Array:
    """Each variable's block, named by its first member, by average linkage.

    The two blocks with the greatest mean strength between them merge, while that exceeds
    `least_strength` and their variables together have at most `most_states` values.
    """
    index = jnp.arange(len(strength), dtype=jnp.int32)

    def offers(total: Array, members: Array, states: Array) -> Array:
        fits = (states[:, None] * states[None] <= most_states) & (index[:, None] < index[None])
        return jnp.where(fits, quotient(total, members[:, None] * members[None]), 0)

    def merge(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        mean, block, total, members, states = carry
        first = lax.argmax(mean.max(1), 0, jnp.int32)
        second = lax.argmax(mean[first], 0, jnp.int32)
        row = total[first] + total[second]
        total = jnp.where((index == first)[:, None], row[None], total)
        total = jnp.where((index == first)[None], row[:, None], total)
        members = members.at[first].add(members[second])
        states = states.at[first].multiply(states[second]).at[second].set(jnp.inf)
        block = jnp.where(block == second, first, block)
        return offers(total, members, states), block, total, members, states

    # A constant variable has nothing to share, and would take up a place.
    ones = jnp.ones_like(strength[0])
    states = jnp.where(sizes > 1, sizes.astype(ones.dtype) * ones, jnp.inf)
    block = index + jnp.zeros_like(ones, jnp.int32)
    start: tuple[Array, ...] = offers(strength, ones, states), block, strength, ones, states
    return lax.while_loop(lambda carry: carry[0].max() > least_strength, merge, start)[1]
