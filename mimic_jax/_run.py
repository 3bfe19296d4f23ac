"""`maximize` and `minimize`: a whole run as one compiled program."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from mimic_jax._arguments import as_key, as_size
from mimic_jax._batching import in_any_population, varying_like
from mimic_jax._mimic import KEEP_FRACTION, MIMIC, Generation, State, as_fitness
from mimic_jax._models.protocol import Model
from mimic_jax._spaces import Binary, as_space
from mimic_jax._status import Status, StatusArray, raise_concrete
from mimic_jax._stopping import Stopping, as_stopping

Fitness = Callable[[Array], Any]


@chex.dataclass(frozen=True, mappable_dataclass=False)
class Result:
    """The end of a run. Unless `ok`, `best` is all −1."""

    best: Array
    best_fitness: Array
    evaluations: Array
    generations: Array
    status: StatusArray
    history: Generation  # a row for each possible generation; after the end the last one repeats
    distribution: Any

    @property
    def ok(self) -> Array:
        """Whether `best` is the best of the candidates evaluated. It may not be the optimum."""
        return self.status.code < Status.NO_FITNESS

    def sample(self, key: Array, count: int) -> Array:
        """(count, n) candidates from the final distribution; a batch gives (..., count, n)."""
        if self.best_fitness.ndim == 0:
            return self.distribution.sample(key, count)
        keys = jax.random.split(as_key(key), len(self.best_fitness))
        return jax.vmap(lambda result, key: result.sample(key, count))(self, keys)


def _evaluate(fitness: Fitness, candidate: Array) -> Array:
    try:
        value = fitness(candidate)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            "fitness cannot be traced by JAX. Write it with jax.numpy, or evaluate it yourself "
            "between MIMIC.ask and MIMIC.tell."
        ) from error
    if list(map(np.size, jax.tree.leaves(value))) != [1]:
        shapes = jax.tree.map(np.shape, value)
        raise ValueError(f"fitness must return a scalar for one candidate, not shape {shapes}.")
    return jnp.reshape(as_fitness(value), ())


def _as_pytree(fitness: Fitness) -> Partial:
    if isinstance(fitness, Partial):
        return fitness
    try:
        hash(fitness)
    except TypeError:
        # An object that holds arrays can neither be compared with the last nor be trusted to stay.
        return Partial(lambda candidate: fitness(candidate))
    return Partial(fitness)


@jax.jit
def _run(fitness: Fitness, mimic: MIMIC, stopping: Stopping, key: Array) -> Result:
    evaluate = jax.jit(functools.partial(_evaluate, fitness))
    # Only the type of this value is used, so it is never computed.
    example = evaluate(jnp.zeros(mimic.space.n, jnp.int32))
    faults = mimic.faults() + stopping.faults()

    def running(state: State) -> Array:
        reasons = faults + stopping.rules(state, mimic.minimize)
        return ~jnp.array([holds for holds, _ in reasons]).any()

    def generation(carry: tuple[Array, State, Generation]) -> tuple[Array, State, Generation]:
        row, state, history = carry
        candidates = mimic.ask(jax.random.fold_in(key, row), state)
        new, report = mimic.tell(candidates, jax.vmap(evaluate)(candidates), state)
        state = jax.tree.map(functools.partial(jnp.where, running(state)), new, state)
        return row + 1, state, jax.tree.map(lambda h, r: h.at[row].set(r), history, report)

    state = mimic.init(example.dtype)
    none = state.best_fitness
    blank = Generation(none, none, jnp.array(jnp.nan, f"float{8 * none.itemsize}"), jnp.int32(0))
    history = jax.tree.map(lambda a: jnp.full(stopping.generations, a), blank)
    _, state, history = lax.while_loop(
        lambda carry: in_any_population(running(carry[1])),
        generation,
        varying_like((jnp.int32(0), state, history), example, mimic, stopping, key),
    )

    rows = jnp.minimum(jnp.arange(stopping.generations, dtype=jnp.int32), state.generations - 1)
    history = jax.tree.map(lambda h, b: jnp.where(rows < 0, b, h[rows]), history, blank)
    nothing = state.best[0] < 0, Status.NO_FITNESS
    conditions, codes = zip(*faults, nothing, *stopping.rules(state, mimic.minimize), strict=True)
    return Result(
        best=state.best,
        best_fitness=state.best_fitness,
        evaluations=state.evaluations,
        generations=state.generations,
        status=StatusArray(jnp.select(conditions, [jnp.int32(code) for code in codes])),
        history=history,
        distribution=state.distribution,
    )


def _default_population(space: Binary, max_evaluations: Any) -> int:
    """Enough to estimate the pairs, but leaving a budget room for some generations."""
    size = min(max(20 * space.n, 256), 4096)
    if max_evaluations is None:
        return size
    budget = as_size("max_evaluations", max_evaluations)
    return min(size, max(budget // 40, min(budget, 16)))


def _optimize(
    minimize: bool,
    fitness: Fitness,
    space: Binary,
    key: Array,
    *,
    model: Model | None = None,
    population_size: int | None = None,
    keep_fraction: Any = KEEP_FRACTION,
    max_generations: int | None = None,
    max_evaluations: int | None = None,
    target: Any = None,
    patience: Any = None,
) -> Result:
    if not callable(fitness):
        raise ValueError(f"fitness must be a function of one candidate, not {fitness!r}.")
    if population_size is None:
        population_size = _default_population(as_space(space), max_evaluations)
    mimic = MIMIC(
        space, population_size, model=model, keep_fraction=keep_fraction, minimize=minimize
    )
    stopping = as_stopping(
        mimic.population_size, max_generations, max_evaluations, target, patience
    )
    raise_concrete(stopping.faults())
    return _run(_as_pytree(fitness), mimic, stopping, as_key(key))


def maximize(
    fitness: Fitness,
    space: Binary,
    key: Array,
    *,
    model: Model | None = None,
    population_size: int | None = None,
    keep_fraction: Any = KEEP_FRACTION,
    max_generations: int | None = None,
    max_evaluations: int | None = None,
    target: Any = None,
    patience: Any = None,
) -> Result:
    """Search `space` for the candidate of greatest fitness.

    Each generation draws a population from P, keeps those with fitness ≥ θ, and fits P to them.

    Args:
        fitness: a pure JAX function from one candidate (n,) to a scalar. As under `jax.jit`, it is
            compiled once; to change its data, pass `jax.tree_util.Partial(function, data)`.
        space: the search space.
        key: a PRNG key.
        model: what to fit; `Tree()` by default.
        population_size: by default 20 n, within 256 to 4,096, and less on a small budget.
        keep_fraction: the share of the population that sets θ.
        max_generations: stop after this many; 1,000 if there is no budget of either kind.
        max_evaluations: stop before evaluating more candidates than this.
        target: stop once a fitness is at least as good as this.
        patience: stop after this many generations without a new best; 50 if no rule is given.

    >>> result = maximize(jnp.sum, Binary(30), jax.random.key(0), target=30)
    >>> int(result.best_fitness), result.status
    (30, Reached the target.)
    """
    return _optimize(False, **locals())


def minimize(fitness: Fitness, space: Binary, key: Array, **options: Any) -> Result:
    """`maximize`, for the least fitness. The target and the results are in `fitness`'s own sign."""
    return _optimize(True, fitness, space, key, **options)
