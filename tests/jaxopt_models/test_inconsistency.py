"""Conflicts and nearest utilities."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads

import jaxopt_models as jm
from tests.support import preference_oracle as oracle


def noisy(kind, seed, **sizes):
    return oracle.spoil(*oracle.draw(kind, seed, **sizes)[:3], seed, [0.03, 0.1, 0.3][seed % 3])


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_a_conflict_is_inconsistent_and_has_no_spare_pair(kind):
    for seed in range(9):
        baskets, strict, weak = noisy(kind, seed)
        conflict = jm.find_conflict(jm.Preferences(baskets, strict, weak))
        assert conflict.ok
        assert conflict.found != oracle.is_consistent(baskets, strict, weak)
        chosen = np.concatenate([conflict.strict, conflict.weak])
        for spared in [None, *np.flatnonzero(chosen)] if conflict.found else []:
            rest = np.split(chosen & (np.arange(len(chosen)) != spared), [len(strict)])
            agrees = oracle.is_consistent(baskets, strict[rest[0]], weak[rest[1]])
            assert agrees == (spared is not None)


def test_the_shortest_circle_is_the_conflict():
    angles = np.linspace(0, 1.5, 12)
    baskets = -np.column_stack([np.cos(angles), np.sin(angles)])  # none dominates a mixture
    frame = pd.DataFrame(baskets, columns=["tea", "rice"])
    circle = np.column_stack([np.arange(12), np.arange(1, 13) % 12])
    conflict = jm.find_conflict(jm.Preferences(frame, circle, [(7, 5)] * 24))
    assert np.flatnonzero(conflict.strict).tolist() == [5, 6]
    assert conflict.weak.sum() == 1
    assert "is at least as good as basket 5 (tea -0.7764, rice -0.6302)" in str(conflict)


def assert_nearest(baskets, strict, weak, dtype):
    prefs = jm.Preferences(baskets.astype(dtype), strict, weak)
    utility, tolerance = jm.fit_nearest_utility(prefs), 1e-4 if dtype == np.float32 else 1e-8
    least = oracle.least_violation(baskets, strict, weak)
    np.testing.assert_allclose(utility.violation, least, tolerance, tolerance)
    np.testing.assert_allclose(utility.inconsistency, least / len(strict), tolerance, tolerance)
    oracle.assert_agrees(utility, prefs, utility.strict_violations, utility.weak_violations)


@pytest.mark.parametrize("kind", oracle.KINDS)
def test_least_violation_against_the_linear_program(kind, dtype):
    for seed in range(12):
        assert_nearest(*noisy(kind, seed), dtype)


def test_least_violation_with_large_degenerate_classes():
    for kind, seed in ("partial", 25), ("tenths", 29), ("grid", 9), ("skewed", 3), ("ranking", 2):
        assert_nearest(*noisy(kind, seed, count=40, goods=3), np.float32)


def test_the_nearest_utility_to_consistent_data_violates_nothing():
    baskets, strict, weak = oracle.draw("ranking", 0)[:3]
    utility = jm.fit_nearest_utility(jm.Preferences(baskets, strict, weak))
    assert utility.violation == 0
    total = (utility.values - utility.values.min()).sum()
    assert total == pytest.approx(oracle.least_total(baskets, strict), rel=1e-5)


def test_derivatives_match_finite_differences(x64):
    @jax.jit
    def answers(strict, weak, baskets):
        utility = jm.fit_nearest_utility(jm.Preferences(baskets, strict, weak))
        return utility.violation, utility.values

    for seed in range(12):
        baskets, strict, weak = noisy("ranking", seed)
        check_grads(
            lambda b, s=strict, w=weak: answers(s, w, b), [baskets], 1, ["rev"], 1e-4, 1e-4, 1e-8
        )


@given(seed=st.integers(0, 2**32), order=st.permutations(range(12)).map(np.array))
def test_inconsistency_ignores_labels(seed, order):
    (baskets, strict, weak), label = noisy("partial", seed), np.argsort(order)
    prefs = jm.Preferences(np.float32(baskets), strict, weak)
    other = jm.Preferences(prefs.baskets[order], label[strict][::-1], label[weak])
    violation = float(jm.fit_nearest_utility(prefs).violation)
    assert jm.fit_nearest_utility(other).violation == pytest.approx(violation, 1e-4, 1e-4)
    assert jm.find_conflict(other).found == (violation > 0)


@jax.jit
def batch_answers(baskets, strict, weak):
    def answers(*data):
        prefs = jm.Preferences(*data)
        return jm.find_conflict(prefs), jm.fit_nearest_utility(prefs)

    def loss(baskets):
        conflict, utility = jax.vmap(answers)(baskets, strict, weak)
        return utility.violation.sum(where=utility.ok), (conflict, utility)

    return jax.grad(loss, has_aux=True)(baskets)


@settings(max_examples=10)
@given(
    seed=st.integers(0, 2**32),
    bad=st.integers(0, 2),
    fault=st.sampled_from([jm.Status.INVALID_BASKETS, jm.Status.INVALID_STRICT]),
)
def test_a_batch_equals_a_loop_whatever_one_member_holds(seed, bad, fault):
    cases = [noisy("ranking", seed), noisy("noisy", seed), oracle.draw("partial", seed)[:3]]
    baskets, strict, weak = map(np.stack, zip(*cases, strict=True))
    baskets = np.float32(baskets)
    clean_gradient, _ = batch_answers(baskets, strict, weak)
    if fault == jm.Status.INVALID_BASKETS:
        baskets[bad, 3] = np.nan
    else:
        strict[bad, 3] = 99
    gradient, answers = jax.device_get(batch_answers(baskets, strict, weak))
    conflict, utility = answers

    assert all(answer.status[bad] == fault for answer in answers)
    assert not conflict.found[bad]
    assert np.isnan(utility.violation[bad])
    np.testing.assert_array_equal(gradient[bad], 0)
    for k in {0, 1, 2} - {bad}:
        prefs = jm.Preferences(baskets[k], strict[k], weak[k])
        np.testing.assert_array_equal(conflict.strict[k], jm.find_conflict(prefs).strict)
        alone = jm.fit_nearest_utility(prefs).violation
        np.testing.assert_allclose(utility.violation[k], alone, 1e-4, 1e-4, equal_nan=False)
        np.testing.assert_array_equal(gradient[k], np.asarray(clean_gradient)[k])
