"""Curved cones where they are hard: flat, far, long or not unique. The oracles are closed forms."""

import tracemalloc

import cvxpy as cp
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, softmax

from jaxopt_models.layers import ConvexLayer
from jaxopt_models.layers._cones import projections

pytestmark = pytest.mark.usefixtures("x64")
x, p, w = cp.Variable(5), cp.Parameter(5), cp.Parameter(5, nonneg=True)
POINTS = np.random.default_rng(0).normal(size=(12, 5))


def with_gradient(layer, *arrays):
    """The result, and the gradient of half its squared length in the last array."""

    def loss(last):
        out = layer(*arrays[:-1], last)
        return (out.values[0] ** 2).sum() / 2, out

    return jax.jit(jax.grad(loss, has_aux=True))(arrays[-1])[::-1]


def labelled(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 10))
    y = rng.random(100) < expit(X @ rng.normal(size=10) * 1.5)
    return np.c_[X, np.ones(100)], 1.0 * y


def logistic_optimum(X, y):
    def hessian(b):
        return X.T * expit(X @ b) * expit(-X @ b) @ X

    b = minimize(lambda b: np.logaddexp(0, (1 - 2 * y) * (X @ b)).sum(), np.zeros(11)).x
    for _ in range(10):
        b += np.linalg.solve(hessian(b), X.T @ (y - expit(X @ b)))
    return b, X @ np.linalg.solve(hessian(b), b)


def test_almost_separated_classes():
    coef, eta = cp.Variable(11), cp.Variable(100)
    X, y = cp.Parameter((100, 11)), cp.Parameter(100, nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.logistic(eta)) - y @ eta), [eta == X @ coef])
    data = [labelled(seed) for seed in (434, 558, 1155, 1467, 2615)]
    out, gradients = with_gradient(
        ConvexLayer(problem, [X, y], [coef]), *map(np.array, zip(*data, strict=True))
    )
    for pair, *found in zip(data, out.values[0], gradients, strict=True):
        for ours, expected in zip(found, logistic_optimum(*pair), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-7 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("falling", "power", "size"), [(-cp.log(x), 1, 1e6), (cp.inv_pos(x), 2, 1e4)]
)
def test_a_distant_optimum_is_found_and_a_missing_one_is_not(falling, power, size):
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.sum(falling) + w @ x)), [w], [x])
    optimum = size * np.exp(POINTS / 2)
    out = layer(np.r_[optimum**-power, [np.zeros(5)]])
    np.testing.assert_allclose(out.values[0], np.r_[optimum, [[np.nan] * 5]], rtol=1e-5)


def test_one_of_several_solutions_is_an_answer():
    shares = softmax(POINTS, 1)
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.log_sum_exp(x) - w @ x)), [w], [x])
    np.testing.assert_allclose(softmax(layer(shares).values[0], 1), shares, atol=1e-9)
    A = np.random.default_rng(1).normal(size=(5, 3))[:, [0, 1, 2, 0, 1]]
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.norm(A @ x - p))), [p], [x])
    fitted = np.asarray(layer(POINTS).values[0]) @ A.T
    np.testing.assert_allclose(fitted, POINTS @ A @ np.linalg.pinv(A), atol=1e-9)


def test_a_long_norm_takes_memory_in_its_length():
    size = 5000
    x, point, direction = cp.Variable(size), cp.Parameter(size), np.linspace(-1, 2, size)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - point)), [cp.norm(x) <= 1])
    at = np.random.default_rng(0).normal(size=size)
    tracemalloc.start()
    layer = ConvexLayer(problem, [point], [x])
    value, change = jax.block_until_ready(
        jax.jit(lambda at: jax.jvp(lambda at: layer(at).values[0], [at], [direction]))(at)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    unit = at / (length := np.linalg.norm(at))
    np.testing.assert_allclose(value, unit, atol=1e-12)
    np.testing.assert_allclose(change, (direction - unit * (unit @ direction)) / length, atol=1e-10)
    assert peak < 2 * size**2  # a quarter of one dense matrix


def test_cones_that_are_too_large_are_refused():
    S, scale = cp.Variable((81, 81), PSD=True), cp.Parameter()
    with pytest.raises(ValueError, match="side 81, and the limit is 80"):
        ConvexLayer(cp.Problem(cp.Minimize(scale * cp.trace(S))), [scale], [S])
    x = cp.Variable(501)
    problem = cp.Problem(cp.Maximize(cp.geo_mean(x, approx=False)), [x <= scale])
    with pytest.raises(ValueError, match="501 terms, and the limit is 500"):
        ConvexLayer(problem, [scale], [x])


def exponential_excess(s, z):
    """How far s and z are outside their cones."""
    (s0, s1, s2), (z0, z1, z2) = s.T, z.T
    primal = np.where(s1 > 1e-200, s0 - s1 * np.log(s2.clip(1e-300) / s1), s0)
    dual = np.where(z0 < -1e-200, z0 - z1 + z0 * np.log(z2.clip(1e-300) / -z0), -z1)
    return primal, dual, -s1, -s2, z0, -z2


def power_excess(s, z):
    bases = (s[:, :2], z[:, :2] / [0.3, 0.7])
    return [abs(a[:, 2]) - (b ** [0.3, 0.7]).prod(1) for a, b in zip((s, z), bases, strict=True)]


@pytest.mark.parametrize(
    ("project", "excess"),
    [
        (projections.exponential, exponential_excess),
        (projections.power(np.array([[0.3, 0.7]])), power_excess),
    ],
)
@given(seed=st.integers(0, 1000))
def test_a_projection_splits_a_point_into_complementary_parts(project, excess, seed):
    before = np.random.default_rng(seed).normal(size=(2, 200, 3))
    with np.errstate(all="ignore"):
        s, z = project(*before)
        assert np.max(excess(s, z)) < 1e-9
    np.testing.assert_allclose(s - z, before[0] - before[1], atol=1e-9)
    np.testing.assert_allclose((s * z).sum(1), 0, atol=1e-9)
