import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxopt_models as jm
import mimic_jax as mj


def draw(key, scale, code):
    return {"x": jax.random.uniform(key, (2,)) * scale, "digits": len(code)}


def test_a_grid_is_tidy_and_equals_a_loop(compilations):
    grid, seeds = {"scale": np.array([0.1, 3.0]), "code": ["007", "1e-3"]}, [5, 2**32 - 1, 0]
    frame = jm.sweep_grid(draw, grid, seeds=seeds)
    assert len(compilations) == 2
    assert list(frame.columns) == ["scale", "code", "seed", "digits", "x[0]", "x[1]"]
    combinations = itertools.product(*grid.values(), seeds)
    for row, (scale, code, seed) in zip(frame.values.tolist(), combinations, strict=True):
        x = draw(jax.random.key(seed), float(scale), code)["x"]
        assert row == pytest.approx([scale, code, seed, len(code), *x.tolist()])


def test_static_settings_and_labelled_objects():
    def fn(key, size, reduce, negate):
        return reduce(jnp.arange(size)) * (-1 if negate else 1)

    grid = {"size": [3, 4], "reduce": {"sum": jnp.sum, "max": jnp.max}, "negate": [True]}
    frame = jm.sweep_grid(fn, grid, seeds=1, static="size")
    assert frame.values.tolist() == [
        [3, "sum", True, 0, -3],
        [3, "max", True, 0, -2],
        [4, "sum", True, 0, -6],
        [4, "max", True, 0, -3],
    ]


def test_results_bring_their_status_and_failures_are_counted():
    def fn(key, code):
        # The packages' own types, without the cost of compiling their solvers.
        fit = jax.eval_shape(lambda: jm.fit_logistic([0.0, 1.0], [0, 1]))
        run = jax.eval_shape(lambda: mj.maximize(jnp.sum, mj.Binary(2), key, population_size=4))
        fit, run = jax.tree.map(lambda a: jnp.ones(a.shape, a.dtype), (fit, run))
        return {"fit": fit.replace(status=jm.StatusArray(code)), "run": run}

    frame = jm.sweep_grid(fn, {"code": [0, 2]}, seeds=3)
    assert frame["fit.status"].tolist()[2:4] == [str(jm.Status(0)), str(jm.Status(2))]
    assert frame["run.status"][0] == str(mj.Status(1))
    assert frame.columns.get_loc("run.status") < frame.columns.get_loc("fit.coef[0]")
    assert not [name for name in frame if "details" in name or "history" in name]
    summary = jm.summarize_seeds(frame).set_index(["quantity", "code"])
    assert summary.loc["fit.coef[0]", "failed"].tolist() == [0, 3]
    assert summary.loc["fit.ok", "mean"].tolist() == [1, 0]
    assert summary.loc["run.best[1]", "failed"].tolist() == [0, 0]


def test_each_member_of_a_batch_of_results_fails_alone():
    def fn(key):
        fit = jax.eval_shape(lambda: jm.fit_logistic([0.0, 1.0], [0, 1]))
        fits = jax.tree.map(lambda a: jnp.ones((2, *a.shape), a.dtype), fit)
        return {"fits": fits.replace(status=jm.StatusArray(jnp.array([0, 2]))), "x": jnp.ones(2)}

    summary = jm.summarize_seeds(jm.sweep_grid(fn, {}, seeds=3)).set_index("quantity")
    names = ["fits.coef[0, 0]", "fits.coef[1, 0]", "fits.intercept[1]", "fits.ok[1]", "x[1]"]
    assert summary.loc[names, "failed"].tolist() == [0, 3, 3, 0, 0]


def test_a_size_that_should_be_static_is_named_and_can_be_corrected(tmp_path):
    def call(fn=lambda key, size: jnp.ones(size).sum(), **options):
        return jm.sweep_grid(fn, {"size": [4]}, seeds=1, checkpoint_dir=tmp_path, **options)

    for fn in (
        lambda key, size: jnp.ones(size),
        lambda key, size: range(size),
        lambda key, size: mj.maximize(jnp.sum, mj.Binary(2), key, population_size=size),
    ):
        with pytest.raises((TypeError, ValueError), match=r"static=\['size'\]"):
            call(fn)
    assert call(static="size")["value"].tolist() == [4]


