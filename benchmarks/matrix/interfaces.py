"""The ways to call a function. Each takes a batch of problems, and answers for its first ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_models as jm
from benchmarks.workload import Job

LOOPED = 4  # problems for a loop of calls, which never reaches the slow one at the batch's end


def _first(batch: tuple) -> list[tuple]:
    return list(zip(*(array[: min(LOOPED, len(array) - 1)] for array in batch), strict=True))


def plain(fn: Callable[..., Any], batch: tuple) -> Job:
    """From NumPy arrays to a NumPy array."""
    problems = _first(batch)
    return Job(lambda: [np.asarray(fn(*arrays)) for arrays in problems], len(problems))


def jit(fn: Callable[..., Any], batch: tuple) -> Job:
    solve, problems = jax.jit(fn), jax.device_put(_first(batch))
    return Job(lambda: [jax.block_until_ready(solve(*own)) for own in problems], len(problems))


def whole(fn: Callable[..., Any], batch: tuple) -> Job:
    return Job(partial(jax.jit(fn), *jax.device_put(batch)), len(batch[0]))


def vmap(fn: Callable[..., Any], batch: tuple) -> Job:
    return whole(jax.vmap(lambda *arrays: jnp.asarray(fn(*arrays))), batch)


def grad(fn: Callable[..., Any], batch: tuple) -> Job:
    def loss(*arrays: jax.Array) -> jax.Array:
        answer = jnp.asarray(fn(*arrays))
        return (jnp.where(jnp.isfinite(answer), answer, 0) ** 2).sum()

    return jit(jax.grad(loss), batch)


def sweep(fn: Callable[..., Any], batch: tuple) -> Job:
    one = jax.jit(lambda arrays: jnp.asarray(fn(*arrays)))
    return Job(partial(jm.sweep, one, batch, progress=False), len(batch[0]))


INTERFACES = {interface.__name__: interface for interface in (plain, jit, vmap, grad, sweep)}
