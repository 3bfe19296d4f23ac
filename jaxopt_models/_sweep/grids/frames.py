"""A batch of results as the columns of a data frame."""

import collections
import math
from typing import Any

import jax
import numpy as np
from jax.tree_util import keystr

from jaxopt_models._sweep.host import to_host
from jaxopt_models._sweep.names import WORKINGS

MAX_COLUMNS = 10_000


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError(
            "Data frames need pandas: pip install 'jaxopt-models[frames]'."
        ) from error
    return pandas


def _is_status(node: Any) -> bool:
    return type(node).__name__ == "StatusArray"  # each package has its own


def _is_result(node: Any) -> bool:
    return _is_status(getattr(node, "status", None))


def table_fields(result: Any) -> list[tuple[str, Any]]:
    """The arrays and statuses of one run, under names such as "fit.coef"."""
    fields = []
    for path, node in jax.tree.leaves_with_path(result, lambda n: _is_status(n) or _is_result(n)):
        name = keystr(path, simple=True, separator=".")
        if _is_result(node):
            own = {label: value for label, value in vars(node).items() if label not in WORKINGS}
            inner = table_fields(own | {"ok": node.ok})
            fields += [(f"{name}.{label}" if name else label, value) for label, value in inner]
        else:
            fields.append((name or ("status" if _is_status(node) else "value"), node))
    return fields


def table_row(result: Any, taken: list[str]) -> dict[str, Any]:
    """What a table keeps of one run. It is checked while tracing, before any run is done."""
    fields = table_fields(result)
    counts = collections.Counter([*taken, *(name for name, _ in fields)])
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"Two columns would be named {twice[0]!r}. Rename one in fn's result.")
    width = sum(math.prod(np.shape(value)) for _, value in fields)
    if width > MAX_COLUMNS:
        raise ValueError(
            f"fn returns {width:,} numbers, and the limit is {MAX_COLUMNS:,}, as each is a column. "
            "Return less, or use sweep for arrays."
        )
    return dict(fields)


def _sentences(status: Any) -> Any:
    codes, places = np.unique(np.asarray(status), return_inverse=True)
    sentences = np.array([repr(type(status)(np.asarray(code))) for code in codes], object)
    return sentences[places].reshape(status.shape)


def table_columns(rows: dict[str, Any]) -> dict[str, np.ndarray]:
    """A vector takes a column for each entry: "coef[0]", "coef[1]" and so on.

    Scalars come first, where a long vector cannot push them off the screen.
    """
    columns = {}
    for name, value in sorted(rows.items(), key=lambda field: len(field[1].shape) > 1):
        array = _sentences(value) if _is_status(value) else to_host(value)
        if array.dtype.itemsize < 4 and jax.dtypes.issubdtype(array.dtype, np.floating):
            array = array.astype(np.float32)  # pandas computes with nothing narrower
        for index in np.ndindex(array.shape[1:]):
            columns[name + (str(list(index)) if index else "")] = array[:, *index]
    return columns
