"""`fit_nearest_utility`: the utility that contradicts noisy preferences least."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import differentiable_if, nan_unless
from jaxopt_models._preference.deduction.classes import indifference_classes
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.scheduling import for_each_consumer
from jaxopt_models._preference.standard_form import (
    Pairs,
    all_pairs,
    in_common_dtype,
    points_of,
    preferences_status,
    refilled,
    strict_and_weak,
)
from jaxopt_models._preference.utility import Utility, as_utility
from jaxopt_models._preference.valuation.least_violation import (
    Compromise,
    differentiable_values,
    least_violation,
)
from jaxopt_models._preference.valuation.surface import Surface, least_surface
from jaxopt_models._status import Status, raise_if_invalid


@chex.dataclass(frozen=True, mappable_dataclass=False, eq=False, repr=False)
class NearestUtility(Utility):
    """A `Utility`, and by how much it falls short of the stated pairs."""

    strict_violations: Array  # max(0, 1 − u(i) + u(j)) for each strict pair (i, j)
    weak_violations: Array  # max(0, u(j) − u(i)) for each weak pair
    violation: Array  # their sum
    inconsistency: Array  # that sum over the number of strict pairs: 0 if consistent, at most 1

    def _shown(self) -> dict[str, Any]:
        return super()._shown() | {"violation": self.violation, "inconsistency": self.inconsistency}


def _violations(pairs: Pairs, values: Array, error: Array) -> Array:
    shortfall = pairs.margin - (values[pairs.better] - values[pairs.worse])
    return jnp.where(pairs.stated & (shortfall > error), shortfall, 0)


def _relaxed(pairs: Pairs, contested: Pairs, values: Array, error: Array) -> Array:
    """The table of margins that can all be met, with room for the error in the values."""
    attained = values[pairs.better] - values[pairs.worse] - error
    margin = jnp.where(contested.stated, jnp.minimum(pairs.margin, attained), pairs.margin)
    return pairs._replace(margin=margin).table(len(values))


def _solve(prefs: Preferences) -> tuple[Compromise, Pairs, Surface]:
    points, pairs = points_of(prefs), all_pairs(prefs)
    count = points.shape[1]
    # As weak pairs they give the same classes, and no contradiction stops the search.
    weakened = jnp.minimum(pairs.table(count), 0)
    order, _, code = indifference_classes(
        points, weakened, jnp.ones(count, bool), preferences_status(prefs)
    )
    own = order.leader[pairs.better]
    within = pairs.stated & (own == order.leader[pairs.worse])
    in_conflict = jnp.zeros(count, bool).at[own].max(within & (pairs.margin > 0))
    contested = pairs._replace(stated=within & in_conflict[own])
    compromise = least_violation(points, contested, order.leader, in_conflict[order.leader], code)
    margins = _relaxed(pairs, contested, compromise.values, compromise.error)
    return compromise, contested, least_surface(points, margins, compromise.code)


@jax.jit
def _fit_nearest_utility(prefs: Preferences) -> NearestUtility:
    prefs = refilled(prefs)
    compromise, contested, surface = for_each_consumer(_solve, prefs, problems=len(prefs.baskets))
    ok = surface.code == Status.SOLVED
    points = differentiable_if(ok, points_of(prefs))
    values, error = differentiable_values(compromise, points), compromise.error
    utility = as_utility(prefs, surface, _relaxed(all_pairs(prefs), contested, values, error))
    violations = nan_unless(ok, _violations(contested, values, error))
    strict, weak = strict_and_weak(prefs, violations)
    total = violations.sum()
    return NearestUtility(
        **vars(utility),
        strict_violations=strict,
        weak_violations=weak,
        violation=total,
        inconsistency=total / jnp.maximum(prefs.strict_mask.sum(dtype=total.dtype), 1),
    )


def fit_nearest_utility(prefs: Preferences) -> NearestUtility:
    """A concave nondecreasing utility with the least total violation of the stated pairs.

    A pair that is stated twice counts twice. For consistent data this is `fit_utility`.

    >>> prefs = Preferences([[0.0], [1.0], [2.0]], strict=[(1, 0), (1, 2)])
    >>> u = fit_nearest_utility(prefs)
    >>> u.strict_violations.tolist(), float(u.inconsistency)
    ([0.0, 1.0], 0.5)
    """
    utility = _fit_nearest_utility(*in_common_dtype(prefs))
    raise_if_invalid(utility.status.code)
    return dataclasses.replace(utility, goods=prefs.goods)
