from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from tests.support import regression_oracle as oracle

links = pytest.mark.parametrize("link", oracle.LINKS)


def batch(link, size):
    return [
        np.stack(a)
        for a in zip(*(oracle.draw(link, s, np.float32) for s in range(size)), strict=True)
    ]


def parameters(link, X, y, weights=None, offset=None, l2=0.0):
    fit = oracle.fit(link, X, y, weights=weights, offset=offset, l2=l2)
    return jnp.append(fit.coef, fit.intercept)


@links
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


@links
def test_derivatives_match_finite_differences(link, x64):
    X, y = oracle.draw(link, 0)
    y = 0.1 + 0.8 * y  # away from the edge, so that y can move both ways
    arguments = X, y, 1 + X[:, 0], X[:, 1] ** 2, 0.5
    check_grads(jax.jit(partial(parameters, link)), arguments, 1, eps=1e-6, rtol=1e-6, atol=1e-6)


def test_second_derivatives(x64):
    X, y = oracle.draw("logit", 0)
    slope = jax.jit(jax.grad(lambda X: parameters("logit", X, y)[0]))
    check_grads(slope, (X,), 1, modes=["fwd"], eps=1e-6, rtol=1e-6, atol=1e-6)


def test_derivatives_on_the_boundary(dtype):
    jacobian = jax.jit(jax.jacrev(partial(parameters, "identity"), (0, 1)))
    for seed in range(4):
        X, y = oracle.draw("identity", seed, level=0.15)
        dX, dy = np.random.default_rng(seed).normal(size=X.shape), 1.0 * (y > 0)
        by_X, by_y = map(np.asarray, jacobian(X.astype(dtype), y.astype(dtype)))
        with jax.enable_x64(True):
            up, down = (parameters("identity", X + h * dX, y + h * dy) for h in (1e-6, -1e-6))
            expected = np.asarray(up - down) / 2e-6
        change = np.tensordot(by_X, dX) + by_y @ dy
        np.testing.assert_allclose(change, expected, atol=2e-3 if dtype is np.float32 else 1e-5)


@links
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
