"""What a sweep computes in Python. The trace shows only that it calls something."""

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxopt_models._sweep.host import fingerprint
from jaxopt_models._sweep.names import is_ours


def _contents(value: Any, holders: tuple[int, ...] = ()) -> Iterator[Any]:
    """The numbers that this library's functions and objects hold, such as a layer's problem."""
    from scipy import sparse

    if id(value) in holders:
        return
    members: Sequence[Any] = ()
    if isinstance(value, int | float | str | np.generic):
        yield value
    elif isinstance(value, np.ndarray):
        yield fingerprint(value)
    elif sparse.issparse(value):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()  # and sorts them, as using the matrix may do in place
        members = entries.shape, entries.row, entries.col, entries.data
    elif isinstance(value, list | tuple):
        members = value
    elif isinstance(value, functools.partial):
        members = value.func, *value.args, *value.keywords.values()
    elif inspect.ismethod(value):
        members = value.__func__, value.__self__
    elif is_ours(value) and inspect.isfunction(value):
        members = value.__qualname__, *inspect.getclosurevars(value).nonlocals.values()
    elif is_ours(value):
        members = type(value).__name__, *getattr(value, "__dict__", {}).values()
    for member in members:
        yield from _contents(member, (*holders, id(value)))


def layer_problems(callbacks: Sequence[Any]) -> list[Any]:
    """What the convex layers among them solve."""
    return [item for callback in filter(is_ours, callbacks) for item in _contents(callback)]


def users_callbacks(callbacks: Sequence[Any]) -> dict[str, Any]:
    others = [callback for callback in callbacks if not is_ours(callback)]
    return {f"callback {number}": callback for number, callback in enumerate(others, 1)}
