"""The two models of pairwise dependence: MIMIC's greedy chain, and the Chow-Liu tree."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._arguments import as_scalar
from mimic_jax._batching import short_loop
from mimic_jax._models import bits
from mimic_jax._models.binary_tree import BinaryTree
from mimic_jax._spaces import Binary
from mimic_jax._status import Cases, Status

# The models hold several n × n arrays.
MAX_VARIABLES = 10_000


def _entropy(*probabilities: Array) -> Array:
    return -functools.reduce(jnp.add, (p * jnp.log(p) for p in probabilities))


def _grow(root: Array, gain: Array, *, branch: bool) -> Array:
    """Parents, from adding the variable j with the greatest gain[i, j] until none is left.

    Its parent i is any variable already added if `branch`, and otherwise the last one.
    """
    index = jnp.arange(len(gain), dtype=jnp.int32)

    def add(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        last, offer, parent = carry
        offer = jnp.where(index == last, -jnp.inf, offer)
        row = lax.dynamic_index_in_dim(gain, last, keepdims=False, allow_negative_indices=False)
        take = (offer > -jnp.inf) & (row > offer if branch else True)
        offer = jnp.where(take, row, offer)
        return lax.argmax(offer, 0, jnp.int32), offer, jnp.where(take, last, parent)

    start = root, jnp.full_like(gain[0], jnp.finfo(gain.dtype).min), jnp.full_like(index, root)
    return short_loop(len(gain) - 1, add, start)[2]


@dataclasses.dataclass(frozen=True)
class Pairwise:
    """Fits a `BinaryTree`. A subclass chooses the parents from the pairs' entropies.

    Smoothing treats each kept bit as flipped with chance about smoothing / n. Unlike pseudo-counts,
    that invents no dependence between settled bits, and suits every population size.
    """

    smoothing: Any = 0.75

    def faults(self) -> Cases:
        smoothing = as_scalar("smoothing", self.smoothing)
        return [(~((smoothing > 0) & (smoothing < jnp.inf)), Status.INVALID_SMOOTHING)]

    def init(self, space: Binary) -> BinaryTree:
        """The uniform distribution."""
        if space.n > MAX_VARIABLES:
            raise ValueError(f"space has {space.n} variables; the limit is {MAX_VARIABLES}.")
        return BinaryTree(jnp.zeros(space.n, jnp.int32), jnp.full((space.n, 2), 0.5, jnp.float32))

    def fit(self, previous: BinaryTree, candidates: Array, kept: Array) -> BinaryTree:
        """The distribution of the kept candidates."""
        both = bits.pair_counts(bits.pack(candidates.T) & bits.pack(kept[None])).astype(jnp.float32)
        ones, total = jnp.diag(both), kept.sum(dtype=jnp.float32)
        smoothing = jnp.asarray(self.smoothing, jnp.float32)
        flip = jnp.maximum(smoothing / (len(ones) + 2 * smoothing), 1e-12)
        scale = (1 - 2 * flip) / jnp.maximum(total, 1)

        def share(count: Array) -> Array:
            return scale * count + flip

        def joint(both: Array, first: Array, second: Array) -> list[Array]:
            """p(0, 0), p(0, 1), p(1, 0) and p(1, 1) of two variables."""
            # Each outcome's count, with the counts of its row and its column.
            cells = (
                (total - first - second + both, total - first, total - second),
                (second - both, total - first, second),
                (first - both, first, total - second),
                (both, first, second),
            )
            return [(1 - 2 * flip) * scale * c + flip * share(a + b) for c, a, b in cells]

        entropy = _entropy(share(ones), share(total - ones))
        root = lax.argmin(entropy, 0, jnp.int32)
        parent = self._parents(root, entropy, _entropy(*joint(both, ones[:, None], ones[None])))

        index = jnp.arange(len(ones), dtype=jnp.int32)
        p00, p01, p10, p11 = joint(both[parent, index], ones[parent], ones)
        conditional = jnp.stack([p01 / (p00 + p01), p11 / (p10 + p11)], axis=1)
        probability = jnp.where((index == root)[:, None], share(ones)[:, None], conditional)
        return BinaryTree(parent, bits.drawable(probability))

    def _parents(self, root: Array, entropy: Array, joint_entropy: Array) -> Array:
        raise NotImplementedError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Chain(Pairwise):
    """The greedy chain of De Bonet, Isbell and Viola.

    It starts at the variable of least entropy, and always adds the one of least entropy given the
    last. `smoothing` is about how many bits of a sample still vary once the search has converged.
    """

    def _parents(self, root: Array, entropy: Array, joint_entropy: Array) -> Array:
        return _grow(root, entropy[:, None] - joint_entropy, branch=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tree(Pairwise):
    """The Chow-Liu tree: the spanning tree of greatest mutual information, by Prim's algorithm.

    `smoothing` is about how many bits of a sample still vary once the search has converged.
    """

    def _parents(self, root: Array, entropy: Array, joint_entropy: Array) -> Array:
        return _grow(root, entropy[:, None] + entropy[None] - joint_entropy, branch=True)
