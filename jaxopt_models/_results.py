"""What all results share: `ok`, indexing and printing."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxopt_models._status import Status, StatusArray, is_concrete, is_traced


def in_columns(array: Any, as_text: Callable[[Any], str]) -> str:
    """The array in NumPy's layout, with each entry as text of one width."""
    if not is_concrete(array):
        return str(array)
    array, shown = np.asarray(array), [""]

    def note(entry: Any) -> str:
        shown.append(as_text(entry))
        return shown[-1]

    np.array2string(array, formatter={"all": note})  # visits only the entries that it will print
    width = max(map(len, shown))
    return np.array2string(array, formatter={"all": lambda entry: as_text(entry).rjust(width)})


def _as_text(value: Any) -> str:
    is_float = is_concrete(value) and value.dtype.kind == "f"
    return in_columns(value, "{:.5g}".format) if is_float else str(value)


class Result:
    """Base of the result types: `ok` follows from `status`."""

    status: StatusArray

    @property
    def ok(self) -> Array:
        """Whether an answer exists and was checked to be optimal."""
        return self.status == Status.SOLVED

    def _shown(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "status"}

    def __repr__(self) -> str:
        """The status, and then a line for each field."""
        shown = self._shown()
        width = max(map(len, shown)) + 2
        values = {
            name: _as_text(value).replace("\n", "\n" + " " * width) for name, value in shown.items()
        }
        return "\n".join([str(self.status), *(f"{n:{width}}{v}" for n, v in values.items())])


class Indexable(Result):
    """A result whose batch can be indexed."""

    def __getitem__(self, index: Any) -> Self:
        if not self.status.shape:
            raise TypeError("This is one result, not a batch.")
        if not is_traced(index):
            # NumPy refuses an index that is out of range, where JAX would clamp it.
            index = tuple(axis[index] for axis in np.indices(self.status.shape))
        return jax.tree.map(lambda a: a[index], self)
