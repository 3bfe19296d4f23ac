"""A sweep over every combination of settings and seeds."""

import contextlib
import functools
import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopt_models._arrays import as_count, is_key
from jaxopt_models._sweep.folder import as_folder, different, locked, write_manifest
from jaxopt_models._sweep.frames import import_pandas, table_columns, table_row
from jaxopt_models._sweep.host import checksum
from jaxopt_models._sweep.processes import failing_together
from jaxopt_models._sweep.run import sweep

MAX_ROWS = 10**8


class _Setting(NamedTuple):
    labels: list[Any]  # for the frame
    values: list[Any]  # for `fn`
    is_static: bool


def _as_setting(name: str, levels: Any, static: bool) -> _Setting:
    if not isinstance(name, str) or name == "seed":
        raise ValueError(f"grid cannot have a setting named {name!r}. Seeds go in seeds.")
    if isinstance(levels, str | bytes | set | frozenset) or not np.iterable(levels):
        raise ValueError(f"grid[{name!r}] must be a list of values, not {levels!r}.")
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
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(int))
        if all(isinstance(value, int) for value in values) and not (
            limits.min <= min(values) and max(values) <= limits.max
        ):
            raise ValueError(
                f"grid[{name!r}] holds an integer too large for {limits.dtype}. Use floats."
            )
    return _Setting(labels, values, static or not numeric)


def _as_seeds(seeds: Any) -> np.ndarray:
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


@contextlib.contextmanager
def _claimed(folder: Path, description: dict[str, Any]) -> Iterator[None]:
    """A grid's folder holds a numbered folder for each combination of static settings."""
    with contextlib.ExitStack() as stack:
        with failing_together():
            if jax.process_index() == 0:
                saved = stack.enter_context(locked(folder))
                if saved is not None and "grid" not in saved:
                    raise different(folder, "it was not made by sweep_grid")
                # A call that failed before its first run has no claim on the folder.
                if saved is None or not any(map(Path.is_dir, folder.glob("[0-9]*"))):
                    write_manifest(folder, {"grid": description})
                elif changed := [k for k, v in description.items() if saved["grid"].get(k) != v]:
                    raise different(folder, f"its grid has other {changed[0]}")
        yield


def _describe(settings: dict[str, _Setting], seeds: np.ndarray) -> dict[str, Any]:
    return {
        "settings": [[name, setting.is_static] for name, setting in settings.items()],
        "seeds": checksum(seeds.astype(np.uint32)),
    } | {f"values of {name}": repr(setting.labels) for name, setting in settings.items()}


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
    settings = {name: _as_setting(name, grid[name], name in static) for name in grid}
    seeds = _as_seeds(seeds)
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
    with _claimed(folder, _describe(settings, seeds)) if folder else contextlib.nullcontext():
        for number, choice in enumerate(itertools.product(*choices)):
            own = rows[choice].ravel()
            *levels, seed = np.unravel_index(own, shape)
            fixed, traced, labels = {}, {}, {}
            for (name, setting), level in zip(settings.items(), levels, strict=True):
                labels[name] = pandas.Series(setting.labels).array[level]
                if setting.is_static:
                    fixed[name] = setting.values[level[0]]
                else:
                    traced[name] = np.array(setting.values)[level]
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
