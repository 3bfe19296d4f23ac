"""Changes to the data that must not change a fit, or what follows from it.

`test_fit.py` has row order and repeated rows for the coefficients.
"""

import functools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

links, seeds = st.sampled_from(oracle.LINKS), st.integers(0, 2**16)
units = st.lists(st.integers(-12, 12), min_size=oracle.COLUMNS, max_size=oracle.COLUMNS)


def analysis(X, y, **weights):
    """What a user reads of a fit. None of it has the units of X."""
    fit = oracle.fit("log", X, y, **weights)
    inference = jm.infer(fit, X, y, covariance="robust", **weights)
    assert inference.ok
    return np.append(np.abs(inference.z_scores), [inference.deviance, inference.bic])


@given(link=links, seed=seeds, powers=units)
def test_rescaled_columns_rescale_the_coefficients(link, seed, powers):
    X, y = oracle.draw(link, seed, np.float32, level=3)
    scale = np.float32(-7.0) ** np.float32(powers)
    first, second = oracle.fit(link, X, y), oracle.fit(link, X * scale, y)
    assert first.ok
    rescaled = oracle.parameters(second) * np.r_[scale, 1]
    np.testing.assert_allclose(rescaled, oracle.parameters(first), atol=2e-4)


@given(seed=seeds, powers=units, order=st.permutations(range(oracle.ROWS)))
def test_inference_ignores_units_and_row_order(seed, powers, order):
    X, y = oracle.draw("log", seed, np.float32)
    changed = (X * np.float32(-7.0) ** np.float32(powers))[order], y[order]
    np.testing.assert_allclose(analysis(*changed), analysis(X, y), 1e-4, 1e-4)


@given(seed=seeds)
def test_inference_counts_weights_as_repeated_rows(seed):
    X, y = oracle.draw("log", seed, np.float32)
    picks = np.random.default_rng(seed).integers(0, len(y), len(y))
    weights = np.bincount(picks, minlength=len(y))
    expected = analysis(X[picks], y[picks])
    X[weights == 0], y[weights == 0] = np.nan, -1
    np.testing.assert_allclose(analysis(X, y, weights=weights), expected, 1e-4, 1e-4)


@given(members=st.lists(st.tuples(seeds, st.integers(0, 2)), min_size=4, max_size=4))
def test_a_batch_equals_a_loop_whatever_its_members(members):
    X, y = map(
        np.stack, zip(*(oracle.draw("logit", s, np.float32) for s, _ in members), strict=True)
    )
    for index, (_, kind) in enumerate(members):
        X[index, :, 0] = (X[index, :, 0], y[index], X[index, :, 1])[kind]  # sound, separated, twin
    solve = functools.partial(oracle.fit, "logit")
    batch, loop = jax.vmap(solve)(X, y), list(map(solve, X, y))
    assert batch.status.code.tolist() == [int(fit.status) for fit in loop]
    np.testing.assert_allclose(batch.coef, [fit.coef for fit in loop], atol=1e-4)
