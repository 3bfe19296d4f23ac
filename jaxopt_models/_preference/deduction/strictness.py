"""Which of the baskets that are at least as good as a target are surely better.

They are those that can pass a strict pair on their way to the target: the upper ends of such
pairs, and then any basket with a move that may land on one already found.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.deduction.classes import Classes
from jaxopt_models._preference.envelope.mixtures import dominates_mixture
from jaxopt_models._preference.standard_form import with_target


class _Search(NamedTuple):
    better: Array
    untried: Array  # in this sweep
    grew: Array  # in this sweep
    failed: Array


def strictly_better(
    target: Array, points: Array, classes: Classes, as_good: Array, wanted: Array, eligible: Array
) -> tuple[Array, Array]:
    """The answer, which is complete for the wanted points, and whether the solver failed.

    Moves may land on the target and on `as_good`, and are sought from the `eligible` points.
    """
    above, count = classes.order.above, len(as_good)
    corners = with_target(points, target)
    available = jnp.append(as_good, True)
    # A low basket settles all that are above it.
    priority = classes.planes.turn - jnp.where(wanted, count, 0).astype(jnp.int32)

    def unfinished(search: _Search) -> Array:
        open_questions = (wanted & eligible & ~search.better).any()
        return open_questions & search.better.any() & search.untried.any() & ~search.failed

    def step(search: _Search) -> _Search:
        basket = jnp.where(search.untried, priority, 0).argmin()
        level = jnp.append(search.better, False)
        move = dominates_mixture(corners, points[:, basket], available, level)
        better = search.better | (move.bounded & above[:, basket])
        untried, grew = search.untried.at[basket].set(False) & ~better, search.grew | move.bounded
        again = grew & ~untried.any()
        return _Search(
            better, untried | (again & eligible & ~better), grew & ~again, ~move.finished
        )

    better = classes.order.strictly_raised(as_good)
    start = _Search(better, eligible & ~better, jnp.array(False), jnp.array(False))
    end = lax.while_loop(unfinished, step, varying_like(start, points, target, wanted))
    return end.better, end.failed
