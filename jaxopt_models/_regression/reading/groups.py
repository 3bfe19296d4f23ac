"""Labels that put rows into groups: clusters, or rows to hold out together."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._arrays import as_vector
from jaxopt_models._frames import check_order
from jaxopt_models._regression.reading.columns import named
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._status import is_traced


def as_groups(name: str, labels: Any, data: Data, frame: Any) -> Any:
    """Numbers for labels of any kind. A string names a column of a formula's frame."""
    if labels is None:
        return None
    labels, rows = named(name, labels, frame), len(data.y)
    check_order(getattr(frame, "index", None), "y", **{name: labels})
    if is_traced(labels):
        return as_vector(name, labels, rows)
    # Numbering them here keeps text, and identifiers too long for 32 bits, apart.
    try:
        labels = np.asarray(labels)
    except ValueError:
        raise ValueError(f"{name} must hold one label for each row, not nested lists.") from None
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} must have shape ({rows},), not {labels.shape}.")
    live = np.ones(rows, bool)
    if data.weights is not None and not is_traced(data.weights):
        live = np.asarray(data.weights) != 0
    numbers = np.zeros(rows, np.int32)
    try:
        distinct, numbers[live] = np.unique(labels.ravel()[live], return_inverse=True)
        missing = any(label is None or label != label for label in distinct.tolist())
    except TypeError:
        missing = True
    if missing:
        raise ValueError(f"{name} holds a missing label, or mixes text and numbers.")
    if len(distinct) == 1:
        raise ValueError(f"{name} must hold at least two different labels.")
    return numbers


def number_groups(labels: Array | None, live: Array) -> tuple[Array, Array]:
    """Each row's group, counted from 0 among those with a live row, and how many there are.

    Without labels, each row is a group.
    """
    if labels is None:
        return jnp.maximum(live.cumsum(dtype=jnp.int32) - 1, 0), live.sum(dtype=jnp.int32)
    labels = jnp.where(live, labels, labels[jnp.argmax(live)])
    number = jnp.unique(labels, return_inverse=True, size=len(labels))[1].astype(jnp.int32)
    return number, number.max() + 1
