"""Making iterative solves fit for `vmap` and `shard_map`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# Working-set sizes in bytes. A CPU is fastest while a piece stays in cache, and a small piece
# waits less for its slowest member. An accelerator wants all that fits comfortably.
CPU_PIECE = 2**21
_ACCELERATOR_PIECE = 2**30


def varying_like(start: Any, *inputs: Any) -> Any:
    """A loop's first state, typed to differ between devices as the loop's inputs do.

    `shard_map` refuses a loop whose state begins as a constant and then comes to differ.
    """
    axes = {axis for a in jax.tree.leaves((start, inputs)) for axis in jax.typeof(a).mat.varying}
    return jax.tree.map(
        lambda a: lax.pcast(a, tuple(axes - jax.typeof(a).mat.varying), to="varying"), start
    )


def short_loop(count: int, body: Callable[[jax.Array, Any], Any], start: Any) -> Any:
    """`lax.fori_loop`, unrolled on accelerators, where each turn of a loop launches kernels."""
    return lax.fori_loop(0, count, body, start, unroll=1 if jax.default_backend() == "cpu" else 16)


def select(condition: jax.Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


@jax.custom_batching.custom_vmap
def any_member(flag: jax.Array) -> jax.Array:
    """`flag`; under `vmap`, whether any member's is set. Loops and branches on it stay real."""
    return flag


@any_member.def_vmap
def _(_size: int, _batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_member(flags.any()), False


def when(needed: jax.Array, update: Callable[[Any], Any], value: Any, *inputs: Any) -> Any:
    """`update(value)` if needed. Unlike `lax.cond`, it is skipped unless a batch member needs it.

    `inputs` are the arrays that `update` closes over.
    """
    return lax.cond(
        any_member(needed),
        lambda value: select(needed, update(value), value),
        lambda value: value,
        varying_like(value, needed, inputs),
    )


def piece_size(member_bytes: int) -> int:
    """How many members to work on at once."""
    budget = CPU_PIECE if jax.default_backend() == "cpu" else _ACCELERATOR_PIECE
    return max(budget // member_bytes, 1)


def map_in_pieces(
    fn: Callable[..., Any], batch: Any, member_bytes: int, *, uneven: bool = False
) -> Any:
    """`jax.vmap(fn)(batch)`, a piece at a time.

    `uneven` members differ widely in their number of steps. A CPU takes those one by one.

    The last piece overlaps the one before it, where `lax.map` would compile `fn` a second time.
    """
    size = len(jax.tree.leaves(batch)[0])
    one_by_one = uneven and jax.default_backend() == "cpu"
    pieces = size if one_by_one else -(-size // piece_size(member_bytes))
    if pieces == size > 0:
        return lax.map(fn, batch)
    if pieces <= 1:
        return jax.vmap(fn)(batch)
    piece = -(-size // pieces)
    starts = jnp.minimum(jnp.arange(pieces) * piece, size - piece)

    def run_piece(start: jax.Array) -> Any:
        members = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, piece), batch)
        return jax.vmap(fn)(members)

    def join(a: jax.Array) -> jax.Array:
        whole = (pieces - 1) * piece
        return jnp.concatenate([a[:-1].reshape(whole, *a.shape[2:]), a[-1, whole - size :]])

    return jax.tree.map(join, lax.map(run_piece, starts))


def vmaps_in_pieces(
    fn: Callable[..., Any], member_bytes: int, *, uneven: bool = False
) -> Callable[..., Any]:
    """`fn`, such that a caller's `jax.vmap` runs it through `map_in_pieces`.

    The result has no derivative; stop the gradient of its arguments.
    """
    fn = jax.jit(fn, inline=True)  # so that it is traced only once
    wrapped = jax.custom_batching.custom_vmap(fn)

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        def run_batch(*args: Any) -> Any:
            leaves, structure = jax.tree.flatten(args)
            mapped = {i: leaves[i] for i, flag in enumerate(jax.tree.leaves(batched)) if flag}

            def member(own: dict[int, Any]) -> Any:
                return fn(*jax.tree.unflatten(structure, (dict(enumerate(leaves)) | own).values()))

            return map_in_pieces(member, mapped, member_bytes, uneven=uneven)

        # To a further `vmap`, this whole batch is one member.
        out = vmaps_in_pieces(run_batch, max(size, 1) * member_bytes, uneven=uneven)(*args)
        return out, jax.tree.map(lambda _: True, out)

    return wrapped
