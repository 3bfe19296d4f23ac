"""What `compare` and `utility_bounds` share: queries and a reference, in standard form."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import as_rows, as_vector
from jaxopt_models._preference.preferences import (
    Pairs,
    Preferences,
    baskets_of,
    in_common_dtype,
    pair_tables,
    preferences_status,
    units,
)
from jaxopt_models._preference.reachability import Order, indifference_classes, peel
from jaxopt_models._status import Status, first_failure, first_status


class Question(NamedTuple):
    points: Array  # (n, m + 1): the baskets, then the reference
    targets: Array  # (1 + q, n): the reference, then the queries
    unit: Array
    pairs: Pairs
    order: Order
    code: Array

    def at_least_as_good_as(self, target: Array) -> tuple[Array, Array]:
        """Which points are surely as good as the target, and whether the solver failed.

        Unless the reference is among them, the others are not worked out.
        """
        alive = jnp.full(self.points.shape[1], self.code == Status.SOLVED)
        state = peel(self.points, self.order, alive, target)
        return state.alive & state.alive[-1], state.failed


def as_arguments(prefs: Preferences, queries: Any, reference: Any) -> tuple[Any, ...]:
    goods = baskets_of(prefs).shape[1]
    queries = as_rows("queries", queries, goods)
    return in_common_dtype(prefs, queries, as_vector("reference", reference, goods))


def in_units(baskets: Array, queries: Array, reference: Array, unit: Array) -> tuple[Array, Array]:
    """A question's `points` and `targets`."""
    reference = reference[None]
    points = jnp.concatenate([baskets, reference]) / unit[None]
    return points.T, jnp.concatenate([reference, queries]) / unit[None]


def pose(prefs: Preferences, queries: Array, reference: Array) -> Question:
    code = first_failure(
        preferences_status(prefs),
        first_status(
            (~jnp.isfinite(queries).all(), Status.INVALID_QUERIES),
            (~jnp.isfinite(reference).all(), Status.INVALID_REFERENCE),
        ),
    )
    baskets, queries, reference = lax.stop_gradient(
        (jnp.asarray(prefs.baskets), queries, reference)
    )
    unit = units(jnp.concatenate([baskets, reference[None]]))
    points, targets = in_units(baskets, queries, reference, unit)
    pairs = pair_tables(prefs, len(baskets) + 1)
    return Question(points, targets, unit, pairs, *indifference_classes(points, pairs, code))
