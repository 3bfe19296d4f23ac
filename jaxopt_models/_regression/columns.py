"""The names of X's columns: from a data frame, or from a formula through formulaic."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np


def _names_of(X: Any) -> tuple[str, ...] | None:
    """The names of a frame or a series, unless they are only positions."""
    names = list(X.columns) if hasattr(X, "columns") else [getattr(X, "name", None)]
    return tuple(map(str, names)) if any(isinstance(n, str) and n for n in names) else None


def _evaluate(spec: Any, frame: Any) -> Any:
    """A formula's matrices, and a function that gives one as an array with all the frame's rows."""
    try:
        import formulaic
    except ImportError as error:
        raise ImportError("Formulas need formulaic: install jaxopt-models[formula].") from error
    if not hasattr(frame, "columns"):
        raise ValueError(f"A formula needs a data frame, not {type(frame).__name__}.")
    if hasattr(frame, "reset_index"):
        frame = frame.reset_index(drop=True)  # formulaic drops rows by label, and labels can repeat
    dropped: set[int] = set()
    try:
        # A category that the fit never saw would silently count as the reference category.
        with warnings.catch_warnings(action="error", category=formulaic.errors.DataMismatchWarning):
            # Unlike `model_matrix`, this reports the rows that a two-sided formula drops.
            materializer = formulaic.materializers.FormulaMaterializer.for_data(frame)(frame)
            matrices = materializer.get_model_matrix(spec, drop_rows=dropped, output="numpy")
    except (formulaic.errors.FormulaicError, formulaic.errors.DataMismatchWarning) as error:
        raise ValueError(f"The formula does not suit this frame: {error}") from None

    def with_missing_rows(matrix: Any) -> np.ndarray:
        array = np.full((len(frame), matrix.shape[1]), np.nan)
        array[np.delete(np.arange(len(frame)), sorted(dropped))] = matrix
        return array

    return matrices, with_missing_rows


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Columns:
    """How to find a fit's columns in new data."""

    names: tuple[str, ...] | None = None
    spec: Any = dataclasses.field(default=None, repr=False)  # a formula's encoding

    def select(self, X: Any) -> Any:
        """X with the fit's columns, in the fit's order."""
        given = _names_of(X) if hasattr(X, "columns") else None
        if self.names is None or given is None or (given == self.names and self.spec is None):
            return X
        if self.spec is not None:
            matrix, as_array = _evaluate(self.spec, X)
            return (
                as_array(matrix)[:, -len(self.names) :] if self.names else as_array(matrix)[:, :0]
            )
        if set(self.names) <= set(given):
            return X[[X.columns[given.index(name)] for name in self.names]]
        if any(
            name in self.names and self.names[i : i + 1] != (name,) for i, name in enumerate(given)
        ):
            missing = ", ".join(name for name in self.names if name not in given)
            raise ValueError(f"X lacks these columns of the fit: {missing}.")
        return X


def read_columns(
    X: Any, y: Any, vectors: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any], Columns, bool]:
    """X, y and the other vectors as numbers; X's columns; and whether an intercept is allowed.

    X may be a formula. Then y is its frame, and a vector may be the name of a column.
    """
    if not isinstance(X, str):
        return X, y, vectors, Columns(_names_of(X)), True
    frame = y
    matrices, as_array = _evaluate(X, frame)
    if not hasattr(matrices, "lhs") or matrices.lhs.shape[1] != 1:
        raise ValueError(f"The formula must have one numeric response before '~', not {X!r}.")
    for name, value in vectors.items():
        if isinstance(value, str) and value not in frame.columns:
            raise ValueError(f"{name} names the column {value!r}, which the frame lacks.")
    vectors = {name: frame[v] if isinstance(v, str) else v for name, v in vectors.items()}
    spec = matrices.rhs.model_spec
    intercept = "1" in spec.terms
    columns = Columns(tuple(spec.column_names[intercept:]), spec)
    return (
        as_array(matrices.rhs)[:, intercept:],
        as_array(matrices.lhs),
        vectors,
        columns,
        intercept,
    )
