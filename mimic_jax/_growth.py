"""A population that grows, in arrays that cannot.

A generation is a number of rounds, each of one batch. The best candidates so far stay in an
archive, to which the model is fitted at the end of each generation. When they stop improving, the
search starts afresh with more rounds to a generation.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from mimic_jax._spaces import Box, Space

BATCH = 160
MAX_ROUNDS = 64
CAPACITY = 1024

# A search has stalled after this many generations without progress, and this many evaluations for
# each neighbour of a candidate.
_STALL_GENERATIONS = 3
_STALL_EVALUATIONS = 5


class Archive(NamedTuple):
    candidates: Array
    fitness: Array
    occupied: Array

    def updated(self, candidates: Array, fitness: Array, kept: Array) -> "Archive":
        """`kept` covers the new candidates and then the archive's. New ones take freed places."""
        entering, staying = kept[: len(fitness)], kept[len(fitness) :]
        free = jnp.flatnonzero(~staying, size=len(fitness), fill_value=CAPACITY)
        places = jnp.where(entering, free[jnp.cumsum(entering) - 1], CAPACITY)
        return Archive(
            self.candidates.at[places].set(candidates),
            self.fitness.at[places].set(fitness),
            staying.at[places].set(True),
        )


def kept_or_rejected(kept: Array, batch: int) -> Array:
    """Rows of a batch and the archive to show a model: empty places repeat the batch's rejects."""
    rows, rejected = jnp.arange(len(kept)), jnp.flatnonzero(~kept[:batch], size=batch)
    repeats = rejected[rows % jnp.maximum((~kept[:batch]).sum(), 1)]
    return jnp.where(kept | (rows < batch), rows, repeats)


class Growth(NamedTuple):
    archive: Archive
    rounds: Array  # in a generation
    record: Array  # the merits of the best and of θ since the restart
    idle: Array  # generations since either rose
    champion: Any  # the distribution of the restart that found the best

    def after_generation(self, merits: Array, batch: int, space: Space) -> tuple["Growth", Array]:
        """The new state, and whether that is a restart."""
        idle = jnp.where((merits > self.record).any(), 0, self.idle + 1)
        needed = -(-_STALL_EVALUATIONS * space.neighbours // batch)
        restart = (idle >= _STALL_GENERATIONS) & (idle * self.rounds >= needed)
        more = jnp.minimum(self.rounds + (self.rounds + 1) // 2, MAX_ROUNDS)
        # In a box, old candidates from many basins would keep the distribution from narrowing.
        cleared = restart | isinstance(space, Box)
        growth = self._replace(
            archive=self.archive._replace(occupied=self.archive.occupied & ~cleared),
            rounds=jnp.where(restart, more, self.rounds),
            record=jnp.where(restart, 0, jnp.maximum(merits, self.record)),
            idle=jnp.where(restart, 0, idle),
        )
        return growth, restart


def first_growth(space: Space, dtype: Any, distribution: Any) -> Growth:
    archive = Archive(
        jnp.zeros((CAPACITY, space.n), space.dtype),
        jnp.zeros(CAPACITY, dtype),
        jnp.zeros(CAPACITY, bool),
    )
    record = jnp.zeros(2, f"uint{8 * dtype.itemsize}")
    return Growth(archive, jnp.int32(1), record, jnp.int32(0), distribution)
