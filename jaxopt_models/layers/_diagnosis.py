"""Why a CVXPY problem cannot be a layer, and how to rewrite it."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp

_REWRITES = """\
A product may have parameters in one factor only, and that factor must be affine in them.
- Name an inner product: for y @ cp.log(X @ w), add z == X @ w and write y @ cp.log(z).
- Compute functions of parameters in JAX: for x / p or p * q * x, pass 1 / p or p * q as one.
- Write cp.quad_form(x, P) in a constraint as cp.sum_squares(R @ x), and pass a factor R of P."""


def _smallest(expression: Any, is_faulty: Any) -> Any:
    inner = next(filter(is_faulty, expression.args), None)
    return expression if inner is None else _smallest(inner, is_faulty)


def _culprit(problem: cp.Problem, is_faulty: Any) -> Any:
    return _smallest(next(filter(is_faulty, [*problem.constraints, problem.objective])), is_faulty)


def as_list(name: str, items: Any, kind: type) -> list[Any]:
    items = [items] if isinstance(items, kind) else items
    if not (isinstance(items, list | tuple) and all(isinstance(item, kind) for item in items)):
        raise ValueError(f"{name} must be a list of CVXPY {kind.__name__}s, not {items!r}.")
    return list(items)


def check_problem(problem: Any, parameters: Sequence[cp.Parameter]) -> None:
    if not isinstance(problem, cp.Problem):
        raise ValueError(f"problem must be a cvxpy.Problem, not {type(problem).__name__}.")
    if problem.is_mixed_integer():
        raise ValueError("problem has integer variables, so it is not convex. Relax them.")
    if any(leaf.is_complex() for leaf in (*problem.variables(), *problem.parameters())):
        raise ValueError("problem is complex. Write it in its real and imaginary parts.")
    if any(p.attributes["diag"] or p.attributes["sparsity"] for p in problem.parameters()):
        raise ValueError(
            "problem has a diag or sparse parameter. Make its entries a vector, as in cp.diag(d)."
        )
    if not (problem.is_dcp() or problem.is_dgp()):
        raise ValueError(
            f"problem is not convex by CVXPY's rules (DCP), because of "
            f"{_culprit(problem, lambda part: not part.is_dcp())}. "
            "A parameter that weights a convex or concave term needs nonneg=True."
        )
    context = "dcp" if problem.is_dcp() else "dgp"
    if not problem.is_dpp(context, quad_form_dpp="qp"):  # type: ignore[call-arg]
        culprit = _culprit(problem, lambda part: not part.is_dpp(context))
        raise ValueError(f"problem is not DPP, because of {culprit}. {_REWRITES}")
    listed, used = ({p.id: p.name() for p in group} for group in (parameters, problem.parameters()))
    if len(listed) < len(parameters):
        raise ValueError("parameters lists one parameter twice.")
    if missing := [used[key] for key in used if key not in listed]:
        raise ValueError(f"parameters lacks {', '.join(missing)}, which the problem uses.")
    if unused := [listed[key] for key in listed if key not in used]:
        raise ValueError(f"parameters lists {', '.join(unused)}, which the problem does not use.")
