import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt_models as jm
from jaxopt_models.layers import ConvexLayer, _host


@pytest.fixture(scope="module")
def layer():
    """min(max(point, 0), upper), which is infeasible if upper < 0."""
    x, point, upper = cp.Variable(3), cp.Parameter(3), cp.Parameter(name="upper")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - point)), [x >= 0, x <= upper])
    return ConvexLayer(problem, [point, upper], [x])


def masked_gradient(layer):
    def loss(point, upper):
        out = layer(point, upper)
        return jnp.where(out.ok, out.values[0].sum(), 0), out

    return jax.grad(loss, (0, 1), has_aux=True)


def test_bad_members_are_isolated_under_nested_vmap(layer, dtype):
    points = np.array([[0.3, -1, 2], [np.nan, 0, 0]], dtype)
    uppers = np.array([1, -1, np.inf], dtype)
    nested = jax.vmap(jax.vmap(masked_gradient(layer), (None, 0)), (0, None))
    (d_point, d_upper), out = jax.jit(nested)(points, uppers)
    invalid = jm.Status.INVALID_PARAMETERS
    assert out.status.code.tolist() == [[0, jm.Status.INFEASIBLE, invalid], [invalid] * 3]
    assert out.values[0].dtype == d_point.dtype == dtype
    np.testing.assert_allclose(out.values[0][0, 0], [dtype(0.3), 0, 1], atol=1e-10)
    assert np.isnan(out.values[0][~out.ok]).all()
    np.testing.assert_allclose(d_point.ravel(), [1] + [0] * 17, atol=1e-8)
    np.testing.assert_allclose(d_upper.ravel(), [1] + [0] * 5, atol=1e-8)


@pytest.mark.usefixtures("x64")
def test_float32_stays_float32_beside_python_numbers(layer):
    assert layer(np.ones(3, np.float32), 0.5).values[0].dtype == np.float32
    assert layer([1, 1, 1], 0.5).values[0].dtype == np.float64


def test_in_a_scan(layer):
    def final(clip):
        def step(x, push):
            return clip(2 * x + push), None

        return lambda x: jax.lax.scan(step, x, jnp.array([0.1, -0.3, 0.2]))[0].sum()

    start = jnp.array([0.11, 0.6, -1])
    expected = jax.jit(jax.grad(final(lambda x: x.clip(0, 1))))(start)
    found = jax.jit(jax.grad(final(lambda x: layer(x, 1).values[0])))(start)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert expected[0] == 8


def test_across_devices_with_a_shared_parameter(layer, sharded):
    points = np.random.default_rng(0).normal(size=(4000, 3)).astype(np.float32)

    def loss(points, upper):
        return sharded(lambda point: layer(point, upper).values[0])(points).sum()

    value, (d_points, d_upper) = jax.jit(jax.value_and_grad(loss, (0, 1)))(points, 1.0)
    np.testing.assert_allclose(value, points.clip(0, 1).sum(), rtol=1e-5)
    clear = np.minimum(abs(points), abs(points - 1)) > 1e-3
    np.testing.assert_allclose(d_points[clear], ((points > 0) & (points < 1))[clear], atol=1e-3)
    np.testing.assert_allclose(d_upper, (points > 1).sum(), atol=1)


@pytest.mark.usefixtures("x64")
def test_the_callback_of_accelerators_keeps_float64(monkeypatch):
    monkeypatch.setattr(_host, "_in_place", _host._copied)
    x, point = cp.Variable(), cp.Parameter()
    layer = ConvexLayer(cp.Problem(cp.Minimize(cp.square(x - point)), [x >= 0]), [point], [x])
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda point: layer(point).values[0])))
    np.testing.assert_allclose(both(np.array([np.pi, -1])), [[np.pi, 0], [1, 0]], 0, 1e-10)


def test_on_an_explicit_mesh(layer):
    with jax.set_mesh(jax.make_mesh((len(jax.devices()[:2]),), ("batch",))):
        points = jax.device_put(np.array([[0.5, 2, -1]] * 2, np.float32), jax.P("batch"))
        (gradient, _), _ = jax.jit(jax.vmap(masked_gradient(layer), (0, None)))(
            points, jnp.ones(())
        )
    np.testing.assert_allclose(gradient, [[1, 0, 0]] * 2, atol=1e-6)


@pytest.mark.usefixtures("x64")
def test_no_answer_depends_on_earlier_calls_or_on_its_neighbours(layer):
    points = np.random.default_rng(0).normal(size=(8, 3))
    first, second = (np.asarray(layer(a, np.ones(8)).values[0]) for a in (points, points[::-1]))
    np.testing.assert_allclose(first, second[::-1], rtol=0, atol=1e-15)


def test_new_values_compile_nothing(layer, compilations):
    layer([1.0, 2.0, 3.0], 1.0)
    compilations.clear()
    layer([3.0, 2.0, 1.0], 2)
    assert not compilations


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_are_refused(layer, outer):
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.eval_shape(outer(jax.grad(lambda a: (layer(a, 1).values[0] ** 2).sum())), jnp.ones(3))
