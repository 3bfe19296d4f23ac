"""`LogisticLayer` and `PoissonLayer`: the native fits, with any convex constraints and penalty."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import cast, differentiable_if, matmul, nan_unless
from jaxopt_models._regression.families import Family, Logistic, PoissonIdentity, poisson_family
from jaxopt_models._regression.launch import finish
from jaxopt_models._regression.likelihood import usable_rows
from jaxopt_models._regression.reading.data import Data, finite_rows
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.solver.solve import Solution
from jaxopt_models._regression.task import Task, as_fit, as_task, checked
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import Status, first_failure, first_status
from jaxopt_models.layers._host import differentiable, on_host
from jaxopt_models.layers._parameters import are_valid, as_arrays, flat, raise_if_faulty
from jaxopt_models.layers._ready.model_terms import ModelTerms
from jaxopt_models.layers._ready.newton_step import NewtonStep, Quadratic
from jaxopt_models.layers._ready.proximal_newton import Optimum, Rows, minimize

# The step problem is dense, and CVXPY holds several arrays with an entry for each of its numbers.
MAX_COLUMNS, MAX_IDENTITY_ENTRIES = 500, 2_000_000


def _as_rows(data: Data, intercept: bool, l2: Array, extras: Array) -> Rows:
    X = jnp.pad(data.X, ((0, 0), (int(intercept), 0)), constant_values=1)
    l2 = jnp.pad(l2, (int(intercept), 0))
    return Rows(X, data.y, data.row_weights(), data.row_offsets(), l2, extras)


def _solve(family: Family, step: NewtonStep, rows: Rows, valid: Array) -> Optimum:
    (count, size), dtype = rows.X.shape, rows.X.dtype
    eps = float(jnp.finfo(dtype).eps)

    def solve(X: np.ndarray, *others: np.ndarray) -> Optimum:
        return minimize(family, step, Rows(X.reshape(-1, count, size), *others), eps)

    outputs = [(step.map.value_size, dtype), (step.map.state_size, float), *[(1, np.int32)] * 2]
    outputs += [(count, dtype), (size * size, dtype), (count * size, dtype), (1, dtype)]
    member_bytes = 32 * rows.X.size + step.map.member_bytes
    inputs = [rows.X.ravel(), *rows[1:]]
    values, state, code, steps, eta, basis, moves, unit = on_host(
        solve, inputs, outputs, valid, member_bytes
    )
    basis, moves = basis.reshape(size, size), moves.reshape(count, size)
    return Optimum(values, state, code[0], steps[0], eta, basis, moves, unit[0])


def _moving(value: Array, like: Array) -> Array:
    """`value`, with the derivative of `like`."""
    return value + (like - lax.stop_gradient(like))


def _last_step(family: Family, step: NewtonStep, rows: Rows, best: Optimum) -> Quadratic:
    """The last step problem as a function of the data.

    That step is 0, so its optimality conditions are the fit's own, and so are its derivatives.
    """
    X, y, weights, offset, l2, extras = rows
    _, beta, multipliers = step.read(best.values)
    eta = _moving(best.eta, matmul(X, beta) + offset)
    moves, means, mean_slopes = _moving(best.moves, matmul(X, best.basis)), eta[:0], X[:0]
    if isinstance(family, PoissonIdentity):
        # On a mean that is held at 0, a small count y would raise it to y / ratio.
        ratio = multipliers / lax.stop_gradient(jnp.where(weights > 0, weights, 1))
        held = (y == 0) & (weights > 0) & (ratio > best.eta)
        least = jnp.where(held, y, 0) / jnp.where(held, ratio, 1)
        means = jnp.where(weights > 0, eta / best.unit - least, 0)
        mean_slopes = jnp.where(weights[:, None] > 0, moves / best.unit, 0)
        counted = ~held & (eta > 0)
        eta, y = jnp.where(counted, eta, 1), jnp.where(counted, y, 0)
    slope, _ = family.slope_and_curvature(eta, y)
    gradient = matmul(weights * slope, moves) + matmul(l2 * beta, best.basis)
    return Quadratic(beta, best.basis, gradient, jnp.ones_like(beta), means, mean_slopes, extras)


def _split(beta: Array, intercept: bool) -> tuple[Array, Array]:
    return (beta[1:], beta[0]) if intercept else (beta, jnp.zeros_like(beta[0]))


def _fit(terms: ModelTerms, step: NewtonStep, task: Task, extras: list[Array]) -> Fit:
    (family, intercept), dtype = (task.model.family, task.model.intercept), task.data.y.dtype
    data, constant, code = checked(task)
    X, finite = finite_rows(data.X)
    code = first_failure(
        code,
        first_status(
            (~jnp.all(finite, where=data.row_weights() != 0), Status.INVALID_X),
            (~are_valid(terms.parameters, extras), Status.INVALID_PARAMETERS),
        ),
    )
    others = task.penalty.l2, flat(terms.parameters, extras, dtype)
    rows = _as_rows(data._replace(X=X).weighted_rows(), intercept, *others)
    best = _solve(family, step, rows, code == Status.SOLVED)
    code = first_failure(code, best.code)
    ok = code == Status.SOLVED

    # A masked row still has a derivative in its weight, if it holds usable data.
    data, others = differentiable_if(ok, (data, others))
    beta = step.read(best.values).beta
    data, usable = usable_rows(family, *_split(beta, intercept), data)
    rows = _as_rows(data, intercept, *others)
    masked_eta = jnp.where(usable, lax.stop_gradient(matmul(rows.X, beta) + rows.offset), 1)
    masked_moves = lax.stop_gradient(matmul(rows.X, best.basis))
    best = best._replace(
        eta=jnp.where(rows.weights > 0, best.eta, masked_eta),
        moves=jnp.where(rows.weights[:, None] > 0, best.moves, masked_moves),
    )
    # Only θ's derivative is used, and the factors that it begins with have none.
    parts = jnp.ones_like(beta), *_last_step(family, step, rows, best)
    theta = jnp.concatenate([part.ravel() for part in parts])
    e, moved, _ = step.read(differentiable(step.map, best.values, best.state, ok, theta))
    eta = jnp.maximum(best.eta, 0) if isinstance(family, PoissonIdentity) else best.eta
    eta = _moving(
        eta, matmul(rows.X, beta) + rows.offset + matmul(best.moves, differentiable_if(ok, e))
    )
    parameters = jnp.pad(moved, (int(not intercept), 0))
    has_zero_mean = (step.read(best.values).multipliers > 1e-6 * best.unit).any()
    solution = Solution(
        parameters=nan_unless(ok, parameters),
        divergence=jnp.zeros_like(parameters),
        log_likelihood=nan_unless(ok, (rows.weights * family.log_density(eta, rows.y)).sum()),
        code=code,
        steps=best.steps,
        has_zero_mean=has_zero_mean,
        optimum=None,
        hessian=None,
    )
    fit = as_fit(task, data, constant, solution)
    if not terms.are_given:
        return fit
    caveat = jnp.full_like(code, Status.CONSTRAINED)
    return dataclasses.replace(fit, details=fit.details._replace(caveat=caveat))


class _FitLayer:
    def __init__(self, family: Family, fit_intercept: bool, terms: ModelTerms) -> None:
        self._family, self._fit_intercept, self._terms = family, fit_intercept, terms
        self._compiled = functools.cache(self._compile)

    def _compile(self, columns: int, intercept: bool, rows: int) -> Callable[..., Fit]:
        if not 0 < columns <= MAX_COLUMNS or rows * columns > MAX_IDENTITY_ENTRIES:
            raise ValueError(
                f"X must have 1 to {MAX_COLUMNS} columns, and with link='identity' at most "
                f"{MAX_IDENTITY_ENTRIES:,} entries. The native fits take more, with l1 and bounds."
            )
        step = NewtonStep(self._terms, columns, intercept, rows)
        return jax.jit(on_any_mesh(functools.partial(_fit, self._terms, step)))

    def __call__(
        self,
        X: Any,
        y: Any,
        *values: Any,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        l2: Any = 0.0,
    ) -> Fit:
        """Fit, with one of `values` for each parameter. The rest is as for the native fits."""
        task, names = as_task(
            self._family,
            X,
            y,
            fit_intercept=self._fit_intercept,
            weights=weights,
            offset=offset,
            trials=trials,
            l2=l2,
        )
        (rows, columns), parameters = task.data.X.shape, self._terms.parameters
        extras = cast(as_arrays(parameters, values, batched=False), task.data.y.dtype)
        rows *= isinstance(self._family, PoissonIdentity)
        fit = self._compiled(columns, task.model.intercept, rows)(task, extras)
        raise_if_faulty(fit.status.code, parameters, extras)
        return finish(fit, names)


class LogisticLayer(_FitLayer):
    """Minimise −log-likelihood + l2 / 2 · |coef|² + penalty, subject to the constraints.

    `layer(X, y, *values)` returns a `Fit`, as `fit_logistic` does.

    Args:
        constraints: a function from the CVXPY variables `coef, intercept` to a list of constraints.
        penalty: a function from the same to a convex scalar.
        parameters: the CVXPY parameters that those two use, in the order of `values`.

    >>> rising = LogisticLayer(constraints=lambda coef, intercept: [cp.diff(coef) >= 0])
    >>> X = [[1, 0], [1, 0], [1, 0], [0, 1], [0, 1], [0, 0], [0, 0]]
    >>> coef = rising(X, [1, 1, 0, 1, 0, 1, 0]).coef
    >>> print(f"{coef[0]:.3f} {coef[1]:.3f}")
    0.405 0.405
    """

    def __init__(
        self,
        *,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
        parameters: Sequence[cp.Parameter] = (),
        fit_intercept: bool = True,
    ) -> None:
        terms = ModelTerms(constraints, penalty, parameters, "coef, intercept")
        super().__init__(Logistic(), fit_intercept, terms)


class PoissonLayer(_FitLayer):
    """As `LogisticLayer`, for `fit_poisson`. `link` is "identity" or "log".

    >>> shares = PoissonLayer(
    ...     link="identity",
    ...     fit_intercept=False,
    ...     constraints=lambda coef, intercept: [coef >= 0, cp.sum(coef) == 1],
    ... )
    >>> print(f"{shares([[10, 0], [0, 10]], [6, 2]).coef[0]:.3f}")
    0.750
    """

    def __init__(
        self,
        *,
        link: str,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
        parameters: Sequence[cp.Parameter] = (),
        fit_intercept: bool = True,
    ) -> None:
        terms = ModelTerms(constraints, penalty, parameters, "coef, intercept")
        super().__init__(poisson_family(link), fit_intercept, terms)
