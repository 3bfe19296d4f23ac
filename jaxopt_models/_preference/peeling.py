"""Which baskets are surely at least as good as a target, found without any utility values.

From a basket one may move along a stated pair, or to a random member of a mixture that it
dominates. Expected utility never rises on such a move, and a basket is surely at least as good as
the target exactly when some way of moving reaches the target with probability 1.

Baskets that can circle among one another for ever are necessarily indifferent, and form a class.
With the classes known, no walk can go on for ever, so it is enough to peel: remove any class that
has no move out of itself into what is left. Whatever survives reaches the target.

A basket with no move to a mixture has a plane that parts it from the rest. The planes of one peel
without a target are kept. Most of them part their basket from a target too, and need no new solve.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like, when
from jaxopt_models._preference.mixtures import dominates_mixture
from jaxopt_models._preference.order import Order
from jaxopt_models._preference.projected_gradient import EMPTY
from jaxopt_models._preference.projection import dot, magnitude
from jaxopt_models._preference.relations import count_into
from jaxopt_models._preference.standard_form import with_target


class Planes(NamedTuple):
    slopes: Array  # (n, m)
    turn: Array  # (m,) when a basket was peeled; its plane parts it from those peeled later

    def crossed_by(self, points: Array, target: Array) -> Array:
        """Which planes may fail to part their basket from the target."""
        offsets = target[:, None] - points
        # Any part of a slope may be rounding error of the largest.
        reach = jnp.abs(offsets).max(0) + magnitude(target).max()
        rounding = 256 * jnp.finfo(target.dtype).eps * jnp.abs(self.slopes).max(0) * reach
        return ~(dot(self.slopes, offsets) > rounding)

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


def peel_toward(
    target: Array, points: Array, order: Order, planes: Planes, wanted: Array
) -> tuple[Array, Array]:
    """Which points are surely as good as the target, and whether the solver failed.

    If none of the wanted points is, the others are not worked out and all come back False.
    """
    crossed = planes.crossed_by(points, target)
    corners = with_target(points, target)

    def step(state: Peeling) -> Peeling:
        basket = jnp.where(state.unexamined(), planes.turn, 0).argmin().astype(jnp.int32)
        state, _ = _examine(state, corners, order, basket)
        early = state.alive & planes.cleared(state.alive & crossed)

        def skip_ahead(state: Peeling) -> Peeling:
            witness_lost = jnp.pad(early, (0, 1))[state.witness]
            return state.without(early, count_into(order.over_bits, early), witness_lost)

        return when(early.any(), skip_ahead, state, order)

    start = _start(points, order, wanted.any() & ~planes.cleared(crossed))
    end = lax.while_loop(
        lambda state: state.unexamined().any() & (state.alive & wanted).any() & ~state.failed,
        step,
        varying_like(start, points, order, planes, target),
    )
    return end.alive & (end.alive & wanted).any(), end.failed
