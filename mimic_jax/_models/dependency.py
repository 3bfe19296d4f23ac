"""The two models of pairwise dependence: MIMIC's greedy chain, and the Chow-Liu tree."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._arguments import as_scalar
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
    return lax.fori_loop(1, len(gain), add, start)[2]


@dataclasses.dataclass(frozen=True)
class Pairwise:
    """Fits a `BinaryTree`. A subclass chooses the parents from the pairs' entropies.

    Each of a pair's four outcomes gets smoothing / n added to its frequency. So once the kept
    candidates all agree, a sample still differs from them in about `smoothing` bits.
    """

    smoothing: Any = 1.0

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
        # A fixed pseudo-count would keep small populations of long strings from ever converging.
        prior = jnp.maximum(jnp.asarray(self.smoothing, jnp.float32) * total / len(ones), 1e-20)

        def share(count: Array, cells: int = 1) -> Array:
            return (count + cells * prior) * (1 / (total + 4 * prior))

        def joint(both: Array, first: Array, second: Array) -> list[Array]:
            """p(0, 0), p(0, 1), p(1, 0) and p(1, 1) of two variables."""
            counts = total - first - second + both, second - both, first - both, both
            return [share(count) for count in counts]

        entropy = _entropy(share(ones, 2), share(total - ones, 2))
        root = lax.argmin(entropy, 0, jnp.int32)
        parent = self._parents(root, entropy, _entropy(*joint(both, ones[:, None], ones[None])))

        index = jnp.arange(len(ones), dtype=jnp.int32)
        p00, p01, p10, p11 = joint(both[parent, index], ones[parent], ones)
        conditional = jnp.stack([p01 / (p00 + p01), p11 / (p10 + p11)], axis=1)
        probability = jnp.where((index == root)[:, None], share(ones, 2)[:, None], conditional)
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
