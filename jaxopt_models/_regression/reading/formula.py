"""Formulas, through formulaic. This module needs the `formula` extra."""

import math
import warnings
from typing import Any

import numpy as np

from jaxopt_models._limits import check_columns, check_memory

try:
    import formulaic
    import pandas as pd
    from formulaic.materializers import PandasMaterializer
except ImportError as error:
    raise ImportError("Formulas need formulaic: install jaxopt-models[formula].") from error


def _check_frame(frame: Any) -> None:
    if not hasattr(frame, "columns"):
        raise ValueError(f"A formula needs a data frame, not {type(frame).__name__}.")


def _as_series(column: Any) -> pd.Series:
    """A pandas or Polars column, in one of the types that formulaic encodes rightly."""
    if not isinstance(column, pd.Series):
        levels: Any = getattr(column.dtype, "categories", None)  # of a Polars Enum
        values = column.to_numpy()
        column = pd.Series(
            pd.Categorical(values, list(levels)) if hasattr(levels, "to_numpy") else values
        )
    column = column.reset_index(drop=True)  # formulaic drops rows by label, and labels can repeat
    return column.astype(object) if isinstance(column.dtype, pd.StringDtype) else column


def _complete_rows(spec: Any, frame: Any) -> tuple[pd.DataFrame, list[str]]:
    """The rows that have all of a formula's variables, and the variables that some rows lack."""
    table = pd.DataFrame({name: _as_series(frame[name]) for name in frame.columns})
    used = table[[name for name in table.columns if name in spec.required_variables]]
    table = table[used.notna().all(axis=1)]
    for name in used.columns:
        kind, _ = getattr(spec, "encoder_state", {}).get(name, (None, None))
        if getattr(kind, "value", None) == "categorical":
            table = table.astype({name: "category"})  # it may have come back as plain numbers
        if isinstance(table[name].dtype, pd.CategoricalDtype):
            table = table.assign(**{name: table[name].cat.remove_unused_categories()})
    return table, list(used.columns[used.isna().any()])


def check_size(terms: Any, frame: Any) -> None:
    """Refuse a term with too many categories, such as an identifier, before it is made dense."""
    _check_frame(frame)

    def width(factor: Any) -> int:
        names = [str(name) for name in factor.required_variables if name in frame.columns]
        if len(names) != 1:
            return 1
        column = _as_series(frame[names[0]])
        is_text = factor.expr == names[0] and not pd.api.types.is_numeric_dtype(column)
        is_marked = factor.expr.startswith((f"C({names[0]})", f"C({names[0]},"))
        return column.nunique() - 1 if is_text or is_marked else 1

    for term in terms:
        columns, way_out = math.prod(map(width, term.factors)), "Merge categories, or drop it."
        check_columns(columns, f"The formula's term {term} makes", way_out)
        check_memory(2 * 8 * columns * len(frame), f"The formula's term {term}", way_out)


def encode(spec: Any, frame: Any) -> tuple[np.ndarray, Any, list[str]]:
    """One side of a formula as a matrix, its encoding, and the variables with missing values.

    Rows with missing values hold NaN.
    """
    _check_frame(frame)
    dropped: set[int] = set()
    try:
        table, missing = _complete_rows(spec, frame)
        # A category that the fit never saw would silently count as the reference category.
        with warnings.catch_warnings(action="error", category=formulaic.errors.DataMismatchWarning):
            matrix = PandasMaterializer(table).get_model_matrix(
                spec, drop_rows=dropped, output="numpy"
            )
        array = np.full((len(frame), matrix.shape[1]), np.nan)
        array[np.delete(table.index, sorted(dropped))] = matrix
    except (formulaic.errors.FormulaicError, Warning, TypeError, ValueError) as error:
        raise ValueError(f"The formula does not suit this frame: {error}") from None
    return array, matrix.model_spec, missing


def sides(formula: str, frame: Any) -> tuple[Any, Any]:
    """The response and the terms."""
    context = {"__formulaic_variables_available__": list(getattr(frame, "columns", ()))}
    try:
        parsed: Any = formulaic.Formula(formula, _context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be read: {error}") from None
    if not (
        hasattr(parsed, "lhs")
        and all(isinstance(s, formulaic.SimpleFormula) for s in (parsed.lhs, parsed.rhs))
    ):
        raise ValueError(
            f"The formula must be 'response ~ terms', with one numeric response, not {formula!r}."
        )
    return parsed.lhs, parsed.rhs
