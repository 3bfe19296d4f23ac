import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxopt_models as jm
from benchmarks.preference_lp import chain
from jaxopt_models._preference import partial_order
from jaxopt_models._preference.deduction import peeling
from jaxopt_models._preference.envelope.projection import dot
from tests.support import preference_oracle as oracle

kinds = pytest.mark.parametrize("kind", oracle.KINDS)


def posed(case, dtype=np.float32):
    baskets, strict, weak, queries, reference = case
    prefs = jm.Preferences(baskets.astype(dtype), strict, weak)
    return prefs, queries.astype(dtype), reference.astype(dtype)


def assert_bounds(bounds, expected):
    tolerance = 1e-4 if bounds.lower.dtype == np.float32 else 1e-7
    np.testing.assert_allclose([bounds.lower, bounds.upper], expected, tolerance, tolerance)


@kinds
def test_against_the_linear_programs(kind, dtype):
    for seed in [*range(7), 14, 20]:
        case = oracle.draw(kind, seed)
        if seed % 3 == 2:  # so few strict pairs that many conclusions are weak
            case = case[0], np.resize(case[1][: 1 + seed % 4], (12, 2)), *case[2:]
        prefs, *question = posed(case, dtype)
        comparison, utility = jm.compare(prefs, *question), jm.fit_utility(prefs)
        bounds = jm.utility_bounds(prefs, *question)
        if oracle.is_consistent(*case[:3]):
            expected = oracle.bounds(*case)
            np.testing.assert_array_equal(comparison.verdict, oracle.verdicts(*expected))
            assert_bounds(bounds, expected)
            np.testing.assert_array_equal(comparison.strict, oracle.is_strict(*expected))
            oracle.assert_agrees(utility, prefs)
            assert bounds.lower.dtype == utility.values.dtype == dtype
        else:
            assert comparison.status == bounds.status == utility.status == jm.Status.INCONSISTENT
            assert (comparison.verdict == jm.Verdict.NO_ANSWER).all()
            assert np.isnan([*bounds.lower, *bounds.upper, *utility.values]).all()


@kinds
def test_max_slope_against_the_linear_programs(kind, dtype):
    for seed, max_slope in enumerate([10, 20, 100, 1000] * 2):
        case = oracle.draw(kind, seed, goods=3)
        bounds = jm.utility_bounds(*posed(case, dtype), max_slope=max_slope)
        if oracle.is_consistent(*case[:3], max_slope):
            assert_bounds(bounds, oracle.bounds(*case, max_slope))
        elif oracle.is_consistent(*case[:3]):
            assert bounds.status == jm.Status.SLOPE_TOO_SMALL
        else:
            assert bounds.status == jm.Status.INCONSISTENT


@pytest.mark.parametrize("goods", [1, 20])
def test_few_and_many_goods(goods):
    for kind in "ranking", "partial", "grid":
        case = oracle.draw(kind, 0, goods=goods, queries=3)
        assert_bounds(jm.utility_bounds(*posed(case), max_slope=1e4), oracle.bounds(*case, 1e4))


@pytest.mark.parametrize("shapes", [((), ()), ((), (3,)), ((3,), ()), ((3,), (3,))])
def test_products_over_too_many_goods_to_write_out(shapes):
    a, b = (np.random.default_rng(0).random((200, *shape), np.float32) for shape in shapes)
    np.testing.assert_allclose(jax.jit(dot)(a, b), np.einsum("k...,k...", a, b), rtol=1e-5)
    assert len(jax.make_jaxpr(dot)(a, b).eqns) < 10


def ask_as_the_book_does(baskets):
    prefs = jm.Preferences(baskets, strict=chain(np.sqrt(baskets) @ [1.1, 0.8]))
    return jm.compare(prefs, baskets, [0.5, 0.5]), jm.utility_bounds(prefs, baskets, [0.5, 0.5])


def test_the_book(reference_data):
    table = np.loadtxt(reference_data / "book_baskets.csv", delimiter=",", skiprows=1)
    comparison, bounds = ask_as_the_book_does(table[:, :2])
    wanted = jm.Verdict.REJECTED, jm.Verdict.PREFERRED, jm.Verdict.UNDETERMINED
    assert [(comparison.verdict == verdict).sum() for verdict in wanted] == [21, 14, 5]
    np.testing.assert_allclose([bounds.lower, bounds.upper], table[:, 2:].T, rtol=0, atol=1e-3)


