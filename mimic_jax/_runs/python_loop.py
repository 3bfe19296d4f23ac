"""A run whose fitness is plain Python, and too costly to evaluate twice."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mimic_jax._arguments import is_one_value, is_traced
from mimic_jax._runs.progress_bar import ProgressBar
from mimic_jax._runs.result import Result
from mimic_jax._runs.search import Progress, Search
from mimic_jax._state import as_fitness

# After this many batches in a row without a new candidate, the run has stalled.
_IDLE_BATCHES = 100

_begin = jax.jit(Search.begin, static_argnums=1)
_propose, _absorb = jax.jit(Search.propose), jax.jit(Search.absorb)
_running, _finish = jax.jit(Search.running), jax.jit(Search.finish)
_all_inside = jax.jit(lambda search, candidates: search.mimic.space.contains(candidates).all())


def _as_value(value: Any) -> Any:
    if not is_one_value(value):
        raise ValueError(f"fitness must return a scalar for one candidate, not {value!r}.")
    number = np.asarray(value).item()
    if isinstance(number, int) and abs(number) >= 2**63:
        raise ValueError(f"fitness returned {number}, which does not fit in int64. Return a float.")
    return number


def _as_float(progress: Progress, fresh: Progress) -> Progress:
    if progress.step == 0:
        return fresh
    progress = jax.tree.map(lambda old, new: np.asarray(old, new.dtype), progress, fresh)
    growth = progress.state.growth
    # Merits of integers mean nothing among floats.
    growth = None if growth is None else growth._replace(record=0 * growth.record)
    return progress._replace(state=progress.state._replace(growth=growth))


def run_in_python(
    fitness: Callable[[np.ndarray], Any],
    search: Search,
    executor: Executor | None,
    bar_steps: int | None,
) -> Result:
    if is_traced(search):
        raise ValueError("python=True cannot run under jit or vmap. Loop over the keys instead.")
    if not (executor is None or hasattr(executor, "map")):
        raise ValueError(f"executor must be a concurrent.futures executor, not {executor!r}.")
    mimic, known, users_x64 = search.mimic, dict[bytes, Any](), jax.enable_x64.value
    bar = None if bar_steps is None else ProgressBar(mimic.population_size, mimic.minimize)

    def evaluate(candidates: np.ndarray) -> list[Any]:
        new = {row.tobytes(): row.copy() for row in candidates if row.tobytes() not in known}
        with jax.enable_x64(users_x64):
            values = (map if executor is None else executor.map)(fitness, new.values())
            known.update(zip(new, map(_as_value, values), strict=True))
        return [known[row.tobytes()] for row in candidates]

    # Python's numbers have 64 bits. They count as integers until one is not.
    with jax.enable_x64(True):
        progress, idle = _begin(search, int), 0
        running = _running(search, progress)
        while running:
            candidates, before = np.asarray(_propose(search, progress)), len(known)
            if search.repair is not None and not _all_inside(search, candidates):
                progress = progress._replace(strayed=jnp.array(True))  # before fitness can see them
                break
            scores = as_fitness(evaluate(candidates))
            if scores.dtype.kind == "f" and progress.state.best_fitness.dtype.kind != "f":
                progress = _as_float(progress, _begin(search, float))
            progress = _absorb(search, progress, candidates, scores, np.int32(len(known) - before))
            idle = 0 if len(known) > before else idle + 1
            running = idle < _IDLE_BATCHES and _running(search, progress)
            if bar is not None:
                bar.show(progress.step, bar_steps, progress.state.best_fitness, running)
        result = _finish(search, progress)
    return jax.tree.map(
        lambda a: np.asarray(a)[()] if a.itemsize > 4 and not users_x64 else a, result
    )
