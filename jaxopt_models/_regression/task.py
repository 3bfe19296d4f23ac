"""From a user's arguments to a `Fit`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import (
    as_flag,
    as_scalar,
    as_vector,
    cast,
    differentiable_if,
    float_dtype,
    nan_unless,
)
from jaxopt_models._frames import check_order
from jaxopt_models._limits import check_columns, check_memory
from jaxopt_models._regression.families import Binomial, Family, Logistic, Model
from jaxopt_models._regression.reading.columns import Columns, read_columns
from jaxopt_models._regression.reading.data import Data, as_data, vectors_status
from jaxopt_models._regression.reading.penalty import NO_L1, Penalty, as_penalty
from jaxopt_models._regression.result import Details, Fit
from jaxopt_models._regression.solver.implicit import differentiable_solve
from jaxopt_models._regression.solver.sampled import Start
from jaxopt_models._regression.solver.solve import Solution
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import Status, StatusArray, first_failure, first_status


class Task(NamedTuple):
    """A fit that is ready to run."""

    model: Model
    data: Data
    penalty: Penalty
    start: Any  # the intercept, then the coefficients; or None


def _as_start(start: Any, columns: int) -> Any:
    if start is None:
        return None
    if isinstance(start, Fit):
        start = start.coef, start.intercept
    if not (isinstance(start, tuple) and len(start) == 2):
        raise ValueError("start must be a Fit or a tuple (coef, intercept).")
    return as_scalar("start's intercept", start[1]), as_vector("start's coef", start[0], columns)


def as_task(
    family: Family,
    X: Any,
    y: Any,
    *,
    fit_intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    l1: Any = NO_L1,
    l2: Any = 0.0,
    lower: Any = None,
    upper: Any = None,
    firth: bool = False,
    start: Any = None,
) -> tuple[Task, Columns]:
    fit_intercept, firth = as_flag("fit_intercept", fit_intercept), as_flag("firth", firth)
    check_order(getattr(X, "columns", None), "X's columns", l1=l1, l2=l2, lower=lower, upper=upper)
    if (firth or trials is not None) and not isinstance(family, Logistic):
        raise ValueError("firth and trials are for logistic fits only.")
    vectors = {"weights": weights, "offset": offset, "trials": trials}
    X, y, vectors, names, has_intercept = read_columns(X, y, vectors)
    data = as_data(X, y, **vectors)
    family = family if data.trials is None else Binomial()
    model = Model(family, fit_intercept and has_intercept, firth)
    columns = data.X.shape[1]
    if columns == 0 and not model.intercept:
        raise ValueError("X has no columns and fit_intercept is False: there is nothing to fit.")
    check_columns(
        columns, "X has", "X needs one row for each observation: transpose it, or select columns."
    )
    task = Task(model, data, as_penalty(columns, l1, l2, lower, upper), _as_start(start, columns))
    with np.errstate(over="ignore"):  # a bound beyond float32 is no bound
        return cast(task, float_dtype(*data)), names


def check_options(options: dict[str, Any]) -> None:
    """For the functions that pass their other keywords on to a fit."""
    known = as_task.__kwdefaults__ or {}
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"{unknown[0]} is not an option. A fit's are {', '.join(known)}.")


def check_fit_count(task: Task, count: int, request: str, way_out: str) -> None:
    """Refuse a batch of fits whose results alone, with the copy that joins them, are too large."""
    each = (3 * task.data.X.shape[1] + 8) * task.data.y.dtype.itemsize
    check_memory(2 * count * each, request, way_out)


@functools.partial(jax.jit, static_argnames="fall_back")
@on_any_mesh
def run(task: Task, fall_back: bool) -> Fit:
    return run_in_sequence(task, None, None, fall_back)[0]


def checked(task: Task) -> tuple[Data, Array | float, Array]:
    """The data as proportions, the likelihood's missing constant, and the status of all but X."""
    code = vectors_status(task.model.family, task.data)
    data, constant = task.data.as_proportions()
    no_rows = first_status(((data.row_weights() == 0).all(), Status.INVALID_WEIGHTS))
    return data, constant, first_failure(code, no_rows, task.penalty.status())


def run_in_sequence(task: Task, hessian: Any, transposed: Any, fall_back: bool) -> tuple[Fit, Any]:
    """A fit to large data can take over the Hessian of the one before, and pass on its own."""
    data, constant, code = checked(task)
    start = Start(None if task.start is None else jnp.append(*task.start), hessian, transposed)
    solution = differentiable_solve(task.model, fall_back, (data, task.penalty), start, code)
    return as_fit(task, data, constant, solution), lax.stop_gradient(solution.hessian)


def as_fit(task: Task, data: Data, constant: Array | float, solution: Solution) -> Fit:
    model, _, penalty, _ = task
    solved = solution.code == Status.SOLVED
    has_limit = solved | (solution.code == Status.SEPARATED)
    constant = differentiable_if(solved, constant)
    parameters, value = nan_unless(
        has_limit, (solution.parameters, solution.log_likelihood + constant)
    )
    limits = jnp.where(solution.divergence == 0, parameters, solution.divergence)

    coef = parameters[1:]
    bounded = penalty.at_bound(coef)
    if not penalty.is_smooth:
        bounded &= penalty.lower < penalty.upper  # equal bounds are part of the model
    caveat = first_status(
        (penalty.is_penalized().any(), Status.PENALIZED),
        (bounded.any() | solution.has_zero_mean, Status.ON_BOUNDARY),
    )
    return Fit(
        coef=limits[1:],
        intercept=limits[0],
        log_likelihood=value,
        status=StatusArray(solution.code),
        steps=solution.steps,
        model=model,
        columns=Columns(),
        details=Details(
            parameters=parameters,
            ridge=jnp.where(penalty.is_free(coef), penalty.l2, jnp.inf),
            caveat=caveat,
            total_weight=lax.stop_gradient(data.row_weights().sum()),
            has_offset=jnp.array(data.offset is not None),
        ),
    )
