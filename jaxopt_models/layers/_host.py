"""Calling NumPy code from JAX, for any batch, and giving its results their derivatives."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback

from jaxopt_models._batching import varying_like
from jaxopt_models._derivatives import first_order_only
from jaxopt_models.layers._members import put

# A piece is large enough to hide Python's overhead, and small enough to share among the cores.
_PIECE_BYTES = 2**20


def _as_words(array: Array) -> Array:
    """A callback's thread ignores `jax.enable_x64` and would round float64, so bits travel."""
    words = lax.bitcast_convert_type(array, jnp.uint32)
    return words.reshape(*array.shape[:-1], array.shape[-1] * array.dtype.itemsize // 4)


def _from_words(words: Array, dtype: np.dtype) -> Array:
    if dtype != jax.dtypes.canonicalize_dtype(dtype):
        return words
    if dtype.itemsize == 8:
        words = words.reshape(*words.shape[:-1], words.shape[-1] // 2, 2)
    return lax.bitcast_convert_type(words, dtype)


def _on_mesh(results: Sequence[Array], arguments: Sequence[Array]) -> list[Array]:
    """A callback's results belong to no mesh until they meet an array that does."""
    zero = 0 * arguments[0][..., None].astype(jnp.uint32)
    return [lax.add(a, jnp.broadcast_to(zero, a.shape)) for a in varying_like(results, zero)]


def _copied(callback: Callable[..., Any], shapes: Any, *arguments: Array) -> Any:
    results = jax.pure_callback(callback, shapes, *arguments, vmap_method="broadcast_all")
    return _on_mesh(results, arguments)


def _in_place(callback: Callable[..., Any], shapes: Any, *arguments: Array) -> Any:
    """On a CPU, `pure_callback` deadlocks if its copies must wait for threads that wait for it."""

    def fill(_: Any, buffers: Any, *inputs: Any) -> None:
        for buffer, result in zip(buffers, callback(*map(np.asarray, inputs)), strict=True):
            np.asarray(buffer)[...] = result

    return _on_mesh(
        buffer_callback(fill, shapes, vmap_method="broadcast_all")(*arguments), arguments
    )


def on_host(
    fn: Callable[..., Sequence[np.ndarray]],
    inputs: Sequence[Array],
    outputs: Sequence[tuple[int, Any]],
    active: Array,
    member_bytes: int,
) -> list[Array]:
    """`fn`, which takes and returns float64 with one member a row, on the members that are active.

    `outputs` gives the size and dtype of each result; they are 0 for the other members. Where JAX
    has no float64, such a result is an array of uint32 that can only be passed back to the host.
    """
    held = [np.float64 if array.dtype == jnp.uint32 else array.dtype for array in inputs]
    dtypes = [np.dtype(dtype) for _, dtype in outputs]

    def callback(active: Any, *words: Any) -> list[np.ndarray]:
        batch, members = active.shape, np.flatnonzero(np.asarray(active))
        count = math.prod(batch)
        rows = [np.asarray(array).reshape(count, array.shape[-1]) for array in words]
        results = tuple(np.zeros((count, size), dtype) for size, dtype in outputs)

        @np.errstate(all="ignore")  # a member that fails has a status
        def run(piece: np.ndarray) -> None:
            arrays = (a[piece].view(d).astype(float) for a, d in zip(rows, held, strict=True))
            put(results, piece, tuple(a.reshape(len(piece), -1) for a in fn(*arrays)))

        pieces = min(math.ceil(len(members) * member_bytes / _PIECE_BYTES), len(members))
        if pieces == 1:
            run(members)
        elif pieces:
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                list(threads.map(run, np.array_split(members, pieces)))
        results = tuple(array.view(np.uint32) for array in results)
        return [array.reshape(*batch, array.shape[-1]) for array in results]

    shapes = [
        jax.ShapeDtypeStruct((*active.shape, size * dtype.itemsize // 4), jnp.uint32)
        for (size, _), dtype in zip(outputs, dtypes, strict=True)
    ]
    arguments = varying_like([active, *map(_as_words, lax.stop_gradient(inputs))])
    words = lax.platform_dependent(
        *arguments,
        cpu=functools.partial(_in_place, callback, shapes),
        default=functools.partial(_copied, callback, shapes),
    )
    return list(map(_from_words, words, dtypes))


class Derivatives(Protocol):
    """What `differentiable` needs of a `SolutionMap`."""

    member_bytes: int

    def push(self, state: np.ndarray, d_theta: np.ndarray) -> np.ndarray: ...

    def pull(self, state: np.ndarray, gradient: np.ndarray) -> np.ndarray: ...


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(
    solution_map: Derivatives, values: Array, state: Array, ok: Array, theta: Array
) -> Array:
    """The `values` that the host found, as a function of θ. Only θ's derivative is used."""
    return values


@differentiable.defjvp
def _differentiate(solution_map: Derivatives, primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, state, ok, theta = primals

    def product(fn: Callable[..., np.ndarray], vector: Array, like: Array) -> Array:
        finite = jnp.isfinite(vector).all(-1)
        [result] = on_host(
            lambda *arrays: [fn(*arrays)],
            [state, vector],
            [(like.shape[-1], like.dtype)],
            ok & finite & (vector != 0).any(-1),
            solution_map.member_bytes,
        )
        return jnp.where((ok & ~finite)[..., None], jnp.nan, result)

    def forward(_: Any, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.zeros_like(pair[0]), product(solution_map.push, *pair)

    def backward(_: Any, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return product(solution_map.pull, *pair[::-1]), jnp.zeros_like(pair[1])

    # This is JAX's one linear map that takes its own transpose and can be batched. It uses the
    # first argument only for second derivatives, which are refused.
    # JAX 0.10 needs even the zeros to be linear in the tangent.
    zeros = jnp.pad(tangents[3][..., :0], [(0, 0)] * ok.ndim + [(0, values.shape[-1])])
    pair = varying_like((tangents[3], zeros), state)
    _, d_values = lax.custom_linear_solve(lambda pair: pair, pair, forward, backward)
    return first_order_only(values, theta), d_values
