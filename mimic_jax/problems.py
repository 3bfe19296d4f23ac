"""Test problems with known optima. Each is a fitness function with a `space` and an `optimum`."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from mimic_jax._spaces import Binary

__all__ = ["FourPeaks", "OneMax"]


@dataclasses.dataclass(frozen=True)
class _BitProblem:
    n: int

    @property
    def space(self) -> Binary:
        return Binary(self.n)


@dataclasses.dataclass(frozen=True)
class OneMax(_BitProblem):
    """The number of ones."""

    @property
    def optimum(self) -> int:
        return self.n

    def __call__(self, x: Array) -> Array:
        return jnp.sum(self.space.as_candidates(x), axis=-1, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class FourPeaks(_BitProblem):
    """The longer of the leading ones and the trailing zeros, plus n if both exceed `threshold`.

    >>> problem = FourPeaks(8, threshold=1)
    >>> int(problem([1, 1, 0, 0, 0, 0, 0, 0])), problem.optimum
    (14, 14)
    """

    threshold: int

    @property
    def optimum(self) -> int:
        shortest = self.threshold + 1
        return 2 * self.n - shortest if 2 * shortest <= self.n else self.n

    def __call__(self, x: Array) -> Array:
        x = self.space.as_candidates(x)
        place = jnp.broadcast_to(jnp.arange(self.n, dtype=jnp.int32), x.shape)
        # One reduction for both: XLA then needs no temporary array, and is several times faster.
        head, tail = lax.reduce(
            (jnp.where(x == 0, place, self.n), jnp.where(x == 1, self.n - 1 - place, self.n)),
            (jnp.int32(self.n),) * 2,
            lambda a, b: tuple(map(jnp.minimum, a, b)),
            [x.ndim - 1],
        )
        bonus = jnp.where(jnp.minimum(head, tail) > self.threshold, self.n, 0)
        return jnp.maximum(head, tail) + bonus
