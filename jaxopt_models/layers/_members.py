"""Batches on the host: tuples of NumPy arrays, with one member along the first axis."""

from typing import TypeVar

import numpy as np

Batch = TypeVar("Batch", bound=tuple)


def take(arrays: Batch, members: np.ndarray) -> Batch:
    """Some members of a named tuple."""
    return type(arrays)(*(array[members] for array in arrays))


def put(arrays: tuple, members: np.ndarray, updates: tuple) -> None:
    for array, update in zip(arrays, updates, strict=True):
        array[members] = update
