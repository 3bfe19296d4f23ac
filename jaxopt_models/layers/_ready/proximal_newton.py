"""A fit under convex constraints and penalties: Newton's method, with a convex problem a step.

Posing the likelihood itself with exponential cones would take a cone or two for each row, give
about five digits, and call separated data solved. Everything here is NumPy in float64, with one
batch member along the first axis.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxopt_models._regression.families import Family, PoissonIdentity, PoissonLog
from jaxopt_models._status import Status
from jaxopt_models.layers._members import put, take
from jaxopt_models.layers._program.solution_map import Solved
from jaxopt_models.layers._ready.newton_step import NewtonStep, Quadratic

_MAX_STEPS = 100

# For the change in η. Derivatives are taken where the last step began, so that one must be tiny;
# but the step problem has its own error, so two small steps will do.
_TINY, _SMALL = 1e-8, 1e-5

# Steps that move η by ½ and gain this share of the data's weight, several times over, never end.
_FLAT, _FLAT_STEPS = 1e-11, 3

# Each attempt to make the means positive aims ten times lower.
_MAX_ATTEMPTS = 10


class Rows(NamedTuple):
    """Masked rows hold harmless values. X has the intercept's column, and l2 its 0."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    l2: Any
    extras: Any


class Optimum(NamedTuple):
    """The last step problem's solution, and the parts of it that depend on the data."""

    values: Any
    state: Any
    code: Any
    steps: Any
    eta: Any
    basis: Any
    moves: Any  # X @ basis, which float32 would lose to cancellation
    unit: Any  # of η


class _Member(NamedTuple):
    whitening: np.ndarray
    whitened: np.ndarray  # X @ whitening
    is_rounded: np.ndarray  # whether that leaves out more than float64's rounding
    unit: np.ndarray  # of η
    spread: np.ndarray  # a usual standard error of the coefficients, and the unit of e
    information: np.ndarray  # the total curvature at the start
    beta: np.ndarray
    around: np.ndarray  # where the likelihood is expanded: at β's own η, once β is feasible
    feasible: np.ndarray
    change: np.ndarray
    flat_steps: np.ndarray


