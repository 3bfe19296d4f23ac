"""Arrays for CVXPY parameters: their shapes, and the attributes that convexity rests on."""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import AnyArray, as_array
from jaxopt_models._linalg import eigvalsh
from jaxopt_models._status import Status, is_concrete


def _label(parameters: Sequence[cp.Parameter], index: int) -> str:
    return f"parameters[{index}] ({parameters[index].name()})"


def as_arrays(
    parameters: Sequence[cp.Parameter], values: Sequence[Any], *, batched: bool
) -> list[AnyArray]:
    """One array for each parameter. If `batched`, they may have leading axes that broadcast."""
    if len(values) != len(parameters):
        names = ", ".join(parameter.name() for parameter in parameters)
        raise ValueError(
            f"The layer needs one array for each of its {len(parameters)} parameters ({names}), "
            f"but got {len(values)}."
        )
    arrays = []
    for index, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        array = as_array(_label(parameters, index), value)
        if array.shape[max(array.ndim - parameter.ndim, 0) * batched :] != parameter.shape:
            advice = "Put any batch axes first." if batched else "Use jax.vmap for a batch."
            raise ValueError(
                f"{_label(parameters, index)} must have shape {parameter.shape}, "
                f"not {array.shape}. {advice}"
            )
        arrays.append(array)
    batch_shape(parameters, arrays)
    return arrays


def batch_shape(parameters: Sequence[cp.Parameter], arrays: Sequence[AnyArray]) -> tuple[int, ...]:
    batches = [a.shape[: a.ndim - p.ndim] for p, a in zip(parameters, arrays, strict=True)]
    try:
        return np.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(f"The parameters' batch shapes do not agree: {batches}.") from None


def flat(parameters: Sequence[cp.Parameter], arrays: Sequence[Array], dtype: Any) -> Array:
    """θ: all the arrays along one last axis."""
    batch = batch_shape(parameters, arrays)
    rows = [
        jnp.broadcast_to(array, (*batch, *parameter.shape)).reshape(*batch, parameter.size)
        for parameter, array in zip(parameters, arrays, strict=True)
    ]
    return jnp.concatenate([jnp.zeros((*batch, 0), dtype), *rows], -1)


def _requirements(parameter: cp.Parameter, array: Array) -> Iterator[tuple[str, Array]]:
    """What the parameter's attributes promise, and where each promise is kept."""
    attributes = parameter.attributes
    yield "finite", jnp.isfinite(array)
    if attributes["pos"]:
        yield "positive", array > 0
    elif parameter.is_nonneg():
        yield "nonnegative", array >= 0
    elif attributes["neg"]:
        yield "negative", array < 0
    elif parameter.is_nonpos():
        yield "nonpositive", array <= 0
    if parameter.bounds is not None:
        lower, upper = (jnp.full_like(array, end) for end in parameter.bounds)
        yield "within its bounds", (lower <= array) & (array <= upper)
    if attributes["symmetric"] or attributes["PSD"] or attributes["NSD"]:
        rounding = jnp.finfo(array.dtype).eps * jnp.abs(array).max((-2, -1), keepdims=True)
        yield "symmetric", jnp.abs(array - array.mT) <= 1000 * rounding
        for name, word, sign in ("PSD", "positive", 1), ("NSD", "negative", -1):
            if attributes[name]:
                spectrum = sign * eigvalsh(lax.stop_gradient(array))[..., None]
                yield f"{word} semidefinite", spectrum >= -10 * array.shape[-1] * rounding


def _all_requirements(
    parameters: Sequence[cp.Parameter], arrays: Sequence[Array]
) -> Iterator[tuple[int, str, Array]]:
    for index, (parameter, array) in enumerate(zip(parameters, arrays, strict=True)):
        for name, kept in _requirements(parameter, array):
            yield index, name, kept.all(tuple(range(array.ndim - parameter.ndim, array.ndim)))


def are_valid(parameters: Sequence[cp.Parameter], arrays: Sequence[Array]) -> Array:
    valid = jnp.ones(batch_shape(parameters, arrays), bool)
    for *_, kept in _all_requirements(parameters, arrays):
        valid &= jnp.broadcast_to(kept, valid.shape)
    return valid


def raise_if_faulty(
    code: Array, parameters: Sequence[cp.Parameter], arrays: Sequence[AnyArray]
) -> None:
    """Name the fault that `are_valid` found, if it is concrete."""
    if not (is_concrete(code) and (np.asarray(code) == Status.INVALID_PARAMETERS).any()):
        return
    for index, name, kept in _all_requirements(parameters, list(map(jnp.asarray, arrays))):
        if not kept.all():
            member = f" (in member {jnp.argwhere(~kept)[0].tolist()})" if kept.ndim else ""
            raise ValueError(f"{_label(parameters, index)} must be {name}, and is not{member}.")
