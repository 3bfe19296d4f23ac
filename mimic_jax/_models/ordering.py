"""A distribution over permutations, which draws one item at a time from those that are left."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._arguments import as_count, as_key, variables_of
from mimic_jax._batching import varying_like
from mimic_jax._models import bits
from mimic_jax._repeatable import ordered_sum, product, quotient
from mimic_jax._spaces import Permutation

# An edge also counts this much in reverse: fully would lose direction where that matters, and not
# at all would make a tour and its mirror image rivals.
_REVERSE = 0.8


class Ordering(NamedTuple):
    """Each next item is drawn in proportion to one row of `weights`, among the items left.

    If `by_position`, row t serves position t. Otherwise row i serves what follows item i, and
    row n the first item: the edge histogram, which suits tours.
    """

    weights: Array  # (n + 1, n)
    by_position: Array

    @classmethod
    def uniform(cls, n: int, *, by_position: bool) -> Self:
        return cls(jnp.ones((n + 1, n), jnp.float32), jnp.array(by_position))

    @property
    def parent(self) -> Array:
        """The item most likely to come before each one; by position, the item itself."""
        likeliest = self.weights[..., :-1, :].argmax(-2).astype(jnp.int32)
        itself = lax.broadcasted_iota(jnp.int32, likeliest.shape, likeliest.ndim - 1)
        return jnp.where(self.by_position[..., None], itself, likeliest)

    def _row(self, position: Array, last: Array) -> Array:
        return jnp.where(self.by_position, position, last)

    def _rows(self, x: Array) -> Array:
        last = jnp.concatenate([jnp.full_like(x[:, :1], x.shape[1]), x[:, :-1]], axis=1)
        return self._row(lax.broadcasted_iota(jnp.int32, x.shape, 1), last)

    def sample(self, key: Array, count: int) -> Array:
        """`count` candidates, one a row."""
        return _sample(
            self, as_key(key), as_count("count", count, variables_of(self.weights[..., 0, :]))
        )

    def log_prob(self, candidates: Any) -> Array:
        """log p of one candidate (n,), or of each in (..., n)."""
        n = variables_of(self.weights[..., 0, :])
        given = jnp.asarray(Permutation(n).as_candidates(candidates))
        x = given.reshape(-1, n)
        rows = self._rows(x)

        def term(position: Array) -> Array:
            offers = self.weights[rows[:, position, None], x]
            left = jnp.arange(n, dtype=jnp.int32)[None] >= position
            return jnp.log(offers[:, position] / offers.sum(1, where=left))

        return lax.map(term, jnp.arange(n, dtype=jnp.int32)).sum(0).reshape(given.shape[:-1])

    def refit(self, model: Any, candidates: Array, kept: Array) -> "Ordering":
        n, votes = candidates.shape[1], kept.astype(jnp.int32)
        counts = jnp.zeros_like(self.weights, jnp.int32)
        counts = counts.at[self._rows(candidates), candidates].add(votes[:, None])
        edges = counts.at[candidates[:, -1], candidates[:, 0]].add(votes).astype(jnp.float32)
        edges = edges.at[:-1].add(product(_REVERSE, edges[:-1].T))
        seen = jnp.where(self.by_position, counts.astype(jnp.float32), edges)
        shares = quotient(seen, jnp.maximum(bits.count_of(kept), 1))
        return self._replace(weights=shares + product(model.change_rate(n), 1 / n))


def _whole(weights: Array, limit: int) -> Array:
    """Whole numbers in about the same proportions, whose sum in each row is below `limit`."""
    shares = quotient(weights, ordered_sum(weights, 1)[:, None])
    return jnp.ceil(product(shares, 0.99 * limit))


@functools.partial(jax.jit, static_argnames="count")
def _sample(ordering: Ordering, key: Array, count: int) -> Array:
    n = ordering.weights.shape[1]
    draws, items = bits.uniform(key, (n, count)), jnp.arange(n, dtype=jnp.int32)
    # A product with a triangle of ones is several times faster than a cumulative sum.
    triangle = jnp.triu(jnp.ones((n, n), jnp.float32)) if n <= 256 else None
    # Sums of whole numbers are exact, in whatever order they are added.
    if triangle is None:
        weights = _whole(ordering.weights, 2**31).astype(jnp.int32)
    else:
        weights = _whole(ordering.weights, 2**24).astype(jnp.float32)

    def draw(carry: tuple[Array, Array], own: tuple[Array, Array]) -> tuple[Any, Array]:
        (last, left), (position, chance) = carry, own
        offers = jnp.where(left, weights[ordering._row(position, last)], 0)
        if triangle is None:
            cumulative = jnp.cumsum(offers, 1, jnp.int32).astype(jnp.float32)
        else:
            cumulative = jnp.matmul(offers, triangle, precision="highest")
        # The first item left whose share passes the draw; if rounding leaves none, the last.
        passed = cumulative > chance[:, None] * cumulative[:, -1:]
        rank = items.astype(jnp.float32)[None]  # XLA reduces floats faster
        code = (
            jnp.where(left, jnp.where(passed, rank, 2 * n - rank), 3 * n).min(1).astype(jnp.int32)
        )
        item = jnp.where(code < n, code, 2 * n - code)
        return (item, left & (items[None] != item[:, None])), item

    start = jnp.full(count, n, jnp.int32), jnp.ones((count, n), bool)
    return lax.scan(draw, varying_like(start, ordering, draws), (items, draws))[1].T
