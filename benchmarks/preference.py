"""Verdicts, bounds and utilities, beside the book's linear programs."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt_models as jm
from benchmarks.preference_lp import (
    chain,
    linear_program,
    solve_with_clarabel,
    solve_with_highs,
    violation_program,
)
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


def judged_pairs(rng: np.random.Generator, baskets: np.ndarray, noise: float) -> np.ndarray:
    """Two random pairs a basket, each judged with some noise."""
    count = len(baskets)
    first = rng.integers(count, size=2 * count)
    pairs = np.column_stack([first, (first + rng.integers(1, count, 2 * count)) % count])
    scores = np.sqrt(baskets, dtype=float).sum(1)[pairs] + rng.normal(0, noise, pairs.shape)
    return np.where(np.diff(scores) > 0, pairs[:, ::-1], pairs)


def sparse(count: int, goods: int, _scale: float, noise: float = 0) -> Consumers:
    rng = np.random.default_rng(0)
    baskets = rng.random((count, goods), np.float32).astype(float)
    strict = judged_pairs(rng, baskets, noise)
    return Consumers(baskets[None], strict[None], np.full(goods, 0.5), 10)


def book(scale: float) -> Consumers:
    if DATA is None:
        return simulate(1, 40, 2, 40, scale)
    table = np.loadtxt(Path(DATA, "book_baskets.csv"), delimiter=",", skiprows=1)
    return _ranked(table[None, :, :2], 40)


def our_verdicts(baskets: np.ndarray, strict: np.ndarray, reference: np.ndarray) -> jax.Array:
    return jm.compare(jm.Preferences(baskets, strict), baskets, reference).verdict


def our_bounds(baskets: np.ndarray, strict: np.ndarray, reference: np.ndarray) -> jax.Array:
    bounds = jm.utility_bounds(jm.Preferences(baskets, strict), baskets, reference)
    return jnp.column_stack([bounds.lower, bounds.upper])


def our_values(baskets: np.ndarray, strict: np.ndarray, _reference: np.ndarray) -> jax.Array:
    return jm.fit_utility(jm.Preferences(baskets, strict)).values


def plain_call(answer: Callable, data: Consumers) -> Job:
    baskets = data.baskets[0]
    return Job(partial(answer, baskets, data.strict[0], data.reference), len(baskets))


def whole_call(data: Consumers) -> Job:
    return plain_call(our_verdicts, data)._replace(units=1)


def grid_call(data: Consumers) -> Job:
    grid = np.mgrid[0:1:200j, 0:1:200j].reshape(2, -1).T
    prefs = jm.Preferences(data.baskets[0], data.strict[0])
    return Job(lambda: jm.compare(prefs, grid, data.reference).verdict, 1)


def many_consumers(answer: Callable, batched: bool, data: Consumers) -> Job:
    """One `jit(vmap)`, or a loop of jitted calls whose data are on the device already."""
    baskets, strict, reference = jax.device_put(data[:3])
    if batched:
        solve = jax.jit(jax.vmap(answer, (0, 0, None)))
        return Job(partial(solve, baskets, strict, reference), len(baskets))
    solve, members = jax.jit(answer), list(zip(baskets[:200], strict, strict=False))
    return Job(lambda: [solve(*member, reference) for member in members], len(members))


def lp_bounds(solve: Callable, data: Consumers) -> Job:
    """Two programs a basket. Building their common constraints is not timed."""
    points = np.vstack([data.baskets[0], data.reference])
    program = linear_program(points, data.strict[0], NO_PAIRS)
    rows = np.eye(data.lp_queries, len(points))
    return Job(lambda: [(solve(row, *program), -solve(-row, *program)) for row in rows], len(rows))


def yardstick(_data: Consumers) -> Job:
    """All verdicts for 100 × 3, for sizes that the linear programs cannot reach."""
    job = lp_bounds(solve_with_clarabel, LARGER(1))
    return job._replace(units=job.units / 100)


def our_violation(data: Consumers) -> Job:
    prefs = jm.Preferences(data.baskets[0], data.strict[0])
    return Job(lambda: jm.fit_nearest_utility(prefs).violation[None], 1)


def lp_violation(solve: Callable, data: Consumers) -> Job:
    problem = violation_program(data.baskets[0], data.strict[0], NO_PAIRS)
    return Job(lambda: [solve(*problem)], 1)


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


def _beyond_reach(name: str, description: str, make_data: Callable, ours: Callable) -> Workload:
    contenders = [_contenders(ours)[0], Contender("Clarabel, 100 × 3", "clarabel", yardstick)]
    return Workload(name, description, "call", make_data, contenders, lambda *_: "other data")


def _batched(name: str, answer: Callable, consumers: int = 1000) -> Workload:
    contenders = [
        Contender(label, "jaxopt_models", partial(many_consumers, answer, batched))
        for label, batched in (("jaxopt_models", True), ("one at a time", False))
    ]
    description = f"40 × 2, jit(vmap) of {consumers:,} consumers"
    make_data = partial(simulate, consumers, 40, 2, 0)
    return Workload(name, description, "consumer", make_data, contenders, largest_difference)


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
    _beyond_reach(
        "verdicts-1000", "1,000 × 5, ranked", partial(simulate, 1, 1000, 5, 0), whole_call
    ),
    _beyond_reach(
        "verdicts-sparse", "1,000 × 5, 2,000 pairs", partial(sparse, 1000, 5), whole_call
    ),
    _beyond_reach("verdicts-grid", f"{BOOK}, 200 × 200 queries", book, grid_call),
    Workload(
        "verdicts-goods",
        "100 × 20, plain call",
        "basket",
        partial(simulate, 1, 100, 20, 3),
        VERDICTS[:2],
        same_verdicts,
    ),
    _batched("verdicts-vmap", our_verdicts),
    _batched("utility-vmap", our_values),
    _batched("bounds-vmap", our_bounds, 200),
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
    Workload(
        "nearest",
        "200 × 5, 400 noisy pairs, plain call",
        "fit",
        partial(sparse, 200, 5, noise=0.2),
        _contenders(our_violation, lp_violation),
        largest_difference,
    ),
]
