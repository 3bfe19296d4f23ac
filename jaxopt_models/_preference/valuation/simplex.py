"""The simplex method on flows along moves, for one pool of moves.

    maximise Σ rewardₖ flowₖ   subject to   0 ≤ flow ≤ capacity, and as much out of a basket as in.

The basis has one move for each basket, and its prices are utility values. Most flows are zero, so
ties are broken as if a trickle entered at every basket, which keeps the method from cycling.

The move that enters is that of the steepest edge: it gains most for the change that it makes to
the flows. The edges' lengths are kept up by Goldfarb and Reid's recurrence.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import matmul, matvec, vecmat
from jaxopt_models._batching import map_in_pieces, varying_like
from jaxopt_models._linalg import inv
from jaxopt_models._preference.envelope.projection import dot
from jaxopt_models._preference.valuation.moves import Move, transitions


class Pool(NamedTuple):
    owner: Array  # (k,) the basket that each move leaves
    move: Move
    capacity: Array

    def take(self, index: Array) -> "Pool":
        return jax.tree.map(lambda a: a[index], self)

    def gains(self, values: Array) -> Array:
        """By how much the values violate each move. A last, added value of 0 is the floor."""
        values = jnp.pad(values, (0, 1))
        return jax.vmap(lambda owner, move: move.gain(values - values[owner]))(
            self.owner, self.move
        )

    def fall(self, table: Array) -> Array:
        """For one move: by how much the rows of `table`, one for each basket, fall along it."""
        members, shares, _ = self.move.mixture
        return table[self.owner] - dot(shares, table.at[members].get(mode="fill", fill_value=0))

    def net_outflow(self, flows: Array, count: int) -> Array:
        members, shares, _ = self.move.mixture
        outflow = jnp.zeros(count + 1, flows.dtype).at[self.owner].add(flows)
        return outflow.at[members].add(-flows[:, None] * shares)[:-1]

    def inverse(self) -> Array:
        """For a basis: [i, k] is the flow on move k when one unit enters at basket i."""
        count = len(self.owner)
        leaving = jax.nn.one_hot(self.owner, count, dtype=self.capacity.dtype)
        return inv(leaving - transitions(self.move, count + 1)[:, :-1])


class Vertex(NamedTuple):
    basis: Array  # (m,) places in the pool
    full: Array  # (k,) moves outside the basis that are at capacity
    inverse: Array
    flows: Array  # (m,) on the basis
    trickle: Array  # (m,)
    values: Array  # (m,)


class _Walk(NamedTuple):
    vertex: Vertex
    gains: Array  # (k,)
    lengths: Array  # (k,) of the edges, squared
    pivots: Array


def solve_basis(basis: Pool, outflow: Array) -> tuple[Array, Array, Array]:
    """The inverse, the flows that balance the other moves' `outflow`, and the values."""
    inverse = basis.inverse()

    def refine(_: Array, known: tuple[Array, Array]) -> tuple[Array, Array]:
        flows, values = known
        excess = outflow + basis.net_outflow(flows, len(flows))
        return flows - matmul(excess, inverse), values + matmul(inverse, basis.gains(values))

    zeros = varying_like(jnp.zeros_like(outflow), inverse, outflow)
    flows, values = lax.fori_loop(0, 3, refine, (zeros, zeros))
    return inverse, flows, values


def pivot_to_optimum(pool: Pool, vertex: Vertex, tolerance: Array) -> tuple[Vertex, Array]:
    """Pivot until no move gains more than `tolerance`, or for a while. Also counts the pivots."""
    count, eps = len(vertex.basis), float(jnp.finfo(vertex.flows.dtype).eps)

    falls = jax.vmap(Pool.fall, (0, None))

    def gains(vertex: Vertex) -> Array:
        gains = jnp.where(pool.capacity > 0, pool.gains(vertex.values), 0)
        return jnp.where(vertex.full, -gains, gains).at[vertex.basis].set(0)

    def pivot(walk: _Walk) -> _Walk:
        (basis, full, inverse, flows, trickle, values), gain, lengths, pivots = walk
        steepness = jnp.where(gain > tolerance, gain / jnp.sqrt(lengths), -1)
        entering = steepness.argmax().astype(jnp.int32)
        newcomer, capacity = pool.take(entering[None]), pool.capacity[entering]
        sign = jnp.where(full[entering], -1, 1).astype(flows.dtype)
        # The flows that would do the newcomer's work. Unrefined, a zero could pass for a pivot.
        work = newcomer.net_outflow(jnp.ones_like(newcomer.capacity), count)
        column = pool.take(entering).fall(inverse)
        # As a matrix product, this can take ten times as long on a CPU.
        column += vecmat(work - pool.take(basis).net_outflow(column, count), inverse)

        # The ratio test: each flow falls at its rate, until one reaches 0 or its capacity.
        rate = sign * column
        room = jnp.where(rate > 0, flows, pool.capacity[basis] - flows)
        room, speeds = jnp.where(room > eps**0.75, room, 0), jnp.abs(rate)
        moving = speeds > eps**0.6 * jnp.maximum(speeds.max(), 1)
        furthest = ((room + eps**0.75) / speeds).min(where=moving, initial=jnp.inf)
        tied = moving & (room <= furthest * speeds)
        spare = jnp.sign(rate) * trickle
        spare = jnp.where(room == 0, jnp.maximum(spare, 0.01), spare)
        leaving = jnp.where(tied, spare / speeds, jnp.inf).argmin()
        speed = speeds[leaving]
        swaps = moving[leaving] & (room[leaving] < capacity * speed)
        step = jnp.where(swaps, room[leaving] / speed, capacity)
        drip = jnp.where(swaps, spare[leaving] / speed, 0)

        here = swaps & (jnp.arange(count) == leaving)
        prices = jnp.where(swaps, inverse[:, leaving] / column[leaving], 0)
        full = full.at[basis[leaving]].set(swaps & (rate[leaving] < 0))

        ratios, length = falls(pool, prices), 1 + (column**2).sum()
        lengths += ratios * (ratios * length - 2 * falls(pool, matvec(inverse, column)))
        lengths = jnp.fmax(lengths, 1 + ratios**2)
        lengths = lengths.at[basis[leaving]].set(length / speed**2)

        vertex = Vertex(
            basis=jnp.where(here, entering, basis),
            full=full.at[entering].set(~swaps & (sign > 0)),
            inverse=inverse - prices[:, None] * (column - here.astype(column.dtype))[None],
            flows=jnp.where(here, jnp.where(sign > 0, step, capacity - step), flows - step * rate),
            trickle=jnp.where(here, sign * drip, trickle - drip * rate),
            values=values + sign * gain[entering] * prices,
        )
        return _Walk(vertex, gains(vertex), lengths, pivots + 1)

    lengths = map_in_pieces(
        lambda move: 1 + (move.fall(vertex.inverse) ** 2).sum(),
        pool,
        vertex.flows.nbytes * pool.move.mixture.shares.shape[1],
    )
    start = _Walk(vertex, gains(vertex), lengths, jnp.int32(0))
    end = lax.while_loop(
        lambda walk: (walk.gains.max() > tolerance) & (walk.pivots < count // 2 + 50),
        pivot,
        varying_like(start, pool, tolerance),
    )
    return end.vertex, end.pivots
