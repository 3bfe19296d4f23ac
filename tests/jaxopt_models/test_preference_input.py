"""Building preferences from pairs, scores, rankings and choices."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

import jaxopt_models as jm

BASKETS = np.arange(12.0).reshape(6, 2)


def stated(prefs):
    strict, weak = (
        np.asarray(pairs)[np.asarray(mask)].tolist()
        for pairs, mask in ((prefs.strict, prefs.strict_mask), (prefs.weak, prefs.weak_mask))
    )
    return set(map(tuple, strict)), set(map(tuple, weak))


def assert_orders_by(prefs, scores, present):
    strict, weak = stated(prefs)
    graph = np.zeros((6, 6))
    for pair in strict | weak:
        graph[pair] = 1
    expected = (scores[:, None] >= scores) & present[:, None] & present | np.eye(6, dtype=bool)
    np.testing.assert_array_equal(shortest_path(graph) < np.inf, expected)
    assert all(scores[i] > scores[j] for i, j in strict)
    assert all(scores[i] == scores[j] for i, j in weak)


@jax.jit
def traced_from_scores(scores, mask):
    return jm.Preferences.from_scores(BASKETS, scores, basket_mask=mask)


@given(
    scores=st.lists(st.integers(0, 3), min_size=6, max_size=6).map(np.uint8),
    present=st.lists(st.booleans(), min_size=6, max_size=6).map(np.array),
)
def test_scores_and_rankings_state_exactly_their_order(scores, present):
    ties = [np.flatnonzero(scores == score).tolist() for score in (3, 2, 1, 0)]
    for prefs in (
        jm.Preferences.from_scores(BASKETS, scores, basket_mask=present),
        traced_from_scores(np.where(present, scores, np.nan), present),
        jm.Preferences.from_ranking(BASKETS, ties, basket_mask=present),
    ):
        assert prefs.code == jm.Status.SOLVED
        assert_orders_by(prefs, scores, present)


def test_scores_that_differ_only_in_float64_are_not_tied():
    scores = 1e9 + np.arange(6)
    prefs = jm.Preferences.from_scores(pd.DataFrame(BASKETS), pd.Series(scores))
    present = np.ones(6, bool)
    assert_orders_by(prefs, scores, present)
    build = jax.jit(lambda mask: jm.Preferences.from_scores(BASKETS, scores, basket_mask=mask))
    assert_orders_by(build(present), scores, present)


def test_a_series_in_another_order_than_the_baskets_is_refused():
    frame, scores = pd.DataFrame(BASKETS), pd.Series([3, 1, 2, 6, 5, 4]).sort_values()
    with pytest.raises(ValueError, match="scores has the labels of baskets in another order"):
        jm.Preferences.from_scores(frame, scores)
    with pytest.raises(ValueError, match="basket_mask has the labels of baskets in another order"):
        jm.Preferences(frame, basket_mask=scores > 2)


def test_integers_of_any_width_survive_jit():
    baskets = np.arange(300) * 2**33
    prefs = jax.jit(lambda pairs: jm.Preferences(baskets, pairs))(np.uint8([[200, 1]]))
    assert prefs.code == jm.Status.SOLVED
    np.testing.assert_array_equal(prefs.baskets[:, 0], baskets)


def test_ties_in_any_container():
    def build(ranking):
        return jm.Preferences.from_ranking(BASKETS, ranking)

    expected = stated(build([3, [1, 2]]))
    assert stated(jax.jit(build)([3, [1, 2]])) == expected
    for ranking in pd.Series([[3], [1, 2]]), [3, frozenset({1, 2})], reversed([(1, 2), 3]):
        assert stated(build(ranking)) == expected


def test_a_padded_ranking():
    def build(ranking):
        return jm.Preferences.from_ranking(BASKETS, ranking, ranking_mask=ranking >= 0)

    ranking = np.array([4, -1, 0, 2, -1])
    assert stated(build(ranking)) == stated(jax.jit(build)(ranking)) == ({(4, 0), (0, 2)}, set())


def test_choices_beat_the_rest_of_their_menus():
    expected = {(2, 1), (2, 3), (5, 4)}
    ragged = jm.Preferences.from_choices(BASKETS, [[1, 2, 3], {4, 5}, [0]], [2, 5, 0])
    assert stated(ragged) == (expected, set())

    @jax.jit
    def padded(menus, choices):
        return jm.Preferences.from_choices(
            BASKETS, menus, choices, strict=False, menu_mask=menus >= 0
        )

    prefs = padded(np.array([[1, 2, 3], [4, -1, 5], [-1, -1, -1]]), np.array([2, 5, -1]))
    assert stated(prefs) == (set(), expected)
    assert prefs.code == jm.Status.SOLVED


def test_short_menus_gain_no_basket():
    menus = pd.Series([[1, 2], [3, 4, 5]]).to_numpy()
    prefs = jm.Preferences.from_choices(BASKETS, menus, [1, 5], menu_mask=[[1, 1, 1], [0, 1, 1]])
    assert stated(prefs) == ({(1, 2), (5, 4)}, set())
    assert stated(jm.Preferences.from_choices(BASKETS, [], [])) == (set(), set())


@pytest.mark.parametrize(
    "arguments",
    [{"menus": None}, {"menus": [0, 1]}, {"menus": {0: [0, 2], 1: [1, 2]}}, {"strict": [0, 0]}],
)
def test_bad_menus_are_named(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must"):
        jm.Preferences.from_choices(BASKETS, **{"menus": [[0], [1]], "choices": [0, 1]} | arguments)


def test_a_masked_basket_takes_its_pairs_with_it():
    baskets = [[np.nan, 1], [1, 2], [3, 4]]
    prefs = jm.Preferences(
        baskets, [(0, 1), (2, 1), (9, 9)], basket_mask=[0, 1, 1], strict_mask=[1, 1, 0]
    )
    assert stated(prefs) == ({(2, 1)}, set())
    assert np.isfinite(prefs.baskets).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baskets": [[0, np.nan]]}, "baskets holds NaN"),
        ({"baskets": []}, "baskets is empty"),
        ({"baskets": np.zeros((5001, 2))}, "the limit is 5000"),
        ({"baskets": np.zeros((2, 5000))}, "5000 goods; the limit is 100"),
        ({"strict": [(0, 2)]}, "strict holds an index out of range"),
        ({"weak": [(-1, 0)]}, "weak holds an index out of range"),
        ({"weak": [(0.5, 0)]}, "weak holds an index out of range"),
        ({"strict": [0, 1, 1]}, r"strict must hold basket indices in shape \(pairs, 2\)"),
        ({"strict": [(True, False)]}, "strict must hold basket indices, not True"),
        ({"strict": [("A", "B")]}, "strict takes row numbers of baskets"),
        ({"basket_mask": [0, 2]}, "basket_mask must hold True or False"),
        ({"weak": [(0, 1)], "weak_mask": [1, 1]}, r"weak_mask must hold .* shape \(1,\)"),
    ],
)
def test_bad_preferences_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jm.Preferences(**{"baskets": np.eye(2)} | arguments)


@pytest.mark.parametrize(
    ("build", "arguments", "status"),
    [
        (jm.Preferences, [[1, 0.7]], jm.Status.INVALID_STRICT),
        (jm.Preferences, [[1, np.nan]], jm.Status.INVALID_STRICT),
        (jm.Preferences.from_scores, [[0, 1, 2, 3, 4, np.nan]], jm.Status.INVALID_SCORES),
        (jm.Preferences.from_ranking, [[0, 1, 0]], jm.Status.INVALID_RANKING),
        (jm.Preferences.from_ranking, [[1, 2, 3, 4, 5, 6]], jm.Status.INVALID_RANKING),
        (jm.Preferences.from_choices, [[[2, 6]], [2]], jm.Status.INVALID_MENUS),
        (jm.Preferences.from_choices, [[[2, 3]], [0]], jm.Status.INVALID_CHOICES),
    ],
)
def test_bad_statements_raise_or_set_a_status(build, arguments, status):
    with pytest.raises(ValueError, match=status.message[:25]):
        build(BASKETS, *arguments)
    assert jax.jit(lambda *a: build(BASKETS, *a))(*map(np.array, arguments)).code == status


def test_pairs_rankings_and_masks_in_any_container():
    pairs = [(0, 1), (1, 2)]
    for held in set(pairs), iter(pairs), pd.Series(pairs), pl.Series(pairs), pd.DataFrame(pairs):
        assert stated(jm.Preferences(BASKETS, held)) == (set(pairs), set())
    present = pd.DataFrame({"keep": np.arange(6) != 4})
    ranked = jm.Preferences.from_ranking(BASKETS, np.c_[[0, 4, 1, 2]], basket_mask=present)
    assert stated(ranked) == (set(pairs), set())


def test_replace_checks_again_and_keeps_names_and_faults():
    frame = pd.DataFrame(BASKETS, columns=["tea", "rice"])
    prefs = jm.Preferences.from_ranking(frame, [3, [1, 2]])
    moved = dataclasses.replace(prefs, baskets=2 * BASKETS)
    assert stated(moved) == stated(prefs)
    np.testing.assert_array_equal(moved.baskets, 2 * BASKETS)
    assert repr(moved) == "Preferences(6 baskets of tea, rice; 1 strict and 2 weak pairs)"
    with pytest.raises(ValueError, match="baskets holds NaN"):
        dataclasses.replace(prefs, baskets=BASKETS * np.nan)
    faulty = jax.jit(lambda weak: jm.Preferences(BASKETS, weak=weak))(np.array([(0, 9)]))
    assert dataclasses.replace(faulty, baskets=2 * BASKETS).code == jm.Status.INVALID_WEAK


def test_stacked_consumers_must_order_their_goods_alike():
    frame = pd.DataFrame(BASKETS, columns=["tea", "rice"])
    batch = jm.Preferences.stack(map(jm.Preferences, [BASKETS[:2], frame]))
    assert repr(batch).startswith("Preferences([2 6] baskets of tea, rice")
    with pytest.raises(ValueError, match="same goods in one order"):
        jm.Preferences.stack(map(jm.Preferences, [frame, frame[["rice", "tea"]]]))


@pytest.mark.parametrize(("ask", "limit"), [(jm.compare, "214,748"), (jm.utility_bounds, "53,687")])
def test_too_many_queries_are_refused(ask, limit):
    with pytest.raises(ValueError, match=f"the limit is {limit}. Ask about them in parts"):
        ask(jm.Preferences(np.arange(5000)), np.zeros(10**6), 0)


@pytest.mark.parametrize(
    ("low", "high"),
    [(2**24, 2**24 + 1), (-(2**40), 1 - 2**40), (0, 1e-42), (1e-60, 2e-60), (1e-37, 1.01e-37)],
)
def test_quantities_that_float32_would_merge_are_refused(low, high):
    rows, apart = [[1, low], [1, high]], jm.Preferences([[1, low], [2, low]])
    for call in (
        lambda: jm.Preferences(rows),
        lambda: jm.Preferences.from_scores(pd.DataFrame(rows, dtype=float), [0, 1]),
        lambda: jm.compare(jm.Preferences([[0, 5]]), rows[:1], rows[1]),
        lambda: jm.utility_bounds(apart, rows[1:], [0, 5]),
        lambda: jm.compare_all(jm.Preferences([[0, 5]]), rows),
    ):
        with pytest.raises(ValueError, match=r"Column 1 .* float32 cannot tell apart.*x64"):
            call()
    assert jm.Preferences(rows, basket_mask=[True, False]).code == jm.Status.SOLVED
    with jax.enable_x64(True):
        assert jm.Preferences(rows).baskets.tolist() == rows


def test_harmless_rounding_is_accepted():
    prefs = jm.Preferences([[0.1 + 0.2, 1e-42, 10**9 + 1], [0.3, 1, 2 * 10**9 + 1]])
    queries = [[1, 1, 2**24], [1, 1, 2**24 + 1]]  # never compared with each other
    assert jax.eval_shape(lambda: jm.compare(prefs, queries, [1, 1, 1])).verdict.shape == (2,)


@given(
    start=st.sampled_from([2**24 - 4, -(2**25), 2**31 - 9]),
    steps=st.lists(st.integers(0, 8), min_size=1, max_size=4),
    convert=st.sampled_from([list, np.int32, np.float64, jax.numpy.array]),
)
def test_integers_are_refused_exactly_when_they_merge(start, steps, convert):
    quantities = [start + step for step in steps]
    if len(set(np.float32(quantities))) < len(set(quantities)):
        with pytest.raises(ValueError, match="cannot tell apart"):
            jm.Preferences(convert(quantities))
    else:
        assert jm.Preferences(convert(quantities)).code == jm.Status.SOLVED
