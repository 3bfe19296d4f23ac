"""What a jaxpr computes, in a form that can be compared. Its printed form leaves out constants."""

import dataclasses
import enum
import hashlib
import re
import weakref
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxopt_models._sweep.host import fingerprint, to_host
from jaxopt_models._sweep.names import is_ours


@dataclasses.dataclass(frozen=True)
class Identity:
    digest: str  # the same in every process, for given versions of the libraries
    objects: tuple[Any, ...] = dataclasses.field(hash=False)  # what no text can tell apart
    callbacks: tuple[Any, ...] = dataclasses.field(compare=False)  # that values come from
    uses_rbg_keys: bool


_known: weakref.WeakKeyDictionary[Any, Identity] = weakref.WeakKeyDictionary()


def _parameters(equation: Any) -> dict[str, Any]:
    """Without labels, and without rules for derivatives, which a compiled sweep never takes."""
    if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
        return {"call_jaxpr": equation.params["call_jaxpr"]}
    parameters = {name: value for name, value in equation.params.items() if name != "name"}
    if equation.primitive.name == "reduce":
        parameters.pop("computation", None)  # its jaxpr is there too
    if equation.primitive.name == "custom_vmap_call":
        # JAX wraps the rule anew at each trace. Another's rule might read values that change.
        rule = getattr(parameters["rule"], "rule", None)
        if is_ours(rule):
            parameters["rule"] = rule
    return parameters


def _callbacks(equation: Any) -> list[Any]:
    if not (equation.primitive.name.endswith("callback") and equation.outvars):
        return []
    callback = equation.params["callback"]
    return [getattr(callback, "callback_func", callback)]  # JAX wraps most kinds


def _uses_rbg_keys(equation: Any) -> bool:
    return equation.primitive.name == "random_bits" and "rbg" in str(equation.invars[0].aval.dtype)


def identify(jaxpr: Any) -> Identity:
    if jaxpr in _known:  # the inside of a jitted function, which is most of a large program
        return _known[jaxpr]
    objects: list[Any] = []
    callbacks: list[Any] = []
    rbg: list[bool] = []
    numbers: dict[Any, int] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            inner = identify(value)
            objects.append(inner.objects)
            callbacks.extend(inner.callbacks)
            rbg.append(inner.uses_rbg_keys)
            return inner.digest
        if isinstance(value, tuple | list):
            return [describe(item) for item in value]
        if value is None or isinstance(value, int | float | str | enum.Enum | np.dtype):
            return repr(value)
        if isinstance(value, np.generic | np.ndarray | jax.Array) or hasattr(value, "__array__"):
            return fingerprint(to_host(value))
        objects.append(value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if callable(value) or isinstance(value, jax.tree_util.PyTreeDef):
            return type(value).__name__
        return re.sub(r" at 0x\w+", "", repr(value))

    def atom(v: Any) -> Any:
        name = describe(v.val) if isinstance(v, Literal) else numbers.setdefault(v, len(numbers))
        return name, str(v.aval)

    def atoms(variables: Any) -> list[Any]:
        return [atom(variable) for variable in variables]

    body = getattr(jaxpr, "jaxpr", jaxpr)
    lines = [describe(getattr(jaxpr, "consts", [])), atoms([*body.constvars, *body.invars])]
    for equation in body.eqns:
        objects.append(equation.primitive)
        callbacks.extend(_callbacks(equation))
        rbg.append(_uses_rbg_keys(equation))
        parameters = describe(sorted(_parameters(equation).items()))
        inputs, outputs = atoms(equation.invars), atoms(equation.outvars)
        lines.append([equation.primitive.name, inputs, parameters, outputs, repr(equation.ctx)])
    digest = hashlib.sha256(repr([lines, atoms(body.outvars)]).encode()).hexdigest()
    _known[jaxpr] = identity = Identity(digest, tuple(objects), tuple(callbacks), any(rbg))
    return identity
