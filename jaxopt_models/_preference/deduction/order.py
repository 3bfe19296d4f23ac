"""What pairs and dominance alone say, in the forms that are quickest to look up."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._preference.deduction.relations import count_into, packed


class Order(NamedTuple):
    leader: Array  # (m,) the first basket of each basket's class
    above: Array  # (m, m) [i, j]: i is at least as high as j
    under: Array  # (m, m) [j, i]: j leads a class below i's
    above_bits: Array
    over_bits: Array  # `under`, transposed
    strict_bits: Array  # the strict pairs

    def raised(self, chosen: Array) -> Array:
        """The baskets that are at least as high as a chosen one."""
        return count_into(self.above_bits, chosen) > 0

    def strictly_raised(self, chosen: Array) -> Array:
        """The baskets whose way down to the chosen ones can end with a strict pair."""
        return self.raised(count_into(self.strict_bits, chosen) > 0)


def as_order(above: Array, margins: Array) -> Order:
    """`above` must be reflexive and transitive."""
    leader = (above & above.T).argmax(1).astype(jnp.int32)
    over = (leader == jnp.arange(len(leader), dtype=jnp.int32))[None] & above & ~above.T
    return Order(leader, above, over.T, *packed(jnp.stack([above, over, margins > 0])))
