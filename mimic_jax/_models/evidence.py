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
from mimic_jax._repeatable import product, quotient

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
            product(memory, self.covariance) + product(count, kept - product(_INHERITED, rejected)),
            product(memory, self.variance) + product(count, product(spread[:, None], spread[None])),
        )

    def strength(self) -> Array:
        """About χ² with one degree of freedom, for independent features."""
        return quotient(product(self.covariance, self.covariance), self.variance + 1)


def indicator_covariance(words: Array, rows: Array) -> Array:
    """The covariance of features that are packed as bits, over some of the candidates."""
    both = bits.pair_counts(words & bits.pack(rows[None])).astype(jnp.float32)
    ones, total = jnp.diag(both), jnp.maximum(bits.count_of(rows), 1)
    excess = product(total, both) - product(ones[:, None], ones[None])
    return quotient(excess, product(total, total))
