"""Problems on graphs, boards and lists of items. Costs are negated, so that all are maximised."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimic_jax._arguments import as_key, as_numbers, as_scalar, as_size, is_traced
from mimic_jax._spaces import Binary, Categorical, Permutation, Space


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


def _as_edges(edges: Any, nodes: int) -> Any:
    edges = as_numbers("edges", edges)
    valid = is_traced(edges) or np.isin(edges, np.arange(nodes)).all()
    if edges.ndim != 2 or edges.shape[1] != 2 or not valid:
        raise ValueError(f"edges must hold pairs of node numbers from 0 to {nodes - 1}.")
    return edges.astype(np.int32)


class Disguised(DataProblem):
    """A problem on bits, with its variables shuffled and a random half of them inverted."""

    def __init__(self, problem: Any, key: Array) -> None:
        if not isinstance(problem.space, Binary):
            raise ValueError("problem must have a Binary space.")
        shuffle, invert = jax.random.split(as_key(key))
        self.problem, self.space, self.optimum = problem, problem.space, problem.optimum
        self.order = jax.random.permutation(shuffle, problem.space.n)
        self.inverted = jax.random.bernoulli(invert, shape=self.order.shape).astype(jnp.int32)

    def _fitness(self, x: Array) -> Array:
        return self.problem(x[self.order] ^ self.inverted)


class Knapsack(DataProblem):
    """The value of the chosen items; if they are too heavy, minus the excess weight."""

    def __init__(self, weights: Any, values: Any, capacity: Any) -> None:
        self.weights, self.values = as_numbers("weights", weights), as_numbers("values", values)
        if self.weights.ndim != 1 or self.weights.shape != self.values.shape:
            raise ValueError("weights and values must each hold one number for each item.")
        self.capacity, self.space = as_scalar("capacity", capacity), Binary(len(self.weights))

    @property
    def optimum(self) -> Any:
        """By dynamic programming, if the weights are whole numbers and the capacity below 10⁷."""
        weights, capacity = np.asarray(self.weights), int(self.capacity)
        if (weights % 1).any() or (weights < 0).any() or not 0 <= capacity < 10**7:
            return None
        best = np.zeros(capacity + 1, np.result_type(np.asarray(self.values), np.int64))
        for weight, value in zip(weights.astype(int), np.asarray(self.values), strict=True):
            if weight <= capacity:
                best[weight:] = np.maximum(best[weight:], best[: capacity + 1 - weight] + value)
        return best[-1].item()

    def _fitness(self, x: Array) -> Array:
        data = self.weights, self.values, self.capacity
        dtype = float if any(a.dtype.kind == "f" for a in data) else int
        weights, values, capacity, x = (jnp.asarray(a, dtype) for a in (*data, x))
        room = capacity - (x * weights).sum()
        return jnp.where(room >= 0, (x * values).sum(), room)


class KColoring(DataProblem):
    """Minus the number of edges whose two ends have one colour."""

    def __init__(self, edges: Any, nodes: int, colors: int) -> None:
        self.space = Categorical([colors] * as_size("nodes", nodes))
        self.edges = _as_edges(edges, nodes)

    @classmethod
    def planted(cls, nodes: int, colors: int, edges: int, seed: int = 0) -> Self:
        """A random graph that has a proper colouring."""
        rng = np.random.default_rng(seed)
        color = rng.permutation(nodes) % colors
        problem = cls(rng.choice(np.argwhere(color[:, None] < color), edges, False), nodes, colors)
        problem.optimum = 0
        return problem

    def _fitness(self, x: Array) -> Array:
        return -(x[self.edges[:, 0]] == x[self.edges[:, 1]]).sum(dtype=jnp.int32)


class MaxCut(DataProblem):
    """The number of edges between the two sides."""

    def __init__(self, edges: Any, nodes: int) -> None:
        self.space = Binary(nodes)
        self.edges = _as_edges(edges, nodes)

    @classmethod
    def torus(cls, side: int) -> Self:
        """A square grid that wraps round. If `side` is odd, each row and column keeps one edge."""
        grid = np.arange(as_size("side", side, least=3) ** 2).reshape(side, side)
        ends = [np.stack([grid, np.roll(grid, 1, axis)], -1) for axis in (0, 1)]
        problem = cls(np.reshape(ends, (-1, 2)), side**2)
        problem.optimum = 2 * side * (side - side % 2)
        return problem

    def _fitness(self, x: Array) -> Array:
        return (x[self.edges[:, 0]] != x[self.edges[:, 1]]).sum(dtype=jnp.int32)


class TSP(DataProblem):
    """Minus the length of the round trip through cities with these coordinates (n, dimensions)."""

    def __init__(self, cities: Any) -> None:
        self.cities = as_numbers("cities", cities).astype(float)
        if self.cities.ndim != 2:
            raise ValueError(f"cities must hold one city a row, not have shape {np.shape(cities)}.")
        self.space = Permutation(len(self.cities))

    @classmethod
    def on_circle(cls, n: int, seed: int = 0) -> Self:
        """Cities at random places on a circle, where the best tour follows the circle."""
        angles = np.random.default_rng(seed).uniform(0, 2 * np.pi, n)
        problem = cls(np.column_stack([np.cos(angles), np.sin(angles)]))
        problem.optimum = float(problem(np.argsort(angles)))
        return problem

    def _fitness(self, x: Array) -> Array:
        cities = jnp.asarray(self.cities)
        distances = jnp.linalg.norm(cities[:, None] - cities[None], axis=-1)
        return -distances[x, jnp.roll(x, 1)].sum()


@dataclasses.dataclass(frozen=True)
class Queens:
    """Minus the number of pairs of queens that attack each other; xᵢ is the row in column i."""

    n: int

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
