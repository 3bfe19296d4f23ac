import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

pytestmark = pytest.mark.filterwarnings("ignore:The Identity link")
CLUSTERS = np.arange(oracle.ROWS) % 7


def reference(link, X, y, offset=None, **options):
    """Newton's method makes statsmodels use the observed information."""
    model = sm.GLM(y, sm.add_constant(X), oracle.family(link), offset=offset)
    return model.fit(model.fit(tol=1e-13).params, **{"method": "newton"} | options)


@pytest.mark.parametrize(
    ("link", "ours", "theirs"),
    [
        ("logit", {}, {}),
        ("identity", {}, {}),
        ("identity", {"covariance": "expected"}, {"method": "IRLS", "tol": 1e-13}),
        ("identity", {"covariance": "robust"}, {"cov_type": "HC0"}),
        ("log", {"clusters": CLUSTERS}, {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS}}),
    ],
)
def test_against_statsmodels_on_repeated_rows(link, ours, theirs, x64):
    X, y = oracle.draw(link, 1, level=4)
    weights, offset = np.random.default_rng(0).integers(0, 4, len(y)), X[:, 0] ** 2
    rows = np.arange(len(y)).repeat(weights)
    if "clusters" in ours:
        ours = {"clusters": np.char.add("firm ", CLUSTERS.astype(str))}
        theirs = theirs | {"cov_kwds": {"groups": CLUSTERS[rows]}}
    expected = reference(link, X[rows], y[rows], offset[rows], **theirs)
    new, X[weights == 0] = X[:5].copy(), np.nan
    fit = oracle.fit(link, X, y, weights=weights, offset=offset)
    found = jm.infer(fit, X, y, weights=weights, offset=offset, **ours)

    assert found.ok
    bands = expected.get_prediction(sm.add_constant(new), offset=offset[:5]).conf_int(alpha=0.2)
    for value, truth in [
        (found.parameters, expected.params),
        (found.covariance, expected.cov_params()),
        (found.standard_errors, expected.bse),
        (found.p_values, expected.pvalues),
        (found.confidence_intervals(0.9), expected.conf_int(0.1).T),
        (found.predict_interval(new, offset=offset[:5], level=0.8), bands.T),
        (
            [found.deviance, found.aic, found.bic],
            [expected.deviance, expected.aic, expected.bic_llf],
        ),
        (fit.residuals(X, y, offset=offset)[rows], expected.resid_deviance),
        (fit.residuals(X, y, offset=offset, kind="pearson")[rows], expected.resid_pearson),
    ]:
        np.testing.assert_allclose(value, truth, 1e-5)


def test_binomial_counts_against_statsmodels(x64):
    X, _ = oracle.draw("logit", 0)
    trials = np.arange(len(X)) + 1
    y = np.random.default_rng(0).binomial(trials, 0.2 + 0.5 * X[:, 0] ** 3)
    expected = reference("logit", X, np.column_stack([y, trials - y]), cov_type="HC0")
    fit = jm.fit_logistic(X, y, trials=trials)
    found = jm.infer(fit, X, y, trials=trials, covariance="robust")
    np.testing.assert_allclose(found.standard_errors, expected.bse, 1e-7)
    np.testing.assert_allclose([found.deviance, found.aic], [expected.deviance, expected.aic])
    np.testing.assert_allclose(fit.residuals(X, y, trials=trials), expected.resid_deviance, 1e-7)


def test_float32_errors_for_years_and_their_squares():
    X, y = oracle.draw("log", 0, np.float32)
    X[:, 0] = np.round(1990 + 30 * X[:, 0])
    X[:, 1] = X[:, 0] ** 2
    found = jm.infer(oracle.fit("log", X, y), X, y)
    year = X[:, 0].astype(float) - 2005
    expected = reference("log", np.column_stack([year, year**2, X[:, 2]]), y.astype(float))
    np.testing.assert_allclose(found.standard_errors[2:], expected.bse[2:], 1e-3)
    assert found.standard_errors.dtype == np.float32


