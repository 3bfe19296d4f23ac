"""MIMIC beside two local searches on IOHprofiler's PBO suite: `python -m benchmarks.pbo`.

Each search gets the same number of evaluations, repeats included, and stops at a known optimum.
"""

import argparse
from collections.abc import Callable
from typing import Any

import ioh
import jax
import numpy as np

import mimic_jax as mj

BITS = 100


def _running(problem: Any, budget: int) -> bool:
    return problem.state.evaluations < budget and not problem.state.optimum_found


def mimic(problem: Any, budget: int, seed: int) -> None:
    optimiser, key = mj.MIMIC(mj.Binary(BITS)), jax.random.key(seed)
    state = optimiser.init()
    while _running(problem, budget - optimiser.population_size + 1):
        candidates = np.asarray(optimiser.ask(jax.random.fold_in(key, state.evaluations), state))
        state, _ = optimiser.tell(candidates, problem(candidates.tolist()), state)


def _walk(problem: Any, budget: int, rng: Any, flips: Callable, temperatures: np.ndarray) -> None:
    x = rng.integers(2, size=BITS)
    value = problem(x.tolist())
    while _running(problem, budget):
        y = x.copy()
        y[flips()] ^= 1
        offer = problem(y.tolist())
        if offer >= value - temperatures[problem.state.evaluations - 1] * rng.exponential():
            x, value = y, offer


def one_plus_one(problem: Any, budget: int, seed: int) -> None:
    """Each bit flips with chance 1 / n, given that at least one does."""
    rng = np.random.default_rng(seed)

    def flips() -> np.ndarray:
        while not (chosen := rng.random(BITS) < 1 / BITS).any():
            pass
        return chosen

    _walk(problem, budget, rng, flips, np.zeros(budget))


def annealing(problem: Any, budget: int, seed: int) -> None:
    """One bit flips. The temperature falls from a typical flip's effect to a thousandth of it."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(2, size=(50, BITS))
    moved = starts ^ np.eye(BITS, dtype=int)[rng.integers(BITS, size=50)]
    changes = np.abs(np.subtract(problem(starts.tolist()), problem(moved.tolist())))
    typical = changes[changes > 0].mean() if changes.any() else 1
    _walk(problem, budget, rng, lambda: rng.integers(BITS), typical * np.geomspace(1, 1e-3, budget))


def median_outcome(search: Callable, number: int, budget: int, seeds: int) -> str:
    outcomes = []
    for seed in range(seeds):
        problem = ioh.get_problem(number, 1, BITS, ioh.ProblemClass.PBO)
        search(problem, budget, seed)
        state = problem.state
        outcomes.append((state.current_best.y, -state.evaluations, state.optimum_found))
    best, spent, solved = sorted(outcomes)[seeds // 2]
    return f"{best:.4g}" + (f" in {-spent:,}" if solved else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=40_000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print("| Function | MIMIC | (1+1) EA | Annealing |\n|---|---|---|---|")
    for number, name in ioh.problem.PBO.problems.items():
        searches = mimic, one_plus_one, annealing
        cells = (median_outcome(s, number, options.budget, options.seeds) for s in searches)
        print(f"| {number} {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
