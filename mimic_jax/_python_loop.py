"""A run whose fitness is plain Python, and too costly to evaluate twice."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from mimic_jax._arguments import is_traced
from mimic_jax._progress_bar import ProgressBar
from mimic_jax._result import Result
from mimic_jax._search import Search
from mimic_jax._state import as_fitness

_begin = jax.jit(Search.begin, static_argnums=1)
_propose, _absorb = jax.jit(Search.propose), jax.jit(Search.absorb)
_running, _finish = jax.jit(Search.running), jax.jit(Search.finish)


def _as_value(value: Any) -> Any:
    if value is None or np.size(value) != 1:
        raise ValueError(f"fitness must return a scalar for one candidate, not {value!r}.")
    return np.asarray(value).item()


def run_in_python(
    fitness: Callable[[np.ndarray], Any],
    search: Search,
    executor: Executor | None,
    bar_steps: int | None,
) -> Result:
    if is_traced(search):
        raise ValueError("python=True cannot run under jit or vmap. Loop over the keys instead.")
    mimic, known = search.mimic, dict[bytes, Any]()
    bar = None if bar_steps is None else ProgressBar(mimic.population_size, mimic.minimize)
    # The fitness counts as integer until it has been anything else.
    progress = _begin(search, int if search.resume is None else search.resume.best_fitness.dtype)
    running = _running(search, progress.state)
    while running:
        candidates = np.asarray(_propose(search, progress))
        names = [row.tobytes() for row in candidates]
        new = {
            name: row.copy()
            for name, row in zip(names, candidates, strict=True)
            if name not in known
        }
        values = (map if executor is None else executor.map)(fitness, new.values())
        known.update(zip(new, map(_as_value, values), strict=True))

        scores = as_fitness([known[name] for name in names])
        if scores.dtype.kind == "f" and progress.state.best_fitness.dtype.kind != "f":
            progress = _as_float(progress, _begin(search, float))
        progress = _absorb(search, progress, candidates, scores, np.int32(len(new)))
        running = _running(search, progress.state)
        if bar is not None:
            bar.show(progress.step, bar_steps, progress.state.best_fitness, running)
    return _finish(search, progress)


def _as_float(progress: Any, fresh: Any) -> Any:
    if progress.step == 0:
        return fresh
    progress = jax.tree.map(lambda old, new: old.astype(new.dtype), progress, fresh)
    growth = progress.state.growth
    # Merits of integers mean nothing among floats.
    growth = growth and growth._replace(record=fresh.state.growth.record)
    return progress._replace(state=progress.state._replace(growth=growth))
