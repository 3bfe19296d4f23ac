"""The values that a grid gives its settings and its seeds."""

import numbers
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopt_models._arrays import as_count, is_key
from jaxopt_models._sweep.integers import as_exact_array

MAX_ROWS = 10**8


class Setting(NamedTuple):
    labels: list[Any]  # for the frame
    values: Any  # for `fn`; an array unless they are static
    is_static: bool


def as_setting(name: str, levels: Any, static: bool) -> Setting:
    if not isinstance(name, str) or name == "seed":
        raise ValueError(f"grid cannot have a setting named {name!r}. Seeds go in seeds.")
    if isinstance(levels, str | bytes | set | frozenset) or not np.iterable(levels):
        raise ValueError(f"grid[{name!r}] must be a list of values, not {levels!r}.")
    values: Any
    if isinstance(levels, Mapping):
        labels, values = list(levels), list(levels.values())
    else:
        labels = values = [
            level.item() if getattr(level, "shape", None) == () else level
            for level in (np.asarray(levels) if isinstance(levels, jax.Array) else levels)
        ]
    if not all(label is None or isinstance(label, str | numbers.Real) for label in labels):
        raise ValueError(
            f"grid[{name!r}] holds values that are neither numbers nor text. Name them with a "
            "dictionary, such as {'tree': Tree(), 'chain': Chain()}."
        )
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(f"grid[{name!r}] must hold at least one value, and none twice.")
    numeric = all(
        isinstance(value, int | float) and not isinstance(value, bool) for value in values
    )
    if numeric and not static:
        values = as_exact_array(f"grid[{name!r}]", values)
    return Setting(labels, values, static or not numeric)


def as_seeds(seeds: Any) -> np.ndarray:
    if not np.iterable(seeds):
        seeds = range(as_count("seeds", seeds))
    if isinstance(seeds, Sized) and len(seeds) > MAX_ROWS:
        raise ValueError(f"seeds may be at most {MAX_ROWS:,}. Use sweep for more.")
    message = "seeds must be a count, or a list of distinct integers from 0 to 2**32 - 1."
    if isinstance(seeds, jax.Array) and is_key(seeds.dtype):
        raise ValueError(message)
    seeds = np.asarray(seeds)
    if seeds.ndim != 1 or seeds.dtype.kind not in "iu" or not seeds.size:
        raise ValueError(message)
    if seeds.min() < 0 or seeds.max() >= 2**32 or len(np.unique(seeds)) < len(seeds):
        raise ValueError(message)
    return seeds.astype(np.int64)
