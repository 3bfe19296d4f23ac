"""The examples that train through a solver. Each returns its baselines' scores, then its own."""

import re

import jax
import numpy as np
import pytest
import statsmodels.api as sm

from examples import basket_encoding, exact_last_layer, label_weights, select_features


@pytest.fixture(autouse=True)
def standard_promotion():
    """Optax does not run under the strict rules."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def test_learnt_weights_beat_one_weight_and_a_filter(capsys):
    uniform, filtered, learnt = np.mean([label_weights.main(seed) for seed in range(6)], axis=0)
    assert learnt < filtered - 0.005
    assert learnt < uniform - 0.02
    weights = re.findall(r"([\d.]+) for clean batches, ([\d.]+)", capsys.readouterr().out)
    clean, corrupted = np.array(weights, float).T
    assert clean.min() > 4 * corrupted.max()


def test_an_exact_last_layer_beats_free_ones():
    free, exact = exact_last_layer.main()
    assert exact < free - 0.03


def test_a_layer_trained_on_the_profit_beats_planning_from_a_forecast():
    pytest.importorskip("cvxpy")
    from examples import constrained_layer

    planned, trained = constrained_layer.main()
    assert trained > planned + 0.05


def test_a_learnt_encoding_beats_linear_utilities():
    linear, encoded = basket_encoding.main()
    assert encoded < 0.9 * linear


def test_mimic_finds_the_least_bic_and_beats_the_lasso(capsys):
    lasso, chosen = np.mean([select_features.main(seed) for seed in range(5)], axis=0)
    assert chosen < lasso - 0.005
    found = re.findall(r"in (\d+) fits: \[(.*)\], BIC ([\d.]+)", capsys.readouterr().out)
    assert len(found) == 10
    for seed, (mimic, exhaustive) in enumerate(zip(found[::2], found[1::2], strict=True)):
        assert 16 * int(mimic[0]) < int(exhaustive[0]) == 2**14
        assert mimic[1] == exhaustive[1]
        X, y = select_features.simulate(np.random.default_rng(seed))
        rows, columns = slice(select_features.ROWS), list(map(int, mimic[1].split()))
        oracle = sm.Poisson(y[rows], sm.add_constant(X[rows, columns])).fit(disp=False)
        assert float(mimic[2]) == pytest.approx(oracle.bic, abs=0.01)
