"""Categorical, permutation and box spaces, and the models on them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csgraph

import mimic_jax as mj

KEY = jax.random.key(0)
SIZES = (3, 2, 1, 4, 2)
EVERY_VECTOR = np.array(list(itertools.product(*map(range, SIZES))))
EVERY_ORDER = np.array(list(itertools.permutations(range(4))))


@jax.jit
def fitted(model, space, candidates):
    return model.fit(model.init(space), candidates, jnp.ones(len(candidates), bool))


def categorical_rows(seed):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 5)) + rng.normal(size=(400, 5))
    return np.int32(stats.norm.cdf(latent / latent.std(0)) * SIZES)


def assert_samples_follow_log_prob(distribution, everything):
    probability = np.exp(np.asarray(jax.jit(distribution.log_prob)(everything), float))
    assert probability.sum() == pytest.approx(1, abs=1e-5)
    samples = np.asarray(distribution.sample(KEY, 50_001))
    counts = (samples[:, None] == everything).all(-1).sum(0)
    assert counts.sum() == len(samples)
    assert stats.chisquare(counts, probability / probability.sum() * len(samples)).pvalue > 1e-3


@pytest.mark.parametrize("model", [mj.Tree(), mj.Chain(), mj.Independent(), mj.Blocks()], ids=repr)
def test_categorical_samples_follow_log_prob(model):
    tables = fitted(model, mj.Categorical(SIZES), categorical_rows(0))
    assert_samples_follow_log_prob(tables, EVERY_VECTOR)


@pytest.mark.parametrize("model", [mj.Chain(), mj.Independent()], ids=repr)
def test_permutation_samples_follow_log_prob(model):
    ordering = fitted(model, mj.Permutation(4), np.int32(EVERY_ORDER[[0, 0, 1, 7, 20]]))
    assert_samples_follow_log_prob(ordering, EVERY_ORDER)


def test_the_categorical_tree_is_the_best_of_all_spanning_trees():
    for seed in range(5):
        rows = categorical_rows(seed)
        codes = 4 * rows[:, :, None] + rows[:, None]
        joint = stats.entropy([(codes == code).mean(0) for code in range(16)])
        information = (np.diag(joint)[:, None] + np.diag(joint) - joint) * (1 - np.eye(5))
        trees = [
            (0, *parents)
            for parents in itertools.product(range(5), repeat=4)
            if csgraph.connected_components(np.eye(5)[[0, *parents]])[0] == 1
        ]
        parent = np.asarray(fitted(mj.Tree(), mj.Categorical(SIZES), rows).parent)
        best = information[range(5), trees].sum(1).max()
        assert information[range(5), parent].sum() == pytest.approx(best, abs=1e-5)


def test_box_samples_follow_log_prob():
    rows = np.random.default_rng(0).multivariate_normal([0.8, 3], [[0.1, 0.4], [0.4, 3]], 200)
    box = mj.Box([0, -2], [1, 5])
    tree = fitted(mj.Tree(), box, np.float32(np.clip(rows, box.lower, box.upper)))
    edges = np.linspace(box.lower, box.upper, 241).T
    grid = np.stack(np.meshgrid(*(edges[:, 1:] + edges[:, :-1]) / 2, indexing="ij"), -1)
    mass = np.exp(np.asarray(jax.jit(tree.log_prob)(grid), float)) * 7 / 240**2
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    counts = np.histogram2d(*np.asarray(tree.sample(KEY, 50_000)).T, edges[:, ::60])[0]
    assert counts.sum() == 50_000
    expected = mass.reshape(4, 60, 4, 60).sum((1, 3)) / mass.sum() * 50_000
    assert stats.chisquare(counts.ravel(), expected.ravel()).pvalue > 1e-3


def test_a_box_search_neither_collapses_nor_minds_the_units(dtype):
    units = np.geomspace(1e-6, 1e6, 30, dtype=dtype)
    centre = np.resize(np.array([0.9, -0.7, 2], dtype), 30)  # every third lies outside
    box = mj.Box(-units, units)
    result = mj.minimize(lambda x: ((x / units - centre) ** 2).sum(), box, KEY, max_generations=300)
    assert result.best.dtype == dtype
    np.testing.assert_allclose(result.best / units, np.minimum(centre, 1), atol=3e-3)


def test_a_short_tour_matches_brute_force():
    problem = mj.problems.TSP(np.random.default_rng(0).random((8, 2)))
    result = mj.maximize(problem, problem.space, KEY)
    assert sorted(result.best.tolist()) == list(range(8))
    best = problem(np.array(list(itertools.permutations(range(8))))).max()
    assert result.best_fitness == pytest.approx(best)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mj.Categorical(3), "sizes must list"),
        (lambda: mj.Categorical([3, 0]), "each of sizes must be a whole number"),
        (lambda: mj.Box(0, 1), "one number for each variable"),
        (lambda: mj.Box([0, 1], [1, 1]), "lower must be below upper"),
        (lambda: mj.Box([0, 1], np.inf), "difference finite"),
        (lambda: mj.Categorical([2, 3]).as_candidates([2, 0]), "one below each size"),
        (lambda: mj.Permutation(3).as_candidates([0, 1, 1]), "each of 0 to n − 1 once"),
        (lambda: mj.Box([0], [1]).as_candidates([1.5]), "within lower and upper"),
        (lambda: mj.Blocks().init(mj.Permutation(3)), "needs a Binary or Categorical"),
        (lambda: mj.Tree().init(mj.Categorical([101] * 100)), "the limit is 10000"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
