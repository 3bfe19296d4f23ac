"""Concave values with the least total violation of the pairs.

    minimise Σ max(0, margin − u(better) + u(worse))   over concave nondecreasing u.

Its dual sends flow round circles of moves, at most 1 along each pair, to collect the most margin.
Circles stay within a class, so pairs between classes cost nothing, however large the values that
they need. The simplex method solves the dual; projected gradient supplies the mixtures it lacks.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import varying_like
from jaxopt_models._derivatives import first_order_only
from jaxopt_models._preference.convergence import if_proven
from jaxopt_models._preference.envelope.mixtures import best_mixture
from jaxopt_models._preference.scheduling import solve_each
from jaxopt_models._preference.standard_form import Pairs
from jaxopt_models._preference.valuation.moves import Move, jump, mix
from jaxopt_models._preference.valuation.simplex import Pool, Vertex, pivot_to_optimum, solve_basis
from jaxopt_models._status import Status


class Compromise(NamedTuple):
    values: Array  # (m,) comparable only within a class
    basis: Pool
    slopes: Array  # (m, n)
    error: Array  # how far the values may be from concave
    code: Array


class _Round(NamedTuple):
    compromise: Compromise
    places: Array  # (m,) of the basis in the pool
    full: Array
    unfinished: Array
    number: Array


def least_violation(
    points: Array, pairs: Pairs, leader: Array, active: Array, code: Array
) -> Compromise:
    """Solve within the classes of the active baskets. No other pairs may be stated."""
    (goods, count), dtype = points.shape, points.dtype
    baskets, eps = jnp.arange(count, dtype=jnp.int32), float(jnp.finfo(dtype).eps)
    jumps = jax.vmap(lambda to, reward: jump(to, reward, jnp.zeros(goods, dtype), stated=True))
    unlimited = jnp.full(count, jnp.inf, dtype)
    floors = Pool(baskets, jumps(jnp.full(count, count), jnp.zeros(count, dtype)), unlimited)
    stated = Pool(pairs.better, jumps(pairs.worse, pairs.margin), pairs.stated.astype(dtype))

    # Uneven, so that the trickles themselves do not tie.
    drops = jnp.asarray(np.random.default_rng(0).uniform(1, 2, count), dtype)

    def best_mixtures(values: Array, slopes: Array) -> tuple[Pool, Array, Array]:
        def at(own: tuple[Array, Array]) -> tuple[Move, Array, Array]:
            basket, slope = own
            mates, skip = leader == leader[basket], ~active[basket]
            mixture, slope, bounded, verified = best_mixture(
                points, points[:, basket], mates, values - values[basket], None, slope, skip
            )
            return mix(mixture, None), slope, skip | (bounded & verified)

        moves, slopes, verified = solve_each(at, (baskets, slopes), points)
        capacity = jnp.where(active & verified, unlimited, 0)
        return Pool(baskets, moves, capacity), slopes, verified.all()

    def one_round(last: _Round) -> _Round:
        basis, pair_count = last.compromise.basis, len(pairs.better)
        outflow = stated.net_outflow(last.full.astype(dtype), count)
        inverse, flows, values = solve_basis(basis, outflow)
        mixtures, slopes, verified = best_mixtures(values, last.compromise.slopes)
        # The pool keeps the last basis's mixtures. Pairs have one place only, as they can be full.
        kept = basis._replace(capacity=jnp.where(last.places < pair_count, 0, basis.capacity))
        pool = jax.tree.map(lambda *a: jnp.concatenate(a), stated, kept, floors, mixtures)
        places = jnp.where(last.places < pair_count, last.places, pair_count + baskets)
        full = jnp.pad(last.full, (0, 3 * count))
        tolerance = eps * (16 + last.number.astype(dtype) / 4) * (1 + jnp.abs(values).max())
        start = Vertex(places, full, inverse, flows, matmul(drops, inverse), values)
        end, pivots = pivot_to_optimum(pool, start, tolerance)

        # With no pivot the values and flows are each optimal for the other, if the flows are valid.
        valid = jnp.abs(flows - jnp.clip(flows, 0, basis.capacity)).max() <= eps**0.5
        sound = jnp.isfinite(values).all()
        proven = (pivots == 0) & verified & valid & sound
        compromise = Compromise(
            values, pool.take(end.basis), slopes, tolerance, if_proven(code, proven)
        )
        unfinished = (pivots > 0) & sound
        return _Round(compromise, end.basis, end.full[:pair_count], unfinished, last.number + 1)

    zeros = jnp.zeros_like(points.T)
    start = _Round(
        compromise=Compromise(zeros[:, 0], floors, zeros, zeros[0, 0], code),
        places=len(pairs.better) + baskets,
        full=jnp.zeros_like(pairs.stated),
        unfinished=code == Status.SOLVED,
        number=jnp.int32(0),
    )
    limit = 200 + count + 4 * len(pairs.better) // count
    return lax.while_loop(
        lambda last: last.unfinished & (last.number < limit),
        one_round,
        varying_like(start, points, pairs, leader),
    ).compromise


@jax.custom_jvp
def differentiable_values(compromise: Compromise, points: Array) -> Array:
    """The values, which change so that the moves of the basis stay tight."""
    return compromise.values


@differentiable_values.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (values, basis, slopes, _, _), points = primals
    d_points = tangents[1]
    change = jax.vmap(Move.reward_change, (0, 0, None, 1, None))
    d_rewards = change(basis.move, slopes[basis.owner], d_points, d_points[:, basis.owner], None)
    return first_order_only(values, points), matmul(basis.inverse(), d_rewards)
