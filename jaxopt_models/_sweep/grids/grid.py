"""A sweep over every combination of settings and seeds."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxopt_models._sweep.checkpoints.folder import as_folder
from jaxopt_models._sweep.checkpoints.grid_folder import claimed
from jaxopt_models._sweep.checkpoints.texts import spelled
from jaxopt_models._sweep.grids.frames import import_pandas, table_columns, table_row
from jaxopt_models._sweep.grids.levels import MAX_ROWS, Setting, as_seeds, as_setting
from jaxopt_models._sweep.host import checksum
from jaxopt_models._sweep.sweep import sweep


def _describe(settings: dict[str, Setting], seeds: np.ndarray) -> dict[str, Any]:
    return {
        "settings": [[name, setting.is_static] for name, setting in settings.items()],
        "seeds": checksum(seeds.astype(np.uint32)),
    } | {f"values of {name}": spelled(setting.labels) for name, setting in settings.items()}


def _one_run(fn: Callable[..., Any], fixed: dict[str, Any], row: Any) -> dict[str, Any]:
    seed, traced = row
    try:
        result = fn(jax.random.key(seed), **traced, **fixed)
    except (TypeError, ValueError) as error:
        if traced and "trace" in f"{error!r}".lower():
            error.add_note(
                f"sweep_grid traces {', '.join(traced)}. If fn needs one as a Python number, such "
                f"as a size, name it in static, as in static=[{next(iter(traced))!r}]."
            )
        raise
    return table_row(result, [*traced, *fixed, "seed"])


def sweep_grid(
    fn: Callable[..., Any],
    grid: Mapping[str, Any],
    *,
    seeds: Any,
    static: str | Iterable[str] = (),
    batch_size: int | None = None,
    progress: bool | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """A pandas data frame with a row for each combination of settings and each seed.

    Its columns are the settings, "seed", and what `fn` returns.

    Args:
        fn: called as `fn(jax.random.key(seed), **settings)`. All combinations get the same keys.
        grid: for each setting a list of values, or a dictionary from labels to any objects.
        seeds: how many, counting from 0, or a list of them.
        static: the numeric settings that `fn` needs as Python numbers, such as sizes. All others
            that are not numbers are static too. Each combination of static values is compiled.

    The other arguments are those of `sweep`.

    >>> def draw(key, scale, sign):
    ...     return jax.random.uniform(key) * scale * {"plus": 1, "minus": -1}[sign]
    >>> frame = sweep_grid(draw, {"scale": [1.0, 10.0], "sign": ["plus", "minus"]}, seeds=3)
    >>> list(frame.columns), len(frame)
    (['scale', 'sign', 'seed', 'value'], 12)
    """
    pandas = import_pandas()
    if not callable(fn):
        raise ValueError(f"fn must be a function of a key and the settings, not {fn!r}.")
    if not isinstance(grid, Mapping):
        raise ValueError("grid must be a dictionary of lists, such as {'l2': [0.1, 1.0]}.")
    static = {static} if isinstance(static, str) else set(static)
    if unknown := static - set(grid):
        raise ValueError(f"static names {min(unknown)!r}, which is not in grid.")
    settings = {name: as_setting(name, grid[name], name in static) for name in grid}
    seeds = as_seeds(seeds)
    shape = *(len(setting.labels) for setting in settings.values()), len(seeds)
    if math.prod(shape) > MAX_ROWS:
        raise ValueError(
            f"The grid has {math.prod(shape):,} rows, and the limit is {MAX_ROWS:,}. "
            "Use fewer values, or sweep for arrays."
        )

    rows = np.arange(math.prod(shape)).reshape(shape)
    choices: list[Any] = [
        range(len(s.values)) if s.is_static else [slice(None)] for s in settings.values()
    ]
    folder = None if checkpoint_dir is None else as_folder(checkpoint_dir)
    pieces = []
    with claimed(folder, _describe(settings, seeds)) if folder else contextlib.nullcontext():
        for number, choice in enumerate(itertools.product(*choices)):
            own = rows[choice].ravel()
            *levels, seed = np.unravel_index(own, shape)
            fixed, traced, labels = {}, {}, {}
            for (name, setting), level in zip(settings.items(), levels, strict=True):
                labels[name] = pandas.Series(setting.labels).array[level]
                if setting.is_static:
                    fixed[name] = setting.values[level[0]]
                else:
                    traced[name] = setting.values[level]
            results = sweep(
                functools.partial(_one_run, fn, fixed),
                (seeds[seed].astype(np.uint32), traced),
                batch_size=batch_size,
                progress=progress,
                checkpoint_dir=folder and folder / str(number),
            )
            columns = labels | {"seed": seeds[seed]} | table_columns(results)
            pieces.append(pandas.DataFrame(columns, index=own))
    return pandas.concat(pieces).sort_index().reset_index(drop=True)
