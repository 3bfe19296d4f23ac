"""A fit in standard form, with weights of mean one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxopt_models._arrays import vecmat
from jaxopt_models._batching import varying_like
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver.active_set import Hessian, Root, constrained_step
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
        """R of the Hessian in the free coefficients alone, and which of them are redundant."""
        stiff = (curvature.sum() + 1) / float(jnp.finfo(curvature.dtype).eps) ** 2
        ridge = jnp.where(free, self.penalty.l2, stiff)
        root, redundant = factorize(self.design, curvature, ridge, basis)
        return jnp.where(free[None] & free[:, None], root, 0), redundant

    def free_inverse(self, curvature: Array, free: Array, basis: Array | None = None) -> Factor:
        """H⁻¹ in the free coefficients, for derivatives.

        L1 can share a coefficient among copies of a column, in any proportion. All but the first
        are then held still, which changes no prediction.
        """
        if self.penalty.is_smooth:
            return Factor(self.free_root(curvature, free, basis)[0])
        squares = self.design.gram_diagonal(curvature)

        def hold_copies(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            root, redundant = self.free_root(curvature, carry[1], basis)
            # The rows of R that follow a copy's share its size, but not on their diagonal.
            spent = jnp.diag(root) ** 2 * squares * jnp.finfo(root.dtype).eps > 1
            copies = redundant & spent & carry[1] & self.penalty.allows_collinear()
            return root, carry[1] & ~copies, copies.any()

        start = jnp.diag(self.penalty.l2), free, jnp.array(True)
        start = varying_like(start, self, curvature)
        return Factor(lax.while_loop(lambda carry: carry[2], hold_copies, start)[0])

    def newton_step(self, factor: Factor | Hessian, beta: Array, slope: Array) -> NewtonStep:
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
