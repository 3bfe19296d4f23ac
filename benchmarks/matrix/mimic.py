"""MIMIC in each kind of space. A size is variables × population."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mimic_jax as mj
from benchmarks.matrix.feature import Feature, Peer, Size
from benchmarks.mimic import mlrose_best_fitness, our_best_fitness

GENERATIONS = 10


class Ellipse:
    def __init__(self, n: int) -> None:
        self.space = mj.Box(np.full(n, -3.0), np.full(n, 5.0))

    def __call__(self, x: jax.Array) -> jax.Array:
        return -(jnp.cumsum(x) ** 2).sum()


def _feature(name: str, inputs: str, pose: Any, variables: int, has_peer: bool = True) -> Feature:
    def ours(size: Size) -> Any:
        problem = pose(size[0])
        return lambda key: our_best_fitness(problem, size[1], GENERATIONS, key)

    def mlrose(size: Size) -> Any:
        problem = pose(size[0])
        return lambda _: mlrose_best_fitness(problem, size[1], GENERATIONS)

    return Feature(
        name,
        f"{inputs}, {GENERATIONS} generations",
        ((10, 100), (variables, 200), (variables, 2000)),
        (256, 64, 8),
        lambda rng, *_: (rng.integers(2**32, size=2, dtype=np.uint32),),
        ours,
        (Peer("mlrose-ky", "mlrose_ky", mlrose),) if has_peer else (),
        differentiable=False,
        comparable=False,
    )


def until_target(size: Size) -> Any:
    problem, rules = (
        mj.problems.OneMax(size[0]),
        {"population_size": size[1], "max_generations": 50},
    )
    return lambda key, target: (
        mj.maximize(problem, problem.space, key, target=target, **rules).best_fitness
    )


def with_target(rng: np.random.Generator, size: Size, slow: bool) -> tuple:
    """The slow search cannot reach its target."""
    return rng.integers(2**32, size=2, dtype=np.uint32), np.array(size[0] * (2 if slow else 0.9))


FEATURES = [
    _feature("mimic-bits", "four peaks", lambda n: mj.problems.FourPeaks(n, n // 10), 60),
    _feature(
        "mimic-categories", "5-colouring", lambda n: mj.problems.KColoring.planted(n, 5, 3 * n), 40
    ),
    _feature(
        "mimic-permutation",
        "a tour",
        lambda n: mj.problems.TSP(np.random.default_rng(1).normal(size=(n, 2))),
        20,
    ),
    _feature("mimic-box", "a tilted ellipse", Ellipse, 20, has_peer=False),
    Feature(
        "mimic-uneven",
        "OneMax until a target",
        ((10, 100), (60, 200), (60, 2000)),
        (256, 64, 8),
        with_target,
        until_target,
        differentiable=False,
    ),
]
