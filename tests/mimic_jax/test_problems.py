import itertools

import jax
import numpy as np
import pytest

import mimic_jax as mj

STRINGS = np.array(list(itertools.product([0, 1], repeat=9)))


@pytest.mark.parametrize("threshold", range(6))
def test_four_peaks_against_its_definition(threshold):
    def by_definition(bits):
        text = "".join(map(str, bits))
        head, tail = 9 - len(text.lstrip("1")), 9 - len(text.rstrip("0"))
        return max(head, tail) + 9 * (head > threshold and tail > threshold)

    problem, expected = mj.problems.FourPeaks(9, threshold), list(map(by_definition, STRINGS))
    np.testing.assert_array_equal(problem(STRINGS), expected)
    assert problem.optimum == max(expected)


@pytest.mark.parametrize(
    "problem",
    [
        mj.problems.FlipFlop(9),
        mj.problems.SixPeaks(9, 2),
        mj.problems.ContinuousPeaks(9, 2),
        mj.problems.Traps(9, 3),
        mj.problems.EqualBlocksOneMax(9, 3),
        mj.problems.MaxCut.torus(3),
        mj.problems.Knapsack([3, 9, 4, 7, 1, 8, 2, 30, 5], [4, 9, 3, 9, 2, 7, 1, 99, 6], 17),
        mj.problems.Disguised(mj.problems.Traps(9, 3), jax.random.key(0)),
        mj.problems.KColoring.planted(6, 3, 10),
        mj.problems.Queens(3),
        mj.problems.Queens(5),
    ],
    ids=lambda problem: type(problem).__name__,
)
def test_optima_against_brute_force(problem):
    everything = np.array(list(itertools.product(*map(range, problem.space.sizes))))
    assert jax.jit(lambda x: problem(x).max())(everything) == problem.optimum


def test_six_peaks_has_four_optima():
    problem = mj.problems.SixPeaks(9, 2)
    assert len(problem.optima) == 4
    np.testing.assert_array_equal(STRINGS[problem(STRINGS) == problem.optimum], problem.optima)


def test_values_worked_by_hand():
    assert mj.problems.Traps(9, 3)([1, 1, 1, 0, 0, 0, 1, 1, 0]) == 3 + 2 + 0
    assert mj.problems.ContinuousPeaks(9, 2)([1, 0, 0, 0, 1, 1, 1, 1, 0]) == 4 + 9
    assert mj.problems.Queens(4)([0, 1, 0, 3]) == -5
    assert mj.problems.TSP([[0, 0], [3, 0], [3, 4]])([2, 0, 1]) == -12


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (mj.problems.OneMax, [0], "n must be a whole number"),
        (mj.problems.FourPeaks, [40, 0.1], "threshold must be a whole number"),
        (mj.problems.Traps, [10, 2.5], "size must be a whole number"),
        (mj.problems.Queens, [10**6], "the limit is 10,000"),
        (mj.problems.Knapsack, [[1, np.nan], [1, 2], 3], "weights holds NaN"),
        (mj.problems.Knapsack, [[1, 2], [1, 2], np.nan], "capacity is NaN"),
        (mj.problems.Knapsack, [[2 * 10**9] * 2, [1, 2], 3], "sum of weights does not fit"),
        (mj.problems.KColoring.planted, [4, 2, 100], "edges may be at most 4"),
        (mj.problems.MaxCut.torus, [10**6], "the limit is 1,000"),
        (mj.problems.TSP, [[[0, np.inf]]], "cities holds NaN or inf"),
        (mj.problems.TSP.on_circle, [4, jax.random.key(0)], "seed must be a whole number"),
        (mj.problems.Disguised, [sum, jax.random.key(0)], "problem must have a Binary space"),
    ],
)
def test_bad_input_is_named(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(*arguments)
