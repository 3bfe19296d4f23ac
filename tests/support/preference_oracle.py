"""The book's linear programs in HiGHS, and generated preference data to put to them."""

import numpy as np
from scipy import optimize, sparse


def _least(baskets, strict, weak, objective, max_slope):
    """min objective · u with the last basket's utility at 0; NaN if there is no such utility."""
    count, goods = baskets.shape
    i, j = np.nonzero(~np.eye(count, dtype=bool))
    unit = sparse.eye_array(count, format="csr")
    rows = np.arange(len(i)).repeat(goods)
    columns = (i[:, None] * goods + np.arange(goods)).ravel()
    planes = sparse.coo_array(
        ((baskets[i] - baskets[j]).ravel(), (rows, columns)), shape=(len(i), count * goods)
    )
    better, worse = np.concatenate([strict, weak]).astype(int).T
    matrix = sparse.block_array([[unit[j] - unit[i], planes], [unit[worse] - unit[better], None]])
    limits = np.concatenate([np.zeros(len(i)), -np.ones(len(strict)), np.zeros(len(weak))])
    bounds = [(None, None)] * (count - 1) + [(0, 0)] + [(0, max_slope)] * (count * goods)
    result = optimize.linprog(
        np.pad(objective, (0, count * goods)), matrix, limits, bounds=bounds,
        options={"presolve": False},
    )  # fmt: skip
    return {0: result.fun, 2: np.nan, 3: -np.inf}[result.status]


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


def chain(scores):
    """Strict pairs that rank the baskets by their scores."""
    order = np.argsort(-scores)
    return np.column_stack([order[:-1], order[1:]])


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
    is_strict = ~tied & (rng.uniform(size=len(pairs)) < (1 if kind == "ranking" else 0.7))
    is_strict[np.flatnonzero(~tied)[0]] = True
    strict = np.resize(pairs[is_strict], (count, 2))
    weak = np.resize(np.vstack([pairs, pairs[tied, ::-1]]), (2 * count, 2))
    return baskets, strict, weak, points[count:-1], points[-1]
