"""The Hessian H = diag(ridge) + V Vᵀ of far more columns than rows, in memory no larger than V's.

Woodbury's identity trades the columns for a matrix M = I + Vᵀ diag(ridge)⁻¹ V on the rows. It
divides by the ridge, so the columns where that is faintest are set aside, and solved for by their
Schur complement. Unless H is singular, no more of them than there are rows have no ridge at all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import short_loop, varying_like, when
from jaxopt_models._linalg import cholesky, solve_triangular
from jaxopt_models._regression.solver.active_set import Matrix, damping
from jaxopt_models._regression.solver.hessian import Factor, most_inflation, try_whitener
from jaxopt_models._regression.solver.subsets import Ranking
from jaxopt_models._regression.units.design import KeptDesign
from jaxopt_models._regression.units.problem import Problem


class _Split(NamedTuple):
    """H in the free columns, with all but those set aside eliminated."""

    V: Array
    inverse_ridge: Array  # of the eliminated columns, and 0 for the others
    lower: Array  # the Cholesky factor L of M
    size: Array  # of M, to which the rounding error of a solve is proportional
    aside: Array  # their places
    T: Array  # L⁻¹ Vᵀ for them
    ridge: Array  # theirs

    def complement(self) -> Array:
        return matmul(self.T.T, self.T) + jnp.diag(self.ridge)

    def solve(self, vector: Array, solve_complement: Callable[[Array], Array]) -> Array:
        reach = matmul(self.inverse_ridge * vector, self.V)
        reach = solve_triangular(self.lower, reach, lower=True)
        own = solve_complement(vector[self.aside] - matmul(reach, self.T))
        reach = solve_triangular(self.lower, reach + matmul(self.T, own), lower=True, trans=1)
        return (self.inverse_ridge * (vector - matmul(self.V, reach))).at[self.aside].set(own)


class RowSpace(NamedTuple):
    """It stands in for a `Matrix`, and is as accurate."""

    V: Array
    ridge: Array

    @staticmethod
    def of(problem: Problem, curvature: Array) -> "RowSpace":
        Z = problem.design.subset(jnp.arange(problem.design.scaling.size, dtype=jnp.int32)).Z
        return RowSpace(Z * jnp.sqrt(curvature)[None], problem.penalty.l2)

    def times(self, vectors: Array) -> Array:
        ridge = jnp.broadcast_to(self.ridge, vectors.shape)
        return jnp.inner(matmul(vectors, self.V), self.V, precision="highest") + ridge * vectors

    def squares(self, vectors: Array) -> Array:
        return (matmul(vectors, self.V) ** 2).sum(-1) + matmul(vectors**2, self.ridge)

    def diagonal(self) -> Array:
        return (self.V**2).sum(1) + self.ridge

    def damped(self, precision: Any) -> "RowSpace":
        return self._replace(ridge=self.ridge + damping(precision) * self.diagonal())

    def split(self, free: Array) -> _Split:
        rows = self.V.shape[1]
        faintness = jnp.where(self.ridge > 0, self.diagonal() / self.ridge, jnp.inf)
        aside = Ranking(jnp.where(free, faintness, 0), jnp.int32(0)).leading(rows + 1)
        inverse_ridge = jnp.where(free, 1 / self.ridge, 0).at[aside].set(0)

        def add_columns(identity: Array) -> Array:
            A = self.V * jnp.sqrt(inverse_ridge)[:, None]
            return identity + matmul(A.T, A)

        M = when(inverse_ridge.any(), add_columns, jnp.eye(rows, dtype=self.V.dtype), self)
        lower = cholesky(M, symmetrize_input=False)
        T = solve_triangular(lower, jnp.where(free[aside, None], self.V[aside], 0).T, lower=True)
        ridge = jnp.where(free, self.ridge, 1)[aside]
        return _Split(self.V, inverse_ridge, lower, jnp.linalg.norm(M), aside, T, ridge)

    def solve(self, vector: Array, free: Array) -> Array:
        split = self.split(free)
        return split.solve(
            vector, lambda own: Matrix(split.complement()).solve(own, free[split.aside])
        )

    def is_definite(self, free: Array) -> Array:
        """H is at least the mean of the complement and of the eliminated columns' ridge."""
        split, diagonal = self.split(free), jnp.where(free, self.diagonal(), 1)
        parts = (part.astype(jnp.float32) for part in (split.complement(), diagonal[split.aside]))
        firm = (diagonal * split.inverse_ridge).max() < most_inflation(jnp.float32, len(free))
        return firm & try_whitener(*parts)[1]


class WideInverse(NamedTuple):
    """H⁻¹ in the free columns, to full accuracy, for derivatives."""

    problem: Problem
    curvature: Array
    free: Array
    split: _Split
    factor: Factor  # of the complement

    @staticmethod
    def of(problem: Problem, curvature: Array, free: Array) -> "WideInverse":
        split = RowSpace.of(problem, curvature).split(free)
        aside, live = problem.subset(split.aside), problem.design.live
        aside = aside._replace(design=KeptDesign(split.T.T, live, aside.design.scaling))
        factor = aside.free_inverse(jnp.ones_like(curvature), free[split.aside])
        return WideInverse(problem, curvature, free, split, factor)

    def solve(self, vector: Array) -> Array:
        problem, curvature, free, split, factor = self
        hessian = RowSpace(split.V, problem.penalty.l2)

        def refined(rough: Callable[[Array], Array]) -> Array:
            def mend(_: Array, answer: Array) -> Array:
                return answer + rough(jnp.where(free, vector - hessian.times(answer), 0))

            return short_loop(3, mend, varying_like(jnp.zeros_like(vector), vector, self))

        def densely(_: Array) -> Array:
            return refined(problem.free_inverse(curvature, free).solve)

        answer = refined(lambda residual: split.solve(residual, factor.solve))
        too_faint = ~(split.size < 0.02 / float(jnp.finfo(vector.dtype).eps))
        return when(too_faint & free.any(), densely, answer, self)
