"""Regularisation paths: one fit for each penalty, each started from the one before."""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import as_array, as_count, as_scalar, cast
from jaxopt_models._batching import any_member, varying_like
from jaxopt_models._derivatives import with_derivative_of
from jaxopt_models._regression.families import PoissonIdentity, family_of
from jaxopt_models._regression.launch import finish, lean_first, solved
from jaxopt_models._regression.printing import all_concrete, describe_path
from jaxopt_models._regression.reading.columns import Columns
from jaxopt_models._regression.reading.penalty import NO_L1
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.solver.implicit import forgetful, gate
from jaxopt_models._regression.solver.solve import suits_sampling
from jaxopt_models._regression.task import (
    Task,
    as_task,
    check_fit_count,
    check_options,
    run_in_sequence,
)
from jaxopt_models._regression.units.blocks import transposed_copy
from jaxopt_models._regression.units.problem import standardize
from jaxopt_models._regression.units.scaling import Scaling
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import is_concrete


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class Path:
    """The penalties, and a batch of fits with one member for each."""

    l1: Array
    l2: Array
    fits: Fit

    def __repr__(self) -> str:
        if all_concrete(self) and self.fits.ok.ndim == 1:
            return describe_path(self)
        return f"Paths with l1 of shape {np.shape(self.l1)}\n{self.fits}"


class Grid(NamedTuple):
    """The penalties of each fit. With `shares`, −1 means that share of the largest useful l1."""

    l1: Any
    l2: Any
    shares: Any


def _as_values(name: str, value: Any, columns: int) -> Any:
    array = as_array(name, value)
    if array.ndim > 2 or array.shape[1:] not in ((), (columns,)) or array.size == 0:
        raise ValueError(
            f"{name} must be a scalar, a list of values, or of shape (values, {columns}), not "
            f"{array.shape}."
        )
    return array.reshape(1) if array.ndim == 0 else array


