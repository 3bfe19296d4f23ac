"""Users' arguments in one form, or a ValueError that names the cause."""

import contextlib
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The models hold arrays of variables × variables, with one variable for each categorical value.
MAX_VARIABLES = 10_000
# Candidates × variables in one population: 4 GiB of int32.
MAX_ENTRIES = 2**30


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_one_value(value: Any) -> bool:
    return [np.size(leaf) for leaf in jax.tree.leaves(value)] == [1]


def as_size(name: str, value: Any, least: int = 1, most: float = np.inf) -> int:
    """A whole number that sets an array's shape. 1e5 counts as one."""
    if is_traced(value):
        raise ValueError(f"{name} sets an array's shape, so it cannot be traced. Make it static.")
    is_array = isinstance(getattr(value, "dtype", None), np.dtype)
    number = value.item() if is_array and value.shape == () else value
    if not (isinstance(number, numbers.Real) and number % 1 == 0 and not number < least):
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    size = int(number) if isinstance(number, numbers.Integral) else int(float(number))
    if size > most:
        raise ValueError(f"{name} is {size:,}; the limit is {most:,}. Use a smaller problem.")
    return size


def as_count(name: str, value: Any, variables: int) -> int:
    """A number of candidates to hold at once."""
    count = as_size(name, value)
    if count * variables > MAX_ENTRIES:
        raise ValueError(
            f"{name} × variables may be at most {MAX_ENTRIES:,}. "
            f"Draw at most {MAX_ENTRIES // variables:,} candidates at a time."
        )
    return count


def variables_of(per_variable: Array) -> int:
    """The size of a distribution, from one of its arrays of shape (n,)."""
    if per_variable.ndim != 1:
        raise ValueError("This is a batch of distributions. Use jax.vmap, or results[i].")
    return len(per_variable)


def _as_array(value: Any) -> Any:
    if isinstance(value, Array):
        return value
    if np.ma.is_masked(value):
        return np.where(value.mask, np.nan, value.data)
    array = (jnp if is_traced(value) else np).asarray(value)
    # A frame of mixed or nullable columns holds Python objects.
    if array.dtype == object and all(isinstance(a, numbers.Number | np.bool_) for a in array.flat):
        items = [a if isinstance(a, numbers.Integral | np.bool_) else float(a) for a in array.flat]
        return np.array(items).reshape(array.shape)
    return array


def wraps_round(array: Any, dtype: np.dtype) -> bool:
    """Whether these are concrete integers, of which some do not fit in this integer dtype."""
    if is_traced(array) or array.dtype == dtype or not {array.dtype.kind, dtype.kind} <= {"i", "u"}:
        return False
    array = np.asarray(array)
    return bool((array.astype(dtype) != array).any())


def check_integers(name: str, tree: Any) -> None:
    """Without x64, `jit` keeps the low 32 bits of each integer that it is given."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, int | np.integer | np.ndarray):
            array = np.asarray(leaf)
            if wraps_round(array, dtype := jax.dtypes.canonicalize_dtype(array.dtype)):
                raise ValueError(f"{name} does not fit in {dtype}. Turn on jax_enable_x64.")


def as_numbers(name: str, value: Any) -> Any:
    """A real array that JAX can hold. Host data stay in NumPy."""
    try:
        array = _as_array(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, or a rectangular array of numbers.") from None
    if array.dtype == object and all(isinstance(a, numbers.Real) for a in array.flat):
        raise ValueError(f"{name} holds an integer that does not fit in 64 bits. Use floats.")
    if not (array.dtype.kind in "biu" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise ValueError(
            f"{name} must hold real numbers, with no text or missing values, not {array.dtype}."
        )
    check_integers(name, array)
    return array


def as_scalar(name: str, value: Any) -> Any:
    array = as_numbers(name, value)
    if array.shape != ():
        raise ValueError(f"{name} must be a scalar, not of shape {array.shape}. Use jax.vmap.")
    return array


def check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise ValueError(f"{name} must be a function, not {function!r}.")


def call_traced(name: str, function: Any, *arguments: Any, form: str) -> Any:
    """Call a user's function on traced arguments. `form` says how it should be written."""
    try:
        return function(*arguments)
    except (TypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).partition("\n")[0]
        message = f"{name} cannot be traced by JAX. Write it with jax.numpy, as {form}. ({cause})"
        raise ValueError(message) from error


def as_key(key: Any) -> Array:
    """One typed key, from a typed or an old-style key."""
    with contextlib.suppress(TypeError):
        key = jax.random.wrap_key_data(key) if getattr(key, "dtype", None) == np.uint32 else key
    if not (isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise ValueError(f"key must be a PRNG key such as jax.random.key(0), not {key!r}.")
    if key.shape:
        raise ValueError(f"key must be one key, not {key.shape} of them. Use jax.vmap.")
    return key
