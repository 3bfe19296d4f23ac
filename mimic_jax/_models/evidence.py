"""Evidence of dependence, carried across generations and restarts.

In a small population chance makes many pairs look dependent. But the sign of a chance covariance
changes from one population to the next, and that of a true one does not. So covariances are summed
with decay, and a pair's strength is the square of that sum over its variance. The rejected
candidates show what was only inherited from the last model, and part of that is taken off.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from mimic_jax._models import bits

# Taking off all of it would add noise, and forget a dependence as soon as it is modelled.
_INHERITED = 0.6


class Evidence(NamedTuple):
    covariance: Array
    variance: Array

    @classmethod
    def none(cls, features: int) -> Self:
        zeros = jnp.zeros((features, features), jnp.float32)
        return cls(zeros, zeros)

    def with_sample(self, kept: Array, rejected: Array, count: Array, memory: Array) -> "Evidence":
        """Add the features' covariances among `count` kept candidates, and among the rest."""
        spread = jnp.diag(kept)
        return Evidence(
            memory * self.covariance + count * (kept - _INHERITED * rejected),
            memory * self.variance + count * spread[:, None] * spread[None],
        )

    def strength(self) -> Array:
        """About χ² with one degree of freedom, for independent features."""
        return self.covariance**2 / (self.variance + 1)


def indicator_covariance(words: Array, rows: Array) -> Array:
    """The covariance of features that are packed as bits, over some of the candidates."""
    both = bits.pair_counts(words & bits.pack(rows[None])).astype(jnp.float32)
    both /= jnp.maximum(rows.sum(dtype=jnp.float32), 1)
    return both - jnp.diag(both)[:, None] * jnp.diag(both)[None]
