"""Newton's method after the cone solver, for curved cones: it gives the digits, and the check.

The solver's x is only as good as the root of its gap, and its last digits are slow to come. Its
residuals are relative to x, so it also accepts points on the way to infinity, as for a logistic
loss on separated data. Here each step is followed by a projection that makes s and z exactly
complementary. That converges quadratically to an optimum, and keeps going if there is none.
"""

from typing import NamedTuple

import numpy as np

from jaxopt_models._status import Status
from jaxopt_models.layers._cones import derivatives
from jaxopt_models.layers._derivative.sensitivity import Sensitivity
from jaxopt_models.layers._members import put, take
from jaxopt_models.layers._program.cone_program import ConeData, ConeProgram
from jaxopt_models.layers._solving.cone_solver import ConeSolution, Units, find_units
from jaxopt_models.layers._solving.residuals import find_errors

_MAX_STEPS = 30

# Steps that do not halve the least error, where another attempt or an answer is at hand.
_PATIENCE = 4

# For the residuals. Near a cone's apex an error in x shows only as its square, so a rough start
# must reach rounding. A fine one has the solver's word as well.
_FROM_ROUGH, _FROM_FINE = 1e-12, 1e-9

# The last step's share of the values, or else of the multipliers.
_STILL_VALUES, _STILL_FORCES = 1e-5, 1e-3

# After this many outward steps, each about as long as the last, there is no optimum within reach.
_MAX_STRIDES = 11

# A cone's s and z are given units in which they differ by no more than this, to keep their digits.
_MAX_IMBALANCE = 1e3


class _Progress(NamedTuple):
    length: np.ndarray  # of the last step
    least_error: np.ndarray
    idle_steps: np.ndarray
    strides: np.ndarray
    bent_nothing: np.ndarray
    at_rest: np.ndarray
    endless: np.ndarray


def _shortened(program: ConeProgram, at: ConeSolution, target: ConeSolution) -> ConeSolution:
    """A step that would take a large logarithm's argument below 0 stops short of that."""
    for rows, kind, _ in program.cones.groups:
        if kind is derivatives.exponential:
            s1, s2, later = at.s[:, rows[:, 1]], at.s[:, rows[:, 2]], target.s[:, rows[:, 2]]
            crosses = (at.s[:, rows[:, 0]] > s1) & (s2 > s1) & (later < 0)
            length = (0.7 * s2 / (s2 - later)).min(1, initial=1, where=crosses, keepdims=True)
            parts = zip(at, target, strict=True)
            return ConeSolution(*(new + (1 - length) * (old - new) for old, new in parts))
    return target


def _projected(
    program: ConeProgram, at: ConeSolution, moved: ConeSolution, ratio: np.ndarray
) -> ConeSolution:
    """`moved`, made complementary. `ratio` is the usual unit of s over that of z."""
    s, z, ratio = np.empty_like(at.s), np.empty_like(at.z), ratio[..., None]
    for rows, _, project in program.cones.groups:
        slack, force = at.s[:, rows], at.z[:, rows]
        lengths = np.sqrt(derivatives.dot(slack, slack)), np.sqrt(derivatives.dot(force, force))
        on_boundary = np.abs(derivatives.dot(slack, force)) < 1e-2 * np.multiply(*lengths)
        own = np.where(on_boundary, np.divide(*lengths), ratio)
        own = np.clip(ratio, own / _MAX_IMBALANCE, own * _MAX_IMBALANCE)
        s[:, rows], scaled = project(moved.s[:, rows], moved.z[:, rows] * own)
        z[:, rows] = scaled / own
    return ConeSolution(moved.x, z, s)


