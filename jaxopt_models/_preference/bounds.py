"""`utility_bounds`: the range of u(query) − u(reference).

The lower bound is the envelope, at the query, of the least values with u(reference) = 0. The upper
bound is minus the lower bound with the roles swapped.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import as_scalar, cast, differentiable_if, nan_unless
from jaxopt_models._batching import map_in_pieces
from jaxopt_models._derivatives import first_order_only
from jaxopt_models._preference.convergence import if_proven
from jaxopt_models._preference.deduction.knowledge import pose
from jaxopt_models._preference.envelope.mixtures import Mixture, best_mixture
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.scheduling import for_each_consumer, solve_each
from jaxopt_models._preference.standard_form import as_question, in_units, refilled, with_target
from jaxopt_models._preference.valuation.policy_iteration import (
    Solution,
    differentiable,
    least_values,
)
from jaxopt_models._results import Indexable
from jaxopt_models._status import (
    Status,
    StatusArray,
    first_failure,
    first_status,
    raise_if_invalid,
)

# Queries × baskets. Each takes about 11 bytes.
_MAX_ENTRIES = 2**28


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class Bounds(Indexable):
    """Bounds may be infinite. Unless `ok`, they are NaN."""

    lower: Array
    upper: Array
    status: StatusArray

    def _shown(self) -> dict[str, Any]:
        return {"lower": self.lower, "upper": self.upper}


class _Least(NamedTuple):
    """The least u(top) − u(base), for each of `_ends`, as the mixture that attains it."""

    mixture: Mixture
    slope: Array
    finite: Array


def _ends(queries: int) -> tuple[Array, Array]:
    """The target numbers of the top and of the base, for each lower and then each upper bound."""
    own, common = jnp.arange(1, queries + 1), jnp.zeros(queries, int)
    return jnp.concatenate([own, common]), jnp.concatenate([common, own])


def _solve(
    prefs: Preferences, queries: Array, reference: Array, max_slope: Array | None
) -> tuple[Solution, _Least, Array, Array]:
    knowledge, targets = pose(prefs, queries, reference)
    points, code, count = knowledge.points, knowledge.code, knowledge.points.shape[1]
    if max_slope is None:
        wanted = jnp.arange(count) == count - 1
        finite, failed = solve_each(
            lambda target: knowledge.as_good_as(target, wanted), targets, points
        )
        code = if_proven(code, ~failed)
    else:
        valid = (max_slope >= 0) & (max_slope < jnp.inf)
        code = first_failure(first_status((~valid, Status.INVALID_MAX_SLOPE)), code)
        finite, max_slope = jnp.ones((len(targets), count), bool), max_slope * knowledge.unit
    active = jnp.hstack([finite, finite[:, -1:]]) & (code == Status.SOLVED)

    def values_above(own: tuple[Array, Array]) -> Solution:
        return least_values(with_target(points, own[0]), knowledge.margins, own[1], max_slope)

    solutions = solve_each(values_above, (targets, active), points, problems=count)

    def lower_bound(ends: tuple[Array, Array]) -> tuple[_Least, Array]:
        x, base = targets[ends[0]], ends[1]
        corners, heights = with_target(points, targets[base]), solutions.values.high[base]
        mixture, slope, bounded, verified = best_mixture(
            corners, x, active[base], heights, max_slope, jnp.zeros_like(x), skip=~active[base, -1]
        )
        return _Least(mixture, slope, bounded), verified

    least, verified = solve_each(lower_bound, _ends(len(queries)), points)
    code = if_proven(first_failure(code, solutions.code.max()), verified)
    return solutions, least, knowledge.unit, code


@jax.custom_jvp
def _height(least: _Least, values: Array, points: Array, x: Array, max_slope: Any) -> Array:
    return least.mixture.mean(values) - least.mixture.cost(max_slope)


@_height.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
    mixture, slope, _ = primals[0]
    change = mixture.mean(tangents[1]) + mixture.height_change(slope, *tangents[2:])
    return first_order_only(_height(*primals), primals[1:]), change


@jax.jit
def _bounds(prefs: Preferences, queries: Array, reference: Array, max_slope: Any) -> Bounds:
    prefs, count = refilled(prefs), len(queries)
    solutions, least, unit, code = for_each_consumer(
        _solve, prefs, queries, reference, max_slope, problems=(count + 1) * len(prefs.baskets)
    )

    # The same numbers again, as functions of the input.
    ok = code == Status.SOLVED
    baskets, queries, reference, max_slope = differentiable_if(
        ok, (prefs.baskets, queries, reference[None], max_slope)
    )
    points = in_units(jnp.concatenate([baskets, reference]), unit)
    targets = in_units(jnp.concatenate([reference, queries]), unit).T
    max_slope = None if max_slope is None else max_slope * unit

    def values_above(own: tuple[Solution, Array]) -> Array:
        solution, corners = own[0], with_target(points, own[1])
        return differentiable(solution.values.high, solution, corners, max_slope, None)

    values = map_in_pieces(
        jax.checkpoint(values_above), (solutions, targets), points.shape[1] * points.nbytes
    )

    def lower_bound(least: _Least, top: Array, base: Array) -> Array:
        inputs = values[base], with_target(points, targets[base]), targets[top], max_slope
        height = _height(least, *differentiable_if(least.finite, inputs))
        return jnp.where(least.finite, height, -jnp.inf)

    heights = jax.vmap(lower_bound)(least, *_ends(count))
    lower, upper = nan_unless(ok, (heights[:count], 0 - heights[count:]))
    return Bounds(lower=lower, upper=upper, status=StatusArray(code))


def utility_bounds(
    prefs: Preferences, queries: Any, reference: Any, *, max_slope: Any = None
) -> Bounds:
    """The least and greatest u(query) − u(reference) over the utilities that agree with the data.

    Without `max_slope`, a limit on every partial slope of u, any such utility can be scaled up, so
    each bound is infinite on at least one side unless the two baskets are indifferent.

    >>> prefs = Preferences([[0.0], [1.0]], strict=[(1, 0)])
    >>> b = utility_bounds(prefs, [[0.5]], reference=[0.0], max_slope=4.0)
    >>> b.lower.tolist(), b.upper.tolist()
    ([0.5], [2.0])
    """
    prefs, queries, reference = as_question(prefs, queries, reference, _MAX_ENTRIES)
    if max_slope is not None:
        max_slope = cast(as_scalar("max_slope", max_slope), queries.dtype)
    bounds = _bounds(prefs, queries, reference, max_slope)
    raise_if_invalid(bounds.status.code)
    return bounds
