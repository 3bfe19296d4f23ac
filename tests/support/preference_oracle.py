"""The book's linear programs in HiGHS, and generated preference data to put to them."""

import numpy as np

from benchmarks.preference_lp import chain, linear_program, solve_with_highs, violation_program


def _least(baskets, strict, weak, objective, max_slope):
    return solve_with_highs(objective, *linear_program(baskets, strict, weak, max_slope))


def is_consistent(baskets, strict, weak, max_slope=None):
    baskets = np.asarray(baskets, float)
    return _least(baskets, strict, weak, np.zeros(len(baskets)), max_slope) == 0


def bounds(baskets, strict, weak, queries, reference, max_slope=None):
    """The least and greatest u(query) − u(reference), for consistent data."""
    objective = np.eye(len(baskets) + 2)[-2]
    lower, upper = [], []
    for query in queries:
        points = np.vstack([baskets, query, reference]).astype(float)
        lower.append(_least(points, strict, weak, objective, max_slope))
        upper.append(-_least(points, strict, weak, -objective, max_slope))
    return np.array(lower), np.array(upper)


def verdicts(lower, upper):
    return (lower >= -1e-7) * 1 + (upper <= 1e-7) * 2


def is_strict(lower, upper):
    return (lower > 1e-7) | (upper < -1e-7)


def least_violation(baskets, strict, weak):
    return solve_with_highs(*violation_program(np.asarray(baskets, float), strict, weak))


def least_total(baskets, strict):
    """The least sum of utilities above the worst basket, for a full ranking."""
    worst = np.setdiff1d(strict[:, 1], strict[:, 0])
    order = np.append(np.setdiff1d(np.arange(len(baskets)), worst), worst)
    pairs = np.argsort(order)[strict]
    return _least(baskets[order], pairs, pairs[:0], np.ones(len(baskets)), None)


def assert_agrees(utility, prefs, strict_violations=0, weak_violations=0):
    values, slack = np.asarray(utility.values, float), 1e-5 * (1 + abs(utility.values).max())
    assert (1 + np.diff(values[prefs.strict])[:, 0] <= strict_violations + slack).all()
    assert (np.diff(values[prefs.weak])[:, 0] <= weak_violations + slack).all()
    assert (utility.subgradients >= 0).all()
    np.testing.assert_allclose(utility(prefs.baskets), values, atol=float(slack))


KINDS = ("ranking", "partial", "grid", "duplicates", "skewed", "noisy", "tenths")


def draw(kind, seed, count=12, goods=2, queries=6):
    """baskets, strict, weak, queries, reference. Shapes depend on the sizes alone.

    Tenths are collinear only to rounding. All other quantities are exact in float32.
    """
    rng = np.random.default_rng([KINDS.index(kind), seed])
    shape = count + queries + 1, goods
    points = rng.uniform(size=shape)
    if kind == "grid":
        points = rng.integers(0, 5, shape) / 4
    elif kind == "tenths":
        points = rng.integers(0, 11, shape) / 10
    elif kind == "duplicates":
        points = points[rng.integers(0, count * 2 // 3, len(points))]
    elif kind == "skewed":
        points = rng.lognormal(0, 1.5, shape) * 10.0 ** rng.integers(-1, 2, goods)
    if kind != "tenths":
        points = points.astype(np.float32).astype(float)
    baskets = points[:count]
    points[count : count + queries // 3] = baskets[: queries // 3]

    tastes = rng.integers(1, 4, goods)
    scores = (baskets if kind in ("grid", "tenths") and seed % 2 else np.sqrt(baskets)) @ tastes
    if kind == "noisy":
        scores += rng.normal(0, 0.04 * goods, count)
    pairs = rng.integers(0, count, (count - 1, 2)) if kind == "partial" else chain(scores)
    pairs = np.where(np.diff(scores[pairs]) > 0, pairs[:, ::-1], pairs)
    tied = np.isclose(*scores[pairs].T, rtol=1e-12)
    firm = ~tied & (rng.uniform(size=len(pairs)) < (1 if kind == "ranking" else 0.7))
    firm[np.flatnonzero(~tied)[0]] = True
    strict = np.resize(pairs[firm], (count, 2))
    weak = np.resize(np.vstack([pairs, pairs[tied, ::-1]]), (2 * count, 2))
    return baskets, strict, weak, points[count:-1], points[-1]


def spoil(baskets, strict, weak, seed, share=0.15):
    """Reverse some of the pairs, and send a few others to a random basket."""
    rng = np.random.default_rng(seed)

    def spoiled(pairs, share):
        pairs = np.where(rng.random((len(pairs), 1)) < share, pairs[:, ::-1], pairs)
        return np.where(rng.random(pairs.shape) < share / 6, rng.permutation(pairs), pairs)

    return baskets, spoiled(strict, share), spoiled(weak, share / 3)
