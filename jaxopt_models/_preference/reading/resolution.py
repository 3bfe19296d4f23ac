"""Refusing quantities that the solvers could not tell apart, and so would take for ties.

Fractions are taken to be good only to their rounding. Whole numbers are exact. Minute quantities
lose more than rounding, because XLA flushes a subnormal number or difference to 0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxopt_models._status import is_concrete

_LARGEST_INTEGER = 2.0**64


def _on_host(arrays: Sequence[Any]) -> list[np.ndarray]:
    readable = (a for a in arrays if is_concrete(a) and getattr(a, "is_fully_addressable", True))
    return [np.atleast_2d(np.asarray(a)) for a in readable]


def _is_minute(quantities: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """So small that the step to the next float is subnormal."""
    return np.abs(quantities) < np.finfo(dtype).tiny / np.finfo(dtype).eps


def _at_risk(baskets: np.ndarray, dtype: np.dtype) -> bool:
    sizes = np.abs(baskets, dtype=float)
    return bool(((sizes >= 2 / np.finfo(dtype).eps) | (sizes > 0) & _is_minute(sizes, dtype)).any())


def _merged(known: np.ndarray, asked: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rows (one of `known`, one of `asked`) that differ, but not in `dtype`."""
    known, tiny = np.unique(known), np.finfo(dtype).tiny
    neighbours = [np.searchsorted(known, asked) - 1, np.searchsorted(known, asked, "right")]
    pairs = np.stack(np.broadcast_arrays(known.take(neighbours, mode="clip"), asked), -1)
    with np.errstate(all="ignore"):
        rounded = np.where(np.abs(pairs) < tiny, 0, pairs.astype(dtype))
        lost = (np.abs(rounded[..., 0] - rounded[..., 1]) < tiny) & (pairs[..., 0] != pairs[..., 1])
    whole = (np.floor(pairs) == pairs) & (np.abs(pairs) <= _LARGEST_INTEGER)
    return pairs[lost & (whole | _is_minute(pairs, dtype)).all(-1)]


def require_distinct(baskets: Sequence[Any], dtype: np.dtype, queries: Sequence[Any] = ()) -> None:
    """`queries` are compared with the `baskets`, but not with each other."""
    known = [a for a in _on_host(baskets) if len(a)]
    everything = known + _on_host(queries)
    if not (known and any(_at_risk(a, dtype) for a in everything)):
        return
    for good in range(known[0].shape[1]):
        own = [a[:, good].astype(np.longdouble) for a in everything]  # wide enough for int64
        pairs = _merged(np.concatenate(own[: len(known)]), np.concatenate(own), dtype)
        if len(pairs):
            small = abs(pairs[0, 0]) < 1
            first, second = (float(q) if small else int(q) for q in pairs[0])
            remedy = (
                "Measure that good in a smaller unit, or set such quantities to 0"
                if small
                else "Subtract one amount from that good in all baskets and queries"
            )
            if dtype != np.float64:
                remedy += ', or call jax.config.update("jax_enable_x64", True) and pass float64'
            raise ValueError(
                f"Column {good} of the baskets, or of those compared with them, holds {first} and "
                f"{second}, which {dtype} cannot tell apart. {remedy}."
            )
