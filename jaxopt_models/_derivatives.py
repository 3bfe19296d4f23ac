"""Parts of custom derivative rules."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero


def sparse_jvp(fn: Callable[[Any], Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, in which the inputs whose tangents are symbolic zeros cost nothing."""
    leaves, structure = jax.tree.flatten(primals)
    moved = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}

    def of_moved(values: dict[int, Array]) -> Any:
        return fn(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | values).values()))

    return jax.jvp(of_moved, ({i: leaves[i] for i in moved},), (moved,))


def with_derivative_of(fn: Callable[..., Any], primal: Callable[..., Any]) -> Callable[..., Any]:
    """`primal` until a derivative is taken, and from then on `fn`, which has the same values."""
    wrapped = jax.custom_jvp(lambda *args: primal(*args))
    wrapped.defjvp(functools.partial(sparse_jvp, lambda args: fn(*args)), symbolic_zeros=True)
    return wrapped


@jax.custom_jvp
def first_order_only(value: Array, inputs: Any) -> Array:
    """`value`. Placed inside a derivative rule, it makes a second derivative fail, not lie."""
    return value


@first_order_only.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(
        "Utility values, bounds and convex layers have first derivatives only."
    )
