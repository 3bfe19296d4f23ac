"""A distribution over bit strings in which each bit depends on one other."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from mimic_jax._arguments import as_count, as_key, variables_of
from mimic_jax._batching import short_loop
from mimic_jax._models import bits
from mimic_jax._models.evidence import Evidence, indicator_covariance
from mimic_jax._repeatable import entropy_term, product, quotient
from mimic_jax._spaces import Binary


class BinaryTree(NamedTuple):
    """p(x) = Πᵢ p(xᵢ | x[parentᵢ]). A root is its own parent, and its two columns are equal."""

    parent: Array  # (n,)
    probability: Array  # (n, 2): p(xᵢ = 1) when the parent is 0, and when it is 1
    evidence: Evidence | None = None

    @classmethod
    def uniform(cls, n: int) -> Self:
        return cls(jnp.arange(n, dtype=jnp.int32), jnp.full((n, 2), 0.5, jnp.float32))

    def sample(self, key: Array, count: int) -> Array:
        """`count` candidates, one a row."""
        return _sample(self, as_key(key), as_count("count", count, variables_of(self.parent)))

    def log_prob(self, candidates: Any) -> Array:
        """log p of one candidate (n,), or of each in (..., n)."""
        x = jnp.asarray(Binary(variables_of(self.parent)).as_candidates(candidates))
        given_zero, given_one = (jnp.broadcast_to(p, x.shape) for p in self.probability.T)
        one = jnp.where(x[..., self.parent], given_one, given_zero)
        return jnp.log(jnp.where(x, one, 1 - one)).sum(-1)

    def refit(self, model: Any, candidates: Array, kept: Array) -> "BinaryTree":
        """Each kept bit counts as flipped by chance, so that settled bits look independent."""
        everyone = bits.pack(candidates.T)
        words = everyone & bits.pack(kept[None])
        ones, total = bits.ones(words), jnp.maximum(bits.count_of(kept), 1)
        flip = model.change_rate(len(ones))
        scale = quotient(1 - 2 * flip, total)

        def share(count: Array) -> Array:
            return product(scale, count) + flip

        def by_flips(count: Array) -> Array:
            """What the count of its row, or of its column, adds to an outcome's probability."""
            return product(flip, product(scale, count) + flip / 2)

        def joint(both: Array, first: Array, second: Array) -> list[Array]:
            """p(0, 0), p(0, 1), p(1, 0) and p(1, 1) of two variables."""
            # Each outcome's count, with the counts of its row and its column.
            cells = (
                (total - first - second + both, total - first, total - second),
                (second - both, total - first, second),
                (first - both, first, total - second),
                (both, first, second),
            )
            unflipped = product(1 - 2 * flip, scale)
            return [product(unflipped, c) + (by_flips(a) + by_flips(b)) for c, a, b in cells]

        both = bits.pair_counts(words).astype(jnp.float32)
        entropy = _entropy(share(ones), share(total - ones))
        information = (
            entropy[:, None] + entropy[None] - _entropy(*joint(both, ones[:, None], ones[None]))
        )
        covariance = functools.partial(indicator_covariance, everyone)
        strength, evidence = model.weigh(self.evidence, information, kept, covariance)
        parent, _ = model.forest(entropy, strength, total)

        p00, p01, p10, p11 = joint(bits.ones(words & words[parent]), ones[parent], ones)
        conditional = jnp.stack([quotient(p01, p00 + p01), quotient(p11, p10 + p11)], axis=1)
        is_root = parent == jnp.arange(len(ones), dtype=jnp.int32)
        probability = jnp.where(is_root[:, None], share(ones)[:, None], conditional)
        return BinaryTree(parent, bits.drawable(probability), evidence)


def _entropy(*probabilities: Array) -> Array:
    return functools.reduce(jnp.add, map(entropy_term, probabilities))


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
