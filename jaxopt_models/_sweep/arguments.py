"""A sweep's `args`, as a pytree of arrays with one run a row."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxopt_models._arrays import is_key
from jaxopt_models._sweep.host import to_host, wrap
from jaxopt_models._sweep.integers import as_exact_array
from jaxopt_models._sweep.names import named_leaves


def _lists_runs(node: Any) -> bool:
    """Whether its items are runs. `vmap` would refuse such a sequence, as it holds scalars."""
    if type(node) not in (list, tuple):
        return False
    if not node:
        return isinstance(node, list)
    if isinstance(node, tuple):
        return all(np.isscalar(item) or getattr(item, "shape", None) == () for item in node)
    first = jax.tree.leaves(node[0], is_leaf=lambda item: isinstance(item, range))
    return bool(first) and all(np.ndim(leaf) == 0 for leaf in first)


def _column(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and not value.dtype.isnative:  # as from FITS or netCDF files
        value = value.astype(value.dtype.newbyteorder("="))
    if isinstance(value, Array) and value.dtype not in (np.int64, np.uint64):
        return value
    if type(value) is np.ndarray and value.dtype.kind == "c":
        return value
    if isinstance(value, list | tuple) and value:
        dtypes = {getattr(item, "dtype", None) for item in (value[0], value[-1])}
        if any(dtype is not None and is_key(dtype) for dtype in dtypes):
            return wrap(np.stack([to_host(key) for key in value]), dtypes.pop())
    return as_exact_array(name, value)


def _read(name: str, node: Any) -> Any:
    if hasattr(type(node), "to_numpy") and hasattr(node, "columns"):
        return {label: _column(f"{name}[{label!r}]", node[label]) for label in node.columns}
    if isinstance(node, list) and node and not isinstance(node[0], list):
        try:
            columns = jax.tree.map(lambda *items: list(items), *node, is_leaf=_is_list)
        except ValueError as error:
            raise ValueError(f"The runs listed in {name} differ in structure: {error}") from None
        return jax.tree.map_with_path(
            lambda path, items: _column(name + jax.tree_util.keystr(path), items),
            columns,
            is_leaf=_is_list,
        )
    return _column(name, node)


def _is_list(node: Any) -> bool:
    return isinstance(node, list)


def read_arguments(args: Any) -> tuple[Any, int]:
    """The arrays, and the number of runs. A data frame becomes a dictionary of its columns."""
    args = jax.tree.map_with_path(
        lambda path, node: _read("args" + jax.tree_util.keystr(path), node),
        args,
        is_leaf=_lists_runs,
    )
    leaves = named_leaves("args", args)
    if not leaves:
        raise ValueError("args holds no arrays. It needs one row for each run, such as a key.")
    first = next(iter(leaves))
    for name, leaf in leaves.items():
        if leaf.ndim == 0:
            raise ValueError(
                f"{name} is a scalar, but needs one row for each run. Split a key with "
                "jax.random.split, and let fn close over whatever all runs share."
            )
        if len(leaf) != len(leaves[first]):
            raise ValueError(
                f"{first} has {len(leaves[first]):,} rows but {name} has {len(leaf):,}. Each needs "
                "one row for each run. Let fn close over whatever all runs share."
            )
    return args, len(leaves[first])
