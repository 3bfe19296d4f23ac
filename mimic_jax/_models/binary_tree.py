"""A distribution over bit strings in which each bit depends on one other."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mimic_jax._arguments import as_key, as_size
from mimic_jax._batching import short_loop
from mimic_jax._models import bits
from mimic_jax._spaces import Binary


class BinaryTree(NamedTuple):
    """p(x) = Πᵢ p(xᵢ | x[parentᵢ]). The root is its own parent, and its two columns are equal."""

    parent: Array  # (n,)
    probability: Array  # (n, 2): p(xᵢ = 1) when the parent is 0, and when it is 1

    def sample(self, key: Array, count: int) -> Array:
        """`count` candidates, one a row."""
        return _sample(self, as_key(key), as_size("count", count))

    def log_prob(self, candidates: Any) -> Array:
        """log p of one candidate (n,), or of each in (..., n)."""
        x = jnp.asarray(Binary(self.parent.shape[-1]).as_candidates(candidates))
        given_zero, given_one = (jnp.broadcast_to(p, x.shape) for p in self.probability.T)
        one = jnp.where(x[..., self.parent], given_one, given_zero)
        return jnp.log(jnp.where(x, one, 1 - one)).sum(-1)


@functools.partial(jax.jit, static_argnames="count")
def _sample(tree: BinaryTree, key: Array, count: int) -> Array:
    """Pointer doubling: log n steps, where sampling parents before children takes n.

    Each bit is drawn for both values of its parent. Composing two such tables gives the bit for
    both values of its grandparent, and so on up to the root, whose table is constant.
    """

    def double(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        table, ancestor = carry
        above = table.at[:, ancestor].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return above & table[1:] | ~above & table[:1], ancestor[ancestor]

    table = bits.bernoulli(key, tree.probability.T, bits.word_count(count))
    rounds = (len(tree.parent) - 1).bit_length()
    table, _ = short_loop(rounds, double, (table, tree.parent))
    return bits.unpack(table[0], count).T
