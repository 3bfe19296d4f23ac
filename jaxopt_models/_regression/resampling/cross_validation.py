"""Choosing a penalty by held-out likelihood."""

import dataclasses
import functools
import math
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import as_count, as_key, differentiable_if, nan_unless
from jaxopt_models._batching import map_in_pieces, select, varying_like
from jaxopt_models._regression.draws import deal
from jaxopt_models._regression.families import PoissonIdentity
from jaxopt_models._regression.launch import finish, lean_first, solved
from jaxopt_models._regression.printing import all_concrete, describe_path
from jaxopt_models._regression.reading.groups import as_groups
from jaxopt_models._regression.resampling.path import Grid, Path, as_path, follow
from jaxopt_models._regression.resampling.weights import drawn_units, repeats_rows, with_weights
from jaxopt_models._regression.result import Fit
from jaxopt_models._regression.solver.implicit import forgetful
from jaxopt_models._regression.task import Task, check_fit_count
from jaxopt_models._regression.units.problem import standardize
from jaxopt_models._regression.units.scaling import Scaling
from jaxopt_models._results import Result
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import Status, StatusArray, first_status, is_concrete, is_traced


@chex.dataclass(frozen=True, mappable_dataclass=False, repr=False)
class CrossValidation(Result):
    """Held-out scores along a path. A score is a log-likelihood for each unit of weight."""

    path: Path  # on all the rows
    fold_scores: Array  # (folds, values); NaN where a fold is empty or its fit failed
    score: Array
    standard_error: Array
    best: Array  # the index of the best score, or −1 if no score is finite
    fit: Fit  # on all the rows, at the best penalty
    status: StatusArray  # of that fit

    def _shown(self) -> dict[str, Any]:
        return {"best": self.best, "fit": self.fit}

    def __repr__(self) -> str:
        if not all_concrete(self) or self.ok.ndim:
            return super().__repr__()
        scores = {"score": self.score, "std. error": self.standard_error}
        table = describe_path(self.path, [int(self.best)] if self.ok else [], **scores)
        return table if self.ok else f"{table}\n\n{self.status}"


def _held_out(task: Task, fits: Fit, weights: Array) -> Array:
    """The log-likelihood of each fit along a path, on the rows with these weights."""
    family = task.model.family
    data, constant = task.data._replace(weights=weights).as_proportions()
    problem = standardize(data, task.penalty, Scaling.none(task.penalty.l2))

    def score(fit: Fit) -> Array:
        eta = problem.predictor(differentiable_if(fit.ok, fit.details.parameters))
        if isinstance(family, PoissonIdentity):
            eta = jnp.maximum(eta, 0)  # nothing keeps a new row's mean from being negative
        return nan_unless(
            fit.ok, (problem.weights * family.log_density(eta, problem.y)).sum() + constant
        )

    return map_in_pieces(forgetful(score), fits, 4 * weights.size * weights.dtype.itemsize)


