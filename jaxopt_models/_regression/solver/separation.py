"""Finding the coefficients that the data leave open, through collinearity or separation.

Under separation, Newton's steps settle on a direction along which no row loses, and the rows that
gain fade from the likelihood. Once they have faded to rounding error, the coefficients that the
other rows determine are at their limits. A test of the rank of those rows finds the rest.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import vecmat
from jaxopt_models._regression.families import CanonicalFamily
from jaxopt_models._regression.solver.hessian import is_redundant
from jaxopt_models._regression.solver.line_search import Rows
from jaxopt_models._regression.units.problem import Problem
from jaxopt_models._regression.units.scaling import Scaling


class RankTest(NamedTuple):
    """Is Z diag(rows) Zᵀ + diag(ridge) singular?"""

    active: Array
    due: Array  # whether no step may be taken before it
    done: Array  # whether the test of all the rows has been passed
    is_last: Array  # whether it checks a fit that seems solved
    rows: Array
    ridge: Array
    signs: Array  # of the direction in which the user's parameters would diverge


def _stiff(problem: Problem) -> float:
    """A ridge that takes a coefficient out of a test."""
    return float(len(problem.y))


def first_test(problem: Problem, firth: bool) -> RankTest:
    """The test of all the rows. Unless it is due, it waits for an ill-conditioned Hessian."""
    penalty, scaling = problem.penalty, problem.design.scaling
    ridge = penalty.l2
    if not penalty.is_smooth:
        ridge = jnp.where(penalty.allows_collinear(), _stiff(problem), ridge)
    if firth:
        ridge = jnp.zeros_like(ridge)  # the information itself must be definite
    return RankTest(
        active=jnp.array(False),
        due=scaling.coarse().any() | (firth & (penalty.l2 > 0).any()),
        done=jnp.array(False),
        is_last=jnp.array(False),
        rows=problem.design.live,
        ridge=ridge,
        signs=jnp.zeros(len(scaling.scale) + 1, ridge.dtype),
    )


def _in_user_units(scaling: Scaling, beta: Array, threshold: float) -> Array:
    """A direction in the user's parameters, with 0 for an intercept that is only cancellation."""
    parameters = scaling.restore(beta)
    cancelled = jnp.abs(parameters[0]) <= threshold * jnp.abs(scaling.center * parameters[1:]).sum()
    return jnp.where(cancelled & (jnp.arange(len(parameters)) == 0), 0, parameters)


def undetermined(scaling: Scaling, inverse_root: Array, norms: Array, rounding: Array) -> Array:
    """The user's parameters that have a part in the null space that a test found."""

    def support(row: Array) -> Array:
        # A null vector's own entries are up to 1 / eps in these units, and its noise about 1.
        size = jnp.abs(row) * norms
        real = (size**2 > jnp.maximum(size.max(), 1000)) | (jnp.abs(row) * rounding > 0.05)
        threshold = float(jnp.finfo(row.dtype).eps) ** 0.5
        return _in_user_units(scaling, jnp.where(real, row, 0), threshold) != 0

    return jnp.any(
        jax.vmap(support)(inverse_root), 0, where=is_redundant(inverse_root, rounding)[:, None]
    )


def outside_null_space(problem: Problem, inverse_root: Array) -> Array:
    """The rows that no diverging coefficient moves. Along the null space, R is huge."""
    size = len(inverse_root)
    mixture = vecmat(jnp.sqrt(jnp.arange(2, size + 2, dtype=inverse_root.dtype)), inverse_root)
    return problem.design.live & (jnp.abs(problem.design.predictor(mixture)) < 100 * size)


def examine(
    family: CanonicalFamily, problem: Problem, beta: Array, rows: Rows, floored: Array
) -> tuple[Array, Rows, RankTest]:
    """The iterate to go on from, and a test that is active if the data look separated.

    `floored` says that the steps ended only because some rows' curvature was lost to rounding.
    """
    penalty, live, escape = problem.penalty, problem.design.live, family.escape(problem.y)
    penalized = penalty.is_penalized()

    def wall(direction: Array) -> Array:
        if penalty.is_smooth:
            return jnp.full_like(beta, jnp.inf)
        return jnp.where(direction > 0, penalty.upper, penalty.lower)

    complete = jnp.all(escape * (rows.eta - problem.offset) > 0, where=live)
    complete &= ((beta == 0) | (jnp.isinf(wall(beta)) & ~penalized)).all()

    direction = rows.direction
    d_eta = problem.design.predictor(direction)
    reach = jnp.abs(d_eta).max()
    loss = jnp.where(escape == 0, jnp.abs(d_eta), -escape * d_eta).max()
    moves, gaining = jnp.abs(direction) > 0.01 * reach, escape * d_eta > 0.25
    slope, curvature = family.slope_and_curvature(rows.eta, problem.y)
    pull = jnp.abs(slope) * problem.weights
    noise = jnp.sqrt((pull**2 + (problem.weights * curvature) ** 2).sum())
    # An outlier shrinks the rest of its column, and with it the rounding error of the gradient.
    leverage = jnp.clip(jnp.abs(direction).sum(), 1, 1000)
    level = float(jnp.finfo(beta.dtype).eps) ** 0.85 * leverage
    level *= jnp.maximum(noise, jnp.minimum(problem.mean_count(), 1))
    flat = pull.sum(where=gaining) <= level
    receding = (reach >= 0.5) & (loss <= 0.01 * reach) & ~(moves & penalized).any()
    room = jnp.where(moves, jnp.abs((wall(direction) - beta) / direction), jnp.inf)

    # Rows that are further gone than those on the move need not move themselves.
    faded = (escape != 0) & (jnp.maximum(pull, jnp.abs(slope)) <= 2 * level)
    boxed = jnp.isfinite(wall(beta)) & jnp.isfinite(wall(-beta)) & (beta != 0)
    heading = jnp.where(complete | floored, beta, direction)
    unbounded = jnp.isinf(wall(heading))
    heading = jnp.where(unbounded & (jnp.abs(heading) > 1e-3 * jnp.abs(heading).max()), heading, 0)
    test = RankTest(
        active=complete | floored | (receding & flat & jnp.isinf(room.min())),
        due=jnp.array(False),
        done=jnp.array(True),
        is_last=floored,
        rows=live & ~(complete | gaining | faded),
        ridge=jnp.where(penalized | penalty.at_bound(beta) | boxed, _stiff(problem), 0 * beta),
        signs=_in_user_units(problem.design.scaling, heading, 1e-3),
    )

    # Newton only creeps along such a direction. Go most of the way, or to a bound that is in it.
    jump = jnp.minimum(jnp.log(pull.sum(where=gaining) / level) - 3, 0.05 / jnp.maximum(loss, 0))
    jump = jnp.where(receding & flat, room.min(), jnp.minimum(jump, room.min()))
    jump = jnp.where(receding & ~test.active & (jump > 0) & (jump < jnp.inf), jump, 0)
    if penalty.is_smooth:
        return beta + jump * direction, rows._replace(eta=rows.eta + jump * d_eta), test
    far = jnp.where(room <= jump, wall(direction), beta + jump * jnp.where(moves, direction, 0))
    far = penalty.clip(far)
    return far, rows._replace(eta=rows.eta + problem.design.predictor(far - beta)), test
