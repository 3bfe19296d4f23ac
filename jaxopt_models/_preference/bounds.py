"""`utility_bounds`: the range of u(query) − u(reference).

The lower bound is the envelope, at the query, of the least values with u(reference) = 0. The upper
bound is minus the lower bound with the roles swapped.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import as_scalar, cast, differentiable_if, nan_unless
from jaxopt_models._batching import map_in_pieces
from jaxopt_models._preference.derivatives import first_order_only
from jaxopt_models._preference.mixtures import Mixture, best_mixture
from jaxopt_models._preference.policy_iteration import differentiable, least_values
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.questions import as_arguments, in_units, pose
from jaxopt_models._status import (
    Result,
    Status,
    StatusArray,
    first_failure,
    first_status,
    raise_if_invalid,
)


@chex.dataclass(frozen=True, mappable_dataclass=False)
class Bounds(Result):
    """Bounds may be infinite. Unless `ok`, they are NaN."""

    lower: Array
    upper: Array
    status: StatusArray


@jax.custom_jvp
def _height(
    mixture: Mixture, slope: Array, values: Array, points: Array, x: Array, max_slope: Any
) -> Array:
    return mixture.mean(values) - mixture.cost(max_slope)


@_height.defjvp
def _differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
    mixture, slope = primals[:2]
    change = mixture.mean(tangents[2]) + mixture.height_change(slope, *tangents[3:])
    return first_order_only(_height(*primals), primals[2:]), change


@jax.jit
def _bounds(prefs: Preferences, queries: Array, reference: Array, max_slope: Any) -> Bounds:
    question = pose(prefs, queries, reference)
    code, count = question.code, len(queries)
    if max_slope is not None:
        valid = (max_slope >= 0) & (max_slope < jnp.inf)
        code = first_failure(first_status((~valid, Status.INVALID_MAX_SLOPE)), code)
    baskets, queries, reference, max_slope = differentiable_if(
        code == Status.SOLVED, (jnp.asarray(prefs.baskets), queries, reference, max_slope)
    )
    points, targets = in_units(baskets, queries, reference, question.unit)
    max_slope = None if max_slope is None else max_slope * question.unit

    def with_target(points: Array, target: Array) -> Array:
        return jnp.concatenate([points, target[:, None]], axis=1)

    def values_above(target: Array) -> tuple[Array, Array, Array]:
        if max_slope is None:
            finite, failed = question.at_least_as_good_as(lax.stop_gradient(target))
        else:
            finite, failed = jnp.full(points.shape[1], code == Status.SOLVED), jnp.array(False)
        active = jnp.append(finite, finite[-1])
        inputs = with_target(points, target), max_slope
        fixed_points, fixed_slope = lax.stop_gradient(inputs)
        solution = least_values(fixed_points, question.pairs, active, fixed_slope)
        inputs = differentiable_if(solution.code == Status.SOLVED, inputs)
        values = differentiable(solution.values.high, solution, *inputs)
        return values, active, first_status((failed, Status.NOT_CONVERGED), default=solution.code)

    member_bytes = 4 * points.shape[1] ** 2 * points.dtype.itemsize
    values, active, codes = map_in_pieces(values_above, targets, member_bytes)

    def lower_bound(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        """The least u(targets[top]) − u(targets[base])."""
        top, base = ends
        inputs = values[base], with_target(points, targets[base]), targets[top], max_slope
        heights, corners, x, limit = lax.stop_gradient(inputs)
        mixture, slope, bounded, verified = best_mixture(
            corners, x, active[base], heights, limit, jnp.zeros_like(x), skip=~active[base, -1]
        )
        height = _height(mixture, slope, *differentiable_if(bounded & verified, inputs))
        return jnp.where(bounded, height, -jnp.inf), verified

    own, common = jnp.arange(1, count + 1), jnp.zeros(count, int)
    ends = jnp.concatenate([own, common]), jnp.concatenate([common, own])
    least, verified = map_in_pieces(lower_bound, ends, 4 * points.nbytes)
    code = first_failure(code, codes.max(), first_status((~verified.all(), Status.NOT_CONVERGED)))
    lower, upper = nan_unless(code == Status.SOLVED, (least[:count], 0 - least[count:]))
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
    prefs, queries, reference = as_arguments(prefs, queries, reference)
    if max_slope is not None:
        max_slope = cast(as_scalar("max_slope", max_slope), queries.dtype)
    bounds = _bounds(prefs, queries, reference, max_slope)
    raise_if_invalid(bounds.status.code)
    return bounds
