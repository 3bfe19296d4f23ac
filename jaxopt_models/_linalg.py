"""The factorisations and solves that solvers may use: those of JAX, safe on a CPU.

Where they could deadlock (see `_lapack`), a call is held inside a primitive. Its derivatives and
batches are held in the same way, so that when it is lowered, the whole batch is known.
`custom_vmap` would not do: it cannot be transposed.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxopt_models._lapack import SPLITS_BATCHES, can_deadlock, with_small_batches

_held = Primitive("held_linear_algebra")
_held.multiple_results = True
_held.def_impl(lambda *arrays, call: jaxpr_as_fun(call)(*arrays))
_held.def_abstract_eval(lambda *_, call: call.out_avals)


def _hold(fn: Callable[..., Any], *arguments: Any) -> list[Array]:
    """The leaves of `fn(*arguments)`. `fn` must close over no traced value."""
    return _held.bind(*jax.tree.leaves(arguments), call=jax.make_jaxpr(fn)(*arguments))


def _in_chosen(call: Any, others: dict[int, Array]) -> Callable[[dict[int, Array]], list[Array]]:
    """`call` as a function of some of its arguments, by position."""
    return lambda chosen: jaxpr_as_fun(call)(*jax.tree.leaves(others | chosen))


def _jvp(primals: Any, tangents: Any, *, call: Any) -> tuple[list[Array], list[Array]]:
    def push(primals: dict[int, Array], moved: dict[int, Array]) -> list[Array]:
        return jax.jvp(_in_chosen(call, primals), ({i: primals[i] for i in moved},), (moved,))[1]

    moved = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    return _held.bind(*primals, call=call), _hold(push, dict(enumerate(primals)), moved)


def _transpose(cotangents: Any, *arrays: Any, call: Any) -> list[Array | None]:
    linear = {i: a.aval for i, a in enumerate(arrays) if ad.is_undefined_primal(a)}

    def pull(known: dict[int, Array], cotangents: list[Array]) -> Any:
        return jax.linear_transpose(_in_chosen(call, known), linear)(cotangents)

    known = {i: a for i, a in enumerate(arrays) if i not in linear}
    pulled = iter(_hold(pull, known, list(map(ad.instantiate_zeros, cotangents))))
    return [next(pulled) if i in linear else None for i in range(len(arrays))]


def _batch(arrays: Any, axes: Any, *, call: Any) -> tuple[list[Array], list[int]]:
    return _hold(jax.vmap(jaxpr_as_fun(call), tuple(axes)), *arrays), [0] * len(call.out_avals)


def _lower(context: Any, *arrays: Any, call: Any) -> Any:
    if "cpu" in context.module_context.platforms:
        call = with_small_batches(call)
    return mlir.core_call_lowering(context, *arrays, name=_held.name, call_jaxpr=call)


def _guarded(fn: Callable[..., Array]) -> Callable[..., Array]:
    """`fn`, whose arrays are positional and whose options are keywords."""

    def guarded(*arrays: Array, **options: Any) -> Array:
        if not can_deadlock(jax.local_devices()):
            return fn(*arrays, **options)
        return _hold(functools.partial(fn, **options), *arrays)[0]

    return guarded


if SPLITS_BATCHES:  # later releases of JAX are free to change these tables
    ad.primitive_jvps[_held] = _jvp
    ad.primitive_transposes[_held] = _transpose
    batching.primitive_batchers[_held] = _batch
    mlir.register_lowering(_held, _lower)

cho_solve = _guarded(lambda factor, b, *, lower: jax.scipy.linalg.cho_solve((factor, lower), b))
cholesky = _guarded(lax.linalg.cholesky)
eigvalsh = _guarded(jnp.linalg.eigvalsh)
inv = _guarded(jnp.linalg.inv)
pinv = _guarded(jnp.linalg.pinv)
qr_triangle = _guarded(lambda matrix: jnp.linalg.qr(matrix, mode="r"))
solve = _guarded(jnp.linalg.solve)
solve_triangular = _guarded(jax.scipy.linalg.solve_triangular)
triangular_solve = _guarded(lax.linalg.triangular_solve)
