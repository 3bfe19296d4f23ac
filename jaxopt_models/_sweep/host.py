"""Arguments and results in the host's memory, where a random key is its integer data."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from jaxopt_models._arrays import ALIGNMENT, is_key
from jaxopt_models._limits import host_memory


def unwrap(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if is_key(getattr(leaf, "dtype", float)) else leaf


def wrap(data: Any, dtype: Any) -> Any:
    return jax.random.wrap_key_data(data, dtype=dtype) if is_key(dtype) else data


def to_host(leaf: Any) -> np.ndarray:
    leaf = unwrap(leaf)
    if isinstance(leaf, Array) and not leaf.is_fully_addressable:
        return multihost_utils.process_allgather(leaf, tiled=True)
    return np.asarray(leaf)


def from_host(data: np.ndarray, dtype: Any) -> Array:
    """A JAX array on the same memory. It moves to an accelerator only when it is used there."""
    platforms = jax.config.values["jax_platforms"]
    backend = "cpu" if not platforms or "cpu" in platforms else None
    with jax.default_device(jax.local_devices(backend=backend)[0]):
        return wrap(jax.device_put(data, may_alias=True), dtype)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A flat view of a contiguous array, and a copy of any other."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def fingerprint(array: np.ndarray) -> tuple[Any, ...]:
    """Of every bit, also of those that JAX would drop."""
    return str(array.dtype), array.shape, hashlib.sha256(as_bytes(array).data).hexdigest()


def checksum(array: np.ndarray) -> str:
    """Of the values as JAX will see them. It reads a block at a time, as the array may be huge."""
    dtype, array = jax.dtypes.canonicalize_dtype(array.dtype), np.atleast_1d(array)
    digest = hashlib.sha256(f"{dtype}{array.shape}".encode())
    rows = max(2**24 * len(array) // max(array.nbytes, 1), 1)
    for start in range(0, len(array), rows):
        digest.update(as_bytes(np.asarray(array[start : start + rows], dtype)).data)
    return digest.hexdigest()


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def shareable(array: np.ndarray) -> np.ndarray:
    """The array, or one copy of it, that all CPU devices can read in place."""
    if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
        return array
    copy = _aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def allocate_results(runs: int, types: Sequence[Any]) -> list[np.ndarray]:
    """Room for all the runs. The system would grant too much, and kill the process hours later."""
    each = sum(math.prod(t.shape) * t.dtype.itemsize for t in types)
    if runs * each > host_memory():
        raise ValueError(
            f"The result would take {runs * each / 1e9:,.1f} GB ({runs:,} runs of {each:,} "
            f"bytes), and this machine has {host_memory() / 1e9:,.1f} GB. Return less from fn, "
            "such as fit.coef or result.best_fitness, or sweep a part of args at a time."
        )
    return [_aligned((runs, *t.shape), t.dtype) for t in types]
