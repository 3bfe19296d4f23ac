"""Derivatives of a fit, from its optimality conditions.

With each row's slope r = −∂ log-density / ∂η, a free coefficient satisfies

    Xᵀ (w · r) + l2 · coef + l1 · sign(coef) = 0,

and a held one equals its bound, or 0. For the identity link r is an unknown too, with

    y − (1 − r) η = 0.

That also holds on rows whose mean is held at 0, so they need no case of their own.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import vmaps_in_pieces
from jaxopt_models._regression.data import Data
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.likelihood import log_likelihood, usable_rows
from jaxopt_models._regression.penalty import Penalty
from jaxopt_models._regression.solve import Solution, solve
from jaxopt_models._status import Status

# The parameters, and for the identity link each row's z = 1 − r and μ.
Unknowns = tuple[Array, tuple[Array, Array] | None]
Inputs = tuple[Data, Penalty]


def member_bytes(data: Data) -> int:
    return len(data.y) * (data.X.shape[1] + 1) * data.y.dtype.itemsize


def _jvp(fn: Callable[[Any], Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, in which the inputs whose tangents are symbolic zeros cost nothing."""
    leaves, structure = jax.tree.flatten(primals)
    moved = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}

    def of_moved(values: dict[int, Array]) -> Any:
        return fn(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | values).values()))

    return jax.jvp(of_moved, ({i: leaves[i] for i in moved},), (moved,))


def _linear_solve(
    matvec: Callable[[Any], Any], approximate_inverse: Callable[[Any], Any], rhs: Any, rounds: int
) -> Any:
    """matvec⁻¹(rhs), by iterative refinement."""
    # As one vector, because JAX cannot transpose a solve in which a part is known to be zero.
    flat, unravel = ravel_pytree(rhs)

    def flattened(fn: Callable[[Any], Any]) -> Callable[[Array], Array]:
        return lambda vector: ravel_pytree(fn(unravel(vector)))[0]

    def refine(
        inverse: Callable[[Array], Array], matvec: Callable[[Array], Array], rhs: Array
    ) -> Array:
        answer = inverse(rhs)
        for _ in range(rounds):
            answer += inverse(rhs - matvec(answer))
        return answer

    inverse = flattened(approximate_inverse)
    solve = functools.partial(refine, inverse)
    transposed = functools.partial(refine, lambda v: jax.linear_transpose(inverse, v)(v)[0])
    return unravel(lax.custom_linear_solve(flattened(matvec), flat, solve, transposed))


def _tangent(
    model: Model, solution: Solution, unknowns: Unknowns, inputs: Inputs, changes: Inputs
) -> Unknowns:
    assert solution.linearization is not None
    whiten, family = solution.linearization.inverse_root, model.family
    fisher = solution.linearization.rows if model.firth else None
    scaling, found = solution.scaling, solution.parameters
    free = jnp.append(model.intercept, inputs[1].is_free(found[1:]))

    def masked(data: Data) -> tuple[Data, Callable[[Array], Array]]:
        data, usable = usable_rows(family, found[1:], found[0], data)
        return data, lambda p: jnp.where(
            usable, matmul(data.X, p[1:]) + p[0] + data.row_offsets(), 1
        )

    def gradient(parameters: Array, ratio: Array | None, data: Data, penalty: Penalty) -> Array:
        data, predictor = masked(data)
        weights = data.row_weights()
        if ratio is not None:
            pulls = weights * (1 - ratio)
        else:
            slope, variance = family.slope_and_curvature(predictor(parameters), data.y)
            pulls = weights * slope
        if fisher is not None:
            Z = matmul(fisher, scaling.columns(data.X, jnp.ones(len(pulls), bool)))
            Z = jnp.where(jnp.isfinite(Z), Z, 0)
            spread = Z * jnp.linalg.solve(matmul(Z * (weights * variance)[None], Z.T), Z)
            pulls += weights * variance * spread.sum(0) * (slope + data.y - 0.5)
        return jnp.append(pulls.sum(), matmul(pulls, data.X) + penalty.l2 * parameters[1:])

    def anchors(penalty: Penalty) -> Array:
        """The parameters, moving with the bounds that hold them."""
        if penalty.is_smooth:
            return found
        force = gradient(unknowns[0], unknowns[1] and unknowns[1][0], *inputs)[1:]
        left, right = inputs[1].slopes(found[1:], force)
        coef = found[1:]
        for bound, pushed in (penalty.lower, left > 0), (penalty.upper, right < 0):
            coef = jnp.where((found[1:] == bound) & pushed, bound, coef)
        return found.at[1:].set(coef)

    def conditions(unknowns: Unknowns, inputs: Inputs) -> Unknowns:
        (parameters, rows), (data, penalty) = unknowns, inputs
        held = parameters - anchors(penalty)
        force = gradient(
            jnp.where(free, parameters, anchors(penalty)), rows and rows[0], data, penalty
        )
        if not penalty.is_smooth:
            force = force.at[1:].add(penalty.l1 * jnp.sign(found[1:]))
        if rows is None:
            return jnp.where(free, force, held), None
        data, predictor = masked(data)
        ratio, mean = rows
        link = mean - predictor(jnp.where(free, parameters, anchors(penalty)))
        return jnp.where(free, force, held), (ratio * mean - data.y, link)

    def approximate_inverse(rhs: Unknowns) -> Unknowns:
        force, rows = rhs
        if rows is not None and unknowns[1] is not None:
            ratio, mean = lax.stop_gradient(unknowns[1])
            data, predictor = masked(lax.stop_gradient(inputs[0]))
            pulls = data.row_weights() * (rows[0] - ratio * rows[1]) / mean
            force += jnp.where(free, jnp.append(pulls.sum(), matmul(pulls, data.X)), 0)
        (standard,) = jax.linear_transpose(scaling.restore, whiten[0])(force)
        change = scaling.restore(matmul(matmul(whiten, standard), whiten)) / scaling.mean_weight
        change = jnp.where(free, change, 0)
        parameters = jnp.where(free, change, force)
        if rows is None:
            return parameters, None
        d_mean = rows[1] + jax.linearize(predictor, found)[1](change)
        return parameters, ((rows[0] - ratio * d_mean) / mean, d_mean)

    _, jacobian = jax.linearize(lambda unknowns: conditions(unknowns, inputs), unknowns)
    _, push = _jvp(lambda inputs: conditions(unknowns, inputs), inputs, changes)
    rounds = 1 if unknowns[1] is None else 3
    return _linear_solve(jacobian, approximate_inverse, jax.tree.map(jnp.negative, push), rounds)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(model: Model, solution: Solution, unknowns: Unknowns, inputs: Inputs) -> Unknowns:
    """`unknowns`, with the derivatives of every order that the optimality conditions imply."""
    return unknowns


