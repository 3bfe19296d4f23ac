"""A whole run as one compiled program."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mimic_jax._arguments import call_traced, is_one_value
from mimic_jax._batching import in_any_population, varying_like
from mimic_jax._runs.progress_bar import ProgressBar
from mimic_jax._runs.result import Result
from mimic_jax._runs.search import Progress, Search
from mimic_jax._state import as_fitness


def _evaluate(fitness: Callable[..., Any], *arguments: Array) -> Array:
    stochastic = len(arguments) > 1
    form = "fitness(candidate, key)" if stochastic else "fitness(candidate), or pass python=True"
    value = call_traced("fitness", fitness, *arguments, form=form)
    if not is_one_value(value):
        shapes = jax.tree.map(np.shape, value)
        raise ValueError(f"fitness must return a scalar for one candidate, not shape {shapes}.")
    return jnp.reshape(as_fitness(value), ())


@functools.partial(jax.jit, static_argnames=("stochastic", "bar_steps"))
def run_compiled(
    fitness: Callable[..., Any], search: Search, stochastic: bool, bar_steps: int | None
) -> Result:
    """`bar_steps` is None for no progress bar, and 0 for one of unknown length."""
    evaluate, size = jax.jit(functools.partial(_evaluate, fitness)), search.mimic.population_size
    # The candidates' keys are folded from the same key by step, which is never this large.
    noise = jax.random.fold_in(search.key, 2**31 - 1)
    # Only the type of this value is used, so it is never computed.
    example = evaluate(search.mimic.space.blank(), *[noise] * stochastic)
    bar = None if bar_steps is None else ProgressBar(size, search.mimic.minimize)

    def running(progress: Progress) -> Array:
        return in_any_population(search.running(progress))

    def step(progress: Progress) -> Progress:
        candidates = search.propose(progress)
        keys = jax.random.split(jax.random.fold_in(noise, progress.step), size)
        values = jax.vmap(evaluate)(candidates, *[keys] * stochastic)
        progress = search.absorb(progress, candidates, lax.stop_gradient(values), size)
        if bar is not None:
            bar.report(progress.step, bar_steps, progress.state.best_fitness, running(progress))
        return progress

    search = lax.stop_gradient(search)
    start = varying_like(search.begin(example.dtype), example, search)
    return search.finish(lax.while_loop(running, step, start))
