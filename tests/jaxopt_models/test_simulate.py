import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxopt_models as jm

KEY = jax.random.key(0)


@pytest.mark.parametrize("mean", [1e-2, 0.3, 7, 30, 40, 9e3, 1e8])
def test_simulated_counts_are_poisson(mean):
    y = jm.simulate_poisson(KEY, [mean], 0, np.ones(20_000), link="identity")
    edges = np.unique(stats.poisson.ppf(np.linspace(0.05, 0.95, 10), mean))
    shares = (np.asarray(y)[:, None] <= edges).mean(0)
    np.testing.assert_allclose(shares, stats.poisson.cdf(edges, mean), atol=0.012)


def test_mixed_means_keep_their_own_tails(dtype):
    means = np.array([0, 1e-3, 2, 29.9, 30.1, 2e4], dtype)
    y = np.asarray(jm.simulate_poisson(KEY, [1], 0, means.repeat(200_000), link="identity"))
    for mean, counts in zip(means, y.reshape(len(means), -1), strict=True):
        assert counts.max() <= stats.poisson.isf(1e-9, mean) or mean == counts.max() == 0
        edge = stats.poisson.isf(2e-3, mean) if mean else 0
        assert (counts > edge).mean() == pytest.approx(stats.poisson.sf(edge, mean), rel=0.3)


def test_coefficients_in_another_order_are_refused():
    X = pd.DataFrame({"a": [1.0, 2.0], "b": [0.0, 1.0]})
    with pytest.raises(ValueError, match="coef has the labels of X's columns in another order"):
        jm.simulate_logistic(KEY, pd.Series({"b": 1.0, "a": 2.0}), 0, X)


def test_simulated_successes_and_impossible_means():
    y = jm.simulate_logistic(KEY, [1], 0.5, np.ones(20_000), offset=-2, trials=10)
    expected = stats.binom.pmf(np.arange(11), 10, stats.logistic.cdf(-0.5))
    np.testing.assert_allclose(
        np.bincount(np.asarray(y, int), minlength=11) / 20_000, expected, atol=0.01
    )
    for logit in 0.5, 16.0:
        y = jm.simulate_logistic(KEY, [-logit], 0, np.ones(20_000), trials=1e8)
        assert np.var(y) == pytest.approx(
            stats.binom.var(1e8, stats.logistic.cdf(-logit)), rel=0.05
        )
    with pytest.raises(ValueError, match="mean that is negative"):
        jm.simulate_poisson(KEY, [-1], 0, np.ones(20_000), link="identity")


def test_successes_are_binomial_also_under_shard_map(sharded):
    cases = [(0, 0.3), (1, 0.5), (7, 0), (7, 1), (19, 0.5), (20, 0.5), (60, 0.8), (1e5, 5e-5)]
    trials, chance = np.array([*cases, (1e5, 2e-4), (1e5, 0.4)]).T
    logits = stats.logistic.ppf(chance).clip(-200, 200)
    draws = sharded(lambda key: jm.simulate_logistic(key, [1], 0, logits, trials=trials))(
        jax.random.split(KEY, 40_000)
    )
    for counts, n, p in zip(np.asarray(draws).T, trials, chance, strict=True):
        values, times = np.unique(counts, return_counts=True)
        assert stats.binom.pmf(values, n, p).min() > 0
        np.testing.assert_allclose(
            times.cumsum() / 40_000, stats.binom.cdf(values, n, p), atol=0.01
        )


def test_counts_from_shared_means_under_shard_map(sharded):
    keys = jax.random.split(KEY, 4000)
    counts = sharded(lambda key: jm.simulate_poisson(key, [3], 0, [1], link="identity"))(keys)
    assert (np.mean(counts), np.var(counts)) == pytest.approx((3, 3), rel=0.08)


@pytest.mark.parametrize(
    ("coef", "trials", "message"),
    [(1.0, 2.5, "^trials must be whole"), (np.nan, 2, "^coef, .*NaN")],
)
def test_a_message_names_one_cause(coef, trials, message):
    with pytest.raises(ValueError, match=message):
        jm.simulate_logistic(KEY, [coef], 0, [1.0, 2.0], trials=trials)
