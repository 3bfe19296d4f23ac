import itertools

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
