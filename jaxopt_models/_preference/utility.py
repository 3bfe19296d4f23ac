"""`fit_utility`: one utility function that agrees with the preferences."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import as_array, as_rows, cast, differentiable_if, nan_unless
from jaxopt_models._batching import map_in_pieces
from jaxopt_models._preference.deduction.knowledge import deduce
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.reading.goods import UNNAMED, Goods
from jaxopt_models._preference.scheduling import for_each_consumer
from jaxopt_models._preference.standard_form import (
    in_common_dtype,
    in_units,
    refilled,
    units,
    with_spare_pairs,
)
from jaxopt_models._preference.valuation.policy_iteration import (
    differentiable,
)
from jaxopt_models._preference.valuation.subgradients import (
    differentiable_slope,
)
from jaxopt_models._preference.valuation.surface import Surface, least_surface, with_floor
from jaxopt_models._results import Indexable
from jaxopt_models._status import (
    Status,
    StatusArray,
    raise_if_invalid,
)


@chex.dataclass(frozen=True, mappable_dataclass=False, eq=False, repr=False)
class Utility(Indexable):
    """u(x) = minᵢ valuesᵢ + subgradientsᵢ · (x − basketsᵢ). Unless `ok`, it is NaN.

    A basket that is masked out has NaN for its value and subgradient, and no part in u.
    """

    values: Array
    subgradients: Array
    baskets: Array
    status: StatusArray
    _: dataclasses.KW_ONLY
    goods: Goods = UNNAMED

    def _shown(self) -> dict[str, Any]:
        return {"values": self.values, "subgradients": self.subgradients}

    def __call__(self, x: Any) -> Array:
        """The utility of one basket (n,), or of each row of (q, n)."""
        x, goods = as_array("x", self.goods.select("x", x)), self.baskets.shape[-1]
        if x.shape == (goods,) or (x.ndim == 0 and goods == 1):
            return self(x.reshape(1, goods))[..., 0]
        return _evaluate(self, cast(as_rows("x", x, goods), self.values.dtype))


@jax.jit
def _evaluate(u: Utility, x: Array) -> Array:
    if u.values.ndim > 1:
        return jax.vmap(_evaluate, (0, None))(u, x)
    present, known = ~jnp.isnan(u.values), jnp.isfinite(x).all(1)
    # With every basket masked out, u is the constant 0.
    values = jnp.where(present.any(), jnp.where(present, u.values, jnp.inf), 0)
    slopes, x = jnp.where(present[:, None], u.subgradients, 0), jnp.where(known[:, None], x, 0)
    values, slopes, baskets, x = differentiable_if(u.ok, (values, slopes, u.baskets, x))

    def heights(values: Array, slopes: Array, baskets: Array, x: Array) -> Array:
        return values + (slopes * (x - baskets)).sum(-1)

    def lowest_plane(x: Array) -> Array:
        return heights(*lax.stop_gradient((values, slopes, baskets, x[None]))).argmin()

    lowest = map_in_pieces(lowest_plane, lax.stop_gradient(x), baskets.nbytes)
    return nan_unless(u.ok & known, heights(values[lowest], slopes[lowest], baskets[lowest], x))


def as_utility(prefs: Preferences, surface: Surface, margins: Array | None = None) -> Utility:
    """The surface as a function of the baskets, and of the margins if they vary."""
    solution, planes, code = surface
    ok, baskets = code == Status.SOLVED, jnp.asarray(prefs.baskets)
    unit = units(baskets)
    points, margins = differentiable_if(ok, (in_units(baskets, unit), margins))

    # A concave utility is flattest at the top, so floats should be densest there.
    best = solution.values.above(solution.values.high.argmax())[:-1].argmax()
    values = differentiable(
        solution.values.above(best), solution, with_floor(points), None, margins
    )
    values = values[:-1] - values[best]
    slopes = jax.vmap(differentiable_slope, (0, None, None, 0))(
        planes, points, values, jnp.arange(len(baskets), dtype=jnp.int32)
    )
    present = ok & prefs.basket_mask
    return Utility(
        values=nan_unless(present, values),
        subgradients=nan_unless(present[:, None], slopes / unit[None]),
        baskets=baskets,
        status=StatusArray(code),
    )


def _solve(prefs: Preferences) -> Surface:
    knowledge = deduce(prefs)
    return least_surface(knowledge.points, knowledge.margins, knowledge.code)


@jax.jit
def _fit_utility(prefs: Preferences) -> Utility:
    prefs = refilled(prefs)
    return as_utility(prefs, for_each_consumer(_solve, prefs, problems=len(prefs.baskets)))


def fit_utility(prefs: Preferences) -> Utility:
    """A concave nondecreasing utility that agrees with the preferences.

    Of all such utilities, each basket is as little above the worst as it can be, and has the
    flattest plane that it can. The best basket has the value 0.

    >>> u = fit_utility(Preferences([[0.0], [0.25], [1.0]], strict=[(2, 1), (1, 0)]))
    >>> u.values.tolist()
    [-2.0, -1.0, 0.0]
    """
    utility = _fit_utility(*in_common_dtype(with_spare_pairs(prefs)))
    raise_if_invalid(utility.status.code)
    return dataclasses.replace(utility, goods=prefs.goods)
