"""How the answers print."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxopt_models._status import Indexable, is_concrete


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


class Answer(Indexable):
    """A result that prints its status, and then a line for each field."""

    def _shown(self) -> dict[str, Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = self._shown()
        width = max(map(len, shown)) + 2
        values = {
            name: _as_text(value).replace("\n", "\n" + " " * width) for name, value in shown.items()
        }
        return "\n".join([str(self.status), *(f"{n:{width}}{v}" for n, v in values.items())])
