"""Conflicts and nearest utilities."""

import jax
import numpy as np
import pytest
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
    circle = np.column_stack([np.arange(12), np.arange(1, 13) % 12])
    conflict = jm.find_conflict(jm.Preferences(baskets, circle, [(7, 5)] * 24))
    assert np.flatnonzero(conflict.strict).tolist() == [5, 6]
    assert conflict.weak.sum() == 1
    assert "is at least as good as basket 5" in str(conflict)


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
