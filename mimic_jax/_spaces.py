"""Search spaces."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import as_numbers, as_size, is_traced
from mimic_jax._status import Cases, Status, raise_concrete


class Space:
    """Candidates are vectors of n variables: int32, unless the space says otherwise."""

    n: int

    @property
    def neighbours(self) -> int:
        """About how many candidates a search must try around its best to see that it is stuck."""
        return self.n

    def blank(self) -> Array:
        """What stands where there is no candidate."""
        return jnp.full(self.n, -1, jnp.int32)

    def faults(self) -> Cases:
        return []

    def as_candidates(self, value: Any, name: str = "candidates") -> Any:
        """Candidates (..., n) in this space's dtype."""
        array = as_numbers(name, value)
        if array.shape[-1:] != (self.n,):
            raise ValueError(f"{name} must have {self.n} columns, not shape {array.shape}.")
        if not is_traced((array, self)) and (rule := self._broken_rule(np.asarray(array))):
            raise ValueError(f"{name} must {rule}.")
        return array.astype(self.dtype)

    @property
    def dtype(self) -> Any:
        return np.int32

    def _broken_rule(self, candidates: np.ndarray) -> str | None:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class _Counted(Space):
    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", as_size("n", self.n))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Binary(_Counted):
    """Strings of n bits, each 0 or 1."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return (2,) * self.n

    def _broken_rule(self, candidates: np.ndarray) -> str | None:
        return None if np.isin(candidates, (0, 1)).all() else "hold only zeros and ones"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Permutation(_Counted):
    """Orders of the numbers 0 to n − 1."""

    @property
    def neighbours(self) -> int:
        return self.n**2 // 4

    def _broken_rule(self, candidates: np.ndarray) -> str | None:
        valid = (np.sort(candidates) == np.arange(self.n)).all()
        return None if valid else f"hold each of 0 to {self.n - 1} once in each row"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Categorical(Space):
    """Variable i takes one of the unordered values 0 to sizes[i] − 1."""

    sizes: tuple[int, ...]

    def __init__(self, sizes: Any) -> None:
        if np.ndim(sizes) != 1 or len(sizes) == 0:
            raise ValueError(f"sizes must list each variable's size, as [3] * 10, not {sizes!r}.")
        object.__setattr__(self, "sizes", tuple(as_size("each of sizes", size) for size in sizes))
        object.__setattr__(self, "n", len(sizes))

    @property
    def neighbours(self) -> int:
        # With many values, a gain often needs a neutral change first.
        return sum((size - 1) ** 2 for size in self.sizes)

    def _broken_rule(self, candidates: np.ndarray) -> str | None:
        valid = (candidates >= 0) & (candidates < self.sizes) & (np.floor(candidates) == candidates)
        return None if valid.all() else "hold whole numbers from 0 to one below each size"


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(init=False, eq=False)
class Box(Space):
    """Real vectors with lower ≤ x ≤ upper. One of the two may be a scalar."""

    lower: Any
    upper: Any

    def __init__(self, lower: Any, upper: Any) -> None:
        ends = as_numbers("lower", lower), as_numbers("upper", upper)
        shapes = {end.shape for end in ends} - {()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or shape == (0,):
            raise ValueError(
                "lower and upper must hold one number for each variable, as Box([0] * 5, 1), not "
                f"shapes {ends[0].shape} and {ends[1].shape}."
            )
        narrow = all(end.dtype == np.float32 for end in ends if end.ndim)
        dtype = np.float32 if narrow else jnp.result_type(float)
        self.n = shape[0]
        self.lower, self.upper = (end.astype(dtype) + np.zeros(shape, dtype) for end in ends)
        raise_concrete(self.faults())

    def tree_flatten(self) -> tuple[tuple[Any, Any], int]:
        return (self.lower, self.upper), self.n

    @classmethod
    def tree_unflatten(cls, n: int, ends: tuple[Any, Any]) -> Self:
        box = object.__new__(cls)
        box.n, (box.lower, box.upper) = n, ends
        return box

    @property
    def dtype(self) -> Any:
        return self.lower.dtype

    @property
    def neighbours(self) -> int:
        return 50 * self.n

    def blank(self) -> Array:
        return jnp.full(self.n, jnp.nan, self.dtype)

    def faults(self) -> Cases:
        valid = (-np.inf < self.lower) & (self.lower < self.upper) & (self.upper < np.inf)
        return [(~valid.all(), Status.INVALID_BOX)]

    def _broken_rule(self, candidates: np.ndarray) -> str | None:
        candidates = candidates.astype(self.dtype)
        inside = (np.asarray(self.lower) <= candidates) & (candidates <= np.asarray(self.upper))
        return None if inside.all() else "lie within lower and upper"


def as_space(space: Any) -> Space:
    if not isinstance(space, Space):
        raise ValueError(f"space must be a search space such as Binary(40), not {space!r}.")
    return space
