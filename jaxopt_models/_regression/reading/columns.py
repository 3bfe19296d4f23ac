"""The names of X's columns, from a data frame or a formula, and finding them again in new data."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxopt_models._arrays import as_vector
from jaxopt_models._frames import check_order, in_order, names_of
from jaxopt_models._status import is_traced


def _labels(X: Any) -> list[Any]:
    return list(X.columns) if hasattr(X, "columns") else [getattr(X, "name", None)]


def named(name: str, value: Any, frame: Any) -> Any:
    """`value`, or the column of the frame that it names."""
    if not isinstance(value, str):
        return value
    if value not in getattr(frame, "columns", ()):
        raise ValueError(f"{name} names the column {value!r}, but no frame with it was given.")
    return frame[value]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Columns:
    """How a fit's X was made."""

    names: tuple[str, ...] | None = None
    spec: Any = dataclasses.field(default=None, repr=False)  # a formula's encoding
    vectors: tuple[tuple[str, str], ...] = ()  # the columns that gave weights, offset or trials

    def select(self, X: Any) -> Any:
        """X with the fit's columns, in the fit's order."""
        if self.names is None:
            return X
        if hasattr(X, "to_frame"):  # a series: a row if its index names the columns
            index = getattr(X, "index", ())
            is_row = all(name in index for name in self.variables())
            X = X.to_frame().T.infer_objects() if is_row else X.to_frame()
        if self.spec is not None:
            from jaxopt_models._regression.reading.formula import encode

            matrix = encode(self.spec, X)[0]
            return matrix[:, matrix.shape[1] - len(self.names) :]
        return in_order("X", X, _labels(X), self.names, "columns of the fit")

    def variables(self) -> list[str]:
        """The columns of a frame that it reads."""
        return list(self.names or ()) if self.spec is None else sorted(self.spec.required_variables)

    def vector(self, name: str, value: Any, frame: Any) -> Any:
        """`value`, or if that is None the column that the fit took it from."""
        return named(name, dict(self.vectors).get(name) if value is None else value, frame)


def _check_complete(missing: list[str], matrices: list[np.ndarray], weights: Any) -> None:
    incomplete = np.any([np.isnan(matrix).any(1) for matrix in matrices], 0)
    if weights is not None and not is_traced(weights):
        incomplete &= (
            np.asarray(as_vector("weights", weights, len(incomplete), broadcast=True)) != 0
        )
    if incomplete.any() and not is_traced(weights):
        where = ", ".join(missing) or "a term of the formula"
        raise ValueError(
            f"The frame has missing values (NaN) in {where}. "
            f"Drop those {incomplete.sum()} rows, or give them zero weight."
        )


def read_columns(
    X: Any, y: Any, vectors: dict[str, Any], known: Columns | None = None
) -> tuple[Any, Any, dict[str, Any], Columns, bool]:
    """X, y and the other vectors as numbers; X's columns; and whether an intercept is allowed.

    X may be a formula. Then y is its frame, and a vector may be the name of a column. The `known`
    columns of an earlier fit keep their encoding.
    """
    frame, is_formula = (y, True) if isinstance(X, str) else (X, False)
    sources = tuple((name, v) for name, v in vectors.items() if isinstance(v, str))
    vectors = {name: (known or Columns()).vector(name, v, frame) for name, v in vectors.items()}
    check_order(getattr(frame, "index", None), "the frame's rows", y=y, **vectors)
    if not is_formula:
        if known is not None:
            return known.select(X), y, vectors, known, True
        if sources:
            raise ValueError(f"{sources[0][0]} can name a column only if X is a formula.")
        return X, y, vectors, Columns(names_of(_labels(X))), True

    from jaxopt_models._regression.reading.formula import check_size, encode, sides

    response, terms = sides(X, frame)
    check_size([*response, *terms], frame)
    y, _, missing = encode(response, frame)
    if y.shape[1] != 1:
        raise ValueError(f"The formula must have one numeric response, not {X!r}.")
    if known is not None and known.spec is not None:
        return known.select(frame), y, vectors, known, True
    matrix, spec, also_missing = encode(terms, frame)
    _check_complete(missing + also_missing, [y, matrix], vectors.get("weights"))
    intercept = "1" in spec.terms
    columns = Columns(tuple(spec.column_names[intercept:]), spec, sources)
    return matrix[:, intercept:], y, vectors, columns, intercept
