"""A distribution on a box, in which each variable is normal about a line through its parent."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm

from mimic_jax._arguments import as_count, as_key, variables_of
from mimic_jax._batching import short_loop, varying_like
from mimic_jax._models.evidence import Evidence
from mimic_jax._spaces import Box


class GaussianTree(NamedTuple):
    """xᵢ is normal about meanᵢ + slopeᵢ · (x − mean)[parentᵢ], and is cut off at the box.

    A centre outside the box is moved to its side. A root is its own parent, and has slope 0.
    """

    parent: Array
    mean: Array
    slope: Array
    scale: Array  # the standard deviation given the parent
    order: Array  # parents come first
    space: Box
    evidence: Evidence | None = None

    @classmethod
    def broad(cls, box: Box) -> Self:
        index, half = jnp.arange(box.n, dtype=jnp.int32), jnp.asarray(box.upper / 2 - box.lower / 2)
        return cls(index, box.lower + half, jnp.zeros_like(half), half, index, box)

    def moved_to(self, broad: "GaussianTree") -> "GaussianTree":
        """This distribution in another's box. A variable that has left the box starts afresh."""
        inside = (broad.space.lower <= self.mean) & (self.mean <= broad.space.upper)
        return self._replace(
            mean=jnp.where(inside, self.mean, broad.mean),
            slope=jnp.where(inside & inside[self.parent], self.slope, 0),
            scale=jnp.where(inside, jnp.minimum(self.scale, 2 * broad.scale), broad.scale),
            space=broad.space,
        )

    def _conditional(self, i: Array, parent_value: Array) -> tuple[Array, Array, Array]:
        """The centre of variable i, and the normal's mass below each side of the box."""
        lower, upper = jnp.asarray(self.space.lower)[i], jnp.asarray(self.space.upper)[i]
        centre = self.mean[i] + self.slope[i] * (parent_value - self.mean[self.parent[i]])
        centre = jnp.clip(centre, lower, upper)
        return (
            centre,
            ndtr((lower - centre) / self.scale[i]),
            ndtr((upper - centre) / self.scale[i]),
        )

    def sample(self, key: Array, count: int) -> Array:
        """`count` candidates, one a row."""
        return _sample(self, as_key(key), as_count("count", count, variables_of(self.mean)))

    def log_prob(self, candidates: Any) -> Array:
        """The log density of one candidate (n,), or of each in (..., n)."""
        variables_of(self.mean)
        x = jnp.asarray(self.space.as_candidates(candidates))

        def term(i: Array) -> Array:
            centre, low, high = self._conditional(i, x[..., self.parent[i]])
            score = (x[..., i] - centre) / self.scale[i]
            return norm.logpdf(score) - jnp.log(self.scale[i]) - jnp.log(high - low)

        return jax.vmap(term)(self.order).sum(0)

    def refit(self, model: Any, candidates: Array, kept: Array) -> "GaussianTree":
        """Spread is measured from the previous mean, so on a slope it does not collapse."""
        dtype, index = self.mean.dtype, jnp.arange(len(self.mean), dtype=jnp.int32)
        total, limits = jnp.maximum(kept.sum(dtype=dtype), 1), jnp.finfo(dtype)
        all_steps = (candidates - self.mean[None]) / self.scale[None]
        all_steps = jnp.clip(all_steps, -1e15, 1e15)  # so that squares are finite
        steps = jnp.where(kept[:, None], all_steps, 0)
        spread = jnp.sqrt((steps**2).sum(0) / total + limits.eps)
        scores = steps / spread[None]
        information = -jnp.log1p(-jnp.minimum(_correlation(steps, kept) ** 2, 1 - 1e-6)) / 2
        count, correlation = total.astype(jnp.float32), functools.partial(_correlation, all_steps)
        strength, evidence = model.weigh(self.evidence, information, kept, correlation)
        # Differential entropy depends on the units, so every variable starts equal.
        parent, order = model.forest(jnp.zeros_like(information[0]), strength, count)

        link = jnp.where(parent == index, 0, (scores * scores[:, parent]).sum(0) / total)
        residual = ((scores - link[None] * scores[:, parent]) ** 2).sum(0) * spread**2
        # The more variables, the more generations they need, so the slower the scale must change.
        prior = len(index) * jnp.asarray(model.smoothing, dtype)
        scale = self.scale * jnp.sqrt((residual + prior) / (total + prior))
        mean, deviation = self.mean + self.scale * steps.sum(0) / total, self.scale * spread
        width = self.space.upper - self.space.lower
        scale = jnp.clip(scale, limits.eps * jnp.abs(mean) + limits.tiny / limits.eps, width)
        slope = link * deviation / deviation[parent]
        return GaussianTree(parent, mean, slope, scale, order, self.space, evidence)


def _correlation(steps: Array, rows: Array) -> Array:
    steps = jnp.where(rows[:, None], steps, 0)
    steps /= jnp.sqrt((steps**2).sum(0, keepdims=True) + jnp.finfo(steps.dtype).eps)
    return jnp.matmul(steps.T, steps, precision="highest").astype(jnp.float32)


@functools.partial(jax.jit, static_argnames="count")
def _sample(tree: GaussianTree, key: Array, count: int) -> Array:
    draws = jax.random.uniform(key, (len(tree.mean), count), tree.mean.dtype)
    edge = float(jnp.finfo(draws.dtype).eps) / 2

    def draw(turn: Array, columns: Array) -> Array:
        i = tree.order[turn]
        centre, low, high = tree._conditional(i, columns[tree.parent[i]])
        value = centre + tree.scale[i] * ndtri(
            jnp.clip(low + draws[i] * (high - low), edge, 1 - edge)
        )
        return columns.at[i].set(jnp.clip(value, tree.space.lower[i], tree.space.upper[i]))

    return short_loop(len(draws), draw, varying_like(jnp.zeros_like(draws), tree)).T
