"""A regression data set: its shapes, its faults and its masked rows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import as_rows, as_vector
from jaxopt_models._regression.families import Binomial, Family, binomial_saturated
from jaxopt_models._status import Status, first_status


class Data(NamedTuple):
    """Absent weights, offsets and trials stay None, so that they cost nothing."""

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None
    trials: Any = None

    def row_weights(self) -> Array:
        return jnp.ones_like(self.y) if self.weights is None else self.weights

    def row_offsets(self) -> Array:
        return jnp.zeros_like(self.y) if self.offset is None else self.offset

    def keep_rows(self, keep: Array) -> "Data":
        """Overwrite the other rows with values that every family accepts.

        X is left alone, so that fits with different weights can share it.
        """
        return Data(
            self.X,
            jnp.where(keep, self.y, 1),
            jnp.where(keep, self.row_weights(), 0),
            None if self.offset is None else jnp.where(keep, self.offset, 0),
            None if self.trials is None else jnp.where(keep, self.trials, 1),
        )

    def weighted_rows(self) -> "Data":
        """The data without whatever the rows of zero weight hold."""
        return self if self.weights is None else self.keep_rows(self.weights != 0)

    def has_whole_weights(self) -> Array:
        """Whether the weights can be numbers of repeated rows."""
        return (self.row_weights() == jnp.round(self.row_weights())).all()

    def as_proportions(self) -> tuple["Data", Array | float]:
        """Binomial counts as weighted proportions, and the likelihood's missing constant."""
        if self.trials is None:
            return self, 0.0
        X, y, weights, offset, trials = self.keep_rows(valid_responses(Binomial(), self)[0])
        proportions = y / jnp.where(trials > 0, trials, 1)
        constant = (weights * binomial_saturated(trials, y)).sum()
        return Data(X, proportions, weights * trials, offset), constant


def as_data(X: Any, y: Any, weights: Any = None, offset: Any = None, trials: Any = None) -> Data:
    X = as_rows("X", X)
    rows = len(X)
    if rows == 0:
        raise ValueError("X has no rows.")
    optional = {"weights": weights, "offset": offset, "trials": trials}
    return Data(
        X,
        as_vector("y", y, rows),
        **{
            name: as_vector(name, value, rows, broadcast=True)
            for name, value in optional.items()
            if value is not None
        },
    )


def valid_responses(family: Family, data: Data) -> tuple[Array, Status]:
    """The rows whose y is possible, and the status for any other."""
    if data.trials is None:
        return family.is_valid(data.y), family.invalid_y
    return (data.y >= 0) & (data.y <= data.trials) & (data.trials < jnp.inf), Status.INVALID_TRIALS


def vectors_status(family: Family, data: Data) -> Array:
    """The first fault in anything but X."""
    weights = data.row_weights()
    data = data.weighted_rows()
    valid_y, invalid_y = valid_responses(family, data)
    return first_status(
        (~((weights >= 0) & (weights < jnp.inf)).all(), Status.INVALID_WEIGHTS),
        (~valid_y.all(), invalid_y),
        (~jnp.isfinite(data.row_offsets()).all(), Status.INVALID_OFFSET),
    )


def finite_rows(X: Array) -> tuple[Array, Array]:
    """X with 0 for NaN and inf, and which rows held neither."""
    finite = jnp.isfinite(X)
    return jnp.where(finite, X, 0), finite.all(1)
