"""Formulas, through formulaic. This module needs the `formula` extra."""

import warnings
from typing import Any

import numpy as np

try:
    import formulaic
    import pandas as pd
    from formulaic.materializers import PandasMaterializer
except ImportError as error:
    raise ImportError("Formulas need formulaic: install jaxopt-models[formula].") from error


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


def encode(spec: Any, frame: Any) -> tuple[np.ndarray, Any, list[str]]:
    """One side of a formula as a matrix, its encoding, and the variables with missing values.

    Rows with missing values hold NaN.
    """
    if not hasattr(frame, "columns"):
        raise ValueError(f"A formula needs a data frame, not {type(frame).__name__}.")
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
