"""Preferences from partial orders. A size is baskets × goods."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jaxopt_models as jm
from benchmarks.matrix.feature import Feature, Peer, Size, at_any_size
from benchmarks.preference import NO_PAIRS, judged_pairs
from benchmarks.preference_lp import linear_program, solve_with_clarabel, violation_program

QUERIES = 8


def partial_order(rng: np.random.Generator, size: Size, slow: bool, noise: float = 0) -> tuple:
    """Two random pairs a basket. The slow problem's baskets lie on one budget line."""
    baskets = rng.lognormal(0, 0.5, size)
    baskets = (baskets / baskets.sum(1, keepdims=True) if slow else baskets).astype(np.float32)
    return baskets.astype(float), judged_pairs(rng, baskets, noise)


def _asked(question: Any, baskets: Any, strict: Any) -> Any:
    """The first baskets are the queries, and the last is the reference."""
    return question(jm.Preferences(baskets, strict), baskets[:QUERIES], baskets[-1])


def our_bounds(baskets: Any, strict: Any) -> tuple:
    bounds = _asked(jm.utility_bounds, baskets, strict)
    return bounds.lower, bounds.upper


def lp_bounds(baskets: np.ndarray, strict: np.ndarray) -> list[float]:
    """For the first query."""
    program, row = linear_program(baskets, strict, NO_PAIRS), np.eye(1, len(baskets))[0]
    return [solve_with_clarabel(row, *program), -solve_with_clarabel(-row, *program)]


def lp_utility(baskets: np.ndarray, strict: np.ndarray) -> float:
    """Any agreeing utility, which is less work than our least one."""
    return solve_with_clarabel(np.zeros(len(baskets)), *linear_program(baskets, strict, NO_PAIRS))


def lp_violation(baskets: np.ndarray, strict: np.ndarray) -> float:
    return solve_with_clarabel(*violation_program(baskets, strict, NO_PAIRS))


def our_order(baskets: Any, strict: Any) -> jax.Array:
    return jm.compare_all(jm.Preferences(baskets, strict), baskets[:QUERIES]).verdict


def _of_preferences(solve: Any, field: str) -> Any:
    return at_any_size(lambda *arrays: getattr(solve(jm.Preferences(*arrays)), field))


def _clarabel(solve: Any, share: float = 1) -> tuple[Peer]:
    """At the largest size, one program can take a minute."""
    return (Peer("Clarabel", "clarabel", at_any_size(solve), share=share, sizes=2),)


# The programs answer a part of the question. `python -m benchmarks` compares whole answers.
_feature = partial(
    Feature,
    inputs="a partial order",
    sizes=((10, 2), (30, 3), (300, 3)),
    members=(256, 32, 2),
    draw=partial_order,
    comparable=False,
)
_noisy = partial(_feature, inputs="noisy pairs", draw=partial(partial_order, noise=0.3))
FEATURES = [
    _feature(
        "verdicts",
        ours=at_any_size(lambda *arrays: _asked(jm.compare, *arrays).verdict),
        peers=_clarabel(lp_bounds, 1 / QUERIES),
        differentiable=False,
    ),
    _feature(
        "compare-all",
        ours=at_any_size(our_order),
        peers=_clarabel(lp_bounds, 2 / (QUERIES * (QUERIES - 1))),
        differentiable=False,
    ),
    _feature("bounds", ours=at_any_size(our_bounds), peers=_clarabel(lp_bounds, 1 / QUERIES)),
    _feature(
        "utility", ours=_of_preferences(jm.fit_utility, "values"), peers=_clarabel(lp_utility)
    ),
    _noisy(
        "nearest",
        ours=_of_preferences(jm.fit_nearest_utility, "violation"),
        peers=_clarabel(lp_violation),
        comparable=True,
    ),
    _noisy("conflict", ours=_of_preferences(jm.find_conflict, "strict"), differentiable=False),
]
