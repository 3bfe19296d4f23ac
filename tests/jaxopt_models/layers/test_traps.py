"""What goes wrong with cvxpylayers' own JAX layer. Each test shows it there, and then not here.

When a release of cvxpylayers mends one, the first half of that test can go.
"""

from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cvxpylayers.jax import CvxpyLayer

from jaxopt_models import Status
from jaxopt_models.layers import ConvexLayer

TIGHT = {"solver": "ipm", "ipm_settings": {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12}}


@pytest.fixture
def both():
    """The two layers for a problem. Theirs turns float64 on for good, which is undone here."""

    def build(problem, parameters, variable, **options):
        ours = ConvexLayer(problem, parameters, [variable])
        assert not jax.config.jax_enable_x64
        layer = CvxpyLayer(problem, parameters, [variable], **options)
        assert jax.config.jax_enable_x64

        def theirs(*arrays):
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                return layer(*map(jnp.asarray, arrays))[0]

        return theirs, ours

    yield build
    jax.config.update("jax_enable_x64", False)


def clipping(size=2):
    """min(max(point, 0), upper), which is infeasible if upper < 0."""
    x, point, upper = cp.Variable(size), cp.Parameter(size), cp.Parameter()
    objective = cp.Minimize(cp.sum_squares(x - point))
    return cp.Problem(objective, [2 * x >= 0, x <= upper]), [point, upper], x


@pytest.mark.filterwarnings("ignore:solver=.auto.")
def test_a_layer_called_twice(both):
    theirs, ours = both(*clipping())

    def gradient(layer):
        def loss(a, b):
            return layer(a, 1.0).sum() + layer(b, 1.0).sum()

        return np.ravel(jax.jit(jax.grad(loss, (0, 1)))(np.array([0.5, -1]), np.array([2, 0.5])))

    assert np.abs(gradient(theirs) - [1, 0, 0, 1]).max() > 0.5
    np.testing.assert_allclose(gradient(lambda *a: ours(*a).values[0]), [1, 0, 0, 1], atol=1e-8)


def test_an_infeasible_problem(both):
    theirs, ours = both(*clipping(), solver_args=TIGHT)
    assert np.isfinite(theirs([0.5, 0.5], -1.0)).all()
    out = ours([0.5, 0.5], -1.0)
    assert out.status == Status.INFEASIBLE
    assert np.isnan(out.values[0]).all()


def test_separated_classes(both):
    w, margins = cp.Variable(), cp.Parameter(3)
    loss = cp.sum(cp.logistic(-margins * w))
    theirs, ours = both(cp.Problem(cp.Minimize(loss)), [margins], w)
    assert 5 < theirs([1.0, 2.0, 0.5]) < 1e3
    out = ours([[1, 2, 0.5], [1, 2, 0], [1, 1, -1], [100, 1, -0.5]])
    assert list(out.status.code) == [Status.UNBOUNDED] * 2 + [Status.SOLVED] * 2
    np.testing.assert_allclose(out.values[0], [np.nan, np.nan, np.log(2), 0.8392], atol=1e-3)


def softmax():
    x, logits = cp.Variable(4), cp.Parameter(4)
    return cp.Problem(cp.Maximize(logits @ x + cp.sum(cp.entr(x))), [cp.sum(x) == 1]), [logits], x


def test_a_nan_in_one_member(both):
    theirs, ours = both(*softmax())

    def gradient(layer):
        logits = np.array([[0, 0, 0, 0], [np.nan, 0, 0, 0]])
        return np.asarray(jax.jit(jax.grad(lambda logits: layer(logits)[0, 0]))(logits))

    with pytest.raises(Exception, match=r"(?i)panic"):
        gradient(theirs)
    expected = np.array([[3, -1, -1, -1], [0, 0, 0, 0]]) / 16
    np.testing.assert_allclose(gradient(lambda a: ours(a).values[0]), expected, atol=1e-5)


def test_threads(both):
    theirs, ours = both(*clipping(300), solver_args=TIGHT)
    points = np.random.default_rng(0).choice([-1, 0.5, 2], (16, 4, 300))

    def in_threads(layer):
        gradient = jax.jit(jax.grad(lambda point: layer(point, 1.0).sum()))
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(lambda point: np.asarray(gradient(point)), points))

    with pytest.raises(Exception, match="Already"):
        [in_threads(theirs) for _ in range(20)]  # a race, which they nearly always lose at once
    found = in_threads(lambda *arrays: ours(*arrays).values[0])
    np.testing.assert_allclose(found, points == 0.5, atol=1e-5)


def test_one_large_entry(both):
    theirs, ours = both(*clipping(3), solver_args=TIGHT)
    point = [-1e6, 0.5, -0.5]
    assert np.abs(theirs(point, 1.0) - np.array([0, 0.5, 0])).max() > 0.01
    np.testing.assert_allclose(ours(point, 1.0).values[0], [0, 0.5, 0], atol=1e-7)


def test_a_count_of_zero(both):
    mean, counts = cp.Variable(), cp.Parameter(3, nonneg=True)
    likelihood = counts @ cp.log(mean * np.array([1, 2, 3])) - 6 * mean
    theirs, ours = both(cp.Problem(cp.Maximize(likelihood)), [counts], mean, solver_args=TIGHT)
    y = np.array([2.0, 0.0, 5.0])  # the mean is Σ y / 6
    assert abs(jax.grad(theirs)(y)[1] - 1 / 6) > 0.01
    np.testing.assert_allclose(jax.grad(lambda y: ours(y).values[0])(y), 1 / 6, atol=1e-4)


def test_a_softmax_with_a_tiny_share(both):
    theirs, ours = both(*softmax())
    batch = np.array([[0.0, 1, -1, -far] for far in (2, 16, 30, 40, 100)])

    def gradient(layer):
        return jax.jit(jax.grad(lambda batch: layer(batch)[:, 0].sum()))(batch)

    expected = gradient(jax.nn.softmax)
    assert np.abs(gradient(theirs) - expected).max() > 0.01
    np.testing.assert_allclose(gradient(lambda a: ours(a).values[0]), expected, atol=1e-5)
