"""Growth, warm starts, hooks, and fitness that is noisy or plain Python."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mimic_jax as mj
from mimic_jax.plots import plot_convergence, plot_structure

KEY = jax.random.key(0)
SPACE = mj.Binary(20)


@pytest.mark.parametrize(
    ("problem", "model", "median"),
    [
        (mj.problems.FourPeaks(80, 8), None, 50_000),
        (mj.problems.FlipFlop(100), None, 25_000),
        (mj.problems.Traps(50), mj.Blocks(), 50_000),
    ],
    ids=["four peaks", "flip-flop", "traps"],
)
def test_the_defaults_find_disguised_optima(problem, model, median, optimized):
    def solve(key):
        disguise, key = jax.random.split(key)
        fitness = mj.problems.Disguised(problem, disguise)
        options = {"model": model, "target": problem.optimum, "max_evaluations": 300_000}
        return mj.maximize(fitness, problem.space, key, **options), fitness.order

    runs, order = optimized(jax.vmap(solve))(jax.random.split(KEY, 11))
    assert (runs.status == mj.Status.TARGET_REACHED).sum() >= 10
    assert np.median(runs.evaluations) <= median
    at_best = jax.vmap(lambda run: run.distribution.log_prob(run.best))(runs)
    assert (at_best > -problem.n * np.log(2) / 2).all()
    history = jax.tree.map(np.asarray, runs.history)
    np.testing.assert_array_equal(history.evaluations[:, -1], runs.evaluations)
    assert (np.diff(history.population_size) >= 0).all()
    assert plot_convergence(runs, by="evaluations").lines[0].get_ydata()[-1] == problem.optimum
    if model is not None:
        blocks = np.take_along_axis(np.asarray(runs.distribution.block), order, 1).reshape(-1, 5)
        assert (blocks == blocks[:, :1]).all(1).mean() > 0.8


def test_counting_crosses_a_plateau_that_a_threshold_does_not(optimized):
    problem = mj.problems.ContinuousPeaks(60, 6)
    options = {"population_size": 500, "max_evaluations": 60_000, "target": problem.optimum}

    def solved(selection):
        def solve(key):
            return mj.maximize(problem, problem.space, key, selection=selection, **options)

        runs = optimized(jax.vmap(solve))(jax.random.split(KEY, 12))
        return (runs.status == mj.Status.TARGET_REACHED).sum()

    assert solved("count") >= 10
    assert solved("threshold") <= 6


def test_a_warm_start_is_evaluated_and_searched_around():
    needle = np.arange(20) % 2

    def fitness(x):
        return jnp.maximum(2 - (x != needle).sum(), 0)

    options = {"population_size": 50, "max_generations": 3}
    assert mj.maximize(fitness, SPACE, KEY, start=needle, **options).history.best_fitness[0] == 2
    near = np.where(np.arange(20) == 7, 0, needle).astype(bool)
    assert mj.maximize(fitness, SPACE, KEY, start=near, **options).best_fitness == 2


def test_a_run_continues_from_a_result_under_a_new_fitness():
    first = mj.maximize(jnp.sum, SPACE, KEY, max_generations=2)
    second = mj.maximize(lambda x: x.sum() - 99, SPACE, KEY, max_generations=2, start=first)
    assert (second.evaluations, second.generations) == (first.evaluations, 2)
    assert second.best_fitness == second.best.sum() - 99 >= first.best_fitness - 99
    assert second.history.mean_fitness[0] + 99 > first.history.mean_fitness[1]
    assert first.history.entropy[0] == pytest.approx(20 * np.log(2), rel=1e-5)
    assert second.history.entropy[0] < first.history.entropy[1]
    *links, nodes = plot_structure(second, positions=np.c_[range(20), np.zeros(20)]).lines
    pairs = {frozenset(pair) for pair in enumerate(second.distribution.parent.tolist())}
    assert {frozenset(line.get_xdata()) for line in links} == {p for p in pairs if len(p) == 2}
    assert (len(links), len(nodes.get_xdata())) == (19, 20)
    with pytest.raises(ValueError, match="another space"):
        mj.maximize(jnp.sum, mj.Binary(21), KEY, start=first)


def test_a_run_continues_in_a_new_and_tiny_box():
    box = mj.Box([0, 0], 10)
    wide = mj.MIMIC(box, 50).init(start=[[9, 9]])._replace(best=jnp.array([9.0, 9]))
    options = {"population_size": 50, "max_generations": 300, "start": wide}
    result = mj.minimize(lambda x: x[0] - x[1], mj.Box([0, 0], 1e-20), KEY, **options)
    np.testing.assert_allclose(result.best, [0, 1e-20], atol=1e-25)
    assert np.isfinite(result.history.entropy).all()


def test_every_start_is_evaluated_and_none_may_stray():
    starts = np.zeros((7, 500, 20))
    starts[:4, -1, :] = np.array([1, 7, 0.5, np.nan])[:, None]
    starts[4:, 60] = 1

    def solve(start, factor):
        options = {"population_size": 50, "patience": 2}
        return mj.maximize(
            jnp.sum, SPACE, KEY, start=start, repair=lambda x: factor * x.astype(float), **options
        )

    runs = jax.vmap(solve)(starts, np.array([1, 1, 1, 1, 3, 1.5, np.nan]))
    assert runs.best[:, 0].tolist() == [1] + [-1] * 6
    assert (runs.status[1:] == mj.Status.INVALID_CANDIDATES).all()
    assert str(runs[0]).splitlines()[1].split() == ["best_fitness", "20"]
    with pytest.raises(IndexError):
        runs[7]
    with pytest.raises(ValueError, match="a batch of distributions"):
        runs.distribution.sample(KEY, 1)
    with pytest.raises(ValueError, match="more than the budget"):
        mj.maximize(jnp.sum, SPACE, KEY, start=starts[0], max_evaluations=400)


def test_repair_noise_a_stopping_condition_and_the_bar(capsys):
    def solve(key):
        return mj.maximize(
            lambda x, key: jnp.where(x[0] == 1, 100, x.sum(dtype=float) + jax.random.uniform(key)),
            SPACE,
            key,
            population_size=50,
            stochastic=True,
            repair=lambda x: x.at[0].set(0),
            stop=lambda state: state.best_fitness > 19.9,
            progress=True,
        )

    runs = jax.block_until_ready(jax.vmap(solve)(jax.random.split(KEY, 3)))
    assert (runs.status == mj.Status.STOPPED).all()
    assert runs.ok.all()
    assert runs.best.tolist() == [[0] + [1] * 19] * 3
    jax.effects_barrier()
    assert f"{runs.evaluations.max()} candidates" in capsys.readouterr().err


def test_python_fitness_sees_no_candidate_twice():
    seen = []

    def fitness(x):
        seen.append("".join(map(str, x)))
        return (10**9 if len(seen) < 200 else 1e9) + seen[-1].count("0")

    with ThreadPoolExecutor(1) as executor:
        result = mj.minimize(fitness, SPACE, KEY, executor=executor, max_evaluations=700)
    assert 600 < result.evaluations == len(seen) == len(set(seen)) <= 700
    assert (result.best.tolist(), result.best_fitness) == ([1] * 20, 1e9)
    with pytest.raises(ValueError, match="cannot run under jit or vmap"):
        jax.jit(lambda key: mj.maximize(fitness, SPACE, key, python=True))(KEY)


def test_python_fitness_sees_no_candidate_that_repair_spoiled():
    seen, options = [], {"population_size": 4, "max_generations": 2, "python": True}
    result = mj.maximize(seen.append, mj.Binary(3), KEY, repair=lambda x: x + 2, **options)
    assert (seen, result.status) == ([], mj.Status.INVALID_CANDIDATES)


class Seen(NamedTuple):
    kept: jax.Array
    rejected: jax.Array


class Watcher(NamedTuple):
    def init(self, space):
        return Seen(jnp.int32(0), jnp.int32(0))

    def fit(self, previous, candidates, kept):
        return Seen(*(candidates[:, 0].min(where=rows, initial=99) for rows in (kept, ~kept)))


def test_a_growing_population_shows_a_model_only_real_candidates():
    mimic = mj.MIMIC(mj.Categorical([99]), 10, grow=True, model=Watcher(), keep_fraction=0.3)
    state = mimic.init()
    for values in np.arange(30, 40), np.arange(11, 21):
        state, _ = mimic.tell(values[:, None], values, state)
    assert state.distribution == (37, 11)


def test_a_learnt_tour_is_drawn_whole():
    tour, weights = np.array([0, 3, 1, 4, 2]), np.full((6, 5), 0.01)
    # Each item's likeliest predecessor alone would join only some of the pairs.
    weights[tour, np.roll(tour, 1)] = weights[np.roll(tour, 1), tour] = [5, 1, 4, 2, 3]
    positions = np.c_[range(5), np.zeros(5)]
    ax = plot_structure(mj.Ordering(weights, np.array(False)), positions=positions)
    drawn = sorted(line.get_xdata().tolist() for line in ax.lines[:-1])
    assert drawn == [[0, 2], [0, 3], [1, 3], [1, 4], [2, 4]]
    ax = plot_structure(mj.Ordering(weights, np.array(True)))
    assert (len(ax.lines), ax.get_title()) == (1, "No variable depends on another")
