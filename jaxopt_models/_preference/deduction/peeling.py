"""Which baskets are surely at least as good as a target, found without any utility values.

From a basket one may move along a stated pair, or to a random member of a mixture that it
dominates. Expected utility never rises on such a move, and a basket is surely at least as good as
the target exactly when some way of moving reaches the target with probability 1.

Baskets that can circle among one another for ever are necessarily indifferent, and form a class.
With the classes known, no walk can go on for ever, so it is enough to peel: remove any class that
has no move out of itself into what is left. Whatever survives reaches the target.

A basket with no move to a mixture has a plane that parts it from the rest. The planes of one peel
without a target are kept. Most of them part their basket from a target too, and need no new solve.
Where pairs are sparse, a sample of their slopes also sweeps off whole layers of baskets at once.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like, when
from jaxopt_models._preference.deduction.order import Order
from jaxopt_models._preference.deduction.relations import count_into
from jaxopt_models._preference.envelope.mixtures import dominates_mixture
from jaxopt_models._preference.envelope.projected_gradient import EMPTY
from jaxopt_models._preference.envelope.projection import dot, magnitude
from jaxopt_models._preference.standard_form import with_target

# A sweep tries this many slopes. It pays only if it spares several envelope problems.
_SLOPES, _WORTH_A_SWEEP = 128, 8
# Up to this many baskets, it is not even worth compiling.
_FEW = 64


def _heights(slopes: Array, offsets: Array, target: Array) -> tuple[Array, Array]:
    """slope · offset, and its rounding error. Any part of a slope may be error of the largest."""
    reach = jnp.abs(offsets).max(0) + magnitude(target).max()
    return dot(slopes, offsets), 256 * jnp.finfo(target.dtype).eps * jnp.abs(slopes).max(0) * reach


class Planes(NamedTuple):
    slopes: Array  # (n, m)
    turn: Array  # (m,) when a basket was peeled; its plane parts it from those peeled later

    def crossed_by(self, points: Array, target: Array) -> Array:
        """Which planes may fail to part their basket from the target."""
        heights, rounding = _heights(self.slopes, target[:, None] - points, target)
        return ~(heights > rounding)

    def cleared(self, crossed: Array) -> Array:
        """The baskets whose turn comes before that of any crossed plane."""
        return self.turn < self.turn.min(where=crossed, initial=0)


class Peeling(NamedTuple):
    alive: Array  # (m,)
    exposed: Array  # (m,) has no move out of its class
    pair_moves: Array  # (m,) the number of live classes below
    witness: Array  # (n + 1, m) the classes in a mixture that the basket dominates, or EMPTY
    failed: Array

    def unexamined(self) -> Array:
        return self.alive & ~self.exposed & (self.pair_moves == 0) & (self.witness == EMPTY).all(0)

    def without(self, removed: Array, moves_lost: Array, witness_lost: Array) -> Self:
        return self._replace(
            alive=self.alive & ~removed,
            pair_moves=self.pair_moves - moves_lost.astype(jnp.int32),
            witness=jnp.where(witness_lost.any(0, keepdims=True), EMPTY, self.witness),
        )


def _start(points: Array, order: Order, alive: Array) -> Peeling:
    goods, count = points.shape
    witness = jnp.full((goods + 1, count), EMPTY, jnp.int32)
    return Peeling(
        alive, jnp.zeros_like(alive), count_into(order.over_bits, alive), witness, jnp.array(False)
    )


def _examine(state: Peeling, points: Array, order: Order, basket: Array) -> tuple[Peeling, Array]:
    """Look for a mixture to move to, and return the plane if there is none.

    `points` may end with a target, which is a class of its own and always stays.
    """
    leader = order.leader
    count, own = len(leader), leader[basket]
    index = jnp.arange(points.shape[1], dtype=jnp.int32)
    classes = jnp.concatenate([leader, index[count:]])
    available = jnp.pad(state.alive, (0, len(index) - count), constant_values=True)
    move = dominates_mixture(points, points[:, basket], available, classes != own)
    used = move.bounded & (move.support >= 0) & (move.support < len(index)) & (move.weights > 0)
    found, here = jnp.where(used, classes[move.support], EMPTY), index[:count] == basket
    state = state._replace(
        exposed=state.exposed | (here & ~move.bounded),
        witness=jnp.where(here[None], found[:, None], state.witness),
        failed=~move.finished | (move.bounded & ~used.any()),
    )
    goes = jnp.all(state.exposed, where=leader == own)
    state = state.without(
        goes & (leader == own), goes & order.under[own], goes & (state.witness == own)
    )
    return state, move.direction[1:]


def peel_all(points: Array, order: Order, alive: Array, planes: Planes) -> tuple[Peeling, Planes]:
    """Peel without a target until nothing more comes off, and add to the planes."""
    size = points.sum(0)

    def step(carry: tuple[Peeling, Planes]) -> tuple[Peeling, Planes]:
        state, (slopes, turn) = carry
        basket = jnp.where(state.unexamined(), size, jnp.inf).argmin().astype(jnp.int32)
        after, slope = _examine(state, points, order, basket)
        turn = jnp.where(state.alive, -state.alive.sum(dtype=jnp.int32), turn)
        return after, Planes(slopes.at[:, basket].set(slope), turn)

    return lax.while_loop(
        lambda carry: carry[0].unexamined().any() & ~carry[0].failed,
        step,
        varying_like((_start(points, order, alive), planes), points, order),
    )


def _sweep(state: Peeling, points: Array, order: Order, planes: Planes, target: Array) -> Array:
    """The baskets that some slope puts below the target and below all that have a pair to follow.

    Moves to mixtures never rise on average along a slope, so no walk from there is sure to arrive.
    """
    slopes = jnp.maximum(planes.slopes[:, :: -(-len(state.alive) // _SLOPES)], 0)
    heights, rounding = _heights(slopes[:, :, None], (points - target[:, None])[:, None], target)
    in_class = jnp.bincount(order.leader, length=len(state.alive))[order.leader] > 1
    has_pair = state.alive & ((state.pair_moves > 0) | in_class)
    ceilings = (heights - rounding).min(1, where=has_pair[None], initial=0, keepdims=True)
    return (heights + rounding < ceilings).any(0)


class _Approach(NamedTuple):
    state: Peeling
    queue: Array  # (m,) the lowest is examined next
    wait: Array  # steps until the next sweep


def peel_toward(
    target: Array, points: Array, order: Order, planes: Planes, wanted: Array
) -> tuple[Array, Array]:
    """Which points are surely as good as the target, and whether the solver failed.

    If none of the wanted points is, the others are not worked out and all come back False.
    """
    crossed = planes.crossed_by(points, target)
    corners = with_target(points, target)

    def step(last: _Approach) -> _Approach:
        open_baskets = last.state.unexamined()
        basket = jnp.where(open_baskets, last.queue, jnp.inf).argmin().astype(jnp.int32)
        state, _ = _examine(last.state, corners, order, basket)
        cleared = state.alive & planes.cleared(state.alive & crossed)
        sweeping = (last.wait <= 0) & (open_baskets.sum() > _WORTH_A_SWEEP)

        def swept(known: Array) -> Array:
            return known | (state.alive & _sweep(state, points, order, planes, target))

        def skip_ahead(state: Peeling) -> Peeling:
            early = when(sweeping, swept, cleared, state) if len(crossed) > _FEW else cleared
            witness_lost = jnp.pad(early, (0, 1))[state.witness]
            return state.without(early, count_into(order.over_bits, early), witness_lost)

        after = when(sweeping | cleared.any(), skip_ahead, state, order)
        paid = (state.alive & ~after.alive).sum() > _WORTH_A_SWEEP
        return _Approach(
            after,
            # A basket that had a move is likely to find another, so others go first.
            queue=last.queue.at[basket].add(len(crossed) / 4),
            wait=jnp.where(sweeping & ~paid, 4 * _WORTH_A_SWEEP, last.wait - 1),
        )

    def unfinished(last: _Approach) -> Array:
        state = last.state
        return state.unexamined().any() & (state.alive & wanted).any() & ~state.failed

    state = _start(points, order, wanted.any() & ~planes.cleared(crossed))
    start = _Approach(state, planes.turn.astype(jnp.float32), jnp.int32(0))
    end = lax.while_loop(unfinished, step, varying_like(start, points, order, planes, target)).state
    return end.alive & (end.alive & wanted).any(), end.failed
