"""A regression data set: its shapes, its faults and its masked rows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import as_rows, as_vector
from jaxopt_models._regression.families import Family
from jaxopt_models._status import Status, first_status


class Data(NamedTuple):
    """Absent weights and offsets stay None, so that they cost nothing."""

    X: Any
    y: Any
    weights: Any
    offset: Any

    def row_weights(self) -> Array:
        return jnp.ones_like(self.y) if self.weights is None else self.weights

    def row_offsets(self) -> Array:
        return jnp.zeros_like(self.y) if self.offset is None else self.offset

    def keep_rows(self, keep: Array) -> "Data":
        """Overwrite the other rows with values that every family accepts."""
        return Data(
            jnp.where(keep[:, None], self.X, 0),
            jnp.where(keep, self.y, 1),
            jnp.where(keep, self.row_weights(), 0),
            None if self.offset is None else jnp.where(keep, self.offset, 0),
        )

    def weighted_rows(self) -> "Data":
        """The data without whatever the rows of zero weight hold."""
        return self if self.weights is None else self.keep_rows(self.weights != 0)


def as_data(X: Any, y: Any, weights: Any, offset: Any) -> Data:
    X = as_rows("X", X)
    rows = len(X)
    if rows == 0:
        raise ValueError("X has no rows.")
    return Data(
        X,
        as_vector("y", y, rows),
        None if weights is None else as_vector("weights", weights, rows, broadcast=True),
        None if offset is None else as_vector("offset", offset, rows, broadcast=True),
    )


def data_status(family: Family, data: Data) -> Array:
    weights = data.row_weights()
    data = data.weighted_rows()
    return first_status(
        (~((weights >= 0) & (weights < jnp.inf)).all(), Status.INVALID_WEIGHTS),
        (~jnp.isfinite(data.X).all(), Status.INVALID_X),
        (~family.is_valid(data.y).all(), family.invalid_y),
        (~jnp.isfinite(data.row_offsets()).all(), Status.INVALID_OFFSET),
    )
