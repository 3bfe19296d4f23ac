import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from scipy import stats
from scipy.sparse import csgraph

import mimic_jax as mj
from mimic_jax._models.threefry import threefry

N = 6
EVERY_STRING = np.array(list(itertools.product([0, 1], repeat=N)))
models = pytest.mark.parametrize("model", [mj.Tree, mj.Chain])


def correlated(seed, count=301, n=N):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(count, 2)) @ rng.normal(size=(2, n)) + rng.normal(size=(count, n))
    return (latent > rng.normal(0, 0.5, n)).astype(np.int32), rng.uniform(size=count) < 0.7


@jax.jit
def fitted(model, candidates, kept):
    return model.fit(model.init(mj.Binary(candidates.shape[1])), candidates, kept)


def joint_entropies(rows):
    codes = 2 * rows[:, :, None] + rows[:, None]
    return stats.entropy([(codes == code).mean(0) for code in range(4)])


@given(st.integers(0, 2**32))
def test_tree_is_the_maximum_spanning_tree(seed):
    candidates, kept = correlated(seed, count=1100, n=12)
    parent = np.asarray(fitted(mj.Tree(1e-6), candidates, kept).parent)
    joint = joint_entropies(candidates[kept])
    information = np.diag(joint)[:, None] + np.diag(joint) - joint
    best = csgraph.minimum_spanning_tree(1 - information).nonzero()
    edges = np.eye(12)[parent]
    assert csgraph.connected_components(edges)[0] == np.trace(edges) == 1
    np.fill_diagonal(information, 0)
    assert (edges * information).sum() == pytest.approx(information[best].sum(), abs=1e-5)


@given(st.integers(0, 2**32))
def test_chain_is_the_papers_greedy_order(seed):
    candidates, kept = correlated(seed)
    parent = np.asarray(fitted(mj.Chain(1e-6), candidates, kept).parent)
    joint = joint_entropies(candidates[kept])
    (last,) = np.flatnonzero(parent == np.arange(N))
    assert joint[last, last] <= np.diag(joint).min() + 1e-6
    left = set(range(N)) - {last}
    while left:
        (child,) = (j for j in left if parent[j] == last)
        assert joint[last, child] <= joint[last, list(left)].min() + 1e-6
        last, left = child, left - {child}


@models
def test_probabilities_are_the_kept_frequencies(model):
    candidates, kept = correlated(0)
    tree, rows = fitted(model(1e-6), candidates, kept), candidates[kept]
    for child, parent in enumerate(tree.parent.tolist()):
        for value in 0, 1:
            frequency = rows[(rows[:, parent] == value) | (parent == child), child].mean()
            assert tree.probability[child, value] == pytest.approx(frequency, abs=2**-16)


@pytest.mark.parametrize("model", [mj.Tree, mj.Chain, mj.Independent])
def test_samples_follow_log_prob(model):
    tree = fitted(model(), *correlated(1))
    probability = np.exp(np.asarray(tree.log_prob(EVERY_STRING), float))
    assert probability.sum() == pytest.approx(1, abs=1e-6)
    codes = np.asarray(tree.sample(jax.random.key(0), 200_001)) @ 2 ** np.arange(N)[::-1]
    expected = probability / probability.sum() * len(codes)
    assert stats.chisquare(np.bincount(codes, minlength=2**N), expected).pvalue > 1e-3
    for lag in 1, 32:
        assert stats.pearsonr(codes[lag:], codes[:-lag]).pvalue > 1e-3


@pytest.mark.parametrize("n", [1, 2, 3, 32, 33, 34])
def test_sampling_reaches_the_end_of_the_deepest_chain(n):
    probability = np.float32([[1, 1]] + [[1, 0]] * (n - 1))
    tree = mj.BinaryTree(np.maximum(np.arange(n) - 1, 0), probability)
    np.testing.assert_array_equal(tree.sample(jax.random.key(0), 3), [1 - np.arange(n) % 2] * 3)


@models
def test_smoothing_leaves_nothing_impossible(model):
    ones, kept = np.ones((301, N), np.int32), np.ones(301, bool)
    assert np.isfinite(fitted(model(1e-30), ones, kept).log_prob(EVERY_STRING)).all()
    np.testing.assert_allclose(fitted(model(1.0), ones, kept).probability, 1 - 1 / (N + 2))


def test_threefry_is_jaxs_own():
    seed, counters = jax.random.bits(jax.random.key(1), (2,)), np.uint32([[0, 7, 2**31], [5, 0, 9]])
    np.testing.assert_array_equal(threefry(seed, *counters), threefry_2x32(seed, counters))
