"""Which baskets are surely at least as good as a target, found without any utility values.

From a basket one may move along a stated pair, or to a random member of a mixture that it
dominates. Expected utility never rises on such a move, and a basket is surely at least as good as
the target exactly when some way of moving reaches the target with probability 1.

Baskets that can circle among one another for ever are necessarily indifferent, and form a class;
the data are inconsistent exactly when a class holds a strict pair. With the classes known, no walk
can go on for ever, so it is enough to peel: remove any class that has no move out of itself into
what is left. Whatever survives reaches the target.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.mixtures import dominates_mixture
from jaxopt_models._preference.preferences import Pairs
from jaxopt_models._preference.projected_gradient import EMPTY
from jaxopt_models._status import Status, first_status


class Order(NamedTuple):
    leader: Array  # (m,) the first basket of each basket's class
    over: Array  # (m, m) over[j, i]: j leads a class that pairs and dominance put below i's


class Peeling(NamedTuple):
    alive: Array  # (m,)
    exposed: Array  # (m,) has no move out of its class
    pair_moves: Array  # (m,) the number of live classes below
    witness: Array  # (n + 1, m) the classes in a mixture that the basket dominates, or EMPTY
    failed: Array

    def unexamined(self) -> Array:
        return self.alive & ~self.exposed & (self.pair_moves == 0) & (self.witness == EMPTY).all(0)


def peel(points: Array, order: Order, alive: Array, target: Array | None) -> Peeling:
    """Peel until nothing more comes off. With a target, stop early if the last basket does."""
    goods, count = points.shape
    index = jnp.arange(count, dtype=jnp.int32)
    leader = order.leader
    candidates, classes = points, leader
    if target is not None:
        candidates = jnp.concatenate([points, target[:, None]], axis=1)
        classes = jnp.append(leader, jnp.int32(count))
    padding = (0, len(classes) - count)

    def unfinished(state: Peeling) -> Array:
        return state.unexamined().any() & ~state.failed & (target is None or state.alive[-1])

    def examine(state: Peeling) -> Peeling:
        basket = jnp.where(state.unexamined(), index, 0).max()
        own = leader[basket]
        available = jnp.pad(state.alive, padding, constant_values=True)
        move = dominates_mixture(candidates, points[:, basket], available, classes != own)
        used = (
            move.bounded & (move.support >= 0) & (move.support < len(classes)) & (move.weights > 0)
        )
        found = jnp.where(used, classes[move.support], EMPTY)
        witness = jnp.where(index[None] == basket, found[:, None], state.witness)
        exposed = state.exposed | ((index == basket) & ~move.bounded)
        remove = jnp.all(exposed, where=leader == own)
        return Peeling(
            alive=state.alive & ~(remove & (leader == own)),
            exposed=exposed,
            pair_moves=state.pair_moves - (remove & order.over[own]).astype(jnp.int32),
            witness=jnp.where(remove & (witness == own).any(0, keepdims=True), EMPTY, witness),
            failed=~move.finished | (move.bounded & ~used.any()),
        )

    start = Peeling(
        alive=alive,
        exposed=jnp.zeros(count, bool),
        pair_moves=(order.over & alive[:, None]).sum(0, dtype=jnp.int32),
        witness=jnp.full((goods + 1, count), EMPTY, jnp.int32),
        failed=jnp.array(False),
    )
    return lax.while_loop(unfinished, examine, varying_like(start, points, order, target))


def _closure(relation: Array) -> Array:
    """The transitive closure of a reflexive relation, by repeated squaring."""

    def square(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        paths = carry[0].astype(jnp.float32)
        longer = paths @ paths > 0
        return longer, (longer != carry[0]).any()

    return lax.while_loop(lambda carry: carry[1], square, varying_like((relation, True)))[0]


def indifference_classes(points: Array, pairs: Pairs, code: Array) -> tuple[Order, Array]:
    """The classes and a status. Nothing is done unless the input's `code` is SOLVED."""
    count = points.shape[1]
    index = jnp.arange(count, dtype=jnp.int32)

    def peel_and_merge(
        carry: tuple[Array, Array, Order, Array],
    ) -> tuple[Array, Array, Order, Array]:
        relation, alive, _, _ = carry
        relation = _closure(relation)
        same = relation & relation.T
        leader = same.argmax(1).astype(jnp.int32)
        order = Order(leader, (relation & ~same).T & (leader == index)[:, None])
        state = peel(points, order, alive, None)
        # With no target everything should come off. What is left moves in circles: merge each
        # circle that has no way out into one class.
        moves = relation | (state.witness[:, :, None] == index[None, None]).any(0)
        reach = _closure(moves & state.alive[:, None] & state.alive[None])
        trapped = jnp.all(reach.T, axis=1, where=reach)
        merged = relation | (trapped[:, None] & reach)
        stuck = state.alive.any() & (merged == relation).all()
        code = first_status(
            ((pairs.strict & same).any(), Status.INCONSISTENT),
            (state.failed | stuck, Status.NOT_CONVERGED),
        )
        return merged, state.alive, order, code

    dominance = (points[:, :, None] >= points[:, None]).all(0)
    start = dominance | pairs.stated, jnp.ones(count, bool), Order(index, dominance), code
    _, _, order, code = lax.while_loop(
        lambda carry: carry[1].any() & (carry[3] == Status.SOLVED),
        peel_and_merge,
        varying_like(start),
    )
    return order, code
