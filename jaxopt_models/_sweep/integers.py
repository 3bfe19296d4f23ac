"""Refusing integers that would reach a run as other numbers."""

from typing import Any

import jax
import numpy as np

from jaxopt_models._arrays import AnyArray, as_array
from jaxopt_models._status import is_traced
from jaxopt_models._sweep.host import to_host


def _check_range(name: str, integers: np.ndarray) -> None:
    """Without x64 JAX keeps the low 32 bits of each. The array may hold Python's own integers."""
    kind = int if integers.dtype == object else integers.dtype
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(kind))
    if integers.size and (integers.min() < limits.min or integers.max() > limits.max):
        way_out = "Turn on jax_enable_x64, or use" if limits.bits < 64 else "Use"
        raise ValueError(
            f"{name} holds an integer too large for {limits.dtype}. {way_out} floats, or for "
            "seeds a uint32 array."
        )


def as_exact_array(name: str, value: Any) -> AnyArray:
    """`as_array`, if JAX can hold all the integers."""
    array = as_array(name, value)
    if is_traced(array):
        return array
    if array.dtype.kind in "iu" and array.dtype != jax.dtypes.canonicalize_dtype(array.dtype):
        _check_range(name, to_host(array))
    # Python's integers have become floats if no integer dtype holds them all.
    is_untyped = str(getattr(value, "dtype", "object")) == "object"
    if is_untyped and array.dtype == np.float64 and (np.abs(array) >= 2**63).any():
        items = np.array(value, object)
        if all(isinstance(item, int | np.integer) for item in items.flat):
            _check_range(name, items)
    return array
