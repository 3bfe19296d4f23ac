"""Search spaces."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import as_numbers, as_size, is_traced
from mimic_jax._status import Cases, Status, raise_concrete


class Space:
    """Candidates are vectors of n variables: int32, unless the space says otherwise."""

    n: int
    _rule: ClassVar[str]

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
        """Candidates (..., n) in this space's dtype. A traced one that is outside stays outside."""
        array = as_numbers(name, value)
        if array.shape[-1:] != (self.n,):
            raise ValueError(f"{name} must have {self.n} columns, not shape {array.shape}.")
        if not is_traced((array, self)) and not self._contains(np.asarray(array), np).all():
            raise ValueError(f"{name} must {self._rule}.")
        converted = array.astype(self.dtype)
        if is_traced(array) and array.dtype != self.dtype == np.int32:
            # Converting would turn 0.5 or NaN into a valid 0.
            return jnp.where(converted.astype(array.dtype) == array, converted, -1)
        return converted

    @property
    def dtype(self) -> Any:
        return np.int32

    def contains(self, candidates: Array) -> Array:
        """Whether each of the candidates (count, n) lies in the space."""
        return self._contains(candidates, jnp).all(-1)

    def _contains(self, x: Any, xp: Any) -> Any:
        """For each entry, in NumPy or in JAX."""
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

    _rule = "hold only zeros and ones"

    def _contains(self, x: Any, xp: Any) -> Any:
        return (x == 0) | (x == 1)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Permutation(_Counted):
    """Orders of the numbers 0 to n − 1."""

    @property
    def neighbours(self) -> int:
        return self.n**2 // 4

    _rule = "hold each of 0 to n − 1 once in each row"

    def _contains(self, x: Any, xp: Any) -> Any:
        return xp.sort(x) == np.arange(self.n, dtype=np.int32)[None]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class Categorical(Space):
    """Variable i takes one of the unordered values 0 to sizes[i] − 1."""

    sizes: tuple[int, ...]

    def __init__(self, sizes: Any) -> None:
        if as_numbers("sizes", sizes).ndim != 1 or len(sizes) == 0:
            raise ValueError(f"sizes must list each variable's size, as [3] * 10, not {sizes!r}.")
        object.__setattr__(self, "sizes", tuple(as_size("each of sizes", size) for size in sizes))
        object.__setattr__(self, "n", len(sizes))

    @property
    def neighbours(self) -> int:
        # With many values, a gain often needs a neutral change first.
        return sum((size - 1) ** 2 for size in self.sizes)

    _rule = "hold whole numbers from 0 to one below each size"

    def _contains(self, x: Any, xp: Any) -> Any:
        return (x >= 0) & (x < np.array(self.sizes, np.int32)[None]) & (xp.floor(x) == x)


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
        half = self.upper / 2 - self.lower / 2
        valid = (half > 0) & (half < np.finfo(self.dtype).max / 2)
        return [(~valid.all(), Status.INVALID_BOX)]

    _rule = "lie within lower and upper"

    def _contains(self, x: Any, xp: Any) -> Any:
        x = x.astype(self.dtype)
        return (xp.asarray(self.lower)[None] <= x) & (x <= xp.asarray(self.upper)[None])


def as_space(space: Any) -> Space:
    if not isinstance(space, Space):
        raise ValueError(f"space must be a search space such as Binary(40), not {space!r}.")
    return space
