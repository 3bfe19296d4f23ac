"""A fit in standard form, with weights of mean one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxopt_models._arrays import vecmat
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver.active_set import Matrix, Root, constrained_step
from jaxopt_models._regression.solver.hessian import Factor, factorize
from jaxopt_models._regression.units.design import Design, design_of
from jaxopt_models._regression.units.scaling import Scaling


class NewtonStep(NamedTuple):
    d_beta: Array
    d_eta: Array
    target: Array  # β + d_beta, exact at zeros and bounds
    found: Array
    gradient: Array

    def advance(self, beta: Array, length: Array) -> Array:
        return jnp.where(length == 1, self.target, beta + length * self.d_beta)


class Problem(NamedTuple):
    """Minimise Σ weights · loss(β @ Z + offset, y) + penalty(β).

    A masked row has a zero column in Z, and y = offset = 1.
    """

    design: Design
    y: Array
    weights: Array
    offset: Array
    penalty: Penalty

    def subset(self, index: Array) -> "Problem":
        """The problem in these coefficients, with the others at 0."""
        return self._replace(design=self.design.subset(index), penalty=self.penalty.subset(index))

    def average(self, values: Array) -> Array:
        return (self.weights * values).sum() / self.weights.sum()

    def mean_count(self) -> Array:
        """The scale of y."""
        level = self.average(self.y)
        return jnp.where(level > 0, level, 1)

    def origin(self) -> tuple[Array, Array]:
        """The coefficients nearest to 0 that the bounds allow, and their η."""
        beta = self.penalty.clip(jnp.zeros(self.design.scaling.size, self.y.dtype))
        return beta, self.offset if self.penalty.is_smooth else self.predictor(beta)

    def predictor(self, beta: Array) -> Array:
        return self.design.predictor(beta) + self.offset

    def magnitude(self, beta: Array) -> Array:
        """The size of the terms that make up each η."""
        terms = self.design.map_rows(lambda Z: vecmat(jnp.abs(beta), jnp.abs(Z)), beta)
        return terms + jnp.abs(self.offset)

    def free_root(
        self, curvature: Array, free: Array, basis: Array | None = None
    ) -> tuple[Array, Array]:
        """R of the Hessian in the free coefficients alone, and whether that is singular."""
        stiff = (curvature.sum() + 1) / float(jnp.finfo(curvature.dtype).eps) ** 2
        ridge = jnp.where(free, self.penalty.l2, stiff)
        root, redundant = factorize(self.design, curvature, ridge, basis)
        return jnp.where(free[None] & free[:, None], root, 0), redundant.any()

    def newton_step(self, factor: Factor | Matrix, beta: Array, slope: Array) -> NewtonStep:
        """The step that the rows' slopes call for."""
        pulls = self.weights * slope
        gradient = self.design.gradient(pulls) + self.penalty.l2 * beta
        if self.penalty.is_smooth and isinstance(factor, Factor):
            d_beta = -factor.solve(gradient)
            target, found = beta + d_beta, jnp.array(True)
        else:
            noise = jnp.finfo(beta.dtype).eps * jnp.linalg.norm(pulls)
            hessian = Root.of(factor) if isinstance(factor, Factor) else factor
            d_beta, target, found = constrained_step(hessian, gradient, beta, self.penalty, noise)
        return NewtonStep(d_beta, self.design.predictor(d_beta), target, found, gradient)


def standardize(data: Data, penalty: Penalty, scaling: Scaling) -> Problem:
    data = data.weighted_rows()
    weights = data.row_weights()
    live = weights > 0
    return Problem(
        design=design_of(data.X, live, scaling),
        y=data.y,
        weights=weights if data.weights is None else weights / scaling.mean_weight,
        offset=jnp.where(live, data.row_offsets(), 1),
        penalty=scaling.penalty(penalty),
    )
