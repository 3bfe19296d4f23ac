"""`maximize` and `minimize`."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from jax import Array
from jax.tree_util import Partial

from mimic_jax._arguments import as_key, as_size, check_callable, check_integers
from mimic_jax._growth import BATCH
from mimic_jax._mimic import MIMIC, SELECTION
from mimic_jax._models.protocol import Model
from mimic_jax._runs.compiled_loop import run_compiled
from mimic_jax._runs.python_loop import run_in_python
from mimic_jax._runs.result import Result
from mimic_jax._runs.search import Search
from mimic_jax._runs.stopping import Stopping, as_stopping
from mimic_jax._spaces import Space
from mimic_jax._state import State
from mimic_jax._status import raise_concrete
from mimic_jax.problems import DataProblem


@dataclasses.dataclass(frozen=True)
class _Cost:
    """A fitness of which less is better. It is not negated, since an integer could overflow."""

    fitness: Callable[..., Any]


def _as_pytree(name: str, function: Any) -> Any:
    if function is None or isinstance(function, Partial):
        return function
    check_callable(name, function)
    if isinstance(function, DataProblem):
        return Partial(operator.call, function)
    try:
        hash(function)
    except TypeError:
        # An object that holds arrays can neither be compared with the last nor be trusted to stay.
        return Partial(lambda *arguments: function(*arguments))
    return Partial(function)


def _first_population(max_evaluations: Any) -> int:
    """Less than usual, where a small budget would otherwise leave too few generations."""
    if max_evaluations is None:
        return BATCH
    budget = as_size("max_evaluations", max_evaluations)
    return min(BATCH, max(budget // 40, min(budget, 16)))


def _as_start(start: Any, mimic: MIMIC, stopping: Stopping) -> tuple[Any, State | None]:
    """Candidates to evaluate first, or else a state to go on from."""
    if start is None or isinstance(start, Result | State):
        return None, start.state if isinstance(start, Result) else start
    start, size = mimic.as_population(start, "start"), mimic.population_size
    batches = min(stopping.generations, int(stopping.evaluations) // size + 1)
    if len(start) > batches * size:
        raise ValueError(f"start has {len(start)} candidates, more than the budget can evaluate.")
    return start, None


def maximize(
    fitness: Callable[..., Any],
    space: Space,
    key: Array,
    *,
    model: Model | None = None,
    population_size: int | None = None,
    keep_fraction: Any = None,
    selection: str = SELECTION,
    max_generations: int | None = None,
    max_evaluations: int | None = None,
    target: Any = None,
    patience: Any = None,
    stop: Callable[[State], Any] | None = None,
    start: Any = None,
    repair: Callable[[Array], Array] | None = None,
    stochastic: bool = False,
    python: bool = False,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result:
    """Search `space` for the candidate of greatest fitness.

    Each generation draws a population from P, keeps the best, and fits P to them.

    Args:
        fitness: a pure JAX function from one candidate (n,) to a scalar. As under `jax.jit`, it is
            compiled once; to change its data, pass `jax.tree_util.Partial(function, data)`.
        space: the search space.
        key: a PRNG key.
        model: what to fit; `Tree()` by default.
        population_size: by default it starts small, and restarts larger whenever it stalls.
        keep_fraction: the share of the population that sets θ: 0.15, or 0.1 of a fixed one.
        selection: "count" keeps exactly that share, and "threshold" all with fitness ≥ θ.
        max_generations: stop after this many; 1,000 if there is no budget of either kind.
        max_evaluations: stop before evaluating more candidates than this.
        target: stop once a fitness is at least as good as this.
        patience: stop after this many generations without a new best; 50 if no rule is given.
        stop: stop once this JAX function of the `State` is true.
        start: candidates to evaluate first and to search around, or a `Result` or `State` to
            continue from.
        repair: a JAX function that makes a candidate feasible before it is evaluated.
        stochastic: call `fitness(candidate, key)`, with a fresh key each time.
        python: call `fitness` on NumPy arrays, outside JAX, and never twice on one candidate.
        executor: a `concurrent.futures` executor for those calls. It implies `python`.
        progress: show a progress bar, which needs tqdm.

    >>> import jax, mimic_jax as mj
    >>> result = maximize(jax.numpy.sum, mj.Binary(30), jax.random.key(0), target=30)
    >>> int(result.best_fitness), result.status
    (30, Reached the target.)
    """
    fitness, is_cost = (fitness.fitness, True) if isinstance(fitness, _Cost) else (fitness, False)
    check_callable("fitness", fitness)
    python = python or executor is not None
    if python and stochastic:
        raise ValueError("stochastic needs a JAX fitness: python=True evaluates a candidate once.")
    mimic = MIMIC(
        space,
        _first_population(max_evaluations) if population_size is None else population_size,
        model=model,
        keep_fraction=keep_fraction,
        selection=selection,
        grow=population_size is None,
        minimize=is_cost,
    )
    rules = max_generations, max_evaluations, target, patience, _as_pytree("stop", stop)
    stopping = as_stopping(mimic, *rules, repeats_are_free=python)
    raise_concrete(stopping.faults())
    start, resume = _as_start(start, mimic, stopping)
    search = Search(mimic, stopping, as_key(key), _as_pytree("repair", repair), start, resume)

    has_length = not python and (max_generations is None) != (max_evaluations is None)
    has_length &= max_generations is None or not mimic.grow
    bar_steps = (stopping.generations if has_length else 0) if progress else None
    if python:
        return run_in_python(fitness, search, executor, bar_steps)
    fitness = _as_pytree("fitness", fitness)
    holders = {"fitness": fitness, "repair": repair, "stop": stop, "model": model}
    for name, holder in holders.items():
        check_integers(f"An integer in the data of {name}", holder)
    return run_compiled(fitness, search, bool(stochastic), bar_steps)


@functools.wraps(maximize, assigned=())  # so that help() lists the options
def minimize(fitness: Callable[..., Any], space: Space, key: Array, **options: Any) -> Result:
    """`maximize`, for the least fitness. The target and the results are in `fitness`'s own sign."""
    cost: Any = _Cost(fitness)
    return maximize(cost, space, key, **options)