@functools.partial(jax.jit, static_argnames=("folds", "fall_back"))
@on_any_mesh
def _cross_validate(
    task: Task, grid: Grid, groups: Array | None, key: Array, folds: int, fall_back: bool
) -> CrossValidation:
    weights, rows = task.data.row_weights(), len(task.data.y)
    unit, units = drawn_units(task, groups)
    order = jnp.where(
        jnp.arange(rows, dtype=jnp.int32) < units, jax.random.uniform(key, (rows,)), 2
    )
    fold = (jnp.argsort(jnp.argsort(order)) % folds)[unit]
    total = weights.sum()

    def fit_and_score(carry: tuple[Grid, Array], number: Array) -> tuple[Any, Any]:
        """The first turn holds nothing out, and sets the penalties for the others."""
        grid, undealt = carry
        held = jnp.where(fold == number, weights, 0)
        if groups is None and task.data.weights is not None:
            chance = jnp.where(number < 0, 0, 1 / (folds - number).astype(weights.dtype))
            copies = deal(jax.random.fold_in(key, number + 1), undealt, chance)
            held, undealt = jnp.where(repeats_rows(task), copies, held), undealt - copies
        # The likelihood is a sum, so the same strength on fewer rows takes a smaller penalty.
        share = 1 - held.sum() / total
        scaled = Grid(grid.l1 * share, grid.l2 * share, grid.shares)
        path = follow(with_weights(task, weights - held), scaled, fall_back)
        grid = select(number < 0, grid._replace(l1=path.l1), grid)
        return (grid, undealt), (path, _held_out(task, path.fits, held), held.sum())

    copies = lax.stop_gradient(jnp.where(repeats_rows(task), weights, 0))
    start = varying_like((grid, copies), task, key, groups)
    _, (paths, values, sizes) = lax.scan(
        fit_and_score, start, jnp.arange(-1, folds, dtype=fold.dtype)
    )
    path, values, sizes = jax.tree.map(lambda a: a[0], paths), values[1:], sizes[1:, None]
    fold_scores, score = values / jnp.where(sizes > 0, sizes, 1), values.sum(0) / total
    spread = (sizes / total * (fold_scores - score[None]) ** 2).sum(0)
    variance = spread / ((sizes > 0).sum(dtype=spread.dtype) - 1)
    usable = jnp.isfinite(score) & path.fits.ok
    best = jnp.where(usable.any(), jnp.argmax(jnp.where(usable, score, -jnp.inf)), -1)
    fit = path.fits[best]
    invalid = fit.status.code >= Status.INVALID_X
    status = StatusArray(
        first_status((~usable.any() & ~invalid, Status.NO_SCORE), default=fit.status.code)
    )
    coef, intercept, value = nan_unless(usable.any(), (fit.coef, fit.intercept, fit.log_likelihood))
    return CrossValidation(
        path=path,
        fold_scores=nan_unless(sizes > 0, fold_scores),
        score=score,
        standard_error=jnp.sqrt(variance),
        best=best,
        fit=dataclasses.replace(
            fit, coef=coef, intercept=intercept, log_likelihood=value, status=status
        ),
        status=status,
    )


def _most_folds(task: Task, groups: Any) -> float:
    rows, weights = len(task.data.y), task.data.weights
    if is_concrete(groups):
        return int(groups.max()) + 1
    if groups is not None or weights is None:
        return rows
    total = weights.sum()  # they may be numbers of repeated rows
    return math.inf if is_traced(total) else max(rows, float(total))


def cross_validate(
    X: Any,
    y: Any,
    key: Any,
    *,
    link: str,
    folds: int = 5,
    groups: Any = None,
    l1: Any = None,
    l2: Any = 0.0,
    length: int = 100,
    smallest: Any = 1e-3,
    **options: Any,
) -> CrossValidation:
    """Choose among the penalties of `fit_path` by their held-out log-likelihood.

    Args:
        key: a JAX random key, which deals the rows into folds.
        groups: (m,) labels. Rows with the same label are held out together. Without them,
            whole-number weights count as repeated rows, and each copy is dealt by itself.

    The other arguments are those of `fit_path`. With `l1=0` it scores the unpenalised model.

    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> y = np.random.default_rng(1).logistic(2 * X[:, 0]) > 0
    >>> result = cross_validate(X, y, jax.random.key(0), link="logit", l1=[100, 8, 0])
    >>> int(result.best), (result.fit.coef != 0).tolist()
    (1, [True, False, False, False])
    """
    task, grid, columns = as_path(link, X, y, l1, l2, length, smallest, options)
    groups, folds = as_groups("groups", groups, task.data, y), as_count("folds", folds)
    units = _most_folds(task, groups)
    if not 2 <= folds <= units:
        most = "" if units == math.inf else f" to {units:.0f}, the number of rows or groups"
        raise ValueError(f"folds must be from 2{most}, not {folds}.")
    request = f"folds={folds:,} with {len(grid.l1):,} penalties"
    check_fit_count(task, (folds + 1) * len(grid.l1), request, "Use fewer folds or penalties.")
    arguments = grid, groups, as_key(key), folds
    result = lean_first(
        _cross_validate,
        lambda r: ~np.isnan(r.score) & solved(r.path.fits),
        task,
        *arguments,
        in_sequence=True,
    )
    path = dataclasses.replace(result.path, fits=finish(result.path.fits, columns))
    return dataclasses.replace(result, path=path, fit=finish(result.fit, columns))
