"""The bootstrap."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import as_count, as_key
from jaxopt_models._batching import map_in_pieces
from jaxopt_models._regression.draws import poisson
from jaxopt_models._regression.families import family_of
from jaxopt_models._regression.launch import finish, lean_first, solved
from jaxopt_models._regression.reading.data import vectors_status
from jaxopt_models._regression.reading.groups import as_groups
from jaxopt_models._regression.resampling.weights import drawn_units, repeats_rows, with_weights
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.solver.implicit import forgetful, member_bytes
from jaxopt_models._regression.task import Task, as_task, check_fit_count, check_options, run
from jaxopt_models._regression.units.scaling import column_ranges
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import Status


@functools.partial(jax.jit, static_argnames=("replicates", "fall_back"))
@on_any_mesh
def _bootstrap(
    task: Task, clusters: Array | None, key: Array, replicates: int, fall_back: bool
) -> Fit:
    weights, rows = task.data.row_weights(), len(task.data.y)
    unit, units = drawn_units(task, clusters)
    # A fault must not hide in a row that a replicate leaves out.
    valid = vectors_status(task.model.family, task.data) == Status.SOLVED
    valid &= column_ranges(
        *lax.stop_gradient((task.data.X, task.data.as_proportions()[0].row_weights()))
    ).finite

    def replicate(key: Array) -> Fit:
        picks = jax.random.randint(key, (rows,), 0, units, jnp.int32)
        drawn = (jnp.arange(rows, dtype=jnp.int32) < units).astype(weights.dtype)
        resampled = weights * jnp.zeros_like(weights).at[picks].add(drawn)[unit]
        if clusters is None and task.data.weights is not None:
            resampled = jnp.where(
                repeats_rows(task), poisson(key, lax.stop_gradient(weights)), resampled
            )
        return run(with_weights(task, jnp.where(valid, resampled, weights)), fall_back)

    keys = jax.random.split(key, replicates)
    return map_in_pieces(forgetful(replicate), keys, member_bytes(task.data))


def bootstrap(
    X: Any,
    y: Any,
    key: Any,
    *,
    link: str,
    replicates: int = 1000,
    clusters: Any = None,
    **options: Any,
) -> Fit:
    """A batch of fits, each to the rows drawn again with replacement.

    Whole-number weights count as repeated rows, and are drawn as Poisson counts. Any other
    weights stay with their rows. A replicate can fail, for example by separation, so read `ok`.

    Args:
        key: a JAX random key.
        link: "logit", or "identity" or "log" for Poisson counts.
        clusters: (m,) labels. Whole clusters are then drawn, and weights stay with their rows.
        options: any other options of `fit_logistic` or `fit_poisson`.

    >>> fits = bootstrap([0, 1] * 20, [0, 1, 2, 3, 4] * 8, jax.random.key(0), link="log")
    >>> print(fits.coef.shape, f"{fits.coef.std():.1f}")
    (1000, 1) 0.2
    """
    check_options(options)
    task, columns = as_task(family_of(link), X, y, **options)
    clusters = as_groups("clusters", clusters, task.data, y)
    replicates = as_count("replicates", replicates)
    way_out = "Draw fewer at a time, each time with a new key."
    check_fit_count(task, replicates, f"replicates={replicates:,}", way_out)
    fits = lean_first(_bootstrap, solved, task, clusters, as_key(key), replicates)
    return finish(fits, columns)
