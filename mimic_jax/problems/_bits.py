"""Problems on bit strings whose optima are known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mimic_jax._arguments import as_size
from mimic_jax._spaces import Binary


@dataclasses.dataclass(frozen=True)
class _BitProblem:
    n: int

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, as_size(name, value, 0 if name == "threshold" else 1))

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

    def _score(self, first: Array, second: Array) -> tuple[Array, Array]:
        """The longer of two runs, and the bonus that they earn."""
        earned = jnp.minimum(first, second) > self.threshold
        return jnp.maximum(first, second), jnp.where(earned, self.n, 0)

    def __call__(self, x: Array) -> Array:
        return jnp.add(*self._score(*_head_and_tail(self.space.as_candidates(x))))


def _head_and_tail(x: Array) -> tuple[Array, Array]:
    """The numbers of leading ones and of trailing zeros."""
    n = x.shape[-1]
    place = jnp.broadcast_to(jnp.arange(n, dtype=jnp.int32), x.shape)
    # One reduction for both: XLA then needs no temporary array, and is several times faster.
    return lax.reduce(
        (jnp.where(x == 0, place, n), jnp.where(x == 1, n - 1 - place, n)),
        (jnp.int32(n),) * 2,
        lambda a, b: tuple(map(jnp.minimum, a, b)),
        [x.ndim - 1],
    )


@dataclasses.dataclass(frozen=True)
class SixPeaks(FourPeaks):
    """Four peaks for a string or for its inverse, whichever is better."""

    @property
    def optima(self) -> np.ndarray:
        """The best strings: four, if `threshold` leaves room for the bonus and two unequal runs."""
        shortest = self.threshold + 1 if self.optimum > self.n else 0
        strings = np.arange(self.n) < np.array([[shortest], [self.n - shortest]])
        return np.unique(np.vstack([strings, ~strings]).astype(np.int32), axis=0)

    def __call__(self, x: Array) -> Array:
        x = self.space.as_candidates(x)
        return jnp.maximum(super().__call__(x), super().__call__(1 - x))


@dataclasses.dataclass(frozen=True)
class ContinuousPeaks(FourPeaks):
    """Four peaks with the longest runs of ones and of zeros, wherever they lie."""

    def __call__(self, x: Array) -> Array:
        x = jnp.asarray(self.space.as_candidates(x))
        place = lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1)
        runs = (place - lax.cummax(jnp.where(x == bit, -1, place), x.ndim - 1) for bit in (0, 1))
        return jnp.add(*self._score(*(run.max(-1) for run in runs)))


@dataclasses.dataclass(frozen=True)
class FlipFlop(_BitProblem):
    """The number of neighbouring bits that differ."""

    @property
    def optimum(self) -> int:
        return self.n - 1

    def __call__(self, x: Array) -> Array:
        x = self.space.as_candidates(x)
        return jnp.sum(x[..., 1:] != x[..., :-1], axis=-1, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class _BlockProblem(_BitProblem):
    size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n % self.size:
            raise ValueError(f"n must be a multiple of the block size, {self.size}, not {self.n}.")

    def _ones(self, x: Array) -> Array:
        x = self.space.as_candidates(x)
        return jnp.sum(x.reshape(*x.shape[:-1], -1, self.size), axis=-1, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class Traps(_BlockProblem):
    """Blocks of `size` bits. All ones are worth `size`, but otherwise each one costs a point."""

    size: int = 5

    @property
    def optimum(self) -> int:
        return self.n

    def __call__(self, x: Array) -> Array:
        ones = self._ones(x)
        return jnp.where(ones == self.size, ones, self.size - 1 - ones).sum(-1, dtype=jnp.int32)


@dataclasses.dataclass(frozen=True)
class EqualBlocksOneMax(_BlockProblem):
    """The number of blocks whose bits are all equal. There are 2 to the power n / size optima."""

    size: int = 2

    @property
    def optimum(self) -> int:
        return self.n // self.size

    def __call__(self, x: Array) -> Array:
        return (self._ones(x) % self.size == 0).sum(-1, dtype=jnp.int32)
