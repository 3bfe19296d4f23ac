"""What follows from one consumer's data, ready to be asked about any target."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._batching import varying_like
from jaxopt_models._preference.deduction.classes import Classes, indifference_classes
from jaxopt_models._preference.deduction.peeling import peel_toward
from jaxopt_models._preference.deduction.strictness import strictly_better
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.standard_form import (
    all_pairs,
    in_units,
    preferences_status,
    units,
)
from jaxopt_models._status import Status, first_failure, first_status


class Standing(NamedTuple):
    """Which points are surely at least as good as a target, and which surely better."""

    as_good: Array
    better: Array
    failed: Array


class _Attempts(NamedTuple):
    standing: Standing  # from the last attempt
    try_shortcut: Array  # in the next
    settled: Array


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
        """The answer is complete for the wanted points.

        A lone wanted point that is far above the target needs no peel. The shortcut looks for its
        move to what is plainly as good, and only if that fails does a second attempt peel. The two
        are turns of one loop, so that the search is compiled once.
        """
        order, planes, code = self.classes
        plainly_as_good = order.raised((self.points >= target[:, None]).all(0))

        def attempt(last: _Attempts) -> _Attempts:
            shortcut = last.try_shortcut
            peeled, failed = self.as_good_as(target, wanted & ~shortcut)
            as_good = jnp.where(shortcut, plainly_as_good, peeled)
            eligible = jnp.where(shortcut, wanted, peeled)
            better, gave_up = strictly_better(
                target, self.points, self.classes, as_good, wanted, eligible
            )
            return _Attempts(
                Standing(as_good | better, better, failed | gave_up),
                try_shortcut=jnp.zeros_like(shortcut),
                settled=~shortcut | (better & wanted).any(),
            )

        parted_from_target = planes.cleared(planes.crossed_by(self.points, target))
        nothing = jnp.zeros_like(wanted)
        start = _Attempts(
            Standing(nothing, nothing, jnp.array(False)),
            try_shortcut=(wanted.sum() == 1) & (code == Status.SOLVED),
            settled=~(wanted & ~parted_from_target).any(),
        )
        end = lax.while_loop(lambda last: ~last.settled, attempt, varying_like(start, target, self))
        return end.standing


def deduce(
    prefs: Preferences, others: Array | None = None, *faults: tuple[Array, Status]
) -> Knowledge:
    baskets = jnp.concatenate([prefs.baskets] if others is None else [prefs.baskets, others])
    unit, margins = units(baskets), all_pairs(prefs).table(len(baskets))
    points, everything = in_units(baskets, unit), jnp.ones(len(baskets), bool)
    code = first_failure(preferences_status(prefs), first_status(*faults))
    return Knowledge(points, unit, margins, indifference_classes(points, margins, everything, code))


def pose(prefs: Preferences, queries: Array, reference: Array) -> tuple[Knowledge, Array]:
    """Knowledge whose last point is the reference, and the targets: the reference, then queries."""
    knowledge = deduce(
        prefs,
        reference[None],
        (~jnp.isfinite(queries).all(), Status.INVALID_QUERIES),
        (~jnp.isfinite(reference).all(), Status.INVALID_REFERENCE),
    )
    return knowledge, jnp.concatenate([reference[None], queries]) / knowledge.unit[None]
