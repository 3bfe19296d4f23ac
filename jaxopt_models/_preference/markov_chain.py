"""Expected total rewards in an absorbing Markov chain, accurate even when absorption is rare."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxopt_models._batching import short_loop


class Chain(NamedTuple):
    """The LU factors of I − P, in one array."""

    factors: Array

    def absorbs(self) -> Array:
        return (jnp.diag(self.factors) > 0).all()

    def total(self, rewards: Array) -> Array:
        """(I − P)⁻¹ rewards, and 0 for the absorbing state."""
        partial = solve_triangular(self.factors, rewards, lower=True, unit_diagonal=True)
        return jnp.pad(solve_triangular(self.factors, partial), (0, 1))


def factorize(transitions: Array) -> Chain:
    """Factor an (m, m + 1) transition matrix whose last column leads to the absorbing state.

    This is the elimination of Grassmann, Taksar and Heyman. A pivot is the sum of the ways out of
    a state, not one minus the way back, so nothing cancels: a chance of 1e-9 survives in float32.
    """
    count = len(transitions)
    rows, columns = jnp.arange(count)[:, None], jnp.arange(count + 1)[None]

    def eliminate(k: Array, work: Array) -> Array:
        into = lax.dynamic_index_in_dim(work, k, 1, allow_negative_indices=False)
        out = lax.dynamic_index_in_dim(work, k, 0, allow_negative_indices=False)
        out = jnp.where(columns > k, out, 0)
        return work + jnp.where(rows > k, into, 0) * (out / out.sum())

    work = short_loop(count, eliminate, transitions)
    pivots = jnp.where(columns > rows, work, 0).sum(1)
    square = work[:, :-1]
    return Chain(jnp.diag(pivots) - jnp.triu(square, 1) - jnp.tril(square, -1) / pivots[None])
