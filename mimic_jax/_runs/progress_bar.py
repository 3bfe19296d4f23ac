"""A progress bar that a compiled loop can drive."""

from typing import Any

import jax
from jax import Array

from mimic_jax._selection import merit


def _best_of_all(fitness: Array, minimize: bool) -> Array:
    """`fitness`, or under `vmap` the best of any population, so that there is only one bar."""
    best = jax.custom_batching.custom_vmap(lambda fitness: fitness)
    best.def_vmap(
        lambda _size, _batched, values: (best(values[merit(values, minimize).argmax()]), False)
    )
    return best(fitness)


class ProgressBar:
    """Counts candidates. A compiled run keeps its bar, and so opens it anew at each first step."""

    def __init__(self, batch: int, minimize: bool) -> None:
        from tqdm.auto import tqdm

        self._open, self._batch, self._minimize = tqdm, batch, minimize
        self._bar: Any = None

    def report(self, step: Array, steps: Any, best: Array, running: Array) -> None:
        jax.debug.callback(self.show, step, steps, _best_of_all(best, self._minimize), running)

    def show(self, step: Any, steps: Any, best: Any, running: Any) -> None:
        if int(step) == 1 or self._bar is None:
            self._bar = self._open(total=int(steps) * self._batch or None, unit=" candidates")
        self._bar.set_postfix_str(f"best {best.item():.6g}", refresh=False)
        self._bar.update(int(step) * self._batch - self._bar.n)
        if not running:
            self._bar.close()
