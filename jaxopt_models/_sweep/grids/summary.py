"""Medians and intervals over the seeds of a grid."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxopt_models._sweep.grids.frames import import_pandas

_STATISTICS = "runs", "failed", "mean", "median", "median_lower", "median_upper", "lower", "upper"


@functools.lru_cache(1024)
def _median_rank(runs: int, tail: float) -> int:
    """The number of runs below the true median is binomial, whatever their distribution."""
    from scipy import stats

    return int(stats.binom.ppf(tail, runs, 0.5))


def _statistics(values: np.ndarray, level: float) -> tuple[Any, ...]:
    kept, tail = np.sort(values[~np.isnan(values)]), (1 - float(level)) / 2
    counts = len(values), len(values) - len(kept)
    if not len(kept):
        return *counts, *[np.nan] * 6
    rank = _median_rank(len(kept), tail)
    around_median = (kept[rank - 1], kept[-rank]) if rank else (-np.inf, np.inf)
    outside = int(tail * len(kept) * (1 + 1e-12))
    with np.errstate(invalid="ignore"):
        return *counts, kept.mean(), np.median(kept), *around_median, kept[outside], kept[~outside]


def _succeeded(frame: Any, column: str) -> np.ndarray:
    """The run's own "ok", and that of each result which the column is part of."""
    name, _, index = column.removesuffix("]").partition("[")
    path, entries = name.split("."), index.split(", ") if index else []
    # In a batch of results, such as the fits of a path, "ok[2]" speaks for "coef[2, 0]".
    members = [f"[{', '.join(entries[: depth + 1])}]" for depth in range(len(entries))]
    succeeded = np.ones(len(frame), bool)
    for depth in range(len(path)):
        owner = "".join(f"{part}." for part in path[:depth])
        for member in ["", *(m for m in members if f"{owner}status{m}" in frame)]:
            if (flag := f"{owner}ok{member}") != column and flag in frame:
                succeeded &= frame[flag].to_numpy(bool, na_value=False)
    return succeeded


def summarize_seeds(
    frame: Any, *, by: str | Iterable[str] | None = None, level: float = 0.95
) -> Any:
    """A data frame with a row for each combination of settings and each numeric result.

    A run has `failed` if its value is NaN or its "ok" is false. The statistics are of the others:
    `median_lower` to `median_upper` is a confidence interval for the median, and `lower` to `upper`
    holds at least the central `level` of the runs.

    Args:
        frame: from `sweep_grid`.
        by: the columns to group by. By default, all that come before "seed".

    >>> runs = {"l2": [1, 1, 1, 1], "seed": [0, 1, 2, 3], "error": [3.0, 1.0, np.nan, 8.0]}
    >>> summarize_seeds(runs)[["l2", "quantity", "runs", "failed", "median"]]
       l2 quantity  runs  failed  median
    0   1    error     4       1     3.0
    """
    pandas = import_pandas()
    if not (isinstance(frame, Mapping) or hasattr(frame, "columns")):
        raise ValueError(f"frame must be a data frame, not {type(frame).__name__}.")
    if not isinstance(frame, pandas.DataFrame):
        frame = pandas.DataFrame(
            {name: np.asarray(frame[name]) for name in getattr(frame, "columns", frame)}
        )
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    names = list(frame.columns)
    if by is None and "seed" not in names:
        raise ValueError("frame has no column 'seed'. Name the columns of the settings with by.")
    settings = names[: names.index("seed")] if "seed" in names else []
    by = settings if by is None else [by] if isinstance(by, str) else list(by)
    for name in by:
        if name not in names:
            raise ValueError(f"by names {name!r}, which is not a column of frame.")
        if name in ("quantity", *_STATISTICS):
            raise ValueError(f"The summary has its own column {name!r}. Rename that of frame.")

    results = frame.drop(columns=[*settings, *by, "seed"], errors="ignore").infer_objects()
    values = {
        name: np.where(
            _succeeded(frame, str(name)), column.to_numpy(float, na_value=np.nan), np.nan
        )
        for name, column in results.items()
        if column.dtype.kind in "biuf"
    }
    groups = np.zeros(len(frame), int)
    if by:
        groups = frame.groupby(by, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    members = pandas.Series(groups).groupby(groups).indices.values()
    table = pandas.DataFrame(
        [(name, *_statistics(values[name][rows], level)) for rows in members for name in values],
        columns=["quantity", *_STATISTICS],
    )
    firsts = np.repeat([rows[0] for rows in members], len(values)).astype(int)
    return pandas.concat([frame[by].iloc[firsts].reset_index(drop=True), table], axis=1)