def as_path(
    link: str, X: Any, y: Any, l1: Any, l2: Any, length: int, smallest: Any, options: dict[str, Any]
) -> tuple[Task, Grid, Columns]:
    check_options(options)
    ridge_only = l1 is None and as_array("l2", l2).ndim > 0
    task, names = as_task(family_of(link), X, y, l1=NO_L1 if ridge_only else 0.0, **options)
    columns, shares = task.data.X.shape[1], None
    if l1 is None and not ridge_only:
        if isinstance(task.model.family, PoissonIdentity) and not task.model.intercept:
            raise ValueError(
                "l1 must be given: with no intercept, the identity link has no empty fit."
            )
        smallest = as_scalar("smallest", smallest)
        if is_concrete(smallest) and not 0 < smallest <= 1:
            raise ValueError(f"smallest must be a fraction in (0, 1], not {smallest}.")
        length = as_count("length", length)
        check_fit_count(task, length, f"A path of length={length:,}", "Use fewer penalties.")
        l1 = np.full(length, -1.0)
        if not is_concrete(smallest):
            valid = (smallest > 0) & (smallest <= 1)
            l1, smallest = jnp.where(valid, l1, jnp.nan), jnp.where(valid, smallest, 1)
        shares = smallest ** np.linspace(0, 1, length)
    l1, l2 = _as_values("l1", 0.0 if l1 is None else l1, columns), _as_values("l2", l2, columns)
    count = max(len(l1), len(l2))
    if {len(l1), len(l2)} - {1, count}:
        raise ValueError(f"l1 and l2 must have equally many values, not {len(l1)} and {len(l2)}.")
    check_fit_count(task, count, f"A path of {count:,} values of l1 or l2", "Use fewer penalties.")
    grid = Grid(l1.repeat(count // len(l1), 0), l2.repeat(count // len(l2), 0), shares)
    return task, cast(grid, task.data.y.dtype), names


def _steepest_slope(task: Task, empty: Fit) -> Array:
    """The steepest slope of the likelihood, in a direction that the bounds allow."""
    data = jax.tree.map(functools.partial(gate, empty.ok), task.data)
    data, penalty = data.as_proportions()[0], task.penalty
    problem = standardize(data, penalty, Scaling.none(empty.coef))
    eta = problem.predictor(empty.details.parameters)
    identity = isinstance(task.model.family, PoissonIdentity)
    held = identity & (problem.y == 0) & (eta < 1e-4 * problem.mean_count())
    slope = task.model.family.slope_and_curvature(
        jnp.where(identity & (problem.y == 0), 1, eta), problem.y
    )[0]
    pulls = problem.weights * slope
    # Rows whose mean is held at 0 bear what the intercept cannot balance.
    pulls -= jnp.where(held, pulls.sum() / jnp.maximum(held.sum(dtype=eta.dtype), 1), 0)
    gradient = problem.design.gradient(pulls)[1:]
    allowed = jnp.where(gradient > 0, empty.coef > penalty.lower, empty.coef < penalty.upper)
    # The margin keeps rounding from releasing a coefficient at the first value.
    margin = 1 + float(jnp.finfo(eta.dtype).eps) ** 0.5
    return margin * jnp.where(allowed & jnp.isfinite(gradient), jnp.abs(gradient), 0).max(initial=0)


# This differentiates `gate` before `vmap` sees it, which a shared X needs.
_largest_l1 = with_derivative_of(_steepest_slope, _steepest_slope)


class _Trail(NamedTuple):
    """What the next fit takes from those before it."""

    parameters: Array  # of the last two
    strengths: Array  # their penalties, summed
    hessian: Array | None
    top: Array  # the largest useful l1

    def guess(self, strength: Array) -> tuple[Array, Array]:
        """The path continued in a line, except that no coefficient crosses 0."""
        (older, last), (first, second) = self.parameters, self.strengths
        ahead = last + jnp.clip((strength - second) / (second - first), 0, 1) * (last - older)
        coef = jnp.where(jnp.isfinite(ahead), jnp.where(ahead * last > 0, ahead, 0), last)[1:]
        return jnp.where(jnp.isfinite(ahead[0]), ahead[0], last[0]), coef


@functools.partial(jax.jit, static_argnames="fall_back")
@on_any_mesh
def follow(task: Task, grid: Grid, fall_back: bool) -> Path:
    shape, dtype = task.penalty.l2.shape, task.penalty.l2.dtype
    is_tall = suits_sampling(task.model, task.data, True)
    transposed = transposed_copy(task.data.X) if is_tall else None

    def fit_next(trail: _Trail, values: tuple[Array, Grid]) -> tuple[_Trail, Path]:
        index, (given, l2, share) = values
        l1, top, penalty = given, trail.top, task.penalty._replace(l2=jnp.broadcast_to(l2, shape))
        if share is not None:
            # Any l1 this large gives the empty fit, which then shows the least that does.
            chosen = jnp.where(index == 0, jnp.finfo(dtype).max ** 0.5, top * share)
            l1 = jnp.where(given < 0, chosen, given)
        if not penalty.is_smooth:
            penalty = penalty._replace(l1=jnp.broadcast_to(l1, shape))
        strength = lax.stop_gradient(l1.sum() + l2.sum())
        step = task._replace(penalty=penalty, start=trail.guess(strength))
        fit, hessian = run_in_sequence(step, trail.hessian, transposed, fall_back)
        if share is not None:
            due = any_member((index == 0) & (given < 0))  # a fold is given its penalties
            top = lax.cond(due, _largest_l1, lambda *_: top, task, fit)
            l1 = jnp.where(given < 0, top * share, given)
        found = lax.stop_gradient(jnp.append(fit.intercept, fit.coef))
        parameters = jnp.stack([trail.parameters[1], found])
        trail = _Trail(parameters, jnp.append(trail.strengths[1], strength), hessian, top)
        return trail, Path(l1=l1, l2=l2, fits=fit)

    def unknown(*shape: int) -> Array:
        return jnp.full(shape, jnp.nan, dtype)

    parameters, size = unknown(2, shape[0] + 1), shape[0] + task.model.intercept
    if task.start is not None:
        parameters = parameters.at[1].set(lax.stop_gradient(jnp.append(*task.start)))
    hessian = unknown(size, size) if is_tall else None
    trail = varying_like(_Trail(parameters, unknown(2), hessian, jnp.zeros((), dtype)), task, grid)
    return lax.scan(forgetful(fit_next), trail, (jnp.arange(len(grid.l1)), grid))[1]


def fit_path(
    X: Any,
    y: Any,
    *,
    link: str,
    l1: Any = None,
    l2: Any = 0.0,
    length: int = 100,
    smallest: Any = 1e-3,
    **options: Any,
) -> Path:
    """Fit at each of a sequence of penalties. All the fits share X.

    Args:
        link: "logit", or "identity" or "log" for Poisson counts.
        l1, l2: each a scalar, a list of values, or an array with a row of per-column values for
            each fit. Go from strong to weak. If neither is a list, l1 runs geometrically from the
            least value that zeroes every coefficient.
        length, smallest: how many values that default has, and its last as a share of its first.
        options: any other options of `fit_logistic` or `fit_poisson`.

    >>> path = fit_path([[0, 1], [1, 1], [2, 0], [3, 2]], [0, 2, 3, 9], link="log", length=4)
    >>> (path.fits.coef != 0).sum(axis=1).tolist()
    [0, 1, 2, 2]
    """
    task, grid, columns = as_path(link, X, y, l1, l2, length, smallest, options)
    path = lean_first(follow, lambda path: solved(path.fits), task, grid, in_sequence=True)
    return Path(l1=path.l1, l2=path.l2, fits=finish(path.fits, columns))
