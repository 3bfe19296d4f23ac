"""Rows that are sharded over devices or hosts.

XLA partitions a sum over the rows by itself. It gathers X, though, to slice it or pick rows from
it. So code that does either works on each of several equal parts, none of which spans two devices.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, auto_axes


def part_count(X: Any) -> int:
    """A multiple of the number of shards: an `Auto` mesh does not tell which axes X uses."""
    if not isinstance(X, jax.Array):
        return 1
    mesh = jax.typeof(X).sharding.mesh
    axes = zip(mesh.axis_sizes, mesh.axis_types, strict=True)
    return math.gcd(len(X), math.prod(size for size, kind in axes if kind != AxisType.Manual))


def in_parts(rows: Any, parts: int) -> Any:
    return jax.tree.map(lambda a: a.reshape(parts, len(a) // parts, *a.shape[1:]), rows)


def joined(parts: jax.Array) -> jax.Array:
    return parts.reshape(parts.shape[0] * parts.shape[1], *parts.shape[2:])


def over_parts(
    fn: Callable[[Any, Any], Any], join: Callable[..., Any], X: Any, vectors: Any
) -> Any:
    """`fn(X, vectors)` on each part's own device. `join` takes the results, stacked."""
    parts = part_count(X)
    return fn(X, vectors) if parts == 1 else join(jax.vmap(fn)(*in_parts((X, vectors), parts)))


def on_any_mesh(fn: Callable[..., Any]) -> Callable[..., Any]:
    """For use under `jit`, on a function that makes a small result from many rows.

    XLA then partitions it along `Explicit` axes as along `Auto` ones, and each device gets the
    whole result.
    """

    @functools.wraps(fn)
    def partitioned(*args: Any, **options: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, options))
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        meshes = (jax.typeof(array).sharding.mesh for array in arrays.values())
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return fn(*args, **options)

        @jax.jit  # so that derivative rules, which are traced later, see the same axes
        def call(arrays: dict[int, jax.Array]) -> Any:
            args, options = jax.tree.unflatten(
                structure, (dict(enumerate(leaves)) | arrays).values()
            )
            return fn(*args, **options)

        whole = NamedSharding(mesh, jax.P())
        return auto_axes(call, axes=mesh.explicit_axes, out_sharding=whole)(arrays)

    return partitioned