def test_a_twin_of_the_book():
    baskets = np.random.default_rng(0).random((40, 2), np.float32)
    comparison, bounds = ask_as_the_book_does(baskets)
    strict, no_pairs = chain(np.sqrt(baskets) @ [1.1, 0.8]), np.zeros((0, 2))
    expected = oracle.bounds(baskets, strict, no_pairs, baskets, [0.5, 0.5])
    np.testing.assert_array_equal(comparison.verdict, oracle.verdicts(*expected))
    assert_bounds(bounds, expected)


def test_float32_matches_float64_on_huge_utilities_and_skewed_goods():
    no_weak = np.zeros((300, 2))
    cases = [(*oracle.draw("skewed", seed, count=150)[:2], no_weak) for seed in range(3)]
    cases.append(oracle.draw("duplicates", 13, count=150)[:3])  # with a copy nearly in line
    for seed in 1, 2:
        baskets = np.random.default_rng(seed).uniform(size=(150, 2)).astype(np.float32)
        ranking = chain(baskets[:, 1] / (1.05 - baskets[:, 0].astype(float)))
        cases.append((baskets.astype(float), np.resize(ranking, (150, 2)), no_weak))
    for case in cases:
        rough = jm.fit_utility(jm.Preferences(*case)).values
        with jax.enable_x64(True):
            exact = np.asarray(jm.fit_utility(jm.Preferences(*case)).values)
        np.testing.assert_allclose(rough, exact, rtol=1e-3, atol=1e-3, equal_nan=False)
    assert exact.min() < -1e8
    baskets, strict = oracle.draw("ranking", 0, count=150)[:2]
    values = jm.fit_utility(jm.Preferences(baskets, strict, no_weak)).values
    total = (values - values.min()).sum()
    assert total == pytest.approx(oracle.least_total(baskets, strict), rel=1e-4)


def test_a_max_slope_that_only_one_of_very_unlike_goods_comes_near():
    units = np.float32([2**28, 2**28, 1])
    for seed in 5, 63, 142, 171, 211, 227:
        baskets, strict, weak, queries, reference = oracle.draw("ranking", seed, goods=3)
        case = baskets * units, strict, weak, queries * units, reference * units
        rough = jm.utility_bounds(*posed(case), max_slope=1000)
        with jax.enable_x64(True):
            exact = jm.utility_bounds(*posed(case, np.float64), max_slope=1000)
            expected = np.array([exact.lower, exact.upper])
        np.testing.assert_allclose([rough.lower, rough.upper], expected, 2e-3, 2e-3, False)


def test_float32_gives_up_on_utilities_beyond_its_reach():
    baskets = oracle.draw("ranking", 39, count=150)[0]
    ranking = np.resize(chain(baskets[:, 1] / (1.05 - baskets[:, 0])), (150, 2))
    utility = jm.fit_utility(jm.Preferences(baskets, ranking, np.zeros((300, 2))))
    assert utility.status == jm.Status.NOT_CONVERGED


@pytest.mark.parametrize(
    ("stretch", "shift"), [((1e6, 1), 0), ((1e8, 1e3), 0), ((-1e5, 1), 0), ((1, 1), 1e5)]
)
def test_float32_verdicts_far_from_the_data_and_from_the_origin(stretch, shift):
    for seed in range(30):
        baskets, strict, weak, queries, reference = oracle.draw("ranking", seed)
        baskets, queries, reference = (
            np.float32(a + shift) for a in (baskets, queries * stretch, reference)
        )
        case = baskets, strict, weak, queries, reference
        with jax.enable_x64(True):
            exact = jm.compare(*posed(case, np.float64)).verdict
        np.testing.assert_array_equal(jm.compare(*posed(case)).verdict, exact)


def test_bounds_outside_the_data(dtype):
    baskets, strict, weak, queries, reference = oracle.draw("ranking", 0, goods=3)
    case = baskets, strict, weak, queries * [64, -8, 1], reference
    assert_bounds(jm.utility_bounds(*posed(case, dtype), max_slope=1e3), oracle.bounds(*case, 1e3))