def _bends_nothing(program: ConeProgram, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Among several solutions x may drift, but z stays. Along an asymptote z decays."""
    still = np.ones(len(before), bool)
    for rows, kind, _ in program.cones.groups:
        if program.cones.is_linear[rows[0, 0]]:
            continue
        # An exponential cone's outer entries keep their digits, however small they are.
        rows, rounding = (rows[:, ::2], 0) if kind is derivatives.exponential else (rows, 1e-12)
        size, change = np.abs(before[:, rows]), np.abs(after[:, rows] - before[:, rows])
        still &= (change <= _STILL_FORCES * size + rounding * size.max(2)[..., None]).all((1, 2))
    return still


def _judge(
    program: ConeProgram,
    last: _Progress,
    at: ConeSolution,
    moved: ConeSolution,
    error: np.ndarray,
    unit: np.ndarray,
) -> _Progress:
    before, after, change = (
        np.abs(program.primal_recovery @ x.T).T for x in (at.x, moved.x, moved.x - at.x)
    )
    size = before + 1e-2 * before.max(1, keepdims=True) + 1e-3 * unit
    share, length = (change / size).max(1), change.max(1)
    bent_nothing = _bends_nothing(program, at.z, moved.z)
    at_rest = (share <= _STILL_VALUES) | (bent_nothing & last.bent_nothing & (error <= 1e-11))
    # Where the constraints leave no room, it is the multipliers that have no limit.
    at_rest &= np.abs(moved.z).max(1) <= 1.1 * np.abs(at.z).max(1) + 1e-12
    outward = (after - before > 1e-3 * size).any(1) & ~bent_nothing & (error < 0.7)
    strides = last.strides + (outward & (length > 0.9 * last.length))
    # Rounding brings strides to a gradual halt, where an optimum ends them abruptly.
    fading = (share > _STILL_VALUES) & (share < 3e-3) & (length > 0.2 * last.length)
    endless = (strides >= _MAX_STRIDES) | ((strides >= 4) & fading)
    gains = error < last.least_error / 2
    least_error, idle_steps = (
        np.where(gains, error, last.least_error),
        (last.idle_steps + 1) * ~gains,
    )
    return _Progress(length, least_error, idle_steps, strides, bent_nothing, at_rest, endless)


def polish(
    sensitivity: Sensitivity, data: ConeData, at: ConeSolution, used: Units, rough: bool
) -> tuple[ConeSolution, np.ndarray]:
    """The better solution and its status. `used` are the units that `at` was found in.

    A `rough` start is projected at once, which saves a step. Otherwise the first step is taken
    from inside the cones, which is surer.
    """
    program, best, count = sensitivity.program, at, len(at.x)
    members, code = np.arange(count), np.full(count, Status.SOLVER_FAILED)
    progress = _Progress(*(np.full(count, start) for start in (0.0, np.inf, 0, 0, *[False] * 3)))
    ratio, units = used.x / used.z, find_units(program, data, 1)
    at = _projected(program, at, at, ratio) if rough else at
    errors = find_errors(program, data, at, units)
    trusted = (errors.worst <= 1e-6) & (not rough)
    for step in range(_MAX_STEPS):
        # Multipliers that are not unique would wander.
        damping = np.minimum(errors.worst / 10, 1e-6)[:, None]
        dx, relief = sensitivity.at(data, at, damping)(errors.dual, errors.primal + at.s)
        s = data.b - program.A.times(data.A, at.x + dx)
        target = _shortened(program, at, ConeSolution(at.x + dx, at.z - relief, s))
        moved = _projected(program, at, target, ratio)
        errors = find_errors(program, data, moved, units)
        last, progress = progress, _judge(program, progress, at, moved, errors.worst, units.x)

        exact = errors.worst <= (_FROM_ROUGH if rough else _FROM_FINE)
        solved = progress.at_rest & exact & (rough or step > 0)
        put(best, members[solved], take(moved, solved))
        if step == 1:
            # A degenerate cone may never settle. The solver's point stands if neither step left it.
            code[members[trusted[members] & last.at_rest & progress.at_rest]] = Status.SOLVED
        stands = code[members] == Status.SOLVED
        is_stuck = (progress.idle_steps >= _PATIENCE) & (rough | stands)
        lost = ~(errors.worst < 1e8) | is_stuck | (step == _MAX_STEPS - 1)
        endless = progress.endless | (lost & (progress.strides >= 2) & (not rough))
        code[members[endless & ~stands]], code[members[solved]] = Status.UNBOUNDED, Status.SOLVED
        if not (going := ~(solved | endless | lost)).any():
            break
        members, ratio, progress = members[going], ratio[going], take(progress, going)
        data, units = take(data, going), take(units, going)
        at, errors = take(moved, going), take(errors, going)
    return best, code
