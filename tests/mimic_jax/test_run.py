import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import mimic_jax as mj
from mimic_jax.plots import plot_convergence

KEY = jax.random.key(0)
ONE_MAX = mj.problems.OneMax(20)


def run(key=KEY, fitness=ONE_MAX, optimize=mj.maximize, **options):
    return optimize(fitness, ONE_MAX.space, key, **{"population_size": 50} | options)


@pytest.mark.parametrize("model", [mj.Tree(), mj.Chain()])
def test_solves_four_peaks(model, optimized):
    problem = mj.problems.FourPeaks(40, threshold=4)
    options = {"model": model, "population_size": 1000, "max_generations": 60}
    solve = optimized(jax.vmap(lambda key: mj.maximize(problem, problem.space, key, **options)))
    results = solve(jax.random.split(KEY, 64))
    assert (results.best_fitness == 75).sum() >= 58
    np.testing.assert_array_equal(problem(results.best), results.best_fitness)
    assert set(results.evaluations.tolist()) == {60_000}
    samples = results.sample(KEY, 100)
    assert samples.shape == (64, 100, 40)
    assert np.median(problem(samples)) > 70


def test_small_populations_converge_on_long_strings():
    problem = mj.problems.OneMax(100)
    solve = jax.vmap(
        lambda k: mj.maximize(problem, problem.space, k, population_size=50, target=100)
    )
    assert solve(jax.random.split(KEY, 32)).generations.max() < 200


def test_minimize_with_defaults_matches_brute_force(dtype):
    cost = np.random.default_rng(0).normal(size=(12, 12)).astype(dtype)
    strings = np.arange(2**12)[:, None] >> np.arange(12) & 1
    costs = np.einsum("si,ij,sj->s", strings, cost, strings)
    result = mj.minimize(lambda x: (jnp.outer(x, x).astype(dtype) * cost).sum(), mj.Binary(12), KEY)
    np.testing.assert_array_equal(result.best, strings[costs.argmin()])
    assert result.best_fitness == pytest.approx(costs.min(), rel=1e-5)
    assert result.best_fitness.dtype == dtype
    assert result.status == mj.Status.STALLED


@pytest.mark.parametrize(
    ("options", "generations", "status"),
    [
        ({"max_generations": 70}, 70, "MAX_GENERATIONS"),
        ({"max_evaluations": 349, "max_generations": 9}, 6, "MAX_EVALUATIONS"),
        ({"patience": 3, "fitness": lambda x: 0}, 4, "STALLED"),
        ({"target": 10**10}, 1000, "MAX_GENERATIONS"),
        ({"target": -np.inf}, 1, "TARGET_REACHED"),
        ({"target": 19.5, "optimize": mj.minimize}, 1, "TARGET_REACHED"),
    ],
)
def test_stopping_rules(options, generations, status):
    result = run(**options)
    assert (result.generations, result.evaluations) == (generations, 50 * generations)
    assert result.status == mj.Status[status]
    assert result.ok


@pytest.mark.parametrize("budget", [1, 37, 5000])
def test_the_default_population_fits_the_budget(budget):
    assert budget // 2 < run(population_size=None, max_evaluations=budget).evaluations <= budget


def test_large_integers_rank_and_reach_a_target_exactly():
    cases = [(np.int32(2**30), 2.0**30 + top) for top in (20, 19.5)]
    for base, target in *cases, (np.uint32(4e9), 4 * 10**9 + 20):
        fitness = Partial(lambda base, x: base + x.sum().astype(base.dtype), base)
        assert run(fitness=fitness, target=target).best.tolist() == [1] * 20


def test_each_population_stops_for_itself(sharded):
    keys, targets = jax.random.split(KEY, 4), np.array([10, 18, 20, 21])

    def solve(key, target):
        return run(key, target=target, max_generations=30)

    alone = jax.tree.map(lambda *leaves: np.stack(leaves), *map(solve, keys, targets))
    assert len(set(alone.generations)) == 4
    nested = jax.vmap(jax.vmap(solve))(keys.reshape(2, 2), targets.reshape(2, 2))
    scanned = jax.lax.map(lambda pair: solve(*pair), (keys, targets))
    for batch in nested, scanned, sharded(solve)(keys, targets):
        for ours, expected in zip(jax.tree.leaves(batch), jax.tree.leaves(alone), strict=True):
            # The entropy is a long sum, which a batch adds in another order.
            np.testing.assert_allclose(ours.reshape(expected.shape), expected, rtol=1e-5)