@kinds
def test_the_matrix_and_the_possible_winners(kind):
    for seed in range(2):
        baskets, strict, weak, candidates, _ = oracle.draw(kind, seed)
        order = jm.compare_all(jm.Preferences(baskets, strict, weak), candidates)
        if not oracle.is_consistent(baskets, strict, weak):
            assert (order.verdict == jm.Verdict.NO_ANSWER).all()
            assert not order.could_be_best.any()
            continue
        for j, candidate in enumerate(candidates):
            expected = oracle.bounds(baskets, strict, weak, candidates, candidate)
            verdicts = oracle.verdicts(*expected)
            np.testing.assert_array_equal(order.verdict[:, j], verdicts)
            np.testing.assert_array_equal(order.strict[:, j], oracle.is_strict(*expected))
            points, wins = np.vstack([baskets, candidates]), 12 + np.c_[[j] * 6, range(6)]
            assert order.could_be_best[j] == oracle.is_consistent(points, strict, np.r_[weak, wins])
            wins = np.r_[strict, wins[verdicts != jm.Verdict.INDIFFERENT]]
            assert order.could_be_strictly_best[j] == oracle.is_consistent(points, wins, weak)


def test_the_matrix_is_found_although_each_target_repeats_a_basket():
    for seed in 0, 3:
        assert jm.compare_all(jm.Preferences(*oracle.draw("partial", seed, count=150)[:3])).ok


def test_sweeps_change_no_verdict(monkeypatch):
    consumers = [jm.Preferences(*oracle.draw("partial", seed, count=150)[:3]) for seed in range(2)]
    for kind in "duplicates", "tenths", "skewed":
        baskets, strict, weak = oracle.draw(kind, 1, count=150)[:3]
        few = np.arange(150) % 3 == 0
        masks = {"strict_mask": few, "weak_mask": np.tile(few, 2)}
        consumers.append(jm.Preferences(baskets, strict, weak, **masks))
    orders = list(map(jm.compare_all, consumers))
    monkeypatch.setattr(peeling, "_FEW", 150)
    without_sweeps = jax.jit(lambda prefs: partial_order._order_one(prefs, None))
    for prefs, order in zip(consumers, orders, strict=True):
        assert order.ok
        np.testing.assert_array_equal(order.verdict, without_sweeps(prefs).verdict)


def test_with_every_basket_masked_the_utility_is_constant():
    baskets, strict, weak, *_ = oracle.draw("ranking", 0)
    utility = jm.fit_utility(jm.Preferences(baskets * np.nan, strict, weak, basket_mask=[0] * 12))
    assert utility.ok
    np.testing.assert_array_equal(utility(baskets), 0)


def test_masked_consumers_answer_as_each_alone_beside_bad_ones():
    cases = [oracle.draw("partial", count, count) for count in (5, 12, 8)]
    consumers = [jm.Preferences(*case[:3]) for case in cases]
    invalid = jax.jit(jm.Preferences)(cases[0][0] * np.nan)
    batch = jm.Preferences.stack([*consumers, invalid, jm.Preferences(np.eye(2), [(0, 0)])])
    orders, utilities = jax.jit(jax.vmap(lambda p: (jm.compare_all(p), jm.fit_utility(p))))(batch)
    assert orders.status.code[3:].tolist() == [jm.Status.INVALID_BASKETS, jm.Status.INCONSISTENT]
    assert (np.asarray(orders.verdict)[3:] == jm.Verdict.NO_ANSWER).all()
    for k, (baskets, strict, weak, *_) in enumerate(cases):
        order, utility, count = orders[k], utilities[k], len(baskets)
        expected = oracle.verdicts(*oracle.bounds(baskets, strict, weak, baskets, baskets[1]))
        assert order.verdict[:, 1].tolist() == [*expected, *[jm.Verdict.NO_ANSWER] * (12 - count)]
        assert not order.could_be_best[count:].any()
        np.testing.assert_allclose(utility(baskets), utility.values[:count], atol=1e-5)
        assert (np.diff(utility.values[strict]) <= -1 + 1e-5).all()
        assert np.isnan(utility.values).tolist() == [False] * count + [True] * (12 - count)


def test_without_pairs_only_dominance_decides():
    queries = [[1, 1], [0, 0], [1, 0], [0.5, 0.5]]
    verdict = jm.compare(jm.Preferences([[0.3, 0.9]]), queries, [0.5, 0.5]).verdict
    names = [jm.Verdict(v).name for v in verdict.tolist()]
    assert names == ["PREFERRED", "REJECTED", "UNDETERMINED", "INDIFFERENT"]


