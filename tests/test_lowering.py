"""The pure-JAX paths of both packages, exported for CUDA in float32. No GPU is needed.

Traces are cached by shape and not by backend, so the shapes here are used by no other test.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt_models as jm
import mimic_jax as mj

KEY = jax.random.key(0)


@pytest.fixture
def exported(sharded, monkeypatch):
    """Export `fn` over a sharded batch, as a GPU would trace it, and check the program."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def export(fn, *batch):
        program = jax.export.export(sharded(fn), platforms=["cuda"])(*batch)
        assert {out.shape[0] for out in program.out_avals} == {4}
        text = program.mlir_module()
        assert "callback" not in text
        assert not re.search(r"[<x]f64>", text)
        return text

    return export


def analysis(X, y):
    fit = jm.fit_logistic(X, y, firth=True, trials=y + 1)
    inference = jm.infer(fit, X, y, trials=y + 1, clusters=y)
    test = jm.likelihood_ratio_test(fit, fit)
    residuals = fit.residuals(X, y, trials=y + 1)
    return inference.p_values, inference.predict_interval(X), fit.predict(X), residuals, test


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((61, 5), analysis),
        ((61, 5), jax.grad(lambda X, y: jm.fit_poisson(X, y, link="identity").coef.sum())),
        ((3001, 25), jax.grad(lambda X, y: jm.fit_logistic(X, y, l1=1.0).coef.sum())),
        ((11, 257), jax.grad(lambda X, y: jm.fit_logistic(X, y, l1=1.0).coef.sum())),
        ((61, 5), lambda X, y: jm.bootstrap(X, y, KEY, link="log", weights=y + 2, replicates=2)),
        ((61, 5), lambda X, y: jm.cross_validate(X, y, KEY, link="log", weights=y + 2, length=2)),
    ],
    ids=["inference", "identity-gradient", "large-gradient", "wide-gradient", "bootstrap", "paths"],
)
def test_regression(shape, call, exported):
    text = exported(call, np.ones((4, *shape), np.float32), np.ones((4, shape[0]), np.float32))
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []  # the default is TF32


@pytest.mark.parametrize(
    "solve",
    [
        jm.compare_all,
        jm.find_conflict,
        jm.fit_utility,
        jm.fit_nearest_utility,
        lambda prefs: jm.compare(prefs, prefs.baskets, prefs.baskets[0]),
        lambda prefs: jax.grad(
            lambda queries: jm.utility_bounds(prefs, queries, queries[0], max_slope=9).lower.sum()
        )(prefs.baskets),
    ],
    ids=["compare_all", "conflict", "utility", "nearest", "compare", "bounds-gradient"],
)
def test_preferences(solve, exported):
    exported(solve, jm.Preferences.stack([jm.Preferences(np.eye(7, 2), [(0, 1)])] * 4))


@pytest.mark.parametrize(
    ("space", "model"),
    [
        (mj.Binary(23), mj.Tree()),
        (mj.Categorical((3, 2, 1, 4, 2, 2, 3)), mj.Tree()),
        (mj.Binary(7), mj.Blocks()),
        (mj.Permutation(7), mj.Independent()),
        (mj.Box([0] * 7, 1), mj.Chain()),
    ],
    ids=["bits", "categorical", "blocks", "permutation", "box"],
)
def test_mimic(space, model, exported):
    exported(lambda key: mj.maximize(jnp.sum, space, key, model=model), jax.random.split(KEY, 4))


def test_the_accelerator_branches_are_the_ones_exported(exported):
    """A CPU takes large members one at a time, and so never holds their Hessians together."""
    X, y = np.ones((4, 3, 2801, 24), np.float32), np.ones((4, 3, 2801), np.float32)
    assert "x3x25x25xf32>" in exported(jax.vmap(lambda X, y: jm.fit_logistic(X, y).coef), X, y)
