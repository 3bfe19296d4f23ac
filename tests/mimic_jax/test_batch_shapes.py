"""A search on a discrete space takes one path, whatever batch it is part of."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import mimic_jax as mj
from mimic_jax._repeatable import entropy_term

KEYS = jax.random.split(jax.random.key(0), 6)
TOUR = mj.problems.TSP(np.random.default_rng(0).random((20, 2)))
COLORING = mj.problems.KColoring.planted(100, 3, 200)


def assert_same_bits_in_any_batch(fn, args, sizes):
    """A size of None is a plain call."""
    whole = jax.tree.leaves(jax.vmap(fn)(args))
    for size in sizes:
        for start in range(0, len(args), size or 1):
            rows = start if size is None else slice(start, start + size)
            part = (fn if size is None else jax.vmap(fn))(args[rows])
            for ours, expected in zip(jax.tree.leaves(part), whole, strict=True):
                np.testing.assert_array_equal(ours, np.asarray(expected)[rows])


@pytest.mark.parametrize(
    ("problem", "sizes"), [(TOUR, [None, 3]), (COLORING, [1])], ids=["tour", "coloring"]
)
def test_a_search_takes_one_path(problem, sizes):
    def run(key):
        result = mj.maximize(problem, problem.space, key, population_size=100, max_generations=20)
        return result.best, result.history.threshold, result.distribution

    assert_same_bits_in_any_batch(run, KEYS, sizes)


def test_entropy_terms_against_scipy():
    p = np.float32(np.r_[0, np.geomspace(1e-30, 1, 5000), np.linspace(0, 1, 5000)])
    np.testing.assert_allclose(entropy_term(p), special.entr(np.float64(p)), rtol=1.5e-6)


def test_a_long_float_sum_is_right_to_the_last_bit():
    values = np.full(5000, 0.1, np.float32)
    fitness = jax.jit(mj.problems.Knapsack(values, values, 1000.0).__call__)
    assert fitness(np.ones(5000, np.int32)) == np.float32(math.fsum(values))


@pytest.mark.parametrize("target", [10**400, -(10**400)], ids=["above", "below"])
def test_a_target_beyond_floats_is_named(target):
    with pytest.raises(ValueError, match="target is too large"):
        mj.maximize(jnp.sum, mj.Binary(3), KEYS[0], target=target)
