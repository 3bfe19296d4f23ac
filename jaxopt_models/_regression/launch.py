"""Running a compiled fit from Python."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxopt_models._regression.reading.columns import Columns
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.solver.solve import attempts
from jaxopt_models._regression.task import Task
from jaxopt_models._regression.units.blocks import borrow, is_large, stays_in_cache
from jaxopt_models._status import Status, is_traced, raise_if_invalid


def lean_first(
    program: Callable[..., Any],
    succeeded: Callable[[Any], Any],
    task: Task,
    *others: Any,
    in_sequence: bool = False,
    many_fits: bool = True,
) -> Any:
    """`program(task, *others)`. On large concrete data, hard cases compile only if they occur."""
    X = task.data.X
    if is_large(X) and not is_traced(task) and not (many_fits and stays_in_cache(X)):
        task = task._replace(data=task.data._replace(X=borrow(X)))
    if attempts(task.model, task.data, task.penalty, in_sequence) and not is_traced((task, others)):
        result = program(task, *others, fall_back=False)
        if not is_traced(result) and np.all(succeeded(result)):
            return result
    return program(task, *others, fall_back=True)


def solved(fits: Fit) -> np.ndarray:
    """`fits.ok` on the host, which spares launching two more programs to test it."""
    return np.asarray(fits.status) == Status.SOLVED


def finish(fit: Fit, columns: Columns) -> Fit:
    """Raise on invalid input, and add the names, which no compiled program should depend on."""
    raise_if_invalid(fit.status.code)
    return fit if columns.names is None else dataclasses.replace(fit, columns=columns)
