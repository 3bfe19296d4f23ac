"""MIMIC with the tree on four peaks. An answer is each population's best fitness."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import mimic_jax as mj
from benchmarks.workload import Contender, Job, Workload, batch_size

GENERATIONS = 30
KEEP_FRACTION = 0.1


class Search(NamedTuple):
    bits: int
    population_size: int
    populations: int


def ours(search: Search) -> Job:
    problem = mj.problems.FourPeaks(search.bits, threshold=search.bits // 10)

    def best_fitness(key: jax.Array) -> jax.Array:
        return mj.maximize(
            problem,
            problem.space,
            key,
            population_size=search.population_size,
            keep_fraction=KEEP_FRACTION,
            max_generations=GENERATIONS,
        ).best_fitness

    keys = jax.random.split(jax.random.key(0), search.populations)
    return Job(partial(jax.jit(jax.vmap(best_fitness)), keys), search.populations * GENERATIONS)


def mlrose(search: Search) -> Job:
    import mlrose_ky

    def run() -> list[float]:
        problem = mlrose_ky.DiscreteOpt(search.bits, mlrose_ky.FourPeaks(t_pct=0.1))
        problem.set_mimic_fast_mode(True)
        _, best, curve = mlrose_ky.mimic(
            problem,
            pop_size=search.population_size,
            keep_pct=KEEP_FRACTION,
            max_attempts=GENERATIONS,
            max_iters=GENERATIONS,
            curve=True,
            random_state=1,
        )
        if len(curve) != GENERATIONS:
            raise RuntimeError(f"mlrose-ky ran {len(curve)} generations, not {GENERATIONS}.")
        return [best]

    return Job(run, GENERATIONS)


def best_found(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"best fitness {np.median(theirs):.0f}, ours {np.median(ours):.0f}"


def _workload(name: str, bits: int, size: int, populations: int) -> Workload:
    return Workload(
        name,
        f"{bits} bits, population {size:,}, jit(vmap) of {populations}",
        "generation",
        lambda scale: Search(bits, size, batch_size(populations, scale) if populations > 1 else 1),
        [Contender("mimic_jax", "mimic_jax", ours), Contender("mlrose-ky", "mlrose_ky", mlrose)],
        best_found,
    )


WORKLOADS = [
    _workload("mimic", 100, 1000, 32),
    _workload("mimic-small", 40, 200, 256),
    _workload("mimic-single", 100, 1000, 1),
]
