"""One run as a jaxpr, apart from the arrays that it closes over."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal
from jax.extend.core.primitives import jit_p

from jaxopt_models._arrays import is_key
from jaxopt_models._sweep.host import unwrap, wrap
from jaxopt_models._sweep.running.identity import Identity, identify

_LARGE = 2**14  # bytes


@dataclasses.dataclass(frozen=True)
class Run:
    """Two are equal if they compile to the same program."""

    identity: Identity
    shared_count: int
    jaxpr: Any = dataclasses.field(compare=False)  # of the shared arrays, then a row of each leaf

    def __call__(self, shared: Sequence[Any], row: Sequence[Any]) -> list[Any]:
        """Keys come and go as their integer data."""
        pairs = zip([*shared, *row], self.jaxpr.invars, strict=True)
        inputs = [wrap(value, variable.aval.dtype) for value, variable in pairs]
        return [unwrap(leaf) for leaf in jax.core.eval_jaxpr(self.jaxpr, (), *inputs)]

    @property
    def input_types(self) -> tuple[list[Any], list[Any]]:
        types = [_data_type(variable.aval) for variable in self.jaxpr.invars]
        return types[: self.shared_count], types[self.shared_count :]

    @property
    def result_types(self) -> list[Any]:
        return [_data_type(variable.aval) for variable in self.jaxpr.outvars]


def _data_type(aval: Any) -> Any:
    struct = jax.ShapeDtypeStruct(aval.shape, aval.dtype)
    return jax.eval_shape(unwrap, struct) if is_key(aval.dtype) else struct


def _hides_data(equation: Any) -> bool:
    """Whether it calls a jitted function that closes over a large array."""
    if equation.primitive is not jit_p:
        return False
    inner = equation.params["jaxpr"]
    large = any(const.size * const.dtype.itemsize > _LARGE for const in inner.consts)
    return large or any(map(_hides_data, inner.eqns))


def _inlined(closed: Any, *inputs: Any) -> list[Any]:
    """Evaluate a jaxpr, opening such calls, whose data would be compiled into the program."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, read(equation.invars)
        if _hides_data(equation):
            out = _inlined(equation.params["jaxpr"], *operands)
        else:
            with equation.ctx.manager:
                out = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        values.update(
            zip(equation.outvars, out if primitive.multiple_results else [out], strict=True)
        )
    return read(jaxpr.outvars)


def _row_type(leaf: Any) -> Any:
    dtype = leaf.dtype if is_key(leaf.dtype) else jax.dtypes.canonicalize_dtype(leaf.dtype)
    return jax.ShapeDtypeStruct(leaf.shape[1:], dtype, weak_type=getattr(leaf, "weak_type", False))


class Traced(NamedTuple):
    run: Run
    shared: list[Any]  # the arrays that all runs share
    result: Any  # the shapes of one


def trace(fn: Callable[[Any], Any], args: Any) -> Traced:
    row = jax.tree.map(_row_type, args)
    # JAX would remember its trace of `fn` itself, whose closure may have changed since.
    closed, result = jax.make_jaxpr(lambda row: fn(row), return_shape=True)(row)
    if any(map(_hides_data, closed.eqns)):
        nested = closed
        closed = jax.make_jaxpr(lambda *leaves: _inlined(nested, *leaves))(*jax.tree.leaves(row))
    jaxpr = closed.jaxpr
    jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    return Traced(Run(identify(jaxpr), len(closed.consts), jaxpr), list(closed.consts), result)
