"""What follows from one consumer's data, ready to be asked about any target."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import as_rows, as_vector
from jaxopt_models._batching import select, varying_like
from jaxopt_models._preference.classes import Classes, indifference_classes
from jaxopt_models._preference.peeling import peel_toward
from jaxopt_models._preference.preferences import Preferences, baskets_of
from jaxopt_models._preference.standard_form import (
    all_pairs,
    in_common_dtype,
    in_units,
    preferences_status,
    units,
)
from jaxopt_models._preference.strictness import strictly_better
from jaxopt_models._status import Status, first_failure, first_status


class Standing(NamedTuple):
    """Which points are surely at least as good as a target, and which surely better."""

    as_good: Array
    better: Array
    failed: Array


class Knowledge(NamedTuple):
    points: Array  # (n, m): the baskets, then any others of interest
    unit: Array
    margins: Array  # (m, m) the table of the stated pairs
    classes: Classes

    @property
    def code(self) -> Array:
        return self.classes.code

    def as_good_as(self, target: Array, wanted: Array) -> tuple[Array, Array]:
        order, planes, code = self.classes
        return peel_toward(target, self.points, order, planes, wanted & (code == Status.SOLVED))

    def standing(self, target: Array, wanted: Array) -> Standing:
        """The answer is complete for the wanted points."""
        order, planes, code = self.classes
        plainly_as_good = order.raised((self.points >= target[:, None]).all(0))

        def attempt(carry: tuple[Standing, Array, Array]) -> tuple[Standing, Array, Array]:
            # A lone point far above the target needs no peel: a first, quick attempt finds its move
            # to what is plainly as good.
            quick = carry[1]
            peeled, failed = self.as_good_as(target, wanted & ~quick)
            as_good, eligible = select(quick, (plainly_as_good, wanted), (peeled, peeled))
            better, gave_up = strictly_better(
                target, self.points, self.classes, as_good, wanted, eligible
            )
            done = ~quick | (better & wanted).any()
            return Standing(as_good | better, better, failed | gave_up), quick & False, done

        in_doubt = (wanted & ~planes.cleared(planes.crossed_by(self.points, target))).any()
        quick = (wanted.sum() == 1) & (code == Status.SOLVED)
        nothing = jnp.zeros_like(wanted)
        start = Standing(nothing, nothing, jnp.array(False)), quick, ~in_doubt
        return lax.while_loop(lambda carry: ~carry[2], attempt, varying_like(start, target, self))[
            0
        ]


def deduce(
    prefs: Preferences, others: Array | None = None, *faults: tuple[Array, Status]
) -> Knowledge:
    baskets = jnp.concatenate([prefs.baskets] if others is None else [prefs.baskets, others])
    unit, margins = units(baskets), all_pairs(prefs).table(len(baskets))
    points, everything = in_units(baskets, unit), jnp.ones(len(baskets), bool)
    code = first_failure(preferences_status(prefs), first_status(*faults))
    return Knowledge(points, unit, margins, indifference_classes(points, margins, everything, code))


def as_question(prefs: Preferences, queries: Any, reference: Any) -> tuple[Any, ...]:
    goods = baskets_of(prefs).shape[1]
    queries = as_rows("queries", queries, goods)
    return in_common_dtype(prefs, queries, as_vector("reference", reference, goods))


def pose(prefs: Preferences, queries: Array, reference: Array) -> tuple[Knowledge, Array]:
    """Knowledge whose last point is the reference, and the targets: the reference, then queries."""
    knowledge = deduce(
        prefs,
        reference[None],
        (~jnp.isfinite(queries).all(), Status.INVALID_QUERIES),
        (~jnp.isfinite(reference).all(), Status.INVALID_REFERENCE),
    )
    return knowledge, jnp.concatenate([reference[None], queries]) / knowledge.unit[None]
