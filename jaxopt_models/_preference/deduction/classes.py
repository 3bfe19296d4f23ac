"""The classes of necessarily indifferent baskets.

The data are inconsistent exactly when a class holds a strict pair. With no target, peeling takes
every class off. What it leaves moves in circles, and each circle with no way out is a new class.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.deduction.order import Order, as_order
from jaxopt_models._preference.deduction.peeling import Planes, peel_all
from jaxopt_models._preference.deduction.relations import closure, dominance
from jaxopt_models._status import Status, first_status


class Classes(NamedTuple):
    order: Order
    planes: Planes
    code: Array


def indifference_classes(points: Array, margins: Array, alive: Array, code: Array) -> Classes:
    """The classes among the live points, if `code` is SOLVED. A contradiction ends the search."""
    index = jnp.arange(points.shape[1], dtype=jnp.int32)

    def peel_and_merge(
        carry: tuple[Array, Planes, Array, Array],
    ) -> tuple[Array, Planes, Array, Array]:
        relation, planes, alive, _ = carry
        order = as_order(closure(relation), margins)
        contradiction = ((margins > 0) & order.above.T).any()
        state, planes = peel_all(points, order, alive & ~contradiction, planes)
        moves = order.above | (state.witness[:, :, None] == index[None, None]).any(0)
        reach = closure(moves & state.alive[:, None] & state.alive[None])
        trapped = jnp.all(reach.T, axis=1, where=reach)
        merged = order.above | (trapped[:, None] & reach)
        stuck = state.alive.any() & (merged == order.above).all()
        code = first_status(
            (contradiction, Status.INCONSISTENT), (state.failed | stuck, Status.NOT_CONVERGED)
        )
        return merged, planes, state.alive, code

    relation = (dominance(points) | (margins > -jnp.inf)) & alive[:, None] & alive[None]
    relation |= index[:, None] == index[None]
    above, planes, _, code = lax.while_loop(
        lambda carry: carry[2].any() & (carry[3] == Status.SOLVED),
        peel_and_merge,
        varying_like((relation, Planes(jnp.zeros_like(points), index), alive, code)),
    )
    return Classes(as_order(above, margins), planes, code)