def test_history_and_its_plot():
    result = run(target=20, max_generations=30)
    history, last = jax.tree.map(np.asarray, result.history), int(result.generations)
    np.testing.assert_array_equal(history.evaluations, 50 * np.minimum(np.arange(1, 31), last))
    assert (np.diff(history.best_fitness) >= 0).all()
    assert history.best_fitness[last - 2] < history.best_fitness[-1] == 20
    assert history.mean_fitness[0] == pytest.approx(10, abs=1)
    assert (history.mean_fitness < history.threshold).all()
    drawn = plot_convergence(result).lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, history.best_fitness[:last])
    assert plot_convergence(result).get_legend() is None
    batch = jax.tree.map(lambda a: np.stack([a, a]), result)
    assert "median of 2 runs" in plot_convergence(batch).get_legend().texts[0].get_text()
    lines = repr(result.history).splitlines()
    assert [line.split()[0] for line in lines] == list(history._fields)
    assert lines[-1] == "population_size  [50 50 50 ... 50 50 50]"
    assert repr(result.state).splitlines()[1::4] == ["best_fitness  20", "distribution  BinaryTree"]


def test_new_settings_and_data_do_not_recompile(compilations):
    def solve(key, weights, smoothing, fraction, target, patience):
        fitness, model = Partial(jnp.dot, weights), mj.Tree(smoothing)
        return run(
            key, fitness, model=model, keep_fraction=fraction, target=target, patience=patience
        )

    first, second = jax.random.split(KEY)
    solve(first, np.ones(20, int), 0.5, 0.2, 20, 30)
    assert compilations
    compilations.clear()
    result = solve(second, -np.ones(20, int), 1.0, 0.1, 0, 40)
    assert not compilations
    assert result.best.tolist() == [0] * 20


def test_a_fitness_object_is_read_afresh():
    @dataclasses.dataclass
    class Linear:
        weights: np.ndarray

        def __call__(self, x):
            return x @ self.weights

    for sign in 1, -1:
        result = run(fitness=Linear(np.full(20, sign)), max_generations=30)
        assert result.best.tolist() == [int(sign > 0)] * 20


def test_old_style_keys():
    old, typed = run(jax.random.PRNGKey(0), max_generations=2), run(max_generations=2)
    np.testing.assert_array_equal(old.best, typed.best)


def test_a_bad_member_sets_its_own_status():
    def solve(fraction, smoothing, shift):
        options = {"keep_fraction": fraction, "model": mj.Tree(smoothing), "max_generations": 30}
        return run(fitness=lambda x: x.sum(dtype=float) + shift, **options)

    settings = np.array([[0.2, 1, 0], [20, 1, 0], [0.2, 0, 0], [0.2, 1, np.nan]])
    results = jax.vmap(solve)(*settings.T)
    names = [mj.Status(code).name for code in results.status.code.tolist()]
    assert names == ["MAX_GENERATIONS", "INVALID_KEEP_FRACTION", "INVALID_SMOOTHING", "NO_FITNESS"]
    assert results.ok.tolist() == [True, False, False, False]
    np.testing.assert_array_equal(results.best_fitness, [20, np.nan, np.nan, np.nan])
    assert (results.best[1:] == -1).all()
    assert "1 of 4: Every candidate's fitness was NaN" in str(results.status)


def test_a_run_inside_a_differentiated_loss():
    def loss(weights):
        def fitness(x):
            return (x.astype(float) * weights).sum()

        return fitness(run(fitness=fitness, max_generations=30).best)

    weights = np.resize([1.0, -1.0], 20)
    np.testing.assert_array_equal(jax.grad(loss)(weights), weights > 0)


