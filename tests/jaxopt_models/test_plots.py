import numpy as np
import pytest

import jaxopt_models as jm
from jaxopt_models.plots import plot_fit, plot_verdicts


def test_plot_fit_draws_the_fitted_line():
    u, y = [0, 1, 2, 3], [1, 3, 5, 7]
    grid, mean = plot_fit(jm.fit_poisson(u, y, link="identity"), u, y).lines[1].get_data()
    np.testing.assert_allclose(mean, 1 + 2 * grid, rtol=1e-5)


def test_plot_verdicts_puts_each_region_in_its_place():
    prefs = jm.Preferences([[1, 0], [0, 1]], strict=[(0, 1)])
    regions = plot_verdicts(prefs, [0, 1], resolution=4).collections[0].get_array()
    assert regions[0, 0] == jm.Verdict.REJECTED
    assert regions[1, -1] == jm.Verdict.PREFERRED
    assert regions[0, -1] == jm.Verdict.UNDETERMINED
    with pytest.raises(ValueError, match="No concave nondecreasing utility"):
        plot_verdicts(jm.Preferences([[0, 0], [1, 1]], strict=[(0, 1)]), [0, 1], resolution=4)
