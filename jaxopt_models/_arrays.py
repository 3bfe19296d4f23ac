"""Users' data as arrays, and the guards that keep a failed member's NaN to itself."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

AnyArray = Array | np.ndarray
Tree = TypeVar("Tree")

ALIGNMENT = 64  # XLA shares memory that starts on such a boundary, and copies any other


def _culprits(frame: Any) -> str:
    """For a message: the columns of a data frame that are not numeric."""
    names = getattr(frame, "columns", ())
    others = [str(name) for name in names if np.asarray(frame[name]).dtype.kind not in "biuf"]
    return f" (see the columns {', '.join(others)})" if others else ""


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def as_array(name: str, value: Any) -> AnyArray:
    """A real array from an array, list, series or frame. Missing values become NaN.

    Host data stay in NumPy, because `jit` takes them faster than `jnp.asarray` does.
    """
    if value is None:
        raise ValueError(f"{name} must hold real numbers, but is None.")
    if isinstance(value, Array):
        if is_key(value.dtype):
            raise ValueError(f"{name} must hold real numbers, but is a random key.")
        array: AnyArray = value
    elif isinstance(value, np.ma.MaskedArray):
        array = np.where(value.mask, np.nan, value.data)
    else:
        try:
            array = np.asarray(value)
            if array.dtype == object and not any(isinstance(item, str) for item in array.flat):
                missing = [type(item).__name__ == "NAType" for item in array.flat]  # from pandas
                array = np.where(np.reshape(missing, array.shape), np.nan, array).astype(float)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(value)
        except OverflowError:
            raise ValueError(f"{name} holds an integer too large even for a float.") from None
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must be a dense, rectangular array of numbers{_culprits(value)}: {error}"
            ) from None
    if not (array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise ValueError(
            f"{name} must hold real numbers, but has dtype {array.dtype}{_culprits(value)}. "
            "Encode any text first."
        )
    return array


def as_rows(name: str, value: Any, columns: int | None = None) -> AnyArray:
    """A matrix with one item a row. A 1-D array is one column, or one row if only that fits."""
    array = as_array(name, value)
    if array.shape == (0,) and columns:
        array = array.reshape(0, columns)
    elif array.ndim == 1:
        array = array[:, None] if columns in (None, 1) else array[None, :]
    if array.ndim != 2 or columns not in (None, array.shape[1]):
        raise ValueError(
            f"{name} must have shape (rows, {columns or 'columns'}), not {np.shape(value)}. "
            "Use jax.vmap for a batch."
        )
    return array


def as_vector(name: str, value: Any, length: int, *, broadcast: bool = False) -> AnyArray:
    """A vector from a vector, a column or a row; with `broadcast`, from a scalar too."""
    array = as_array(name, value)
    if array.ndim == 0 and (broadcast or length == 1):
        return array.reshape(1).repeat(length)
    if array.shape not in ((length,), (length, 1), (1, length)):
        raise ValueError(f"{name} must have shape ({length},), not {array.shape}.")
    return array.reshape(length)


def as_scalar(name: str, value: Any) -> AnyArray:
    array = as_array(name, value)
    if array.size != 1:
        raise ValueError(f"{name} must be a scalar, not of shape {array.shape}. Use jax.vmap.")
    return array.reshape(())


def as_count(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a positive Python integer, not {value!r}.")
    return int(value)


def as_flag(name: str, value: Any) -> bool:
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} cannot be traced. Pass it through jit's static_argnames.")
    if getattr(value, "ndim", 0) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def as_key(key: Any) -> Array:
    """One typed random key, from that or an old-style key."""
    if getattr(key, "dtype", None) == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    if not (isinstance(key, Array) and is_key(key.dtype)) or key.ndim:
        raise ValueError("key must be one JAX random key, such as jax.random.key(0).")
    return key


def float_dtype(*arrays: AnyArray | None) -> np.dtype:
    """The widest float dtype among the arrays, at least float32; JAX's default if there is none."""
    sizes = [a.dtype.itemsize for a in arrays if a is not None and a.dtype.kind not in "biu"]
    return jax.dtypes.canonicalize_dtype(np.float64 if max(sizes, default=8) > 4 else np.float32)


def cast(tree: Tree, dtype: np.dtype) -> Tree:
    return jax.tree.map(lambda a: a if a.dtype == dtype else a.astype(dtype), tree)


def differentiable_if(ok: Array, tree: Tree) -> Tree:
    """The same values; where `ok` is false no derivative passes, not even a NaN."""
    return jax.tree.map(lambda a: jnp.where(ok, a, jax.lax.stop_gradient(a)), tree)


def nan_unless(ok: Array, tree: Tree) -> Tree:
    def masked(a: Array) -> Array:
        # On a CPU, JAX 0.10 compiles a float32 exp(where(ok, a, a constant NaN)) to garbage.
        fixed = jax.lax.stop_gradient(a)
        return jnp.where(ok, a, jnp.subtract(fixed, fixed) * jnp.inf)

    return jax.tree.map(masked, tree)


_exact_matmul = functools.partial(jnp.matmul, precision="highest")


@functools.partial(jax.jit, inline=True)
def _with_vector(a: AnyArray, b: AnyArray) -> Array:
    # A CPU always has full precision, but asking for it selects a kernel ten times as slow.
    on_cpu = functools.partial(jnp.matmul, precision="default")
    return jax.lax.platform_dependent(a, b, cpu=on_cpu, default=_exact_matmul)


def matmul(a: AnyArray, b: AnyArray) -> Array:
    """A product at full precision: GPUs would otherwise round float32 operands to TF32."""
    return _with_vector(a, b) if a.ndim + b.ndim == 3 else _exact_matmul(a, b)


def matvec(matrix: Array, vector: Array) -> Array:
    """`matrix @ vector` as a sum, which XLA batches and fuses better than a product."""
    return (matrix * vector[None]).sum(1)


def vecmat(vector: Array, matrix: Array) -> Array:
    return (vector[:, None] * matrix).sum(0)
