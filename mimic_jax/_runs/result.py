"""The end of a run."""

from typing import Any, Self

import chex
import jax
import numpy as np
from jax import Array

from mimic_jax._arguments import as_key, is_traced
from mimic_jax._printing import listing
from mimic_jax._state import Generation, State
from mimic_jax._status import Status, StatusArray


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class Result:
    """Unless `ok`, `best` is all −1, or NaN in a box."""

    best: Array
    best_fitness: Array
    evaluations: Array
    generations: Array
    status: StatusArray
    history: Generation  # a row for each possible generation; after the end the last one repeats
    state: State  # to continue from

    @property
    def ok(self) -> Array:
        """Whether `best` is the best of the candidates evaluated. It may not be the optimum."""
        return (self.status != Status.NO_FITNESS) & (
            self.status.code < Status.INVALID_KEEP_FRACTION
        )

    @property
    def distribution(self) -> Any:
        """The final distribution; after restarts, that of the search that found the best."""
        return self.state.distribution if self.state.growth is None else self.state.growth.champion

    def sample(self, key: Array, count: int) -> Array:
        """(count, n) candidates from `distribution`; a batch gives (..., count, n)."""
        if self.best_fitness.ndim == 0:
            return self.distribution.sample(key, count)
        keys = jax.random.split(as_key(key), len(self.best_fitness))
        return jax.vmap(lambda result, key: result.sample(key, count))(self, keys)

    def __getitem__(self, index: Any) -> Self:
        """A member of a batch."""
        if not self.status.shape:
            raise TypeError("This is one result, not a batch.")
        if not is_traced(index):
            # NumPy refuses an index that is out of range, where JAX would clamp it.
            index = tuple(axis[index] for axis in np.indices(self.status.shape))
        return jax.tree.map(lambda a: a[index], self)

    def __repr__(self) -> str:
        shown = "best", "best_fitness", "evaluations", "generations", "status"
        return listing({name: getattr(self, name) for name in shown})
