"""Search spaces."""

import dataclasses
from typing import Any

import jax
import numpy as np

from mimic_jax._arguments import as_numbers, as_size, is_traced


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Binary:
    """Strings of n bits. A candidate is an int32 array of zeros and ones, of shape (n,)."""

    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", as_size("n", self.n))

    def as_candidates(self, value: Any) -> Any:
        """Candidates (..., n) in this space's dtype."""
        array = as_numbers("candidates", value)
        if array.shape[-1:] != (self.n,):
            raise ValueError(f"candidates must have {self.n} columns, not shape {array.shape}.")
        if not is_traced(array) and not np.isin(array, (0, 1)).all():
            raise ValueError("candidates must hold only zeros and ones.")
        return array.astype(np.int32)


def as_space(space: Any) -> Binary:
    if not isinstance(space, Binary):
        raise ValueError(f"space must be a search space such as Binary(40), not {space!r}.")
    return space
