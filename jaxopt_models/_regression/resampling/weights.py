"""A resample is only a set of weights, so all its fits share X."""

import jax.numpy as jnp
from jax import Array

from jaxopt_models._regression.reading.groups import number_groups
from jaxopt_models._regression.task import Task


def drawn_units(task: Task, labels: Array | None) -> tuple[Array, Array]:
    return number_groups(labels, task.data.as_proportions()[0].row_weights() > 0)


def repeats_rows(task: Task) -> Array:
    weights = task.data.row_weights()
    return task.data.has_whole_weights() & (weights > 1).any() & jnp.isfinite(weights).all()


def with_weights(task: Task, weights: Array) -> Task:
    return task._replace(data=task.data._replace(weights=weights))
