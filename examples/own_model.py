"""A model of one's own for a knapsack. It knows the weights, and learns from rejected candidates.

Its samples are about as heavy as the sack allows, so few evaluations go to sacks that are half
empty or far too full. An item gains favour when it is in more kept candidates than rejected ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import mimic_jax as mj


class Packing(NamedTuple):
    favour: jax.Array
    weights: jax.Array
    capacity: jax.Array

    def sample(self, key: jax.Array, count: int) -> jax.Array:
        """Take the items in a noisy order of favour, until the sack is full."""
        noise = jax.random.gumbel(key, (count, len(self.favour)))
        order = jnp.argsort(-self.favour[None] - noise)
        fits = jnp.cumsum(self.weights[order], axis=1) <= self.capacity
        return jnp.take_along_axis(fits, jnp.argsort(order), 1).astype(jnp.int32)


class FullSacks(NamedTuple):
    weights: jax.Array
    capacity: jax.Array
    rate: float = 2.0

    def init(self, space: mj.Space) -> Packing:
        return Packing(jnp.zeros(space.n), self.weights, self.capacity)

    def fit(self, previous: Packing, candidates: jax.Array, kept: jax.Array) -> Packing:
        good, bad = (candidates.mean(0, where=rows[:, None]) for rows in (kept, ~kept))
        return previous._replace(favour=previous.favour + self.rate * jnp.nan_to_num(good - bad))


def main() -> None:
    rng = np.random.default_rng(0)
    weights, values = rng.integers(1, 50, (2, 100))
    problem = mj.problems.Knapsack(weights, values, capacity=250)
    keys = jax.random.split(jax.random.key(0), 16)
    print(f"Median value after 2,000 evaluations; the optimum is {problem.optimum}")
    for name, model in ("Tree", mj.Tree()), ("FullSacks", FullSacks(weights, problem.capacity)):
        runs = jax.vmap(
            lambda key, model=model: mj.maximize(
                problem, problem.space, key, model=model, population_size=100, max_generations=20
            )
        )(keys)
        print(f"{name:>10} {np.median(runs.best_fitness):.0f}")


if __name__ == "__main__":
    main()
