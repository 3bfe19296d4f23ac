"""Labels that put rows into groups: clusters, or rows to hold out together."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxopt_models._arrays import as_vector


def as_groups(name: str, labels: Any, rows: int, frame: Any) -> Any:
    """Numbers for labels of any kind. A string names a column of a formula's frame."""
    if isinstance(labels, str):
        if labels not in getattr(frame, "columns", ()):
            raise ValueError(
                f"{name} names the column {labels!r}, which needs a formula and a frame with it."
            )
        labels = frame[labels]
    if labels is None:
        return None
    if not isinstance(labels, jax.core.Tracer):
        # Numbering them here keeps text, and identifiers too long for 32 bits, apart.
        labels = np.asarray(labels)
        try:
            distinct, labels = np.unique(labels, return_inverse=True)
            missing = any(label is None or label != label for label in distinct)
        except TypeError:
            missing = True
        if missing:
            raise ValueError(f"{name} holds a missing label, or mixes text and numbers.")
    return as_vector(name, labels, rows)


def number_groups(labels: Array | None, live: Array) -> tuple[Array, Array]:
    """Each row's group, counted from 0 among those with a live row, and how many there are.

    Without labels, each row is a group.
    """
    if labels is None:
        return jnp.maximum(live.cumsum(dtype=jnp.int32) - 1, 0), live.sum(dtype=jnp.int32)
    labels = jnp.where(live, labels, labels[jnp.argmax(live)])
    number = jnp.unique(labels, return_inverse=True, size=len(labels))[1].astype(jnp.int32)
    return number, number.max() + 1
