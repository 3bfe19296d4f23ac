"""Derivatives of a fit, by the implicit function theorem on its optimality conditions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.flatten_util import ravel_pytree

from jaxopt_models._arrays import matmul
from jaxopt_models._batching import CPU_PIECE, select, varying_like, vmaps_in_pieces
from jaxopt_models._derivatives import sparse_jvp
from jaxopt_models._regression.families import Model, PoissonIdentity
from jaxopt_models._regression.likelihood import log_likelihood, usable_rows
from jaxopt_models._regression.reading.data import Data
from jaxopt_models._regression.reading.penalty import Penalty
from jaxopt_models._regression.solver.optimality import Optimum, Unknowns
from jaxopt_models._regression.solver.solve import Solution, attempts, solve
from jaxopt_models._regression.units.blocks import is_large
from jaxopt_models._status import Status

Inputs = tuple[Data, Penalty]

_SOLUTION = "solution"
_MOST_KEPT = 2**17  # numbers of each solution, for reverse mode


def member_bytes(data: Data, alone: bool = False) -> int:
    """Large members count as at least a CPU's piece, since their loops are best run `alone`."""
    size = len(data.y) * (data.X.shape[1] + 1) * data.y.dtype.itemsize
    return max(size, CPU_PIECE) if alone or is_large(data.X) else size


def _in_pieces(model: Model, inputs: Inputs, start: Any, **options: Any) -> Callable[..., Any]:
    alone = bool(attempts(model, *inputs, start.hessian is not None))
    run = functools.partial(solve, model, **options)
    return vmaps_in_pieces(run, member_bytes(inputs[0], alone))


def forgetful(fit: Callable[..., Any]) -> Callable[..., Any]:
    """For one of many fits, of which reverse mode would otherwise keep arrays as large as X.

    It keeps the solution alone, and finds even that again if it is large.
    """
    policy = jax.checkpoint_policies.save_only_these_names(_SOLUTION)
    return jax.checkpoint(fit, prevent_cse=False, policy=policy)


def _linear_solve(
    matvec: Callable[[Any], Any],
    approximate_inverse: Callable[[Any], Any],
    rhs: Any,
    *,
    rounds: int,
    symmetric: bool,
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
    if symmetric:
        return unravel(lax.custom_linear_solve(flattened(matvec), flat, solve, symmetric=True))
    transposed = functools.partial(refine, lambda v: jax.linear_transpose(inverse, v)(v)[0])
    return unravel(lax.custom_linear_solve(flattened(matvec), flat, solve, transposed))


@jax.custom_jvp
def _root(optimum: Optimum, inputs: Inputs) -> Unknowns:
    """The unknowns, with the derivatives of every order that the conditions imply."""
    return optimum.found


@functools.partial(_root.defjvp, symbolic_zeros=True)
def _(primals: tuple[Optimum, Inputs], tangents: Any) -> tuple[Unknowns, Unknowns]:
    (optimum, inputs), unknowns = primals, _root(*primals)
    _, jacobian = jax.linearize(lambda unknowns: optimum.conditions(unknowns, *inputs), unknowns)
    _, push = sparse_jvp(lambda inputs: optimum.conditions(unknowns, *inputs), inputs, tangents[1])
    return unknowns, _linear_solve(
        jacobian,
        lambda rhs: optimum.solve_linearized(rhs, *lax.stop_gradient(inputs)),
        jax.tree.map(jnp.negative, push),
        rounds=optimum.refinements(),
        symmetric=unknowns.ratio is None,
    )


def _balanced(optimum: Optimum, inputs: Inputs) -> Optimum:
    """The optimum with its multipliers corrected by one Newton step.

    The solver finds their changes by dividing by means near 0, which can cost every digit.
    """
    found = optimum.found
    zeros, force = jnp.zeros_like(found.ratio), optimum.conditions(found, *inputs).parameters
    ratio = found.ratio - optimum.solve_linearized(Unknowns(force, zeros, zeros), *inputs).ratio
    ratio = jnp.where((ratio > 0) & (inputs[0].y == 0), ratio, found.ratio)
    # The Hessian was factored with z / μ, which must stay as it is.
    mean = found.mean * jnp.where(found.ratio > 0, ratio / found.ratio, 1)
    return dataclasses.replace(optimum, found=found._replace(ratio=ratio, mean=mean))


def _with_all_rows(optimum: Optimum, data: Data) -> Optimum:
    """The solver has z and μ only for weighted rows. Derivatives in weights need the others."""
    found, ratio, mean = optimum.found
    rows, usable = usable_rows(optimum.model.family, found[1:], found[0], data)
    eta, live = matmul(rows.X, found[1:]) + found[0] + rows.row_offsets(), rows.row_weights() > 0
    spare = jnp.where(usable & (eta > 0), eta, 1)
    unknowns = Unknowns(found, *select(live, (ratio, mean), (rows.y / spare, spare)))
    return dataclasses.replace(optimum, found=unknowns)


def _changes(optimum: Optimum, ok: Array, data: Data, penalty: Penalty) -> tuple[Array, Array]:
    """Zeros with the derivatives of the parameters, and of the log-likelihood."""
    family, center = optimum.model.family, optimum.scaling.center
    inputs = data._replace(X=data.X - center[None]), penalty
    fixed = lax.stop_gradient(inputs)
    if optimum.inverse is None:
        optimum = optimum.with_wide_inverse(ok, *fixed)
    if isinstance(family, PoissonIdentity):
        optimum = _balanced(_with_all_rows(optimum, fixed[0]), fixed)
    moved = _root(optimum, inputs).parameters
    change = moved - optimum.found.parameters
    value = log_likelihood(family, moved[1:], moved[0], inputs[0])
    return (
        change.at[0].add(-matmul(center, change[1:])),
        jnp.where(jnp.isfinite(value), value - lax.stop_gradient(value), 0),
    )


@jax.custom_jvp
def gate(ok: Array, value: Array) -> Array:
    """Like `differentiable_if`, but a value that a batch shares stays shared."""
    return value


gate.defjvps(None, lambda tangent, _, ok, value: jnp.where(ok, tangent, 0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable_solve(
    model: Model, fall_back: bool, inputs: Inputs, start: Any, code: Array
) -> Solution:
    """`solve`, with derivatives in the data and the penalty. They are traced only if asked for."""
    return _in_pieces(model, inputs, start, fall_back=fall_back)(*inputs, start, code)


@functools.partial(differentiable_solve.defjvp, symbolic_zeros=True)
def _(model: Model, _fall_back: bool, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    inputs, start, code = lax.stop_gradient(primals)
    solution = _in_pieces(model, inputs, start, linearize=True)(*inputs, start, code)
    if sum(leaf.size for leaf in jax.tree.leaves(solution)) <= _MOST_KEPT:
        solution = jax.tree.map(lambda leaf: checkpoint_name(leaf, _SOLUTION), solution)
    optimum, ok = varying_like(solution.optimum), solution.code == Status.SOLVED

    def attach(inputs: Inputs) -> Solution:
        inputs = varying_like(inputs, solution)
        inputs = jax.tree.map(functools.partial(gate, ok), inputs)
        change, value = _changes(optimum, ok, *inputs)
        return solution._replace(
            parameters=solution.parameters + change,
            log_likelihood=solution.log_likelihood + value,
            optimum=None,
        )

    return sparse_jvp(attach, primals[0], tangents[0])
