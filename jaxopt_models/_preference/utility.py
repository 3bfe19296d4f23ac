"""`fit_utility`: one utility function that agrees with the preferences."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import as_array, as_rows, cast, differentiable_if, nan_unless
from jaxopt_models._preference.policy_iteration import differentiable, least_values
from jaxopt_models._preference.preferences import (
    Preferences,
    in_common_dtype,
    pair_tables,
    preferences_status,
    units,
)
from jaxopt_models._preference.reachability import indifference_classes
from jaxopt_models._status import Result, Status, StatusArray, first_failure, raise_if_invalid


@chex.dataclass(frozen=True, mappable_dataclass=False)
class Utility(Result):
    """u(x) = minᵢ valuesᵢ + subgradientsᵢ · (x − basketsᵢ). Unless `ok`, it is NaN."""

    values: Array
    subgradients: Array
    baskets: Array
    status: StatusArray

    def __call__(self, x: Any) -> Array:
        """The utility of one basket (n,), or of each row of (q, n)."""
        x, goods = as_array("x", x), self.baskets.shape[-1]
        if x.shape == (goods,) or (x.ndim == 0 and goods == 1):
            return self(x.reshape(1, goods))[..., 0]
        return _evaluate(self, cast(as_rows("x", x, goods), self.values.dtype))


@jax.jit
def _evaluate(u: Utility, x: Array) -> Array:
    if u.values.ndim > 1:
        return jax.vmap(_evaluate, (0, None))(u, x)
    values, slopes, baskets, x = differentiable_if(u.ok, (u.values, u.subgradients, u.baskets, x))
    return (values[None] + (slopes[None] * (x[:, None] - baskets[None])).sum(-1)).min(1)


@jax.jit
def _fit_utility(prefs: Preferences) -> Utility:
    baskets = jnp.asarray(prefs.baskets)
    count, unit = len(baskets), units(baskets)
    points = baskets.T / unit[:, None]
    pairs = pair_tables(prefs, count)
    _, code = indifference_classes(lax.stop_gradient(points), pairs, preferences_status(prefs))

    # The target is only a floor here: no mixture may use it.
    points = jnp.pad(points, ((0, 0), (0, 1)))
    active = jnp.pad(jnp.full(count, code == Status.SOLVED), (0, 1))
    solution = least_values(lax.stop_gradient(points), pairs, active, None)
    code = first_failure(code, solution.code)
    ok = code == Status.SOLVED

    # A concave utility is flattest at the top, so floats should be densest there.
    best = solution.values.above(solution.values.high.argmax()).argmax()
    points = differentiable_if(ok, points)
    values = differentiable(solution.values.above(best), solution, points, None)
    values, slopes = nan_unless(ok, (values[:-1] - values[best], solution.slopes / unit[None]))
    return Utility(values=values, subgradients=slopes, baskets=baskets, status=StatusArray(code))


def fit_utility(prefs: Preferences) -> Utility:
    """A concave nondecreasing utility that agrees with the preferences.

    Of all such utilities, each basket is as little above the worst as it can be. The best basket
    has the value 0.

    >>> u = fit_utility(Preferences([[0.0], [0.25], [1.0]], strict=[(2, 1), (1, 0)]))
    >>> u.values.tolist()
    [-2.0, -1.0, 0.0]
    """
    utility = _fit_utility(*in_common_dtype(prefs))
    raise_if_invalid(utility.status.code)
    return utility
