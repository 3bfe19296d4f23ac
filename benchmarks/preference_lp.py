"""The book's linear program over utilities and subgradients: the baseline and the test oracle.

Each solver returns the least value of objective · u: −inf if it is unbounded, NaN if it finds none.
"""

import numpy as np
from scipy import optimize, sparse

Program = tuple[sparse.csc_array, np.ndarray]


def chain(scores: np.ndarray) -> np.ndarray:
    """Strict pairs that rank the baskets by their scores."""
    order = np.argsort(-scores)
    return np.column_stack([order[:-1], order[1:]])


def linear_program(
    baskets: np.ndarray, strict: np.ndarray, weak: np.ndarray, max_slope: float | None = None
) -> Program:
    """matrix @ (u, g) ≤ limits. The last basket's utility is 0, and is left out of u."""
    count, goods = baskets.shape
    i, j = np.nonzero(~np.eye(count, dtype=bool))
    unit = sparse.eye_array(count, count - 1, format="csr")
    rows = np.arange(len(i)).repeat(goods)
    columns = (i[:, None] * goods + np.arange(goods)).ravel()
    planes = sparse.coo_array(
        ((baskets[i] - baskets[j]).ravel(), (rows, columns)), shape=(len(i), count * goods)
    )
    better, worse = np.concatenate([strict, weak]).astype(int).T
    slopes = sparse.eye_array(count * goods)
    blocks = [[unit[j] - unit[i], planes], [unit[worse] - unit[better], None], [None, -slopes]]
    limits = [np.zeros(len(i)), -np.ones(len(strict)), np.zeros(len(weak) + count * goods)]
    if max_slope is not None:
        blocks.append([None, slopes])
        limits.append(np.full(count * goods, max_slope))
    return sparse.block_array(blocks, format="csc"), np.concatenate(limits)


def violation_program(
    baskets: np.ndarray, strict: np.ndarray, weak: np.ndarray
) -> tuple[np.ndarray, sparse.csc_array, np.ndarray]:
    """The objective and program of least total violation. Each pair's slack comes before u."""
    matrix, limits = linear_program(baskets, strict, weak)
    pairs, first = len(strict) + len(weak), len(baskets) * (len(baskets) - 1)
    slack, signs = -sparse.eye_array(len(limits), pairs, k=-first), -sparse.eye_array(pairs)
    matrix = sparse.block_array([[slack, matrix], [signs, None]], format="csc")
    return np.append(np.ones(pairs), 0), matrix, np.pad(limits, (0, pairs))


def _cost(objective: np.ndarray, matrix: sparse.csc_array) -> np.ndarray:
    return np.pad(objective[:-1], (0, matrix.shape[1] - len(objective) + 1))


def solve_with_highs(objective: np.ndarray, matrix: sparse.csc_array, limits: np.ndarray) -> float:
    result = optimize.linprog(_cost(objective, matrix), matrix, limits, bounds=(None, None))
    return {0: result.fun, 3: -np.inf}.get(result.status, np.nan)


def solve_with_clarabel(
    objective: np.ndarray, matrix: sparse.csc_array, limits: np.ndarray
) -> float:
    import clarabel

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    quadratic = sparse.csc_array((matrix.shape[1],) * 2)
    cones = [clarabel.NonnegativeConeT(len(limits))]
    result = clarabel.DefaultSolver(
        quadratic, _cost(objective, matrix), matrix, limits, cones, settings
    ).solve()
    outcomes = {"Solved": result.obj_val, "DualInfeasible": -np.inf}
    return outcomes.get(str(result.status).removeprefix("Almost"), np.nan)
