"""The models. Each chooses a structure; the space decides which kind of distribution holds it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._arguments import MAX_VARIABLES, as_scalar
from mimic_jax._models import bits
from mimic_jax._models.binary_tree import BinaryTree
from mimic_jax._models.evidence import Evidence
from mimic_jax._models.gaussian_tree import GaussianTree
from mimic_jax._models.ordering import Ordering
from mimic_jax._models.structure import cluster, grow
from mimic_jax._models.tables import Tables
from mimic_jax._repeatable import block_sums, product, quotient
from mimic_jax._spaces import Binary, Box, Categorical, Permutation, Space
from mimic_jax._status import Cases, Status

MAX_BLOCK_STATES = 256
GROWING_MEMORY = 0.96

Learnt = BinaryTree | GaussianTree | Ordering | Tables


@dataclasses.dataclass(frozen=True)
class Structured:
    """What the built-in models share.

    Args:
        smoothing: about how many variables of a sample still vary once the search has converged.
            Unlike pseudo-counts, that suits every population size.
        memory: the share of the evidence on the structure that passes to the next generation.
            By default 0.96 in a growing population, and none in a fixed one.
    """

    smoothing: Any = 0.75
    memory: Any = None

    def faults(self) -> Cases:
        smoothing = as_scalar("smoothing", self.smoothing)
        faults = [(~((smoothing > 0) & (smoothing < jnp.inf)), Status.INVALID_SMOOTHING)]
        if self.memory is not None:
            memory = as_scalar("memory", self.memory)
            faults.append((~((memory >= 0) & (memory <= 1)), Status.INVALID_MEMORY))
        return faults

    def init(self, space: Space) -> Any:
        """The uniform distribution, or on a `Box` a broad one."""
        size = max(space.sizes) if isinstance(space, Categorical) else 1
        features = space.n * (1 if size == 2 else size)
        if features > MAX_VARIABLES:
            what = "variables × largest size" if isinstance(space, Categorical) else "variables"
            raise ValueError(
                f"space has {features} {what}; the limit is {MAX_VARIABLES}. "
                "Search a part of it at a time, or pass a model of your own."
            )
        first = self._first(space)
        if self.memory is None or not hasattr(first, "evidence") or isinstance(self, Independent):
            return first
        return first._replace(evidence=Evidence.none(features))

    def _first(self, space: Space) -> Any:
        match space:
            case Binary():
                return BinaryTree.uniform(space.n)
            case Categorical():
                return Tables.uniform(space.sizes, 1, max(space.sizes))
            case Permutation():
                return Ordering.uniform(space.n, by_position=isinstance(self, Independent))
            case Box():
                return GaussianTree.broad(space)

    def fit(self, previous: Any, candidates: Array, kept: Array) -> Any:
        """The distribution of the kept candidates."""
        return previous.refit(self, candidates, kept)

    def restart(self, previous: Any, space: Space) -> Any:
        """The first distribution again, with what has been learnt of the structure."""
        first = self.init(space)
        return first._replace(evidence=previous.evidence) if hasattr(first, "evidence") else first

    def change_rate(self, variables: int) -> Array:
        """The chance that smoothing changes any one variable."""
        smoothing = jnp.asarray(self.smoothing, jnp.float32)
        return jnp.maximum(smoothing / (variables + 2 * smoothing), 1e-12)

    def weigh(
        self,
        evidence: Evidence | None,
        information: Array,
        kept: Array,
        covariance: Callable[[Array], Array],
    ) -> tuple[Array, Evidence | None]:
        """Each pair's strength, on the scale of χ², and the evidence to carry on.

        `covariance` gives that of the features, one or more a variable, over the rows of a mask.
        """
        count, n = bits.count_of(kept), len(information)
        strength = product(count + count, information)
        if evidence is None:
            return strength, None
        memory = jnp.asarray(self.memory, jnp.float32)
        evidence = evidence.with_sample(covariance(kept), covariance(~kept), count, memory)
        remembered = block_sums(evidence.strength(), n)
        return jnp.where(memory > 0, remembered, strength), evidence

    def forest(self, entropy: Array, strength: Array, count: Array) -> tuple[Array, Array]:
        """Each variable's parent, and an order with parents first. A root is its own parent."""
        raise NotImplementedError

    def network(
        self, entropy: Array, strength: Array, count: Array, sizes: Array, width: int
    ) -> tuple[Array, Array]:
        """The same with `width` parents each, where a variable fills unused places itself."""
        parent, order = self.forest(entropy, strength, count)
        return parent[:, None], order


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Independent(Structured):
    """No variable depends on another. On permutations, each position has its own preferences."""

    def forest(self, entropy: Array, strength: Array, count: Array) -> tuple[Array, Array]:
        index = jnp.arange(len(entropy), dtype=jnp.int32)
        return index, index


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Chain(Structured):
    """The greedy chain of De Bonet, Isbell and Viola.

    It starts at the variable of least entropy, and always adds the one of least entropy given the
    last. On permutations, each item depends on the one before it.
    """

    def forest(self, entropy: Array, strength: Array, count: Array) -> tuple[Array, Array]:
        root = lax.argmin(entropy, 0, jnp.int32)
        return grow(root, strength - product(count + count, entropy)[None], branch=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tree(Structured):
    """The Chow-Liu tree: the spanning tree of greatest mutual information, by Prim's algorithm.

    On permutations it is the same as `Chain`.
    """

    def forest(self, entropy: Array, strength: Array, count: Array) -> tuple[Array, Array]:
        return grow(lax.argmin(entropy, 0, jnp.int32), strength, branch=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Blocks(Structured):
    """Independent groups of variables, each with a full joint table of up to 256 entries.

    A group is drawn as a whole, so it can cross a trap that misleads every single variable.
    """

    def _first(self, space: Space) -> Any:
        if not isinstance(space, Binary | Categorical):
            raise ValueError("model Blocks needs a Binary or Categorical space. Use Tree or Chain.")
        return Tables.uniform(space.sizes, MAX_BLOCK_STATES.bit_length() - 2, MAX_BLOCK_STATES // 2)

    def network(
        self, entropy: Array, strength: Array, count: Array, sizes: Array, width: int
    ) -> tuple[Array, Array]:
        freedom = jnp.maximum(sizes - 1, 1).astype(jnp.float32)
        strength = quotient(strength, freedom[:, None] * freedom[None])
        block = cluster(strength, sizes, MAX_BLOCK_STATES, 4)
        order = jnp.argsort(block).astype(jnp.int32)
        before = jnp.argsort(order)[:, None] - jnp.arange(1, width + 1)[None]
        mates = (before >= 0) & (block[order[before]] == block[:, None])
        return jnp.where(
            mates, order[before], jnp.arange(len(block), dtype=jnp.int32)[:, None]
        ), order
