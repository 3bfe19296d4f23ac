import numpy as np
import pandas as pd
import pytest

import jaxopt_models as jm
from jaxopt_models.plots import plot_fit, plot_path, plot_residuals, plot_verdicts
from tests.support import regression_oracle as oracle


def test_plot_fit_draws_the_fitted_line():
    u, y = [0, 1, 2, 3], [1, 3, 5, 7]
    ax = plot_fit(jm.fit_poisson(u, y, link="identity"), u, pd.Series(y, name="visits"))
    assert ax.get_ylabel() == "visits"
    grid, mean = ax.lines[1].get_data()
    np.testing.assert_allclose(mean, 1 + 2 * grid, rtol=1e-5)


def test_plot_verdicts_puts_each_region_in_its_place():
    prefs = jm.Preferences([[1, 0], [0, 1]], strict=[(0, 1)])
    regions = plot_verdicts(prefs, [0, 1], resolution=4).collections[0].get_array()
    assert regions[0, 0] == jm.Verdict.REJECTED
    assert regions[1, -1] == jm.Verdict.PREFERRED
    assert regions[0, -1] == jm.Verdict.UNDETERMINED
    with pytest.raises(ValueError, match="No concave nondecreasing utility"):
        plot_verdicts(jm.Preferences([[0, 0], [1, 1]], strict=[(0, 1)]), [0, 1], resolution=4)


def test_plot_verdicts_knows_goods_by_name():
    prefs = jm.Preferences(pd.DataFrame({"tea": [1, 0], "rice": [0, 1]}), strict=[(0, 1)])
    ax = plot_verdicts(prefs, pd.Series({"rice": 1, "tea": 0}), resolution=4)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("tea", "rice")
    assert ax.lines[-1].get_xydata().tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="limits must hold"):
        plot_verdicts(prefs, [0, 1], limits=[(0, np.nan), (0, 1)])


def test_bands_residuals_and_paths():
    X, y = oracle.draw("log", 0, np.float32)
    fit = oracle.fit("log", X, y)
    mean = np.asarray(fit.predict(X))
    rows, bins = plot_residuals(fit, X, y).lines
    np.testing.assert_allclose(rows.get_ydata(), (y - mean) / mean**0.5, atol=1e-5)
    assert bins.get_ydata()[0] == pytest.approx(rows.get_ydata()[np.argsort(mean)[:8]].mean())

    inference = jm.infer(oracle.fit("log", X[:, 0], y), X[:, 0], y)
    band = plot_fit(inference, X[:, 0], y).collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(inference.predict_interval(X[:, 0])[1].max())

    path = jm.fit_path(X, y, link="log", length=8)
    np.testing.assert_array_equal(plot_path(path).lines[1].get_ydata(), path.fits.coef[:, 1])


def test_plots_of_a_formula_with_ties():
    table = pd.DataFrame({"x": [1, 2, 4] * 20, "y": np.arange(60) // 10})
    fit = jm.fit_poisson("y ~ np.log(x) + x", table, link="log")
    grid, mean = plot_fit(fit, "y ~ np.log(x) + x", table).lines[1].get_data()
    np.testing.assert_allclose(
        np.array([grid, mean])[:, [0, -1]], [[1, 4], table.groupby("x").y.mean()[[1, 4]]], 1e-4
    )
    np.testing.assert_allclose(
        plot_residuals(fit, table, table.y).lines[1].get_ydata(), 0, atol=1e-4
    )
