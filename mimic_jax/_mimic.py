"""The optimiser's settings, with `init`, `ask` and `tell`."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import as_count, as_scalar, is_traced, wraps_round
from mimic_jax._batching import choose
from mimic_jax._generation import learn
from mimic_jax._growth import BATCH, first_growth
from mimic_jax._models.dependency import GROWING_MEMORY, Structured, Tree
from mimic_jax._models.protocol import Model
from mimic_jax._spaces import Space, as_space
from mimic_jax._state import (
    Generation,
    State,
    as_fitness,
    as_fitness_dtype,
    no_fitness,
    no_tally,
)
from mimic_jax._status import Cases, Status, raise_concrete

KEEP_FRACTION, GROWING_KEEP_FRACTION = 0.1, 0.15
SELECTION = "count"


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(init=False, eq=False)
class MIMIC:
    """The optimiser, for a loop of your own. It is a pytree, and its methods are pure.

    Without `population_size`, or with `grow`, it restarts with a larger population whenever it
    stalls. `ask` still returns batches of one size, and a generation takes several of them.

    >>> from mimic_jax import Binary
    >>> mimic = MIMIC(Binary(10), population_size=100)
    >>> state = mimic.init()
    >>> for key in jax.random.split(jax.random.key(0), 10):
    ...     candidates = mimic.ask(key, state)
    ...     state, report = mimic.tell(candidates, candidates.sum(axis=1), state)
    >>> float(state.best_fitness)
    10.0
    """

    space: Space
    model: Model
    keep_fraction: Any
    population_size: int
    grow: bool
    selection: str
    minimize: bool

    def __init__(
        self,
        space: Space,
        population_size: int | None = None,
        *,
        model: Model | None = None,
        keep_fraction: Any = None,
        selection: str = SELECTION,
        grow: bool = False,
        minimize: bool = False,
    ) -> None:
        self.space, self.minimize = as_space(space), bool(minimize)
        self.grow = bool(grow) or population_size is None
        size = BATCH if population_size is None else population_size
        self.population_size = as_count("population_size", size, space.n)
        if selection not in ("count", "threshold"):
            raise ValueError(f"selection must be 'count' or 'threshold', not {selection!r}.")
        self.selection, self.model = selection, Tree() if model is None else model
        if not isinstance(self.model, Model) or jax.tree_util.all_leaves([self.model]):
            raise ValueError(
                f"model must be a pytree with init and fit, such as Tree(), not {model!r}."
            )
        if self.grow and isinstance(self.model, Structured) and self.model.memory is None:
            self.model = dataclasses.replace(self.model, memory=GROWING_MEMORY)
        if keep_fraction is None:
            keep_fraction = GROWING_KEEP_FRACTION if self.grow else KEEP_FRACTION
        self.keep_fraction = as_scalar("keep_fraction", keep_fraction)
        raise_concrete(self.faults())

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        static = self.population_size, self.grow, self.selection, self.minimize
        return (self.space, self.model, self.keep_fraction), static

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: tuple[Any, ...]) -> Self:
        # JAX rebuilds pytrees from batches and placeholders, which must not be validated.
        mimic = object.__new__(cls)
        mimic.population_size, mimic.grow, mimic.selection, mimic.minimize = static
        mimic.space, mimic.model, mimic.keep_fraction = leaves
        return mimic

    def faults(self) -> Cases:
        """Conditions on the settings, each with the status that it brings."""
        fraction = self.keep_fraction
        faults = [(~((fraction > 0) & (fraction <= 1)), Status.INVALID_KEEP_FRACTION)]
        model_faults = self.model.faults() if isinstance(self.model, Structured) else []
        return faults + model_faults + self.space.faults()

    def init(self, fitness_dtype: Any = float, *, start: Any = None) -> State:
        """The state before any evaluation. The best fitness is held in `fitness_dtype`.

        With `start`, candidates (count, n), the first distribution is fitted to those.
        """
        dtype = as_fitness_dtype(fitness_dtype)
        distribution, zero = self.model.init(self.space), jnp.int32(0)
        if start is not None:
            start, inside = self._without_strays(self.as_population(start, "start"))
            fitted = self.model.fit(distribution, jnp.asarray(start), jnp.asarray(inside))
            distribution = choose(inside.any(), fitted, distribution)
        return State(
            distribution=distribution,
            best=self.space.blank(),
            best_fitness=no_fitness(dtype, self.minimize),
            generations=zero,
            evaluations=zero,
            stalled=zero,
            has_best=jnp.array(False),
            tally=no_tally(dtype),
            growth=first_growth(self.space, dtype, distribution) if self.grow else None,
        )

    def as_population(self, candidates: Any, name: str = "candidates") -> Any:
        candidates = self.space.as_candidates(candidates, name)
        if candidates.ndim > 2 or candidates.size == 0:
            raise ValueError(f"{name} must have shape (count, n), not {candidates.shape}.")
        return candidates.reshape(-1, self.space.n)

    def _without_strays(self, candidates: Any) -> tuple[Any, Any]:
        """Traced candidates cannot raise. Those outside the space are replaced, and marked."""
        if not is_traced((candidates, self.space)):
            return candidates, np.ones(len(candidates), bool)
        inside = self.space.contains(candidates)
        substitute = jnp.take(candidates, inside.argmax(), 0)
        return jnp.where(inside[:, None], candidates, substitute[None]), inside

    def _check(self, state: Any) -> None:
        if not isinstance(state, State):
            raise ValueError(
                f"state must be a State from init or tell, not {type(state).__name__}."
            )
        if state.best.shape != (self.space.n,):
            raise ValueError("state comes from another space, or is a batch, which needs jax.vmap.")

    def ask(self, key: Array, state: State) -> Array:
        """`population_size` candidates, one a row."""
        self._check(state)
        return state.distribution.sample(key, self.population_size)

    def tell(self, candidates: Any, fitness: Any, state: State) -> tuple[State, Generation]:
        """Learn from any candidates (count, n) and their fitness (count,).

        A traced candidate that lies outside the space counts as one whose fitness is NaN.
        """
        self._check(state)
        if self.grow != (state.growth is not None):
            raise ValueError("state comes from another kind of population: only one of them grows.")
        candidates, fitness = self.as_population(candidates), as_fitness(fitness)
        if fitness.shape not in ((len(candidates),), (len(candidates), 1)):
            raise ValueError(f"fitness must have shape ({len(candidates)},), not {fitness.shape}.")
        held = state.best_fitness.dtype
        if held.kind not in ("f", fitness.dtype.kind) or wraps_round(fitness, held):
            raise ValueError(f"fitness is {fitness.dtype}. Pass that to init as fitness_dtype.")
        candidates, inside = self._without_strays(candidates)
        return learn(self, candidates, fitness.reshape(-1), state, inside)
