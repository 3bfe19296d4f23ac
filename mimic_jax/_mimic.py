"""One generation of MIMIC: `init`, `ask` and `tell`."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import as_numbers, as_scalar, as_size
from mimic_jax._models.dependency import Pairwise, Tree
from mimic_jax._models.protocol import Model
from mimic_jax._selection import merit, select
from mimic_jax._spaces import Binary, as_space
from mimic_jax._status import Cases, Status, raise_concrete

KEEP_FRACTION = 0.1

# Candidates × variables in one population: 4 GiB of int32.
MAX_ENTRIES = 2**30


class State(NamedTuple):
    """What one generation hands to the next."""

    distribution: Any
    best: Array  # all −1 until a candidate has a fitness other than NaN
    best_fitness: Array
    generations: Array
    evaluations: Array
    stalled: Array  # generations since the best last improved


class Generation(NamedTuple):
    """A report on one generation."""

    best_fitness: Array  # so far
    threshold: Array  # θ
    mean_fitness: Array  # leaving out NaN
    evaluations: Array  # so far


def no_best(n: int, dtype: Any, minimize: bool) -> tuple[Array, Array]:
    """The best candidate and its fitness where there is none: NaN, or the worst integer."""
    worst: Any = jnp.nan
    if jnp.issubdtype(dtype, jnp.integer):
        worst = jnp.iinfo(dtype).max if minimize else jnp.iinfo(dtype).min
    return jnp.full(n, -1, jnp.int32), jnp.array(worst, dtype)


def as_fitness(value: Any) -> Any:
    """Fitness values as 32- or 64-bit numbers."""
    values = as_numbers("fitness", value)
    if values.dtype.itemsize >= 4:
        return values
    return values.astype(np.int32 if values.dtype.kind in "biu" else np.float32)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(init=False, eq=False)
class MIMIC:
    """The optimiser, for a loop of your own. It is a pytree, and its methods are pure.

    >>> mimic = MIMIC(Binary(10), population_size=100)
    >>> state = mimic.init()
    >>> for key in jax.random.split(jax.random.key(0), 10):
    ...     candidates = mimic.ask(key, state)
    ...     state, report = mimic.tell(candidates, candidates.sum(axis=1), state)
    >>> float(state.best_fitness)
    10.0
    """

    space: Binary
    population_size: int
    minimize: bool
    model: Model
    keep_fraction: Any

    def __init__(
        self,
        space: Binary,
        population_size: int,
        *,
        model: Model | None = None,
        keep_fraction: Any = KEEP_FRACTION,
        minimize: bool = False,
    ) -> None:
        self.space, self.minimize = as_space(space), bool(minimize)
        self.population_size = as_size("population_size", population_size)
        if self.population_size * space.n > MAX_ENTRIES:
            raise ValueError(f"population_size × variables may be at most {MAX_ENTRIES:,}.")
        self.model = Tree() if model is None else model
        if not isinstance(self.model, Model) or jax.tree_util.all_leaves([self.model]):
            raise ValueError(
                f"model must be a pytree with init and fit, such as Tree(), not {model!r}."
            )
        self.keep_fraction = as_scalar("keep_fraction", keep_fraction)
        raise_concrete(self.faults())

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return (self.model, self.keep_fraction), (self.space, self.population_size, self.minimize)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: tuple[Any, ...]) -> Self:
        # JAX rebuilds pytrees from batches and placeholders, which must not be validated.
        mimic = object.__new__(cls)
        mimic.space, mimic.population_size, mimic.minimize = static
        mimic.model, mimic.keep_fraction = leaves
        return mimic

    def faults(self) -> Cases:
        """Conditions on the settings, each with the status that it brings."""
        fraction = self.keep_fraction
        faults = [(~((fraction > 0) & (fraction <= 1)), Status.INVALID_KEEP_FRACTION)]
        return faults + (self.model.faults() if isinstance(self.model, Pairwise) else [])

    def init(self, fitness_dtype: Any = float) -> State:
        """The state before any evaluation. The best fitness is held in `fitness_dtype`."""
        dtype = jax.dtypes.canonicalize_dtype(as_fitness(np.zeros((), fitness_dtype)).dtype)
        best, best_fitness = no_best(self.space.n, dtype, self.minimize)
        zero = jnp.int32(0)
        return State(self.model.init(self.space), best, best_fitness, zero, zero, zero)

    def ask(self, key: Array, state: State) -> Array:
        """A population, one candidate a row."""
        return state.distribution.sample(key, self.population_size)

    def tell(self, candidates: Any, fitness: Any, state: State) -> tuple[State, Generation]:
        """Learn from any candidates (count, n) and their fitness (count,)."""
        candidates, fitness = self.space.as_candidates(candidates), as_fitness(fitness)
        if candidates.ndim != 2 or len(candidates) == 0:
            raise ValueError(f"candidates must have shape (count, n), not {candidates.shape}.")
        if fitness.shape not in ((len(candidates),), (len(candidates), 1)):
            raise ValueError(f"fitness must have shape ({len(candidates)},), not {fitness.shape}.")
        if state.best_fitness.dtype.kind not in ("f", fitness.dtype.kind):
            raise ValueError(f"fitness is {fitness.dtype}. Pass that to init as fitness_dtype.")
        return _tell(self, candidates, fitness.reshape(-1), state)


@jax.jit
def _tell(
    mimic: MIMIC, candidates: Array, fitness: Array, state: State
) -> tuple[State, Generation]:
    # With an invalid setting nothing is learnt, so that no best appears.
    valid = ~jnp.array([holds for holds, _ in mimic.faults()]).any()
    kept, threshold = select(fitness, mimic.keep_fraction, mimic.minimize)
    informative = valid & kept.any()
    distribution = jax.tree.map(
        lambda new, old: jnp.where(informative, new, old),
        mimic.model.fit(state.distribution, candidates, kept),
        state.distribution,
    )

    dtype = state.best_fitness.dtype
    winner = merit(fitness, mimic.minimize).argmax()
    challenge = fitness[winner].astype(dtype)
    better = merit(challenge, mimic.minimize) > merit(state.best_fitness, mimic.minimize)
    improved = informative & (better | (state.best[0] < 0))
    state = State(
        distribution=distribution,
        best=jnp.where(improved, candidates[winner], state.best),
        best_fitness=jnp.where(improved, challenge, state.best_fitness),
        generations=state.generations + 1,
        evaluations=state.evaluations + len(fitness),
        stalled=jnp.where(improved, 0, state.stalled + 1),
    )
    mean = jnp.nanmean(fitness.astype(f"float{8 * dtype.itemsize}"))
    return state, Generation(state.best_fitness, threshold.astype(dtype), mean, state.evaluations)
