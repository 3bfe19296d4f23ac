import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import jaxopt_models as jm
from tests.support import regression_oracle as oracle

X, Y = oracle.draw("log", 0, np.float32)
NAMES = "age", "größe <b>", "price $"
TABLE = {"y": Y, "x": X[:, 0], "shop": ["north", "south", "east"] * 20, "exposure": X[:, 1]}
libraries = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


@libraries
def test_names_reach_the_summary_and_select_columns(frame, compilations):
    plain = jm.infer(oracle.fit("log", X, Y), X, Y)
    compilations.clear()
    table = frame(dict(zip(NAMES, X.T, strict=True)))
    fit = oracle.fit("log", table, Y)
    inference = jm.infer(fit, table, Y)
    assert not compilations
    assert fit.names == NAMES
    row = inference.summary().splitlines()[6]
    assert row.startswith(NAMES[1])
    assert float(row.split()[3]) == pytest.approx(float(plain.standard_errors[2]), rel=1e-3)
    assert "<b>" not in inference.summary()._repr_html_()
    np.testing.assert_array_equal(fit.predict(table[list(NAMES[::-1])]), fit.predict(X))
    with pytest.raises(ValueError, match="lacks these columns of the fit: age"):
        fit.predict(frame(dict(zip(("other", *NAMES[1:]), X.T, strict=True))))


@libraries
@pytest.mark.parametrize("formula", ["y ~ center(x) + shop", "y ~ 0 + C(shop)"])
def test_formulas_match_statsmodels(frame, formula):
    table, known = frame(TABLE), pd.DataFrame(TABLE)
    expected = smf.glm(formula, known, family=oracle.family("log"), offset=X[:, 1]).fit()
    fit = jm.fit_poisson(formula, table, link="log", offset="exposure")
    inference = jm.infer(fit, formula, table, offset="exposure")
    names = [name.replace("intercept", "Intercept") for name in inference.names]
    np.testing.assert_allclose(inference.parameters, expected.params[names], atol=1e-5)
    np.testing.assert_allclose(inference.standard_errors, expected.bse[names], 1e-4)
    # Two rows lack a category and have another mean, so the fit's own encoding must be used.
    np.testing.assert_allclose(fit.predict(table[:2], offset="exposure"), expected.mu[:2], 1e-5)
    residuals = fit.residuals(formula, table[:2], kind="response")  # the offset is remembered
    np.testing.assert_allclose(residuals, expected.resid_response[:2], atol=1e-4)
    with pytest.raises(ValueError, match="west"):
        fit.predict(frame({"x": [1.0], "shop": ["west"], "exposure": [0.0]}))


@libraries
def test_missing_values_in_a_formula_are_never_dropped_silently(frame):
    table = frame(TABLE | {"x": np.r_[np.nan, X[1:, 0]], "shop": [None, *TABLE["shop"][1:]]})
    if frame is pd.DataFrame:
        table.index = np.arange(60) % 2
    with pytest.raises(ValueError, match=r"missing values .* in x, shop"):
        jm.fit_poisson("y ~ x + shop", table, link="log")
    fit = jm.fit_poisson("y ~ center(x) + shop", table, link="log", weights=np.arange(60) > 0)
    expected = smf.poisson("y ~ x + shop", pd.DataFrame(TABLE)[1:]).fit(disp=False)
    np.testing.assert_allclose(fit.predict(table), [np.nan, *expected.predict()], 1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ nothing", {}, "nothing"),
        ("x + shop", {}, "one numeric response"),
        ("shop ~ x", {}, "one numeric response"),
        ("y ~ x | shop", {}, "response ~ terms"),
        ("y ~ (x", {}, "cannot be read"),
        ("y ~ x", {"weights": "w"}, "weights names the column 'w'"),
    ],
)
def test_bad_formulas(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jm.fit_poisson(formula, pd.DataFrame(TABLE), link="log", **options)


def test_categories_as_pandas_holds_them():
    table = pd.DataFrame(TABLE | {"kind": np.arange(60) % 3 * 5})
    means = table.groupby("kind").y.mean()
    unused = table.assign(kind=pd.Categorical(table.kind, [0, 5, 10, 99]))
    fit = jm.fit_poisson("y ~ kind", unused, link="log")
    np.testing.assert_allclose(fit.predict(pd.DataFrame({"kind": [10, 0]})), means[[10, 0]], 1e-5)
    fit = jm.fit_poisson("y ~ shop", table.convert_dtypes(), link="log")
    np.testing.assert_allclose(fit.predict(table.shop[:3]), means, 1e-5)


def test_a_row_of_a_frame_is_matched_by_name():
    table = pd.DataFrame(X, columns=NAMES)
    fit = oracle.fit("log", table, Y)
    np.testing.assert_allclose(fit.predict(table.iloc[4, ::-1]), fit.predict(X)[4:5], 1e-6)


def test_results_print_as_short_tables():
    table = pd.DataFrame(X, columns=NAMES)
    fit = oracle.fit("log", table, Y)
    assert repr(fit).splitlines()[-3].split() == ["age", f"{fit.coef[0]:#.5g}"]
    assert "ShapeDtypeStruct(shape=(3,)" in repr(jax.eval_shape(lambda: fit))

    fits = jax.tree.map(lambda a: np.stack([a] * 100), fit)
    fits.coef[:, 0], fits.status.code[0] = np.arange(100), jm.Status.SEPARATED
    assert repr(fits).splitlines()[-3].split() == ["age", "1.0000", "50.000", "99.000"]
    path = jm.Path(l1=np.arange(100.0), l2=np.zeros(100), fits=fits)
    assert len(repr(path).splitlines()) == 15
    assert repr(path).splitlines()[-1].split() == ["99", "99", "3", f"{fit.log_likelihood:.2f}"]


def test_a_p_value_that_underflows_prints_as_a_bound():
    inference = jm.infer(oracle.fit("log", X, 1000 * Y), X, 1000 * Y)
    assert inference.summary().splitlines()[4].split()[4] == "<1e-37"
