"""What the loop asks of a probability model. Both kinds of object must be pytrees."""

from typing import Any, Protocol, runtime_checkable

from jax import Array

from mimic_jax._spaces import Space


class Distribution(Protocol):
    def sample(self, key: Array, count: int) -> Array:
        """`count` candidates, one a row."""


@runtime_checkable
class Model(Protocol):
    def init(self, space: Space) -> Distribution:
        """The first distribution."""

    def fit(self, previous: Any, candidates: Array, kept: Array) -> Distribution:
        """The next distribution, with the shapes and dtypes of `previous`.

        Shapes are static, so the boolean mask `kept` tells the kept candidates from the rejected.
        """
