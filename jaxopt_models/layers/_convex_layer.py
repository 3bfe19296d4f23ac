"""`ConvexLayer`: the solution of a CVXPY problem as a JAX function of its parameters."""

import functools
from collections.abc import Sequence
from typing import Any

import chex
import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxopt_models._arrays import cast, differentiable_if, float_dtype, nan_unless
from jaxopt_models._results import Indexable
from jaxopt_models._shards import on_any_mesh
from jaxopt_models._status import Status, StatusArray, first_status, is_concrete
from jaxopt_models.layers._diagnosis import as_list, check_problem
from jaxopt_models.layers._host import differentiable, on_host
from jaxopt_models.layers._parameters import are_valid, as_arrays, flat, raise_if_faulty
from jaxopt_models.layers._program.solution_map import SolutionMap


@chex.dataclass(frozen=True, mappable_dataclass=False, eq=False)
class LayerResult(Indexable):
    """The value of each variable. Unless `ok`, they are NaN."""

    values: tuple[Array, ...]
    status: StatusArray

    def __repr__(self) -> str:
        # An entry of 1e-17 would put all the others in scientific notation.
        shown = (
            np.array2string(np.asarray(value), precision=6, suppress_small=True, prefix="    ")
            if is_concrete(value) and np.abs(np.nan_to_num(value)).max(initial=0) > 1e-3
            else str(value).replace("\n", "\n    ")
            for value in self.values
        )
        lines = "".join(f"    {text},\n" for text in shown)
        return f"LayerResult(values=(\n{lines}))\n{self.status}"


def _with_plain_outputs(problem: cp.Problem, outputs: list[Any]) -> tuple[cp.Problem, list[Any]]:
    """Expressions, and variables that CVXPY stores compactly, each get a plain copy."""
    duals = {v.id for constraint in problem.constraints for v in constraint.dual_variables}
    known = duals | {variable.id for variable in problem.variables()}
    plain, copies = [], []
    for index, output in enumerate(outputs):
        if any(variable.id not in known for variable in output.variables()):
            raise ValueError(f"variables[{index}] is {output}, which is not part of the problem.")
        attributes = getattr(output, "attributes", {})
        is_compact = attributes.get("diag") or attributes.get("sparsity") or output.ndim > 2
        if isinstance(output, cp.Variable) and not is_compact:
            plain.append(output)
        elif output.is_affine() and not any(v.id in duals for v in output.variables()):
            plain.append(cp.Variable(output.shape, pos=not problem.is_dcp()))
            copies.append(plain[-1] == output)
        else:
            raise ValueError(
                f"variables[{index}] is {output}, which is not affine in the problem's variables. "
                "Return those, and compute it in JAX."
            )
    return cp.Problem(problem.objective, problem.constraints + copies), plain


class ConvexLayer:
    """Call it with one array for each parameter; leading axes make a batch.

    Args:
        problem: any DPP problem, or a geometric program.
        parameters: all of the problem's, in the order of the arguments.
        variables: what to return: variables, affine expressions, or a constraint's
            `dual_variables`.

    >>> x, point = cp.Variable(3), cp.Parameter(3)
    >>> problem = cp.Problem(cp.Minimize(cp.sum_squares(x - point)), [x >= 0, cp.sum(x) == 1])
    >>> onto_simplex = ConvexLayer(problem, parameters=[point], variables=[x])
    >>> [projected] = onto_simplex([1.0, 0.5, -1.0]).values
    >>> print(f"{projected[0]:.3f} {projected[1]:.3f}")
    0.750 0.250
    """

    def __init__(
        self, problem: cp.Problem, parameters: Sequence[cp.Parameter], variables: Sequence[Any]
    ) -> None:
        self._parameters = as_list("parameters", parameters, cp.Parameter)
        check_problem(problem, self._parameters)
        outputs = as_list("variables", variables, cp.Expression)
        if not outputs:
            raise ValueError("variables is empty. List what the layer should return.")
        problem, self._variables = _with_plain_outputs(problem, outputs)
        check_problem(problem, self._parameters)  # with the copies, which may not be DPP
        self._map = SolutionMap(problem, self._parameters, self._variables)
        self._compiled = jax.jit(on_any_mesh(self._solve), static_argnames="dtype")

    def __repr__(self) -> str:
        takes = ", ".join(
            f"{parameter.name()}: {parameter.shape}" for parameter in self._parameters
        )
        gives = ", ".join(str(variable.shape) for variable in self._variables)
        return f"ConvexLayer({takes}) -> values of shape {gives}"

    def __call__(self, *arrays: Any) -> LayerResult:
        inputs = as_arrays(self._parameters, arrays, batched=True)
        # A Python float has no width of its own.
        dtype = float_dtype(
            *(a for a, b in zip(inputs, arrays, strict=True) if type(b) is not float)
        )
        inputs = cast(inputs, dtype)
        result = self._compiled(inputs, dtype)
        raise_if_faulty(result.status.code, self._parameters, inputs)
        return result

    def _solve(self, arrays: list[Array], dtype: np.dtype) -> LayerResult:
        solution_map, program = self._map, self._map.program
        valid = are_valid(self._parameters, arrays)
        theta = differentiable_if(valid[..., None], flat(self._parameters, arrays, dtype))
        if any(program.log_parameters):
            entries = np.repeat(program.log_parameters, [p.size for p in self._parameters])
            logs = valid[..., None] & jnp.broadcast_to(entries, theta.shape)
            theta = jnp.where(logs, jnp.log(jnp.where(logs, theta, 1)), theta)
        sizes = (solution_map.value_size, dtype), (solution_map.state_size, float), (1, np.int32)
        solve = functools.partial(solution_map.solve, eps=float(jnp.finfo(dtype).eps))
        values, state, code = on_host(solve, [theta], sizes, valid, solution_map.member_bytes)
        sizes_out = [variable.size for variable in self._variables]
        is_log = jnp.broadcast_to(np.repeat(program.log_variables, sizes_out), values.shape)

        def restored(values: Array) -> Array:
            return jnp.where(is_log, jnp.exp(jnp.where(is_log, values, 0)), values)

        code = first_status(
            (~valid, Status.INVALID_PARAMETERS),
            (code[..., 0] != Status.SOLVED, code[..., 0]),
            (~jnp.isfinite(restored(values)).all(-1), Status.UNBOUNDED),
        )
        ok = code == Status.SOLVED
        values = restored(differentiable(solution_map, values, state, ok, theta))
        parts = lax.split(nan_unless(ok[..., None], values), sizes_out, ok.ndim)
        shapes = [ok.shape + variable.shape for variable in self._variables]
        return LayerResult(values=tuple(map(jnp.reshape, parts, shapes)), status=StatusArray(code))
