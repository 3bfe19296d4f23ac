"""What one generation hands to the next, and what it reports."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import as_numbers
from mimic_jax._growth import Growth
from mimic_jax._printing import listing


class Tally(NamedTuple):
    """The generation under way."""

    rounds: Array
    total: Array  # of the fitness, leaving out NaN
    counted: Array


class State(NamedTuple):
    distribution: Any
    best: Array  # all −1, or NaN in a box, until `has_best`
    best_fitness: Array
    generations: Array  # that have ended
    evaluations: Array
    stalled: Array  # generations that have ended since the one with the last new best
    has_best: Array
    tally: Tally
    growth: Growth | None

    def __repr__(self) -> str:
        shown = "best", "best_fitness", "evaluations", "generations", "stalled"
        kind = type(self.distribution).__name__
        return listing({name: getattr(self, name) for name in shown} | {"distribution": kind})


class Generation(NamedTuple):
    """A report on one generation."""

    best_fitness: Array  # so far
    threshold: Array  # θ
    mean_fitness: Array  # leaving out NaN
    evaluations: Array  # so far
    entropy: Array  # of the distribution that was sampled, in nats; an estimate
    population_size: Array

    def __repr__(self) -> str:
        """A history has a thousand rows by default, so only its ends show."""
        with np.printoptions(threshold=12, edgeitems=3, precision=4):
            return listing(self._asdict())


def no_fitness(dtype: Any, minimize: bool) -> Array:
    """What stands where there is no fitness: NaN, or the worst integer."""
    worst: Any = jnp.nan
    if jnp.issubdtype(dtype, jnp.integer):
        worst = jnp.iinfo(dtype).max if minimize else jnp.iinfo(dtype).min
    return jnp.array(worst, dtype)


def no_tally(dtype: Any) -> Tally:
    return Tally(jnp.int32(0), jnp.zeros((), f"float{8 * dtype.itemsize}"), jnp.int32(0))


def as_fitness(value: Any) -> Any:
    """Fitness values as 32- or 64-bit numbers."""
    values = as_numbers("fitness", value)
    if values.dtype.itemsize >= 4:
        return values
    return values.astype(np.int32 if values.dtype.kind in "biu" else np.float32)


def as_fitness_dtype(dtype: Any) -> np.dtype:
    if not isinstance(dtype, type | np.dtype | str):
        raise ValueError("fitness_dtype must be a dtype, such as float or int. init takes no key.")
    return jax.dtypes.canonicalize_dtype(as_fitness(np.zeros((), dtype)).dtype)
