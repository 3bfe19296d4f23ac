"""A guard for derivative rules that hold to first order only."""

from typing import Any

import jax
from jax import Array


@jax.custom_jvp
def first_order_only(value: Array, inputs: Any) -> Array:
    """`value`. Placed inside a derivative rule, it makes a second derivative fail, not lie."""
    return value


@first_order_only.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(
        "Utility values, bounds and convex layers have first derivatives only."
    )
