"""Verdicts, bounds and utilities, beside the book's linear programs."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxopt_models as jm
from benchmarks.preference_lp import chain, linear_program, solve_with_clarabel, solve_with_highs
from benchmarks.workload import Contender, Job, Workload, batch_size, largest_difference

DATA = os.environ.get("JAXOPT_MODELS_DATA")
NO_PAIRS = np.zeros((0, 2), int)


class Consumers(NamedTuple):
    baskets: np.ndarray  # (consumers, m, n)
    strict: np.ndarray
    reference: np.ndarray
    lp_queries: int  # the linear programs are timed on this many baskets of the first consumer


def _ranked(baskets: np.ndarray, lp_queries: int) -> Consumers:
    goods = baskets.shape[-1]
    strict = np.stack([chain(np.sqrt(own) @ np.linspace(1.1, 0.8, goods)) for own in baskets])
    return Consumers(baskets, strict, np.full(goods, 0.5), lp_queries)


def simulate(consumers: int, count: int, goods: int, lp_queries: int, scale: float) -> Consumers:
    shape = batch_size(consumers, scale) if consumers > 1 else 1, count, goods
    return _ranked(np.random.default_rng(0).random(shape, np.float32).astype(float), lp_queries)


def book(scale: float) -> Consumers:
    if DATA is None:
        return simulate(1, 40, 2, 40, scale)
    table = np.loadtxt(Path(DATA, "book_baskets.csv"), delimiter=",", skiprows=1)
    return _ranked(table[None, :, :2], 40)


def our_verdicts(baskets: np.ndarray, strict: np.ndarray, reference: np.ndarray) -> jax.Array:
    return jm.compare(jm.Preferences(baskets, strict), baskets, reference).verdict


def our_bounds(baskets: np.ndarray, strict: np.ndarray, reference: np.ndarray) -> np.ndarray:
    bounds = jm.utility_bounds(jm.Preferences(baskets, strict), baskets, reference)
    return np.column_stack([bounds.lower, bounds.upper])


def plain_call(answer: Callable, data: Consumers) -> Job:
    baskets = data.baskets[0]
    return Job(partial(answer, baskets, data.strict[0], data.reference), len(baskets))


def vmapped_verdicts(data: Consumers) -> Job:
    solve = jax.jit(lambda *args: jax.vmap(our_verdicts, (0, 0, None))(*args).ravel())
    return Job(partial(solve, *jax.device_put(data[:3])), data.baskets[..., 0].size)


def lp_bounds(solve: Callable, data: Consumers) -> Job:
    """Two programs a basket. Building their common constraints is not timed."""
    points = np.vstack([data.baskets[0], data.reference])
    program = linear_program(points, data.strict[0], NO_PAIRS)
    rows = np.eye(data.lp_queries, len(points))
    return Job(lambda: [(solve(row, *program), -solve(-row, *program)) for row in rows], len(rows))


def our_utility(data: Consumers) -> Job:
    def run() -> np.ndarray:
        values = np.asarray(jm.fit_utility(jm.Preferences(data.baskets[0], data.strict[0])).values)
        return (values - values.min()).sum(keepdims=True)

    return Job(run, 1)


def lp_utility(solve: Callable, data: Consumers) -> Job:
    """The least total utility above the worst basket, which is the utility that we fit."""
    baskets, strict = data.baskets[0], data.strict[0]
    order = np.append(strict[:, 0], strict[-1, 1])
    program = linear_program(baskets[order], np.argsort(order)[strict], NO_PAIRS)
    return Job(lambda: [solve(np.ones(len(baskets)), *program)], 1)


def same_verdicts(ours: np.ndarray, bounds: np.ndarray) -> str:
    theirs = (bounds[:, 0] >= -1e-6) + 2 * (bounds[:, 1] <= 1e-6)
    return f"{(ours[: len(theirs)] == theirs).sum()} of {len(theirs)} the same"


def _contenders(ours: Callable, lp: Callable = lp_bounds) -> list[Contender]:
    return [
        Contender("jaxopt_models", "jaxopt_models", ours),
        Contender("Clarabel", "clarabel", partial(lp, solve_with_clarabel)),
        Contender("HiGHS", "scipy", partial(lp, solve_with_highs)),
    ]


BOOK = "the book's 40 × 2" if DATA else "40 × 2 drawn like the book's"
# HiGHS sits out at this size: it is 20 times slower than Clarabel, and fails on some programs.
LARGER = partial(simulate, 1, 100, 3, 10)
VERDICTS = _contenders(partial(plain_call, our_verdicts))
BOUNDS = _contenders(partial(plain_call, our_bounds))
WORKLOADS = [
    Workload("verdicts", f"{BOOK}, plain call", "basket", book, VERDICTS, same_verdicts),
    Workload(
        "verdicts-large", "100 × 3, plain call", "basket", LARGER, VERDICTS[:2], same_verdicts
    ),
    Workload(
        "verdicts-vmap",
        "40 × 2, jit(vmap) of 256 consumers",
        "basket",
        partial(simulate, 256, 40, 2, 40),
        _contenders(vmapped_verdicts),
        same_verdicts,
    ),
    Workload("bounds", f"{BOOK}, plain call", "basket", book, BOUNDS, largest_difference),
    Workload(
        "bounds-large", "100 × 3, plain call", "basket", LARGER, BOUNDS[:2], largest_difference
    ),
    Workload(
        "utility",
        "200 × 5, plain call",
        "fit",
        partial(simulate, 1, 200, 5, 0),
        _contenders(our_utility, lp_utility),
        largest_difference,
    ),
]
