"""Users' arguments in one form, or a ValueError that names the cause."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def as_size(name: str, value: Any, least: int = 1) -> int:
    """A whole number that sets an array's shape. 1e5 counts as one."""
    if is_traced(value):
        raise ValueError(f"{name} sets an array's shape, so it cannot be traced. Make it static.")
    number = value.item() if np.shape(value) == () and hasattr(value, "item") else value
    if not (isinstance(number, numbers.Real) and number % 1 == 0 and not number < least):
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(float(number))


def as_numbers(name: str, value: Any) -> Any:
    """A real array that JAX can hold. Host data stay in NumPy."""
    if isinstance(value, Array):
        array: Any = value
    elif np.ma.is_masked(value):
        array = np.where(value.mask, np.nan, value.data)
    else:
        array = (jnp if is_traced(value) else np).asarray(value)
    if not (array.dtype.kind in "biu" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype != array.dtype and dtype.kind in "iu" and (array.astype(dtype) != array).any():
        raise ValueError(f"{name} does not fit in {dtype}. Turn on jax_enable_x64.")
    return array


def as_scalar(name: str, value: Any) -> Any:
    array = as_numbers(name, value)
    if array.shape != ():
        raise ValueError(f"{name} must be a scalar, not of shape {array.shape}. Use jax.vmap.")
    return array


def call_traced(name: str, function: Any, *arguments: Any, otherwise: str = "") -> Any:
    """Call a user's function on traced arguments."""
    try:
        return function(*arguments)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        message = f"{name} cannot be traced by JAX. Write it with jax.numpy{otherwise}."
        raise ValueError(message) from error


def as_key(key: Any) -> Array:
    """One typed key, from a typed or an old-style key."""
    if getattr(key, "dtype", None) == np.uint32 and key.ndim:
        key = jax.random.wrap_key_data(key)
    if not (isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise ValueError(f"key must be a PRNG key such as jax.random.key(0), not {key!r}.")
    if key.shape:
        raise ValueError(f"key must be one key, not {key.shape} of them. Use jax.vmap.")
    return key
