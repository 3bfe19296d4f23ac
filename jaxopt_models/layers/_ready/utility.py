"""`UtilityLayer`: `fit_utility`, with any convex constraints and penalty."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import cast, differentiable_if, nan_unless
from jaxopt_models._preference.preferences import Preferences
from jaxopt_models._preference.standard_form import (
    all_pairs,
    in_common_dtype,
    preferences_status,
    refilled,
)
from jaxopt_models._preference.utility import Utility
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import Status, StatusArray, first_failure, raise_if_invalid
from jaxopt_models.layers._convex_layer import ConvexLayer
from jaxopt_models.layers._parameters import as_arrays, raise_if_faulty
from jaxopt_models.layers._ready.model_terms import ModelTerms

# Every basket's plane must clear every other basket.
MAX_BASKETS = 200

# Flat planes only break ties: they raise no value unless baskets are this close, as a share of
# their range. A smaller cost is lost in the solver's tolerance.
_SLOPE_COST = 1e-3


def _linear_program(terms: ModelTerms, count: int, goods: int) -> tuple[ConvexLayer, bool]:
    """The layer, and whether it takes 1 / width last.

    In `points`, each good spans 1, so that a plane's rise is the sum of its slopes.
    """
    values, subgradients = cp.Variable(count, name="values"), cp.Variable((count, goods))
    slopes, floor = cp.Variable((count, goods), nonneg=True), cp.Variable()
    points, per_width = cp.Parameter((count, goods)), cp.Parameter((1, goods))
    margins = cp.Parameter((count, count))
    # As one matrix, CVXPY would need memory in the fourth power of the number of baskets.
    stated = [cp.Parameter(count) for _ in range(count)]
    penalty, constraints = terms.of(values, subgradients)
    used = cp.Problem(cp.Minimize(penalty), constraints).variables()
    # Subgradients in the user's units can be huge, so they are left out if they can be.
    links = [per_width] * any(variable is subgradients for variable in used)
    constraints += [subgradients == cp.multiply(slopes, link) for link in links]
    gaps = values[:, None] - values[None, :]
    rises = slopes @ points.T - cp.sum(cp.multiply(slopes, points), 1, keepdims=True)
    constraints += [
        gaps + rises + np.eye(count) >= 0,  # concavity, with room where a basket meets itself
        cp.vstack([cp.multiply(row, values[i] - values) for i, row in enumerate(stated)])
        >= margins,
        values <= 0,
        values >= floor,
    ]
    cost = cp.mean(values - floor) - floor + _SLOPE_COST * cp.sum(slopes) / count
    problem = cp.Problem(cp.Minimize(cost + penalty), constraints)
    layer = ConvexLayer(
        problem, [points, margins, *stated, *terms.parameters, *links], [values, slopes]
    )
    return layer, bool(links)


def _fit(
    terms: ModelTerms, layer: ConvexLayer, linked: bool, prefs: Preferences, extras: list[Array]
) -> Utility:
    prefs = refilled(prefs)
    code = preferences_status(prefs)
    baskets = differentiable_if(code == Status.SOLVED, jnp.asarray(prefs.baskets))
    low, width = lax.stop_gradient(baskets.min(0)[None]), jnp.ptp(baskets, 0)[None]
    width = jnp.where(width > 0, width, 1)
    margins = all_pairs(prefs).table(len(baskets))
    stated = (margins > 0) | ((margins == 0) & ~jnp.eye(len(baskets), dtype=bool))
    table = jnp.where(stated, margins, -1), *stated.astype(baskets.dtype)
    result = layer((baskets - low) / width, *table, *extras, *[1 / width] * linked)
    code = first_failure(code, result.status.code)
    if not terms.are_given:
        code = jnp.where(code == Status.INFEASIBLE, jnp.int32(Status.INCONSISTENT), code)
    slopes = jnp.where(code == Status.SOLVED, result.values[1], 0)
    present = (code == Status.SOLVED) & prefs.basket_mask
    return Utility(
        values=nan_unless(present, result.values[0]),
        subgradients=nan_unless(present[:, None], slopes / width),
        baskets=jnp.asarray(prefs.baskets),
        status=StatusArray(code),
    )


class UtilityLayer:
    """Minimise mean(values − floor) − floor + penalty, over the utilities with floor ≤ values ≤ 0
    that agree with the preferences and the constraints. Flat planes break ties.

    `layer(prefs, *values)` returns a `Utility`. With nothing added, it is `fit_utility`'s.

    Args:
        constraints: a function from the CVXPY variables `values` (m,) and `subgradients` (m, n) to
            a list of constraints.
        penalty: a function from the same to a convex scalar.
        parameters: the CVXPY parameters that those two use, in the order of the call's `values`.

    >>> never_sated = UtilityLayer(constraints=lambda values, subgradients: [subgradients >= 2])
    >>> u = never_sated(Preferences([[0.0], [1.0], [3.0]], strict=[(1, 0)]))
    >>> print(f"{u.values[0]:.3f} {u.values[1]:.3f}")
    -6.000 -4.000
    """

    def __init__(
        self,
        *,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
        parameters: Sequence[cp.Parameter] = (),
    ) -> None:
        self._terms = ModelTerms(constraints, penalty, parameters, "values, subgradients")
        self._compiled = functools.cache(self._compile)

    def _compile(self, count: int, goods: int) -> Callable[..., Utility]:
        if count > MAX_BASKETS:
            raise ValueError(
                f"prefs has {count} baskets; the limit is {MAX_BASKETS}. fit_utility takes more."
            )
        program = _linear_program(self._terms, count, goods)
        return jax.jit(on_any_mesh(functools.partial(_fit, self._terms, *program)))

    def __call__(self, prefs: Preferences, *values: Any) -> Utility:
        [plain], parameters = in_common_dtype(prefs), self._terms.parameters
        extras = cast(as_arrays(parameters, values, batched=False), plain.baskets.dtype)
        utility = self._compiled(*plain.baskets.shape)(plain, extras)
        raise_if_faulty(utility.status.code, parameters, extras)
        raise_if_invalid(utility.status.code)
        return dataclasses.replace(utility, goods=prefs.goods)