def _slopes(family: Family, eta: Any, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The weighted first and second derivatives of the loss in η."""
    if isinstance(family, PoissonIdentity):
        eta = np.where(rows.y > 0, eta, 1)
    pair = family.slope_and_curvature(eta, rows.y)
    slope, curvature = (np.where(rows.weights > 0, rows.weights * part, 0) for part in pair)
    return slope, curvature


def _matvec(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _start(family: Family, rows: Rows, eps: float) -> _Member:
    members, _, size = rows.X.shape
    mean = np.average(rows.y, 1, rows.weights, keepdims=True)
    mean, unit = np.where(mean > 0, mean, 1), np.ones((members, 1))
    if isinstance(family, PoissonIdentity):
        around, unit = (rows.y + mean) / 2, mean
        curvature = rows.weights / around
    else:
        around = np.log((rows.y + mean) / 2) if isinstance(family, PoissonLog) else 0 * rows.y
        curvature = _slopes(family, around, rows)[1]
    ridge = np.sqrt(rows.l2)[:, None] * np.eye(size)
    root = np.concatenate([np.sqrt(curvature)[..., None] * rows.X, ridge], 1)
    lengths = np.linalg.norm(root, axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    _, singular, right = np.linalg.svd(np.linalg.qr(np.nan_to_num(root / lengths, posinf=0), "r"))
    seen = singular > max(2 * eps, 1e-13)  # else the columns are collinear but for rounding
    whitening = right.mT / lengths.mT / np.where(seen, singular, 1)[:, None]
    spread = np.median(1 / lengths[:, 0, min(size - 1, 1) :], 1, keepdims=True)
    # The coefficients of huge columns get units of their own, and an intercept would dwarf e.
    of_level = curvature.sum(1, keepdims=True) ** -0.5
    spread = np.where(spread < of_level / 4096, of_level, spread)
    return _Member(
        whitening,
        rows.X @ (whitening * seen[:, None]),
        np.count_nonzero(~seen & (singular > 1e-13), 1) > 0,
        unit,
        np.clip(spread, 1e-30, 1e30),
        curvature.sum(1) * unit[:, 0] ** 2,
        np.zeros((members, size)),
        around,
        np.zeros(members, bool),
        np.full(members, np.inf),
        np.zeros(members, int),
    )


def _expand(
    family: Family, rows: Rows, member: _Member, eta: np.ndarray
) -> tuple[Quadratic, np.ndarray]:
    """The step problem at β, and how its e moves η."""
    Z, whitening = member.whitened, member.whitening
    slope, curvature = _slopes(family, member.around, rows)
    # A row far on the wrong side has a slope and almost no curvature, which would allow any step.
    floored = np.maximum(curvature, 1e-10 * np.abs(slope) * (curvature > 0))
    hessian = Z.mT @ (floored[..., None] * Z) + whitening.mT @ (rows.l2[..., None] * whitening)
    finite = np.isfinite(hessian).all((1, 2))[:, None]
    spectrum, axes = np.linalg.eigh(np.where(finite[:, None], hessian, 0))
    curved = spectrum > 1e-14 * np.maximum(spectrum[:, -1:], 1e-6)
    axes = axes / (np.sqrt(np.where(curved, spectrum, 1)) * member.spread)[:, None]
    basis, moves = whitening @ axes, Z @ axes
    slope = slope + curvature * (eta - member.around)
    gradient = _matvec(moves.mT, slope) + _matvec(basis.mT, rows.l2 * member.beta)
    gradient, curved = np.where(finite, gradient, np.nan), curved / member.spread**2
    count = eta.shape[1] if isinstance(family, PoissonIdentity) else 0
    live = (rows.weights > 0)[:, :count]
    means = np.where(live, eta[:, :count] / member.unit, 1)
    mean_slopes = moves[:, :count] * (live / member.unit)[..., None]
    return Quadratic(member.beta, basis, gradient, curved, means, mean_slopes, rows.extras), moves


def _step_length(
    family: Family, rows: Rows, eta: np.ndarray, move: np.ndarray, decrement: np.ndarray
) -> np.ndarray:
    """Halve the step until the whole objective is sure to fall.

    The step problem's optimality gives a slope of −decrement at most, penalty included. The loss's
    own slope only rises along the step, so two samples of it bound the rest.
    """
    length, first = np.ones((len(eta), 1)), _slopes(family, eta, rows)[0]
    reach = np.abs(move) / (eta if isinstance(family, PoissonIdentity) else 1)
    reach = reach.max(1, initial=0, where=_slopes(family, 1 + 0 * eta, rows)[1] > 0)
    unsure = reach > 0.1
    for _ in range(60):
        if not unsure.any():
            break
        later = sum(_slopes(family, eta + share * length * move, rows)[0] for share in (0.5, 1))
        unsure &= ~(((later / 2 - first) * move).sum(1) <= 0.95 * decrement)
        length[unsure] /= 2
    return length


def _advance(
    family: Family, step: NewtonStep, rows: Rows, member: _Member
) -> tuple[_Member, Solved, Quadratic, np.ndarray]:
    eta = _matvec(rows.X, member.beta) + rows.offset
    quadratic, moves = _expand(family, rows, member, eta)
    solved = step.solve(quadratic)
    e, target, _ = step.read(solved.values)
    move = np.where(rows.weights > 0, _matvec(moves, e), 0)
    decrement = (quadratic.curvature * e**2).sum(1)

    # The first steps are whole, to satisfy the constraints. Until the means have a sensible size,
    # the next expansion is at the nearest ones that do.
    length = np.ones((len(e), 1))
    if (searching := member.feasible).any():
        parts = (part[searching] for part in (eta, move, decrement))
        length[searching] = _step_length(family, take(rows, searching), *parts)
    beta = member.beta + length * (target - member.beta)
    around, feasible = _matvec(rows.X, beta) + rows.offset, np.ones_like(searching)
    if isinstance(family, PoissonIdentity):
        too_low = (around < member.around / 10) & (rows.y > 0) & (rows.weights > 0)
        feasible = searching | ~too_low.any(1)
        around = np.where(too_low & ~feasible[:, None], member.around / 10, around)
    elif isinstance(family, PoissonLog):
        ceiling = member.around.max(1, initial=-np.inf, where=rows.weights > 0, keepdims=True) + 2
        feasible = searching | ~((around > ceiling) & (rows.weights > 0)).any(1)
        around = np.where(feasible[:, None], around, np.minimum(around, ceiling))

    unit = member.unit * (rows.y == 0) if isinstance(family, PoissonIdentity) else 1
    change = (np.abs(move) / (unit + np.abs(eta))).max(1, initial=0, where=move != 0)
    is_flat = (np.abs(move).max(1) > 0.5) & (decrement < _FLAT * member.information)
    member = member._replace(
        beta=beta,
        around=around,
        feasible=feasible,
        change=np.where(searching, change, np.inf),
        flat_steps=(member.flat_steps + 1)
        * is_flat
        * searching
        * (not isinstance(family, PoissonIdentity)),
    )
    return member, solved, quadratic, moves


def _is_determined(
    family: Family, step: NewtonStep, rows: Rows, member: _Member, quadratic: Quadratic, e: Any
) -> np.ndarray:
    """Whether the user's terms fix the directions without curvature.

    They must also withstand the pull of columns that were taken as collinear, but are not quite.
    """
    unique = step.is_unique(quadratic, e, member.spread)
    if not member.is_rounded.any():
        return unique
    moves = rows.X @ quadratic.basis
    pull = _matvec(moves.mT, _slopes(family, member.around, rows)[0]) * (quadratic.curvature == 0)
    pulled = step.solve(quadratic._replace(gradient=quadratic.gradient + pull))
    move = np.abs(_matvec(moves, step.read(pulled.values).e - e))
    still = move.max(1, initial=0, where=rows.weights > 0) < 1e-4 * member.unit[:, 0]
    return unique & (~member.is_rounded | (still & (pulled.code == Status.SOLVED)))


def minimize(family: Family, step: NewtonStep, rows: Rows, eps: float) -> Optimum:
    """`eps` is the precision that the data were held in."""
    members, _, size = rows.X.shape
    member, running = _start(family, rows, eps), np.arange(members)
    best = Optimum(
        np.zeros((members, step.map.value_size)),
        np.zeros((members, step.map.state_size)),
        np.full(members, Status.SOLVER_FAILED),
        np.zeros(members),
        np.zeros_like(rows.y),
        np.zeros((members, size, size)),
        np.zeros_like(rows.X),
        member.unit.copy(),
    )
    for steps in range(1, _MAX_STEPS + 1):
        before = member.change
        member, solved, quadratic, moves = _advance(family, step, rows, member)
        converged = (member.change < _TINY) | (np.maximum(before, member.change) < _SMALL)
        separated = member.flat_steps >= _FLAT_STEPS
        hopeless = ~member.feasible & (
            steps >= _MAX_ATTEMPTS and isinstance(family, PoissonIdentity)
        )
        # Every step has the same constraints.
        solved.code[(solved.code == Status.INFEASIBLE) & (steps > 1)] = Status.SOLVER_FAILED
        code = np.select(
            [solved.code != Status.SOLVED, separated, hopeless],
            [solved.code, Status.SEPARATED, Status.INFEASIBLE],
            Status.SOLVED,
        )
        doubtful = converged & (code == Status.SOLVED) & ~quadratic.curvature.all(1)
        if doubtful.any():
            e = step.read(solved.values[doubtful]).e
            own = take(rows, doubtful), take(member, doubtful), take(quadratic, doubtful)
            unique = _is_determined(family, step, *own, e)
            code[doubtful] = np.where(unique, Status.SOLVED, Status.RANK_DEFICIENT)
        done = converged | (code != Status.SOLVED)
        if done.any():
            counts = np.full(len(code), steps)
            parts = *solved[:2], code, counts, member.around, quadratic.basis, moves, member.unit
            put(best, running[done], take(Optimum(*parts), done))
            running, rows, member = running[~done], take(rows, ~done), take(member, ~done)
        if not running.size:
            break
    best.steps[running] = _MAX_STEPS
    return best
