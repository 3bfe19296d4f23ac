"""Batches that older jaxlib would deadlock on. They are inspected before any is run."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt_models as jm
from jaxopt_models import _linalg
from jaxopt_models._lapack import can_deadlock

pytestmark = pytest.mark.skipif(not can_deadlock(jax.devices()), reason="nothing can deadlock")


def split_calls(lowered):
    """The LAPACK calls with enough work for jaxlib to hand them to its thread pool."""
    calls = re.findall(r"custom_call @lapack_(\w+).*? : \((.*?)\) ->", lowered.as_text())
    assert calls
    split = []
    for name, operands in calls:
        shapes = [[*map(int, s.split("x"))] for s in re.findall(r"<([\dx]+)xf", operands)]
        batch, order = math.prod(shapes[0][:-2]), shapes[0][-1]
        if batch > 1 and max(map(math.prod, shapes)) * order >= 200_000:
            split.append((name, shapes))
    return split


def lasso_errors(X, y):
    return jm.infer(jm.fit_logistic(X, y, l1=1.0), X, y).standard_errors


def firth(X, y):
    return jm.fit_logistic(X, y, firth=True).coef.sum()


@pytest.mark.parametrize("call", [lasso_errors, jax.grad(firth)], ids=["lasso", "firth-gradient"])
def test_fits_keep_off_the_thread_pool(call, sharded):
    X, y = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((512, 50, 20), (512, 50)))
    assert split_calls(sharded(call).lower(X, y)) == []


def test_preferences_keep_off_the_thread_pool(sharded):
    def slopes(baskets):
        return jm.fit_utility(jm.Preferences(baskets, [(0, 1)])).subgradients.sum()

    baskets = jax.ShapeDtypeStruct((512, 70, 3), np.float32)
    assert split_calls(sharded(jax.grad(slopes)).lower(baskets)) == []


def test_nested_batches_on_one_device_or_several():
    matrices, inverses = np.ones((8, 64, 20, 20), np.float32), jax.vmap(jax.vmap(_linalg.inv))
    batch = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "batch"), jax.P("batch"))
    assert split_calls(jax.jit(jnp.linalg.inv).lower(matrices))
    assert split_calls(jax.jit(inverses).lower(matrices)) == []
    assert split_calls(jax.jit(inverses, in_shardings=batch).lower(matrices)) == []


def test_pieces_have_the_right_derivatives(sharded):
    rng = np.random.default_rng(0)
    roots, b = rng.normal(size=(102, 20, 20)), rng.normal(size=20).astype(np.float32)
    matrices = np.eye(20) + roots @ roots.mT / 20

    def form(scale, matrix):
        factor = _linalg.cholesky(matrix + scale * jnp.eye(20))
        return b @ _linalg.cho_solve(factor, b, lower=True)

    def derivatives(matrix):
        orders = form, jax.jacfwd(form), jax.grad(form), jax.grad(jax.grad(form))
        return [fn(jnp.zeros_like(matrix[0, 0]), matrix) for fn in orders]

    lowered = sharded(derivatives).lower(matrices)
    assert split_calls(lowered) == []
    powers = [b @ np.linalg.matrix_power(matrices, -k) @ b for k in (1, 2, 3)]
    expected = powers[0], -powers[1], -powers[1], 2 * powers[2]
    np.testing.assert_allclose(lowered.compile()(matrices), expected, rtol=1e-4)
