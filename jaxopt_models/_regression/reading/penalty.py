"""Penalties and bounds on the coefficients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._arrays import AnyArray, as_array
from jaxopt_models._status import Status, first_status


class _Omitted(float):
    """A zero that was not passed. Any l1 that is passed, zero too, shares one compiled program."""


NO_L1 = _Omitted()


class Penalty(NamedTuple):
    """Σ l1 |β| + l2 β² / 2, with lower ≤ β ≤ upper. A smooth one has None for the last three."""

    l2: Any
    l1: Any = None
    lower: Any = None
    upper: Any = None

    @property
    def is_smooth(self) -> bool:
        return self.l1 is None

    def subset(self, index: Array) -> "Penalty":
        return jax.tree.map(lambda a: a[index], self)

    def clip(self, beta: Array) -> Array:
        return beta if self.is_smooth else jnp.clip(beta, self.lower, self.upper)

    def value(self, beta: Array) -> Array:
        return (self.l2 * beta**2 / 2 + (0 if self.is_smooth else self.l1 * jnp.abs(beta))).sum()

    def is_penalized(self) -> Array:
        return self.l2 > 0 if self.is_smooth else (self.l2 > 0) | (self.l1 > 0)

    def allows_collinear(self) -> Array:
        """Which coefficients L1 or equal bounds determine, whatever their columns."""
        return (self.l1 > 0) | (self.lower == self.upper)

    def at_bound(self, beta: Array) -> Array:
        if self.is_smooth:
            return jnp.zeros_like(beta, bool)
        return (beta == self.lower) | (beta == self.upper)

    def is_free(self, beta: Array) -> Array:
        """Which coefficients are neither at a bound nor held at 0 by l1."""
        free = ~self.at_bound(beta)
        return free if self.is_smooth else free & ((beta != 0) | (self.l1 == 0))

    def slopes(self, beta: Array, gradient: Array) -> tuple[Array, Array]:
        """The left and right derivatives of a smooth function with this gradient, plus l1 |β|."""
        return (
            gradient + jnp.where(beta > 0, self.l1, -self.l1),
            gradient + jnp.where(beta < 0, -self.l1, self.l1),
        )

    def urges(self, beta: Array, gradient: Array) -> tuple[Array, Array]:
        """How steeply that function falls as each coefficient rises, and as it drops."""
        left, right = self.slopes(beta, gradient)
        return (
            jnp.where(beta < self.upper, -right, -jnp.inf),
            jnp.where(beta > self.lower, left, -jnp.inf),
        )

    def steepest(self, beta: Array, gradient: Array) -> Array:
        """The larger of the `urges`. At an optimum none is positive."""
        return jnp.maximum(*self.urges(beta, gradient))

    def status(self) -> Array:
        def is_invalid(strength: Array) -> Array:
            return ~((strength >= 0) & (strength < jnp.inf)).all()

        cases = [(is_invalid(self.l2), Status.INVALID_L2)]
        if not self.is_smooth:
            room = (self.lower <= self.upper) & (self.lower < jnp.inf) & (self.upper > -jnp.inf)
            cases += [
                (is_invalid(self.l1), Status.INVALID_L1),
                (~room.all(), Status.INVALID_BOUNDS),
            ]
        return first_status(*cases)


def _per_column(name: str, value: Any, columns: int) -> AnyArray:
    array = as_array(name, value)
    if array.size != 1 and array.shape != (columns,):
        raise ValueError(
            f"{name} must be a scalar or hold one value for each of the {columns} columns of X, "
            f"not have shape {array.shape}. To try several values, use fit_path or jax.vmap."
        )
    return array.reshape(1).repeat(columns) if array.size == 1 else array


def as_penalty(columns: int, l1: Any, l2: Any, lower: Any, upper: Any) -> Penalty:
    l2 = _per_column("l2", l2, columns)
    if l1 is NO_L1 and lower is None and upper is None:
        return Penalty(l2)
    return Penalty(
        l2,
        _per_column("l1", l1, columns),
        _per_column("lower", -np.inf if lower is None else lower, columns),
        _per_column("upper", np.inf if upper is None else upper, columns),
    )
