from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import regression_oracle as oracle


def batch(link, size):
    return [
        np.stack(a)
        for a in zip(*(oracle.draw(link, s, np.float32) for s in range(size)), strict=True)
    ]


def parameters(link, X, y, **options):
    fit = oracle.fit(link, X, y, **options)
    return jnp.append(fit.coef, fit.intercept)


@pytest.mark.parametrize("link", ["logit", "identity"])
def test_batches_equal_a_loop(link, sharded):
    X, y = batch(link, 4)
    solve = partial(parameters, link)
    expected = np.stack([solve(*member) for member in zip(X, y, strict=True)])
    nested = jax.vmap(jax.vmap(solve))(X.reshape(2, 2, *X.shape[1:]), y.reshape(2, 2, -1))
    scanned = jax.lax.map(lambda member: solve(*member), (X, y))
    for result in nested.reshape(4, -1), scanned, sharded(solve)(X, y):
        np.testing.assert_allclose(result, expected, atol=2e-5)


def test_a_batch_of_several_pieces_keeps_its_order():
    X, y = oracle.draw("log", 0, np.float32)
    factors = np.linspace(1, 2, 5003, dtype=np.float32)
    fits = jax.vmap(lambda factor: oracle.fit("log", X, factor * y))(factors)
    np.testing.assert_allclose(fits.intercept - fits.intercept[0], np.log(factors), atol=1e-5)
    assert fits.predict(X[:2]).shape == (5003, 2)


def test_new_data_and_penalties_do_not_recompile(compilations):
    oracle.fit("logit", *oracle.draw("logit", 0), l2=0.1)
    compilations.clear()
    oracle.fit("logit", *oracle.draw("logit", 1), l2=7)
    assert not compilations
    oracle.fit("logit", *oracle.draw("logit", 0), l1=0.0)
    compilations.clear()
    oracle.fit("logit", *oracle.draw("logit", 1), l1=[1, 2, 3], lower=0)
    assert not compilations


@pytest.mark.parametrize(
    ("link", "options"), [("logit", {"firth": True}), ("log", {"l1": 0.5}), ("identity", {})]
)
def test_derivatives_are_the_same_for_columns_far_from_zero(link, options):
    X, y = oracle.draw(link, 0, np.float32)
    X = np.round(16 * X) / 16  # exact when shifted

    def summary(X, weights):
        fit = oracle.fit(link, X, y, weights=weights, **options)
        return fit.coef.sum() + fit.log_likelihood / len(y)

    gradient = jax.jit(jax.grad(summary, (0, 1)))
    near, far = (np.column_stack(gradient(X + shift, np.ones_like(y))) for shift in (0, 2**17))
    assert np.abs(far - near).max() < 1e-4 * np.abs(near).max()


def along(tree, direction):
    return sum(np.vdot(tree[name], direction[name]) for name in direction)


@pytest.mark.parametrize(
    ("link", "kind"),
    [("logit", "smooth"), ("log", "bounded"), ("identity", "bounded"), ("logit", "firth")],
)
def test_derivatives_match_finite_differences(link, kind, x64):
    """In every argument at once: forward, reverse and forward over reverse."""

    def outputs(arguments):
        fit = oracle.fit(link, **arguments, **({"firth": True} if kind == "firth" else {}))
        return fit.coef @ jnp.array([1.0, 2, 3]) + fit.intercept + fit.log_likelihood, fit.coef

    @jax.jit
    def derivatives(arguments, direction):
        return jax.jvp(jax.value_and_grad(outputs, has_aux=True), (arguments,), (direction,))

    held = set()
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = oracle.draw(link, seed, level=0.3)
        y = 0.1 + 0.8 * y if link == "logit" else y
        point = {"X": X, "y": y, "weights": 1 + X[:, 0], "offset": X[:, 1] / 9, "l2": X[0] / 9}
        if kind == "bounded":
            point |= {"l1": 3 * X[1], "lower": np.r_[-9, 0.3, -9], "upper": np.r_[9, 9, 0.1]}
        direction = {name: rng.normal(size=value.shape) for name, value in point.items()}
        direction["y"] *= y > 0
        ((_, coef), gradient), ((forward, _), second) = derivatives(point, direction)
        up, down = (
            derivatives({name: point[name] + h * direction[name] for name in point}, direction)[0]
            for h in (1e-5, -1e-5)
        )
        expected = (up[0][0] - down[0][0]) / 2e-5
        np.testing.assert_allclose([forward, along(gradient, direction)], expected, 1e-5)
        expected = (along(up[1], direction) - along(down[1], direction)) / 2e-5
        np.testing.assert_allclose(along(second, direction), expected, 1e-5)
        held |= set(coef.tolist()) & {0, 0.3, 0.1}
    assert len(held) == (3 if kind == "bounded" else 0)


def test_derivatives_on_the_boundary(dtype):
    """Also at y = 0, where a count can only rise."""
    jacobian = jax.jit(jax.jacrev(partial(parameters, "identity"), (0, 1)))
    for seed in range(4):
        X, y = oracle.draw("identity", seed, level=0.15)
        dX, dy = np.random.default_rng(seed).normal(size=X.shape), np.ones(len(y))
        by_X, by_y = map(np.asarray, jacobian(X.astype(dtype), y.astype(dtype)))
        with jax.enable_x64(True):
            moved = [parameters("identity", X + h * dX, y + h * dy) for h in (0, 1e-6, 2e-6)]
            expected = np.array([-3, 4, -1]) @ np.array(moved) / 2e-6
        change = np.tensordot(by_X, dX) + by_y @ dy
        np.testing.assert_allclose(change, expected, atol=2e-3 if dtype is np.float32 else 1e-5)


@pytest.mark.parametrize("link", ["logit", "identity"])
def test_a_bad_member_spoils_no_value_or_gradient(link):
    X, y = batch(link, 4)

    @jax.jit
    @partial(jax.value_and_grad, argnums=(0, 1), has_aux=True)
    def masked_loss(X, shared_offset):
        fits = jax.vmap(lambda X, y: oracle.fit(link, X, y, offset=shared_offset))(X, y)
        losses = fits.log_likelihood + fits.coef.sum(1) + fits.predict(np.ones(3))[:, 0]
        return jnp.where(fits.ok, losses, 0).sum(), fits

    offset = np.zeros(oracle.ROWS, np.float32)
    (_, clean), (clean_gradient, _) = masked_loss(X, offset)
    X[0, 0, 0], X[1, :, 0] = np.nan, X[1, :, 1]
    (_, fits), (gradient, shared_gradient) = masked_loss(X, offset)
    assert fits.ok.tolist() == [False, False, True, True]
    np.testing.assert_array_equal(fits.coef[2:], clean.coef[2:])
    np.testing.assert_array_equal(gradient[2:], clean_gradient[2:])
    np.testing.assert_array_equal(gradient[:2], 0)
    assert np.isfinite(shared_gradient).all()