class Coins(NamedTuple):
    chance: jax.Array

    def sample(self, key, count):
        chances = jnp.broadcast_to(self.chance, (count, len(self.chance)))
        return jax.random.bernoulli(key, chances).astype(jnp.int32)


class AwayFromRejected(NamedTuple):
    def init(self, space):
        return Coins(jnp.full(space.n, 0.5))

    def fit(self, previous, candidates, kept):
        good, bad = (candidates.mean(0, where=rows[:, None]) for rows in (kept, ~kept))
        return Coins(jnp.clip(previous.chance + jnp.nan_to_num(good - bad), 0.05, 0.95))


def test_a_model_of_ones_own():
    assert run(model=AwayFromRejected(), target=20, max_generations=30).best_fitness == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": 0}, "key must be a PRNG key"),
        ({"key": jax.random.split(KEY)}, "key must be one key"),
        ({"fitness": lambda x: x}, "fitness must return a scalar"),
        ({"fitness": lambda x: (x[0], x)}, "fitness must return a scalar"),
        ({"fitness": lambda x: np.asarray(x).sum()}, "fitness cannot be traced"),
        ({"fitness": lambda x: 1 if x[0] else 0}, "fitness cannot be traced"),
        ({"key": np.uint32([1, 2, 3])}, "key must be a PRNG key"),
        ({"fitness": None}, "fitness must be a function"),
        ({"fitness": lambda x: {"score": x[0]}}, "fitness must be a number"),
        ({"fitness": lambda x: {0: 1, 1: 5}[x[0]]}, "fitness cannot be traced.*unhashable"),
        ({"fitness": lambda x: x[0], "stochastic": True}, r"as fitness\(candidate, key\)"),
        ({"start": [[0, 1], [1]]}, "start must be a number, or a rectangular array"),
        ({"repair": lambda x: (x, x)}, "repair must return one candidate"),
        ({"model": mj.Tree}, "model must be"),
        ({"model": mj.Tree(smoothing=0)}, "smoothing must be positive"),
        ({"keep_fraction": 20}, "For 20%, pass 0.2"),
        ({"population_size": 0}, "population_size must be a whole number"),
        ({"population_size": 10**9}, "population_size × variables"),
        ({"max_evaluations": 49}, "max_evaluations must be a whole number, at least 50"),
        ({"max_generations": 2.5}, "max_generations must be a whole number"),
        ({"max_generations": 10**9}, "at most 10,000,000 generations"),
        ({"target": np.nan}, "target is NaN"),
        ({"stop": lambda state: float(state.best_fitness) > 5}, "stop cannot be traced"),
        ({"repair": np.asarray}, "repair cannot be traced"),
        ({"executor": 4}, "executor must be"),
        ({"selection": "best"}, "selection must be"),
        ({"patience": 0}, "patience must be at least 1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


def test_too_many_variables():
    with pytest.raises(ValueError, match="the limit is 10000"):
        mj.maximize(jnp.sum, mj.Binary(10_001), KEY)


@pytest.mark.parametrize("data", [np.full(20, 2**32 + 1), np.int64(2**31), 2**40])
@pytest.mark.parametrize("name", ["fitness", "repair", "stop"])
def test_data_that_would_wrap_round_are_refused(name, data):
    with pytest.raises(ValueError, match=f"data of {name} does not fit in int32"):
        run(**{name: Partial(jnp.dot, {"weights": data})})


def test_large_integers_are_never_changed(x64):
    mimic = mj.MIMIC(mj.Binary(1), 2)
    with pytest.raises(ValueError, match=r"fitness is int64\. Pass that to init"):
        mimic.tell([[0], [1]], [1, 2**32], mimic.init(np.int32))
    with pytest.raises(ValueError, match="weights holds an integer that does not fit in 64 bits"):
        mj.problems.Knapsack([1, 2**70], [1, 1], 1)
    with pytest.raises(ValueError, match="the limit is"):
        mj.problems.Queens(10**400)
    first, second = (mj.problems.KColoring.planted(20, 2, 9, 2**60 + i).edges for i in (0, 1))
    assert (first != second).any()