def test_a_grid_resumes_and_refuses_another(tmp_path, compilations):
    def call(codes=("a", "bc"), seeds=3, fn=draw):
        grid = {"scale": [1.0, 2.0], "code": codes}
        return jm.sweep_grid(fn, grid, seeds=seeds, checkpoint_dir=tmp_path)

    first = call()
    pd.testing.assert_frame_equal(call(), first)
    assert jm.load_sweep(tmp_path / "1").results["result['digits']"].tolist() == [2] * 6
    for other, cause in [
        (lambda: call(codes=("a", "de")), "other values of code"),
        (lambda: call(seeds=4), "other seeds"),
        (lambda: call(fn=lambda key, scale, code: draw(key, -scale, code)), "fn has changed"),
        (lambda: jm.sweep(abs, [1], checkpoint_dir=tmp_path), "made by sweep_grid"),
        (lambda: jm.sweep_grid(abs, {}, seeds=1, checkpoint_dir=tmp_path / "0"), "not made by"),
        (lambda: jm.load_sweep(tmp_path), "holds a grid"),
    ]:
        with pytest.raises(ValueError, match=cause):
            other()


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"a": "abc"}, {}, "must be a list"),
        ({"a": 1.0}, {}, "must be a list"),
        ({"a": []}, {}, "at least one"),
        ({"a": [1, 1.0]}, {}, "none twice"),
        ({"a": [mj.Tree()]}, {}, "Name them"),
        ({"a": [2**40]}, {}, "too large for int32"),
        ({"a": [1, 10**30]}, {}, "too large for int32"),
        ({"a": [0.5, 10**400]}, {}, "too large even for a float"),
        ({"seed": [1]}, {}, "Seeds go in seeds"),
        ({"value": [1]}, {}, "Two columns would be named 'value'"),
        ({"a": [1]}, {"static": ["b"]}, "static names 'b'"),
        ({"a": [1]}, {"seeds": [1, 1]}, "distinct integers"),
        ({"a": [1]}, {"seeds": [2**32]}, "distinct integers"),
        ({"a": [1]}, {"seeds": jax.random.key(0)}, "seeds must be"),
        ({"a": [1]}, {"seeds": iter([0, 1])}, "seeds must be"),
        ({"a": [1]}, {"seeds": 10**12}, "at most"),
        (dict.fromkeys("abcde", range(100)), {}, "10,000,000,000 rows"),
        ({"width": [10_001]}, {"static": "width"}, "Return less"),
    ],
)
def test_bad_grids_are_named(grid, options, message):
    with pytest.raises(ValueError, match=message):
        jm.sweep_grid(lambda key, width=1, **_: jnp.zeros(width), grid, **{"seeds": 1} | options)


def test_arguments_of_the_wrong_kind_are_named():
    with pytest.raises(ValueError, match="fn must be a function"):
        jm.sweep_grid({"scale": [1.0]}, draw, seeds=1)
    with pytest.raises(ValueError, match="frame must be a data frame"):
        jm.summarize_seeds(np.ones(3))


@given(st.integers(0, 999), st.integers(1, 80), st.sampled_from([0.5, 0.9, 0.95]))
def test_summaries_agree_with_scipy(seed, count, level):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=count)
    x = rng.permutation(np.append(values, [np.nan, 1e9]))
    frame = pd.DataFrame({"seed": range(len(x)), "x": x, "ok": x != 1e9})
    row = jm.summarize_seeds(frame, level=level).iloc[0]
    assert (row.quantity, row.runs, row.failed) == ("x", count + 2, 2)
    assert (row["median"], row["mean"]) == pytest.approx((np.median(values), values.mean()))
    low, high = stats.quantile_test(values).confidence_interval(level)
    np.testing.assert_array_equal(
        [row.median_lower, row.median_upper], [-np.inf, np.inf] if np.isnan(low) else [low, high]
    )
    for beyond in (values < row.lower).sum(), (values > row.upper).sum():
        assert beyond <= count * (1 - level) / 2 + 1e-9 < beyond + 1


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, dict])
def test_no_group_is_lost(kind):
    frame = kind(
        {
            "code": ["10", None, "09", "10"],
            "rate": [1, 1, 2, 2],
            "seed": [0, 0, 0, 0],
            "x": [1.0, 2.0, None, 4.0],
        }
    )
    summary = jm.summarize_seeds(frame, by="code")
    assert summary["code"].fillna("missing").tolist() == ["10", "missing", "09"]
    assert summary[["runs", "failed"]].values.tolist() == [[2, 0], [1, 0], [1, 1]]
    np.testing.assert_array_equal(summary["median"], [2.5, 2, np.nan])
    assert len(jm.summarize_seeds(frame)) == 4
    for options, message in ({"by": "size"}, "by names 'size'"), ({"level": 95}, "level must"):
        with pytest.raises(ValueError, match=message):
            jm.summarize_seeds(frame, **options)
