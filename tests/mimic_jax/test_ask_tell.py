from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import mimic_jax as mj

SPACE = mj.Binary(4)
CANDIDATES = np.arange(10)[:, None] >> np.arange(4) & 1


class Record(NamedTuple):
    kept: jax.Array


class Recorder(NamedTuple):
    """A model that only shows what it was given."""

    def init(self, space):
        return Record(jnp.zeros(10, bool))

    def fit(self, previous, candidates, kept):
        return Record(kept)


@given(
    fitness=st.sampled_from([np.float32, np.int32, np.uint32]).flatmap(
        lambda dtype: arrays(
            dtype, 10, elements={"allow_subnormal": False} if dtype is np.float32 else None
        )
    ),
    k=st.integers(1, 10),
    minimize=st.booleans(),
    selection=st.sampled_from(["count", "threshold"]),
)
def test_selection_agrees_with_sorting(fitness, k, minimize, selection):
    mimic = mj.MIMIC(
        SPACE, 10, model=Recorder(), keep_fraction=k / 10, minimize=minimize, selection=selection
    )
    state, report = mimic.tell(CANDIDATES, fitness, mimic.init(fitness.dtype))
    ranked = np.sort(fitness[~np.isnan(fitness)])[:: 1 if minimize else -1]
    if len(ranked) == 0:
        assert state.best.tolist() == [-1] * 4
        return
    threshold = ranked[:k][-1]
    kept = fitness <= threshold if minimize else fitness >= threshold
    if selection == "count":
        kept[np.flatnonzero(fitness == threshold)[(ranked[:k] == threshold).sum() :]] = False
    np.testing.assert_array_equal(state.distribution.kept, kept)
    assert (report.threshold.item(), state.best_fitness.item()) == (threshold, ranked[0])
    np.testing.assert_array_equal(state.best, CANDIDATES[np.argmax(fitness == ranked[0])])


@pytest.mark.parametrize("minimize", [False, True])
def test_nan_loses_even_to_the_worst_infinity(minimize):
    mimic = mj.MIMIC(SPACE, 10, model=Recorder(), keep_fraction=1, minimize=minimize)
    fitness = np.where(np.arange(10) == 7, np.inf if minimize else -np.inf, np.nan)
    state, _ = mimic.tell(CANDIDATES, fitness, mimic.init())
    assert np.flatnonzero(state.distribution.kept).tolist() == [7]
    later, _ = mimic.tell(CANDIDATES, np.full(10, np.nan), state)
    np.testing.assert_array_equal(later.best, CANDIDATES[7])
    np.testing.assert_array_equal(later.distribution.kept, state.distribution.kept)


def test_a_loop_over_ask_and_tell_is_maximize():
    problem, key = mj.problems.FourPeaks(20, 2), jax.random.key(3)
    mimic = mj.MIMIC(problem.space, 50)
    state = mimic.init()
    for generation in range(5):
        candidates = np.asarray(mimic.ask(jax.random.fold_in(key, generation), state))
        state, _ = mimic.tell(candidates.astype(bool), problem(candidates).tolist(), state)
    result = mj.maximize(problem, problem.space, key, population_size=50, max_generations=5)
    np.testing.assert_array_equal(result.best, state.best)
    np.testing.assert_array_equal(result.distribution.probability, state.distribution.probability)
    assert state.evaluations == 250


@pytest.mark.parametrize(
    ("candidates", "fitness", "message"),
    [
        (CANDIDATES.T, range(10), "candidates must have 4 columns"),
        (2 * CANDIDATES, range(10), "only zeros and ones"),
        (CANDIDATES, range(9), r"fitness must have shape \(10,\)"),
        (CANDIDATES, [None] * 10, "fitness must hold real numbers"),
        (CANDIDATES, [2**40] * 10, "fitness does not fit in int32"),
    ],
)
def test_bad_input_is_named(candidates, fitness, message):
    mimic = mj.MIMIC(SPACE, 10)
    with pytest.raises(ValueError, match=message):
        mimic.tell(candidates, fitness, mimic.init())


def test_masked_fitness_never_wins_and_integers_never_wrap():
    mimic = mj.MIMIC(SPACE, 10)
    state, _ = mimic.tell(CANDIDATES, np.ma.masked_greater(np.arange(10), 6), mimic.init())
    assert state.best_fitness == 6
    with pytest.raises(ValueError, match="Pass that to init"):
        mimic.tell(CANDIDATES, np.full(10, 3e9, np.uint32), mimic.init(int))


def test_frames_of_mixed_and_nullable_columns():
    frame = pd.DataFrame(CANDIDATES).astype({0: bool, 1: "Int64", 2: float})
    np.testing.assert_array_equal(SPACE.as_candidates(frame), CANDIDATES)
    frame.iloc[0, 1] = None
    with pytest.raises(ValueError, match="no text or missing values"):
        SPACE.as_candidates(frame)


def test_a_state_of_another_kind_is_named():
    mimic = mj.MIMIC(SPACE, 10)
    state, key = mimic.init(), jax.random.key(0)
    for call, message in [
        (lambda: mimic.init(key), "init takes no key"),
        (lambda: mimic.ask(state, key), "state must be a State"),
        (lambda: mj.MIMIC(mj.Binary(5), 10).ask(key, state), "another space"),
        (lambda: mj.MIMIC(SPACE).tell(CANDIDATES, range(10), state), "another kind of population"),
        (lambda: state.distribution.sample(key, 10**11), "at most 268,435,456 candidates"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@jax.jit
def told(candidates, fitness):
    mimic = mj.MIMIC(SPACE, 10, keep_fraction=0.4)
    state, report = mimic.tell(candidates, fitness, mimic.init())
    return state.best, state.distribution.probability, report.mean_fitness


told_in_a_batch = jax.jit(jax.vmap(told))


@given(
    fitness=arrays(float, (3, 10), elements=st.integers(-3, 3)),
    strays=arrays(bool, (3, 10)),
    value=st.sampled_from([0.5, 2, -1, np.nan, 2.0**32]),
)
def test_a_batch_with_strays_equals_a_loop_with_nan_fitness(fitness, strays, value):
    candidates = np.tile(CANDIDATES.astype(float), (3, 1, 1))
    candidates[strays, 1] = value
    loop = [told(CANDIDATES.astype(float), row) for row in np.where(strays, np.nan, fitness)]
    for batched, *members in zip(told_in_a_batch(candidates, fitness), *loop, strict=True):
        np.testing.assert_allclose(batched, members, rtol=1e-6)
