"""Residuals that CVXPY adds: at any scale, and eliminated where that is faster."""

import cvxpy as cp
import jax
import numpy as np
import pytest
from scipy import optimize

from jaxopt_models import Status
from jaxopt_models.layers import ConvexLayer

pytestmark = pytest.mark.usefixtures("x64")

ROWS, COLUMNS = 60, 8
x, A, b = cp.Variable(COLUMNS), cp.Parameter((ROWS, COLUMNS)), cp.Parameter(ROWS)
SIMPLEX, BALL = [x >= 0, cp.sum(x) == 1], [cp.norm2(x) <= 0.2]


def draw(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(ROWS, COLUMNS))
    return matrix, matrix.mean(1) + rng.normal(size=ROWS) / 2


@pytest.mark.parametrize(
    ("loss", "constraints"),
    [(cp.sum_squares, SIMPLEX), (cp.sum_squares, BALL), (cp.norm1, SIMPLEX), (cp.norm2, BALL)],
)
def test_the_scale_of_the_data_changes_neither_values_nor_gradients(loss, constraints):
    problem = cp.Problem(cp.Minimize(loss(A @ x - b)), constraints)
    layer, (matrix, target) = ConvexLayer(problem, [A, b], [x]), draw(0)
    direction, scales = np.cos(np.arange(ROWS)), 10.0 ** np.array([[0], [-12], [-6], [6], [9]])

    def values(shift):
        return layer(
            scales[..., None] * matrix, scales * (target + shift * direction)[None]
        ).values[0]

    found, slopes = jax.jvp(values, (0.0,), (1.0,))
    A.value, b.value = matrix, target
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    np.testing.assert_allclose(found, np.tile(x.value, (5, 1)), atol=1e-5)
    difference = (values(1e-5) - values(-1e-5))[0] / 2e-5
    np.testing.assert_allclose(slopes, np.tile(difference, (5, 1)), atol=1e-5)


def test_any_conditioning_in_one_batch():
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b)), [x >= 0]), [A, b], [x])
    left, _, right = np.linalg.svd(draw(1)[0], full_matrices=False)
    matrices = np.array([10 * left * np.geomspace(1, 0.1**k, COLUMNS) @ right for k in range(5)])
    targets = matrices @ np.linspace(0.1, 1, COLUMNS) + 1e-6 * draw(2)[1]
    expected = [optimize.nnls(*pair)[0] for pair in zip(matrices, targets, strict=True)]
    np.testing.assert_allclose(layer(matrices, targets).values[0], expected, atol=2e-6)


def test_residuals_that_the_user_wrote_and_their_multipliers():
    t, gain, cap = cp.Variable(ROWS), cp.Parameter(), cp.Parameter()
    constraints = [gain * t == A @ x - b, *SIMPLEX, x <= cap]
    objective = np.linspace(1, 2, ROWS) @ cp.square(t) + cp.sum(t) + cp.sum_squares(x) + x[0]
    problem = cp.Problem(cp.Minimize(objective), constraints)
    outputs = [x, t, constraints[0].dual_variables[0]]
    A.value, b.value = draw(3)
    gain.value, cap.value = -2.0, 0.15
    layer = ConvexLayer(problem, [A, b, gain, cap], outputs)
    out = layer(A.value, b.value, [-2.0, 0, 1], [0.15, 1, 0.1])
    problem.solve(cp.CLARABEL)
    assert np.asarray(out.status).tolist() == [Status.SOLVED] + [Status.INFEASIBLE] * 2
    for ours, variable in zip(out[0].values, outputs, strict=True):
        np.testing.assert_allclose(ours, variable.value, atol=1e-6)


@pytest.mark.parametrize("ridge", [0, 1])
def test_a_row_of_padding_or_a_term_of_another_size(ridge):
    objective = cp.sum_squares(A @ x - b) + ridge * cp.sum_squares(x)
    layer, (matrix, target) = ConvexLayer(cp.Problem(cp.Minimize(objective)), [A, b], [x]), draw(4)
    matrix[0], target[0] = 0, 0
    solve = jax.jit(lambda *arrays: layer(*arrays).values[0])
    for scale in 1e-9, 1e-6, 1e6:
        arrays = scale * matrix, scale * target
        response = np.linalg.solve(arrays[0].T @ arrays[0] + ridge * np.eye(COLUMNS), arrays[0].T)
        np.testing.assert_allclose(solve(*arrays), response @ arrays[1], rtol=1e-8)
        tolerance = 1e-8 * abs(response).max()
        np.testing.assert_allclose(jax.jacrev(solve, 1)(*arrays), response, atol=tolerance)


def test_mixed_degrees_and_the_users_own_variables_keep_their_units():
    y, point, k = cp.Variable(COLUMNS), cp.Parameter(COLUMNS), cp.Parameter()
    expected = np.linspace(0.5, 2, COLUMNS)
    huber = cp.Problem(cp.Minimize(cp.sum(cp.huber(k * x - point))))
    big_m = cp.Problem(cp.Minimize(cp.sum_squares(x - y) + cp.sum_squares(y - point)), [y <= k * x])
    for problem, arrays in (huber, (1e-5 * expected, 1e-5)), (big_m, (expected, 1e9)):
        found = ConvexLayer(problem, [point, k], [x])(*arrays).values[0]
        np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("constraints", [[], [x >= 0]], ids=["free", "nonnegative"])
def test_timestamps_and_dollars_among_the_columns(loss, constraints):
    level = cp.Variable()
    problem = cp.Problem(cp.Minimize(loss(A @ x + level - b)), constraints)
    layer, direction = ConvexLayer(problem, [A, b], [x]), np.cos(np.arange(ROWS))
    scales, shifts = np.ones((4, COLUMNS)), np.zeros((4, COLUMNS))
    scales[1, 0], scales[2, 1:4], scales[3, 5], shifts[3, 5] = 1e9, [1e5, 1e7, 1e11], 8e6, 1.7e9
    for seed in range(3):
        matrix, target = draw(seed)

        def values(shift, matrix=matrix, target=target):
            columns = matrix[None] * scales[:, None] + shifts[:, None]
            return layer(columns, target + shift * direction).values[0] * scales

        found, slopes = jax.jvp(values, (0.0,), (1.0,))
        A.value, b.value = matrix, target
        problem.solve(cp.CLARABEL)
        np.testing.assert_allclose(found, np.tile(x.value, (4, 1)), atol=1e-5)
        expected = (values(1e-5)[0] - values(-1e-5)[0]) / 2e-5
        np.testing.assert_allclose(slopes, np.tile(expected, (4, 1)), atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("kind", ["slack", "output"])
def test_a_huge_coefficient_hides_no_term(kind):
    point, large = cp.Parameter(COLUMNS), cp.Parameter(nonneg=True)
    link = x[1:] <= large * x[0] if kind == "slack" else cp.Variable(COLUMNS) == large * x
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - point)), [link, x >= 0])
    layer, target = ConvexLayer(problem, [point, large], [x]), np.linspace(2, -1, COLUMNS)
    sizes = [1e4, 1e6, 1e9] + [1e12, 1e30] * (kind == "slack")
    found = jax.jvp(lambda point: layer(point, sizes).values[0], (target,), (np.ones(COLUMNS),))
    for values, expected in zip(found, (target.clip(0), 1.0 * (target > 0)), strict=True):
        np.testing.assert_allclose(values, np.tile(expected, (len(sizes), 1)), atol=1e-6)
