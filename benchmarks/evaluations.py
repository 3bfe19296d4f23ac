"""How many evaluations MIMIC needs at its defaults: `python -m benchmarks.evaluations`."""

import argparse
from typing import Any

import jax
import numpy as np

import mimic_jax as mj
from mimic_jax import problems

BUDGET = 300_000
_WEIGHTS, _EXTRA = np.random.default_rng(0).integers(1, [[50], [20]], (2, 60))
CASES = {
    "four peaks, 80 bits, T = 8": (problems.FourPeaks(80, 8), None),
    "flip-flop, 100 bits": (problems.FlipFlop(100), None),
    "ten 5-bit traps, `Blocks`": (problems.Traps(50), mj.Blocks()),
    "OneMax, 100 bits": (problems.OneMax(100), None),
    "six peaks, 60 bits, T = 6": (problems.SixPeaks(60, 6), None),
    "continuous peaks, 60 bits, T = 6": (problems.ContinuousPeaks(60, 6), None),
    "max-cut, 10 × 10 torus": (problems.MaxCut.torus(10), None),
    "knapsack, 60 correlated items": (problems.Knapsack(_WEIGHTS, _WEIGHTS + _EXTRA, 600), None),
    "3-colouring, 60 nodes, 120 edges": (problems.KColoring.planted(60, 3, 120), None),
    "12 queens": (problems.Queens(12), None),
    "30 cities on a circle": (problems.TSP.on_circle(30), None),
}


def outcome(problem: Any, model: Any, seeds: int, **options: Any) -> str:
    """The share of seeds that reach the optimum, and the median of their evaluations."""
    target = problem.optimum - 1e-4

    def run(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        disguise, key = jax.random.split(key)
        on_bits = isinstance(problem.space, mj.Binary)
        fitness = problems.Disguised(problem, disguise) if on_bits else problem
        result = mj.maximize(
            fitness,
            problem.space,
            key,
            model=model,
            target=target,
            max_evaluations=BUDGET,
            **options,
        )
        return result.status == mj.Status.TARGET_REACHED, result.evaluations

    solved, evaluations = jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(2027), seeds))
    return f"{solved.mean():.0%} | {np.median(evaluations):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--population-size", type=int)
    parser.add_argument("--selection", default="count")
    options = vars(parser.parse_args())
    print("| Problem | Solved | Median evaluations |\n|---|---|---|")
    for name, case in CASES.items():
        print(f"| {name} | {outcome(*case, **options)} |", flush=True)


if __name__ == "__main__":
    main()
