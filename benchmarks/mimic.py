"""MIMIC's default model beside mlrose-ky. An answer is each population's best fitness."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import mimic_jax as mj
from benchmarks.workload import Contender, Job, Workload, batch_size

GENERATIONS = 30
KEEP_FRACTION = 0.1


class Search(NamedTuple):
    problem: Any
    population_size: int
    populations: int


def our_best_fitness(problem: Any, population_size: int, generations: int, key: Any) -> jax.Array:
    return mj.maximize(
        problem,
        problem.space,
        key,
        population_size=population_size,
        keep_fraction=KEEP_FRACTION,
        max_generations=generations,
    ).best_fitness


def ours(search: Search) -> Job:
    best_fitness = partial(our_best_fitness, search.problem, search.population_size, GENERATIONS)
    keys = jax.random.split(jax.random.key(0), search.populations)
    return Job(partial(jax.jit(jax.vmap(best_fitness)), keys), search.populations * GENERATIONS)


def _mlrose_problem(problem: Any) -> Any:
    import mlrose_ky

    n = problem.space.n
    if isinstance(problem, mj.problems.TSP):
        return mlrose_ky.TSPOpt(n, coords=list(map(tuple, problem.cities)))
    if isinstance(problem, mj.problems.KColoring):
        fitness = mlrose_ky.MaxKColor(list(map(tuple, problem.edges.tolist())))
        return mlrose_ky.DiscreteOpt(n, fitness, maximize=False, max_val=problem.space.sizes[0])
    return mlrose_ky.DiscreteOpt(n, mlrose_ky.FourPeaks(t_pct=problem.threshold / n))


def mlrose_best_fitness(problem: Any, population_size: int, generations: int) -> float:
    import mlrose_ky

    problem = _mlrose_problem(problem)
    problem.set_mimic_fast_mode(True)
    _, best, curve = mlrose_ky.mimic(
        problem,
        pop_size=population_size,
        keep_pct=KEEP_FRACTION,
        max_attempts=generations,
        max_iters=generations,
        curve=True,
        random_state=1,
    )
    if len(curve) != generations:
        raise RuntimeError(f"mlrose-ky ran {len(curve)} generations, not {generations}.")
    return best * problem.get_maximize()


def mlrose(search: Search) -> Job:
    return Job(partial(mlrose_best_fitness, *search[:2], GENERATIONS), GENERATIONS)


def best_found(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"best fitness {np.median(theirs):.3g}, ours {np.median(ours):.3g}"


def _workload(name: str, problem: Any, size: int, populations: int) -> Workload:
    return Workload(
        name,
        f"{type(problem).__name__}({problem.space.n}), population {size:,}, batch {populations}",
        "generation",
        lambda scale: Search(
            problem, size, batch_size(populations, scale) if populations > 1 else 1
        ),
        [Contender("mimic_jax", "mimic_jax", ours), Contender("mlrose-ky", "mlrose_ky", mlrose)],
        best_found,
    )


PEAKS = mj.problems.FourPeaks(100, 10)
_LONG = _workload("mimic-long", mj.problems.FourPeaks(1000, 100), 4000, 1)
WORKLOADS = [
    _workload("mimic", PEAKS, 1000, 32),
    _workload("mimic-small", mj.problems.FourPeaks(40, 4), 200, 256),
    _workload("mimic-single", PEAKS, 1000, 1),
    _workload("mimic-coloring", mj.problems.KColoring.planted(100, 3, 200), 1000, 32),
    _workload("mimic-tour", mj.problems.TSP(np.random.default_rng(0).random((50, 2))), 200, 32),
    # mlrose-ky would need population × n² numbers.
    dataclasses.replace(_LONG, contenders=_LONG.contenders[:1]),
]
