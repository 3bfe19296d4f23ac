"""Problems on graphs, boards and lists of items. Costs are negated, so that all are maximised."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import MAX_VARIABLES, as_key, as_numbers, as_scalar, as_size, is_traced
from mimic_jax._repeatable import accurate_sum, ordered_sum, product
from mimic_jax._spaces import Binary, Categorical, Permutation, Space

_MAX_NODES = 10**6


class DataProblem:
    """A problem that is a pytree of its data, so that new data compile nothing."""

    space: Space
    optimum: Any = None

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (vars(self),), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Any, ...]) -> Self:
        problem = object.__new__(cls)
        vars(problem).update(leaves[0])
        return problem

    def __call__(self, x: Any) -> Array:
        """The fitness of one candidate (n,), or of each in (..., n)."""
        return jnp.vectorize(self._fitness, signature="(n)->()")(self.space.as_candidates(x))

    def _fitness(self, x: Array) -> Array:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.space.n} variables)"


def _as_finite(name: str, value: Any) -> Any:
    array = as_numbers(name, value)
    if not (is_traced(array) or np.isfinite(array).all()):
        raise ValueError(f"{name} holds NaN or inf. Every number must be finite.")
    return array


def _generator(seed: Any) -> np.random.Generator:
    return np.random.default_rng(as_size("seed", seed, least=0))


def _as_edges(edges: Any, nodes: int) -> Any:
    edges = as_numbers("edges", edges)
    edges = edges.reshape(0, 2) if edges.size == 0 else edges
    valid = is_traced(edges) or np.isin(edges, np.arange(nodes)).all()
    if edges.ndim != 2 or edges.shape[1] != 2 or not valid:
        raise ValueError(f"edges must hold pairs of node numbers from 0 to {nodes - 1}.")
    return edges.astype(np.int32)


class Disguised(DataProblem):
    """A problem on bits, with its variables shuffled and a random half of them inverted."""

    def __init__(self, problem: Any, key: Array) -> None:
        if not isinstance(getattr(problem, "space", None), Binary):
            raise ValueError("problem must have a Binary space, as those of mimic_jax.problems do.")
        shuffle, invert = jax.random.split(as_key(key))
        self.problem, self.space, self.optimum = problem, problem.space, problem.optimum
        self.order = jax.random.permutation(shuffle, problem.space.n)
        self.inverted = jax.random.bernoulli(invert, shape=self.order.shape).astype(jnp.int32)

    def _fitness(self, x: Array) -> Array:
        return self.problem(x[self.order] ^ self.inverted)


class Knapsack(DataProblem):
    """The value of the chosen items; if they are too heavy, minus the excess weight."""

    def __init__(self, weights: Any, values: Any, capacity: Any) -> None:
        self.weights, self.values = _as_finite("weights", weights), _as_finite("values", values)
        if self.values.ndim != 1 or not self.values.size or self.weights.shape != self.values.shape:
            raise ValueError("weights and values must each hold one number for each item.")
        self.capacity, self.space = as_scalar("capacity", capacity), Binary(len(self.weights))
        if not is_traced(self.capacity) and np.isnan(self.capacity):
            raise ValueError("capacity is NaN. Pass the greatest total weight.")
        if self._dtype is int and not is_traced(self):
            for name in "weights", "values":
                as_numbers(f"the sum of {name}", np.abs(getattr(self, name)).sum())

    @property
    def _dtype(self) -> type:
        data = self.weights, self.values, self.capacity
        return int if all(a.dtype.kind in "biu" for a in data) else float

    @property
    def optimum(self) -> Any:
        """By dynamic programming, if the weights are whole numbers and the capacity below 10⁷."""
        weights, capacity = np.asarray(self.weights), float(self.capacity)
        if (weights % 1).any() or (weights < 0).any() or not 0 <= capacity < 10**7:
            return None
        capacity = int(capacity)
        best = np.zeros(capacity + 1, np.result_type(np.asarray(self.values), np.int64))
        for weight, value in zip(weights.astype(int), np.asarray(self.values), strict=True):
            if weight <= capacity:
                best[weight:] = np.maximum(best[weight:], best[: capacity + 1 - weight] + value)
        return best[-1].item()

    def _fitness(self, x: Array) -> Array:
        data = self.weights, self.values, self.capacity, x
        weights, values, capacity, x = (jnp.asarray(a, self._dtype) for a in data)
        room = capacity - accurate_sum(x * weights)
        return jnp.where(room >= 0, accurate_sum(x * values), room)


class KColoring(DataProblem):
    """Minus the number of edges whose two ends have one colour."""

    def __init__(self, edges: Any, nodes: int, colors: int) -> None:
        nodes = as_size("nodes", nodes, most=_MAX_NODES)
        self.space = Categorical([as_size("colors", colors)] * nodes)
        self.edges = _as_edges(edges, nodes)

    @classmethod
    def planted(cls, nodes: int, colors: int, edges: int, seed: int = 0) -> Self:
        """A random graph that has a proper colouring."""
        nodes, colors = as_size("nodes", nodes, most=MAX_VARIABLES), as_size("colors", colors)
        rng, edges = _generator(seed), as_size("edges", edges, least=0)
        color = rng.permutation(nodes) % colors
        allowed = np.argwhere(color[:, None] < color)
        if edges > len(allowed):
            raise ValueError(f"edges may be at most {len(allowed)} with these nodes and colors.")
        problem = cls(rng.choice(allowed, edges, False), nodes, colors)
        problem.optimum = 0
        return problem

    def _fitness(self, x: Array) -> Array:
        return -(x[self.edges[:, 0]] == x[self.edges[:, 1]]).sum(dtype=jnp.int32)


class MaxCut(DataProblem):
    """The number of edges between the two sides."""

    def __init__(self, edges: Any, nodes: int) -> None:
        self.space = Binary(as_size("nodes", nodes, most=_MAX_NODES))
        self.edges = _as_edges(edges, self.space.n)

    @classmethod
    def torus(cls, side: int) -> Self:
        """A square grid that wraps round. If `side` is odd, each row and column keeps one edge."""
        side = as_size("side", side, least=3, most=math.isqrt(_MAX_NODES))
        grid = np.arange(side**2).reshape(side, side)
        ends = [np.stack([grid, np.roll(grid, 1, axis)], -1) for axis in (0, 1)]
        problem = cls(np.reshape(ends, (-1, 2)), side**2)
        problem.optimum = 2 * side * (side - side % 2)
        return problem

    def _fitness(self, x: Array) -> Array:
        return (x[self.edges[:, 0]] != x[self.edges[:, 1]]).sum(dtype=jnp.int32)


class TSP(DataProblem):
    """Minus the length of the round trip through cities with these coordinates (n, dimensions)."""

    def __init__(self, cities: Any) -> None:
        self.cities = _as_finite("cities", cities).astype(float)
        if self.cities.ndim != 2:
            raise ValueError(f"cities must hold one city a row, not have shape {np.shape(cities)}.")
        self.space = Permutation(as_size("len(cities)", len(self.cities), most=MAX_VARIABLES))

    @classmethod
    def on_circle(cls, n: int, seed: int = 0) -> Self:
        """Cities at random places on a circle, where the best tour follows the circle."""
        angles = _generator(seed).uniform(0, 2 * np.pi, as_size("n", n, most=MAX_VARIABLES))
        problem = cls(np.column_stack([np.cos(angles), np.sin(angles)]))
        problem.optimum = float(problem(np.argsort(angles)))
        return problem

    def _fitness(self, x: Array) -> Array:
        cities = jnp.asarray(self.cities)
        offsets = cities.T[:, :, None] - cities.T[:, None]
        distances = jnp.sqrt(ordered_sum(product(offsets, offsets), 0))
        return -accurate_sum(distances[x, jnp.roll(x, 1)])


@dataclasses.dataclass(frozen=True)
class Queens:
    """Minus the number of pairs of queens that attack each other; xᵢ is the row in column i."""

    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", as_size("n", self.n, most=MAX_VARIABLES))

    @property
    def space(self) -> Categorical:
        return Categorical([self.n] * self.n)

    @property
    def optimum(self) -> int:
        return -1 if self.n in (2, 3) else 0

    def __call__(self, x: Any) -> Array:
        x = jnp.asarray(self.space.as_candidates(x))
        first, second = np.triu_indices(self.n, 1)
        rise = jnp.abs(x[..., first] - x[..., second])
        apart = jnp.broadcast_to((second - first).astype(np.int32), rise.shape)
        return -((rise == 0) | (rise == apart)).sum(-1, dtype=jnp.int32)
