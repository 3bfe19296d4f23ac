import jax
import numpy as np
import pytest
from scipy import stats

import jaxopt_models as jm

KEY = jax.random.key(0)


@pytest.mark.parametrize("mean", [0.3, 40, 9e3, 1e8])
def test_simulated_counts_are_poisson(mean):
    y = jm.simulate_poisson(KEY, [mean], 0, np.ones(20_000), link="identity")
    edges = np.unique(stats.poisson.ppf(np.linspace(0.05, 0.95, 10), mean))
    shares = (np.asarray(y)[:, None] <= edges).mean(0)
    np.testing.assert_allclose(shares, stats.poisson.cdf(edges, mean), atol=0.012)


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