@given(
    kind=st.sampled_from(["ranking", "partial", "duplicates", "noisy"]),
    seed=st.integers(0, 2**32),
    exponents=st.tuples(st.integers(-6, 6), st.integers(-6, 6)),
)
def test_verdicts_ignore_labels_and_units(kind, seed, exponents):
    case = baskets, strict, weak, queries, reference = oracle.draw(kind, seed)
    order, unit = np.random.default_rng(seed).permutation(len(baskets)), 10.0 ** np.array(exponents)
    label = np.argsort(order)
    other = baskets[order] * unit, label[strict], label[weak], queries * unit, reference * unit
    np.testing.assert_array_equal(
        jm.compare(*posed(other)).verdict, jm.compare(*posed(case)).verdict
    )


@given(
    kind=st.sampled_from(["ranking", "partial", "duplicates", "noisy"]),
    seed=st.integers(0, 2**32),
    order=st.permutations(range(12)).map(np.array),
)
def test_values_and_bounds_ignore_labels(kind, seed, order):
    case = baskets, strict, weak, queries, reference = oracle.draw(kind, seed)
    label = np.argsort(order)
    first = posed(case)
    other = posed((baskets[order], label[strict], label[weak], queries, reference))
    bounds = jm.utility_bounds(*first)
    assert_bounds(jm.utility_bounds(*other), [bounds.lower, bounds.upper])
    values, relabelled = (np.asarray(jm.fit_utility(case[0]).values) for case in (first, other))
    np.testing.assert_allclose(relabelled, values[order], 1e-4, 1e-4)


def test_goods_in_frames_are_matched_by_name():
    case = oracle.draw("ranking", 0)
    prefs, queries, reference = posed(case)
    named = jm.Preferences(pd.DataFrame(prefs.baskets, columns=["tea", "rice"]), *case[1:3])
    swapped = {"rice": queries[:, 1], "tea": queries[:, 0], "shop": list("abcdef")}
    row = pd.Series(reference[::-1], ["rice", "tea"])
    for frame in pd.DataFrame(swapped), pl.DataFrame(swapped):
        verdict = jm.compare(named, frame, row).verdict
        np.testing.assert_array_equal(verdict, oracle.verdicts(*oracle.bounds(*case)))
        np.testing.assert_array_equal(jm.fit_utility(named)(frame), jm.fit_utility(prefs)(queries))
    np.testing.assert_array_equal(jm.compare(named, swapped, dict(row)).verdict, verdict)
    assert jm.compare(named, frame, row).names.tolist() == [
        jm.Verdict(v).name for v in verdict.tolist()
    ]
    with pytest.raises(ValueError, match="reference lacks these goods: rice"):
        jm.compare(named, frame, {"tea": 1})
    with pytest.raises(ValueError, match="candidates lacks these goods: tea"):
        jm.compare_all(named, pd.DataFrame(queries, columns=["rice", "milk"]))


def test_other_pairs_of_the_same_baskets_compile_nothing(compilations):
    baskets, strict, weak, queries, reference = oracle.draw("ranking", 0)

    def ask(prefs):
        jm.compare(prefs, queries, reference), jm.utility_bounds(prefs, queries, reference)
        jm.compare_all(prefs, queries), jm.fit_utility(prefs)

    ask(jm.Preferences(baskets, strict, weak))
    compilations.clear()
    ask(jm.Preferences(baskets, strict[:5]))
    assert not compilations


def test_bad_questions_are_named():
    assert (
        jax.eval_shape(lambda: jm.compare(jm.Preferences(np.eye(2)), [], [0, 0])).strict.size == 0
    )
    with pytest.raises(ValueError, match="prefs must be a Preferences"):
        jm.compare(np.eye(2), [0, 0], [1, 1])
    prefs, queries, reference = posed(oracle.draw("ranking", 0, goods=3))
    for arguments, max_slope, message in [
        ((queries[:, :2], reference), 1, "queries must have shape"),
        ((queries * np.nan, reference), 1, "queries holds NaN"),
        ((queries, reference[:2]), 1, "reference must have shape"),
        ((queries, reference * np.inf), 1, "reference holds NaN or inf"),
        ((queries, reference), -1, "max_slope must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            jm.utility_bounds(prefs, *arguments, max_slope=max_slope)