@pytest.mark.parametrize(
    ("link", "options", "status", "freedom"),
    [
        ("log", {"l1": [0.1, 0.1, 99]}, jm.Status.PENALIZED, 3),
        ("log", {"l2": 1e9}, jm.Status.PENALIZED, 1),
        ("log", {"lower": [5, -99, -99]}, jm.Status.ON_BOUNDARY, 3),
        ("log", {"lower": [0, -99, -99], "upper": [0, 99, 99]}, jm.Status.SOLVED, 3),
        ("identity", {}, jm.Status.ON_BOUNDARY, 4),
    ],
)
def test_invalid_wald_intervals_are_withheld_and_explained(link, options, status, freedom):
    X, y = oracle.draw(link, 0, np.float32, level=0.1 if link == "identity" else 1)
    found = jm.infer(oracle.fit(link, X, y, **options), X, y)
    assert found.status == status
    assert found.degrees_of_freedom == pytest.approx(freedom, abs=1e-3)
    assert np.isfinite(found.standard_errors).any() == found.ok
    assert np.isfinite(np.array(found.predict_interval(X))).any() == found.ok
    assert ("Wald intervals" in found.summary()) != found.ok


def test_other_data_are_refused():
    X, y = oracle.draw("log", 0, np.float32)
    fit = oracle.fit("log", X, y)
    for other in (X, y[::-1]), (X[:, ::-1], y):
        with pytest.raises(ValueError, match="not made from these data"):
            jm.infer(fit, *other)
    with pytest.raises(ValueError, match="offset must be given again"):
        jm.infer(oracle.fit("log", X, y, offset=X[:, 0] ** 2), X, y)
    with pytest.raises(ValueError, match="level must be a fraction"):
        jm.infer(oracle.fit("log", X, y), X, y).confidence_intervals(95)


def test_the_scale_of_sampling_weights_does_not_matter():
    X, y = oracle.draw("log", 0, np.float32)
    errors = [
        jm.infer(oracle.fit("log", X, y, weights=w), X, y, weights=w, clusters=np.arange(60))
        for w in (X[:, 0] / 100, X[:, 0] * 100)
    ]
    np.testing.assert_allclose(errors[0].standard_errors, errors[1].standard_errors, 1e-4)


def test_likelihood_ratio():
    X, y = oracle.draw("log", 0, np.float32)
    full = oracle.fit("log", X, y)
    reduced = oracle.fit("log", X, y, lower=[-99, 0, 0], upper=[99, 0, 0])
    statistic = 2 * (reference("log", X, y).llf - reference("log", X[:, :1], y).llf)
    test = jm.likelihood_ratio_test(full, reduced)
    assert test.statistic == pytest.approx(statistic, abs=1e-3)
    assert test.p_value == pytest.approx(stats.chi2.sf(statistic, 2), rel=1e-3)
    with pytest.raises(ValueError, match="special case of full"):
        jm.likelihood_ratio_test(reduced, full)
    with pytest.raises(ValueError, match="the same data"):
        jm.likelihood_ratio_test(oracle.fit("log", X, y, weights=np.arange(60) > 5), reduced)
    penalized = jm.likelihood_ratio_test(oracle.fit("log", X, y, l2=1), reduced)
    assert penalized.status == jm.Status.PENALIZED
    assert np.isnan(penalized.p_value)


def test_intervals_cover_simulated_truth_under_vmap():
    X, coef = np.random.default_rng(0).normal(size=(200, 1)).astype(np.float32), 0.5

    def covers(key):
        y = jm.simulate_logistic(key, [coef], 0.0, X)
        low, high = jm.infer(jm.fit_logistic(X, y), X, y).confidence_intervals(0.9)
        return (low[1] < coef) & (coef < high[1])

    keys = jax.random.split(jax.random.key(0), 3000)
    assert np.mean(np.asarray(jax.jit(jax.vmap(covers))(keys))) == pytest.approx(0.9, abs=0.02)


def test_standard_errors_are_differentiable(x64):
    X, y = oracle.draw("log", 0)

    @jax.jit
    @jax.value_and_grad
    def error(X):
        return jm.infer(oracle.fit("log", X, y), X, y, covariance="robust").standard_errors[1]

    direction = np.random.default_rng(0).normal(size=X.shape)
    expected = (error(X + 1e-5 * direction)[0] - error(X - 1e-5 * direction)[0]) / 2e-5
    assert np.vdot(error(X)[1], direction) == pytest.approx(float(expected), rel=1e-6)
