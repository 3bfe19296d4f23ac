"""Keeping the batched linear algebra of older jaxlib off its thread pool.

It splits a large batch among the pool's threads and blocks until they finish. With such a call on
each of those threads, all wait for ever. A batch of little work is done by the thread that asks.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxopt_models._batching import CPU_PIECE, map_in_pieces

SPLITS_BATCHES = jax.__version_info__ < (0, 12, 2)
_LITTLE_WORK = 199_999  # operations, as jaxlib counts them
_COUNTED = {"cholesky", "lu", "triangular_solve"}  # at most size × order for each real matrix
_OTHERS = {"eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "ormqr", "qr"}
_OTHERS |= {"schur", "svd", "tridiagonal", "tridiagonal_solve"}


def can_deadlock(devices: Any) -> bool:
    return SPLITS_BATCHES and devices[0].platform == "cpu"


def _in_small_batches(equation: Any) -> Any:
    primitive, types = equation.primitive, [variable.aval for variable in equation.invars]
    batch = types[0].shape[: -1 if primitive.name == "tridiagonal_solve" else -2]
    piece = 1
    if primitive.name in _COUNTED:
        work = max(math.prod(t.shape[-2:]) for t in types) * min(types[0].shape[-2:])
        piece = max(_LITTLE_WORK // max(work * (3 if types[0].dtype.kind == "c" else 1), 1), 1)
    if math.prod(batch) <= piece:
        return equation

    def pieces(*operands: Any) -> Any:
        members = [a.reshape(math.prod(batch), *a.shape[len(batch) :]) for a in operands]
        out = map_in_pieces(
            lambda own: primitive.bind(*own, **equation.params), members, -(-CPU_PIECE // piece)
        )
        return jax.tree.map(lambda a: a.reshape(*batch, *a.shape[1:]), out)

    structs = [jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types]
    (call,) = jax.make_jaxpr(jax.jit(pieces))(*structs).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _rewritten(value: Any, known: dict[Any, Any]) -> Any:
    """A jaxpr, or any parameter of one of its equations."""
    if isinstance(value, tuple) and any(isinstance(item, Jaxpr | ClosedJaxpr) for item in value):
        items = [_rewritten(item, known) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if not isinstance(value, Jaxpr | ClosedJaxpr):
        return value
    if value in known:
        return known[value]
    if isinstance(value, Jaxpr):
        known[value] = value.replace(
            eqns=[
                _in_small_batches(equation)
                if equation.primitive.name in _COUNTED | _OTHERS
                else equation.replace(
                    params={name: _rewritten(p, known) for name, p in equation.params.items()}
                )
                for equation in value.eqns
            ]
        )
    else:
        known[value] = value.replace(jaxpr=_rewritten(value.jaxpr, known))
    return known[value]


def with_small_batches(call: ClosedJaxpr) -> ClosedJaxpr:
    """`call`, with each large batch of factorisations or solves as a loop over small ones."""
    return _rewritten(call, {})


def off_the_pool(fn: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """The same for any function, such as a user's."""

    def rewritten(*arguments: Any) -> list[Any]:
        closed = with_small_batches(jax.make_jaxpr(fn)(*arguments))
        return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *jax.tree.leaves(arguments))

    return rewritten
