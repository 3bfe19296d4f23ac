"""Expected total rewards in an absorbing Markov chain, accurate even when absorption is rare."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import short_loop
from jaxopt_models._linalg import solve_triangular, triangular_solve
from jaxopt_models._preference.indexing import line

_PANEL = 32


class Chain(NamedTuple):
    """The LU factors of I − P, in one array."""

    factors: Array

    def absorbs(self) -> Array:
        return (jnp.diag(self.factors) > 0).all()

    def total(self, rewards: Array) -> Array:
        """(I − P)⁻¹ rewards, and 0 for the absorbing state."""
        partial = solve_triangular(self.factors, rewards, lower=True, unit_diagonal=True)
        return jnp.pad(solve_triangular(self.factors, partial), (0, 1))


def _eliminate(panel: Array, first: Array | int) -> Array:
    """Eliminate the states of a panel's rows, which begin with state `first`, within the panel."""
    rows, columns = jnp.arange(len(panel))[:, None], jnp.arange(panel.shape[1])[None]

    def eliminate(k: Array, work: Array) -> Array:
        into = line(work, first + k, 1)
        out = jnp.where(columns > first + k, line(work, k, 0), 0)
        return work + jnp.where(rows > k, into, 0) * (out / out.sum())

    return short_loop(len(panel), eliminate, panel)


def _eliminate_in_panels(transitions: Array) -> Array:
    """The same elimination, with most of the work in matrix products."""
    count = len(transitions)
    size = -(-count // _PANEL) * _PANEL
    # The added states lead straight to the absorbing one.
    exits = jnp.pad(transitions[:, -1:], ((0, size - count), (0, 0)), constant_values=1)
    work = jnp.hstack([jnp.pad(transitions[:, :-1], (0, size - count)), exits])
    rows, columns = jnp.arange(size)[:, None], jnp.arange(size + 1)[None]

    def eliminate(number: Array, work: Array) -> Array:
        first = number * _PANEL
        panel = _eliminate(lax.dynamic_slice_in_dim(work, first, _PANEL), first)
        out = jnp.where(columns > first + rows[:_PANEL], panel, 0)
        out /= out.sum(1, keepdims=True)
        within = lax.dynamic_slice_in_dim(out, first, _PANEL, 1)
        into = jnp.where(
            rows >= first + _PANEL, lax.dynamic_slice_in_dim(work, first, _PANEL, 1), 0
        )
        into = triangular_solve(-within, into, unit_diagonal=True)
        return lax.dynamic_update_slice_in_dim(work + matmul(into, out), panel, first, 0)

    work = lax.fori_loop(0, size // _PANEL, eliminate, work)
    return jnp.hstack([work[:count, :count], work[:count, -1:]])


def factorize(transitions: Array) -> Chain:
    """Factor an (m, m + 1) transition matrix whose last column leads to the absorbing state.

    This is the elimination of Grassmann, Taksar and Heyman. A pivot is the sum of the ways out of
    a state, not one minus the way back, so nothing cancels: a chance of 1e-9 survives in float32.
    """
    small = len(transitions) <= 2 * _PANEL
    work = _eliminate(transitions, 0) if small else _eliminate_in_panels(transitions)
    pivots, square = jnp.triu(work, 1).sum(1), work[:, :-1]
    return Chain(jnp.diag(pivots) - jnp.triu(square, 1) - jnp.tril(square, -1) / pivots[None])
