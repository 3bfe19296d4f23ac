"""A distribution over discrete variables, each with a table for the values of its parents."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mimic_jax._arguments import as_count, as_key, variables_of
from mimic_jax._batching import short_loop, varying_like
from mimic_jax._models import bits
from mimic_jax._models.evidence import Evidence, indicator_covariance
from mimic_jax._repeatable import (
    block_sums,
    entropy_term,
    ordered_sum,
    product,
    quotient,
    running_sums,
)
from mimic_jax._spaces import Categorical


class Tables(NamedTuple):
    """p(x) = Πᵢ probability[i, context, xᵢ], where the context numbers i's parents' values."""

    parents: Array  # (n, places); a variable fills its unused places itself
    probability: Array  # (n, contexts, largest size)
    order: Array  # (n,) parents come first
    space: Categorical
    evidence: Evidence | None = None

    @classmethod
    def uniform(cls, sizes: tuple[int, ...], places: int, contexts: int) -> Self:
        index = jnp.arange(len(sizes), dtype=jnp.int32)
        probability = jnp.repeat(_uniform(sizes)[:, None], contexts, axis=1)
        return cls(jnp.repeat(index[:, None], places, 1), probability, index, Categorical(sizes))

    @property
    def parent(self) -> Array:
        """Each variable's parent in a tree, or the one before it in its block."""
        return self.parents[..., 0]

    @property
    def block(self) -> Array:
        """Under `Blocks`, the first variable of each variable's block."""
        itself = lax.broadcasted_iota(jnp.int32, self.order.shape, self.order.ndim - 1)
        return jnp.minimum(self.parents.min(-1), itself)

    def _strides(self) -> Array:
        used = self.parents != jnp.arange(self.space.n, dtype=jnp.int32)[:, None]
        radix = jnp.where(used, jnp.array(self.space.sizes, jnp.int32)[self.parents], 1)
        return jnp.where(used, jnp.cumprod(radix, 1, jnp.int32) // radix, 0)

    def _cells(self, columns: Array) -> Array:
        """For candidates (n, count), each variable's place in its own flattened table."""
        terms = zip(self.parents.T, self._strides().T, strict=True)
        context = sum(columns[parent] * stride[:, None] for parent, stride in terms)
        return context * self.probability.shape[2] + columns

    def sample(self, key: Array, count: int) -> Array:
        """`count` candidates, one a row."""
        return _sample(self, as_key(key), as_count("count", count, variables_of(self.order)))

    def log_prob(self, candidates: Any) -> Array:
        """log p of one candidate (n,), or of each in (..., n)."""
        x, n = jnp.asarray(self.space.as_candidates(candidates)), variables_of(self.order)
        cells = self._cells(x.reshape(-1, n).T)
        chances = jnp.take_along_axis(self.probability.reshape(n, -1), cells, 1)
        return jnp.log(chances).sum(0).reshape(x.shape[:-1])

    def refit(self, model: Any, candidates: Array, kept: Array) -> "Tables":
        n, contexts, size = self.probability.shape
        total, columns = jnp.maximum(bits.count_of(kept), 1), candidates.T
        values = jnp.arange(size, dtype=jnp.int32)[None, :, None]
        everyone = bits.pack((columns[:, None] == values).reshape(n * size, -1))
        words = everyone & bits.pack(kept[None])
        marginal = quotient(bits.ones(words).reshape(n, size), total)
        entropy = ordered_sum(entropy_term(marginal), 1)

        both = bits.pair_counts(words).astype(jnp.float32)
        joint = block_sums(entropy_term(quotient(both, total)), n)
        information = entropy[:, None] + entropy[None] - joint
        # One feature says all about a bit.
        covariance = functools.partial(
            indicator_covariance, everyone[1::2] if size == 2 else everyone
        )
        strength, evidence = model.weigh(self.evidence, information, kept, covariance)
        sizes = jnp.array(self.space.sizes, jnp.int32)
        parents, order = model.network(entropy, strength, total, sizes, self.parents.shape[1])
        new = self._replace(parents=parents, order=order, evidence=evidence)

        rows = jnp.arange(n, dtype=jnp.int32)[:, None]
        votes = jnp.broadcast_to(kept.astype(jnp.int32)[None], columns.shape)
        counts = jnp.zeros((n, contexts * size), jnp.int32).at[rows, new._cells(columns)].add(votes)
        # After a parent has been changed at random, the marginal is the best guide.
        change = model.change_rate(n)
        guide = product(product(product(change, total), 1 / size), marginal)
        counts = counts.reshape(n, contexts, size).astype(jnp.float32) + guide[:, None]
        choices = sizes.astype(jnp.float32)
        noise = jnp.minimum(quotient(product(change, choices), jnp.maximum(choices - 1, 1)), 1)
        noise, uniform = noise[:, None, None], _uniform(self.space.sizes)[:, None]
        frequency = quotient(counts, ordered_sum(counts, 2)[:, :, None])
        return new._replace(probability=product(1 - noise, frequency) + product(noise, uniform))


def _uniform(sizes: tuple[int, ...]) -> Array:
    column = np.array(sizes)[:, None]
    return jnp.asarray((np.arange(max(sizes)) < column) / column, jnp.float32)


@functools.partial(jax.jit, static_argnames="count")
def _sample(tables: Tables, key: Array, count: int) -> Array:
    n = tables.space.n
    draws, strides = bits.uniform(key, (n, count)), tables._strides()
    cumulative = running_sums(tables.probability, 2)
    last = jnp.array(tables.space.sizes, jnp.int32) - 1

    def draw(turn: Array, columns: Array) -> Array:
        i = tables.order[turn]
        context = (columns[tables.parents[i]] * strides[i][:, None]).sum(0, dtype=jnp.int32)
        value = (cumulative[i][context] <= draws[i][:, None]).sum(1, dtype=jnp.int32)
        return columns.at[i].set(jnp.minimum(value, last[i]))

    start = varying_like(jnp.zeros((n, count), jnp.int32), tables, draws)
    return short_loop(n, draw, start).T
