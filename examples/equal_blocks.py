"""One distribution that holds very many optima, after Doerr and Krejca (arXiv 2310.04042).

EqualBlocksOneMax counts the pairs of bits that are equal, so it has 2^(n/2) optima. The chain
learns the pairs, and its samples are then optimal and nearly all different.
"""

import jax
import numpy as np

import mimic_jax as mj

BITS = 100


def main() -> None:
    problem, size = mj.problems.EqualBlocksOneMax(BITS), int(12 * BITS * np.log(BITS))
    search, draw = jax.random.split(jax.random.key(0))
    options = {"model": mj.Chain(), "population_size": size, "keep_fraction": 1 / 8}
    result = mj.maximize(problem, problem.space, search, max_generations=12, **options)

    linked = np.asarray(result.distribution.parent) == np.arange(BITS) ^ 1
    samples = np.asarray(result.sample(draw, size))
    optima = samples[problem(samples) == problem.optimum]
    print(f"{linked.sum()} of {BITS // 2} pairs are neighbours in the chain.")
    print(f"{len(optima)} of {size} samples are optimal.")
    print(f"{len(np.unique(optima, axis=0))} of those are distinct.")


if __name__ == "__main__":
    main()