@functools.partial(_root.defjvp, symbolic_zeros=True)
def _(model: Model, primals: Any, tangents: Any) -> tuple[Unknowns, Unknowns]:
    solution, _, inputs = primals
    unknowns = _root(model, *primals)
    return unknowns, _tangent(model, solution, unknowns, inputs, tangents[2])


def _centered_root(model: Model, solution: Solution, rows: Any, inputs: Inputs) -> Array:
    """`_root` for shifted columns: a mean held at 0 magnifies the rounding of a large column."""
    center, found = solution.scaling.center, solution.parameters
    shifted = solution._replace(
        parameters=found.at[0].add(matmul(center, found[1:])),
        scaling=dataclasses.replace(solution.scaling, center=jnp.zeros_like(center)),
    )
    data = inputs[0]._replace(X=inputs[0].X - center[None])
    parameters, _ = _root(model, shifted, (shifted.parameters, rows), (data, inputs[1]))
    change = parameters - shifted.parameters
    return found + change.at[0].add(-matmul(center, change[1:]))


@jax.custom_jvp
def _gate(ok: Array, value: Array) -> Array:
    """Like `differentiable_if`, but a value that a batch shares stays shared."""
    return value


_gate.defjvps(None, lambda tangent, _, ok, value: jnp.where(ok, tangent, 0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable_solve(
    model: Model, fall_back: bool, inputs: Inputs, start: Any, code: Array
) -> Solution:
    """`solve`, with derivatives in the data and the penalty. They are traced only if asked for."""
    run = functools.partial(solve, model, fall_back=fall_back)
    return vmaps_in_pieces(run, member_bytes(inputs[0]))(*inputs, start, code)


@functools.partial(differentiable_solve.defjvp, symbolic_zeros=True)
def _(model: Model, _fall_back: bool, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    inputs, start, code = lax.stop_gradient(primals)
    run = vmaps_in_pieces(functools.partial(solve, model, linearize=True), member_bytes(inputs[0]))
    solution, rows = run(*inputs, start, code), None
    if isinstance(model.family, PoissonIdentity):
        # The solver's means are positive and exact where recomputed ones are rounding error.
        (ratio, mean), found = solution.linearization.rows, solution.parameters
        data, usable = usable_rows(model.family, found[1:], found[0], inputs[0])
        eta = matmul(data.X, found[1:]) + found[0] + data.row_offsets()
        live = data.row_weights() > 0
        mean = jnp.where(live, mean, jnp.where(usable & (eta > 0), eta, 1))
        rows = jnp.where(live, ratio, data.y / mean), mean

    def attach(inputs: Inputs) -> Solution:
        inputs = jax.tree.map(functools.partial(_gate, solution.code == Status.SOLVED), inputs)
        if rows is None:
            parameters, _ = _root(model, solution, (solution.parameters, rows), inputs)
        else:
            parameters = _centered_root(model, solution, rows, inputs)
        value = log_likelihood(model.family, parameters[1:], parameters[0], inputs[0])
        value = jnp.where(jnp.isfinite(value), value - lax.stop_gradient(value), 0)
        return solution._replace(
            parameters=parameters,
            log_likelihood=solution.log_likelihood + value,
            linearization=None,
        )

    return _jvp(attach, primals[0], tangents[0])
